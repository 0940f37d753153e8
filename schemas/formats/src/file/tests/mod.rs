//! Each text format through `file::decode`, and what must hold for them all.

mod profilers;
mod round_trip;
mod untidy;

use flamelake_model::Profile;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Decoded, FileError, Hints, file, folded, jemalloc};

const FOLDED: &str = "main;do work_[j];sq_[i] 3\nmain;<[u8; 32] as T>::é\t4\n";

const PERF: &str = "\
my pool 12  7/8 [001]   5.000000:   1000 cpu-clock:ppp: \n\
\t    1262 inner+0x34 (inlined)\n\
\t    1262 _ZN2DB3GetEi+0x34 (/bin/db (deleted))\n\
\t    44a3 [unknown] (/lib/libc.so.6)\n\n\
db  7/7 [000]   5.000099:   99000 cpu-clock:ppp: \n\
\t    1330 f(int) const+0x55 (/bin/db (deleted))\n\n";

const JEPROF: &str = "--- symbol\nbinary=/bin/tikv-server\n\
0x0000000000001000 leaf<00000000000012b7>\n0x0000000000001fff 0x0000000000001fff\n---\n--- heap\n\
heap_v2/524288\n  t*: 3: 9000 [0: 0]\n@ 0x1000 0x2000\n  t*: 2: 8192 [0: 0]\n\n\
MAPPED_LIBRARIES:\n1000-9000 r-xp 00000000 fe:00 7 /bin/kv\n";

const GOROUTINES: &str = "goroutine profile: total 4\n\
3 @ 0x11 0x21 0x31\n# labels: {\"sql\":\"a \\\"b\\\"\\xfe\", \"z\":\"\\u00e9\"}\n\
#\t0x10\tmain.wait+0x25\t\t/my src/m.go:12\n#\t0x20\tmain.main+0x1\t/m.go:3\n\n\
1 @ 0x41\n#\t0x40\n\n";

const HEAP: &str = "heap profile: 2: 8192 [3: 12289] @ heap/1048576\n\
2: 8192 [2: 8192] @ 0x11\n#\t0x10\tmain.keep+0x1\t/m.go:1\n\n\
0: 0 [1: 4096] @ 0x21\n#\t0x20\tmain.drop+0x1\t/m.go:2\n\n\n# runtime.MemStats\n# Alloc = 1\n";

const MUTEX: &str = "--- mutex:\ncycles/second=2000000000\nsampling period=10\n\
4000 30 @ 0x11 0x21 0x31\n#\t0x10\tsync.Unlock+0x1\t/s.go:1\n#\t0x20\tmain.f+0x1\t/m.go:1\n\n";

const SIGQUIT: &str = "[INFO] listening on 4000\nSIGQUIT: quit\nPC=0x46 m=0 sigcode=0\n\n\
goroutine 0 gp=0x1 m=0 mp=0x2 [idle]:\nruntime.futex(0x1)\n\t/r.s:5 +0x21 fp=0x1 sp=0x2 pc=0x3\n\n\
goroutine 1 gp=0x3 m=nil [sleep, 2 minutes]:\nmain.main()\n\t/m.go:9 +0x1 fp=0x1 sp=0x2 pc=0x3\n\n\
goroutine 7 [select]:\nmain.serve(0x1)\n\t/m.go:4 +0x1\ncreated by main.main\n\t/m.go:8 +0x2\n\n\
rax    0xca\n";

const ALL: [&str; 19] = [
    FOLDED,
    PERF,
    JEPROF,
    GOROUTINES,
    HEAP,
    MUTEX,
    SIGQUIT,
    profilers::CPU_PROFILE,
    profilers::HEAP_PROFILE,
    profilers::SPEEDSCOPE,
    profilers::FIREFOX,
    profilers::STACKPROF,
    profilers::SVG,
    profilers::DTRACE,
    profilers::BPFTRACE,
    profilers::BCC,
    profilers::TCMALLOC,
    untidy::NO_TIMES,
    untidy::JOURNAL,
];

