//! Real processes that are killed, and a real broker that changes under them. Each test ends by
//! comparing the store with a ledger of what was acknowledged.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flamelake_bus::Bus;

use crate::support::kafka::Broker;
use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, binary, free_address, is_ready, succeed};
use crate::support::served::certificates;
use crate::support::{assert_has, copy_folder, cpu_turn, eventually, files_under};

const TOPIC: &str = "flamelake-profiles";

fn start(args: &[&str], says: &str) -> Process {
    let mut process = Process::start(&mut binary("flamelake", args));
    process.wait_for(says);
    process
}

fn pause() {
    std::thread::sleep(Duration::from_millis(1500));
}

#[test]
fn on_kafka_nothing_acknowledged_is_lost_or_doubled_whatever_is_killed_or_replaced() {
    let _turn = cpu_turn();
    let (mut broker, folder, address) =
        (Broker::start(), tempfile::tempdir().unwrap(), free_address());
    let (kafka, store) = (broker.address.clone(), folder.path().to_str().unwrap());
    let (cli, ledger) = (Cli::store(folder.path()), Ledger::new(&address));
    let receive = || {
        start(
            &["receiver", "--listen", &address, "--kafka", &kafka, "--kafka-spread", "api"],
            "listening",
        )
    };
    let ingest = || start(&["ingester", "--store", store, "--kafka", &kafka], "storing in");

    // Before the move to Kafka, the local log has acknowledged what no ingester has read.
    let on_the_log = start(&["receiver", "--listen", &address, "--store", store], "listening");
    ledger.push(10);
    drop(on_the_log);

    let (mut receiver, mut ingesters) = (receive(), vec![ingest(), ingest()]);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _over = Raised(&is_over);
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_over.load(Ordering::SeqCst) {
                    ledger.push(1);
                    std::thread::sleep(Duration::from_millis(30));
                }
            });
        }
        for round in 0..3 {
            pause();
            // Ingesters leave and join. Dropping a process is `kill -9`.
            ingesters.remove(0);
            ingesters.push(ingest());
            pause();
            receiver.signal("KILL");
            receiver.wait();
            receiver = receive();
            if round == 0 {
                broker.tool("TopicCommand", &["--alter", "--topic", TOPIC, "--partitions", "12"]);
            } else if round == 1 {
                broker.kill();
                let refusal = ledger.send(usize::MAX).unwrap();
                assert_eq!(
                    (refusal.status().as_u16(), refusal.headers().contains_key("retry-after")),
                    (503, true)
                );
                broker.revive();
            }
        }
    });
    ledger.wait_until_exact(&cli);
    let extents = || {
        tokio::runtime::Runtime::new().unwrap().block_on(broker.bus(TOPIC, &[]).extents()).unwrap()
    };
    assert!(
        extents().range(8..).any(|(_, extent)| !extent.is_empty()),
        "the new partitions were used"
    );

    // While the one ingester is paused, the topic is made anew and fills past its offsets.
    ingesters.truncate(1);
    ingesters[0].signal("STOP");
    drop(receiver);
    broker.tool("TopicCommand", &["--delete", "--topic", TOPIC]);
    let _receiver = receive();
    std::thread::scope(|scope| {
        let each = ledger.count() / 4;
        (0..8).for_each(|_| {
            drop(scope.spawn({
                let ledger = &ledger;
                move || ledger.push(each)
            }))
        });
    });
    ingesters[0].signal("CONT");
    ledger.wait_until_exact(&cli);
    assert_eq!(cli.json(&["status"])["gaps"], serde_json::json!([]));

    // Kafka's retention passes the offsets while no ingester runs.
    ingesters.clear();
    (0..5).for_each(|lost| assert!(ledger.send(usize::MAX - lost).unwrap().status().is_success()));
    broker.expire(TOPIC, extents().into_iter().map(|(partition, extent)| (partition, extent.end)));
    ledger.push(5);
    let mut ingester = ingest();
    ingester.wait_for("profiles are lost");
    ledger.wait_until_exact(&cli);
    let status = cli.json(&["status"]);
    let size =
        |gap: &serde_json::Value| gap["to"].as_i64().unwrap() - gap["from"].as_i64().unwrap();
    assert_eq!(status["gaps"].as_array().unwrap().iter().map(size).sum::<i64>(), 5, "{status}");
    assert_has(cli.ok(&["check"]).stdout, "found nothing wrong");
}

