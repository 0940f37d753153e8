//! Symbols from upload to deletion, in every view of the profiles that were stored before them.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use flamelake_model::profile::NO_LABELS;
use flamelake_model::record::Header;
use flamelake_model::{
    Address, Frame, Kind, Measure, Origin, ProfileBuilder, ProfileId, Record, Source, UnixNanos,
};
use serde_json::{Value, json};

use crate::support::clients::go_client;
use crate::support::lake::at;
use crate::support::native::{Built, build, has, share, stacks};
use crate::support::process::{Cli, Process, binary, http, post, run, succeed};
use crate::support::served::lake_in;
use crate::support::{assert_has, eventually, files_under, now};

const FUNCTIONS: [&str; 2] = ["planted_large", "planted_sort"];

/// `planted_work` calls each of [`FUNCTIONS`], at two addresses that have half of its milliseconds each.
fn addresses(built: &Built, time: UnixNanos, millis: [i64; 2]) -> Record {
    let mut builder =
        ProfileBuilder::new(vec![Measure::standard("cpu", Kind::Delta)], Duration::from_secs(60))
            .unwrap();
    let mut frame = |symbol, more| {
        let (binary, build_id, offset) =
            ("/opt/work".to_owned(), built.build_id(), built.offset_of(symbol) + more);
        builder
            .add_frame(Frame::unnamed(Address { binary, build_id, offset, ..Address::default() }))
            .unwrap()
    };
    let (root, leaves) =
        (frame("planted_work", 0), FUNCTIONS.map(|symbol| [0, 1].map(|more| frame(symbol, more))));
    for (leaves, millis) in leaves.into_iter().zip(millis) {
        leaves.iter().for_each(|leaf| {
            builder.add_sample(&[root, *leaf], NO_LABELS, &[millis * 500_000]).unwrap()
        });
    }
    let (origin, profile) =
        (Origin::from_labels(Default::default(), "work", "a").unwrap(), builder.finish().unwrap());
    let header = Header::new(
        ProfileId::of_content(&origin, Some(time), &profile),
        origin,
        time,
        Source::Push,
    );
    Record { header, profile, originals: Vec::new() }
}

fn push(url: &str, built: &Built, more: &str) {
    let file = flamelake_formats::pprof::encode(
        &addresses(built, now(), [300, 100]).profile,
        Some(now() - Duration::from_secs(60)),
        &[],
    );
    assert_eq!(post(&format!("{url}/api/v1/import?service=work&{more}"), file).0, 200);
}

fn serve(store: &Path, more: &[&str]) -> (Process, String, Cli) {
    let mut command =
        binary("flamelake", &["serve", "--listen", ":0", "--store", store.to_str().unwrap()]);
    let mut server = Process::start(command.args(more).env("PATH", "/usr/bin:/bin"));
    let url = server.url();
    (server, url.clone(), Cli::server(&url))
}

