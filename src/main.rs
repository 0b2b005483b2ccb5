fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_freed_pages();
    apiloader::cli::main()
}

/// glibc would hand each response's memory back to the kernel, only to fault it in again for the next.
/// Other allocators avoid that too, but copy a large response as it grows, and so need twice its size.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn keep_freed_pages() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
    // SAFETY: these only set two thresholds, and no other thread exists yet.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 2 << 20);
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}
