//! `/metrics`, read with Prometheus's own parser.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::Kind;

use crate::support::clients::python;
use crate::support::lake::{EPOCH, Sketch, cpu};
use crate::support::process::{Process, binary, free_address, run, succeed};
use crate::support::served::Served;
use crate::support::{assert_has, eventually, now, source_path};

/// By their names and labels, as in `name{a=1,b=2}`.
fn scrape(url: &str) -> BTreeMap<String, f64> {
    let text = succeed(python("scrape.py").arg(format!("{url}/metrics"))).stdout;
    let samples: Vec<(String, BTreeMap<String, String>, f64)> =
        serde_json::from_str(&text).unwrap();
    let named = samples.into_iter().map(|(name, labels, value)| {
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        (format!("{}{{{}}}", name.trim_start_matches("flamelake_"), labels.join(",")), value)
    });
    named.collect()
}

fn rules_file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_rule_exports_a_cost_and_nothing_where_there_is_no_data() {
    let rules = rules_file(
        r#"
        [[rule]]
        name = 'json "codec"'
        package = "encoding/json"
        group_by = ["instance"]
        window = "30m"
        [[rule]]
        name = "cache"
        type = "inuse_space"
        function = "main.fill"
        window = "30m"
        [[rule]]
        name = "quiet"
        select = '{service="gone"}'
        [[rule]]
        name = "misspelt"
        select = '{servce="api"}'
        "#,
    );
    let lately = now().seconds() - EPOCH - 60;
    let profiles = vec![
        cpu(
            "instance=a",
            lately,
            "main;encoding/json.Marshal;encoding/json.x 2500000000, main;encoding/json2.y 2500000000",
        ),
        cpu("instance=b\"\\", lately, "main 1000000000"),
        cpu("service=gone", lately - 3600, "main 1"),
        Sketch::new(
            "inuse_space",
            Kind::Gauge,
            "instance=a",
            lately,
            "main.fill 100, main.filler 300",
        ),
    ];
    let served = Served::start(profiles, &["--rules", rules.path().to_str().unwrap()]);
    let found = scrape(&served.url);
    let found: Vec<_> = found
        .iter()
        .filter(|(name, _)| name.starts_with("rule_"))
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    assert_eq!(
        found,
        [
            "rule_share{instance=a,rule=json \"codec\",type=cpu} 0.5",
            "rule_share{instance=b\"\\,rule=json \"codec\",type=cpu} 0",
            "rule_share{rule=cache,service=api,type=inuse_space} 0.25",
            "rule_up{rule=cache} 1",
            "rule_up{rule=json \"codec\"} 1",
            "rule_up{rule=misspelt} 0",
            "rule_up{rule=quiet} 1",
            "rule_value{instance=a,rule=json \"codec\",type=cpu,unit=cores} 0.25",
            "rule_value{instance=b\"\\,rule=json \"codec\",type=cpu,unit=cores} 0",
            "rule_value{rule=cache,service=api,type=inuse_space,unit=bytes} 100",
        ]
    );
    assert_has(served.process.log(), "did you mean service?");

    for (text, expected) in [
        ("[[rule]]\nname = 'a'\nfunctions = 'f'", "unknown field `functions`"),
        ("[[rule]]\nname = 'a'\n[[rule]]\nname = 'a'", "two rules have this name"),
        ("[[rule]]\nname = 'a'\nwindow = '2d'", "in the rule \"a\": the window must be"),
    ] {
        assert_has(
            run(binary("flamelake", &["query", "--listen", ":0", "--rules"])
                .arg(rules_file(text).path()))
            .stderr,
            expected,
        );
    }
}

#[test]
fn the_pipelines_health_is_exported_and_the_dashboard_asks_for_nothing_else() {
    let (folder, rules) =
        (tempfile::tempdir().unwrap(), rules_file("[[rule]]\nname = 'all'\nwindow = '1h'"));
    let mut server = Process::role(&[
        "serve",
        "--store",
        folder.path().to_str().unwrap(),
        "--rules",
        rules.path().to_str().unwrap(),
        "--target",
        &format!("absent=http://{}", free_address()),
        "--alert-webhook",
        &format!("http://{}", free_address()),
        "--interval",
        "2s",
        "--duration",
        "1s",
    ]);
    let url = server.url();
    let profile = cpu("", now().seconds() - EPOCH - 60, "main 1").file();
    for body in [profile, b"garbage".to_vec()] {
        crate::support::process::http()
            .post(format!("{url}/api/v1/push"))
            .body(body)
            .send()
            .unwrap();
    }
    let is_positive = |found: &BTreeMap<String, f64>, start: &str| {
        found.iter().any(|(name, value)| name.starts_with(start) && *value > 0.0)
    };
    // The failures come with the agent's next report, which a change of settings brings on.
    let mut intervals = ["3s", "2s"].into_iter().cycle();
    let found = eventually("failures to be counted", || {
        succeed(&mut binary(
            "flamelake",
            &["settings", "--server", &url, "--interval", intervals.next().unwrap()],
        ));
        let wanted = [
            "agent_scrape_failures_total",
            "targets{cluster=,health=failing,service=absent}",
            "rule_share",
        ];
        Some(scrape(&url)).filter(|found| wanted.iter().all(|name| is_positive(found, name)))
    });
    for name in [
        "store_up",
        "stored_bytes",
        "ingest_lag_seconds",
        "ingester_stored_records_total",
        "query_duration_seconds_count{kind=series,outcome=ok}",
    ] {
        assert!(is_positive(&found, name), "{name} in {found:?}");
    }
    assert_eq!(found["http_request_duration_seconds_count{route=/api/v1/push,status=400}"], 1.0);

    let exported: BTreeSet<&str> = found.keys().filter_map(|name| name.split('{').next()).collect();
    for file in ["../infra/deploy/grafana/dashboards/health.json", "../docs/metrics.md"] {
        let text = std::fs::read_to_string(source_path(file)).unwrap();
        let names = text
            .split("flamelake_")
            .skip(1)
            .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next());
        let names: BTreeSet<&str> = names.collect();
        assert!(names.len() > 10);
        for name in names {
            assert!(
                exported.contains(name) || exported.contains(&*format!("{name}_bucket")),
                "{name} in {file}"
            );
        }
    }
}