#[test]
fn profiles_stored_before_an_upload_get_their_names_in_every_view() {
    let (built, store) = (build("gcc -fuse-ld=lld"), tempfile::tempdir().unwrap());
    let (stripped, cli, runtime) =
        (built.split("work"), Cli::store(store.path()), tokio::runtime::Runtime::new().unwrap());
    // Three hours, in the last of which the sort costs more.
    let record = |minute: i64| {
        addresses(
            &built,
            at(minute * 60),
            [3000 + minute % 7, if minute < 120 { 1000 } else { 2000 } + minute % 5],
        )
    };
    let roll_up = || {
        let lake = lake_in(&store);
        runtime.block_on(lake.maintain_at(86_400));
        runtime.block_on(lake.listing()).rollups().map(|rollup| rollup.live.len()).sum::<usize>()
    };
    runtime.block_on(lake_in(&store).add((0..180).map(record)));
    assert_eq!(roll_up(), 3);
    let large = || share(&stacks(&cli, &[]), has("planted_large"));
    let missing = || cli.json(&["symbols", "missing"])["binaries"].clone();
    assert_eq!(
        (large(), &missing()[0]["self_share"], &missing()[0]["build_id"]),
        (0.0, &json!(1.0), &json!(built.build_id()))
    );

    // The stripped file tells only where functions start, and never takes the richer one's place.
    assert_eq!(stacks(&cli, &[]).len(), 4);
    cli.ok(&["symbols", "upload", &stripped]);
    assert_eq!(stacks(&cli, &[]).len(), 2);
    assert_has(missing()[0]["advice"].to_string(), "stripped");
    cli.ok(&["symbols", "upload", &built.path("apart/work.debug")]);
    assert_eq!(cli.json(&["symbols", "upload", &stripped])["binaries"][0]["stored_before"], true);
    let list = cli.json(&["symbols", "list"])["symbols"].clone();
    assert_eq!(
        (
            list.as_array().unwrap().len(),
            &list[0]["richness"],
            list[0]["ids"].as_array().unwrap().len()
        ),
        (1, &json!("lines"), 2)
    );

    let nanos: i64 = (0..180).map(|minute| (3000 + minute % 7) * 1_000_000).sum();
    let check = |cli: &Cli| {
        let row = |more: &[&str]| {
            let rows = cli.json(&[&["top"], more].concat())["rows"].clone();
            rows.as_array()
                .unwrap()
                .iter()
                .find(|row| row["function"] == "planted_large")
                .unwrap()
                .clone()
        };
        assert_eq!(row(&[])["total"], nanos);
        assert_eq!(row(&["--by", "line"])["line"], 24);
        assert!(
            share(&stacks(cli, &[]), |names| names
                .starts_with(&["planted_work".into(), "planted_large".into()]))
                > 0.6
        );
        assert_eq!(
            cli.number("SELECT sum(value) FROM samples WHERE array_has(stack, 'planted_large')"),
            nanos
        );
        assert_eq!(
            cli.number("SELECT sum(total) FROM functions WHERE function = 'planted_large'"),
            nanos
        );
        assert_eq!(cli.json(&["top", "--focus", "planted_large"])["summary"]["total"], nanos);
        assert_eq!(share(&stacks(cli, &["--by", "file"]), has("[no file]")), 0.0);
        assert_has(cli.ok(&["onsets"]).stdout, "planted_sort");
        assert_eq!(cli.json(&["symbols", "missing"])["binaries"], json!([]));
    };
    check(&cli);
    assert_eq!(roll_up(), 3);
    check(&cli);

    let role = |name, more: &[&str]| {
        Process::role(&[&[name, "--store", store.path().to_str().unwrap()], more].concat())
    };
    let mut workers = [role("worker", &[]), role("worker", &[])];
    let [one, two] = workers.each_mut().map(Process::url);
    let mut query = role("query", &["--worker", &one, "--worker", &two, "--spread-above", "0"]);
    check(&Cli::server(&query.wait_for("listening on ")));

    std::fs::remove_dir_all(store.path().join("catalog")).unwrap();
    cli.ok(&["check", "--rebuild"]);
    check(&cli);
    cli.ok(&["symbols", "delete", &built.build_id()]);
    assert_eq!(large(), 0.0);
}

