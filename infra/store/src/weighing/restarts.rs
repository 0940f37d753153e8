//! Finds where a process restarted among its imported cumulative readings.

use crate::block::RowId;
use crate::symbols::SymbolSet;
use crate::tables::samples::SampleRequest;
use flamelake_model::Tree;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::processes::Candidate;
use super::terms::CounterRun;
use super::{LoadedBlocks, RowAddress};
use crate::{Store, StoreError};

/// The readings in which some stack is below the reading before. Totals alone would miss a new
/// process that has overtaken the old.
pub async fn find(
    store: &Store,
    loaded: &LoadedBlocks,
    runs: &[CounterRun<'_>],
) -> Result<HashSet<RowAddress>, StoreError> {
    let runs: Vec<_> = runs.iter().map(|run| &run.readings).collect();
    let addresses =
        runs.iter().copied().filter(|run| run.len() > 1).flatten().map(|reading| reading.address);
    let mut readings: HashMap<RowAddress, HashMap<u64, i64>> =
        addresses.map(|address| (address, HashMap::default())).collect();
    let blocks: HashSet<u32> = readings.keys().map(|address| address.block).collect();
    for block in blocks {
        let (meta, profiles) =
            (&loaded.blocks[block as usize], loaded.tables[block as usize].clone());
        let stacks = stack_hashes(&store.blocks.tree(meta, &SymbolSet::default()).await?.tree);
        let rows = RowId::each(0..profiles.rows.len())
            .map(|row| readings.contains_key(&RowAddress { block, row }))
            .collect();
        let mut pieces =
            store.blocks.samples(meta, SampleRequest { profiles, rows, labels: false });
        while let Some(samples) = pieces.try_next().await? {
            for sample in samples.rows {
                let reading = readings.entry(RowAddress { block, row: sample.row }).or_default();
                *reading.entry(stacks[sample.node]).or_default() += sample.value;
            }
        }
    }
    let fell = |pair: &&[Candidate<'_>]| {
        let (before, after) = (&readings[&pair[0].address], &readings[&pair[1].address]);
        before.iter().any(|(stack, value)| after.get(stack).unwrap_or(&0) < value)
    };
    Ok(runs
        .iter()
        .flat_map(|run| run.windows(2))
        .filter(fell)
        .map(|pair| pair[1].address)
        .collect())
}

/// Per node, a hash of its stack that is the same in every block.
fn stack_hashes(tree: &Tree) -> Vec<u64> {
    let frames: Vec<_> =
        tree.frames().iter().map(|frame| frame.counter_key().to_le_bytes()).collect();
    let mut hashes = vec![0; tree.node_count()];
    for node in tree.nodes() {
        let frame = &frames[tree.frame_id(node)];
        hashes[node] = xxh3_64_with_seed(frame, hashes[tree.parent(node)]);
    }
    hashes
}
