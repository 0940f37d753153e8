//! The questions of `docs/findings.md`, through the command line, the API and SQL.

use flamelake_ingester::Sealing;
use flamelake_model::Kind;
use serde_json::Value;

use crate::support::lake::{EPOCH, Lake, Sketch, at, cpu};
use crate::support::process::{Cli, binary, http, run};
use crate::support::served::{Served, lake_in};
use crate::support::{Dice, assert_has};

/// Two hours of four instances. After the first, version 2 has a slow function, which `d` had all
/// along in another form, and the traffic is half as much again. `a` leaks.
fn fleet() -> Vec<Sketch> {
    let (mut dice, mut sketches) = (Dice(3), Vec::new());
    for (minute, instance) in
        (0..120).flat_map(|minute| ["a", "b", "c", "d"].map(|instance| (minute, instance)))
    {
        let (is_new, second) = (minute >= 60, minute * 60);
        let labels = format!("instance={instance} version={}", 1 + u8::from(is_new));
        let mut millis =
            |usual: u64| (usual * if is_new { 15 } else { 10 } * (950 + dice.below(100))) * 100;
        let mut stacks = format!(
            "main;serve;serve.func{};parse;alloc {}, main;serve;render;alloc {}, main;serve;render {}, gc {}",
            1 + u8::from(is_new),
            millis(2000),
            millis(1000),
            millis(3000),
            millis(1500),
        );
        if is_new {
            stacks += &format!(
                ", main;serve;check;audit;alloc {}, main;serve;check;audit {}",
                millis(100),
                millis(100)
            );
        }
        if instance == "d" {
            stacks += &format!(", compact;merge {}", millis(800));
        }
        let leak = if instance == "a" { 1000 * minute } else { 0 };
        let (saw, warm) = (9000 * (minute % 7), 5000 * minute.min(30));
        let heap = format!(
            "main;hold;runtime.malloc {}, main;garbage {}, main;cache {}",
            500 + leak,
            100 + saw,
            100 + warm
        );
        sketches.extend([
            cpu(&labels, second, &stacks),
            Sketch::new("inuse_space", Kind::Gauge, &format!("instance={instance}"), second, &heap),
        ]);
    }
    sketches
}

fn named(findings: &Value) -> Vec<String> {
    let name = |one: &Value| {
        [&one["instance"], &one["function"]].map(|part| part.as_str().unwrap_or("-")).join(" ")
    };
    findings["findings"].as_array().unwrap().iter().map(name).collect()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.05, "{value} is not {expected}");
}

