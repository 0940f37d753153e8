//! Past a limit there is a quick refusal, and the server goes on.

use std::io::{Read, Write};
use std::net::TcpStream;

use flamelake_bus::Parcel;
use flamelake_model::UnixNanos;

use crate::support::lake::{Lake, cpu};
use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, http};
use crate::support::{assert_has, cpu_turn, eventually};

#[tokio::test]
async fn sql_that_would_make_too_much_is_refused_before_it_does() {
    let lake = Lake::with([cpu("", 0, "main;f 3")]).await;
    let doubling = (1..60)
        .map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM T{0})", n - 1));
    let doubling =
        format!("WITH t0 AS (SELECT 1){} SELECT * FROM t59", doubling.collect::<String>());
    assert_has(lake.sql(&doubling).await, "over 256 tables");
    for call in [
        "repeat('x', 2000000000)",
        "repeat(repeat(function, 100000), 100000)",
        "lpad(function, 2000000000)",
        "rpad('', value * 600000000, 'xy')",
        "replace(repeat('x', 99999), 'x', repeat('y', 99999))",
        "array_repeat(stack, 900000000)",
        "array_resize([1], 900000000)",
        "range(900000000)",
        "generate_series(1, value * 300000000)",
        "generate_series(time, time + INTERVAL '1 day', INTERVAL '1 microsecond')",
    ] {
        assert_has(lake.sql(&format!("SELECT {call} FROM samples")).await, "could make over");
    }
    let modest = "SELECT repeat('#', value), lpad(function, 3, '.'), range(value), \
                  cardinality(generate_series(time, time + INTERVAL '1 day', INTERVAL '1 hour')) FROM samples";
    assert_eq!(lake.sql(modest).await, "###|..f|[0, 1, 2]|25");
}

#[test]
fn runaway_sql_holds_up_nothing_else_and_ends_with_its_connection() {
    let (_turn, folder) = (cpu_turn(), tempfile::tempdir().unwrap());
    let mut server = Process::role(&["serve", "--store", folder.path().to_str().unwrap()]);
    let address = server.address();
    let (cli, ledger) = (Cli::server(&address), Ledger::new(&address));
    let endless = "SELECT max(a.value + b.value) FROM range(1000) a, range(1000000000000) b";
    let ask = |_| {
        let mut connection = TcpStream::connect(&address).unwrap();
        let length = endless.len();
        write!(connection, "POST /api/v1/sql HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n{endless}").unwrap();
        connection
    };
    // More than may run at once.
    let connections: Vec<_> = (0..20).map(ask).collect();
    ledger.push(10);
    eventually("a flame graph", || {
        let top = http()
            .get(format!("http://{address}/api/v1/top"))
            .send()
            .ok()?
            .json::<serde_json::Value>()
            .ok()?;
        (top["summary"]["total"] == 10).then_some(())
    });
    drop(connections);
    // Their turns are free again, and not because their time was up.
    ledger.wait_until_exact(&cli);
    let metrics = http().get(format!("http://{address}/metrics")).send().unwrap().text().unwrap();
    assert!(
        metrics.contains(r#"kind="sql",outcome="ok""#) && !metrics.contains("too_large"),
        "{metrics}"
    );
}

#[test]
fn a_request_that_would_swell_or_is_dated_2099_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::role(&["receiver", "--store", folder.path().to_str().unwrap()]);
    let url = server.url();
    let refusal = |path: &str, body: Vec<u8>| {
        let reply = http()
            .post(format!("{url}{path}"))
            .header("content-type", "application/proto")
            .body(body)
            .send()
            .unwrap();
        assert!(reply.status().is_client_error(), "{path}");
        reply.text().unwrap()
    };
    assert_has(
        refusal("/push.v1.PusherService/Push", [0x0a, 0].repeat(4_000_001)),
        "4000000 series, labels and profiles",
    );
    assert_has(refusal("/api/v1/push?time=2099-01-01", "f 1\n".into()), "more than a day ahead");
    let mut record = cpu("", 0, "f 1").record();
    record.header.time = UnixNanos::from_seconds(4_070_908_800);
    assert_has(
        refusal("/api/v1/records", Parcel::new(&record).unwrap().payload.into()),
        "dated 2099",
    );
}

#[test]
fn a_connection_that_never_finishes_its_request_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::role(&["receiver", "--store", folder.path().to_str().unwrap()]);
    let connect = |_| TcpStream::connect(server.address()).unwrap();
    let [silent, mut stalled] = [0, 1].map(connect);
    stalled.write_all(b"GET /health HTTP/1.1\r\nhost: loc").unwrap();
    for mut connection in [silent, stalled] {
        connection.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
}
