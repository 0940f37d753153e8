//! The roles on a real S3 server.

use std::process::Command;
use std::time::Duration;

use flamelake_bus::Bus;

use crate::support::kafka::Broker;
use crate::support::lake::{EPOCH, cpu};
use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, binary, free_address, http, post, run, succeed};
use crate::support::s3::{Mood, S3};
use crate::support::{assert_has, cpu_turn, eventually, now};

fn on(s3: &S3, args: &[&str]) -> Command {
    let mut command = binary("flamelake", args);
    command.args(["--store", "s3://profiles/prod"]).envs(s3.variables());
    command
}

fn started(s3: &S3, args: &[&str]) -> (Process, String) {
    let mut process = Process::start(&mut on(s3, args));
    let address = process.address();
    (process, address)
}

#[test]
fn a_store_without_conditional_puts_is_refused_at_the_start() {
    let (s3, folder) = (S3::start(), tempfile::tempdir().unwrap());
    s3.set(Mood::IgnoresConditions);
    let refusal = run(on(&s3, &["ingester", "--once"]).arg("--data-dir").arg(folder.path()));
    assert_eq!(refusal.code, Some(1));
    assert_has(refusal.stderr, "ignores conditional puts");
}

#[test]
fn runs_of_the_ingester_alone_store_seal_and_expire_and_queries_only_read() {
    let _turn = cpu_turn();
    let (s3, broker) = (S3::start(), Broker::start());
    let (_receiver, address) =
        started(&s3, &["receiver", "--listen", ":0", "--kafka", &broker.address]);
    let once = || succeed(&mut on(&s3, &["ingester", "--once", "--kafka", &broker.address]));
    let ledger = Ledger::new(&address);
    let old =
        format!("http://{address}/api/v1/push?service=old&time={}", now().seconds() - 5 * 3600);
    for stack in ["an_old_profile 1", "a_late_profile 1"] {
        ledger.push(10);
        http().post(&old).body(stack).send().unwrap().error_for_status().unwrap();
        once();
    }

    s3.set(Mood::ReadOnly);
    s3.requests();
    let (_query, url) = started(&s3, &["query", "--listen", ":0"]);
    let cli = Cli::server(&url);
    ledger.wait_until_exact(&cli);
    let status = cli.json(&["status"]);
    assert_eq!((&status["profiles"], &status["fresh_blocks"]), (&22.into(), &0.into()));
    assert_has(succeed(&mut on(&s3, &["top", "--select", "service=old"])).stdout, "a_late_profile");
    assert_has(succeed(&mut on(&s3, &["check"])).stdout, "found nothing wrong");
    assert!(s3.requests().iter().all(|request| request.starts_with("GET ")));

    s3.set(Mood::Well);
    succeed(&mut on(&s3, &["settings", "--retention", "2h"]));
    once();
    assert_eq!(cli.rows("SELECT service, count(*) FROM profiles GROUP BY 1"), ["api,20"]);
    assert!(
        s3.requests()
            .iter()
            .any(|request| request.starts_with("POST") && request.contains("delete"))
    );
}

