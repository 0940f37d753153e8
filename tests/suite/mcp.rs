//! The MCP server, with the official Python client, over HTTP and over standard input.

use serde_json::{Value, json};

use crate::support::clients::python;
use crate::support::lake::{EPOCH, cpu};
use crate::support::process::{Process, binary, run, succeed};
use crate::support::releases::{healthy, slow};
use crate::support::served::lake_in;
use crate::support::{assert_has, now};

const TOKEN: &str = "r3ad-0123456789abcdef";

#[test]
fn an_agent_finds_a_regression_in_short_replies_and_changes_nothing() {
    let (folder, minute) = (tempfile::tempdir().unwrap(), (now().seconds() - EPOCH) / 60);
    let many = Vec::from_iter((1..=3000).map(|at| {
        format!("main;handle@h.go:{};example.com/shop/store.(*Table).get{at} {at}000", 1 + at % 2)
    }));
    let wide = cpu("service=wide", minute * 60 - 60, &many.join(", ")).record();
    let lake = lake_in(&folder);
    lake.set_clock(minute * 60);
    let records = [
        healthy("version=1.4", minute - 55..minute - 25),
        slow("version=1.5", minute - 25..minute),
        vec![wide],
    ];
    tokio::runtime::Runtime::new().unwrap().block_on(lake.add(records.concat()));
    let store = folder.path().to_str().unwrap();
    let mut server = Process::role(&[
        "serve",
        "--store",
        store,
        "--read-token",
        TOKEN,
        "--admin-token",
        "adm1n-0123456789abcdef",
    ]);
    let url = server.url();
    server.wait_for("found: ");

    let versions =
        json!({ "service": "api", "select": "version=1.5", "base_select": "version=1.4" });
    let mut changes = versions.clone();
    changes["question"] = "changes".into();
    let cases = [
        ("services", json!({}), "\napi | 3."),
        (
            "findings",
            json!({}),
            r#"in `checkFraud` | type=cpu select={service="api", version="1.5"}"#,
        ),
        ("top", json!({ "service": "wide" }), "of 3002. For more, call again with offset="),
        ("top", json!({ "service": "wide", "offset": 2999, "max_tokens": 600 }), "(*Table).get1\n"),
        ("callers", json!({ "function": "checkFraud" }), "| 100.00% | serve"),
        ("callees", json!({ "function": "serve", "service": "api" }), "| checkFraud"),
        (
            "lines",
            json!({ "function": "handle", "service": "wide" }),
            "\n2 | 0.000 cores | 0.225 cores | ",
        ),
        ("diff", versions, "function\n+0.200 cores | +0.200 cores | 0.200 cores | checkFraud"),
        ("investigate", changes, "1 function changed beyond noise and load."),
        (
            "sql",
            json!({ "query": "SELECT stack, NULL AS nothing FROM samples WHERE service = 'wide' ORDER BY value" }),
            "] | NULL\n",
        ),
        ("sql", json!({ "query": "DROP TABLE profiles" }), "error: "),
        ("top", json!({ "servce": "api" }), "error: there is no parameter \"servce\""),
        (
            "callers",
            json!({ "function": "check" }),
            "No stack has a function with the whole name \"check\"",
        ),
    ];
    let calls = Value::from_iter(cases.iter().map(|(tool, arguments, _)| json!([tool, arguments])))
        .to_string();
    let (program, endpoint) =
        (binary("flamelake", &[]).get_program().to_str().unwrap().to_owned(), format!("{url}/mcp"));
    for way in [
        &[&*endpoint, TOKEN][..],
        &[&program, "mcp", "--server", &url, "--token", TOKEN],
        &[&program, "mcp", "--store", store],
    ] {
        let output: Value =
            serde_json::from_str(&succeed(python("agent_tools.py").arg(&calls).args(way)).stdout)
                .unwrap();
        let tools = output["tools"].as_object().unwrap();
        assert!(tools.len() == 9 && tools.values().all(|is_read_only| is_read_only == true));
        for ((_, _, expected), reply) in cases.iter().zip(output["replies"].as_array().unwrap()) {
            let reply = reply.as_str().unwrap();
            assert_has(reply, expected);
            assert!(reply.len() < 8000, "{} bytes", reply.len());
        }
    }
    assert_ne!(run(python("agent_tools.py").args([&calls, &endpoint, "wrong"])).code, Some(0));
}
