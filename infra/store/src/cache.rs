//! Caches of what is made from files, each within a budget of bytes.

use std::hash::Hash;
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

pub type Cache<K, T> = quick_cache::sync::Cache<K, Arc<T>, MemoryBytes>;

/// Each cache's part of all their bytes.
#[derive(Clone, Copy)]
pub(crate) struct CacheSizes {
    pub manifests: u64,
    pub profiles: u64,
    pub file_names: u64,
    pub block_trees: u64,
    pub block_function_trees: u64,
    pub figures: u64,
    pub rollup_trees: u64,
    pub symbols: u64,
}

impl CacheSizes {
    pub fn new(bytes: u64) -> Self {
        let percent = |share: u64| bytes / 100 * share;
        Self {
            manifests: percent(6),
            profiles: percent(26),
            file_names: percent(1),
            block_trees: percent(8),
            block_function_trees: percent(15),
            figures: percent(10),
            rollup_trees: percent(30),
            symbols: percent(4),
        }
    }
}

pub trait Weighed {
    /// Roughly.
    fn memory_bytes(&self) -> usize;
}

#[derive(Clone)]
pub struct MemoryBytes;

impl<K, T: Weighed> Weighter<K, Arc<T>> for MemoryBytes {
    fn weight(&self, _: &K, value: &Arc<T>) -> u64 {
        value.memory_bytes() as u64
    }
}

/// It holds nothing until it is given a capacity.
pub(crate) fn cache<K: Eq + Hash, T: Weighed>() -> Cache<K, T> {
    // One shard, since an entry must fit its shard.
    let options =
        OptionsBuilder::new().shards(1).estimated_items_capacity(1024).weight_capacity(0).build();
    let options = options.expect("both capacities are set");
    Cache::with_options(options, MemoryBytes, Default::default(), DefaultLifecycle::default())
}
