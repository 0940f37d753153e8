//! What each service has in the store, added up, so that it is known without any manifest. No IO.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_model::{TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};

use crate::block::{BlockMeta, Names, Share};
use crate::rollup::RollupMeta;

/// The profiles whose samples are stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampled {
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
    /// For each type with a successful profile, the `newest` of the last block that has one.
    pub newest_of_types: BTreeMap<String, UnixNanos>,
    pub blocks: u64,
    pub profiles: u64,
    pub failures: u64,
    pub samples: u64,
    pub last_commit: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    #[serde(skip)]
    pub names: Names,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Sampled>,
    /// From the first hour that is only left as history to the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<TimeRange>,
}

impl Sampled {
    fn of(share: &Share, blocks: u64, last_commit: u64) -> Self {
        let Share { oldest, newest, profiles, failures, samples, .. } = *share;
        let stored = share.names.types.iter().filter(|(_, has_success)| **has_success);
        let newest_of_types = stored.map(|(name, _)| (name.clone(), newest)).collect();
        Self { oldest, newest, newest_of_types, blocks, profiles, failures, samples, last_commit }
    }
}

impl Holding {
    fn add_sampled(&mut self, more: Sampled) {
        let Some(sum) = &mut self.sampled else {
            self.sampled = Some(more);
            return;
        };
        (sum.oldest, sum.newest) = (sum.oldest.min(more.oldest), sum.newest.max(more.newest));
        for (name, time) in more.newest_of_types {
            let newest = sum.newest_of_types.entry(name).or_insert(time);
            *newest = time.max(*newest);
        }
        sum.blocks += more.blocks;
        sum.profiles += more.profiles;
        sum.failures += more.failures;
        sum.samples += more.samples;
        sum.last_commit = sum.last_commit.max(more.last_commit);
    }

    fn add_history(&mut self, more: &[TimeRange]) {
        self.history = more.iter().copied().chain(self.history).reduce(TimeRange::spanning);
    }
}

/// By service.
pub(super) fn of<'a>(
    blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
    rollups: impl Iterator<Item = &'a Arc<RollupMeta>>,
) -> BTreeMap<String, Holding> {
    let mut all: BTreeMap<String, Holding> = BTreeMap::new();
    for block in blocks {
        let shares = block.shares();
        let weight =
            |share: &Share| u128::from(share.samples + share.profiles + share.failures + 1);
        let whole: u128 = shares.iter().map(weight).sum();
        for (at, share) in shares.iter().enumerate() {
            let own = all.entry(share.service.clone()).or_default();
            own.bytes += (u128::from(block.bytes()) * weight(share) / whole) as u64;
            own.names.add(&share.names);
            // A shared block counts for one of its services, so that the counts add up.
            own.add_sampled(Sampled::of(share, u64::from(at == 0), block.commit.unwrap_or(0)));
        }
    }
    for rollup in rollups {
        let own = all.entry(rollup.service.clone()).or_default();
        own.bytes += rollup.bytes();
        if !rollup.history.is_empty() {
            own.names.add(&Names::new(&rollup.types, &rollup.labels, &rollup.sample_labels));
            own.add_history(&rollup.history);
        }
    }
    all
}

/// As the root has them for each manifest. Most services have the same names, which stand once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct PackedHoldings(Vec<(Names, BTreeMap<String, Holding>)>);

impl PackedHoldings {
    pub fn new(holdings: BTreeMap<String, Holding>) -> Self {
        let mut packed: Vec<(Names, BTreeMap<String, Holding>)> = Vec::new();
        for (service, mut holding) in holdings {
            let names = std::mem::take(&mut holding.names);
            match packed.iter_mut().find(|(known, _)| *known == names) {
                Some((_, alike)) => drop(alike.insert(service, holding)),
                None => packed.push((names, [(service, holding)].into())),
            }
        }
        Self(packed)
    }

    pub fn add_to(&self, all: &mut BTreeMap<String, Holding>) {
        for (names, alike) in &self.0 {
            for (service, more) in alike {
                let own = all.entry(service.clone()).or_default();
                own.bytes += more.bytes;
                own.names.add(names);
                own.add_history(more.history.as_slice());
                if let Some(sampled) = &more.sampled {
                    own.add_sampled(sampled.clone());
                }
            }
        }
    }
}
