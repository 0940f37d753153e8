//! Pyroscope's SDKs and OpenTelemetry's bindings, which are given only our URL.

use std::process::Command;

use base64::prelude::*;
use flamelake_model::{Kind, Measure};
use serde_json::json;
use tempfile::TempDir;

use crate::support::clients::{go_client, jars, python};
use crate::support::lake::{Sketch, cpu};
use crate::support::process::{Cli, Process, binary, http, kernel_seconds, run, succeed};
use crate::support::{assert_has, cache_path, cpu_turn, eventually, source_path};

fn serve() -> (Cli, String, Process, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::role(&[
        "serve",
        "--store",
        folder.path().to_str().unwrap(),
        "--retention",
        "100y",
    ]);
    let url = server.url();
    (Cli::server(&url), url, server, folder)
}

/// Runs the program until every condition holds of some sample, and then until it has ended well.
fn profile(cli: &Cli, program: &mut Command, conditions: &[&str]) {
    let mut program = Process::start(program);
    for condition in conditions {
        let sql = format!("SELECT count(*) FROM samples WHERE {condition}");
        eventually(condition, || (cli.number(&sql) > 0).then_some(()));
    }
    program.close_input();
    assert!(program.wait().success(), "{}", program.log());
}

fn through(type_name: &str, function: &str) -> String {
    format!("type = '{type_name}' AND array_has(stack, '{function}')")
}

#[test]
fn the_go_sdk_sends_every_type() {
    let (mut sdk, _turn) = (go_client("sdk"), cpu_turn());
    let (cli, url, _server, _folder) = serve();
    profile(
        &cli,
        sdk.args([&url, "shop"]),
        &[
            &through("cpu", "main.plantedHot"),
            &(through("cpu", "main.plantedTagged") + " AND sample_labels['route'] = 'checkout'"),
            &(through("cpu", "main.plantedSpan")
                + " AND span_id = '00f067aa0ba902b7' AND trace_id = '4bf92f3577b34da6a3ce929d0e0e4736'"),
            &(through("alloc_space", "main.plantedAllocation") + " AND value > 0"),
            &(through("inuse_space", "main.plantedRetention") + " AND value >= 32 * 1024 * 1024"),
            "type = 'mutex_delay' AND array_to_string(stack, ' ') LIKE '%plantedContention%'",
            "type = 'block_delay' AND array_to_string(stack, ' ') LIKE '%plantedBlocking%'",
            &(through("goroutines", "main.plantedWaiter") + " AND value = 25"),
        ],
    );
    assert_eq!(
        cli.rows("SELECT DISTINCT service, labels['version'], length(instance), type, kind FROM profiles WHERE type NOT LIKE '%_count' AND type NOT LIKE '%_objects' ORDER BY type"),
        ["alloc_space,delta", "block_delay,delta", "cpu,delta", "goroutines,gauge", "inuse_space,gauge", "mutex_delay,delta"].map(|rest| format!("shop,1.2,16,{rest}")),
    );
    // However many snapshots there are, and with a rate for what has no duration of its own.
    assert_eq!(
        cli.json(&["top", "--type", "goroutines", "--focus", "plantedWaiter"])["summary"]["total"],
        25
    );
    // It allocated that before it started the SDK, and only its first upload has it.
    let past =
        "FROM samples WHERE type = 'alloc_space' AND array_has(stack, 'main.plantedRetention')";
    assert_eq!(
        cli.rows(&format!("SELECT sum(value), sum(observed_value) >= 33554432 {past}")),
        ["0,true"]
    );
    eventually("a rate", || {
        cli.json(&["top", "--type", "alloc_space"])["summary"]["rate"].as_f64()
    });
}

#[test]
fn the_python_sdk_sends_cpu_and_memory() {
    let (mut sdk, _turn) = (python("sdk.py"), cpu_turn());
    let (cli, url, _server, _folder) = serve();
    profile(
        &cli,
        sdk.args([&url, "py"]),
        &[
            &(through("cpu", "planted_hot")
                + " AND service = 'py' AND instance = '127.0.0.1' AND labels['version'] = '1.2'"),
            &(through("cpu", "planted_tagged") + " AND sample_labels['route'] = 'checkout'"),
            &(through("inuse_space", "planted_retention") + " AND kind = 'gauge'"),
            "type = 'alloc_space' AND kind = 'delta'",
        ],
    );
}

