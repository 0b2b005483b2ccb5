//! The command line itself: choosing pipelines, exit codes, output and the demo.

use crate::support::*;

#[test]
fn pipelines_fail_apart_and_the_lowest_code_wins() {
    let t = Trial::new();
    let own = |name: &str, more: &str| {
        t.named(
            name,
            &[
                more,
                &format!(
                    "request: {{ path: /{name} }}\ntables: {{ {name}: {{ key: [id], columns: {{ id: root.id }} }} }}"
                ),
            ],
        )
    };
    own("good", "");
    own("blocked", "audits: [{ name: never, sql: select false }]");
    own("after", "depends_on: [blocked]");
    t.api.answer(|r| if r.path == "/failing" { Reply::status(404) } else { things([1]).into() });
    t.exits(3, "run --jobs 1").says(&["1 skipped", &t.database]);
    own("failing", "");
    let statuses = Value::from_iter(
        t.exits(1, "run --api test --json").json()["pipelines"]
            .as_array()
            .unwrap()
            .iter()
            .map(|report| report["status"].clone()),
    );
    assert_eq!(statuses, json!(["skipped", "blocked", "failed", "published"]));
    t.ok("run -p after -p good");
    t.ok("run after -p good").says(&["after", "good"]).omits("failing");
    t.ok("publish --skip-audit never").omits("good");
    t.exits(2, "run --api other");
}

#[test]
fn json_output_has_the_documented_keys_and_json_logs_are_json() {
    let t = Trial::with(&[SINCE]);
    t.api.in_turn([Reply::status(503), json!([{ "id": 1, "v": "a", "at": "2026-01-01" }]).into()]);
    let outcome = t.ok("run --json --log-format json");
    let mut report = outcome.report();
    report.as_object_mut().unwrap().retain(|key, _| !["seconds", "dry_run"].contains(&key.as_str()));
    let expected = json!({
        "name": "p", "status": "published", "run_id": 1, "requests": 2, "records": 1, "rejected": 0, "set_aside": 0,
        "watermark": "2026-01-01T00:00:00Z", "warnings": [], "error": null,
        "tables": { "things": { "inserted": 1, "updated": 0, "unchanged": 0, "deleted": 0 } },
        "audits": [{ "name": "grain", "passed": true, "severity": "error" }],
    });
    assert_eq!(report, expected);
    let log: Vec<Value> =
        outcome.said[outcome.stdout.len()..].lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["message"].as_str().unwrap().contains("trying again")));
}

#[test]
fn text_from_an_api_cannot_drive_the_terminal() {
    let t = Trial::with(&[
        &table("", &["v: root.v", "n: root.n::integer"]),
        "max_rejects: 1\naudits: [{ name: a, sql: select v from stage_things, expect: no_rows, severity: warn }]",
    ]);
    t.api.always(
        json!([{ "id": 1, "v": "\u{1b}[2J\u{9b}", "\u{1b}[2J\u{9b}": 1 }, { "id": 2, "n": "\u{1b}[2J\u{9b}" }]),
    );
    for outcome in [t.ok("preview"), t.ok("run"), t.start_with(&["sql", "table things"]).exits(0)] {
        outcome.omits("\u{1b}").omits("\u{9b}");
    }
}

#[test]
fn the_demo_tells_its_story_twice_in_an_empty_folder_and_leaves_the_real_database_alone() {
    let t = Trial::new();
    std::fs::remove_dir(t.path("pipelines")).unwrap();
    for _ in 0..2 {
        t.ok("demo").says(&["20,000", "orders: blocked", "\"event\": \"audit_failed\"", "20120           0"]);
    }
    assert_eq!(t.sql("select count(*) from pg_tables where schemaname = 'public'"), ["0"]);
}

#[test]
fn the_example_project_runs_against_the_demo_api() {
    let (t, port) = (Trial::new(), free_port());
    let _api = t.start(&format!("demo --serve-api --listen 127.0.0.1:{port}"));
    until(|| api::call(port, "/customers", &[], None).is_some());
    t.set("SHOP_URL", format!("http://127.0.0.1:{port}"));
    t.start_with(&["run", "--pipeline", "orders", "--project", env!("CARGO_MANIFEST_DIR")]).exits(0);
    assert_eq!(t.sql("select count(*) from order_items"), ["50000"]);
}

#[test]
fn schemas_describe_their_keys_and_completions_name_the_commands() {
    let t = Trial::new();
    for (kind, pointer) in [
        ("pipeline", "/properties/records"),
        ("project", "/properties/apis"),
        ("tables", "/definitions/Table/properties/key"),
    ] {
        assert!(t.ok(&format!("schema {kind}")).json().pointer(pointer).unwrap()["description"].is_string(), "{kind}");
    }
    t.ok("completions bash").says(&["backfill", "--full-refresh"]);
}
