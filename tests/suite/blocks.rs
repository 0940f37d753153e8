//! An answer depends on the profiles alone: not on how they were split into blocks, nor on merging
//! or sealing.

use std::collections::BTreeMap;

use flamelake_ingester::{Deletion, Sealing};
use flamelake_model::record::Original;
use flamelake_model::{
    Kind, LabelValue, Measure, ProfileBuilder, Record, SampleLabels, Source, Status, TimeRange,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::lake::{Lake, Sketch, at, cpu};

const TYPES: [(&str, Kind); 3] =
    [("cpu", Kind::Delta), ("inuse_space", Kind::Gauge), ("alloc_space", Kind::Cumulative)];
const SPAN: i64 = 2 * 3600 + 600;

#[derive(Debug, Clone)]
enum After {
    Nothing,
    Commit,
    /// Commits, and then sends an earlier record again.
    Resend(usize),
    Maintain(Sealing),
}

/// Few names, times near the hour's edge and round values, so that things collide.
fn any_sketch() -> impl Strategy<Value = Sketch> {
    let frame = ("[a-d]", 1..3).prop_map(|(name, line)| format!("{name}:{line}"));
    let sample = (prop::collection::vec(frame, 0..5), 1i64..9, "( thread=[xy])?( span_id=[12])?");
    let second = prop_oneof![0..SPAN, 3400i64..3800, (0i64..4).prop_map(|n| 3540 + 30 * n)];
    let labels = "service=(api|api|db|s[a-p]) instance=[ab] version=[12]";
    (0..3usize, labels, second, prop::collection::vec(sample, 0..6), any::<bool>()).prop_map(
        |(of, labels, second, samples, ticks)| {
            let scale = if ticks { 10 } else { 1 };
            let lines = samples.iter().map(|(stack, value, labels)| {
                format!("{} {}{labels}", stack.join(";"), value * scale)
            });
            let sketch = Sketch::new(
                TYPES[of].0,
                TYPES[of].1,
                &labels,
                second,
                &lines.collect::<Vec<_>>().join(", "),
            );
            Sketch { measure: Measure { period: 10, ..sketch.measure }, ..sketch }
        },
    )
}

fn any_step() -> impl Strategy<Value = After> {
    prop_oneof![
        4 => Just(After::Nothing),
        8 => Just(After::Commit),
        2 => any::<usize>().prop_map(After::Resend),
        1 => Just(After::Maintain(Sealing::QuietHours)),
        1 => Just(After::Maintain(Sealing::Everything)),
    ]
}

fn any_query() -> impl Strategy<Value = String> {
    let rest = "(&select=(service=api|instance=a|version!=1|thread=x|service=api,thread!=y))?\
                (&focus=[ab])?(&ignore=c)?(&hide=d)?(&by=line)?(&invert)?(&group_by=(instance|thread|version,thread))?";
    (0..3usize, prop::option::of((0..4000i64, 1..SPAN)), rest).prop_map(|(of, window, rest)| {
        let window = window.map(|(from, length)| format!("&from={from}&to={}", from + length));
        format!("type={}&step=10m{}{rest}", TYPES[of].0, window.unwrap_or_default())
    })
}

async fn answers(lake: &Lake, queries: &[String]) -> Vec<String> {
    lake.set_clock(86_400);
    let mut answers = vec![
        lake.sql("SELECT profile_id, time, labels, stack, line, sample_labels['thread'], span_id, value FROM samples").await,
        lake.sql("SELECT * FROM profiles").await,
    ];
    for table in &mut answers {
        assert!(!table.starts_with("error"), "{table}");
        let mut rows: Vec<&str> = table.lines().collect();
        rows.sort_unstable();
        *table = rows.join("\n");
    }
    for query in queries {
        answers.push(format!("{query}: {:?}", lake.merge(query).await));
        answers.push(format!("{query}: {:?}", lake.series(query).await));
    }
    answers
}

/// CPU by stack, worked out with no part of the product.
fn expected_cpu(sketches: &[Sketch]) -> String {
    let distinct: BTreeMap<_, _> =
        sketches.iter().map(|sketch| (sketch.record().header.id, sketch)).collect();
    let mut sums: BTreeMap<Vec<&str>, i64> = BTreeMap::new();
    let samples =
        distinct.values().filter(|s| s.measure.name == "cpu").flat_map(|s| s.stacks.split(", "));
    for words in samples
        .filter(|sample| !sample.is_empty())
        .map(|sample| sample.split(' ').collect::<Vec<_>>())
    {
        let names = words[0].split(';').filter_map(|frame| Some(frame.split_once(':')?.0));
        *sums.entry(names.collect()).or_default() += words[1].parse::<i64>().unwrap();
    }
    let name =
        |stack: &[&str]| if stack.is_empty() { "[no stack]".into() } else { stack.join(";") };
    sums.iter().map(|(stack, sum)| format!("{} {sum}", name(stack))).collect::<Vec<_>>().join(", ")
}

async fn check(history: Vec<(Sketch, After)>, queries: Vec<String>) {
    let sketches: Vec<Sketch> = history.iter().map(|(sketch, _)| sketch.clone()).collect();
    let whole = Lake::with(sketches.clone()).await;
    assert_eq!(whole.folded("type=cpu").await, expected_cpu(&sketches));
    let expected = answers(&whole, &queries).await;

    let split = Lake::new();
    let mut pending = Vec::new();
    for (at, (sketch, after)) in history.into_iter().enumerate() {
        // The first hour closes along the way, and later data for it is late.
        split.set_clock(3000 + 60 * at as i64);
        pending.push(sketch.record());
        if !matches!(after, After::Nothing) {
            split.add(std::mem::take(&mut pending)).await;
        }
        match after {
            After::Resend(which) => pending.push(sketches[which % (at + 1)].record()),
            After::Maintain(sealing) => split.ingester.maintain(sealing).await.unwrap(),
            After::Nothing | After::Commit => {}
        }
    }
    split.add(pending).await;
    assert_eq!(answers(&split, &queries).await, expected, "as it was split");

    split.ingester.maintain(Sealing::Everything).await.unwrap();
    let status = split.engine.status().await.unwrap();
    assert!(
        status.fresh_blocks == 0 && status.sealed_blocks <= 3 * status.services.len() as u64,
        "one block per service and hour"
    );
    assert_eq!(answers(&split, &queries).await, expected, "once sealed");
    whole.ingester.maintain(Sealing::Everything).await.unwrap();
    assert_eq!(answers(&whole, &queries).await, expected, "once shared blocks are split");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_answer_does_not_depend_on_blocks_or_sealing(
        history in prop::collection::vec((any_sketch(), any_step()), 1..60),
        queries in prop::collection::vec(any_query(), 8),
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(check(history, queries));
    }
}

#[tokio::test]
async fn fresh_blocks_merge_as_they_pile_up() {
    let lake = Lake::new();
    lake.set_clock(600);
    for second in 0..70 {
        lake.add([cpu("instance=a", second, "main 1").record()]).await;
        lake.ingester.maintain(Sealing::QuietHours).await.unwrap();
    }
    let state = lake.listing().await;
    let mut sizes: Vec<_> = state.blocks().map(|block| (block.profiles, block.sealed)).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [vec![(1, false); 6], vec![(64, false)]].concat());
}

