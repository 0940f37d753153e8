//! Any profile goes out, and comes back the same.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::measure::{STANDARD_TYPES, is_level};
use flamelake_model::{
    Frame, Kind, LabelValue, Measure, Profile, ProfileBuilder, SampleLabels, UnixNanos,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::decode;
use crate::common::stack_sums::frame_at;
use crate::{pprof, speedscope};

/// speedscope has no place for labels or inlining.
fn sums(profile: &Profile, is_whole: bool) -> BTreeMap<(Vec<Frame>, String), i64> {
    let mut sums = BTreeMap::new();
    for sample in profile.samples() {
        let frames = sample.stack.iter().map(|id| &profile.frames()[*id]);
        let frames = frames.map(|own| Frame {
            inlined: own.inlined && is_whole,
            ..frame_at(own.name(), &own.function.file, own.line)
        });
        let labels = if is_whole {
            format!("{:?}", profile.label_sets()[sample.labels])
        } else {
            String::new()
        };
        *sums.entry((frames.collect(), labels)).or_default() += sample.values[0];
    }
    sums
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn through_pprof_and_speedscope(
        type_name in prop::sample::select(&STANDARD_TYPES),
        samples in prop::collection::vec((
            prop::collection::vec(("[a-c;\" é\\\\]{1,3}", "(/[ab]\\.go)?", 0..3i64, any::<bool>()), 0..5),
            prop::option::of(("[a-b]", "[x,é]{1,2}", prop::option::of(1..9i64))),
            1..1i64 << 40,
        ), 0..20),
    ) {
        let (kind, duration) = if is_level(type_name) { (Kind::Gauge, Duration::ZERO) } else { (Kind::Delta, Duration::from_millis(1500)) };
        let mut builder = ProfileBuilder::new(vec![Measure::standard(type_name, kind)], duration).unwrap();
        for (frames, label, value) in samples {
            let frames = frames.iter().enumerate().map(|(depth, (name, file, line, inlined))| Frame { inlined: *inlined && depth > 0, ..frame_at(name, file, *line) });
            let stack = Vec::from_iter(frames.map(|frame| builder.add_frame(frame).unwrap()));
            let label = label.map(|(name, text, number)| (name, number.map_or(LabelValue::Text(text), |value| LabelValue::Number { value, unit: "bytes".into() })));
            let labels = builder.add_labels(SampleLabels::new(Vec::from_iter(label))).unwrap();
            builder.add_sample(&stack, labels, &[value]).unwrap();
        }
        let (profile, start) = (builder.finish().unwrap(), Some(UnixNanos::from_seconds(1_790_000_000)));
        for (bytes, is_whole) in [(pprof::encode(&profile, start, &[]), true), (speedscope::encode(&profile, start, "t"), false)] {
            let back = decode(bytes).unwrap();
            prop_assert_eq!((back.start, back.profile.duration, back.profile.measures()), (start, duration, profile.measures()));
            prop_assert_eq!(sums(&back.profile, is_whole), sums(&profile, is_whole));
        }
    }
}
