//! Caches of what is made from files, each within a budget of bytes.

use std::hash::Hash;
use std::sync::Arc;

use flamelake_model::Tree;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

pub type Cache<K, T> = quick_cache::sync::Cache<K, Arc<T>, MemoryBytes>;

pub trait Weighed {
    /// Roughly.
    fn memory_bytes(&self) -> usize;
}

impl Weighed for Tree {
    fn memory_bytes(&self) -> usize {
        self.memory_bytes()
    }
}

#[derive(Clone)]
pub struct MemoryBytes;

impl<K, T: Weighed> Weighter<K, Arc<T>> for MemoryBytes {
    fn weight(&self, _: &K, value: &Arc<T>) -> u64 {
        value.memory_bytes() as u64
    }
}

pub fn cache<K: Eq + Hash, T: Weighed>(bytes: u64) -> Cache<K, T> {
    // One shard, since an entry must fit its shard.
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(1024)
        .weight_capacity(bytes)
        .build();
    let options = options.expect("both capacities are set");
    Cache::with_options(options, MemoryBytes, Default::default(), DefaultLifecycle::default())
}