#[tokio::test]
async fn small_services_share_a_few_fresh_blocks_and_get_their_own_once_sealed() {
    let lake = Lake::new();
    lake.set_clock(600);
    let of_service = |number: i64, second| {
        let thread = if number == 7 { " thread=x" } else { "" };
        cpu(
            &format!("service=s{number} instance=a"),
            second,
            &format!("main;f{number} {}{thread}", number + 1),
        )
    };
    for second in (0..9).map(|batch| 15 * batch) {
        let batch = Vec::from_iter((0..300).map(|number| of_service(number, second).record()));
        lake.add(batch.clone()).await;
        lake.add(batch).await;
        lake.ingester.maintain(Sealing::QuietHours).await.unwrap();
    }
    let deletion = Deletion { selector: "service=s8".parse().unwrap(), range: TimeRange::ALL };
    lake.ingester.delete(&deletion).await.unwrap();
    let status = lake.engine.status().await.unwrap();
    assert_eq!((status.fresh_blocks, status.sealed_blocks, status.profiles), (2 * 8, 0, 299 * 9));
    assert!(status.services.iter().all(|own| (own.profiles, own.newest) == (9, at(120))));
    assert_eq!(lake.folded("select=service=s41").await, "main;f41 378");
    assert_eq!(lake.folded("select=thread=x").await, "main;f7 72");
    assert_eq!(lake.merge("select=thread=x").await.unwrap().summary.profiles, 9);
    for table in ["value) FROM samples", "self) FROM functions"] {
        assert_eq!(
            lake.sql(&format!("SELECT sum({table} WHERE service IN ('s8', 's9')")).await,
            "90"
        );
    }

    lake.store
        .objects
        .delete_all(lake.store.objects.list("catalog", "").await.unwrap())
        .await
        .unwrap();
    let rebuilt = Lake::on(lake.store.objects.clone());
    rebuilt.store.rebuild_catalog(at(600)).await.unwrap();
    assert_eq!(rebuilt.engine.status().await.unwrap().profiles, 299 * 9);
    rebuilt.maintain_at(86_400).await;
    assert_eq!(rebuilt.engine.status().await.unwrap().sealed_blocks, 299);
    assert_eq!(rebuilt.folded("select=service=s41").await, "main;f41 378");
    assert_eq!(rebuilt.folded("select=thread=x").await, "main;f7 72");
}