/// Also when the test fails, or its threads would never end.
struct Raised<'a>(&'a AtomicBool);

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn kafka_takes_a_certificate_and_a_password_and_a_refusal_says_why() {
    let _turn = cpu_turn();
    let (keys, [ca, ..]) = certificates();
    let (broker, folder) = (
        Broker::start_with_login(keys.path(), "lake", "0pen-s3same"),
        tempfile::tempdir().unwrap(),
    );
    let serve = |name: &str, password: &str, flags: &[&[&str]]| {
        let mut command = binary("flamelake", &["serve", "--listen", ":0", "--kafka-user", "lake"]);
        command.args(["--kafka", &broker.secure_address, "--kafka-topic", name]);
        command.arg("--store").arg(folder.path().join(name)).args(flags.concat());
        Process::start(
            command.env("FLAMELAKE_KAFKA_PASSWORD", password).env("FLAMELAKE_LOG", "trace"),
        )
    };
    let [cert, key] =
        ["client.crt", "client.pem"].map(|name| keys.path().join(name).display().to_string());
    let (trust, identity) = (&["--kafka-ca", &ca], &["--kafka-cert", &cert, "--kafka-key", &key]);
    let mut refused = [
        (serve("a", "wr0ng-w0rd", &[trust, identity]), "invalid credentials"),
        (serve("b", "0pen-s3same", &[identity]), "certificate verify failed"),
        (serve("c", "0pen-s3same", &[trust]), "alert"),
    ];
    let mut logs = Vec::new();
    for mechanism in
        [&[][..], &["--kafka-mechanism", "SCRAM-SHA-256"], &["--kafka-mechanism", "plain"]]
    {
        let mut server =
            serve(&format!("in-{}", logs.len()), "0pen-s3same", &[trust, identity, mechanism]);
        let address = server.address();
        let ledger = Ledger::new(&address);
        ledger.push(3);
        ledger.wait_until_exact(&Cli::server(&address));
        logs.push(server.log());
    }
    for (process, cause) in &mut refused {
        assert_has(process.wait_for("ingestion will resume"), cause);
        logs.push(process.log());
    }
    for log in logs {
        assert!(!log.contains("0pen-s3same") && !log.contains("wr0ng-w0rd"));
    }
}

#[test]
fn agents_spool_while_the_receiver_is_away_and_two_of_them_double_nothing() {
    let _turn = cpu_turn();
    let (mut program, address) = (Process::go_program(), free_address());
    let (target, folder) = (format!("go={}", program.url()), tempfile::tempdir().unwrap());
    let [store, roomy, tight] =
        ["store", "roomy", "tight"].map(|name| folder.path().join(name).display().to_string());
    let serve = || start(&["serve", "--listen", &address, "--store", &store], "listening");
    let agent = |data: &str, size: &str| {
        let mut command = binary(
            "flamelake-agent",
            &["--receiver", &address, "--target", &target, "--interval", "1s"],
        );
        Process::start(command.args([
            "--data-dir",
            data,
            "--agent-name",
            size,
            "--spool-size",
            size,
        ]))
    };
    let (cli, server) = (Cli::server(&address), serve());
    let (first, mut second) = (agent(&roomy, "1MiB"), agent(&tight, "12KiB"));
    let rounds = || -> Vec<i64> {
        let rows = cli.rows(
            "SELECT round FROM profiles WHERE type = 'goroutines' AND status = 'ok' ORDER BY 1",
        );
        rows.iter().map(|round| round.parse().unwrap()).collect()
    };
    eventually("both agents", || {
        (rounds().len() > 2 && cli.json(&["targets"])["agents"].as_array()?.len() == 2)
            .then_some(())
    });

    drop(server);
    let spooled = |data: &str| match std::path::Path::new(data).exists() {
        true => files_under(data.as_ref()),
        false => Vec::new(),
    };
    eventually("a spool", || (spooled(&roomy).len() >= 20).then_some(()));
    second.wait_for("the spool is full");
    assert!(spooled(&tight).len() <= 3);
    drop(first);
    // A file is two lines of names, and the record.
    let id = |name: &String| {
        let file = std::fs::read(format!("{roomy}/{name}")).unwrap();
        match flamelake_model::Payload::decode(file.splitn(3, |byte| *byte == b'\n').nth(2)?)
            .ok()?
        {
            flamelake_model::Payload::Record(record) => Some(record.header.id.to_string()),
            flamelake_model::Payload::Report(_) => None,
        }
    };
    let ledger: BTreeSet<String> = spooled(&roomy).iter().filter_map(id).collect();
    assert!(ledger.len() >= 19);

    let (_server, _first) = (serve(), agent(&roomy, "1MiB"));
    let stored = || cli.rows("SELECT profile_id FROM profiles").into_iter().collect();
    eventually("all that was spooled", || ledger.is_subset(&stored()).then_some(()));
    eventually("an empty spool", || spooled(&roomy).is_empty().then_some(()));
    assert_eq!(
        cli.rows("SELECT round, type FROM profiles GROUP BY 1, 2 HAVING count(*) > 1"),
        [""; 0]
    );
    eventually("the count of drops", || {
        let agents = cli.json(&["targets"])["agents"].clone();
        agents
            .as_array()?
            .iter()
            .any(|agent| agent["counts"]["dropped"].as_i64() > Some(0))
            .then_some(())
    });
}

