//! `X-Scope-OrgID`, from a push to Pyroscope's query routes.

use serde_json::{Value, json};

use crate::support::process::{Cli, Process, http};
use crate::support::{eventually, now};

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

#[test]
fn two_tenants_services_of_one_name_are_never_added_together() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::role(&["serve", "--store", folder.path().to_str().unwrap()]);
    let (url, time) = (server.url(), now().seconds());
    let send = |request: reqwest::blocking::RequestBuilder, tenant: &str| match tenant {
        "" => request.send().unwrap(),
        tenant => request.header("X-Scope-OrgID", tenant).send().unwrap(),
    };
    let push = |tenant: &str, route: &str, text: &'static str| {
        send(http().post(format!("{url}/{route}")).body(text), tenant).status()
    };
    let ingest = |name: &str| format!("ingest?name={name}&from={time}&until={}", time + 10);
    assert_eq!(push("acme", &ingest("api"), "main 1"), 200);
    assert_eq!(push("bolt", &ingest("api"), "main 1"), 200, "equal, and no resend");
    assert_eq!(push("bolt", &ingest("api{tenant=acme}"), "main 2"), 200);
    assert_eq!(push("bolt", &ingest("db"), "main 64"), 200);
    assert_eq!(push("", &ingest("api"), "main 4"), 200);
    assert_eq!(push("anonymous", &ingest("api"), "main 8"), 200);
    assert_eq!(push("acme", "api/v1/push?service=api&type=cpu&rate=100", "main 16"), 200);
    assert_eq!(push("acme|bolt", "api/v1/push?service=api", "main 32"), 400);

    let cli = Cli::server(&url);
    eventually("the pushes", || (cli.number("SELECT count(*) FROM profiles") == 7).then_some(()));
    let moved = "SELECT labels['tenant'] FROM profiles WHERE labels['exported_tenant'] = 'acme'";
    assert_eq!(cli.rows(moved), ["bolt"]);

    let call = |tenant: &str, method: &str, body: Value| -> Value {
        let request = http().post(format!("{url}/querier.v1.QuerierService/{method}"));
        send(request.json(&body), tenant).json().unwrap()
    };
    let ticks = |tenant: &str, selector: &str| {
        let (start, end) = ((time - 60) * 1000, (time + 600) * 1000);
        let asked =
            json!({ "profileTypeID": CPU, "labelSelector": selector, "start": start, "end": end });
        let graph = call(tenant, "SelectMergeStacktraces", asked.clone());
        let total: i64 = graph["flamegraph"]["total"].as_str().unwrap_or("0").parse().unwrap();

        let mut stepped = asked;
        stepped["step"] = 60.into();
        let series = call(tenant, "SelectSeries", stepped);
        let points = series["series"][0]["points"].as_array().cloned().unwrap_or_default();
        let sum: f64 = points.iter().filter_map(|point| point["value"].as_f64()).sum();
        let query = [
            ("query", format!("{CPU}{selector}")),
            ("from", "now-1h".into()),
            ("until", "now".into()),
        ];
        let rendered: Value =
            send(http().get(format!("{url}/pyroscope/render")).query(&query), tenant)
                .json()
                .unwrap();
        assert_eq!(
            (sum as i64, rendered["flamebearer"]["numTicks"].as_i64()),
            (total, Some(total))
        );
        total / 10_000_000
    };
    let api = r#"{service_name="api"}"#;
    let tenants = ["acme", "bolt", "", "anonymous", "nobody", "acme|bolt"];
    assert_eq!(tenants.map(|tenant| ticks(tenant, api)), [17, 3, 12, 12, 0, 20]);
    let of_bolt = r#"{service_name="api", tenant="bolt"}"#;
    assert_eq!(["acme", ""].map(|tenant| ticks(tenant, of_bolt)), [0, 3]);
    let services =
        |tenant| call(tenant, "LabelValues", json!({ "name": "service_name" }))["names"].clone();
    assert_eq!(["acme", "bolt"].map(services), [json!(["api"]), json!(["api", "db"])]);
}
