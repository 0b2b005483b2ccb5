//! Records into rows: aliases, types, row rules, children and repeats.

use crate::support::*;

pub const ORDERS: &str = "
    tables:
      orders: { key: [id], indexes: [[v]], columns: { id: 'root.id::bigint', v: root.v } }
      items:
        key: [order_id, id]
        columns:
          order_id: root.id::bigint
          id: root.items[*].id::bigint
          n: root.items[*].n::integer
      tags:
        key: [order_id, item_id, position]
        columns:
          order_id: root.id::bigint
          item_id: root.items[*].id::bigint
          position: root.items[*].tags[#]::integer
          tag: root.items[*].tags[*]
      customers: { key: [id], columns: { id: 'root.customer.id::bigint', name: root.customer.name } }
";

#[test]
fn children_follow_their_record_at_every_depth() {
    let t = Trial::with(&[ORDERS]);
    let third = json!({ "id": 3, "items": { "id": 30, "tags": ["z"] } });
    t.api.always(json!([
        { "id": 1, "items": [{ "id": 10, "tags": ["a", "b"] }, { "id": 11, "tags": ["c"] }], "customer": { "id": 7, "name": "Ada" } },
        { "id": 2, "items": [{ "id": 20, "tags": ["d"] }], "customer": null },
        third,
    ]));
    t.run();
    assert_eq!(
        t.sql("select item_id, position, tag from tags order by 1, 2"),
        ["10|0|a", "10|1|b", "11|0|c", "20|0|d", "30|0|z"]
    );
    let untouched = t.sql("select xmin, ctid from tags where order_id = 3");

    t.api.always(json!([{ "id": 1, "items": [{ "id": 10, "tags": ["b"] }] }, { "id": 2, "items": [] }, third]));
    let outcome = t.ok("run --json");
    assert_eq!(
        [outcome.counts("orders"), outcome.counts("items"), outcome.counts("tags")],
        [[0, 2, 1, 0], [0, 0, 2, 2], [0, 1, 1, 3]]
    );
    assert_eq!(t.sql("select item_id, position, tag from tags order by 1, 2"), ["10|0|b", "30|0|z"]);
    assert_eq!(t.sql("select xmin, ctid from tags where order_id = 3"), untouched);
    assert_eq!(t.ids_of("customers"), [7]);
    assert_eq!(t.stages(), [""; 0]);
}

#[test]
fn a_created_table_has_its_key_its_indexes_and_only_our_documented_columns() {
    let t = Trial::with(&[ORDERS]);
    t.api.always(json!([]));
    t.run();
    let columns =
        "select column_name from information_schema.columns where table_name = 'orders' order by ordinal_position";
    assert_eq!(t.sql(columns), ["id", "v", "_hash", "_run_id", "_loaded_at"]);
    assert_eq!(
        t.sql("select indexname from pg_indexes where tablename = 'orders' order by 1"),
        ["orders_pkey", "orders_v_idx"]
    );
    assert_eq!(
        t.sql("select relpersistence, reloptions from pg_class where relname = 'orders'"),
        ["p|{fillfactor=95}"]
    );
}

#[test]
fn a_child_with_its_own_key_can_move_to_another_record() {
    let t = Trial::with(&["
        tables:
          orders: { key: [id], columns: { id: 'root.id::bigint' } }
          items: { key: [id], columns: { id: 'root.items[*]::bigint', order_id: 'root.id::bigint' } }
    "]);
    t.api.always(json!([{ "id": 1, "items": [10, 11] }, { "id": 2, "items": [20] }]));
    t.run();
    t.api.always(json!([{ "id": 1, "items": [10] }, { "id": 2, "items": [11] }]));
    t.run();
    assert_eq!(t.sql("select id, order_id from items order by 1"), ["10|1", "11|2"]);
    assert_eq!(t.sql("select count(*) from pg_indexes where indexdef like '%items%(order_id)'"), ["1"]);
}

#[test]
fn a_child_with_its_own_key_is_not_lost_to_a_late_record() {
    let tables = "tables:\n  orders: { key: [id], columns: { id: root.id } }\n  items: { key: [id], columns: { id: 'root.items[*]::bigint', of: root.id } }";
    for (incremental, owner_meanwhile) in [(SINCE, "2"), ("", "1")] {
        let t = Trial::with(&[tables, incremental]);
        let owner = json!({ "id": 2, "at": "2026-01-05", "items": [7] });
        let steps = [
            (json!([owner]), "2"),
            (json!([{ "id": 1, "at": "2026-01-03", "items": [7] }]), owner_meanwhile),
            (json!([{ "id": 1, "at": "2026-01-06" }, owner]), "2"),
        ];
        for (records, expected) in steps {
            t.api.always(records);
            t.run();
            assert_eq!(t.sql("select of from items"), [expected]);
        }
    }
}

#[test]
fn a_computed_key_that_is_none_gives_no_shared_row() {
    let buyers = "  buyers: { key: [id], columns: { id: { expr: root.buyer, type: bigint } } }";
    let t = Trial::with(&[&format!("{}\n{buyers}", table("", &[]))]);
    t.api.always(json!([{ "id": 1, "buyer": 7 }, { "id": 2, "buyer": null }, { "id": 3 }]));
    t.run();
    assert_eq!((t.ids(), t.ids_of("buyers")), (vec![1, 2, 3], vec![7]));
}

#[test]
fn postgres_hashes_the_numbers_of_staged_records_apart() {
    let t = Trial::with(&[CURSOR, "audits: [{ name: never, sql: select false }]"]);
    t.api.answer(|r| {
        let page = r.number as i64;
        json!({ "data": things(page * 30..page * 30 + 30), "next": (page < 30).then_some(page + 1) })
    });
    t.blocked_by("never");
    let shared = format!(
        "select count(*) - count(distinct hashint8(_delivery)) from {}",
        t.sql("select tablename from pg_tables where tablename ~ '^_apiloader_stage'")[0]
    );
    assert_eq!(t.sql(&shared), ["0"]);
}

#[test]
fn arithmetic_gives_the_decimal_that_was_meant() {
    let t = Trial::with(&[&table(
        "",
        &[
            "cents: { expr: root.price * 100, type: bigint }",
            "rest: { expr: root.big - 1000, type: numeric }",
            "as_is: { expr: root.long, type: numeric }",
        ],
    )]);
    t.api.always(r#"[{"id":1,"price":19.99,"big":1000.1,"long":0.30000000000000004}]"#);
    t.run();
    assert_eq!(t.sql("select cents, rest, as_is from things"), ["1999|0.1|0.30000000000000004"]);
}

#[test]
fn repeats_across_responses_collapse_to_the_newest_with_its_children_alone() {
    let t = Trial::with(&[ORDERS, CURSOR, SINCE]);
    let order = |id: i64, at: &str, item: i64| json!({ "id": id, "v": at, "at": at, "items": [{ "id": item }], "customer": { "id": 7, "name": at } });
    t.api.in_turn([
        json!({ "data": [order(1, "2026-01-03", 10), order(2, "2026-01-01", 20), order(2, "2026-01-01", 20)], "next": "b" }).into(),
        json!({ "data": [order(1, "2026-01-02", 11), order(2, "2026-01-01", 21)] }).into(),
    ]);
    t.run();
    assert_eq!(t.sql("select id, v from orders order by 1"), ["1|2026-01-03", "2|2026-01-01"]);
    assert_eq!(t.ids_of("items"), [10, 21]);
    assert_eq!(t.sql("select name from customers"), ["2026-01-03"]);
}

#[test]
fn any_other_repeated_key_fails_grain_on_a_new_table_and_on_a_loaded_one() {
    let t = Trial::with(&[ORDERS]);
    for _ in 0..2 {
        t.api.always(json!([{ "id": 7351, "v": "a" }, { "id": 7351, "v": "b" }]));
        t.blocked_by("grain").says(&["7351"]);
        t.api.always(json!([{ "id": 1, "items": [{ "id": 8642, "n": 1 }, { "id": 8642, "n": 2 }] }]));
        t.blocked_by("grain").says(&["8642"]);
        t.exits(2, "publish -p p --skip-audit grain");
        t.api.always(json!([{ "id": 5 }]));
        t.run();
        assert_eq!(t.ids_of("orders"), [5]);
    }
    t.pipeline(&[&table("on_duplicate: latest", &["v: root.v"])]);
    t.api.always(json!([{ "id": 1, "v": "a" }, { "id": 1, "v": "b" }]));
    t.run();
    assert_eq!(t.sql("select v from things"), ["b"]);
}

#[test]
fn values_are_converted_as_documented() {
    let cases: &[(&str, &str, Option<&str>)] = &[
        ("integer", r#""42""#, Some("42")),
        ("integer", "1790.0", Some("1790")),
        ("integer", "1e3", Some("1000")),
        ("integer", "1.5", None),
        ("smallint", "32768", None),
        ("bigint", r#""""#, Some("")),
        ("numeric", "12345678901234567890.123456789", Some("12345678901234567890.123456789")),
        ("numeric", "NaN", None),
        ("numeric(5,2)", "999.99", Some("999.99")),
        ("numeric(5,2)", "1.005", None),
        ("numeric(5,2)", "1000", None),
        ("double precision", "-Infinity", Some("-Infinity")),
        ("boolean", r#""yes""#, Some("t")),
        ("boolean", "0", Some("f")),
        ("boolean", "2", None),
        ("text", "1.10", Some("1.10")),
        ("text", r#"{"a":[1]}"#, Some(r#"{"a":[1]}"#)),
        ("text", r#""a\u0000\ud83d""#, Some("a\u{fffd}\u{fffd}")),
        ("text", r#""\\ud83d \\\ud83d""#, Some("\\ud83d \\\u{fffd}")),
        (
            "jsonb",
            r#"{"k":18446744073709551616,"s":"\u0000"}"#,
            Some("{\"k\": 18446744073709551616, \"s\": \"\u{fffd}\"}"),
        ),
        ("jsonb", r#""""#, Some(r#""""#)),
        ("jsonb", "[NaN]", None),
        ("jsonb", "[1e999999]", None),
        ("date", r#""0000-00-00""#, Some("")),
        ("date", r#""2026-02-30""#, None),
        ("time", r#""23:59""#, Some("23:59:00")),
        ("timestamptz", r#""2026-01-02 04:04+0100""#, Some("2026-01-02 03:04:00+00")),
        ("timestamptz", r#""2026-01-02T03:04:05.9999999Z""#, Some("2026-01-02 03:04:05.999999+00")),
        ("timestamptz", r#""Fri, 02 Jan 2026 03:04:05 GMT""#, Some("2026-01-02 03:04:05+00")),
        ("timestamptz", r#""9999-12-31T23:59:59Z""#, Some("9999-12-31 23:59:59+00")),
        ("timestamptz", r#""Fri, 02 Jan 2026 03:04:05 JST""#, None),
        ("timestamptz", r#""Fri, 02 Jan 2026 12:04:05 +0900 (JST)""#, Some("2026-01-02 03:04:05+00")),
        ("timestamptz", "1767323045", None),
        ("timestamptz", r#""01/02/2026""#, None),
        ("uuid", r#""A0EEBC999C0B4EF8BB6D6BB9BD380A11""#, Some("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("uuid", r#""a0ee""#, None),
        ("text[]", r#"["x,y",null,1]"#, Some(r#"{"x,y",NULL,1}"#)),
        ("int8[]", "[]", Some("{}")),
        ("int8[]", r#"[1,"x"]"#, None),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(n, (kind, ..))| format!("c{n}: root.c{n}::{kind}")).collect();
    let t = Trial::with(&["max_rejects: 100%", &table("", &Vec::from_iter(columns.iter().map(String::as_str)))]);
    let records: Vec<_> =
        cases.iter().enumerate().map(|(n, (_, input, _))| format!(r#"{{"id":{n},"c{n}":{input}}}"#)).collect();
    t.api.always(format!("[{}]", records.join(",")));
    t.ok("run").says(&["U+FFFD"]);
    for (n, (kind, input, expected)) in cases.iter().enumerate() {
        assert_eq!(
            t.sql(&format!("select c{n} from things where id = {n}")).first().map(String::as_str),
            *expected,
            "{input} as {kind}"
        );
    }
}

#[test]
fn times_without_an_offset_are_in_the_zone_of_the_api() {
    let t = Trial::with(&[&table(
        "",
        &["a: root.a::timestamptz", "b: { alias: root.b, type: timestamptz, format: '%d/%m/%Y %H:%M' }"],
    )]);
    t.settings("timezone: America/New_York", "");
    t.api.always(json!([{ "id": 1, "a": "2026-07-01 12:00", "b": "02/01/2026 12:00" }]));
    t.run();
    assert_eq!(t.sql("select a, b from things"), ["2026-07-01 16:00:00+00|2026-01-02 17:00:00+00"]);
}

#[test]
fn each_row_rule_rejects_its_record_and_names_the_value() {
    let t = Trial::with(&[
        "max_rejects: 100%",
        &table(
            "",
            &[
                "n: { alias: root.n, type: integer, min: 1, max: 5, default: 3 }",
                "s: { alias: root.s, min_length: 2, max_length: 3, pattern: '^[a-zé]+$' }",
                "o: { alias: root.o, one_of: [a, b], required: true }",
                "e: { alias: root.e, check: email }",
                "u: { alias: root.u, check: url }",
                "deep: root.deep.er",
                "twice: { expr: (root.n or 0) * 2, type: integer }",
            ],
        ),
    ]);
    let bad = json!([{ "n": 0 }, { "n": 6 }, { "s": "a" }, { "s": "abcd" }, { "s": "A1" }, { "o": "c" }, { "o": null }, { "e": "a@" }, { "u": "no url" }, { "deep": 5 }, { "id": null }]);
    let good = json!([{ "n": 5, "s": "ééé", "e": "a@example.com", "u": "https://example.com/a" }, { "deep": [] }, { "deep": false }]);
    let whole = |(n, fields): (usize, &Value)| {
        let mut record = json!({ "id": n, "o": "a" });
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        record
    };
    t.api.always(Value::from_iter(
        good.as_array().unwrap().iter().chain(bad.as_array().unwrap()).enumerate().map(whole),
    ));
    assert_eq!(t.run()["rejected"], 11);
    assert_eq!(t.sql("select id, n, twice from things order by 1"), ["0|5|10", "1|3|0", "2|3|0"]);
    let reason = &t.sql("select reason from _apiloader_rejects where record like '%abcd%'")[0];
    assert!(["things", "root.s", "abcd", "id = 6"].iter().all(|word| reason.contains(word)), "{reason}");
}

#[test]
fn a_reject_leaves_its_stored_rows_and_is_cleared_by_a_good_version() {
    let t = Trial::with(&[ORDERS, "max_rejects: 1"]);
    let serve =
        |n: Value| t.api.always(json!([{ "id": 1, "v": n.to_string(), "items": [{ "id": 10, "n": n }] }, { "id": 2 }]));
    serve(json!(1));
    t.run();
    serve(json!("a few"));
    for _ in 0..2 {
        t.ok("run").says(&["a few", "items", "retry"]);
    }
    assert_eq!(
        t.sql("select v, n, (select count(*) from _apiloader_rejects) from orders join items on order_id = orders.id"),
        ["1|1|1"]
    );
    assert!(t.events().contains(&"records_rejected".to_owned()));
    serve(json!(2));
    t.run();
    assert_eq!(t.sql("select count(*) from _apiloader_rejects"), ["0"]);
}

#[test]
fn retry_maps_rejects_again_but_never_over_a_newer_version() {
    let t = Trial::with(&[SINCE, "max_rejects: 100%", &table("", &["n: root.n::integer"])]);
    t.api.always(json!([{ "id": 1, "n": 1_i64 << 40, "at": "2026-01-01" }, { "id": 2, "n": 1_i64 << 40, "at": "2026-01-01" }, { "id": 3, "n": "x" }]));
    t.run();
    t.api.always(json!([{ "id": 2, "n": 5, "at": "2026-01-02" }]));
    t.run();
    t.pipeline(&[SINCE, &table("", &["n: root.n::bigint"])]);
    t.api.always(Reply::status(500));
    assert_eq!(t.ok("retry --json").report()["rejected"], 1);
    assert_eq!(t.sql("select id, n from things order by 1"), ["1|1099511627776", "2|5"]);
    assert_eq!(
        (t.sql("select record from _apiloader_rejects"), t.api.count()),
        (vec![r#"{"id":3,"n":"x"}"#.to_owned()], 0)
    );
}

#[test]
fn a_value_too_long_for_an_index_is_a_reject_and_not_a_failed_statement() {
    let t = Trial::with(&[ORDERS, "max_rejects: 1"]);
    t.api
        .always(json!([{ "id": 1, "v": String::from_iter((0..9000).map(|_| fastrand::alphanumeric())) }, { "id": 2 }]));
    t.run();
    assert_eq!(t.ids_of("orders"), [2]);
}

#[test]
fn awkward_names_and_values_stay_text() {
    let t = Trial::with(&[r#"
        schema: Odd "schema" $1
        tables:
          user; drop:
            key: [order]
            columns:
              order: root.id
              'Due "date" $2': root["Due date"]
              names: root["a.b"][-1]
    "#]);
    for value in ["soon", "'); drop table x; -- \\ $1"] {
        t.api.always(json!([{ "id": "1", "Due date": value, "a.b": [1, 2] }]));
        t.run();
        assert_eq!(
            t.sql(r#"select "Due ""date"" $2", names from "Odd ""schema"" $1"."user; drop""#),
            [format!("{value}|2")]
        );
    }
}