#[tokio::test]
async fn symbols_expire_once_no_profile_has_needed_them_for_long() {
    let (built, store) = (build("gcc"), tempfile::tempdir().unwrap());
    let lake = lake_in(&store);
    let converted = flamelake_symbols::convert::convert(
        &[("work".into(), built.whole.clone())],
        built.folder.path(),
    );
    let table = std::fs::read(converted[0].table.as_ref().unwrap()).unwrap();
    lake.store.add_symbols(table.into(), at(0)).await.unwrap();
    for (day, has_profile, count) in [(20, false, 1), (40, true, 1), (50, false, 0)] {
        lake.wait_until(day * 86_400).await;
        if has_profile {
            lake.add([addresses(&built, at(day * 86_400 - 7200), [3, 1])]).await;
        }
        lake.maintain_at(day * 86_400).await;
        assert_eq!(lake.listing().await.symbols.iter().len(), count, "day {day}");
    }
    // History has the names for good.
    assert_has(lake.folded("type=cpu").await, "planted_work;planted_large");
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_the_server_lives() {
    let (built, store) = (build("gcc -gz"), tempfile::tempdir().unwrap());
    let (mut server, url, cli) = serve(store.path(), &[]);
    let (whole, route) =
        (std::fs::read(&built.whole).unwrap(), format!("{url}/api/v1/symbols?name=work"));
    let bomb = {
        use object::{Object, ObjectSection};
        let start = object::File::parse(&*whole)
            .unwrap()
            .section_by_name(".debug_info")
            .unwrap()
            .file_range()
            .unwrap()
            .0 as usize;
        [&whole[..start + 8], &(1u64 << 40).to_le_bytes(), &whole[start + 16..]].concat()
    };
    for (body, words) in [
        (vec![], "not an ELF"),
        (b"#!/bin/sh".to_vec(), "not an ELF"),
        (whole[..whole.len() / 2].to_vec(), "truncated"),
        (bomb, "too large"),
    ] {
        let (status, text) = post(&route, body);
        assert!(status == 400 && text.contains(words), "{status} {text}");
    }
    let mut dice = crate::support::Dice(1);
    let plain = std::fs::read(build("gcc").whole).unwrap();
    for _ in 0..25 {
        let mut damaged = plain.clone();
        (0..30).for_each(|_| {
            damaged[4 + dice.below(plain.len() as u64 - 4) as usize] = dice.below(256) as u8
        });
        let (status, text) = post(&route, damaged);
        assert!([200, 400, 413].contains(&status), "{status} {text}");
    }
    assert_has(cli.refused(&["symbols", "upload", "/etc/passwd"]), "not an ELF");
    assert_has(cli.refused(&["symbols", "delete", "abcd"]), "no symbols");

    assert_eq!(post(&route, whole).0, 200);
    server.terminate();
    files_under(&store.path().join("symbols"))
        .iter()
        .for_each(|name| std::fs::write(store.path().join("symbols").join(name), "x").unwrap());
    let cli = Cli::store(store.path());
    assert_has(run(&mut cli.command(&["check"])).stdout, "The symbols of work");
    cli.ok(&["check", "--remove-damaged"]);
    assert_eq!(cli.json(&["symbols", "list"])["symbols"], json!([]));
}

#[test]
fn pyroscopes_client_uploads_lists_and_deletes() {
    let (built, store) = (build("gcc -no-pie"), tempfile::tempdir().unwrap());
    let ((_server, url, cli), id) = (serve(store.path(), &[]), built.build_id());
    let call = |method: &str, request: Value| -> Value {
        serde_json::from_str(
            &succeed(go_client("grafana").args([&url, method, &request.to_string()])).stdout,
        )
        .unwrap()
    };
    let should = || {
        call("ShouldInitiateUpload", json!({"file": {"gnuBuildId": id, "name": "work"}}))["shouldInitiateUpload"]
            == true
    };
    push(&url, &built, "");
    assert!(should() && !should());
    let route = format!("{url}/debuginfo.v1alpha1.DebuginfoService/Upload/{id}");
    assert_eq!(post(&route, std::fs::read(&built.whole).unwrap()).0, 200);
    call("UploadFinished", json!({"gnuBuildId": id}));
    assert!(!should() && share(&stacks(&cli, &[]), has("planted_large")) == 0.75);
    let listed = &call("ListDebuginfo", json!({}))["object"][0]["file"];
    assert_eq!((&listed["gnuBuildId"], &listed["name"]), (&json!(id), &json!("work")));
    call("DeleteDebuginfo", json!({"gnuBuildId": id}));
    assert!(should());
}

/// As OpenTelemetry's eBPF profiler builds them: virtual addresses, and labels that differ by sample.
fn ebpf_payload(built: &Built, path: &str) -> Value {
    use object::{Object, ObjectSegment, ObjectSymbol};
    let bytes = std::fs::read(&built.whole).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let address = |name| file.symbol_by_name(name).unwrap().address();
    let code = file
        .segments()
        .find(|one| (one.address()..one.address() + one.size()).contains(&address("main")))
        .unwrap();
    let script = r#"(head -c 4096 "$0"; tail -c 4096 "$0"; printf '%016x' "$(stat -c %s "$0")" | sed 's/../\\x&/g' | xargs -0 printf) | sha256sum | head -c 32"#;
    let hash = succeed(Command::new("bash").args(["-c", script, path])).stdout;
    let number = |key: u32, value: u32| json!({"keyStrindex": key, "value": {"intValue": value}});
    let sample = |thread: u32| json!({"stackIndex": 1, "attributeIndices": [thread, 4], "timestampsUnixNano": [now().0.to_string()]});
    json!({
        "dictionary": {
            "stringTable": ["", "samples", "count", "cpu", "nanoseconds", "work", "process.executable.build_id.htlhash", "thread.id", "cpu.logical_number"],
            "attributeTable": [{}, {"keyStrindex": 6, "value": {"stringValue": hash}}, number(7, 11), number(7, 12), number(8, 1)],
            "mappingTable": [{}, {"memoryStart": code.address() & !0xfff, "memoryLimit": code.address() + code.size(),
                "fileOffset": code.file_range().0 & !0xfff, "filenameStrindex": 5, "attributeIndices": [1]}],
            "locationTable": [{}, {"mappingIndex": 1, "address": address("planted_sort")}, {"mappingIndex": 1, "address": address("main") + 4}],
            "stackTable": [{}, {"locationIndices": [1, 2]}],
        },
        "resourceProfiles": [{
            "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "work"}}]},
            "scopeProfiles": [{"profiles": [{
                "sampleType": {"typeStrindex": 1, "unitStrindex": 2}, "periodType": {"typeStrindex": 3, "unitStrindex": 4},
                "period": 50_000_000, "timeUnixNano": now().0.to_string(), "durationNano": "5000000000", "samples": [sample(2), sample(3)],
            }]}],
        }],
    })
}

#[test]
fn an_agent_uploads_a_containers_binary_once_an_ebpf_profiler_has_sampled_it() {
    let (built, store) =
        (build("gcc -fuse-ld=lld -Wl,--build-id=none"), tempfile::tempdir().unwrap());
    let (_server, url, cli) = serve(store.path(), &[]);
    built.shell("mkdir inside; objcopy --only-keep-debug whole work.debug; strip -o work whole; objcopy --add-gnu-debuglink=work.debug work");
    // The agent sees no process but these. The program runs from a folder that only it has.
    let inner = "mount -t tmpfs none inside; cp work work.debug inside; inside/work 600 & sleep 1; kill -STOP $!";
    let script = format!(
        r#"unshare --mount sh -c '{inner}; sleep 600' & exec "$0" --upload-symbols --spool-size 0 --receiver {url}"#
    );
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        &script,
    ]);
    let _agent = Process::start(
        command.arg(binary("flamelake-agent", &[]).get_program()).current_dir(&built.folder),
    );

    let sent = http()
        .post(format!("{url}/v1development/profiles"))
        .json(&ebpf_payload(&built, &built.path("work")))
        .send()
        .unwrap();
    assert!(sent.status().is_success(), "{}", sent.text().unwrap());
    let named = || {
        run(&mut cli.command(&["flamegraph", "--format", "folded"])).stdout
            == "main;planted_sort 100000000\n"
    };
    eventually("the names", || named().then_some(()));
    assert_eq!(cli.number("SELECT count(*) FROM samples"), 1, "the two threads' samples are one");
    assert_eq!(
        cli.json(&["symbols", "list"])["symbols"].as_array().unwrap().len(),
        1,
        "nothing else was wanted"
    );
}

