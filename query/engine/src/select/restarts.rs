//! Finds where a process restarted among its imported cumulative readings.

use flamelake_schemas::Tree;
use flamelake_store::tables::samples::Wanted;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::terms::Candidate;
use super::{Loaded, Place};
use crate::{QueryError, Scope};

/// The readings in which some stack is below the reading before. Totals alone would miss a new
/// process that has overtaken the old.
pub async fn find(
    scope: &Scope,
    loaded: &Loaded,
    runs: &[Vec<Candidate<'_>>],
) -> Result<HashSet<Place>, QueryError> {
    let places = runs.iter().filter(|run| run.len() > 1).flatten().map(|reading| reading.place);
    let mut readings: HashMap<Place, HashMap<u64, i64>> =
        places.map(|place| (place, HashMap::default())).collect();
    let blocks: HashSet<u32> = readings.keys().map(|place| place.block).collect();
    for block in blocks {
        let (meta, profiles) =
            (&loaded.blocks[block as usize], loaded.tables[block as usize].clone());
        let stacks = stack_hashes(&*scope.store.blocks.tree(meta).await?);
        let rows = (0..profiles.rows.len() as u32)
            .map(|row| readings.contains_key(&Place { block, row }))
            .collect();
        let mut pieces = scope.store.blocks.samples(meta, Wanted { profiles, rows, labels: false });
        while let Some(samples) = pieces.try_next().await? {
            for sample in samples.rows {
                let reading = readings.entry(Place { block, row: sample.row }).or_default();
                *reading.entry(stacks[sample.node as usize]).or_default() += sample.value;
            }
        }
    }
    let fell = |pair: &&[Candidate<'_>]| {
        let (before, after) = (&readings[&pair[0].place], &readings[&pair[1].place]);
        before.iter().any(|(stack, value)| after.get(stack).unwrap_or(&0) < value)
    };
    Ok(runs.iter().flat_map(|run| run.windows(2)).filter(fell).map(|pair| pair[1].place).collect())
}

/// Per node, a hash of its stack that is the same in every block.
fn stack_hashes(tree: &Tree) -> Vec<u64> {
    let frames: Vec<_> =
        tree.frames().iter().map(|frame| frame.counter_key().to_le_bytes()).collect();
    let mut hashes = vec![0; tree.node_count()];
    for node in tree.nodes() {
        let frame = &frames[tree.frame_id(node) as usize];
        hashes[node as usize] = xxh3_64_with_seed(frame, hashes[tree.parent(node) as usize]);
    }
    hashes
}
