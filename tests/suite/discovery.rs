//! Finding a cluster's members through PD and real etcd, and other targets in files.

use serde_json::json;

use crate::support::cluster::{Cluster, text};
use crate::support::process::{Cli, Process, free_address};
use crate::support::{assert_has, eventually};

/// A server that lists targets and asks none of them, since most are only entries.
fn watcher(flags: &[&str]) -> (tempfile::TempDir, Process, Cli) {
    let folder = tempfile::tempdir().unwrap();
    Cli::store(folder.path()).ok(&[
        "settings",
        "--disable",
        "--interval",
        "1s",
        "--exclude",
        "service=~\".+\"",
    ]);
    let mut server =
        Process::role(&[&["serve", "--store", folder.path().to_str().unwrap()], flags].concat());
    let cli = Cli::server(&server.url());
    (folder, server, cli)
}

/// Waits until the targets are these, each as `cluster service instance url labels [down]`.
#[track_caller]
fn expect(cli: &Cli, expected: &[String]) {
    let mut expected = expected.to_vec();
    expected.sort();
    let mut last = Vec::new();
    let wanted = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually("the list of targets", || {
            let line = |one: &serde_json::Value| {
                let labels = one["labels"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .filter(|(name, _)| *name != "cluster");
                let labels: String = labels
                    .map(|(name, value)| format!(" {name}={}", value.as_str().unwrap()))
                    .collect();
                let place = ["/cluster", "/service", "/instance", "/url"]
                    .map(|field| text(one, field))
                    .join(" ");
                format!("{place}{labels}{}", if one["health"] == "down" { " down" } else { "" })
            };
            last = cli.targets().iter().map(line).collect();
            last.sort();
            (last == expected).then_some(())
        })
    }));
    assert!(wanted.is_ok(), "{last:#?} is not {expected:#?}");
}

fn problems(cli: &Cli) -> String {
    cli.json(&["targets"])["agents"][0]["problems"].to_string()
}

#[test]
fn every_component_is_found_through_scaling_and_failover() {
    let mut cluster = Cluster::start(false);
    let (first, second) = (cluster.add_pd(), cluster.add_pd());
    let pd = |node: &crate::support::cluster::Node, rest: &str| {
        format!("prod pd {0} http://{0} role={rest}", node.instance).replace("@", " version=v8.5.0")
    };
    let (_folder, _server, cli) = watcher(&["--pd", &format!("prod={}", first.instance)]);
    expect(&cli, &[pd(&first, "leader@"), pd(&second, "follower@")]);
    assert_eq!(problems(&cli), "[]", "this cluster has no route for microservices");

    cluster.list_store("127.0.0.1:20160", "127.0.0.1:20180", "");
    let flash = cluster.list_store("127.0.0.1:3930", "127.0.0.1:20292", "tiflash_compute");
    let lease = cluster.register("/topology/tidb", "127.0.0.1:4000", json!(10080));
    cluster.register("/topology/tiproxy", "127.0.0.1:6000", json!("3080"));
    let capture =
        |port: u16| json!({"id": "c", "address": format!("127.0.0.1:{port}"), "version": "v8.5.0"});
    cluster.put("/topology/ticdc/ticdc-default-1/127.0.0.1:8300", &capture(8300).to_string());
    cluster.put("/tidb/cdc/default/__cdc_meta__/capture/a", &capture(8300).to_string());
    cluster.put("/tidb/cdc/default/__cdc_meta__/capture/b", &capture(8301).to_string());
    cluster.state["tso"] = json!(["http://127.0.0.1:3379"]);
    cluster.state["scheduling"] = json!(["http://127.0.0.1:3380"]);
    cluster.publish();
    let entry = |service: &str, port: u16, status: u16, labels: &str| {
        format!("prod {service} 127.0.0.1:{port} http://127.0.0.1:{status} {labels}version=v8.5.0")
    };
    let lasting = [
        entry("tikv", 20160, 20180, "store_id=1 "),
        entry("tiproxy", 6000, 3080, ""),
        entry("ticdc", 8300, 8300, ""),
        entry("ticdc", 8301, 8301, ""),
        entry("tso", 3379, 3379, ""),
        entry("scheduling", 3380, 3380, ""),
    ];
    let tidb = entry("tidb", 4000, 10080, "");
    let tiflash = entry("tiflash", 3930, 20292, "role=compute store_id=2 ");
    expect(
        &cli,
        &[&lasting[..], &[pd(&first, "leader@"), pd(&second, "follower@"), tidb.clone(), tiflash]]
            .concat(),
    );

    // The only PD that the flags name dies, TiFlash is scaled in, and TiDB moves to a keyspace.
    let dead = pd(&first, "follower@ down");
    drop(first);
    cluster.state["leader"] = "pd-2".into();
    cluster.state["members"][0]["healthy"] = false.into();
    cluster.state["stores"][flash]["state_name"] = "Tombstone".into();
    cluster.publish();
    cluster.etcd("lease/revoke", json!({"ID": lease}));
    cluster.register("/keyspaces/tidb/7/topology/tidb", "127.0.0.1:4001", json!(10081));
    let later =
        [&lasting[..], &[dead, format!("{tidb} down"), entry("tidb", 4001, 10081, "keyspace=7 ")]]
            .concat();
    expect(&cli, &[&later[..], &[pd(&second, "leader@")]].concat());

    // Without a leader PD lists no stores, and without any PD nothing. The targets stay.
    cluster.state["leader"] = "".into();
    cluster.publish();
    let leaderless = [&later[..], &[pd(&second, "follower@")]].concat();
    expect(&cli, &leaderless);
    assert_has(problems(&cli), "/pd/api/v1/stores: HTTP 503");
    let address = second.instance.clone();
    drop(second);
    eventually("the loss of PD", || {
        problems(&cli).contains(&format!("{address}: cannot connect")).then_some(())
    });
    expect(&cli, &leaderless);
    assert_has(cli.ok(&["targets"]).stdout, "no member answers");
}

