//! Statements that would take any process with them, on a server whose memory is capped.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, binary, post, run};
use crate::support::{Dice, assert_has, eventually};

/// Of address space, for each process.
const CAP_KILOBYTES: u64 = 8 << 20;
const DOUBLING: &str = "WITH RECURSIVE r AS (SELECT 'x' AS s, 0 AS n UNION ALL \
                        SELECT s || s, n + 1 FROM r WHERE n < 60) SELECT max(length(s)) FROM r";
const ENDLESS: &str =
    "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r";

fn capped_server(folder: &tempfile::TempDir) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -v {CAP_KILOBYTES} && exec \"$@\""), "sh"]);
    command.arg(binary("flamelake", &[]).get_program()).env("MALLOC_ARENA_MAX", "2");
    command.args(["serve", "--listen", "127.0.0.1:0", "--postgres-listen", ":0", "--store"]);
    Process::start(command.arg(folder.path()))
}

fn runners(server: &Process) -> Vec<String> {
    let children = run(Command::new("pgrep").args(["-P", &server.id().to_string()])).stdout;
    children.lines().map(str::to_owned).filter(|pid| is_alive(pid)).collect()
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

/// 8,000 stacks of 100 frames, from 50 names of 4 kB: 3 GB when written out.
fn wordy_profile() -> Vec<u8> {
    use flamelake_formats::pprof;
    use flamelake_model::{Frame, Function, Kind, Measure, ProfileBuilder, SampleLabels};
    let measures = vec![Measure::standard("cpu", Kind::Delta)];
    let mut builder = ProfileBuilder::new(measures, std::time::Duration::from_secs(10)).unwrap();
    let mut frames = Vec::new();
    for number in 0..50 {
        let name = format!("f{number}{}", "x".repeat(4000));
        frames
            .push(builder.add_frame(Frame::new(Function { name, ..Function::default() })).unwrap());
    }
    let (labels, mut dice) = (builder.add_labels(SampleLabels::default()).unwrap(), Dice(1));
    for _ in 0..8000 {
        let mut stack = vec![frames[0]; 96];
        stack.extend([(); 4].map(|()| dice.pick(&frames)));
        builder.add_sample(&stack, labels, &[1]).unwrap();
    }
    pprof::encode(&builder.finish().unwrap(), None, &[])
}

#[test]
fn a_statement_that_runs_out_of_memory_fails_alone_while_pushes_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = capped_server(&folder);
    let (url, ledger) = (server.url(), Ledger::new(&server.address()));
    let port = server.wait_for("Postgres is at 127.0.0.1:");
    assert_eq!(post(&format!("{url}/api/v1/import?service=wordy"), wordy_profile()).0, 200);

    let is_over = AtomicBool::new(false);
    let answers = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::SeqCst) {
                ledger.push(1);
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        });
        let statements = [
            "SELECT string_agg(function, ',') OVER (PARTITION BY service) FROM samples WHERE service = 'wordy' LIMIT 5",
            "SELECT array_agg(stack) OVER (PARTITION BY service) FROM samples WHERE service = 'wordy' LIMIT 5",
            "SELECT stack, count(*) FROM samples GROUP BY stack ORDER BY 2 DESC LIMIT 1",
            DOUBLING,
        ];
        let sql = |text: &'static str| {
            let reply =
                crate::support::process::http().post(format!("{url}/api/v1/sql")).body(text).send();
            reply.map(|reply| reply.status().as_u16()).ok()
        };
        let answers = statements.map(sql);
        is_over.store(true, Ordering::SeqCst);
        answers
    });
    assert_eq!(answers, [Some(413); 4]);
    let psql = run(Command::new("psql").args([
        "-h",
        "127.0.0.1",
        "-p",
        &port,
        "-c",
        DOUBLING,
        "-c",
        "SELECT 40 + 2",
    ]));
    assert!(psql.stderr.contains("memory") && psql.stdout.contains("42"), "{}", psql.stderr);

    // Each row is small, and only writing them all out is not.
    let (status, text) = post(
        &format!("{url}/api/v1/sql?format=csv"),
        "SELECT stack FROM samples WHERE service = 'wordy' LIMIT 300",
    );
    assert_eq!((status, text.lines().count()), (200, 301));
    assert!(ledger.count() > 5);
    ledger.wait_until_exact(&Cli::server(&url));
    assert!(server.peak_megabytes() < 400, "{} MB", server.peak_megabytes());
}

#[test]
fn work_stops_when_its_client_leaves_or_its_server_dies() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = capped_server(&folder);
    let address = server.address();
    let send = |text: &str| {
        let mut client = TcpStream::connect(&address).unwrap();
        let head = format!(
            "POST /api/v1/sql HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}",
            text.len()
        );
        client.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).unwrap();
        (client, eventually("a runner", || runners(&server).pop()))
    };
    let slow_to_plan = format!("SELECT {} FROM samples", ["value"; 900].join(" + "));
    for text in [ENDLESS, &slow_to_plan] {
        let (client, runner) = send(text);
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(client);
        eventually("the runner to end", || (!is_alive(&runner)).then_some(()));
    }
    let (_client, runner) = send(ENDLESS);
    assert_has(Cli::server(&address).ok(&["sql", "SELECT 40 + 2"]).stdout, "42");
    drop(server);
    eventually("the runner to follow its server", || (!is_alive(&runner)).then_some(()));
}

#[test]
#[ignore = "takes the two minutes of the time limit: tests/run time_limit -- --ignored"]
fn the_time_limit_ends_a_statement_and_its_process() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = capped_server(&folder);
    assert_has(Cli::server(&server.url()).refused(&["sql", ENDLESS]), "stopped after 120s");
    eventually("the runner to end", || runners(&server).is_empty().then_some(()));
}
