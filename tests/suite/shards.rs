//! Sharded agents stand in for one that is away. The targets count what they are asked.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;

use crate::support::lake::cpu;
use crate::support::process::{Process, binary};
use crate::support::{cpu_turn, eventually, now};

const INTERVAL: i64 = 4;
const TARGETS: usize = 9;

/// For each round, how often each target was asked for a CPU profile.
type Asked = Arc<Mutex<BTreeMap<i64, [u32; TARGETS]>>>;

fn round() -> i64 {
    now().seconds() / INTERVAL
}

#[test]
fn a_dead_or_frozen_agents_targets_are_taken_over_and_never_scraped_twice() {
    let _turn = cpu_turn();
    let (runtime, asked) = (tokio::runtime::Runtime::new().unwrap(), Asked::default());
    let mut flags = Vec::new();
    for target in 0..TARGETS {
        let asked = asked.clone();
        let answer = async move |request: Request| {
            if !request.uri().path().ends_with("/profile") {
                return StatusCode::NOT_FOUND.into_response();
            }
            asked.lock().unwrap().entry(round()).or_default()[target] += 1;
            cpu("", 0, "main 1").file().into_response()
        };
        let socket = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        flags.push(format!("--target=t{target}={}", socket.local_addr().unwrap()));
        runtime.spawn(axum::serve(socket, axum::Router::new().fallback(answer)).into_future());
    }
    let folder = tempfile::tempdir().unwrap();
    let schedule = ["--interval", &format!("{INTERVAL}s"), "--duration", "1s"];
    let mut server = Process::role(
        &[&["serve", "--store", folder.path().to_str().unwrap()], &schedule[..]].concat(),
    );
    let url = server.url();
    let agent = |shard: &str| {
        let own = ["--receiver", &url, "--shard", shard, "--spool-size", "0"];
        Process::start(binary("flamelake-agent", &own).args(&flags).current_dir(&folder))
    };
    // A request at the very end of a round may arrive in the next, so each target is counted over
    // several rounds: once in each, give or take that one.
    let counts = |rounds: std::ops::Range<i64>| {
        eventually("the rounds to pass", || (round() >= rounds.end).then_some(()));
        let asked = asked.lock().unwrap();
        let of_target =
            |target: usize| asked.range(rounds.clone()).map(|(_, all)| all[target]).sum::<u32>();
        (0..TARGETS).map(of_target).collect::<Vec<_>>()
    };
    let are_all_scraped_from = |first: i64| {
        let counts = counts(first..first + 2);
        assert!(counts.iter().all(|count| (1..=3).contains(count)), "{counts:?}");
    };

    let first = round() + 1;
    let [_zero, one, two] = ["0/3", "1/3", "2/3"].map(agent);
    are_all_scraped_from(first + 1);
    drop(one);
    two.signal("STOP");
    are_all_scraped_from(round() + 2);
    let (_one, back) = (agent("1/3"), round());
    two.signal("CONT");
    // The handover misses no round, and doubles none.
    let handover = counts(back - 1..back + 5);
    assert!(handover.iter().all(|count| (5..=7).contains(count)), "{handover:?}");
    let asked = asked.lock().unwrap();
    let mut doubled = Vec::new();
    for target in 0..TARGETS {
        let count = |round| asked.get(&round).map_or(0, |all| all[target]);
        let is_doubled = |round: &i64| count(*round) > 1 && count(round - 1) + count(*round) > 2;
        doubled.extend((first + 1..back + 5).filter(is_doubled));
    }
    // The agent may have been frozen in the middle of a scrape, which it finishes when it wakes.
    assert!(doubled.is_empty() || doubled == [back], "{back}: {asked:?}");
}