#[test]
fn each_question_blames_one_function_and_links_to_its_proof() {
    let served = Served::start(fleet(), &[]);
    let (cli, hour) = (&served.cli, (EPOCH + 3600).to_string());
    let changes = cli.json(&["changes", "--select", "version=2", "--base-select", "version=1"]);
    assert_eq!(named(&changes), ["- audit"]);
    assert_near(&changes["findings"][0]["change"], 0.03);
    assert_has(changes["verdict"].as_str().unwrap(), "as with a change in traffic");
    assert_eq!(
        named(&cli.json(&[
            "changes",
            "--select",
            "instance=a",
            "--base-select",
            "instance=b",
            "--from",
            &hour
        ])),
        [""; 0]
    );

    let onsets = cli.json(&["onsets"]);
    assert_eq!(named(&onsets), ["- -", "- audit"]);
    assert_eq!(onsets["findings"][1]["time"], "2026-01-01T01:00:00Z");
    assert_has(onsets["findings"][1]["note"].as_str().unwrap(), "Version 2 reached 4 instances");
    assert_eq!(
        cli.json(&["onsets", "--function", "render"])["findings"][0]["time"],
        "2026-01-01T01:00:00Z"
    );

    let leaks = cli.json(&["leaks"]);
    assert_eq!(named(&leaks), ["a hold"]);
    assert_near(&leaks["findings"][0]["change"], 60_000.0);
    let outliers = cli.json(&["outliers"]);
    assert_eq!(named(&outliers), ["d merge"]);
    assert_near(&outliers["findings"][0]["change"], 0.1);

    for (findings, more) in [(&changes, 0.03), (&outliers, 0.1)] {
        let link = reqwest::Url::parse(&format!(
            "{}/{}",
            served.url,
            findings["findings"][0]["link"].as_str().unwrap()
        ))
        .unwrap();
        let of = |name: &str| {
            link.query_pairs()
                .filter(|pair| pair.0 == name)
                .map(|pair| pair.1)
                .collect::<Vec<_>>()
                .join(",")
        };
        let names = [
            ("select", "filter"),
            ("from", "start"),
            ("to", "end"),
            ("base_select", "base_filter"),
            ("base_from", "base_start"),
            ("base_to", "base_end"),
            ("focus", "focus"),
        ];
        let diff: Value = http()
            .get(format!("{}/api/v1/diff", served.url))
            .query(&names.map(|(ours, theirs)| (ours, of(theirs))))
            .send()
            .unwrap()
            .json()
            .unwrap();
        assert_eq!(diff["base"]["total"], 0);
        assert_near(&diff["summary"]["rate_per_instance"], more);
    }

    assert_eq!(cli.rows("SELECT function, stack[1], change_unit FROM changes('cpu', 'version=2', NULL, NULL, 'version=1')"), ["audit,main,cores"]);
    assert_eq!(cli.rows("SELECT count(*) FROM onsets() UNION ALL SELECT count(*) + 10 FROM leaks() UNION ALL SELECT count(*) + 20 FROM outliers('cpu') ORDER BY 1"), ["2", "11", "21"]);
    assert_eq!(cli.rows("SELECT outcome FROM gate('cpu', 'instance=a', base_select => 'instance=b', fail_over => '25%')"), ["nothing"]);
    assert_has(cli.ok(&["leaks"]).stdout, "+58.59 KiB/h");
    assert_has(cli.ok(&["outliers", "--select", "instance=a"]).stdout, "Not enough evidence");
    assert_has(
        cli.refused(&["sql", "SELECT * FROM outliers('cpu', 'instance=a')"]),
        "Not enough evidence",
    );
    assert_has(cli.refused(&["leaks", "--type", "cpu"]), "a leak shows in snapshots");
}

#[tokio::test]
async fn what_grew_before_a_restart_is_named_and_no_leak_spans_two_lives() {
    let lake = Lake::new();
    let snapshot = |minute: i64| {
        let surge = if (38..40).contains(&minute) { 40_000 * (minute - 37) } else { 0 };
        // Each life holds more than the last, and is level.
        let stacks =
            format!("main;index {}, main;scan;buffer {}", 10_000 * (1 + minute / 10), 100 + surge);
        Sketch::new("inuse_space", Kind::Gauge, "instance=a", minute * 60, &stacks).record()
    };
    let restart = |minute: i64| {
        let mut record = Sketch {
            seconds_long: 60,
            ..Sketch::new("alloc_space", Kind::Delta, "instance=a", minute * 60 - 60, "main 1")
        }
        .record();
        record.header.restarted = true;
        record
    };
    lake.add((0..60).map(snapshot).chain([10, 20, 30, 40, 50].map(restart))).await;
    let found = lake.sql("SELECT function, now, note FROM leaks()").await;
    assert_eq!(
        found,
        "buffer|80100.0|It grew until the restart at 2026-01-01T00:39:30Z; the last snapshot is of 2026-01-01T00:39:00Z."
    );
}

