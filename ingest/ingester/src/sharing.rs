//! Decides which services share their fresh blocks. No IO.
//!
//! Small services fall into a few groups by name, and each group writes one block for a batch. One
//! block for all would cost fewer requests still, but a query would read every service to find one.

use std::collections::BTreeMap;

use flamelake_store::block::{Block, BlockBuilder, BlockMeta, Keep};
use xxhash_rust::xxh3::xxh3_64;

const GROUPS: usize = 8;
/// In one batch. More than this is worth files of its own.
const SMALL_SAMPLES: usize = 20_000;

fn group_of(service: &str) -> u64 {
    xxh3_64(service.as_bytes()) % GROUPS as u64
}

/// The blocks that may be merged have the same. No service has such a name as a group's.
pub(crate) fn merging_name(block: &BlockMeta) -> String {
    let group = || format!("\0{}", block.services().next().map_or(0, group_of));
    block.service.clone().unwrap_or_else(group)
}

/// Each of `blocks` is of one service.
pub(crate) fn share_small(blocks: Vec<Block>) -> Vec<Block> {
    let is_small = |block: &Block| {
        block.sample_count() < SMALL_SAMPLES && Keep::of(&block.profiles[0].header) == Keep::Rolling
    };
    if blocks.iter().filter(|block| is_small(block)).count() <= GROUPS {
        return blocks;
    }
    let (small, mut all): (Vec<Block>, Vec<Block>) = blocks.into_iter().partition(is_small);
    let mut groups = BTreeMap::new();
    for block in small {
        let group = (block.hour, group_of(&block.profiles[0].header.origin.service));
        groups
            .entry(group)
            .or_insert_with(|| BlockBuilder::new(block.hour))
            .add_block(&block, |_| true);
    }
    all.extend(groups.into_values().filter_map(BlockBuilder::finish));
    all
}