fn decode(bytes: impl AsRef<[u8]>) -> Result<Decoded, FileError> {
    file::decode(bytes.as_ref(), &Hints::default())
}

/// `type/unit/kind …`, then each sample as ` | root;+inlined [values] labels`.
fn describe(profile: &Profile) -> String {
    let types = profile.measures().iter();
    let types = types.map(|m| format!("{}/{}/{}", m.name, m.unit, m.kind.as_str()));
    let samples = profile.samples().map(|sample| {
        let frames = sample.stack.iter().map(|id| &profile.frames()[*id]);
        let names = frames.map(|f| format!("{}{}", ["", "+"][usize::from(f.inlined)], f.name()));
        let labels = profile.label_sets()[sample.labels].pairs().iter();
        let labels: String = labels.map(|(name, value)| format!(" {name}={value}")).collect();
        format!(" | {} {:?}{labels}", names.collect::<Vec<_>>().join(";"), sample.values)
    });
    types.collect::<Vec<_>>().join(" ") + &samples.collect::<String>()
}

/// The description ends as expected, or the refusal holds what follows a `!`.
#[track_caller]
fn check(text: &str, expected: &str) {
    match (decode(text).map(|decoded| describe(&decoded.profile)), expected.strip_prefix('!')) {
        (Ok(found), None) if found.ends_with(expected) => {}
        (Err(error), Some(words)) if error.to_string().contains(words) => {}
        (found, _) => panic!("{text}\ngives {found:?}\nand not {expected}"),
    }
}

#[test]
fn folded_stacks() {
    check(FOLDED, "samples/count/delta | main;do work;+sq [3] | main;<[u8; 32] as T>::é [4]");
    check("[unknown];_ZN2DB3GetEi; 2.0\n[no stack] -1\n 5", ";DB::Get(int) [2] |  [-1] |  [5]");
    check("# total 9\n#<Class:A>;worker 1 2\nb 1", "delta | #<Class:A>;worker 1 [2] | b [1]");
    check("a 1\nb 0.5.1", "!line 2 of its folded stacks has the value 0.5.1");
    check("a 1.000", "!has the value 1.000");
    check("a 1,234", "!has the value 1,234");
    check("a 1\n\nb;c", "!line 3 of its folded stacks does not end in a space and a value");
    check("a;b 1 2\na 3 0", "!two values");
    check("a 9223372036854775807\nb 1", "!64-bit");
    check("# HELP up Whether.\nup 1", "!Prometheus");
    check("\nnot found", "!no format known here: line 2");
    check("# nothing\n", "!it is empty");
}

#[test]
fn hints_give_folded_values_their_type() {
    for (name, rate_hz, expected) in [
        (None, Some(100), "cpu/nanoseconds/delta | f [20000000]"),
        (Some("wall"), Some(100), "wall/nanoseconds/delta | f [20000000]"),
        (Some("cpu"), None, "samples/count/delta | f [2]"),
        (Some("alloc_space"), Some(100), "alloc_space/bytes/cumulative | f [2]"),
        (Some("inuse_objects"), None, "inuse_objects/count/gauge | f [2]"),
        (Some("block_delay"), None, "block_delay/nanoseconds/cumulative | f [2]"),
        (Some("exceptions"), Some(100), "exceptions/count/delta | f [2]"),
    ] {
        let hints = Hints { type_name: name.map(str::to_owned), rate_hz, ..Hints::default() };
        assert_eq!(describe(&file::decode(b"f 2", &hints).unwrap().profile), expected);
    }
}

#[test]
fn a_body_that_is_known_to_be_folded_may_be_empty_or_lack_values() {
    let none = Hints::default();
    assert_eq!(describe(&folded::decode(b"", &none).unwrap().profile), "samples/count/delta");
    assert!(describe(&folded::decode(b"f 1 2", &none).unwrap().profile).ends_with("| f 1 [2]"));
    let lines = folded::decode_lines(b"a;b\r\n\nc 7\n", &none).unwrap().profile;
    assert_eq!(describe(&lines), "samples/count/delta | a;b [1] | c 7 [1]");
}

