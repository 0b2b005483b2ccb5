//! Databases as they are really set up: narrow roles, a pooler, TLS, and the `local` one.

use crate::support::certificates::Authority;
use crate::support::postgres::{Daemon, SHARED, Server};
use crate::support::*;

#[test]
fn one_schema_is_all_the_role_needs_and_a_missing_grant_is_named() {
    let t = Trial::with(&["audits: [{ name: a, sql: select count(*) = 1 from stage_things }]"]);
    t.sql(&format!("revoke all on database {0} from public; create role narrow login; grant connect on database {0} to narrow; create schema raw; grant usage on schema raw to narrow", t.database));
    t.set("DATABASE_URL", t.url.replace("postgres@", "narrow@"))
        .settings("rate_limit: { published: 100/1s }", "database: { schema: raw }");
    t.api.always(things([1]));
    t.start("run").wait().says(&["CREATE", "raw"]);
    t.sql("grant create on schema raw to narrow");
    t.run();
    t.start_with(&["sql", "table things"]).exits(0).says(&["v1"]);
    t.sql("alter table raw.things owner to postgres; grant select, insert, delete on raw.things to narrow");
    t.exits(2, "run").says(&["GRANT UPDATE"]);
}

#[test]
fn max_connections_is_the_cap_on_our_load() {
    let t = Trial::new();
    t.sql(&format!("create role capped login connection limit 3; alter database {} owner to capped", t.database));
    t.set("DATABASE_URL", t.url.replace("postgres@", "capped@")).settings("", "database: { max_connections: 2 }");
    (0..8).for_each(|n| t.named(&format!("p{n}"), &[crate::mapping::ORDERS, &format!("schema: s{n}")]));
    t.api.always(things(0..100));
    t.ok("run -vv").omits("too many connections");
}

#[test]
fn an_edit_to_a_loaded_table_finds_room_in_its_page() {
    let t = Trial::with(&[]);
    t.api.always(things(1..=2000));
    t.run();
    let page = || t.sql("select (ctid::text::point)[0] from things where id = 5");
    let before = page();
    t.api.always(json!([{ "id": 5, "v": "edited" }]));
    assert_eq!(t.ok("run --json").counts("things"), [0, 1, 0, 0]);
    assert_eq!(page(), before);
}

#[test]
fn it_works_through_pgbouncer_in_transaction_mode() {
    let (t, port, gate) = (
        Trial::with(&[
            crate::mapping::ORDERS,
            "for_each: { query: select 1 as n }\naudits: [{ name: a, sql: select true from stage_orders limit 1 }]",
        ]),
        free_port(),
        Gate::default(),
    );
    let config = SHARED.folder.join("pgbouncer.ini");
    let settings = format!(
        "listen_addr=127.0.0.1\nlisten_port={port}\nunix_socket_dir=\nauth_type=any\npool_mode=transaction\ndefault_pool_size=2\nserver_reset_query=discard all\nserver_reset_query_always=1"
    );
    std::fs::write(
        &config,
        format!("[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\n{settings}\n", SHARED.port),
    )
    .unwrap();
    let _pooler = Daemon::start(SHARED.binaries.command(program("pgbouncer").to_str().unwrap()).arg(config));
    t.set("DATABASE_URL", t.url.replace(&SHARED.port.to_string(), &port.to_string()) + "?pgbouncer=true");
    t.settings("rate_limit: { published: 100/1s }", "");

    let held = gate.clone();
    t.api.answer(move |r| (held.pass(), json!([{ "id": 1, "items": things([r.number as i64]) }])).1);
    let killed = t.start("run");
    until(|| t.api.count() == 1);
    t.exits(5, "run");
    killed.kill();
    gate.open();
    t.run();
    t.ok("backfill");
    assert_eq!(t.ids_of("items"), [2]);
}