#[test]
#[ignore = "needs user namespaces, for a small disk: tests/run full_disk -- --ignored"]
fn a_full_disk_refuses_pushes_and_loses_nothing_through_a_restart() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let disk = folder.path().to_str().unwrap();
    let script = format!("mount -t tmpfs -o size=16m none {disk} && echo mounted by $$ && cat");
    let mut holder = Process::start(Command::new("unshare").args(["-rm", "sh", "-c", &script]));
    let holder_id = holder.wait_for("mounted by ");
    let inside = |program: &std::ffi::OsStr| {
        let mut command = Command::new("nsenter");
        command.args(["-U", "-m", "--preserve-credentials", "-t", &holder_id]).arg(program);
        command
    };
    let shell =
        |script: &str| succeed(inside("sh".as_ref()).args(["-c", &format!("cd {disk}; {script}")]));
    let run = |role: &str| {
        let mut command = inside(binary("flamelake", &[]).get_program());
        let mut process = Process::start(command.args([
            role,
            "--listen",
            &address,
            "--store",
            &format!("{disk}/store"),
        ]));
        process.wait_for("listening");
        process
    };
    let (cli, ledger, server) = (Cli::server(&address), Ledger::new(&address), run("serve"));
    ledger.push(20);
    ledger.wait_until_exact(&cli);
    drop(server);
    let mut receiver = run("receiver");
    ledger.push(20);
    shell("cat /dev/zero >filler || true");
    let refusal = ledger.send(usize::MAX).unwrap();
    assert_eq!(refusal.status(), 503);
    assert_has(refusal.text().unwrap(), "its disk is nearly full");
    assert!(!is_ready(&format!("http://{address}")));
    assert_has(receiver.wait_for("not ready: "), "its disk is nearly full");
    drop(receiver);

    // It starts, answers, and can still be told to keep less.
    let mut server = run("serve");
    server.wait_for("the disk is full, but for");
    assert_eq!(cli.number("SELECT count(*) FROM profiles"), 20);
    cli.ok(&["settings", "--retention", "2d"]);
    assert!(!is_ready(&format!("http://{address}")));
    shell("rm filler");
    server.wait_for("ready again");
    ledger.push(20);
    ledger.wait_until_exact(&cli);
}

#[test]
fn a_receiver_recovers_when_its_broker_loses_the_last_records() {
    let (mut broker, earlier) = (Broker::start(), tempfile::tempdir().unwrap());
    let mut receiver = Process::role(&["receiver", "--kafka", &broker.address]);
    let ledger = Ledger::new(&receiver.address());
    ledger.push(3);
    broker.kill();
    copy_folder(&broker.data_folder(), earlier.path());
    receiver.wait_for("not ready: Kafka");
    assert!(!is_ready(&receiver.url()));
    broker.revive();
    ledger.push(8);
    broker.kill();
    std::fs::remove_dir_all(broker.data_folder()).unwrap();
    copy_folder(earlier.path(), &broker.data_folder());
    broker.revive();
    ledger.push(3);
    assert_has(receiver.log(), "the Kafka producer is made anew");
    eventually("readiness", || is_ready(&receiver.url()).then_some(()));
}

#[test]
fn an_ingester_that_its_group_refuses_is_not_ready_and_says_why() {
    let (mut broker, folder) = (Broker::start(), tempfile::tempdir().unwrap());
    broker.kill();
    broker.configure("group.min.session.timeout.ms=20000");
    broker.revive();
    let store = folder.path().to_str().unwrap();
    let mut ingester = Process::role(&["ingester", "--kafka", &broker.address, "--store", store]);
    ingester.wait_for("not ready: ");
    assert_has(ingester.wait_for("out of its consumer group"), "group.min.session.timeout.ms");
    assert!(!is_ready(&ingester.url()));

    broker.kill();
    broker.configure("group.min.session.timeout.ms=6000");
    broker.revive();
    ingester.wait_for("reading 8 of 8 partitions");
    eventually("readiness", || is_ready(&ingester.url()).then_some(()));
}
