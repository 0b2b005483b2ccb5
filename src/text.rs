//! Wording shared by messages, and comparing names as people mean them.

use std::time::Duration;

use crate::secret;

/// In lower case and without separators.
pub fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// The candidate that `typed` most likely meant.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The remedy for an unknown name: the nearest one, or else all of them.
pub fn suggest<S: AsRef<str>>(typed: &str, candidates: &[S]) -> String {
    match nearest(typed, candidates.iter().map(AsRef::as_ref)) {
        Some(name) => format!("Did you mean `{name}`?"),
        None if candidates.is_empty() => "There are none to choose from.".to_owned(),
        None => format!("Choose from {}.", list(candidates)),
    }
}

pub fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    join(names.into_iter().map(|name| format!("`{}`", name.as_ref())), ", ")
}

pub fn join<S: AsRef<str>>(parts: impl IntoIterator<Item = S>, separator: &str) -> String {
    let mut text = String::new();
    for (n, part) in parts.into_iter().enumerate() {
        text.push_str(if n == 0 { "" } else { separator });
        text.push_str(part.as_ref());
    }
    text
}

/// `1 record`, `12,000 records`.
pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(n), if n == 1 { "" } else { "s" })
}

/// The start of some outside text on one line, masked before it is cut so that half a secret
/// cannot show, and without the control characters that could drive a terminal.
pub fn excerpt(text: &[u8], length: usize) -> String {
    let masked = secret::mask(&String::from_utf8_lossy(&text[..text.len().min(length + 16_384)]));
    let mut chars = masked.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(length).collect();
    if chars.next().is_some() { start + "…" } else { start }
}

/// A duration in its two largest units.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