#[test]
fn perf_script() {
    check(
        PERF,
        "cpu/nanoseconds/delta | libc.so.6+0x44a3;DB::Get(int);+inner [1000] thread=my pool 12 \
         | f(int) const [99000] thread=db",
    );
    assert_eq!(decode(PERF).unwrap().binary.unwrap(), "db");
    check(
        "  a 1 1.000000: 7 cycles:P:  ff12 f+0x1 ([kernel.kallsyms])\n  k.c:3\n\
         a 1 1.000001: PERF_RECORD_EXIT(1:1):(0:0)\n\
         a 1 1.000002: 5 task-clock:u:  7f00 [unknown] ([unknown])\n\
         a 1 1.000003: 6 cpu-clock/freq=9/:  12 g (/a)\n\
         a 1 1.000004: sched:sched_switch: 12 ==> b\n\n",
        "cycles/count/delta cpu/nanoseconds/delta cpu-clock/nanoseconds/delta \
         sched:sched_switch/count/delta | f [7, 0, 0, 0] thread=a | 0x7f00 [0, 5, 0, 0] thread=a \
         | g [0, 0, 6, 0] thread=a |  [0, 0, 0, 1] thread=a",
    );
    check(
        "a 1 1.000000: 7 cycles:u: 1 f (/a)\na 1 1.000000: 9 cycles: 1 f (/a)",
        "cycles:u/count/delta cycles/count/delta | f [7, 0] thread=a | f [0, 9] thread=a",
    );
    check("a 1 1.000000: cpu-clock:\n\t1 f (/a)\n", "samples/count/delta | f [1] thread=a");
    check("a 1\n\t1 f\n", "samples/count/delta | f [1] thread=a");
    check(&format!("{PERF}Warning: lost"), "!line 9 of its perf script output is neither");
    check(&PERF[..PERF.len() - 9], "!truncated: the sample at line 6 has no end");
    check(&format!("# time of last sample : 6.000000\n{PERF}"), "!truncated: its header");
}

#[test]
fn jemalloc_dumps() {
    let bare = &JEPROF[JEPROF.find("heap_v2").unwrap()..];
    check(JEPROF, "inuse_space/bytes/gauge | kv+0xfff;leaf [257, 1052677]");
    check(bare, "| kv+0xfff;kv+0x0 [257, 1052677]");
    check(&JEPROF[..JEPROF.find("MAPPED").unwrap()], "!truncated: its stacks do not add up");
    check(&JEPROF.replace("@ 0x1000", "@ x"), "!line 9 of its jemalloc dump is malformed");
    check(&JEPROF.repeat(2), "!a second dump");
    check("--- symbol\n---\n--- profile\n", "!line 3");
    check("heap_v2/1\nt*: 0: 0 [0: 0]\n", "!sampling was off");
    let profile = decode(JEPROF).unwrap().profile;
    assert_eq!(describe(&decode(jemalloc::rebuild(&profile)).unwrap().profile), describe(&profile));
}

#[test]
fn go_pages() {
    check(GOROUTINES, "gauge | main.main;main.wait [3] sql=a \"b\"\\xfe z=é | 0x40 [1]");
    check(&GOROUTINES.replace("total 4", "total 5"), "!truncated: its first line declares 5");
    check(&GOROUTINES.repeat(2), "!line 10 of its Go profile is not a record");
    check("threadcreate profile: total 2\n2 @ 0x0\n#\t0x0\n", "threadcreate/count/delta |  [2]");
    check(
        HEAP,
        "alloc_space/bytes/cumulative inuse_objects/count/gauge inuse_space/bytes/gauge \
         | main.keep [257, 1052677, 257, 1052677] bytes=4096 \
         | main.drop [128, 526338, 0, 0] bytes=4096",
    );
    check(&HEAP[..HEAP.find("0: 0 [1").unwrap()], "!declares 3 sampled allocations");
    check(&MUTEX[..MUTEX.rfind('#').unwrap()], "!truncated: the record at line 4");
    check(
        "--- contention:\ncycles/second=1000\n3 2 @ 0x11\n",
        "block_count/count/cumulative block_delay/nanoseconds/cumulative | 0x10 [2, 3000000]",
    );
}

