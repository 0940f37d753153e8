//! Text as tools, loggers and people leave it.

use flamelake_model::UnixNanos;

use super::{PERF, check, decode, describe};
use crate::{Defaults, Hints, file};

pub const NO_TIMES: &str = "api 10 cpu-clock: \n\t11b1 parse (/srv/api)\n\t1200 main (/srv/api)\n\n\
#1 worker 11 cpu-clock: \n\t117a pack (/srv/api)\n\t1300 work (/srv/api)\n\n";

pub const JOURNAL: &str = "Dec 29 23:59:59 h api[7]: goroutine 1 [select]:\nDec 29 23:59:59 h api[7]: main.wait()\n\
Dec 29 23:59:59 h cron[3]: started\nDec 30 00:00:00 h api[7]: \t/m.go:4 +0x1\nDec 30 00:00:00 h api[7]: main.main()\nDec 30 00:00:00 h api[7]: \t/m.go:9 +0x1\n";

/// Each as its name, instance, time and content.
fn parts(text: &str) -> Vec<String> {
    let part = |part: file::Part| {
        let Defaults { instance, time, .. } = part.defaults;
        let profile = describe(&decode(part.text).unwrap().profile);
        format!(
            "{} {} {}:{}",
            part.name,
            instance.unwrap_or_default(),
            time.map_or(0, UnixNanos::seconds),
            profile.split_once(" |").unwrap().1
        )
    };
    file::parts(text.as_bytes(), &Defaults::default()).unwrap().into_iter().map(part).collect()
}

#[test]
fn folded_values_as_they_are_written() {
    check("a 1\nb 0.5", "samples/thousandths/delta | a [1000] | b [500]");
    check("a 1,5\nb 2e-5", "samples/millionths/delta | a [1500000] | b [20]");
    check("a 1,234,567\nb 1,000", "samples/count/delta | a [1234567] | b [1000]");
    check("a 1.250\nb 0.125", "| a [1250] | b [125]");
    for (unit, rate_hz, expected) in [
        (Some("ms"), None, "wall/nanoseconds/delta | f [1500000]"),
        (None, Some(100), "cpu/nanoseconds/delta | f [15000000]"),
    ] {
        let hints = Hints { unit: unit.map(str::to_owned), rate_hz, ..Hints::default() };
        assert_eq!(describe(&file::decode(b"f 1.5", &hints).unwrap().profile), expected);
    }
}

#[test]
fn folded_stacks_and_what_only_looks_like_them() {
    check(
        "CPU profile of api\nstack\tcount\nmain;f\t3\n#1 worker;g\t4\n",
        "delta | main;f [3] | #1 worker;g [4]",
    );
    check("CPU profile of api 2026\nmain;f 3\n", "!may be a title");
    check(
        "2026-12-29 10:00:01 served /a; status 200\n2026-12-29 10:00:02 served /b; status 404\n",
        "!a log",
    );
    check("listening on port 8080\nopened the database in 12\n", "!a log");
    check("<module> (a b.py:1) 5\nunsigned f(int, long) 2\n[unknown] 1\n", "| [unknown] [1]");
    for joined in ["main;parse 30main;encode 60main;gc 10", "a;b 3c;d 4"] {
        assert!(
            file::decode_pushed(joined.as_bytes(), &Hints::default())
                .unwrap_err()
                .to_string()
                .contains("--data-binary")
        );
    }
    check("main; serve; parse 3\n", "| main;serve;parse [3]");
    check("GC Thread 2;main 0x7f;f 3", "[3]");
    assert_eq!(parts("a;b 1 2\na 3 0\n"), ["base  0: a;b [1] | a [3]", "comparison  0: a;b [2]"]);
}

#[test]
fn a_lambda_is_one_function_in_every_process() {
    check(
        "App$$Lambda$1.0x00007f3261000a08.run 1\nApp$$Lambda$3/0x00007f83b7001000.run 2",
        "| App$$Lambda.run [1] | App$$Lambda.run [2]",
    );
}

