//! Small profiles and pieces for this crate's tests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::record::{Header, Round};
use flamelake_model::tree::TreeSum;
use flamelake_model::{
    CallTree, Endpoint, Frame, Kind, Measure, NodeId, Origin, ProfileId, Source, Status, TimeRange,
    UnixNanos,
};
use flamelake_store::block::{ProfileRow, RowId, SampleRow, Samples};
use flamelake_store::rollup::Rollup;
use flamelake_store::rollup::piece::Piece;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::select::RowAddress;
use crate::select::processes::Candidate;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub fn window(from: i64, to: i64) -> TimeRange {
    TimeRange::new(UnixNanos::from_seconds(from), UnixNanos::from_seconds(to)).unwrap()
}

/// A profile of ten seconds.
pub fn row(kind: Kind, instance: &str, second: i64, total: i64) -> ProfileRow {
    let origin = Origin { service: "api".into(), instance: instance.into(), labels: [].into() };
    let time = UnixNanos::from_seconds(second);
    ProfileRow {
        header: Header::new(ProfileId(second as u128), origin, time, Source::Push),
        duration: Duration::from_secs(10),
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

pub fn any_stacks() -> impl Strategy<Value = Stacks> {
    prop::collection::vec(("[a-d]{0,5}", 1..100i64), 1..25)
}

pub fn piece(stacks: &Stacks) -> Piece {
    let mut sum = TreeSum::default();
    for (stack, value) in stacks {
        let frames: Vec<_> = stack.chars().map(|name| Frame::named(name.to_string())).collect();
        sum.add_stack(&frames, (*value).into());
    }
    let CallTree { tree, values } = sum.finish();
    let sample = |(node, value)| SampleRow { row: RowId(0), node, labels: 0, value: value as i64 };
    let rows = NodeId::enumerate(values).filter(|(_, value)| *value != 0).map(sample).collect();
    let samples = Samples { rows, label_sets: vec![Default::default()] };
    let rollup = Rollup::new(&tree, &[row(Kind::Delta, "a", 0, 0)], &[samples]);
    Piece::of_rollup(Arc::new(rollup), &[1], None)
}

/// The total under every start of a stack, added up in the plainest way.
pub fn totals_by_prefix(pieces: &[Stacks]) -> BTreeMap<String, i128> {
    let mut totals = BTreeMap::new();
    for (stack, value) in pieces.iter().flatten() {
        for length in 0..=stack.len() {
            *totals.entry(stack[..length].to_owned()).or_default() += i128::from(*value);
        }
    }
    totals
}
