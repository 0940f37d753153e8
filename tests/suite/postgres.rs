//! The Postgres wire, through psql, psycopg and SQLAlchemy.

use serde_json::{Value, json};

use crate::support::clients::{psql, python};
use crate::support::lake::at;
use crate::support::process::{binary, run, succeed};
use crate::support::served::{Served, certificates, usual_profiles};
use crate::support::{assert_has, source_path};

fn rows(served: &Served, sql: &str) -> String {
    succeed(&mut psql(&served.postgres(), sql)).stdout.trim_end().to_owned()
}

#[test]
fn psql_reads_everything_and_changes_nothing() {
    let served = Served::start(usual_profiles(0), &[]);
    assert_eq!(rows(&served, "SELECT * FROM samples LIMIT 5").lines().count(), 5);
    for (sql, expected) in [
        (
            "SELECT time, labels, sample_labels, value, function, stack, line FROM samples WHERE instance = 'b' AND value = 2",
            r#"2026-01-01 00:01:00.000000+00|{"zone":"us"}|{"thread":"y"}|2|a,"b\{c}|{main,"a,\"b\\{c}"}|"#,
        ),
        ("SELECT * FROM flamegraph('cpu', '{service=\"db\"}')", "0|7|0|total\n1|7|7|serve"),
        ("SELECT function FROM top('cpu', focus => 'gc', limit => 1)", "gc"),
        // The library's rewriting would make this NULL.
        (
            "SELECT (SELECT sum(value) FROM samples s WHERE s.service = p.service) FROM profiles p WHERE service = 'db'",
            "7",
        ),
        (
            "BEGIN; SET application_name = 'x'; SHOW timezone; SELECT 1; COMMIT",
            "BEGIN\nSET\nUTC\n1\nCOMMIT",
        ),
        ("SELECT named_struct('a', 1), [[1]], NULL", "{\"a\":1}|[[1]]|"),
        ("-- ping", ""),
        (";", ""),
        (
            "\\dt",
            "public|functions|table|postgres\npublic|profiles|table|postgres\npublic|samples|table|postgres",
        ),
    ] {
        assert_eq!(rows(&served, sql), expected, "{sql}");
    }
    assert_has(rows(&served, "\\d samples"), "stack|");
    assert_has(rows(&served, "\\df"), "public|series|TABLE|");
    assert_eq!(rows(&served, "\\df to*"), "public|top|TABLE|type, select, from, to|func");
    // In the shapes that the JDBC driver and Metabase ask in.
    assert_eq!(rows(&served, "select current_catalog"), "flamelake");
    let columns = "SELECT c.column_name AS name, format('%s', c.udt_name) AS \"database-type\", c.x AS \"pk?\" \
                   FROM information_schema.columns AS c WHERE c.table_name IN ('samples') UNION ALL SELECT 1, 2, 3";
    assert!(rows(&served, columns).starts_with("time|timestamptz|f\nservice|text|f\n"));

    let chain = format!("SELECT 1{}", "+1".repeat(3000));
    for (sql, expected) in [
        ("DROP TABLE samples", "read-only"),
        ("CREATE TABLE pg_x AS SELECT 1", "read-only"),
        ("COPY (SELECT 1) TO 'out.csv'", "read-only"),
        ("DECLARE c CURSOR FOR SELECT 1", "read-only"),
        ("SELECT * FROM 'Cargo.toml'", "not found"),
        ("SET TIME ZONE 'Asia/Shanghai'", "always UTC"),
        ("SELECT * FROM top('cpus')", "did you mean cpu?"),
        (&chain, "2000 words and operators"),
        ("SELECT true FROM generate_series(1, 5000001)", "over 5000000 rows"),
    ] {
        let output = run(&mut psql(&served.postgres(), sql));
        assert_has(output.stderr, expected);
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{sql}");
    }
    rows(&served, "SET datafusion.catalog.default_schema = 'other'");
    assert_eq!(rows(&served, "SELECT count(*) FROM profiles"), "7");
}

#[test]
fn drivers_bind_parameters_and_list_tables() {
    let served = Served::start(usual_profiles(0), &[]);
    let ask = |args: &[&str]| -> Value {
        serde_json::from_str(
            &succeed(python("postgres.py").arg(served.postgres()).args(args)).stdout,
        )
        .unwrap()
    };
    let sql = "SELECT s.time, s.labels, s.stack, t.total FROM samples s, top(%s, limit => %s) t \
               WHERE s.value > %s AND s.instance = %s AND s.time < %s AND s.type = 'cpu'";
    let values = ["cpu", "1", "10.5", "a", "2026-01-01T00:01:00Z"].map(|value| ["--param", value]);
    for format in [&[][..], &["--binary"]] {
        assert_eq!(
            ask(&[&["psycopg", sql], values.as_flattened(), format].concat()),
            json!([{
                "time": "2026-01-01 00:00:00+00:00",
                "labels": "{\"k8s.ns\":\"shop\",\"zone\":\"eu\"}",
                "stack": ["main", "parse"],
                "total": 65,
            }])
        );
    }
    let found = ask(&["sqlalchemy"]);
    assert_eq!(found["tables"]["samples"]["columns"]["value"], "BIGINT", "{found}");
    assert_eq!(found["tables"]["profiles"]["columns"]["time"], "TIMESTAMP", "{found}");
}

