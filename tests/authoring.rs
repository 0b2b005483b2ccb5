//! `init`, `new` and `preview`.

use crate::support::*;

const COUNT: i64 = 25;

/// Records from the 0-based `first` on, ten at most, and where the next page begins.
fn page(first: i64) -> (Value, Option<i64>) {
    (things((first..COUNT).take(10)), Some(first + 10).filter(|next| *next < COUNT))
}

#[test]
fn every_style_of_pagination_is_found_and_runs_unedited() {
    type Answer = fn(&Request) -> Reply;
    let styles: &[(&str, Answer)] = &[
        ("link_header", |r| {
            let (records, next) = page(r.int("at"));
            next.into_iter()
                .fold(records.into(), |reply: Reply, next| reply.header("Link", format!("<?at={next}>; rel=next")))
        }),
        ("next_url", |r| {
            json!({ "results": page(r.int("at")).0, "count": COUNT, "next": page(r.int("at")).1.map(|at| format!("{}/x?at={at}", r.origin())) }).into()
        }),
        ("cursor", |r| {
            json!({ "data": { "items": page(r.int("pageToken")).0 }, "nextPageToken": page(r.int("pageToken")).1.map(|at| at.to_string()) }).into()
        }),
        ("cursor", |r| {
            let (data, next) = page(r.param("starting_after").map_or(0, |_| r.int("starting_after") + 1));
            json!({ "data": data, "has_more": next.is_some() }).into()
        }),
        ("offset", |r| page(r.int("offset")).0.into()),
        ("offset", |r| {
            json!({ "startAt": r.int("startAt"), "maxResults": 10, "total": COUNT, "values": page(r.int("startAt")).0 })
                .into()
        }),
        ("page", |r| page((r.int("page").max(1) - 1) * 10).0.into()),
        ("page", |r| json!({ "hits": page(r.int("page") * 10).0, "nbPages": 3 }).into()),
        ("offset", |r| json!({ "value": page(r.int("$skip")).0 }).into()),
        ("cursor", |r| page(r.param("since_id").map_or(0, |_| r.int("since_id") + 1)).0.into()),
        ("page", |r| {
            Reply::new(if r.int("page") > 3 { 400 } else { 200 }, page((r.int("page").max(1) - 1) * 10).0)
                .header("X-WP-TotalPages", 3)
        }),
        ("none found", |_| json!({ "things": things(0..COUNT), "count": COUNT }).into()),
        ("none found", |_| {
            Reply::from(String::from_iter(
                (-1..COUNT).map(|id| if id < 0 { "id;v\n".to_owned() } else { format!("{id};a\n") }),
            ))
            .header("Content-Type", "text/csv")
        }),
    ];
    let t = Trial::new();
    for (n, (style, answer)) in styles.iter().enumerate() {
        t.api.answer(*answer);
        t.ok(&format!("new t{n} --url {}/things?state=all", t.api.url)).says(&[&format!("pagination: {style}\n")]);
        t.ok(&format!("run -p t{n}"));
        assert_eq!(t.sql(&format!("select count(distinct id) from t{n}")), [COUNT.to_string()], "{n}");
    }
}

#[test]
fn types_names_and_children_are_inferred_from_a_sample() {
    let t = Trial::new();
    let record = |id: i64| {
        json!({
            "id": id, "placedAt": "2026-01-02T03:04:05Z", "placed_at": "2026-01-02", "updated": 1_767_225_600, "total": 9, "zip": "01234", "ratio": 0.5,
            "ok": true, "nothing": null, "tags": ["a"], "Due \"date\"": "x", "${HOME}": 1, "ship": { "toCity": "Oslo" }, "byId": { "1234": {} },
            "items": [{ "id": 1, "taxes": [{ "rate": 1 }, { "rate": 1 }] }, { "id": 2 }],
        })
    };
    let body = json!({ "errors": [], "orders": [record(1), record(2)] });
    t.write("sample.json", body.to_string());
    t.ok("new orders --sample sample.json").says(&["marked CHECK", "ORDERS_URL"]);
    t.ok("preview -p orders --sample sample.json").says(&["orders_items_taxes (4 rows)", "Oslo"]).omits("Not mapped");
    t.set("ORDERS_URL", &t.api.url).api.always(body);
    t.ok("run");
    let columns = |table: &str| {
        t.sql(&format!("select attname || ' ' || format_type(atttypid, null) from pg_attribute where attrelid = '{table}'::regclass and attnum > 0 and attname ~ '^[a-z]'")).join(", ")
    };
    assert_eq!(
        columns("orders").replace("timestamp with time zone", "instant"),
        "id bigint, placed_at instant, placed_at_2 date, updated instant, total numeric, zip text, ratio numeric, ok boolean, nothing text, tags text[], due_date text, home bigint, ship_to_city text, by_id jsonb"
    );
    assert_eq!(columns("orders_items_taxes"), "order_id bigint, item_id bigint, position integer, rate numeric");
    assert!(t.read("pipelines/orders.yaml").contains("#   field: root.updated"));
    t.exits(2, "new orders --sample sample.json").says(&["overwrites nothing"]);
    t.ok("new orders_items --sample sample.json").says(&["table orders_items_2"]);
}

#[test]
fn a_leading_id_of_any_name_is_the_key_and_an_error_is_no_record() {
    let t = Trial::new();
    t.api.always(json!({ "Invoices": [{ "Type": "a", "InvoiceID": "x", "ContactID": "c" }, { "InvoiceID": "y", "ContactID": "d" }] }));
    t.ok(&format!("new xero --url {}", t.api.url)).says(&["key (invoice_id)"]);
    t.api.always(json!({ "ok": false, "error": "invalid_auth" }));
    t.exits(1, &format!("new chat --url {}", t.api.url)).says(&["invalid_auth"]);
}