#[test]
fn the_java_sdk_sends_jfr() {
    let agent = jars("clients/java/pom.xml").join("agent-2.1.2.jar");
    let _turn = cpu_turn();
    let (cli, url, _server, _folder) = serve();
    let mut java = Command::new("java");
    java.arg("-cp")
        .arg(&agent)
        .arg(format!("-javaagent:{}", agent.display()))
        .arg(source_path("clients/java/Planted.java"));
    for (name, value) in [
        ("SERVER_ADDRESS", url.as_str()),
        ("APPLICATION_NAME", "jvm"),
        ("FORMAT", "jfr"),
        ("UPLOAD_INTERVAL", "2s"),
        ("PROFILER_ALLOC", "512k"),
        ("PROFILER_LOCK", "10ms"),
    ] {
        java.env(format!("PYROSCOPE_{name}"), value);
    }
    profile(
        &cli,
        &mut java,
        &[
            &(through("cpu", "Planted.burnCpu") + " AND service = 'jvm'"),
            &(through("cpu", "Planted.burnLabelled") + " AND sample_labels['tenant'] = 'acme'"),
            &(through("cpu", "Planted.burnInSpan") + " AND span_id = 'f00dfacecafe0001'"),
            &through("alloc_space", "Planted.allocate"),
            &through("mutex_delay", "Planted.contend"),
        ],
    );
}

#[test]
fn otlp_arrives_over_http_and_grpc() {
    let (cli, url, _server, _folder) = serve();
    for (way, target) in
        [("http", &*url), ("http-json", &url), ("grpc", url.trim_start_matches("http://"))]
    {
        succeed(python("otlp_sender.py").args([way, target, way]));
        let sql = format!(
            "SELECT instance, type, array_to_string(stack, ';'), value, span_id, trace_id FROM samples WHERE service = '{way}' ORDER BY value"
        );
        assert_eq!(
            eventually(way, || Some(cli.rows(&sql)).filter(|rows| rows.len() > 3)),
            [
                "sender-1,alloc_space,main;handle;parse,4194304,,",
                "sender-1,cpu,main;libplanted.so+0x1234,100000000,,",
                "sender-1,cpu,main;handle;render,300000000,00f067aa0ba902b7,0af7651916cd43dd8448eb211c80319c",
                "sender-1,cpu,main;handle;parse,600000000,,",
            ]
        );
    }
    let garbage = http()
        .post(format!("{url}/v1development/profiles"))
        .header("content-type", "application/x-protobuf");
    let refused = garbage.body("garbage").send().unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.headers()["content-type"].to_str().unwrap()),
        (400, "application/x-protobuf")
    );
    assert_has(refused.text().unwrap(), "cannot read the request");
}