fn source(url: &str, query: &str) -> Value {
    http().get(format!("{url}/api/v1/source?{query}")).send().unwrap().json::<Value>().unwrap()["files"][0].clone()
}

fn costly_line(file: &Value) -> &Value {
    &file["lines"].as_array().unwrap().iter().find(|line| line["total"] != 0).unwrap()["text"]
}

#[test]
fn debuginfod_gives_names_and_source_code() {
    let (built, store) = (build("gcc -fuse-ld=lld"), tempfile::tempdir().unwrap());
    built.split("work");
    built.shell("mkdir served; mv work apart/work.debug served");
    // It listens on every address, so it gets a network of its own, with only the loopback.
    let script = r#"ip link set lo up; debuginfod -p 8002 -d :memory: -F served & sleep 1
        "$0" serve --listen 127.0.0.1:4040 --store "$1" --debuginfod http://127.0.0.1:8002 &
        until "$0" import --server http://127.0.0.1:4040 --service work profile.pb.gz; do sleep 0.2; done
        until "$0" top --server http://127.0.0.1:4040 | grep planted_large; do sleep 0.5; done
        curl -s --noproxy '*' 'http://127.0.0.1:4040/api/v1/source?function=planted_large' | sed 's/^/the source is /'; echo; wait"#;
    let profile = addresses(&built, now(), [300, 100]).profile;
    std::fs::write(
        built.path("profile.pb.gz"),
        flamelake_formats::pprof::encode(&profile, Some(now()), &[]),
    )
    .unwrap();
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        script,
    ]);
    command
        .arg(binary("flamelake", &[]).get_program())
        .arg(store.path())
        .current_dir(&built.folder);
    let mut all = Process::start(command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"));
    let file =
        serde_json::from_str::<Value>(&all.wait_for("the source is ")).unwrap()["files"][0].clone();
    assert_eq!(file["note"], "From debuginfod.");
    assert_has(costly_line(&file).as_str().unwrap(), "void planted_large(void)");
}

