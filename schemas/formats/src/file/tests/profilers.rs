//! What other languages' profilers write.

use std::time::Duration;

use super::{check, decode, describe};
use crate::{Hints, file};

pub const CPU_PROFILE: &str = r#"{"nodes":[
{"id":1,"callFrame":{"functionName":"(root)"},"children":[2,4]},
{"id":3,"callFrame":{"functionName":"","url":"file:///app/a.js","lineNumber":6}},
{"id":2,"callFrame":{"functionName":"main","url":"a.js","lineNumber":0},"children":[3]},
{"id":4,"callFrame":{"functionName":"(idle)"}}],
"startTime":1000,"endTime":2000,"samples":[2,4,3,3],"timeDeltas":[50,500,-300,400]}"#;

pub const HEAP_PROFILE: &str = r#"{"head":{"callFrame":{"functionName":"(root)"},"selfSize":0,
"children":[{"callFrame":{"functionName":"keep"},"selfSize":64,"children":[]}]}}"#;

pub const SPEEDSCOPE: &str = r#"{"shared":{"frames":[{"name":"main"},{"name":"f","file":"a.py","line":3}]},"profiles":[
{"type":"sampled","name":"Thread 7 \"one\"","unit":"seconds","samples":[[0,1],[0,1]],"weights":[0.01,0.02]},
{"type":"evented","name":"two","unit":"milliseconds","startValue":0,"endValue":50,"events":[
{"type":"O","at":1,"frame":0},{"type":"O","at":2,"frame":1},{"type":"C","at":2.5,"frame":1},{"type":"C","at":4,"frame":0}]}]}"#;

pub const FIREFOX: &str = r#"{"meta":{"interval":2,"preprocessedProfileVersion":66,"sampleUnits":{"threadCPUDelta":"µs"}},
"libs":[{"path":"/bin/db"}],"shared":{"stringArray":["main","0x1f"],"stackTable":{"prefixOffset":[0,1],"frame":[0,1]},
"frameTable":{"func":[0,1]},"funcTable":{"name":[0,1],"resource":[-1,0]},"resourceTable":{"lib":[0]}},
"threads":[{"name":"w","samples":{"stack":[1,0],"timeDeltas":[5,2],"weight":[1,3],"threadCPUDelta":[1900,null]}}]}"#;

pub const STACKPROF: &str = r#"{"mode":"wall","interval":1000,"samples":3,
"frames":{"7":{"name":"<main>"},"8":{"name":"Integer#times","line":null}},
"raw":[2,7,8,2,1,7,1],"raw_timestamp_deltas":[1000,4000,1100]}"#;

pub const SVG: &str = r#"<?xml version="1.0"?><svg><rect x="0" y="0" width="100" height="50"/>
<g><title>f&lt;T&gt;(int) (1,500 samples, 75%)</title><rect x="10" y="10" width="75"/></g>
<g><title>main (1,900 samples, 95%)</title><rect x="10" y="26" width="95"/></g>
<g><title>all (2,000 samples, 100%)</title><rect x="10" y="42" width="100"/></g></svg>"#;

pub const DTRACE: &str = "CPU     ID   FUNCTION:NAME\n  0  64091   :tick-60s\n\n\
\tdb`_ZN2DB3GetEi+0x20\n\tdb`0x4f00\n\t3\n\n\tdb`main+0x1\n\t2\n";

pub const BPFTRACE: &str = "Attaching 1 probe...\n@[\n\tread+20\n\tmain+7\n,\n\
\tvfs_read+142\n\tentry_SYSCALL_64_after_hwframe+61\n, my app]: 3\n@[, , idle]: 1\n@cpus[0]: 4\n";

pub const BCC: &str = "Sampling at 50 Hertz of PID 9 by user + kernel stack for 5 secs.\n^C\n\
\tsys_read\n\t--\n\tread\n\t-                my app (9)\n\t4\n";

pub const TCMALLOC: &str = "heap profile: 1: 30 [ 3: 50] @ heapprofile\n 1: 30 [ 3: 50] @ 0x1011 0x1021\n\n\
MAPPED_LIBRARIES:\n1000-9000 r-xp 00000000 fe:00 7        /bin/db\n";