#[test]
fn mutex_values_are_scaled_once_whichever_go_wrote_them() {
    check(MUTEX, "mutex_delay/nanoseconds/cumulative | main.f;sync.Unlock [30, 2000]");
    check(&MUTEX.replace("4000 30", "400 3"), "[30, 2000]");
    check(&MUTEX.replace("4000 30", "4000 35").replace("sync.", "internal/sync."), "[35, 2000]");
}

#[test]
fn goroutine_dumps() {
    let both = "gauge | main.main [1] state=sleep wait_minutes=2 \
                | main.serve [1] created_by=main.main state=select";
    let again = &SIGQUIT[SIGQUIT.find("goroutine 7").unwrap()..];
    check(SIGQUIT, both);
    check(&format!("{SIGQUIT}-----\n{again}"), both);
    check(&SIGQUIT.repeat(2), "!holds 2 goroutine dumps");
    for end in [" [select", "main.serve", "created", ":8 +0x2"] {
        check(&SIGQUIT[..SIGQUIT.find(end).unwrap()], "!truncated: the goroutine at line 13");
    }
    check(
        "panic: no\n\ngoroutine 1 [running]:\nmain.main()\n\t/m.go:2 +0x1\nexit status 2",
        "| main.main [1] state=running",
    );
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_by_name() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = "main;work 3\n".encode_utf16().flat_map(to_bytes).collect();
        assert!(decode(bytes).unwrap_err().to_string().contains("no byte order mark"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn text_reads_the_same_however_it_was_saved(
        clean in prop::sample::select(&ALL),
        ending in prop::sample::select(&["\n", "\r\n", "\r", " \n", "\n\n", "\x1b[0;1m\n", "\n# a note 12\n"]),
        mark in prop::sample::select(&["", "\u{feff}", "\u{feff}\n# title\n"]),
        tab in prop::sample::select(&["\t", "    ", "\u{a0}"]),
        (encoding, trim) in (0..3, any::<bool>()),
    ) {
        // JSON and XML have no such comments.
        prop_assume!(!clean.starts_with(['{', '<']) || !(mark.contains('#') || ending.contains('#')));
        let text = format!("{mark}{}", clean.replace('\n', ending).replace('\t', tab));
        let text = if trim { text.trim_end() } else { &text };
        let wide = [0xfeff].into_iter().chain(text.encode_utf16());
        let bytes = match encoding {
            0 => text.as_bytes().to_vec(),
            1 => wide.flat_map(u16::to_le_bytes).collect(),
            _ => wide.flat_map(u16::to_be_bytes).collect(),
        };
        prop_assert_eq!(decode(bytes).map(|d| d.profile), Ok(decode(clean).unwrap().profile));
    }

    #[test]
    fn no_damage_causes_a_panic(
        clean in prop::sample::select(&ALL),
        edits in prop::collection::vec((
            any::<usize>(),
            0..9usize,
            prop_oneof!["[ \n\t#@:;()\\[\\]\"\\\\é.-]{0,3}", "-?[0-9]{1,20}", ".{0,2}"],
        ), 1..5),
    ) {
        let mut bytes = clean.as_bytes().to_vec();
        for (at, length, new) in edits {
            let at = at % bytes.len();
            bytes.splice(at..(at + length).min(bytes.len()), new.into_bytes());
        }
        let _ = (decode(&bytes), folded::decode_lines(&bytes, &Hints::default()));
    }

    #[test]
    fn a_cut_never_lowers_a_declared_total(
        clean in prop::sample::select(&[JEPROF, GOROUTINES, HEAP]),
        length in any::<usize>(),
    ) {
        // A part of the first line can be a folded stack.
        let start = clean.find('\n').unwrap();
        if let Ok(cut) = decode(&clean[..start + length % (clean.len() - start)]) {
            prop_assert_eq!(cut.profile.total(0), decode(clean).unwrap().profile.total(0));
        }
    }
}