#[test]
fn text_and_batches_are_read_as_pyroscope_reads_them() {
    let (cli, url, _server, _folder) = serve();
    let ingest = |query: &str, body: &[u8]| {
        let reply = http()
            .post(format!("{url}/ingest?from=1767225600&until=1767225610&{query}"))
            .body(body.to_vec())
            .send()
            .unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    };
    let file = cpu("", 5, "main 7 profile_id=00000000000000a1").file();
    for (query, body) in [
        ("name=a.b.cpu{ zone = eu, service=x, __hidden=1 }&sampleRate=50", &b"f;g 3\r\n"[..]),
        ("name=c.alloc_space&spyName=rbspy", b"f 1024"),
        ("name=d.example{service_name=dee}&format=lines", b"f\nf\n"),
        ("name=e&format=pprof", &file),
        ("name=e&format=pprof", &file),
        ("name=nothing&format=pprof", b""),
    ] {
        assert_eq!(ingest(query, body), (200, String::new()), "{query}");
    }
    for (query, body, status, expected) in [
        ("name=a{b}", &b""[..], 400, "cannot read the name"),
        ("format=pprof", b"", 400, "cannot read the name"),
        ("name=a", b"f;g many", 422, "line 1"),
        ("name=a&format=pprof", &file[..30], 422, "truncated"),
        ("name=a&format=trie", b"x", 422, "in the middle of a node"),
    ] {
        let (actual, message) = ingest(query, body);
        assert_has(message, expected);
        assert_eq!(actual, status, "{query}");
    }

    // One bad profile in a batch is named, and loses no other.
    let series = |service: &str, bytes: &[u8]| {
        json!({
            "labels": [{"name": "__name__", "value": "process_cpu"}, {"name": "service_name", "value": service}],
            "samples": [{"rawProfile": BASE64_STANDARD.encode(bytes)}],
        })
    };
    let batch = json!({"series": [series("bad", &file[..30]), series("good", &file)]});
    assert_has(
        run(go_client("grafana").args([&url, "Push", &batch.to_string()])).stderr,
        "invalid_argument: 1 of 2 profiles are refused",
    );

    let sql = "SELECT service, array_to_string(map_values(p.labels), ' '), p.time, duration / 1000000000, p.type, value, span_id \
               FROM profiles p JOIN samples USING (profile_id, service) ORDER BY 1";
    assert_eq!(
        eventually("the last push", || Some(cli.rows(sql)).filter(|rows| rows.len() > 4)),
        [
            "a.b,x eu,2026-01-01T00:00:00Z,10,cpu,60000000,",
            "c,rbspy,2026-01-01T00:00:00Z,10,alloc_space,1024,",
            "dee,,2026-01-01T00:00:00Z,10,cpu,20000000,",
            "e,,2026-01-01T00:00:05Z,10,cpu,7,00000000000000a1",
            "good,,2026-01-01T00:00:05Z,10,cpu,7,00000000000000a1",
        ]
    );
}

/// A Connect push of one pprof file, with its columns spelt as the sender spells them.
fn push_as(url: &str, sender: &str, labels: &[(&str, &str)], sketch: Sketch) {
    let labels =
        Vec::from_iter(labels.iter().map(|(name, value)| json!({"name": name, "value": value})));
    let series = json!({"labels": labels, "samples": [{"rawProfile": BASE64_STANDARD.encode(sketch.file())}]});
    let request =
        http().post(format!("{url}/push.v1.PusherService/Push")).header("user-agent", sender);
    assert_eq!(request.json(&json!({"series": [series]})).send().unwrap().status(), 200);
}

/// Alloy cannot run here, so these are written as its source makes them.
#[test]
fn what_alloy_and_home_made_senders_push_lands_in_the_usual_types_and_times() {
    let (cli, url, _server, _folder) = serve();
    let column = |name: &str, unit: &str, second, stacks: &str| Sketch {
        measure: Measure::new(name, unit, Kind::Delta),
        ..cpu("", second, stacks)
    };
    let java = [
        ("service_name", "java"),
        ("__name__", "memory"),
        ("__delta__", "false"),
        ("jfr_event", "itimer"),
    ];
    push_as(&url, "Alloy/v1", &java, column("alloc_in_new_tlab_bytes", "bytes", 0, "f 100"));
    push_as(&url, "Alloy/v1", &java, column("alloc_outside_tlab_bytes", "bytes", 0, "f 20"));
    push_as(&url, "Alloy/v1", &java, column("live", "count", 0, "f 3"));
    let scraped = [("service_name", "go"), ("__name__", "memory"), ("__delta__", "false")];
    push_as(&url, "Alloy/v1", &scraped, column("alloc_space", "bytes", 30, "f 5"));
    for (second, reading) in [(0, "f 1000"), (15, "f 1007")] {
        let heap = Sketch { seconds_long: 0, ..column("alloc_space", "bytes", second, reading) };
        push_as(&url, "curl", &[("service_name", "raw"), ("__name__", "memory")], heap);
    }
    // Its eBPF profiler gives no duration, and nothing while a target is idle.
    for second in [15, 30, 90, 105] {
        let ticks = Sketch { seconds_long: 0, ..cpu("", second, "f 10500000000") };
        push_as(&url, "Alloy/v1", &[("service_name", "ebpf"), ("__name__", "process_cpu")], ticks);
    }
    eventually("them all", || (cli.number("SELECT count(*) FROM profiles") == 10).then_some(()));
    let summary =
        |service, name| cli.json(&["top", "--service", service, "--type", name])["summary"].take();
    assert_eq!(
        [&summary("java", "alloc_space")["total"], &summary("java", "alloc_space")["rate"]],
        [120.0, 12.0]
    );
    assert_eq!(summary("java", "inuse_objects")["kind"], "gauge");
    assert_eq!(summary("go", "alloc_space")["oldest"], "2026-01-01T00:00:20Z");
    assert_eq!(summary("raw", "alloc_space")["total"], 7);
    assert!((summary("ebpf", "cpu")["rate"].as_f64().unwrap() - 0.4).abs() < 1e-9);
    assert_eq!(cli.ok(&["labels", "service"]).stdout, "ebpf\ngo\njava\nraw\n");
    assert_has(cli.ok(&["labels", "--service", "java"]).stdout, "jfr_event      1  itimer");
}