#[test]
fn perf_with_any_fields() {
    check(
        NO_TIMES,
        "samples/count/delta | main;parse [1] thread=api | work;pack [1] thread=#1 worker",
    );
    check(
        "   api  8907     250000 cpu-clock:  11b1 parse (/srv/api)\n",
        "cpu/nanoseconds/delta | parse [250000] thread=api",
    );
    check(
        "dd     250000 cpu-clock:\n\t11b1 parse (/srv/api)\n",
        "cpu/nanoseconds/delta | parse [250000] thread=dd",
    );
    check(
        "# 1 11 [001] U 2026-12-29 10:00:00.250000 5.010000: 7 cpu-clock: \n\t117a pack+0x1 (/a)\n",
        "| pack [7] thread=# 1",
    );
    check("\n\tffff816d92ca unmap\n\tffff816da504 exit_mmap\n", "!add comm");
    let off_cpu = "a 1 500.000000: 10 cpu-clock: 11 f (/a)\na 1 18446744069.414584: 250 offcpu-time: 12 poll (/a)\n";
    check(
        off_cpu,
        "cpu/nanoseconds/delta offcpu-time/nanoseconds/delta | f [10, 0] thread=a | poll [0, 250] thread=a",
    );
    assert_eq!(decode(off_cpu).unwrap().start, None);
}

#[test]
fn both_kinds_of_core_are_one_graph_and_a_frequency_makes_cycles_time() {
    let hybrid = "a 1 1.000000: 1000 cpu_core/cycles:Pu/: 11 f+0x1 (/a)\na 1 1.000001: 3000 cpu_atom/cycles/Pu: 12 g+0x1 (/a)\n";
    check(hybrid, "cycles/count/delta | f [1000] thread=a | g [3000] thread=a");
    let header = "# event : name = cpu_core/cycles:Pu/, , id = { 9 }, { sample_period, sample_freq } = 100, freq = 1\n";
    check(
        &format!("{header}{hybrid}"),
        "cpu/nanoseconds/delta cycles/count/delta | f [5000000, 1000] thread=a | g [15000000, 3000] thread=a",
    );
    check(&format!("{}{hybrid}", header.replace(", freq = 1", "")), "| g [3000] thread=a");
}

#[test]
fn perf_that_was_cut_between_lines_is_not_whole() {
    let twice = PERF.repeat(2);
    for end in ["\t    44a3", "\t    1262 inner"] {
        check(&twice[..twice.rfind(end).unwrap()], "!truncated: the sample at line 9");
    }
}

#[test]
fn a_goroutine_dump_in_a_log() {
    let expected = "gauge | main.main;main.wait [1] state=select";
    check(JOURNAL, expected);
    let dump = "goroutine 1 [select]:\nmain.wait()\n\t/m.go:4 +0x1\nmain.main()\n\t/m.go:9 +0x1\n";
    let with = |wrap: &dyn Fn(&str) -> String| {
        dump.lines().map(|line| wrap(line) + "\n").collect::<String>()
    };
    let kubectl = |pod: &str, second: u8| {
        with(&|line| format!("[pod/{pod}] 2026-12-29T00:00:0{second}.5Z {line}"))
    };
    let docker = with(&|line| {
        serde_json::json!({"log": format!("{line}\n"), "time": "2026-12-29T08:00:01+08:00"})
            .to_string()
    });
    let in_one_message = serde_json::json!({"msg": "stuck", "stack": dump}).to_string();
    for text in
        [&kubectl("a", 1), &docker, &in_one_message, &format!("2026/12/29 10:00:00 stuck: {dump}")]
    {
        check(text, expected);
    }
    assert_eq!(decode(&docker).unwrap().start.unwrap().seconds(), 1_798_502_401);
    let stack = " main.main;main.wait [1] state=select";
    assert_eq!(
        parts(&[kubectl("a", 1), kubectl("b", 2), kubectl("a", 3)].concat()),
        [
            format!("dump 1 pod/a 1798502401:{stack}"),
            format!("dump 2 pod/a 1798502403:{stack}"),
            format!("dump 3 pod/b 1798502402:{stack}")
        ]
    );
    let writer = |id: u8| {
        format!(
            "goroutine {id} [running]:\nmain.dump()\n\t/m.go:1 +0x1\ncreated by main.main\n\t/m.go:2 +0x1\n\n{dump}"
        )
    };
    assert!(
        parts(&(writer(8) + &writer(9))).iter().map(|part| part.matches("[1]").count()).eq([2, 2])
    );

    let deep = "goroutine 1 [running]:\nmain.walk(0x0)\n\t/m.go:14 +0x33\n...additional frames elided...\n";
    check(deep, "| [frames elided];main.walk [1] state=running");
    check(&deep.replace("additional", "12"), "!truncated");
}
