//! No statement's work grows with the square of a load. Postgres's own plans are the measure, not a clock.

use fastrand::Rng;

use crate::support::postgres::Server;
use crate::support::*;

const RECORDS: i64 = 4000;

/// Far above what a linear plan reads, and far below a quadratic one.
const MOST_ROWS: f64 = RECORDS as f64 * 300.0;

fn pipeline(rng: &mut Rng) -> Vec<String> {
    let mode = rng.choice(["merge", "merge", "history", "append"]).unwrap();
    let child_key = if rng.bool() { "item" } else { "id, item" };
    let tables = format!(
        "max_rejects: 100%
        tables:
          things: {{ key: [id], mode: {mode}, on_duplicate: latest, columns: {{ id: 'root.id::bigint', v: {{ alias: root.v, required: true }} }} }}
          items: {{ key: [{child_key}], mode: {mode}, columns: {{ id: 'root.id::bigint', item: 'root.items[*].id', v: 'root.items[*].v' }} }}
          owners: {{ key: [id], mode: {mode}, columns: {{ id: root.owner, v: root.v }} }}"
    );
    let deletes = format!("deletes: {{ when: root.gone == true, missing: true, max: 100%, soft: {} }}", rng.bool());
    let versions =
        "request: { path: /things, params: { since: '{{ since }}' } }\nincremental: { field: root.at, type: bigint }";
    let optional = ["absent: keep", "filter: root.v != -1", &deletes, versions].into_iter().filter(|_| rng.bool());
    optional.chain([CURSOR]).map(str::to_owned).chain([tables.replace("\n        ", "\n")]).collect()
}

fn record(id: i64, v: i64) -> Value {
    let items = [0, 1].map(|n| json!({ "id": id * 2 + n, "v": v }));
    json!({ "id": id, "v": v, "at": 5 + v, "owner": id / 3, "items": items })
}

/// Every thing that can become of a record befalls many of them.
fn later_records(rng: &mut Rng) -> Vec<Value> {
    let (mut records, mut repeats) = (Vec::new(), Vec::new());
    let kinds = rng.choose_multiple(0..11, 4);
    for id in (0..RECORDS).step_by(2) {
        let [mut first, second] = [id, id + 1].map(|id| record(id, 1));
        let mut second = Some(second);
        match rng.choice(&kinds).unwrap() {
            0 => first = record(id, 0),
            1 => first = record(id + RECORDS, 1),
            2 => first = json!({ "id": id, "gone": true }),
            3 => first["v"] = json!(-1),
            4 => first["at"] = json!(1),
            5 => first["items"] = second.take().unwrap()["items"].take(),
            6 => first = json!({ "id": id, "v": 2, "at": 6 }),
            7 => (first, second) = (json!({ "id": id + RECORDS }), Some(json!({ "id": id + RECORDS + 1 }))),
            8 => repeats.extend([json!({ "id": id, "v": 3, "at": 7 }), record(id + 1, 2)]),
            9 => repeats.extend(std::iter::repeat_n(record(-1, id), 4)),
            _ => second = None,
        }
        records.extend([first].into_iter().chain(second));
    }
    [records, repeats].concat()
}

/// The most rows that any step of a logged plan produced or threw away.
fn busiest_step(log: &str) -> (f64, &str) {
    let number = |line: &str, after: &str| line.split_once(after)?.1.split([' ', ')']).next()?.parse::<f64>().ok();
    let mut loops = 1.0;
    let steps = log.lines().filter_map(|line| {
        loops = number(line, "loops=").unwrap_or(loops);
        Some((number(line, "actual rows=").or_else(|| number(line, "Filter: "))? * loops, line))
    });
    steps.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

#[test]
fn no_mix_of_changes_makes_a_publish_quadratic() {
    let explain = "shared_preload_libraries=auto_explain\nauto_explain.log_min_duration=0\nauto_explain.log_analyze=on\nauto_explain.log_timing=off\n";
    let server = Server::start(|server| server.append("postgresql.conf", explain));
    let log = server.folder.join("log");
    for seed in 0..16 {
        let (t, mut rng) = (Trial::on(&server), Rng::with_seed(seed));
        t.pipeline(&Vec::from_iter(pipeline(&mut rng).iter().map(String::as_str)));
        for records in [(0..RECORDS).map(|id| record(id, 0)).collect(), later_records(&mut rng)] {
            t.api.answer(move |r| {
                let (page, pages) = (r.int("cursor") as usize, Vec::from_iter(records.chunks(200)));
                json!({ "data": pages[page], "next": (page + 1 < pages.len()).then_some(page + 1) })
            });
            t.run();
        }
        let plans = std::fs::read_to_string(&log).unwrap();
        let (rows, step) = busiest_step(&plans);
        assert!(rows < MOST_ROWS, "seed {seed}: {rows} rows in {step}");
        std::fs::write(&log, "").unwrap();
    }
}