#[test]
fn each_sslmode_means_what_it_means_in_libpq() {
    let authority = Authority::new();
    let server = Server::start(|server| {
        let (certificate, key) = authority.issue("localhost");
        server.append("server.crt", &certificate);
        server.append("server.key", &key);
        server.append("postgresql.conf", "ssl=on\n");
        let rules = "local all all trust\nhost all postgres all trust\nhostssl all secure all scram-sha-256\nhostnossl all plain all trust\n";
        std::fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    });
    let t = Trial::on(&server);
    t.sql("create role secure login superuser password 'p@ss/w+rd'; create role plain login superuser");
    t.pipeline(&[]);
    t.write("ca.pem", authority.pem());
    t.write("other.pem", Authority::new().pem());
    let secure = "secure:p%40ss%2Fw+rd@";
    for (user, host, query, is_encrypted) in [
        ("postgres@", "127.0.0.1", "sslmode=disable", Some("f")),
        ("postgres@", "127.0.0.1", "sslmode=allow", Some("f")),
        ("postgres@", "127.0.0.1", "", Some("t")),
        ("plain@", "127.0.0.1", "sslmode=prefer", Some("f")),
        ("plain@", "127.0.0.1", "sslmode=require", None),
        (secure, "127.0.0.1", "sslmode=disable", None),
        (secure, "127.0.0.1", "sslmode=allow", Some("t")),
        (
            secure,
            "127.0.0.1",
            "sslmode=require&supa=base-pooler.x&connect_timeout=10&options=-c%20jit%3Doff",
            Some("t"),
        ),
        (secure, "127.0.0.1", "sslmode=require&sslrootcert=other.pem", None),
        (secure, "127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem", Some("t")),
        (secure, "127.0.0.1", "sslmode=verify-ca&sslrootcert=other.pem", None),
        (secure, "127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", None),
        (secure, "localhost", "sslmode=verify-full&sslrootcert=ca.pem", Some("t")),
        (secure, "localhost", "sslmode=require&channel_binding=require&sslrootcert=ca.pem", Some("t")),
        (secure, "localhost", "sslmode=verify-full", None),
        (secure, "localhost", "sslrootcert=system", None),
        (secure, "localhost", "sslmode=verify-ca", None),
        ("secure@", "localhost", "password=p%40ss/w+rd", Some("t")),
    ] {
        t.set("DATABASE_URL", format!("postgresql://{user}{host}:{}/{}?{query}", server.port, t.database));
        let outcome =
            t.start_with(&["sql", "--json", "select ssl from pg_stat_ssl where pid = pg_backend_pid()"]).wait();
        assert_eq!(outcome.json()[0]["ssl"].as_str(), is_encrypted, "{user}{host} {query}: {}", outcome.said);
    }
    t.set("SSL_CERT_FILE", "ca.pem").set("PGSSLROOTCERT", "system");
    t.set("DATABASE_URL", t.url.replace("127.0.0.1", "localhost")).ok("status");
    t.set("DATABASE_URL", &t.url).exits(1, "status");
    t.set(
        "DATABASE_URL",
        format!("postgres://postgres@/postgres?host={}&port={}&sslmode=require", server.folder.display(), server.port),
    )
    .ok("status");
}

#[test]
fn an_unreachable_database_fails_the_run_with_an_alert() {
    let t = Trial::with(&[]);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    t.set("DATABASE_URL", format!("postgres://me@{}/db", port.local_addr().unwrap()))
        .exits(1, "run")
        .says(&["unavailable"]);
    assert_eq!((t.events(), t.api.count()), (vec!["run_failed".to_owned()], 0));
    t.unset("DATABASE_URL").exits(2, "run").says(&["DATABASE_URL", "local"]);
}

#[test]
fn the_local_database_keeps_its_rows_and_stops_with_its_last_user() {
    let t = Trial::with(&[]);
    t.set("DATABASE_URL", "local").api.always(things([41]));
    for process in [t.start("run"), t.start("status")] {
        process.exits(0).says(&["Database: local"]);
    }
    t.start_with(&["sql", "select v, current_setting('listen_addresses') = '' as private from things"])
        .exits(0)
        .says(&["v41  t"]);
    assert!(!t.path(".apiloader/postgres/data/postmaster.pid").exists());
    t.set("PG_BIN", t.path("nowhere").display()).exits(2, "run").says(&["apt install postgresql"]);
}