#[test]
fn the_gate_passes_fails_or_asks_for_more_on_two_sets_of_files() {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), Dice(5));
    let mut runs = |name: &str, count: usize, noise: u64, [parse, render]: [u64; 2]| {
        std::fs::create_dir(folder.path().join(name)).unwrap();
        for run in 0..count {
            let text = format!(
                "main;pa|rse` {}\r\nmain;render {}\r\n",
                parse + dice.below(noise),
                render + dice.below(noise)
            );
            std::fs::write(folder.path().join(format!("{name}/{run}.folded")), text).unwrap();
        }
    };
    runs("base", 5, 40, [2000, 8000]);
    runs("same", 5, 40, [2000, 8000]);
    runs("equal", 3, 1, [2020, 8020]);
    runs("slower", 5, 40, [3000, 8000]);
    runs("moved", 5, 40, [3000, 7000]);
    runs("faster", 5, 40, [1000, 8000]);
    runs("noisy", 3, 4000, [0, 6500]);
    runs("once", 1, 1, [9000, 8000]);
    let gate = |side: &str, limit: &str| {
        run(binary(
            "flamelake",
            &["diff", "--fail-over", limit, "--base-files", "base", "--files", side],
        )
        .current_dir(&folder))
    };
    for (side, limit, code) in [
        ("base", "0.1%", 0),
        ("same", "5%", 0),
        ("equal", "5%", 0),
        ("faster", "5%", 0),
        ("slower", "5%", 3),
        ("slower", "15%", 0),
        ("moved", "5%", 3),
        ("noisy", "5%", 4),
        ("once", "5%", 4),
        ("same", "5", 1),
    ] {
        let output = gate(side, limit);
        assert_eq!(output.code, Some(code), "{side}: {}{}", output.stdout, output.stderr);
    }
    let markdown = gate("moved", "5%").stdout;
    assert!(
        markdown.starts_with("### Fail: growth of more than 5.00%")
            && !markdown.contains("(the total)"),
        "{markdown}"
    );
    assert_has(markdown, "| `pa\\|rse'` |");
}

#[test]
fn a_pinned_window_outlives_the_retention_until_its_pin_is_deleted() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let (lake, cli) = (lake_in(&folder), Cli::store(folder.path()));
    let profiles = [
        ("service=db", 7300, "kept 1"),
        ("service=api", 7300, "other 1"),
        ("service=db", 20_000, "later 1"),
    ];
    runtime.block_on(
        lake.add(profiles.map(|(labels, second, stacks)| cpu(labels, second, stacks).record())),
    );
    let [from, to] = [7200, 7400].map(|second| (EPOCH + second).to_string());
    let pin = cli.json(&[
        "pin",
        "--select",
        "service=db",
        "--from",
        &from,
        "--to",
        &to,
        "--note",
        "the outage",
    ]);
    assert_has(
        cli.refused(&[
            "pin",
            "--select",
            "service=none",
            "--from",
            &from,
            "--to",
            &to,
            "--note",
            "n",
        ]),
        "no profile of those services",
    );
    assert_has(cli.refused(&["pin", "--from", &from]), "needs a note");
    assert_has(cli.ok(&["pin", "list"]).stdout, "the outage");
    assert_eq!(cli.rows("SELECT note, from_time FROM pins()"), ["the outage,2026-01-01T02:00:00Z"]);

    let left_after = |days: i64| {
        runtime.block_on(async {
            lake.wait_until(days * 86_400).await;
            lake.ingester.maintain(Sealing::Everything).await.unwrap();
            lake.sql("SELECT function FROM samples").await
        })
    };
    assert_eq!(left_after(5000), "kept");
    cli.ok(&["pin", "delete", pin["id"].as_str().unwrap()]);
    assert_eq!(left_after(5010), "");
}

fn snapshots(
    type_name: &str,
    labels: &str,
    minutes: std::ops::Range<i64>,
    stacks: impl Fn(i64) -> String,
) -> Vec<Sketch> {
    minutes
        .map(|minute| Sketch::new(type_name, Kind::Gauge, labels, minute * 60, &stacks(minute)))
        .collect()
}

#[tokio::test]
async fn a_fast_leak_is_named_by_its_fifth_snapshot_and_until_then_nothing_is_vouched_for() {
    let level =
        snapshots("inuse_space", "instance=a version=1", 0..30, |_| "main;index 5000".into());
    let leaking = |minutes| {
        // As Go's heap does, it shows only after each collection.
        snapshots("inuse_space", "instance=a version=2", minutes, |minute| {
            format!("main;index 5000, main;hold {}", 1 + (minute - 30) / 2 * 2000)
        })
    };
    let lake = Lake::with([level, leaking(30..34)].concat()).await;
    let refusal = lake.sql("SELECT * FROM leaks()").await;
    assert_has(&refusal, "Not enough evidence: most of the running processes");
    assert_has(&refusal, "Not judged: 1 process with fewer than 5 snapshots (api a)");
    lake.add(leaking(34..35).iter().map(Sketch::record)).await;
    assert_eq!(lake.sql("SELECT function, round(share, 2) FROM leaks()").await, "hold|0.44");
}