#[tokio::test]
async fn large_instances_get_a_file_each_and_small_ones_share() {
    let many: Vec<String> = (0..2500).map(|n| format!("main;f{n} 1")).collect();
    let large = [0, 1800].map(|second| cpu("instance=10.0.0.2:20160", second, &many.join(", ")));
    let lake = Lake::with(
        (0..50).map(|pod| cpu(&format!("instance=pod-{pod}"), pod, "main 1")).chain(large),
    )
    .await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let mut folders = lake.store.objects.list("samples", "").await.unwrap();
    folders.iter_mut().for_each(|path| path.truncate(path.rfind('/').unwrap()));
    folders.sort();
    let hour = "samples/day=2026-01-01/hour=0/service_key=api";
    assert_eq!(
        folders,
        [format!("{hour}/instance_key=10.0.0.2_20160"), format!("{hour}/instance_key=_shared")]
    );
    assert_eq!(lake.folded("select=instance=pod-7").await, "main 1");
}

#[tokio::test]
async fn sealing_keeps_all_that_a_record_holds() {
    let mut builder =
        ProfileBuilder::new(vec![Measure::standard("cpu", Kind::Delta)], Default::default())
            .unwrap();
    let address = flamelake_model::Address {
        base: flamelake_model::AddressBase::Load,
        binary: "/bin/x".into(),
        build_id: "ab".into(),
        offset: u64::MAX,
    };
    let function = flamelake_model::Function {
        name: "f".into(),
        system_name: "_f".into(),
        file: "f.go".into(),
        start_line: 3,
        address: None,
    };
    let frames = [
        flamelake_model::Frame { line: 9, inlined: true, ..flamelake_model::Frame::new(function) },
        flamelake_model::Frame::unnamed(address),
    ];
    let stack = frames.clone().map(|frame| builder.add_frame(frame).unwrap());
    let number = |value, unit: &str| LabelValue::Number { value, unit: unit.into() };
    let labels = SampleLabels::new(vec![
        ("size".into(), number(i64::MIN, "bytes")),
        ("size".into(), number(7, "")),
        ("sql".into(), LabelValue::Text("say \"7\"".into())),
        ("trace_id".into(), LabelValue::Text("ff".into())),
    ]);
    let id = builder.add_labels(labels.clone()).unwrap();
    builder.add_sample(&stack, id, &[-5]).unwrap();
    let original = Original { name: "a.pb".into(), bytes: vec![0, 255] };
    let mut header = cpu("instance=a zone=1", 0, "").scraped(0, 60, Status::Ok).header;
    (header.source, header.restarted, header.time_substituted) = (Source::Import, true, true);
    let record =
        Record { header, profile: builder.finish().unwrap(), originals: vec![original.clone()] };

    let lake = Lake::new();
    lake.add([record.clone()]).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let state = lake.listing().await;
    let block = lake.store.blocks.load(state.blocks().next().unwrap()).await.unwrap();
    assert_eq!((&block.profiles[0].header, block.tree.frames()), (&record.header, &frames[..]));
    assert_eq!(
        (&block.samples[0].label_sets[..], block.samples[0].rows[0].value),
        (&[labels][..], -5)
    );
    assert_eq!(lake.engine.original(record.header.id).await.unwrap(), Some(original));
}
