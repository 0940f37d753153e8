//! A task's profiles as files: the target's own bytes where they were kept, or else rebuilt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::tasks::{Task, TaskFile};
use flamelake_formats::pprof;
use flamelake_model::fleet::TargetId;
use flamelake_model::profile::ProfileError;
use flamelake_model::record::Original;
use flamelake_model::{
    Endpoint, Hour, Kind, Measure, NodeId, Profile, ProfileBuilder, ProfileId, SampleLabels, Tree,
    UnixNanos, measure,
};
use flamelake_store::block::{BlockMeta, ProfileRow, RowId, Samples};
use flamelake_store::blocking;
use flamelake_store::tables::profiles::Profiles;
use flamelake_store::tables::samples;
use futures::TryStreamExt;

use flamelake_model::TimeRange;
use flamelake_store::catalog::Reach;

use crate::Snapshot;

/// One stored profile, or one unusable reply. They sort by where they are stored.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileRequest {
    service: String,
    hour: Hour,
    pub target: TargetId,
    pub time: UnixNanos,
    pub kind: Endpoint,
    pub id: ProfileId,
    /// The round's start, which names ng-monitoring's files.
    pub round: Option<UnixNanos>,
    /// It holds counters' increases, not what one reply gives by itself.
    pub is_increase: bool,
}

impl FileRequest {
    /// The main one first.
    pub fn of(task: &Task) -> Vec<Self> {
        let wanted = |file: &TaskFile| Self {
            service: task.target.service.clone(),
            hour: file.time.hour(),
            target: task.target.clone(),
            time: file.time,
            kind: task.kind,
            id: file.id,
            round: file.round,
            is_increase: file.is_increase,
        };
        task.files.iter().map(wanted).collect()
    }

    /// Whether it is a heap's increase, which Go calls `allocs`.
    pub fn is_allocs(&self) -> bool {
        self.kind == Endpoint::Heap && self.is_increase
    }