fn sdk_profile(program: &mut Process, route: &str) -> flamelake_model::Profile {
    let reply = http().get(format!("{}/debug/pprof/{route}", program.url())).send().unwrap();
    flamelake_formats::file::decode(&reply.bytes().unwrap(), &Default::default()).unwrap().profile
}

#[test]
fn the_rust_sdk_counts_all_of_many_threads_and_tells_their_lines_apart() {
    let _turn = cpu_turn();
    let mut program = Process::start(binary("planted-rust", &[]).env("PLANTED_THREADS", "32"));
    program.url();
    // The naming that follows the profile is not part of it.
    let (before, pid) = (kernel_seconds(program.id()), program.id());
    let after = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_secs(6));
        kernel_seconds(pid)
    });
    let profile = sdk_profile(&mut program, "profile?seconds=6");
    let ratio = profile.total(0) as f64 / 1e9 / (after.join().unwrap() - before);
    assert!((0.95..1.05).contains(&ratio), "{ratio}");

    // One line calls an inlined function for three times as long as the next.
    let mut by_line = std::collections::BTreeMap::<i64, f64>::new();
    for sample in profile.samples() {
        for pair in sample.stack.windows(2) {
            let [caller, callee] = [pair[0], pair[1]].map(|id| &profile.frames()[id]);
            if caller.name().ends_with("planted_lines") && callee.inlined {
                *by_line.entry(caller.line).or_default() +=
                    sample.values[0] as f64 / profile.total(0) as f64;
            }
        }
    }
    let shares = Vec::from_iter(by_line.into_values());
    assert!(
        shares.len() == 2 && (shares[0] / (shares[0] + shares[1]) - 0.75).abs() < 0.1,
        "{shares:?}"
    );
}

#[test]
fn the_rust_sdk_gives_jemallocs_heap() {
    let start = |settings| {
        Process::start(Command::new(cache_path("tikv/debug/sdk-heap")).env("MALLOC_CONF", settings))
    };
    let profile = sdk_profile(&mut start("prof:true"), "heap");
    let leaf = |sample: &flamelake_model::profile::Sample<'_>| {
        sample.stack.iter().map(|id| profile.frames()[*id].name()).collect::<Vec<_>>().join(";")
    };
    let planted = profile
        .samples()
        .filter(|sample| leaf(sample).contains("planted_cache") && !leaf(sample).contains("prof_"));
    let mebibytes = planted.map(|sample| sample.values[1]).sum::<i64>() >> 20;
    assert!(
        (200..312).contains(&mebibytes) && profile.measures()[1].name == "inuse_space",
        "{mebibytes}"
    );
    let mut without = start("");
    let reply = http().get(format!("{}/debug/pprof/heap", without.url())).send().unwrap();
    assert_has(reply.text().unwrap(), "prof:true");
}