#[test]
fn a_v8_sample_lasts_until_the_next_and_idle_time_is_not_cpu() {
    check(
        CPU_PROFILE,
        "cpu/nanoseconds/delta wall/nanoseconds/delta | main [200000, 200000] | (idle) [0, 100000] | main;(anonymous a.js:7) [500000, 500000]",
    );
    assert_eq!(decode(CPU_PROFILE).unwrap().profile.duration, Duration::from_millis(1));
    check(&CPU_PROFILE.replace("[3]", "[3,1]"), "!not in its tree");
    check(&CPU_PROFILE[..200], "!truncated");
    let trace = r#"[{"name":"ProfileChunk","ph":"P","pid":1,"id":"0x1","args":{"data":{"timeDeltas":[1,7],
        "cpuProfile":{"samples":[2,2],"nodes":[{"id":1,"callFrame":{"functionName":"f"}},{"id":2,"parent":1,"callFrame":{"functionName":"g"}}]}}}}]"#;
    check(trace, "| f;g [14000, 14000]");
    let older = r#"{"head":{"functionName":"f","id":1,"hitCount":1,"children":[{"functionName":"g","id":2,"hitCount":3}]},"startTime":5,"endTime":7}"#;
    check(older, "| f [500000000, 500000000] | f;g [1500000000, 1500000000]");
    check(r#"{"traceEvents":[]}"#, "!a trace without CPU samples");
}

#[test]
fn a_v8_heap_profile_may_be_deep() {
    check(HEAP_PROFILE, "inuse_space/bytes/gauge | keep [64]");
    let node = r#"{"callFrame":{"functionName":"f"},"selfSize":1,"children":["#;
    let deep = format!("{{\"head\":{}{}}}", node.repeat(300), "]}".repeat(300));
    assert_eq!(decode(deep).unwrap().profile.total(0), 300);
}

#[test]
fn speedscope_in_both_forms_and_all_units() {
    check(
        SPEEDSCOPE,
        "wall/nanoseconds/delta | main;f [30000000] thread=one | main [2500000] thread=two | main;f [500000] thread=two",
    );
    assert_eq!(decode(SPEEDSCOPE).unwrap().profile.duration, Duration::from_millis(50));
    let of = |exporter: &str, unit: &str| {
        format!(
            r#"{{"exporter":"{exporter}","shared":{{"frames":[{{"name":"f"}}]}},"profiles":[{{"type":"sampled","unit":"{unit}","samples":[[0]],"weights":[3]}}]}}"#
        )
    };
    check(&of("py-spy@0.4", "microseconds"), "cpu/nanoseconds/delta | f [3000]");
    check(&of("", "bytes"), "alloc_space/bytes/delta | f [3]");
    check(&of("", "none"), "samples/count/delta | f [3]");
    let as_cpu = Hints { type_name: Some("cpu".to_owned()), ..Hints::default() };
    assert!(
        file::decode(of("", "bytes").as_bytes(), &as_cpu)
            .unwrap_err()
            .to_string()
            .contains("cannot be of the type cpu")
    );
    check(&SPEEDSCOPE.replace("2.5,\"frame\":1", "2.5,\"frame\":0"), "!not the innermost");
    check(&SPEEDSCOPE.replace("[0,1]]", "[0,9]]"), "!frame 9");
}

#[test]
fn firefox_in_both_forms() {
    check(
        FIREFOX,
        "cpu/nanoseconds/delta wall/nanoseconds/delta | main [0, 6000000] thread=w | main;db+0x1f [1900000, 2000000] thread=w",
    );
    check(&FIREFOX.replace("[0,1],\"frame\"", "[1,1],\"frame\""), "!a stack that it does not hold");
    let gecko = r#"{"meta":{"interval":1},"threads":[],"processes":[{"meta":{"interval":1},"threads":[{"stringTable":["(root)","f (http://a/b.js:3:9)"],
        "frameTable":{"schema":{"location":0},"data":[[0],[1]]},"stackTable":{"schema":{"prefix":0,"frame":1},"data":[[null,0],[0,1]]},
        "samples":{"schema":{"stack":0,"time":1},"data":[[1,0.5],[1,1.5]]}}]}]}"#;
    check(gecko, "wall/nanoseconds/delta | f [2000000]");
}

#[test]
fn stackprof_is_time_only_if_its_timer_kept_up() {
    check(STACKPROF, "wall/nanoseconds/delta | <main> [1100000] | <main>;Integer#times [5000000]");
    let cpu = STACKPROF.replace("wall", "cpu");
    check(&cpu, "cpu/nanoseconds/delta | <main> [1000000] | <main>;Integer#times [2000000]");
    check(
        &cpu.replace("1000,4000,1100", "4000,4000,4000"),
        "samples/count/delta | <main> [1] | <main>;Integer#times [2]",
    );
    check(&STACKPROF.replace("\"raw\"", "\"other\""), "!raw: true");
}