    fn file_name(&self, extension: &str) -> String {
        let what = if self.is_allocs() { "allocs" } else { self.kind.as_str() };
        self.target.file_name(what, self.time, extension)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Rebuilt only if no original is kept.
    Original,
    Rebuilt,
}

#[derive(Debug)]
pub struct File {
    pub wanted: FileRequest,
    pub originals: Vec<Original>,
    /// Set if there is no original, unless the attempt failed.
    pub profile: Option<Profile>,
}

impl File {
    /// The originals, or the profile as pprof.
    pub fn into_named(self) -> Vec<Original> {
        let comments = [format!("{}, rebuilt from Flamelake's store", self.wanted.target)];
        let rebuilt = self.profile.map(with_go_names).map(|profile| Original {
            name: self.wanted.file_name("pb.gz"),
            bytes: pprof::encode(&profile, Some(self.wanted.time), &comments),
        });
        self.originals.into_iter().chain(rebuilt).collect()
    }
}

/// So that `go tool pprof -sample_index=delay` works as it does on the target's own reply.
fn with_go_names(profile: Profile) -> Profile {
    let renamed = |own: &Measure| {
        let name = match own.name.as_str() {
            measure::MUTEX_COUNT | measure::BLOCK_COUNT => "contentions",
            measure::MUTEX_DELAY | measure::BLOCK_DELAY => "delay",
            measure::GOROUTINES => "goroutine",
            other => other,
        };
        Measure { name: name.to_owned(), ..own.clone() }
    };
    let measures = profile.measures().iter().map(renamed).collect();
    let same = profile.project(measures, |_, sample, values| values.copy_from_slice(sample.values));
    same.unwrap_or(profile)
}

pub async fn read(
    snapshot: &Snapshot,
    wanted: &[FileRequest],
    form: Form,
) -> Result<Vec<File>, QueryError> {
    let may_hold = |block: &&Arc<BlockMeta>| {
        let span = block.oldest..=block.newest;
        wanted.iter().any(|one| block.has_service(&one.service) && span.contains(&one.time))
    };
    let mut missing: BTreeMap<ProfileId, &FileRequest> =
        wanted.iter().map(|one| (one.id, one)).collect();
    let mut files = Vec::new();
    let days = BTreeSet::from_iter(wanted.iter().map(|one| TimeRange::day_of(one.time)));
    let listing = snapshot.open(&days.into_iter().fold(Reach::default(), Reach::and)).await?;
    for block in listing.blocks().filter(may_hold) {
        let table = snapshot.store.blocks.profiles(block).await?;
        let mut rows: BTreeMap<ProfileId, Vec<RowId>> = BTreeMap::new();
        for (at, row) in RowId::enumerate(&table.rows) {
            // A failure that a success has superseded has the same id, and another time.
            if missing.get(&row.header.id).is_some_and(|one| one.time == row.header.time) {
                rows.entry(row.header.id).or_default().push(at);
            }
        }
        if rows.is_empty() {
            continue;
        }
        let mut originals: BTreeMap<ProfileId, Vec<Original>> = BTreeMap::new();
        if form == Form::Original {
            for (id, original) in snapshot.store.blocks.originals(block).await? {
                originals.entry(id).or_default().extend(rows.contains_key(&id).then_some(original));
            }
        }
        let ids: Vec<ProfileId> = rows.keys().copied().collect();
        rows.retain(|id, rows| {
            originals.get(id).is_none_or(Vec::is_empty) && table.rows[rows[0]].header.status.is_ok()
        });
        let mut profiles = rebuild(snapshot, block, table, rows).await?;
        files.extend(ids.iter().filter_map(|id| {
            let (originals, profile) =
                (originals.remove(id).unwrap_or_default(), profiles.remove(id));
            Some(File { wanted: missing.remove(id)?.clone(), originals, profile })
        }));
    }
    match missing.values().next() {
        None => Ok(files),
        Some(one) => Err(QueryError::NotFound(format!(
            "the {} profile of {} at {} has just been deleted",
            one.kind, one.target, one.time
        ))),
    }
}

async fn rebuild(
    snapshot: &Snapshot,
    block: &BlockMeta,
    table: Arc<Profiles>,
    rows: BTreeMap<ProfileId, Vec<RowId>>,
) -> Result<BTreeMap<ProfileId, Profile>, QueryError> {
    if rows.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut flags = vec![false; table.rows.len()];
    rows.values().flatten().for_each(|row| flags[*row] = true);
    let wanted =
        samples::SampleRequest { profiles: table.clone(), rows: flags.into(), labels: true };
    let mut pieces: Vec<Samples> =
        snapshot.store.blocks.samples(block, wanted).try_collect().await?;
    let named = snapshot.tree(block).await?;
    let build = move || {
        pieces.iter_mut().for_each(|piece| named.renumber(piece));
        let mut by_row: BTreeMap<RowId, Vec<_>> = BTreeMap::new();
        for piece in &pieces {
            for sample in &piece.rows {
                let labels = &piece.label_sets[sample.labels as usize];
                by_row.entry(sample.row).or_default().push((sample.node, labels, sample.value));
            }
        }
        let one = |(id, rows): (ProfileId, Vec<RowId>)| {
            let columns =
                rows.iter().map(|at| (&table.rows[*at], by_row.remove(at).unwrap_or_default()));
            Ok((id, profile(&named.tree, columns.collect())?))
        };
        rows.into_iter().map(one).collect::<Result<_, ProfileError>>()
    };
    blocking(build).await.map_err(|error| QueryError::Internal(error.to_string()))
}

type Column<'a> = (&'a ProfileRow, Vec<(NodeId, &'a SampleLabels, i64)>);

/// No IO.
fn profile(tree: &Tree, mut columns: Vec<Column<'_>>) -> Result<Profile, ProfileError> {
    // pprof opens on the last column.
    columns.sort_by_key(|(row, _)| row.measure.unit != measure::COUNT);
    let mut samples: BTreeMap<(NodeId, &SampleLabels), Vec<i64>> = BTreeMap::new();
    for (at, (_, values)) in columns.iter().enumerate() {
        for (node, labels, value) in values {
            samples.entry((*node, labels)).or_insert_with(|| vec![0; columns.len()])[at] += value;
        }
    }
    let measures = columns.iter().map(|(row, _)| Measure::clone(&row.measure)).collect();
    let is_delta = |(row, _): &&Column<'_>| row.measure.kind == Kind::Delta;
    let duration = columns.iter().find(is_delta).map(|(row, _)| row.duration).unwrap_or_default();
    let mut builder = ProfileBuilder::new(measures, duration)?;
    let (mut frames, mut stack) = (foldhash::HashMap::default(), Vec::new());
    for ((node, labels), values) in samples {
        stack.clear();
        for node in tree.ancestry(node) {
            stack.push(match frames.get(&tree.frame_id(node)) {
                Some(id) => *id,
                None => {
                    let id = builder.add_frame(tree.frame(node).clone())?;
                    *frames.entry(tree.frame_id(node)).or_insert(id)
                }
            });
        }
        stack.reverse();
        let labels = builder.add_labels(labels.clone())?;
        builder.add_sample(&stack, labels, &values)?;
    }
    builder.finish()
}
