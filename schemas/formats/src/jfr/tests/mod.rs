mod writer;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use self::writer::{START, chunk};
use super::contexts::{Context, ContextEntry, LabelEntry, Snapshot, StringEntry};
use super::*;
use crate::JfrError;

const TICK: &str = "ExecutionSample stackTrace=A.run";
const JDK_CPU: &str = "set ExecutionSample enabled=true period=20~ms";

/// Context 7 is `tenant=acme`, context 8 is `profile_id=00ff`, and string 3 names a span.
fn contexts() -> Vec<u8> {
    let strings = ["tenant", "acme", "GET /", "profile_id", "00ff"].into_iter().zip(1..);
    let context = |(id, name, value)| ContextEntry {
        id,
        context: Context { labels: vec![LabelEntry { name, value }] },
    };
    let snapshot = Snapshot {
        strings: strings.map(|(text, id)| StringEntry { id, text: text.into() }).collect(),
        contexts: [(7, 1, 2), (8, 4, 5)].map(context).into(),
    };
    snapshot.encode_to_vec()
}

/// Each type as `name=total`, or the error.
fn totals(bytes: &[u8], hints: &Hints) -> String {
    let profile = match decode(bytes, Some(&contexts()), hints) {
        Ok(decoded) => decoded.profile,
        Err(error) => return error.to_string(),
    };
    let totals = profile.measures().iter().enumerate();
    totals.map(|(at, m)| format!("{}={}", m.name, profile.total(at))).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(chunks: &[&[&str]], expected: &str) {
    let chunks = chunks.iter().zip(0..).flat_map(|(lines, at)| chunk(at * 2, lines));
    assert_eq!(totals(&chunks.collect::<Vec<_>>(), &Hints::default()), expected);
}

#[test]
fn the_jdks_ticks_are_time_at_the_period_then_in_force() {
    check(&[&[TICK, JDK_CPU, TICK]], "cpu=40000000");
    check(
        &[&[JDK_CPU, TICK], &[TICK], &["set ExecutionSample period=1~s", TICK]],
        "cpu=1040000000",
    );
    let faster = "ActiveSetting startTime=50 id=ExecutionSample name=period value=1~ms";
    check(&[&[faster, JDK_CPU, TICK, "ExecutionSample startTime=60"]], "cpu=21000000");
    check(&[&["set ExecutionSample period=100~us", TICK]], "cpu=1000000");
    check(&[&[JDK_CPU, "NativeMethodSample"]], "cpu=0 native_samples=1");
}

#[test]
fn cpu_time_samples_replace_ticks_and_what_is_left_out_is_named() {
    let samples = [
        "CPUTimeSample samplingPeriod=10",
        "CPUTimeSample samplingPeriod=30",
        "CPUTimeSamplesLost lostSamples=2",
    ];
    let waited = totals(&chunk(0, &["ThreadPark duration=60"]), &Hints::default());
    let sixty_ticks = waited.split([' ', '=']).nth(1).unwrap();
    check(&[&[&[JDK_CPU, TICK], &samples[..]].concat()], &format!("cpu={sixty_ticks}"));
    check(
        &[&["set Malloc nativemem=100", "Malloc size=8", "Malloc size=300"]],
        "native_alloc_space=400",
    );
    let decoded =
        decode(&chunk(0, &[TICK, "ThreadSleep duration=1"]), None, &Hints::default()).unwrap();
    assert_eq!(decoded.notes, ["These events are not read: jdk.ThreadSleep."]);
}

#[test]
fn a_rate_is_used_only_where_the_recording_has_no_period() {
    let hints = Hints { rate_hz: Some(100), ..Hints::default() };
    check(&[&[TICK]], "samples=1");
    assert_eq!(totals(&chunk(0, &[TICK]), &hints), "cpu=10000000");
    assert_eq!(totals(&chunk(0, &[JDK_CPU, TICK]), &hints), "cpu=20000000");
    let misses = ["set ActiveRecording event=cache-misses", "set ExecutionSample interval=9", TICK];
    assert_eq!(totals(&chunk(0, &misses), &hints), "samples=1");
}

#[test]
fn async_profilers_ticks_belong_to_the_clock_that_took_them() {
    let (itimer, wall) = ("set ActiveRecording event=itimer", "set ActiveRecording event=wall");
    let (five, default) = ("set ExecutionSample interval=5", "set ExecutionSample interval=0");
    let asleep = "ExecutionSample state=STATE_SLEEPING";
    check(&[&[itimer, five, TICK], &[TICK]], "cpu=10");
    check(&[&[itimer, default, TICK]], "cpu=10000000");
    check(&[&[wall, default, asleep]], "wall=50000000");
    check(&[&[wall, five, "WallClockSample samples=3"]], "wall=15");
    let both = "set ExecutionSample interval=5 wall=100";
    check(&[&[itimer, both, "ExecutionSample state=STATE_DEFAULT", asleep]], "cpu=5 wall=100");
}

#[test]
fn allocations_count_once_and_only_while_recording() {
    let sample = |at, thread, weight| {
        format!("AllocationSample startTime={at} eventThread={thread} weight={weight}")
    };
    let (first, second) = (&*sample(1, "old", 9000), &*sample(2, "old", 30));
    check(&[&[second, first], &[&sample(3, "old", 4)]], "alloc_space=34");
    check(&[&["ThreadStart thread=old", first, second]], "alloc_space=9030");
    check(&[&[&sample(1, "virtual-1", 8)]], "alloc_space=8");
    let (inside, outside) =
        ("InNewTLAB allocationSize=10 tlabSize=500", "OutsideTLAB allocationSize=70");
    check(&[&[first, second, inside, outside]], "alloc_space=570 alloc_objects=51");
    check(&[&[first, second, outside], &[inside]], "alloc_space=530");
}

#[test]
fn async_profilers_samples_are_scaled_by_their_chance() {
    let every = "set InNewTLAB alloc=1000";
    let taken = |size: i32, taken| format!("InNewTLAB allocationSize={size} tlabSize={taken}");
    check(&[&[every, &taken(10, 1000)]], "alloc_space=1005 alloc_objects=101");
    check(&[&[every, &taken(1000, 1000)]], "alloc_space=1582 alloc_objects=2");
    check(&[&[every, &taken(10, 200)]], "alloc_space=1000 alloc_objects=100");
    let (lock, wait) = ("set MonitorEnter lock=10000", "MonitorEnter duration=2");
    check(&[&["set ActiveRecording version=4.0", lock, wait]], "mutex_delay=10000 mutex_count=5");
    check(&[&["set ActiveRecording version=3.0", lock, wait]], "mutex_delay=2000 mutex_count=1");
}

#[test]
fn waits_are_nanoseconds_and_a_quiet_type_is_zero() {
    let lines =
        ["set MonitorEnter enabled=true", "ThreadPark duration=7", "ThreadPark duration=-1"];
    check(&[&lines], "mutex_delay=0 mutex_count=0 block_delay=7000 block_count=2");
}

#[test]
fn live_objects_are_the_last_snapshot() {
    let chunks = [8, 24].map(|size| chunk(size, &[&format!("LiveObject allocationSize={size}")]));
    assert_eq!(totals(&chunks.concat(), &Hints::default()), "inuse_space=24 inuse_objects=1");
    let profile = decode(&chunks[0], None, &Hints::default()).unwrap().profile;
    assert!(profile.measures().iter().all(|measure| measure.kind == flamelake_model::Kind::Gauge));
}

#[test]
fn time_comes_from_the_chunks_without_gaps_or_repeats() {
    let early = chunk(0, &[JDK_CPU, TICK, "JVMInformation javaArguments=/opt/shop.jar~--port~1"]);
    let bytes = [chunk(60, &[JDK_CPU, TICK]), early.clone(), early].concat();
    let Decoded { profile, start, binary, .. } = decode(&bytes, None, &Hints::default()).unwrap();
    assert_eq!((start, profile.duration.as_secs()), (Some(UnixNanos(START)), 4));
    assert_eq!((profile.total(0), profile.samples().len()), (40_000_000, 1));
    assert_eq!((profile.measures()[0].period, binary.as_deref()), (20_000_000, Some("shop.jar")));
}

#[test]
fn stacks_and_labels_are_kept() {
    for (line, expected) in [
        ("ExecutionSample stackTrace=a/B.run:7;+a/B.né:9", "a.B.run:7 +a.B.né:9"),
        ("ExecutionSample stackTrace=...;B.f;libc.so.read", "[callers cut]:0 B.f:0 read:0"),
        ("ExecutionSample sampledThread=main contextId=7", "tenant=acme thread=main"),
        ("ExecutionSample spanId=-2 spanName=3", "span_id=fffffffffffffffe span_name=GET /"),
        ("ExecutionSample traceIdLo=10 contextId=9", "trace_id=0000000000000000000000000000000a"),
        ("ExecutionSample contextId=8", "span_id=00ff"),
        ("InNewTLAB tlabSize=1 objectClass=[[La/B;", "class=a.B[][]"),
    ] {
        let decoded = decode(&chunk(0, &[line]), Some(&contexts()), &Hints::default());
        let profile = decoded.unwrap().profile;
        let sample = profile.samples().next().unwrap();
        let frames = sample.stack.iter().map(|id| &profile.frames()[*id]);
        let frames = frames.map(|f| format!("{}{}:{}", &"+"[..f.inlined.into()], f.name(), f.line));
        let labels = profile.label_sets()[sample.labels].pairs().iter();
        let parts: Vec<_> = frames.chain(labels.map(|(k, v)| format!("{k}={v}"))).collect();
        assert_eq!(parts.join(" "), expected);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let good = chunk(0, &[TICK]);
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, expected) in [
        (b"PK".to_vec(), "not a Java Flight Recorder file"),
        (with(4, &[0, 1]), "version 1 of"),
        (with(16, &[0; 8]), "never finished"),
        (with(56, &[0; 8]), "header is impossible"),
        ([&good[..], b"junk"].concat(), "followed by something else"),
        (chunk(0, &["ActiveRecording"]), "without CPU"),
        (chunk(0, &["OutsideTLAB allocationSize=-1"]), "missing or negative"),
        (chunk(0, &["ThreadPark duration=9000000000000000"]), "block_delay values are too large"),
        (chunk(0, &["class Loop a:Loop", "class E a:*Loop", "E a=x"]), "16 levels of nesting"),
        (chunk(0, &["class Void", "class E a:*Void", "E a=x"]), "a type without fields"),
    ] {
        let error = totals(&bytes, &Hints::default());
        assert!(error.contains(expected), "{expected}: {error}");
    }
    let error = decode(&good, Some(&[10, 9]), &Hints::default()).unwrap_err();
    assert!(error.to_string().starts_with("its labels part is damaged"));
}

#[test]
fn a_small_file_cannot_claim_unbounded_memory() {
    let text = "x".repeat(8 << 20);
    let snapshot = Snapshot { contexts: vec![], strings: vec![StringEntry { id: 1, text }] };
    let lines = (1..40).map(|span| format!("ExecutionSample spanId={span} spanName=1"));
    let lines: Vec<_> = lines.collect();
    let bytes = chunk(0, &lines.iter().map(String::as_str).collect::<Vec<_>>());
    let error = decode(&bytes, Some(&snapshot.encode_to_vec()), &Hints::default()).unwrap_err();
    assert!(error.to_string().ends_with("268435456 bytes of names and labels"), "{error}");
}

fn rich() -> Vec<u8> {
    let tick = "ExecutionSample sampledThread=t stackTrace=...;a/B.f:1;+a/B.g:2 contextId=7";
    let inside = "InNewTLAB objectClass=[B allocationSize=10 tlabSize=500";
    chunk(0, &[JDK_CPU, "set InNewTLAB alloc=500", tick, inside, "MonitorEnter duration=3"])
}

#[test]
fn a_chunk_cut_anywhere_is_refused() {
    let bytes = rich();
    for length in MAGIC.len()..bytes.len() {
        let error = decode(&bytes[..length], None, &Hints::default()).unwrap_err();
        assert_eq!(error, JfrError::Truncated);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_never_panics_or_yields_more_than_the_file_holds(
        edits in prop::collection::vec(any::<(usize, u8, bool)>(), 1..4),
        label_edit in any::<(usize, u8)>(),
    ) {
        let (mut bytes, mut labels) = (rich(), contexts());
        let length = bytes.len();
        for (at, byte, near_end) in edits {
            // Most of the file describes types; the events and pools are at its end.
            bytes[length - 1 - at % if near_end { 300 } else { length }] = byte;
        }
        let at = label_edit.0 % (4 * labels.len());
        labels.iter_mut().skip(at).take(1).for_each(|byte| *byte = label_edit.1);
        if let Ok(Decoded { profile, .. }) = decode(&bytes, Some(&labels), &Hints::default()) {
            prop_assert!(profile.samples().len() + profile.frames().len() < length);
            prop_assert!(profile.samples().all(|sample| sample.values.iter().all(|v| *v >= 0)));
        }
    }
}