#[test]
fn a_cold_query_makes_no_request_for_each_instance_and_a_warm_one_only_checks_the_catalog() {
    let (s3, folder) = (S3::start(), tempfile::tempdir().unwrap());
    let stacks = |instance: i64| {
        (0..2600)
            .map(|at| format!("main;f{};g{} {instance}", at % 50, at / 50))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (start, data) =
        ((now().seconds() / 86_400 - 1) * 86_400 - EPOCH, folder.path().to_str().unwrap());
    let (_receiver, address) = started(&s3, &["receiver", "--listen", ":0", "--data-dir", data]);
    for (instance, minute) in
        (1..=10).flat_map(|instance| [1, 40, 61, 100].map(|minute| (instance, minute)))
    {
        let url = format!("http://{address}/api/v1/push?service=api&instance=10.0.0.{instance}:80");
        assert_eq!(post(&url, cpu("", start + 60 * minute, &stacks(instance)).file()).0, 200);
    }
    succeed(&mut on(&s3, &["ingester", "--once", "--data-dir", data]));
    let (_query, url) = started(&s3, &["query", "--listen", ":0"]);
    let cli = Cli::server(&url);
    let files = |args: &[&str], expected: i64| {
        s3.requests();
        assert_eq!(cli.json(&[&["flamegraph"], args].concat())["summary"]["total"], expected);
        let (lists, files): (Vec<_>, Vec<_>) =
            s3.requests().into_iter().partition(|request| request.contains("list-type"));
        assert_eq!(lists.len(), 1);
        files
    };
    let cold = files(&[], 4 * 55 * 2600);
    let folders = Vec::from_iter(cold.iter().map(|request| request.split('/').nth(3).unwrap()));
    // A profile of the first hour may stand for time before that hour.
    assert_eq!(folders, ["manifests", "figures", "profiles", "stacks"], "{cold:?}");
    assert_eq!(files(&[], 4 * 55 * 2600), [""; 0]);

    // What a rollup cannot answer comes from the samples.
    let edge = (EPOCH + start + 120).to_string();
    assert!(files(&["--from", &edge], 3 * 55 * 2600).len() > 10);
    files(&["--select", "instance=10.0.0.3:80"], 4 * 3 * 2600);
    files(&["--focus", "^f7$"], 4 * 55 * 52);
    let folded =
        |more: &[&str]| cli.ok(&[&["flamegraph", "--format", "folded"], more].concat()).stdout;
    assert_eq!(folded(&[]), folded(&["--hide", "nothing"]));
}

/// `OUTAGE_SECONDS=240` is the long form, which outlasts the S3 client's own retries.
#[test]
fn ingesters_share_the_topic_and_outlast_the_store_and_kafka_being_away() {
    let _turn = cpu_turn();
    let (s3, mut broker, address) = (S3::start(), Broker::start(), free_address());
    let kafka = broker.address.clone();
    let outage = Duration::from_secs(
        std::env::var("OUTAGE_SECONDS").map_or(3, |text| text.parse().unwrap()),
    );
    let _receiver = started(
        &s3,
        &["receiver", "--listen", &address, "--kafka", &kafka, "--kafka-spread", "api"],
    );
    let ingester =
        || started(&s3, &["ingester", "--listen", ":0", "--kafka", &kafka, "--flush-after", "1s"]);
    let (mut first, mut second) = (ingester(), ingester());
    let (_query, url) = started(&s3, &["query", "--listen", ":0"]);
    let (cli, ledger) = (Cli::server(&url), Ledger::new(&address));
    for (process, _) in [&mut first, &mut second] {
        process.wait_for("reading 4 of 8 partitions");
    }
    ledger.push(50);
    ledger.wait_until_exact(&cli);
    let read = [&first, &second].map(|(_, address)| {
        let metrics =
            http().get(format!("http://{address}/metrics")).send().unwrap().text().unwrap();
        metrics
            .lines()
            .find_map(|line| {
                line.strip_prefix("flamelake_ingester_read_records_total ")?.parse::<u32>().ok()
            })
            .unwrap()
    });
    assert!(read[0] > 0 && read[1] > 0 && read[0] + read[1] == 50, "{read:?}");
    let extents = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(broker.bus("flamelake-profiles", &[]).extents())
        .unwrap();
    let lags = || {
        let table = broker.tool(
            "consumer.group.ConsumerGroupCommand",
            &["--describe", "--group", "flamelake-profiles-ingesters"],
        );
        table.lines().filter(|line| line.split_whitespace().nth(5) == Some("0")).count()
    };
    eventually("Kafka's own view of the lag", || {
        (lags() == extents.values().filter(|extent| !extent.is_empty()).count()).then_some(())
    });

    s3.set(Mood::Away);
    ledger.push(3);
    std::thread::sleep(outage);
    s3.set(Mood::Well);
    ledger.wait_until_exact(&cli);

    assert!(second.0.terminate().success());
    if outage.as_secs() > 60 {
        broker.kill();
        std::thread::sleep(outage);
        broker.revive();
    }
    ledger.push(50);
    ledger.wait_until_exact(&cli);
}

#[test]
fn an_upload_that_gets_409_is_sent_again() {
    let (s3, folder) = (S3::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("cpu.txt");
    std::fs::write(&file, "main;work 7").unwrap();
    let run = |args: &[&str]| {
        succeed(binary("flamelake", args).args(["--store", "s3://profiles/p"]).envs(s3.variables()))
            .stdout
    };
    s3.set(Mood::ConflictsOnce);
    run(&["import", file.to_str().unwrap()]);
    let is_put = |request: &&String| request.starts_with("PUT") && request.contains("/samples/");
    assert_eq!(s3.requests().iter().filter(is_put).count(), 2);
    assert_has(run(&["check"]), "found nothing wrong");
}