#[test]
fn several_clusters_are_told_apart_and_one_is_not_doubled() {
    let (mut a, mut b) = (Cluster::start(false), Cluster::start(false));
    let (a1, a2, b1) = (a.add_pd(), a.add_pd(), b.add_pd());
    let named = format!("a={}", a1.instance);
    let (_folder, _server, cli) =
        watcher(&["--pd", &a2.instance, "--pd", &b1.instance, "--pd", &named]);
    cli.target_when(&a2.instance, |one| one["cluster"] == "a");
    let unnamed = cli.target_when(&b1.instance, |_| true);
    assert!(text(&unnamed, "/cluster").parse::<u64>().is_ok(), "it is called by its id: {unnamed}");
    assert_eq!(cli.targets().len(), 3);
    assert!(cli.ok(&["targets"]).stdout.starts_with("CLUSTER"));
}

#[test]
fn a_file_of_targets_is_followed_as_it_changes() {
    let files = tempfile::tempdir().unwrap();
    let [one, two, listed] = [(); 3].map(|()| free_address());
    let write =
        |name: &str, content: String| std::fs::write(files.path().join(name), content).unwrap();
    write("a.json", json!([{"targets": [one], "labels": {"job": "api", "zone": "z"}}]).to_string());
    let (pattern, target) = (files.path().join("*").display().to_string(), format!("db={listed}"));
    let (_folder, _server, cli) =
        watcher(&["--target-file", &pattern, "--target", &target, "--label", "cluster=c"]);
    let entry = |service: &str, address: &str, labels: &str| {
        format!("c {service} {address} http://{address}{labels}")
    };
    let (api, db) = (entry("api", &one, " job=api zone=z"), entry("db", &listed, ""));
    expect(&cli, &[api.clone(), db.clone()]);

    write("a.json", "[{".into());
    write("cache.yml", format!("- targets:\r\n  - {two}\r\n"));
    expect(&cli, &[api, db.clone(), entry("cache", &two, "")]);
    assert_has(problems(&cli), "a.json\",\"message\":\"its earlier targets stand");
    std::fs::remove_file(files.path().join("a.json")).unwrap();
    expect(&cli, &[db, entry("cache", &two, "")]);
}

#[test]
fn a_mistake_in_tls_is_named_and_renewed_certificates_are_taken_up() {
    let (mut cluster, other) = (Cluster::start(true), Cluster::start(true));
    let pd = cluster.add_pd();
    let complaint = |flags: &[String], expected: &str| {
        let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
        let watching = watcher(&[&["--pd", &pd.instance], &flags[..]].concat());
        eventually(expected, || problems(&watching.2).contains(expected).then_some(()));
        watching
    };
    complaint(&[], "give --cluster-ca");
    complaint(&cluster.client_flags()[..2], "it wants --cluster-cert");
    let (_folder, _server, cli) =
        complaint(&other.client_flags(), "not from the CA in --cluster-ca");
    for name in ["ca.crt", "client.crt", "client.pem"] {
        std::fs::copy(cluster.file(name), other.file(name)).unwrap();
    }
    cli.target_when(&pd.instance, |one| text(one, "/url").starts_with("https://"));
}