#[tokio::test]
async fn a_leak_began_when_it_did_whatever_the_window_and_is_the_users() {
    let stacks = |minute: i64| {
        format!(
            "main;serve;runtime.gopark 40, main;watch;runtime.chanrecv;runtime.gopark {}",
            1 + (minute - 37).max(0) * 60
        )
    };
    let lake = Lake::with(
        ["a", "b", "c"]
            .into_iter()
            .flat_map(|name| snapshots("goroutines", &format!("instance={name}"), 0..90, stacks)),
    )
    .await;
    for from in [0, 20, 36, 60] {
        let since = lake
            .sql(&format!(
                "SELECT DISTINCT function, time FROM leaks(NULL, NULL, '{}')",
                at(from * 60)
            ))
            .await;
        let (function, time) = since.split_once('|').unwrap();
        assert!(
            function == "watch" && ("2026-01-01T00:35".."2026-01-01T00:39").contains(&time),
            "{from}: {since}"
        );
    }
    assert_eq!(lake.sql("SELECT function FROM onsets('goroutines')").await, "watch");

    // The header has the whole service, and so has the row.
    let sides = format!(
        "'goroutines', NULL, '{}', '{}', NULL, '{}', '{}'",
        at(80 * 60),
        at(90 * 60),
        at(0),
        at(1800)
    );
    assert_eq!(
        lake.sql(&format!("SELECT function, round(now) FROM changes({sides})")).await,
        "watch|8553.0"
    );
}

#[test]
fn the_gate_needs_no_flag_for_fixed_work_and_reads_gos_output_for_fixed_time() {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), Dice(7));
    for (side, percent) in [("base", 100), ("same", 100), ("slow", 120)] {
        for way in ["work", "time"] {
            std::fs::create_dir(folder.path().join(format!("{way}-{side}"))).unwrap();
        }
        for run in 0..5 {
            let cost = percent * (980 + dice.below(40));
            let write = |way: &str, extension: &str, bytes: &[u8]| {
                std::fs::write(
                    folder.path().join(format!("{way}-{side}/{run}.{extension}")),
                    bytes,
                )
                .unwrap();
            };
            let profile = |nanos: u64| {
                let mut record = cpu("", run * 10, &format!("p.BenchmarkA;parse {nanos}")).record();
                record.profile.duration = std::time::Duration::from_nanos(nanos);
                flamelake_formats::pprof::encode(&record.profile, Some(record.header.time), &[])
            };
            write("work", "pb.gz", &profile(cost * 20_000));
            write("time", "pb.gz", &profile(1_200_000_000));
            write(
                "time",
                "txt",
                format!("goos: linux\nBenchmarkA-2 \t6000\t{cost} ns/op\nPASS\n").as_bytes(),
            );
        }
    }
    for way in ["work", "time"] {
        for (side, code) in [("same", 0), ("slow", 3)] {
            let flags = [
                "diff",
                "--fail-over",
                "10%",
                "--hide",
                "gc",
                "--base-files",
                &format!("{way}-base"),
                "--files",
                &format!("{way}-{side}"),
            ];
            let output = run(binary("flamelake", &flags).current_dir(&folder));
            assert_eq!(output.code, Some(code), "{way} {side}: {}{}", output.stdout, output.stderr);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_turns_hot_late_is_not_said_to_be_like_its_peers() {
    let mut sketches = Vec::new();
    for (minute, instance) in (0..40).flat_map(|minute| (0..6).map(move |at| (minute, at))) {
        let scan = if instance == 3 && minute >= 30 { 6 } else { 2 };
        let stacks = format!("main;step 1000000000, main;scan {scan}000000000");
        sketches.push(cpu(&format!("instance=i{instance}"), minute * 60, &stacks));
    }
    let folder = tempfile::tempdir().unwrap();
    lake_in(&folder).add(sketches.iter().map(Sketch::record)).await;
    let cli = Cli::store(folder.path());
    let whole = cli.ok(&["outliers"]).stdout;
    assert_has(&whole, "Each of 5 instances is like its peers. Not judged: 1 instance");
    assert_has(&whole, "i3)");
    assert_eq!(named(&cli.json(&["outliers", "--from", &at(1800).to_string()]))[0], "i3 scan");
}