#[test]
fn no_typed_secret_is_written_and_no_typed_text_becomes_a_template() {
    let t = Trial::new();
    t.api.answer(|r| {
        if r.param("api_key") == Some("url-canary") && r.header("x-auth-token") == "header-canary" {
            things([1]).into()
        } else {
            Reply::status(401)
        }
    });
    let url = format!("{}/things?api_key=url-canary&q={{{{x}}}}${{HOME}}", t.api.url);
    t.start_with(&["new", "p", "--url", &url, "-H", "X-Auth-Token: header-canary"])
        .exits(0)
        .says(&["P_TOKEN", "P_XAUTHTOKEN"])
        .omits("canary");
    assert!(!t.read("pipelines/p.yaml").contains("canary"));
    t.set("P_TOKEN", "url-canary").set("P_XAUTHTOKEN", "header-canary").run();
    assert_eq!(t.api.params("q").pop().unwrap(), "{{x}}${HOME}");
    t.exits(1, &format!("new q --url {}/things", t.api.url)).says(&["--auth"]);
    t.exits(2, &format!("new q --url {}/things --auth bearer", t.api.url)).says(&["Q_TOKEN"]);
}

#[test]
fn a_secret_at_any_depth_of_a_typed_body_becomes_a_variable() {
    let t = Trial::new();
    let body =
        json!({ "token_type": "plain", "logins": [{ "password": "first-canary" }, { "password": "second-canary" }] });
    t.api.always(things([1]));
    t.start_with(&["new", "p", "--url", &format!("{}/things", t.api.url), "--body", &body.to_string()]).exits(0);
    assert!(!t.read("pipelines/p.yaml").contains("canary"));
    t.set("P_LOGINS0PASSWORD", "first-canary").set("P_LOGINS1PASSWORD", "second-canary").run();
    assert_eq!(t.api.requests().pop().unwrap().json(), body);
}

#[test]
fn update_adds_drifted_fields_and_keeps_every_edit() {
    let t = Trial::with(&["tables: schemas/t.yaml"]);
    let before = "# mine\r\nthings:\r\n  columns:\r\n    id: root.id # why\r\n    v:\r\n      alias: root.v\r\n\r\n  key: [id]\r\nitems: { key: [of, id], columns: { of: root.id, id: 'root.items[*].id' } }\r\n";
    t.write("schemas/t.yaml", before);
    t.api.always(json!([{ "id": 1, "unwanted": 1, "items": [{ "id": 1 }] }]));
    t.run();
    t.api.always(json!([{ "id": 1, "unwanted": 1, "V": 1.5, "items": [{ "id": 1, "size": { "cm": 3 } }] }]));
    t.run();
    t.ok("new p --update");
    let after = before
        .replace("root.v\r\n", "root.v\r\n    v_2: root.V::numeric\r\n")
        .replace("id: 'root.items", "size_cm: \"root.items[*].size.cm::bigint\", id: 'root.items");
    assert_eq!(t.read("schemas/t.yaml"), after);
    t.ok("new p --update").says(&["no field"]);
    t.run();
    assert_eq!(t.sql("select v_2, size_cm from things, items"), ["1.5|3"]);
}

#[test]
fn init_makes_a_project_that_runs_and_overwrites_nothing() {
    let t = Trial::new();
    t.write("fresh/.gitignore", "mine");
    t.unset("DATABASE_URL").ok("init fresh");
    t.write("fresh/apiloader.yaml", t.read("fresh/apiloader.yaml") + "# edited");
    t.ok("init fresh").says(&["Kept"]);
    assert_eq!(
        (t.read("fresh/.gitignore").as_str(), t.read("fresh/apiloader.yaml").ends_with("edited")),
        ("mine\n.env\n", true)
    );
    t.api.always(things([1]));
    t.ok(&format!("new p --project fresh --url {}", t.api.url));
    t.ok("run --project fresh").says(&["published", "Database: local"]);
    let pointer = t.read("fresh/pipelines/p.yaml").lines().next().unwrap().split("$schema=").nth(1).unwrap().to_owned();
    assert!(t.path("fresh/pipelines").join(pointer).exists());
}

#[test]
fn preview_shows_rows_rejects_and_unmapped_fields_with_no_database() {
    let t = Trial::with(&[
        CURSOR,
        "filter: root.id != 3\nlookups: { detail: { request: { path: /detail } } }",
        &table("", &["n: root.n::numeric", "d: detail.d"]),
    ]);
    t.unset("DATABASE_URL").unset("ALERT_URL");
    t.api.answer(|r| {
        if r.path == "/detail" {
            r#"{"d":"deep"}"#
        } else {
            r#"{"data":[{"id":1,"n":1.50,"more":1},{"id":2,"n":"x"},{"id":3}],"next":"b"}"#
        }
    });
    let shown = t.ok("preview --json").json();
    assert_eq!(
        (&shown["tables"]["things"], &shown["unmapped"]),
        (&json!([{ "id": "1", "n": "1.50", "d": "deep" }]), &json!(["root.more"]))
    );
    assert!(
        shown["rejects"][0].as_str().unwrap().contains("id = 2")
            && t.api.params("cursor").iter().all(|cursor| cursor == "-")
    );
}
