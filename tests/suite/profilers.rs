//! Real profilers of other languages, on programs whose work is split three to one. And exports, read back.

use std::path::Path;
use std::process::Command;

use crate::captures::pprof_top;
use crate::support::clients::python;
use crate::support::process::{Cli, Process, go, http, post, succeed};
use crate::support::{assert_has, cpu_turn, eventually};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/split");

/// Imports the file as a service of its own name, and gives the total of the type.
#[track_caller]
fn assert_split(folder: &Path, file: &str, type_name: &str) -> i64 {
    let cli = Cli::store(&folder.join("store"));
    cli.ok(&["import", "--service", file, folder.join(file).to_str().unwrap()]);
    let sum = |condition: &str| {
        cli.number(&format!("SELECT sum(value) FROM samples WHERE service = '{file}' AND type = '{type_name}' AND {condition}"))
    };
    let [heavy, light] =
        ["heavy", "light"].map(|name| sum(&format!("array_has(stack, '{name}')")) as f64);
    assert!((heavy / (heavy + light) - 0.75).abs() < 0.1, "{file}: {heavy} and {light}");
    sum("true")
}

#[test]
fn node_py_spy_and_gperftools_find_the_split() {
    let (folder, interpreter) = (tempfile::tempdir().unwrap(), python("").get_program().to_owned());
    let (folder, _turn) = (folder.path(), cpu_turn());
    let run = |command: &mut Command| succeed(command.current_dir(folder));

    let flags = "--cpu-prof --cpu-prof-name=node.cpu --heap-prof --heap-prof-name=node.heap --heap-prof-interval=16384";
    run(Command::new("node").args(flags.split(' ')).arg(format!("{PROGRAMS}/split.js")));
    assert!(assert_split(folder, "node.cpu", "cpu") > 1_900_000_000);
    assert!((28..40).contains(&(assert_split(folder, "node.heap", "inuse_space") / 1_000_000)));

    let mut spy = Command::new(Path::new(&interpreter).with_file_name("py-spy"));
    spy.args(["record", "--format", "speedscope", "--output", "py-spy", "--"]).arg(&interpreter);
    // It may fail to reap a program that has ended, after it has written the file.
    let output = spy.arg(format!("{PROGRAMS}/split.py")).current_dir(folder).output().unwrap();
    assert!(folder.join("py-spy").exists(), "{output:?}");
    assert!(assert_split(folder, "py-spy", "cpu") > 1_000_000_000);

    run(Command::new("cc").args(["-O0", "-g", "-o", "split", &format!("{PROGRAMS}/split.c")]));
    run(Command::new("./split").env("LD_PRELOAD", "libprofiler.so.0").env("CPUPROFILE", "c.cpu"));
    run(Command::new("./split").env("LD_PRELOAD", "libtcmalloc.so.4").env("HEAPPROFILE", "c"));
    let cli = Cli::store(&folder.join("store"));
    for (file, type_name) in [("c.cpu", "cpu"), ("c.0001.heap", "inuse_space")] {
        let named = format!("{file}.pb.gz");
        run(go().args(["tool", "pprof", "-proto", "-output", &named, "split", file]));
        assert_has(
            cli.ok(&["import", "--service", file, folder.join(file).to_str().unwrap()]).stdout,
            "no names",
        );
        // The file itself has the same total, under addresses.
        let total = cli.number(&format!(
            "SELECT sum(value) FROM samples WHERE service = '{file}' AND type = '{type_name}'"
        ));
        assert_eq!(assert_split(folder, &named, type_name), total);
    }
}

