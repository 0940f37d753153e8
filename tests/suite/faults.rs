//! A cluster with sick nodes: the healthy ones lose nothing, the sick ones are spared, and it shows.

use std::time::Duration;

use serde_json::Value;

use crate::support::cluster::{Cluster, states, text};
use crate::support::process::{Cli, free_address};
use crate::support::{assert_has, cpu_turn, eventually};

fn failing_with(expected: &str) -> impl Fn(&Value) -> bool {
    move |target| target["health"] == "failing" && text(target, "/reason").contains(expected)
}

fn is_up(target: &Value) -> bool {
    target["health"] == "up"
}

/// The rounds that are over, oldest first.
fn rounds_since(cli: &Cli, from: i64) -> Vec<i64> {
    let list = cli.json(&["rounds", "--from", &from.to_string()]);
    let over =
        list["rounds"].as_array().unwrap().iter().rev().filter(|round| round["state"] != "running");
    over.map(|round| round["round"].as_i64().unwrap()).collect()
}

#[test]
fn under_mutual_tls_one_node_is_down_one_hangs_and_one_restarts() {
    let _turn = cpu_turn();
    const INTERVAL: i64 = 5;
    let mut cluster = Cluster::start(true);
    let (pd, tidb, tikv) = (cluster.add_pd(), cluster.add_tidb(&[]), cluster.add_tikv());
    let (hung, mut restarting, tiflash) =
        (cluster.add_tidb(&["-hang"]), cluster.add_tikv(), cluster.add_tiflash());
    let down = free_address();
    let down_at = cluster.list_store(&down, &free_address(), "");
    let (mut server, cli) =
        cluster.serve(&pd, &["--interval", "5s", "--duration", "1s", "--timeout", "10s"]);

    // A store's first profile loads its symbols, which takes seconds.
    let both = "SELECT count(DISTINCT instance) FROM profiles WHERE service = 'tikv' AND type = 'cpu' AND status = 'ok'";
    eventually("both stores' first profiles", || (cli.number(both) == 2).then_some(()));
    let from = (crate::support::now().seconds() / INTERVAL + 2) * INTERVAL;

    cli.target_when(&down, failing_with("cannot connect: Connection refused"));
    cli.target_when(&hung.instance, failing_with("no answer within 10s"));
    restarting.process.close_input();
    restarting.process.wait();
    cli.target_when(&restarting.instance, |one| one["health"] == "failing");
    cluster.restart_tikv(&mut restarting);
    let back =
        cli.target_when(&restarting.instance, |one| is_up(one) && !one["last_restart"].is_null());
    assert!(back["last_error"]["message"].is_string(), "{back}");
    cluster.state["stores"][down_at]["state_name"] = "Disconnected".into();
    cluster.publish();
    cli.target_when(&down, |one| {
        one["health"] == "down"
            && text(one, "/last_error/message").contains("PD reports it Disconnected")
    });
    cli.target_when(&tiflash.instance, |one| {
        one["health"] == "paused" && text(one, "/reason").contains("TiFlash crashes")
    });

    let rounds = eventually("four whole rounds", || {
        Some(rounds_since(&cli, from)).filter(|all| all.len() >= 4)
    });
    assert!(
        rounds.iter().copied().eq((from..).step_by(INTERVAL as usize).take(rounds.len())),
        "{rounds:?}"
    );
    for round in rounds {
        let detail = cli.json(&["rounds", "show", &round.to_string()]);
        let go = "cpu=finished heap=finished mutex=finished goroutine=finished";
        let healthy = [&pd, &tidb, &tikv].map(|node| states(&detail, &node.instance));
        assert_eq!(healthy, [go, go, "cpu=finished heap=finished"], "round {round}");
        assert_eq!(
            (states(&detail, &down).as_str(), &detail["state"]),
            ("cpu=failed heap=failed", &"finished_with_errors".into())
        );
    }

    // Names are right after the restart too, when every address has moved.
    for node in [&tikv, &restarting] {
        let select = format!("instance=\"{}\"", node.instance);
        let heap = cli
            .ok(&["flamegraph", "--type", "inuse_space", "--select", &select, "--format", "folded"])
            .stdout;
        assert_has(&heap, "planted::fill_memtable;tikv_stand_in::planted::grow_arena;");
        assert!(!heap.contains("prof_backtrace") && !heap.contains("::h0"), "{heap}");
        let lacking = "SELECT count(*) FROM profiles WHERE service = 'tikv' AND type = 'inuse_space' AND status = 'ok' \
                       AND profile_id NOT IN (SELECT profile_id FROM samples WHERE array_has(stack, 'tikv_stand_in::planted::fill_block_cache'))";
        assert_eq!(cli.number(lacking), 0);
    }
    let raftstore = cli.ok(&["top", "--select", "service=tikv, thread=raftstore"]).stdout;
    assert!(
        raftstore.contains("append_entries") && !raftstore.contains("scan_rows"),
        "{raftstore}"
    );
    let pools = cli.rows("SELECT DISTINCT sample_labels['thread'] FROM samples WHERE type = 'cpu' AND service = 'tikv'");
    assert!(pools.contains(&"unified-read-po".to_owned()), "{pools:?}");
    assert_eq!(cli.rows("SELECT DISTINCT labels['role'], labels['version'], labels['cluster'] FROM profiles WHERE service = 'pd'"), ["leader,v8.5.0,test"]);

    // A stop in the middle of a profile lets it end.
    let started = || cluster.counts(&tikv)["cpu_started"].as_i64().unwrap();
    let before = started();
    eventually("a running profile", || (started() > before).then_some(()));
    assert!(server.terminate().success());
    let counts = cluster.counts(&tikv);
    assert_eq!(
        (&counts["cpu_dropped"], &counts["cpu_refused"]),
        (&0.into(), &0.into()),
        "{counts}"
    );
    assert!(
        counts["symbol_posts"].as_i64() < counts["heap_dumps"].as_i64(),
        "symbols are cached: {counts}"
    );
    let flash = cluster.counts(&tiflash);
    assert_eq!((&flash["cpu_started"], &flash["heap_dumps"]), (&0.into(), &0.into()));
    assert!(!cluster.counts(&tidb).to_string().contains("debug="));
}

