//! ng-monitoring's routes, called as TiDB Dashboard calls them.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};

use serde_json::{Value, json};

use crate::captures::{jeprof_total, pprof_top};
use crate::support::cluster::{Cluster, text};
use crate::support::process::{free_address, http};
use crate::support::{assert_has, cpu_turn, eventually, files_under, unzip};

/// In the real ng-monitoring's place, it answers each request with its first line.
fn top_sql() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let mut head = [0; 4096];
            let length = stream.read(&mut head).unwrap();
            let line = String::from_utf8_lossy(&head[..length]).lines().next().unwrap().to_owned();
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{line}").unwrap();
        }
    });
    address
}

#[test]
fn dashboard_finds_the_routes_in_pd_and_gets_what_its_page_shows() {
    let _turn = cpu_turn();
    let mut cluster = Cluster::start(false);
    let (pd, tidb, tikv) = (cluster.add_pd(), cluster.add_tidb(&[]), cluster.add_tikv());
    let (listen, top_sql) = (free_address(), top_sql());
    let flags = [
        ["--interval", "3s"],
        ["--duration", "1s"],
        ["--ngm-listen", &listen],
        ["--ngm-allow", "127.0.0.1/32"],
        ["--ngm-register", &listen],
        ["--ngm-topsql", &top_sql],
    ];
    let (mut server, cli) = cluster.serve(&pd, flags.as_flattened());

    // Dashboard takes the first `ttl` key, and wants an integer in it.
    const PREFIX: &str = "/topology/ng-monitoring/";
    let (key, value) = eventually("the registration", || {
        cluster.range(PREFIX).into_iter().find(|(key, _)| key.ends_with("/ttl"))
    });
    value.parse::<u64>().unwrap();
    let base = format!("http://{}", key[PREFIX.len()..].trim_end_matches("/ttl"));
    let get = |route: &str| http().get(format!("{base}{route}")).send().unwrap();
    let json =
        |route: &str| get(&format!("/continuous_profiling/{route}")).json::<Value>().unwrap();
    let configure = |change: Value| {
        let reply = http()
            .post(format!("{base}/config"))
            .json(&json!({"continuous_profiling": change}))
            .send()
            .unwrap();
        (reply.status().as_u16(), reply.json::<Value>().unwrap())
    };

    assert_eq!(
        get("/topsql/v1/summary?top=5").text().unwrap(),
        "GET /topsql/v1/summary?top=5 HTTP/1.1"
    );
    assert_eq!(get("/api/v1/status").status(), 404, "it serves nothing else");
    let stranger = reqwest::blocking::Client::builder()
        .no_proxy()
        .local_address("127.0.0.2".parse::<IpAddr>().unwrap());
    assert_eq!(
        stranger.build().unwrap().get(format!("{base}/config")).send().unwrap().status(),
        403
    );
    assert_eq!(
        http().get(format!("{}/config", server.url())).send().unwrap().text().unwrap(),
        get("/config").text().unwrap()
    );

    let counts = json!({"tidb": 1, "pd": 1, "tikv": 1, "tiflash": 0, "ticdc": 0, "tiproxy": 0});
    let (group, detail) = eventually("a whole round", || {
        let groups = json("group_profiles?begin_time=0&end_time=9999999999");
        let group = groups
            .as_array()?
            .iter()
            .find(|one| one["state"] == "finished" && one["component_num"] == counts)?;
        Some((group.clone(), json(&format!("group_profile/detail?ts={}", group["ts"]))))
    });
    let ts = &group["ts"];
    assert_eq!(json(&format!("group_profiles?begin_time={ts}&end_time={ts}")), json!([group]));
    assert_eq!(
        (&detail["profile_duration_secs"], &detail["state"]),
        (&1.into(), &"finished".into())
    );
    let profiles = detail["target_profiles"].as_array().unwrap();
    let cpu = json!({"state": "finished", "error": "", "profile_type": "profile", "target": {"component": "tikv", "address": tikv.instance}});
    assert!(profiles.len() == 10 && profiles.contains(&cpu), "{detail}");
    assert!(profiles.is_sorted_by_key(|one| text(one, "/target/address")));
    let port = |address: &str| address.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    let component = json!({"name": "tidb", "ip": "127.0.0.1", "port": port(&tidb.instance), "status_port": port(&tidb.status)});
    assert!(json("components").as_array().unwrap().contains(&component));
    assert_eq!(json("estimate_size")["instance_count"], 3);

    let view = |component: &str, kind: &str, format: &str| {
        let address = if component == "tikv" { &tikv.instance } else { &tidb.instance };
        let query = format!(
            "ts={ts}&profile_type={kind}&component={component}&address={address}&data_format={format}"
        );
        get(&format!("/continuous_profiling/single_profile/view?{query}"))
            .error_for_status()
            .unwrap()
            .bytes()
            .unwrap()
    };
    let shown = |component, kind, format| {
        String::from_utf8(view(component, kind, format).to_vec()).unwrap()
    };
    assert!(
        shown("tidb", "profile", "").contains("<svg")
            && shown("tikv", "heap", "svg").contains("fill_block_cache")
    );
    assert!(shown("tidb", "goroutine", "text").starts_with("goroutine profile: total "));
    let folded = shown("tikv", "heap", "text");
    let in_use: i64 =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum();
    std::fs::write(cluster.file("cpu.proto"), view("tidb", "profile", "protobuf")).unwrap();
    assert_has(pprof_top(&cluster.file("cpu.proto"), &[]), "main.plantedHot");

    let folder = unzip(&get(&format!("/continuous_profiling/download?ts={ts}")).bytes().unwrap());
    let file = |kind: &str, service: &str, instance: &str, ending: &str| {
        folder.path().join(format!("{kind}_{service}_{}_{ts}.{ending}", instance.replace(':', "_")))
    };
    assert_eq!(files_under(folder.path()).len(), 13, "the ten, Go's allocations, and the note");
    assert!(file("goroutine", "pd", &pd.instance, "txt").exists());
    assert_has(pprof_top(&file("profile", "tikv", &tikv.instance, "proto"), &[]), "scan_rows");
    assert_eq!(
        jeprof_total(&file("heap", "tikv", &tikv.instance, "prof"), "--inuse_space"),
        in_use
    );

    let missing = get("/continuous_profiling/group_profile/detail");
    assert_eq!(missing.status(), 503);
    assert_eq!(
        missing.json::<Value>().unwrap(),
        json!({"status": "error", "message": "need param ts"})
    );
    for bad in [
        json!({"enabled": true}),
        json!({"interval_seconds": 0}),
        json!({"profile_seconds": 9}),
        json!({"data_retention_seconds": -1}),
    ] {
        assert_eq!(configure(bad).0, 503);
    }
    let change =
        json!({"enable": false, "data_retention_seconds": 432_000, "timeout_seconds": 120});
    assert_eq!(configure(change), (200, json!({"status": "ok"})));
    let expected = json!({"enable": false, "profile_seconds": 1, "interval_seconds": 3, "timeout_seconds": 120, "data_retention_seconds": 432_000});
    assert_eq!(get("/config").json::<Value>().unwrap()["continuous_profiling"], expected);
    eventually("no components", || (json("components") == json!([])).then_some(()));

    // The real one registers too, and Dashboard would prefer it.
    cluster.put(&format!("{PREFIX}127.0.0.1:1/ttl"), "1");
    eventually("the warning", || {
        cli.ok(&["targets"]).stdout.contains("Dashboard will ask 127.0.0.1:1,").then_some(())
    });
    assert!(server.terminate().success());
    assert_eq!(cluster.range(PREFIX).len(), 1, "it has withdrawn, and left the other alone");
}
