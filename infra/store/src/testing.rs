//! Small profiles and trees, for the tests of this crate and of those that build on it.

use std::sync::Arc;
use std::time::Duration;

use flamelake_model::record::{Header, Round};
use flamelake_model::tree::TreeSum;
use flamelake_model::{
    CallTree, Endpoint, Frame, Kind, Measure, NodeId, Origin, ProfileId, Source, Status, TimeRange,
    UnixNanos,
};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

use crate::block::{ProfileRow, RowId, SampleRow, Samples};
use crate::rollup::FunctionTree;
use crate::weighing::RowAddress;
use crate::weighing::processes::Candidate;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub fn window(from: i64, to: i64) -> TimeRange {
    TimeRange::starting(UnixNanos::from_seconds(from), Duration::from_secs(to.abs_diff(from)))
}

/// A profile of ten seconds.
pub fn row(kind: Kind, instance: &str, second: i64, total: i64) -> ProfileRow {
    let origin = Origin { service: "api".into(), instance: instance.into(), labels: [].into() };
    let time = UnixNanos::from_seconds(second);
    ProfileRow {
        header: Header::new(ProfileId(second as u128), origin, time, Source::Push),
        duration: Duration::from_secs(10),
        build_id: None,
        measure: Arc::new(Measure::new("space", "bytes", kind)),
        total,
        truncated_total: 0,
        scale: 1,
        sample_label_names: [].into(),
        commit: None,
    }
}

pub fn lasting(row: ProfileRow, seconds: u64) -> ProfileRow {
    ProfileRow { duration: Duration::from_secs(seconds), ..row }
}

pub fn labelled(mut row: ProfileRow, name: &str, value: &str) -> ProfileRow {
    Arc::make_mut(&mut row.header.origin).labels.insert(name.to_owned(), value.to_owned());
    row
}

pub fn failed(mut row: ProfileRow, reason: &str) -> ProfileRow {
    row.header.status = Status::Failed(reason.to_owned());
    ProfileRow { total: 0, ..lasting(row, 0) }
}

/// Ten seconds of CPU, in a round of a minute.
pub fn scraped(instance: &str, second: i64, total: i64) -> ProfileRow {
    let (mut row, interval) = (row(Kind::Delta, instance, second, total), Duration::from_secs(60));
    row.header.round = Some(Round { start: row.header.time.floor(interval), interval });
    (row.header.source, row.header.endpoint) = (Source::Scrape, Some(Endpoint::Cpu));
    row
}

pub fn captured(instance: &str, second: i64, seconds: u64) -> ProfileRow {
    let mut row = lasting(scraped(instance, second, 1), seconds);
    (row.header.source, row.header.round) = (Source::Capture, None);
    row
}

pub fn candidates(rows: &[ProfileRow]) -> Vec<Candidate<'_>> {
    let candidate =
        |(at, row)| Candidate { address: RowAddress { block: 0, row: at }, row, selected: true };
    RowId::enumerate(rows).map(candidate).collect()
}

/// Each letter of a stack is a function, root first.
pub type Stacks = Vec<(String, i64)>;

/// With one column.
pub fn function_tree(stacks: &Stacks) -> FunctionTree {
    let mut sum = TreeSum::default();
    for (stack, value) in stacks {
        let frames: Vec<_> = stack.chars().map(|name| Frame::named(name.to_string())).collect();
        sum.add_stack(&frames, (*value).into());
    }
    let CallTree { tree, values } = sum.finish();
    let sample = |(node, value)| SampleRow { row: RowId(0), node, labels: 0, value: value as i64 };
    let rows = NodeId::enumerate(values).filter(|(_, value)| *value != 0).map(sample).collect();
    let samples = Samples { rows, label_sets: vec![Default::default()] };
    FunctionTree::of_block(&tree, &[row(Kind::Delta, "a", 0, 0)], &[samples])
}