#[test]
fn a_jammed_profiler_is_diagnosed_and_left_alone_until_its_node_restarts() {
    let _turn = cpu_turn();
    let mut cluster = Cluster::start(false);
    let (pd, mut tikv) = (cluster.add_pd(), cluster.add_tikv());
    let dropped = cluster
        .request(&tikv, "/debug/pprof/profile?seconds=30")
        .timeout(Duration::from_secs(3))
        .send();
    assert!(dropped.is_err());
    eventually("the jam", || (cluster.counts(&tikv)["cpu_dropped"] == 1).then_some(()));

    let (_server, cli) = cluster.serve(&pd, &["--interval", "1s", "--exclude", "service=pd"]);
    let target = cli.target_when(&tikv.instance, failing_with("as it failed 4 times"));
    assert_has(text(&target, "/reason"), "cpu: not asked: backing off until");
    assert_has(text(&target, "/reason"), "Already in CPU Profiling (another profiler is at work");
    let counts = cluster.counts(&tikv);
    assert!(
        counts["cpu_refused"].as_i64().unwrap() * 3 < counts["heap_dumps"].as_i64().unwrap() * 2,
        "{counts}"
    );
    assert!(!cluster.counts(&pd).to_string().contains("pprof"), "PD is excluded");

    tikv.process.close_input();
    tikv.process.wait();
    cluster.restart_tikv(&mut tikv);
    eventually("CPU again", || {
        (cli.number("SELECT count(*) FROM samples WHERE type = 'cpu'") > 0).then_some(())
    });
}