#[test]
fn source_code_comes_from_the_profiles_revision_and_from_nowhere_outside() {
    let (built, store) = (build("gcc"), tempfile::tempdir().unwrap());
    let original = crate::support::source_path("programs/native/work.c");
    built.shell(&format!(
        "git init -q code; cd code; mkdir native; cp {} native; git add .; git -c user.name=t -c user.email=t@localhost commit -qm one; git tag v1.0
         sed -i 's/600000/777/' native/work.c; echo 'main secret' | tee ../secret >.env; ln -s ../secret link.c",
        original.display()
    ));
    let (_server, url, cli) = serve(store.path(), &["--source", &built.path("code")]);
    cli.ok(&["symbols", "upload", &built.path("whole")]);
    for labels in ["label=version=1.0", "label=revision=abc123", "instance=plain"] {
        push(&url, &built, labels);
    }
    let of = |select: &str| source(&url, &format!("function=planted_large&select={select}"));
    assert_has(costly_line(&of(r#"{version="1.0"}"#)).to_string(), "600000");
    assert_has(costly_line(&of(r#"{instance="plain"}"#)).to_string(), "777");
    for (select, words) in
        [(r#"{revision="abc123"}"#, "does not have the revision"), ("{}", "several revisions")]
    {
        assert_has(of(select)["note"].to_string(), words);
        assert_eq!(costly_line(&of(select)), &Value::Null);
    }

    for (at, path) in ["../secret", &built.path("secret"), "link.c", ".env", "native/../../secret"]
        .into_iter()
        .enumerate()
    {
        let sketch = crate::support::lake::cpu("", 0, &format!("main@{path}:1 5"));
        assert_eq!(post(&format!("{url}/api/v1/import?service=s{at}"), sketch.file()).0, 200);
        let file = source(&url, &format!("function=main&service=s{at}"));
        assert!(file["path"] == path && costly_line(&file).is_null(), "{file}");
    }
}
