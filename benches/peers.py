#!/usr/bin/env python3
"""Times apiloader beside dlt, faucet and Postgres's own COPY, on the same work in one run.

Each figure is a whole process, the median of --runs. Every load is checked against the API's own records.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import faucet_peer
from api import Record
from chart import draw
from rig import await_port, free_port, fresh_database, postgres, psql, timed

HERE = Path(__file__).resolve().parent
PEER_PATIENCE = 22
"""A peer is repeated only for about this many seconds."""


class Workload(NamedTuple):
    pipeline: str
    query: str = "-"
    before: str | None = None
    """The query of an untimed load that comes first."""


WORKLOADS = {
    "first-load": Workload("orders", "rev=0"),
    "empty-tables": Workload("orders", "rev=0", "changed=0"),
    "resync": Workload("orders", "rev=1", "rev=0"),
    "nightly": Workload("orders", "changed=200", "rev=0"),
    "wide": Workload("issues"),
    "offset": Workload("offset"),
    "cursor": Workload("cursor"),
    "detail": Workload("detail"),
}
ITEMS = {
    "apiloader": "sum(quantity) from order_items",
    "dlt": "sum(quantity) from orders__items",
    "faucet": "sum(item_quantity) from order_items",
}


def crawl(url: str) -> Iterator[Record]:
    """Every record of a listing. It also leaves the API's pages rendered."""
    cursor = ""
    while cursor is not None:
        page = json.load(urllib.request.urlopen(url + (f"&cursor={cursor}" if cursor else "")))
        yield from page["data"]
        cursor = page["next_cursor"]


def expected(api: str, work: Workload) -> str:
    """What `loaded` must print."""
    if work.pipeline == "issues":
        comments = [r["comments"] for r in crawl(f"{api}/issues?")]
        return f"{len(comments)}|{sum(comments)}"
    if work.pipeline != "orders":
        return "400|400" if work.pipeline == "detail" else "20000|20000"
    records = (r for query in (work.before, work.query) if query for r in crawl(f"{api}/orders?{query}"))
    orders = {r["id"]: (r["total_cents"], len(r["items"]), sum(i["quantity"] for i in r["items"])) for r in records}
    return "|".join(map(str, (len(orders), *map(sum, zip(*orders.values(), strict=True)))))


def loaded(url: str, tool: str, pipeline: str) -> str:
    queries = {
        "orders": "select * from (select count(*), sum(total_cents) from orders) o,"
        f" (select count(*), {ITEMS[tool]}) i",
        "issues": "select count(*), sum(comments) from issues",
        "detail": "select count(*), count(resolution) from tickets",
    }
    return psql(url, queries.get(pipeline, "select count(*), count(subject) from tickets"))


def arguments(tool: str, pipeline: str, env: dict[str, str], folder: Path) -> list[str]:
    if tool == "apiloader":
        shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
        return ["run", "--pipeline", pipeline]
    if tool == "dlt":
        return [str(HERE / "dlt_peer.py"), pipeline]
    (folder / "faucet.json").write_text(faucet_peer.config(pipeline, env))
    return ["run", "faucet.json"]


def measure(tool: str, program: str, work: Workload, server: str, api: str) -> tuple[float, float, str]:
    url = fresh_database(server)
    if tool == "faucet":
        psql(url, faucet_peer.DDL[work.pipeline])
    with tempfile.TemporaryDirectory() as folder:
        for query in filter(None, (work.before, work.query)):
            env = {"DATABASE_URL": url, "API_URL": api, "QUERY": query, "STATE_DIR": folder}
            psql(url, "vacuum analyze", "checkpoint")
            cost = timed([program, *arguments(tool, work.pipeline, env, Path(folder))], env, Path(folder))
    return cost.seconds, cost.peak_mib, loaded(url, tool, work.pipeline)


def floor(server: str, api: str, runs: int) -> float:
    """The first load with no API, no JSON and no audit: binary COPY, then the primary keys."""
    ddl = faucet_peer.DDL["orders"].replace(" primary key,", ",").replace(", primary key (id, item_id)", "")
    tables, times = ("orders", "order_items"), []
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "records").open("w") as out:
            for r in crawl(f"{api}/orders?rev=0"):
                out.write(
                    json.dumps(r | {f"shipping__{k}": v for k, v in r["shipping"].items()}).replace("\\", "\\\\") + "\n"
                )
        psql(
            fresh_database(server),
            ddl,
            "create temp table j (r jsonb)",
            f"\\copy j from {folder}/records",
            "insert into orders select (jsonb_populate_record(null::orders, r)).* from j",
            "insert into order_items select (r->'id')::bigint, i.* from j, jsonb_to_recordset(r->'items')"
            " i(id bigint, product_sku text, quantity int, unit_price_cents bigint)",
            *(f"\\copy {table} to {folder}/{table} binary" for table in tables),
        )
        copies = [f"\\copy {table} from {folder}/{table} binary" for table in tables]
        keys = ["alter table orders add primary key (id)", "alter table order_items add primary key (id, item_id)"]
        for _ in range(runs):
            url, start = fresh_database(server), time.perf_counter()
            psql(url, "begin", ddl, *copies, *keys, "commit")
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name: str, tools: dict[str, str], server: str, api: str, count: int) -> dict[str, float]:
    """Prints a line for each tool, and returns its seconds."""
    work, medians = WORKLOADS[name], {}
    want = expected(api, work)
    # The peers' first load is already one into empty tables.
    tools = {tool: program for tool, program in tools.items() if name != "empty-tables" or tool == "apiloader"}
    for tool, program in tools.items():
        runs, deadline = [measure(tool, program, work, server, api)], time.monotonic() + PEER_PATIENCE
        while len(runs) < count and (tool == "apiloader" or time.monotonic() + 2 * runs[0][0] < deadline):
            runs.append(measure(tool, program, work, server, api))
        seconds, peaks, results = zip(*runs, strict=True)
        medians[tool], is_right = statistics.median(seconds), set(results) == {want}
        print(
            f"{name:13}{tool:11}{medians[tool]:8.3f} s{max(peaks):6.0f} MiB  of {len(runs)}"
            f"  {'' if is_right else 'WRONG ROWS'}",
            flush=True,
        )
        if tool == "apiloader" and not is_right:
            sys.exit("apiloader loaded the wrong rows")
    if name == "first-load":
        medians["COPY floor"] = floor(server, api, count)
        print(f"{name:13}{'COPY floor':11}{medians['COPY floor']:8.3f} s", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--apiloader", default="target/release/apiloader")
    parser.add_argument("--dlt", help="a python with dlt[postgres] installed")
    parser.add_argument("--faucet", help="the faucet binary")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", default="1", help="multiplies the orders and the issues")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--chart", type=Path, help="also draw the figures in this SVG file")
    args = parser.parse_args()
    tools = {tool: os.path.abspath(program) for tool in ITEMS if (program := getattr(args, tool))}
    port = free_port()
    with (
        subprocess.Popen([sys.executable, HERE / "api.py", str(port), args.scale, args.seed]) as api,
        postgres() as server,
    ):
        try:
            await_port(port)
            figures = {
                name: compare(name, tools, server, f"http://127.0.0.1:{port}", args.runs) for name in args.workloads
            }
        finally:
            api.kill()
    if args.chart:
        args.chart.write_text(draw(figures))


if __name__ == "__main__":
    main()