/// With Grafana's macros and variables written out as it would.
#[test]
fn the_dashboards_statements_run() {
    let served = Served::start(usual_profiles(0), &[]);
    let file =
        std::fs::read(source_path("../infra/deploy/grafana/dashboards/profiling.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&file).unwrap();
    let variables = dashboard["templating"]["list"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["type"] == "query");
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|one| one["targets"].as_array().unwrap());
    let statements: Vec<&str> = variables
        .map(|one| &one["query"])
        .chain(panels.map(|one| &one["rawSql"]))
        .filter_map(Value::as_str)
        .collect();
    assert_eq!(statements.len(), 5);
    let (from, to) = (at(30), at(300));
    let macros = [
        ("$__timeFilter(time)", format!("time BETWEEN '{from}' AND '{to}'")),
        ("$__timeFrom()", format!("'{from}'")),
        ("$__timeTo()", format!("'{to}'")),
        ("$__from", from.millis().to_string()),
        ("$__to", to.millis().to_string()),
        ("${type:text}", "cpu".into()),
        ("$type", "process_cpu:cpu:nanoseconds:cpu:nanoseconds".into()),
        ("$service", "api".into()),
        ("$instance", "instance=~\".*\"".into()),
    ];
    for statement in statements {
        let sql =
            macros.iter().fold(statement.to_owned(), |sql, (name, text)| sql.replace(name, text));
        assert_ne!(rows(&served, &sql), "", "{sql}");
    }
}

#[test]
fn a_connection_that_would_hoard_memory_is_closed() {
    use std::io::{Read, Write};
    let served = Served::start(usual_profiles(0), &[]);
    let framed = |kind: &[u8], claimed: usize, body: &[u8]| {
        [kind, &(claimed as u32 + 4).to_be_bytes(), body].concat()
    };
    let whole = |kind: &[u8], body: &[u8]| framed(kind, body.len(), body);
    let prepare = |number| {
        whole(b"P", format!("s{number}\0SELECT '{}'\0\0\0", "x".repeat(60_000)).as_bytes())
    };
    for (messages, expected) in [
        (framed(b"Q", 900 << 20, &vec![b' '; (1 << 20) + 1]), "a message is over 1 MiB"),
        ((0..275).flat_map(prepare).collect(), "prepared statements take over 16 MiB"),
    ] {
        let mut connection =
            std::net::TcpStream::connect(format!("127.0.0.1:{}", served.postgres_port)).unwrap();
        connection.write_all(&[whole(b"", b"\0\x03\0\0user\0a\0\0"), messages].concat()).unwrap();
        connection.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
        let mut reply = Vec::new();
        let _ = connection.read_to_end(&mut reply);
        assert_has(String::from_utf8_lossy(&reply), expected);
    }
}

#[test]
fn a_token_is_the_password_and_a_certificate_makes_tls_a_must() {
    let (_folder, [ca, cert, key]) = certificates();
    let flags = [
        "--read-token",
        "s3cret",
        "--write-token",
        "w",
        "--admin-token",
        "a",
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
    ];
    let served = Served::start(usual_profiles(0), &flags);
    let connect =
        |options: &str| run(&mut psql(&format!("{} {options}", served.postgres()), "SELECT 1"));
    assert_eq!(
        connect(&format!("password=s3cret sslmode=verify-full sslrootcert={ca}")).stdout,
        "1\n"
    );
    assert_eq!(connect("user=admin password=a sslmode=require").stdout, "1\n");
    assert_has(connect("password=w sslmode=require").stderr, "password authentication failed");
    assert_has(connect("sslmode=require").stderr, "no password supplied");
    assert_has(connect("password=s3cret sslmode=disable").stderr, "this server needs TLS");
    assert!(!served.process.log().contains("s3cret"));

    for (flags, expected) in [
        (&["--postgres-listen", "0.0.0.0:0"][..], "is beyond loopback, and needs --read-token"),
        (&["--tls-cert", &cert], "give both"),
        (&["--tls-cert", &key, "--tls-key", &key], "holds no certificate"),
        (&["--tls-cert", &ca, "--tls-key", &key], "does not suit the certificate"),
    ] {
        assert_has(
            run(binary("flamelake", &["query", "--listen", ":0"]).args(flags)).stderr,
            expected,
        );
    }
}

#[test]
fn only_a_query_without_our_data_is_rewritten() {
    for (text, expected) in [
        ("SELECT relname FROM pg_class WHERE relname = 'samples'", true),
        ("SELECT * FROM Information_Schema.columns", true),
        ("SELECT (SELECT 1) FROM \"samples\" AS pg_x", false),
        ("SELECT pg_catalog.version() FROM top('cpu')", false),
        ("SELECT 'pg_class'", false),
    ] {
        assert_eq!(flamelake_engine::sql::explores_catalog(text), expected, "{text}");
    }
}
