"""What the benchmarks share: a throwaway Postgres, a loopback HTTP server, and a stopwatch."""

import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

GZIP_MAGIC = b"\x1f\x8b"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_port(port: int) -> None:
    for _ in range(1000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    sys.exit(f"nothing listens on port {port}")


def psql(url: str, *statements: str) -> str:
    """Runs the statements in one connection and returns their rows, `|` between columns."""
    commands = [word for statement in statements for word in ("-c", statement)]
    done = subprocess.run(
        ["psql", url, "-XAtq", "-v", "ON_ERROR_STOP=1", *commands], text=True, capture_output=True, check=False
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.rstrip("\n")


@contextmanager
def postgres() -> Iterator[str]:
    """A server with default settings, as a URL without a database. PG_BIN chooses its programs."""
    binaries = os.environ.get("PG_BIN") or max(glob.glob("/usr/lib/postgresql/*/bin"))
    folder, port = tempfile.mkdtemp(), free_port()
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def tool(name: str, *args: str) -> None:
        subprocess.run(
            [f"{binaries}/{name}", "-D", f"{folder}/data", *args],
            user=user,
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
    tool("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-p {port} -h 127.0.0.1 -k {folder}", "start")
    try:
        yield f"postgres://postgres:unused@127.0.0.1:{port}"
    finally:
        tool("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(folder)


def fresh_database(server: str) -> str:
    psql(f"{server}/postgres", "drop database if exists bench with (force)", "create database bench", "checkpoint")
    return f"{server}/bench"


def http_server(reply: Callable[[str, dict[str, str]], bytes], port: int = 0) -> ThreadingHTTPServer:
    """Answers each GET with what `reply` gives for its path and query."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            body = reply(url.path, dict(parse_qsl(url.query)))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            if body.startswith(GZIP_MAGIC):
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            # A loader hangs up on the pages that it fetched ahead beyond the end.
            with suppress(OSError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 128
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    cpu_seconds: float


def timed(command: Sequence[str], env: dict[str, str], folder: Path) -> Cost:
    """Runs one process, which must succeed."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M %U %S", "-o", usage.name, *command],
            env=os.environ | env,
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")
        peak_kib, user, system = map(float, usage.read().split())
        return Cost(seconds, peak_kib / 1024, user + system)
