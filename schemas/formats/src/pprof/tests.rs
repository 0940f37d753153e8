//! Files as real profilers write them, and faults that other tools have shipped.

use std::io::Write;

use flamelake_model::{LabelValue, Profile, Source, UnixNanos};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::*;
use crate::{Counters, Decoded, Hints, Submission, file};

/// Writes pprof by hand, so that the decoder is not only tested against our own encoder.
struct File(proto::Profile);

impl File {
    /// `types` is like `samples/count cpu/nanoseconds`.
    fn new(types: &str) -> Self {
        let mut file = Self(proto::Profile { string_table: vec![vec![]], ..Default::default() });
        file.0.sample_type = types.split(' ').map(|text| file.value_type(text)).collect();
        file
    }

    fn text(&mut self, text: impl AsRef<[u8]>) -> i64 {
        self.0.string_table.push(text.as_ref().to_vec());
        self.0.string_table.len() as i64 - 1
    }

    fn value_type(&mut self, text: &str) -> proto::ValueType {
        let (name, unit) = text.split_once('/').unwrap();
        proto::ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn period(mut self, period_type: &str, period: i64) -> Self {
        (self.0.period_type, self.0.period) = (Some(self.value_type(period_type)), period);
        self
    }

    fn lasting(mut self, seconds: i64) -> Self {
        self.0.duration_nanos = seconds * 1_000_000_000;
        self
    }

    /// The stack is root first, with `|` between locations and `+` before an inlined function.
    fn sample(mut self, stack: &str, values: &[i64]) -> Self {
        let mut location_id = Vec::new();
        for names in stack.split('|').rev().filter(|names| !names.is_empty()) {
            let line = names.split('+').rev().map(|name| {
                let (id, name) = (self.0.function.len() as u64 + 1, self.text(name));
                self.0.function.push(proto::Function { id, name, ..Default::default() });
                proto::Line { function_id: id, line: 10 }
            });
            let line = line.collect();
            let id = self.0.location.len() as u64 + 1;
            self.0.location.push(proto::Location { id, line, ..Default::default() });
            location_id.push(id);
        }
        self.0.sample.push(proto::Sample { location_id, value: values.to_vec(), label: vec![] });
        self
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    fn read(&self) -> Profile {
        file::decode(&self.bytes(), &Hints::default()).unwrap().profile
    }

    /// Each measure as `type/unit/kind=total`.
    fn types(&self, hints: &Hints) -> String {
        let profile = file::decode(&self.bytes(), hints).unwrap().profile;
        let measures = profile.measures().iter().enumerate().map(|(at, m)| {
            format!("{}/{}/{}={}", m.name, m.unit, m.kind.as_str(), profile.total(at))
        });
        measures.collect::<Vec<_>>().join(" ")
    }
}

fn stacks(profile: &Profile) -> Vec<String> {
    let stack = |sample: flamelake_model::profile::Sample<'_>| {
        let frames = sample.stack.iter().map(|id| &profile.frames()[*id]);
        let text: String =
            frames.map(|f| format!("{}{}", if f.inlined { '+' } else { '|' }, f.name())).collect();
        format!("{} {}", text.trim_start_matches('|'), sample.values[0])
    };
    profile.samples().map(stack).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(bytes).unwrap();
    zipped.finish().unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    file::decode(bytes, &Hints::default()).unwrap_err().to_string()
}

fn cpu() -> File {
    File::new("cpu/nanoseconds")
}

const GO_HEAP: &str = "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes";

#[test]
fn ticks_with_a_period_become_time_and_their_count_is_dropped() {
    let none = Hints::default();
    let go = File::new("samples/count cpu/nanoseconds").sample("f", &[3, 30]);
    assert_eq!(go.types(&none), "cpu/nanoseconds/delta=30");
    let ebpf = File::new("samples/count").period("cpu/milliseconds", 2).sample("f", &[3]);
    assert_eq!(ebpf.types(&none), "cpu/nanoseconds/delta=6000000");
    let fgprof = File::new("samples/count time/nanoseconds").period("wallclock/nanoseconds", 5);
    assert_eq!(fgprof.sample("f", &[3, 15]).types(&none), "wall/nanoseconds/delta=15");
    let node = File::new("sample/count wall/microseconds").sample("f", &[3, 7]);
    assert_eq!(node.types(&none), "wall/nanoseconds/delta=7000");
}

#[test]
fn ticks_without_a_period_are_not_time_until_a_rate_is_given() {
    let file = File::new("cpu/count").sample("f", &[3]);
    let hints =
        |name: &str, rate_hz| Hints { type_name: Some(name.into()), rate_hz, ..Hints::default() };
    assert_eq!(file.types(&Hints::default()), "samples/count/delta=3");
    assert_eq!(file.types(&hints("cpu", None)), "samples/count/delta=3");
    assert_eq!(file.types(&hints("cpu", Some(100))), "cpu/nanoseconds/delta=30000000");
    assert_eq!(file.types(&hints("faults", None)), "faults/count/delta=3");
}

#[test]
fn other_types_keep_their_name_and_unit() {
    let file = File::new("gpu/milliseconds gpu/watts").sample("f", &[3, 4]);
    assert_eq!(file.types(&Hints::default()), "gpu/milliseconds/delta=3 gpu_2/watts/delta=4");
}

#[test]
fn a_heap_file_holds_counters_and_levels() {
    assert_eq!(
        File::new(GO_HEAP).sample("f", &[1, 2, 3, 4]).types(&Hints::default()),
        "alloc_objects/count/cumulative=1 alloc_space/bytes/cumulative=2 \
         inuse_objects/count/gauge=3 inuse_space/bytes/gauge=4"
    );
    assert_eq!(
        File::new("objects/count space/bytes")
            .lasting(60)
            .sample("f", &[1, 2])
            .types(&Hints::default()),
        "inuse_objects/count/gauge=1 inuse_space/bytes/gauge=2"
    );
}

#[test]
fn a_profile_taken_with_a_duration_holds_changes_not_levels() {
    assert_eq!(
        File::new(GO_HEAP).lasting(30).sample("f", &[1, 5, 0, 0]).types(&Hints::default()),
        "alloc_objects/count/delta=1 alloc_space/bytes/delta=5 \
         inuse_objects/count/delta=0 inuse_space/bytes/delta=0"
    );
    let goroutines = File::new("goroutine/count").lasting(30).sample("f", &[2]);
    assert_eq!(goroutines.types(&Hints::default()), "goroutines/count/delta=2");
}

#[test]
fn a_sender_that_differences_its_counters_is_believed() {
    let hints = Hints { counters: Some(Counters::Delta), ..Hints::default() };
    for seconds in [0, 15] {
        assert_eq!(
            File::new(GO_HEAP).lasting(seconds).sample("f", &[1, 2, 3, 4]).types(&hints),
            "alloc_objects/count/delta=1 alloc_space/bytes/delta=2 \
             inuse_objects/count/gauge=3 inuse_space/bytes/gauge=4"
        );
    }
}

#[test]
fn negative_values_are_kept_as_a_change() {
    let file = File::new("inuse_space/bytes").sample("grew", &[8]).sample("shrank", &[-3]);
    assert_eq!(stacks(&file.read()), ["grew 8", "shrank -3"]);
    assert_eq!(file.types(&Hints::default()), "inuse_space/bytes/delta=5");
}

#[test]
fn block_is_told_from_mutex_by_hint_then_content_then_file_name() {
    for (leaf, hint, file_name, expected) in [
        ("sync.(*Mutex).Unlock", None, "blockstore.pb.gz", "mutex"),
        ("runtime.selectgo", None, "mutex.pb.gz", "block"),
        ("runtime.selectgo", Some("mutex"), "", "mutex"),
        ("sync.(*Mutex).Unlock", Some("block_delay"), "", "block"),
        ("other", None, "Block-01.pb.gz", "block"),
        ("other", None, "", "mutex"),
    ] {
        let hints = Hints {
            type_name: hint.map(Into::into),
            file_name: file_name.into(),
            ..Hints::default()
        };
        let types =
            File::new("contentions/count delay/nanoseconds").sample(leaf, &[1, 9]).types(&hints);
        assert_eq!(
            types,
            format!(
                "{expected}_count/count/cumulative=1 {expected}_delay/nanoseconds/cumulative=9"
            )
        );
    }
}

#[test]
fn inlined_frames_follow_their_caller() {
    let file = cpu().sample("main|outer+middle+inner|leaf", &[3]).sample("main|outer", &[2]);
    assert_eq!(stacks(&file.read()), ["main|outer+middle+inner|leaf 3", "main|outer 2"]);
}

#[test]
fn a_sample_without_a_stack_keeps_its_weight() {
    assert_eq!(stacks(&cpu().sample("", &[4]).read()), [" 4"]);
}

#[test]
fn ids_are_any_numbers() {
    let plain = cpu().sample("main|f+g", &[3]);
    let mut sparse = cpu().sample("main|f+g", &[3]);
    let spread = |id: &mut u64| *id = u64::MAX - *id * 900;
    sparse.0.function.iter_mut().for_each(|function| spread(&mut function.id));
    sparse.0.function.reverse();
    for location in &mut sparse.0.location {
        spread(&mut location.id);
        location.line.iter_mut().for_each(|line| spread(&mut line.function_id));
    }
    sparse.0.sample[0].location_id.iter_mut().for_each(spread);
    assert_eq!(sparse.read(), plain.read());
}

#[test]
fn text_that_is_not_utf8_is_accepted_and_stays_distinct() {
    let mut file = cpu().sample("f", &[1]).sample("f", &[2]);
    for (at, byte) in [0xfe, 0xff].into_iter().enumerate() {
        let label =
            proto::Label { key: file.text("sql"), text: file.text([byte]), ..Default::default() };
        file.0.sample[at].label.push(label);
        file.0.function[at].name = file.text([b'f', byte]);
    }
    let profile = file.read();
    let labels = profile.samples().map(|s| profile.label_sets()[s.labels].text("sql"));
    assert_eq!(labels.collect::<Vec<_>>(), ["\\xfe", "\\xff"]);
    assert_eq!(stacks(&profile), ["f\\xfe 1", "f\\xff 2"]);
}

/// An unnamed location under an inlined pair, with a numeric label and a repeated one.
fn rich() -> File {
    let mut file = cpu().period("cpu/nanoseconds", 10).lasting(10).sample("main+helper|x", &[30]);
    let (filename, build_id) = (file.text("/bin/server"), file.text("ab12"));
    let (memory_start, file_offset) = (0x1000, 0x200);
    let mapping = proto::Mapping {
        id: 9,
        memory_start,
        file_offset,
        filename,
        build_id,
        ..Default::default()
    };
    file.0.mapping.push(mapping);
    file.0.location[0] = proto::Location { id: 1, mapping_id: 9, address: 0x1010, line: vec![] };
    for function in &mut file.0.function {
        (function.start_line, function.filename) = (7, filename);
    }
    let (key, unit) = (file.text("size"), file.text("bytes"));
    file.0.sample[0].label = vec![
        proto::Label { key, num: 64, num_unit: unit, text: 0 },
        proto::Label { key, num: 128, num_unit: 0, text: 0 },
    ];
    file.0.time_nanos = 1_700_000_000_000_000_000;
    file
}

#[test]
fn code_without_a_name_is_shown_by_binary_and_offset() {
    let decoded = file::decode(&rich().bytes(), &Hints::default()).unwrap();
    assert_eq!(stacks(&decoded.profile), ["main+helper|server+0x210 30"]);
    assert_eq!(decoded.binary.unwrap(), "server");
    let number = LabelValue::Number { value: 64, unit: "bytes".into() };
    assert_eq!(decoded.profile.label_sets()[1].pairs()[0], ("size".into(), number));
    assert_eq!(decoded.profile.label_sets()[1].text("size"), "64,128");
}

#[test]
fn a_location_may_name_a_mapping_that_is_not_there() {
    let mut file = rich();
    file.0.mapping.clear();
    assert_eq!(stacks(&file.read()), ["main+helper|0x1010 30"]);
}

#[test]
fn an_export_reads_back_whole() {
    let first = file::decode(&rich().bytes(), &Hints::default()).unwrap();
    let exported = encode(&first.profile, first.start, &["a comment".into()]);
    let second = file::decode(&exported, &Hints::default()).unwrap();
    assert_eq!((second.profile, second.start), (first.profile, first.start));
}

#[test]
fn names_stay_whole() {
    let names = ["f[go.shape.int]", "f[go.shape.struct { a int; b string }]", "<[u8; 32] as T>::g"];
    let file = names.iter().fold(cpu(), |file, name| file.sample(name, &[2]));
    let exported = file::decode(&encode(&file.read(), None, &[]), &Hints::default()).unwrap();
    assert_eq!(stacks(&exported.profile), names.map(|name| format!("{name} 2")));
}

#[test]
fn frames_that_the_file_asks_to_drop_go_with_their_callees() {
    let mut file = cpu()
        .sample("main|malloc(unsigned long)|brk", &[1])
        .sample("main|f+malloc|brk", &[2])
        .sample("malloc|brk", &[3])
        .sample("main|malloc_stats", &[4]);
    (file.0.drop_frames, file.0.keep_frames) = (file.text("malloc.*"), file.text(".*_stats"));
    assert_eq!(stacks(&file.read()), ["main 1", "main|f 2", "malloc|brk 3", "main|malloc_stats 4"]);
}

#[test]
fn every_wrapping_gives_the_same_profile() {
    let plain = rich().bytes();
    let (head, tail) = plain.split_at(20);
    let unknown_fields =
        [&plain[..], &[0xf8, 0x07, 1], &[0xfa, 0x07, 1, 0], &[0xfd, 0x07, 0, 0, 0, 0]];
    for bytes in [
        gzip(&plain),
        gzip(&gzip(&plain)),
        [gzip(head), gzip(tail)].concat(),
        unknown_fields.concat(),
    ] {
        assert_eq!(file::decode(&bytes, &Hints::default()).unwrap().profile, rich().read());
    }
}

#[test]
fn a_file_without_a_time_is_filed_when_it_arrives_and_only_once() {
    let submission = Submission {
        length: None,
        source: Source::Import,
        labels: Default::default(),
        peer: String::new(),
        time: None,
        hints: Hints::default(),
    };
    let at = UnixNanos::from_seconds;
    for time_nanos in [0, 1_700_000_000, -5] {
        let mut file = cpu().sample("f", &[1]);
        file.0.time_nanos = time_nanos;
        let [first, again] = [1_800_000_000, 1_800_009_999]
            .map(|now| submission.to_record(&file.bytes(), at(now)).unwrap().header);
        assert_eq!((first.time, first.time_substituted), (at(1_800_000_000), true));
        assert_eq!(first.id, again.id);
    }
    let early = submission.to_record(&rich().bytes(), at(1_600_000_000));
    assert_eq!(early, Err(flamelake_model::record::AheadOfClock(at(1_700_000_000)).into()));
}

#[test]
fn a_file_cut_anywhere_is_refused_or_loses_no_value() {
    let (plain, zipped) = (rich().bytes(), gzip(&rich().bytes()));
    for length in 2..zipped.len() {
        assert!(refusal(&zipped[..length]).contains("truncated"), "gzip cut at {length}");
    }
    for length in 6..plain.len() {
        // A cut between the last fields leaves a valid file, which no reader can tell.
        match file::decode(&plain[..length], &Hints::default()) {
            Ok(decoded) => assert_eq!(decoded.profile.total(0), 30),
            Err(error) => assert!(error.to_string().contains("truncated"), "{length}: {error}"),
        }
    }
}

#[test]
fn foreign_files_are_named() {
    for (bytes, expected) in [
        (&b""[..], "it is empty"),
        (&gzip(b""), "it is empty"),
        (b"<?xml version=\"1.0\"?><!DOCTYPE svg><svg></svg>", "an SVG image"),
        (b"\n<!DOCTYPE html><html><svg/></html>", "an HTML page"),
        (b"{\"error\": \"no\"}", "JSON"),
        (b"PK\x03\x04\x14\0", "a zip archive"),
        (b"FLR\0\0\x02", "the middle of a JFR chunk"),
        (&[7, 200, 3, 99, 0, 1], "not a pprof profile"),
        (&[rich().bytes(), rich().bytes()].concat(), "several profiles"),
        (&cpu().sample("f", &[1, 2]).bytes(), "values do not match its types"),
        (&File::new("cpu/seconds").sample("f", &[i64::MAX / 2]).bytes(), "64-bit"),
    ] {
        assert!(refusal(bytes).contains(expected), "{}", refusal(bytes));
    }
}

#[test]
fn where_only_pprof_will_do_text_is_named_and_not_read() {
    for (bytes, expected) in [
        (&b"goroutine profile: total 0\n"[..], "without ?debug="),
        (&gzip(b"main;f 12\n"), "but text"),
        (b"heap_v2/1\n", "a jemalloc heap dump"),
        (b"\xff\xfea\0 \x001\0", "UTF-16"),
        (b"<svg></svg>", "an SVG image"),
        (b"<html></html>", "an HTML page"),
    ] {
        let refusal = file::decode_pprof(bytes, &Hints::default()).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_small_file_cannot_claim_unbounded_memory() {
    let mut file = cpu().sample("f", &[1]);
    let name = file.text(vec![b'x'; 1 << 20]);
    file.0.function.extend((2..400).map(|id| proto::Function { id, name, ..Default::default() }));
    assert!(refusal(&file.bytes()).contains("the limit is 268435456 bytes of names and labels"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_damage_is_accepted_can_be_exported(edits in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let mut bytes = rich().bytes();
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        if let Ok(Decoded { profile, .. }) = file::decode(&bytes, &Hints::default()) {
            let again = file::decode(&encode(&profile, None, &[]), &Hints::default()).unwrap();
            prop_assert_eq!(again.profile.total(0), profile.total(0));
        }
    }
}