#[test]
fn a_picture_gives_its_boxes() {
    let marked = "narrow_frames=missing";
    check(
        SVG,
        &format!(
            "samples/count/delta |  [100] {marked} | main [400] {marked} | main;f<T>(int) [1500] {marked}"
        ),
    );
    let hanging = SVG
        .replace("y=\"10\"", "y=\"58\"")
        .replace("y=\"42\"", "y=\"10\"")
        .replace("samples", "ms");
    check(&hanging, &format!("main;f<T>(int) [1500000000] {marked}"));
    check(&SVG[..SVG.len() - 6], "!truncated");
    check("<svg><g><title>N1</title><polygon/></g></svg>", "!no flame graph");
}

#[test]
fn stack_maps() {
    check(DTRACE, "samples/count/delta | db+0x4f00;db`DB::Get(int) [3] | db`main [2]");
    check(&DTRACE[..DTRACE.len() - 3], "!truncated: the stack at line 8");
    check(
        BPFTRACE,
        "samples/count/delta | main;read;entry_SYSCALL_64_after_hwframe;vfs_read [3] thread=my app |  [1] thread=idle",
    );
    check(
        "@on[\n f+1\n]: 2\n@off[\n f+2\n]: 5\n",
        "@off/count/delta @on/count/delta | f [0, 2] | f [5, 0]",
    );
    check(BCC, "cpu/nanoseconds/delta | read;sys_read [80000000] thread=my app");
    assert_eq!(decode(BCC).unwrap().profile.duration, Duration::from_secs(5));
    check(
        &BCC.replace("^C\n\tsys_read", "\tffffffff811a7a6e sys_read"),
        "| read;sys_read [80000000] thread=my app",
    );
    let off_cpu = BCC.replace("Sampling at 50 Hertz", "Tracing off-CPU time (us)");
    check(&off_cpu, "offcpu-time/nanoseconds/delta | read;sys_read [4000] thread=my app");
}

#[test]
fn gperftools() {
    check(TCMALLOC, "alloc_space/bytes/cumulative | db+0x20;db+0x10 [1, 30, 3, 50]");
    check(&TCMALLOC[..TCMALLOC.find("MAPPED").unwrap()], "!truncated");
    check(
        &format!("--- symbol\n0x1020 main--helper\n---\n--- heap\n{TCMALLOC}"),
        "| main;+helper;db+0x10 [1, 30, 3, 50]",
    );
    let contention = "--- contentionz 1 ---\ncycles/second = 2000000000\nsampling period = 10\n 8 3 @ 0x11\n--- Memory map: ---\n 10-20: server\n";
    check(contention, "mutex_delay/nanoseconds/cumulative | server+0x0 [30, 40]");

    let words: [u32; 13] = [0, 3, 0, 10_000, 0, 2, 3, 0x11, 0x11, 0x21, 0, 1, 0];
    let narrow = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
    let wide = Vec::from_iter(words.iter().flat_map(|word| u64::from(*word).to_le_bytes()));
    let raw = [0u64, 3, 0, 1, 0, 35, 1, 0x11].map(u64::to_le_bytes);
    let raw =
        decode([b"--- symbol\n0x11 f\n---\n--- profile\n", raw.as_flattened()].concat()).unwrap();
    assert_eq!(describe(&raw.profile), "samples/count/delta | f [35]");
    for bytes in [narrow, wide] {
        assert_eq!(
            describe(&decode(&bytes).unwrap().profile),
            "cpu/nanoseconds/delta | 0x20;0x11 [20000000]"
        );
        let named =
            [b"--- symbol\n0x11 leaf<0000000000000010>\n---\n--- profile\n", &bytes[..]].concat();
        assert!(describe(&decode(named).unwrap().profile).ends_with("0x20;leaf [20000000]"));
        assert!(decode(&bytes[..bytes.len() - 9]).unwrap_err().to_string().contains("truncated"));
    }
}

#[test]
fn what_cannot_be_read_is_named_with_a_remedy() {
    check(r#"{"snapshot":{"meta":{}},"nodes":[1,2"#, "!node --heap-prof");
    check("go 1.22 trace\0\0\0", "!go tool trace -pprof");
    check("\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0", "!a core dump");
    check("JAVA PROFILE 1.0.2\0", "!JFR.start");
}
