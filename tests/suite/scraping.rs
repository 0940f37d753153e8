//! The agent against a stand-in target, which can misbehave where a real one would not on demand.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use crate::support::lake::cpu;
use crate::support::process::{Cli, Process, binary, free_address};
use crate::support::{PATIENCE, assert_has, eventually};

/// Hands each request's head, in lower case, to `answer` with its connection.
fn target(answer: impl Fn(&str, TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            answer(&lines.collect::<Vec<_>>().join("\n").to_lowercase(), stream);
        }
    });
    address
}

fn reply(mut stream: TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

fn agent(target: &str, receiver: &str) -> Process {
    let flags = [
        "--target",
        &format!("kv={target}"),
        "--receiver",
        receiver,
        "--interval",
        "1s",
        "--timeout",
        "2m",
    ];
    Process::start(&mut binary("flamelake-agent", &flags))
}

#[test]
fn each_way_of_failing_is_stored_with_its_reason() {
    let address = target(|head, stream| match head.split([' ', '?']).nth(1).unwrap_or_default() {
        "/debug/pprof/heap" => reply(stream, "500 Internal Server Error", b"dump_prof: no space\n"),
        "/debug/pprof/mutex" => reply(stream, "302 Found\r\nlocation: /followed", b"<a>Found</a>"),
        "/debug/pprof/block" => drop(stream),
        "/debug/pprof/goroutine" => reply(stream, "200 OK", b"<html>Sign in</html>"),
        // Like TiKV, it draws a picture unless it is sent this header.
        _ if head.contains("content-type: application/protobuf") => {
            reply(stream, "200 OK", &cpu("", 0, "f 7").file())
        }
        _ => reply(stream, "200 OK", b"<svg></svg>"),
    });
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::role(&["serve", "--store", folder.path().to_str().unwrap()]);
    let _agent = agent(&address, &server.url());
    let cli = Cli::server(&server.url());
    let sql =
        "SELECT DISTINCT type, status, error FROM profiles WHERE time > now() - interval '1 hour'";
    let rows = eventually("a whole round", || {
        Some(cli.ok(&["sql", sql, "--format", "csv"]).stdout)
            .filter(|rows| rows.lines().count() > 10)
    });
    for expected in [
        "cpu,ok,\n",
        "inuse_space,failed,HTTP 500 Internal Server Error: dump_prof: no space\n",
        "alloc_space,failed,HTTP 500",
        "mutex_delay,failed,HTTP 302 Found\n",
        "block_delay,failed,the request failed",
        "goroutines,failed,the reply is unusable: it is not a pprof profile but an HTML page\n",
    ] {
        assert_has(&rows, expected);
    }
}

#[test]
fn a_stop_lets_the_running_profile_finish_and_delivers_it_to_a_receiver_that_was_away() {
    let (asked, cpu_requests) = mpsc::channel();
    let address = target(move |head, stream| match head.contains("/profile?seconds=1 ") {
        true => asked.send(stream).unwrap(),
        false => reply(stream, "404 Not Found", b""),
    });
    let (port, folder) = (free_address(), tempfile::tempdir().unwrap());
    let serve = ["serve", "--store", folder.path().to_str().unwrap(), "--listen", &port];
    let mut agent = agent(&address, &port);
    agent.wait_for("scraping waits for the first orders");
    assert!(cpu_requests.try_recv().is_err(), "the orders might have said that it is disabled");
    let mut server = Process::start(&mut binary("flamelake", &serve));
    let first = cpu_requests.recv_timeout(PATIENCE).unwrap();
    server.terminate();
    agent.wait_for("the last orders stand");
    reply(first, "200 OK", &cpu("", 0, "f 5").file());
    let running = cpu_requests.recv_timeout(PATIENCE).unwrap();
    agent.wait_for("profiles wait: cannot reach the receiver");
    let mut server = Process::start(&mut binary("flamelake", &serve));
    let cli = Cli::server(&server.url());
    eventually("the records that waited", || {
        (cli.number("SELECT count(*) FROM profiles") == 10).then_some(())
    });

    agent.signal("TERM");
    agent.wait_for("stopping");
    std::thread::sleep(Duration::from_millis(300));
    reply(running, "200 OK", &cpu("", 0, "f 7").file());
    assert!(agent.wait().success());
    assert!(cpu_requests.try_recv().is_err(), "one CPU profile at a time, and none after a stop");
    eventually("the last profile", || {
        (cli.number("SELECT sum(observed_value) FROM samples") == 12).then_some(())
    });
}
