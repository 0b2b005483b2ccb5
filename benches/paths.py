#!/usr/bin/env python3
"""Times apiloader alone, on shapes of data and on features that the comparison leaves out."""

import argparse
import asyncio
import os
import re
import ssl
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from api import Record, page, render
from rig import await_port, free_port, fresh_database, http_server, postgres, psql, timed
from shapes import SHAPES, Shape, plain

ONE_WAY_DELAY = 0.01
LOADED_ROWS = """select coalesce(sum((xpath('//n/text()', counted))[1]::text::int), 0)
    from pg_tables, query_to_xml(format('select count(*) as n from %I', tablename), false, true, '') counted
    where schemaname = 'public' and tablename !~ '^_'"""


@lru_cache(maxsize=3)
def records(record: Callable[[int], Record], count: int) -> list[Record]:
    return [record(n) for n in range(count)]


async def relay(port: int, target: int) -> None:
    """Passes bytes on late, as a network would, without holding up those behind them."""

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        with suppress(OSError):
            while data := await source.read(1 << 20):
                later(ONE_WAY_DELAY, sink.write, data)
        later(ONE_WAY_DELAY * 2, sink.close)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, questions = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(pump(reader, questions), pump(answers, writer))

    await (await asyncio.start_server(join, "127.0.0.1", port)).serve_forever()


def far_from(url: str) -> str:
    port, target = free_port(), re.findall(r":(\d+)/", url)[0]
    threading.Thread(target=asyncio.run, args=(relay(port, int(target)),), daemon=True).start()
    await_port(port)
    return url.replace(f":{target}/", f":{port}/")


def tls_context(folder: Path) -> ssl.SSLContext:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -keyout key.pem -out ca.pem"
    extensions = " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    subprocess.run((request + extensions).split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context


def write_project(shape: Shape, folder: Path) -> None:
    tls = ", tls: { ca: ca.pem }" if "tls" in shape.options else ""
    (folder / "apiloader.yaml").write_text(f"apis: {{ bench: {{ base_url: '${{API_URL}}', max_concurrent: 8{tls} }} }}")
    (folder / "pipelines").mkdir()
    request = "" if re.search("^request:", shape.pipeline, re.MULTILINE) else "request: { path: /list }\n"
    for n in range(shape.copies):
        (folder / f"tables{n}.yaml").write_text(
            re.sub(r"^(\w+):", rf"\g<1>_{n}:", shape.tables, flags=re.MULTILINE) if n else shape.tables
        )
        (folder / f"pipelines/p{n}.yaml").write_text(f"api: bench\n{request}{shape.pipeline}tables: tables{n}.yaml\n")


def measure(shape: Shape, program: str, server: str, scale: float, runs: int, folder: Path) -> None:
    count, served, one = max(1, int(shape.count * scale)), [b""], render(plain(0))

    def reply(path: str, query: dict[str, str]) -> bytes:
        if path.startswith("/one/"):
            return one.replace(b'"id":0', b'"id":' + path[5:].encode(), 1)
        return served[int(query.get("cursor", 0))]

    api, scheme = http_server(reply), "http"
    if "tls" in shape.options:
        api.socket, scheme = tls_context(folder).wrap_socket(api.socket, server_side=True), "https"
    threading.Thread(target=api.serve_forever, daemon=True).start()
    write_project(shape, folder)
    before = (
        shape.pages(records(shape.first, count)) if shape.first else [page([], 0, False)] if shape.into_empty else None
    )
    pages, figures = [] if "for_each" in shape.pipeline else shape.pages(records(shape.record, count)), []
    for _ in range(runs):
        url = fresh_database(server)
        env = {"DATABASE_URL": url, "API_URL": f"{scheme}://127.0.0.1:{api.server_port}", "COUNT": str(count)}
        subprocess.run(["rm", "-rf", folder / "lake"], check=True)
        if before:
            served[:] = before
            timed([program, "run"], env, folder)
            psql(url, "vacuum analyze", "checkpoint")
        served[:] = pages
        figures.append(
            timed(
                [program, shape.command],
                env | ({"DATABASE_URL": far_from(url)} if "far" in shape.options else {}),
                folder,
            )
        )
    api.shutdown()
    megabytes, rows = sum(map(len, pages)) * shape.copies / 1e6, int(psql(url, LOADED_ROWS))
    seconds, peak = statistics.median(cost.seconds for cost in figures), max(cost.peak_mib for cost in figures)
    cpu = statistics.median(cost.cpu_seconds for cost in figures)
    print(f"| {shape.name} | {megabytes:.0f} | {rows:,} | {seconds:.2f} | {cpu:.2f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="parts of their names [default: all]")
    parser.add_argument("--apiloader", default="target/release/apiloader")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the records")
    args = parser.parse_args()
    print("| Path | MB served | Rows | Seconds | apiloader's CPU | MiB |\n|---|--:|--:|--:|--:|--:|")
    with postgres() as server:
        for shape in SHAPES:
            if any(part in shape.name for part in args.shapes or [""]):
                with tempfile.TemporaryDirectory() as folder:
                    measure(shape, os.path.abspath(args.apiloader), server, args.scale, args.runs, Path(folder))


if __name__ == "__main__":
    main()
