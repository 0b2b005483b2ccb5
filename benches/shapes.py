"""The data and the pipelines that `paths.py` times. Each differs from the plain load in one way."""

import csv
import gzip
import io
import json
import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from api import Record, order, page, render, stamp, words

ORDERS = (Path(__file__).parent / "project/schemas/orders.yaml").read_text()
CURSOR = "records: data\npagination: { type: cursor, param: cursor, next: next_cursor }\n"
SINCE = "request: { path: /list, params: { since: '{{ since }}' } }\nincremental: { field: root.updated_at }\n"
TOTALS = """audits:
  - name: totals
    expect: no_rows
    sql: select from stage_orders o join stage_order_items on order_id = o.id
      group by o.id, total_cents having sum(quantity * unit_price_cents) <> total_cents
"""


def json_pages(records: list[Record], size: int = 1000) -> list[bytes]:
    return [
        page(records[at : at + size], at // size + 1, at + size < len(records)) for at in range(0, len(records), size)
    ]


def as_csv(records: list[Record]) -> list[bytes]:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return [text.getvalue().encode()]


def plain(n: int) -> Record:
    return order(n, 2)


def edited(n: int) -> Record:
    return order(n, 2, True)


def few_edited(n: int) -> Record:
    return order(n, 2, n % 100 == 0)


def with_repeats(records: list[Record]) -> list[bytes]:
    return json_pages(records + records[::10])


def with_total(records: list[Record]) -> list[bytes]:
    return [b'{"total":%d,' % len(records) + body[1:] for body in json_pages(records)]


def sometimes_invalid(n: int) -> Record:
    return plain(n) | ({"total_cents": "n/a"} if n % 100 == 0 else {})


def flat(n: int) -> Record:
    record = plain(n)
    return {name: value for name, value in (record | record["shipping"]).items() if name not in ("items", "shipping")}


def random_keys(n: int) -> Record:
    rng = random.Random(n)
    record: Record = plain(n) | {"id": str(uuid.UUID(int=rng.getrandbits(128)))}
    return record | {"items": [item | {"id": rng.randbytes(12).hex()} for item in record["items"]]}


def many_columns(n: int) -> Record:
    rng = random.Random(n)
    return {"id": n} | {
        f"c{c}": (rng.randrange(10**6), words(rng, 2), stamp(n + c), rng.random())[c % 4] for c in range(199)
    }


def nested(n: int) -> Record:
    return {
        "id": n,
        "a": [
            {"id": a, "b": [{"id": b, "c": [{"id": c, "v": f"v{n}"} for c in range(3)]} for b in range(2)]}
            for a in range(2)
        ],
    }


def escaped(n: int) -> Record:
    return {"id": n, "text": words(random.Random(n), 30), "document": plain(n)}


def in_mode(mode: str) -> str:
    return ORDERS.replace("  key:", f"  mode: {mode}\n  key:")


def table(name: str, key: str, columns: dict[str, str]) -> str:
    return f"{name}: {json.dumps({'key': key.split(), 'columns': columns})}\n"


FLAT = ORDERS[: ORDERS.index("order_items")].replace("shipping.", "")
KINDS = ("bigint", "text", "timestamptz", "numeric")
WIDE = table("wide", "id", {"id": "root.id::bigint"} | {f"c{c}": f"root.c{c}::{KINDS[c % 4]}" for c in range(199)})
LEVELS = [
    ("r", "root.id::bigint"),
    ("a", "root.a[*].id::int"),
    ("b", "root.a[*].b[*].id::int"),
    ("c", "root.a[*].b[*].c[*].id::int"),
]
NESTED = "".join(table(f"level{n}", " ".join(dict(LEVELS[:n])), dict(LEVELS[:n])) for n in range(1, 5))
DOCUMENTS = table("documents", "id", {"id": "root.id::bigint", "text": "root.text", "document": "root.document::jsonb"})
COMPUTED = ORDERS.replace("    note:", "    net: { expr: root.total_cents - 100, type: bigint }\n    note:")
CUSTOMERS = table("customers", "id", {"id": "root.customer_id", "country": "root.shipping.country"})
LOOKUP = "lookups: { detail: { request: { path: '/one/{{ root.id }}' } } }\n"
ROWS = "for_each: { query: 'select generate_series(1, ${COUNT}) as id' }\nrequest: { path: '/one/{{ row.id }}' }\n"


@dataclass
class Shape:
    name: str
    record: Callable[[int], Record] = plain
    count: int = 200_000
    pages: Callable[[list[Record]], list[bytes]] = json_pages
    pipeline: str = CURSOR
    tables: str = ORDERS
    command: str = "run"
    first: Callable[[int], Record] | None = None
    """The records of an untimed run that comes first."""
    into_empty: bool = False
    copies: int = 1
    """How many such pipelines there are, each with tables of its own."""
    options: set[str] = field(default_factory=set)
    """`tls` to the API, or `far`: 20 ms to the database and back."""


ARCHIVE = CURSOR + "archive: { url: lake }\n"
SHAPES = [
    Shape("plain"),
    Shape(
        "random keys",
        random_keys,
        tables=ORDERS.replace("root.id::bigint", "root.id::uuid").replace("].id::bigint", "].id"),
    ),
    Shape("200 columns", many_columns, 20_000, tables=WIDE),
    Shape("three levels", nested, 50_000, tables=NESTED),
    Shape(
        "jsonb, escapes",
        escaped,
        100_000,
        lambda records: [json.dumps(json.loads(body)).encode() for body in json_pages(records)],
        tables=DOCUMENTS,
    ),
    Shape("10 a page", count=50_000, pages=lambda records: json_pages(records, 10)),
    Shape("one response", count=390_000, pages=lambda records: json_pages(records, len(records))),
    Shape(
        "jsonl",
        pages=lambda records: [b"\n".join(map(render, records))],
        pipeline="request: { path: /list, format: jsonl }\n",
    ),
    Shape("csv", flat, pages=as_csv, pipeline="request: { path: /list, format: csv }\n", tables=FLAT),
    Shape("gzip", pages=lambda records: [gzip.compress(body, 6) for body in json_pages(records)]),
    Shape("tls", options={"tls"}),
    Shape(
        "audited",
        pipeline=CURSOR + SINCE + TOTALS,
        tables=ORDERS.replace("  key: [id]", "  key: [id]\n  indexes: [[customer_id]]"),
    ),
    Shape("filter", pipeline=CURSOR + "filter: root.total_cents > 200\n"),
    Shape("expr", tables=COMPUTED),
    Shape("10% repeated", pages=with_repeats),
    Shape("1% rejected", sometimes_invalid, pipeline=CURSOR + "max_rejects: 2%\n"),
    Shape("stated total", pages=with_total, pipeline=CURSOR.replace(" }", ", total: total }")),
    Shape("shared rows", tables=ORDERS + CUSTOMERS),
    Shape("archive", pipeline=ARCHIVE),
    *(Shape(mode, tables=in_mode(mode)) for mode in ("append", "replace", "history")),
    Shape("into empty", into_empty=True),
    Shape("backfill into empty", command="backfill", into_empty=True),
    *(
        Shape(f"{mode}, 1% changed", few_edited, tables=in_mode(mode), first=plain)
        for mode in ("merge", "append", "replace", "history")
    ),
    Shape(
        "children by their own key, 1% changed",
        few_edited,
        tables=ORDERS.replace("order_id, item_id", "item_id"),
        first=plain,
    ),
    Shape("absent: keep, 1% changed", few_edited, pipeline=CURSOR + "absent: keep\n", first=plain),
    Shape(
        "10% gone and 10% new",
        lambda n: plain(n if n % 10 else n + 10**8),
        pipeline=CURSOR + "deletes: { missing: true }\n",
        first=plain,
    ),
    Shape("half changed", lambda n: order(n, 2, n % 2 == 0), first=plain),
    Shape("all changed", edited, first=plain),
    Shape("replay", pipeline=ARCHIVE, command="replay", first=plain),
    Shape("lookups", count=10_000, pipeline=CURSOR + LOOKUP),
    Shape("for_each", count=10_000, pipeline=ROWS),
    Shape("100 pipelines", count=2000, copies=100),
    Shape("far database", options={"far"}),
    Shape("far, 200 changed", edited, 200, first=plain, options={"far"}),
    Shape("validate 500", count=1, copies=500, command="validate"),
    Shape("status 500", count=1, copies=500, command="status", first=plain),
]