#[test]
fn every_export_comes_back_and_pprof_keeps_the_labels() {
    let folder = tempfile::tempdir().unwrap();
    let (cli, path) = (Cli::store(&folder.path().join("store")), |name: &str| {
        folder.path().join(name).to_str().unwrap().to_owned()
    });
    let sample = |thread: &str, nanos: u64, leaf: &str| {
        format!("{thread} 1 1.000000: {nanos} cpu-clock:\n\t11 {leaf} (/api)\n\t12 main (/api)\n\n")
    };
    let samples = [
        sample("reader", 30_000_001, "parse<T>"),
        sample("writer", 10_000_000, "parse<T>"),
        sample("writer", 5_000_000, "pack"),
    ];
    std::fs::write(path("perf.txt"), samples.concat()).unwrap();
    cli.ok(&["import", "--length", "2s", &path("perf.txt")]);
    let folded =
        |service: &str| cli.ok(&["flamegraph", "--service", service, "--format", "folded"]);
    for name in ["a.pb.gz", "a.speedscope.json", "a.svg"] {
        cli.ok(&["flamegraph", "--service", "api", "-o", &path(name)]);
        cli.ok(&["import", "--service", name, &path(name)]);
        assert_eq!(folded(name).stdout, folded("api").stdout);
        assert_eq!(cli.json(&["top", "--service", name])["summary"]["rate_seconds"], 2.0);
    }
    assert_has(folded("a.svg").stderr, "too narrow");
    assert_has(
        pprof_top(Path::new(&path("a.pb.gz")), &["-unit=ns", "-tagfocus=thread=writer"]),
        "accounting for 15000000ns",
    );
}

#[test]
fn a_file_of_several_profiles_and_older_uploads_reach_a_server() {
    let folder = tempfile::tempdir().unwrap();
    let mut server =
        Process::role(&["serve", "--store", folder.path().join("store").to_str().unwrap()]);
    let (url, file) = (server.url(), folder.path().join("change.folded"));
    let cli = Cli::server(&url);
    std::fs::write(&file, "main;f 10 25\nmain;g 5 5\n").unwrap();
    assert_has(cli.ok(&["import", file.to_str().unwrap()]).stdout, "--base-select side=base");
    assert_eq!(
        post(&format!("{url}/api/v1/import?service=again"), std::fs::read(&file).unwrap()).0,
        200
    );
    assert_eq!(
        cli.rows("SELECT labels['side'], sum(total) FROM profiles GROUP BY 1 ORDER BY 1"),
        ["base,30", "comparison,60"]
    );

    let speedscope = r#"{"shared":{"frames":[{"name":"f"}]},"profiles":[{"type":"sampled","unit":"seconds","samples":[[0]],"weights":[2]}]}"#;
    for (query, body) in [
        ("name=old.cpu&format=trie", &b"\0\0\x01\x03a;b\x05\0"[..]),
        ("name=old.inuse_space&format=tree&units=bytes", b"\0\0\x01\x01a\x07\0"),
        ("name=old&format=speedscope", speedscope.as_bytes()),
        ("name=old.alloc_in_new_tlab_bytes&units=bytes", b"a;b 1024\n"),
    ] {
        assert_eq!(post(&format!("{url}/ingest?{query}"), body.to_vec()).0, 200, "{query}");
    }
    let reading = |count: u8| {
        let text = format!("--- mutex:\ncycles/second=1000000000\n{count}00 {count} @ 0x11\n");
        let profile =
            flamelake_formats::file::decode(text.as_bytes(), &Default::default()).unwrap().profile;
        flamelake_formats::pprof::encode(&profile, None, &[])
    };
    let part = |name: &str, bytes: Vec<u8>| {
        [
            format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").into_bytes(),
            bytes,
            b"\r\n".to_vec(),
        ]
        .concat()
    };
    let form =
        [part("profile", reading(9)), part("prev_profile", reading(6)), b"--b--\r\n".to_vec()]
            .concat();
    let sent = http()
        .post(format!("{url}/ingest?name=old"))
        .header("content-type", "multipart/form-data; boundary=b")
        .body(form)
        .send();
    assert_eq!(sent.unwrap().status(), 200);
    let expected = [
        "alloc_space,1024",
        "cpu,50000000",
        "inuse_space,7",
        "mutex_count,3",
        "mutex_delay,300",
        "wall,2000000000",
    ];
    eventually("the uploads", || {
        (cli.rows("SELECT type, total FROM profiles WHERE service = 'old' ORDER BY 1") == expected)
            .then_some(())
    });
}
