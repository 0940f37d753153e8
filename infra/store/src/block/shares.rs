//! What each service has in a block. No IO.
//!
//! A block is of one service, but small services share their fresh blocks. Each file costs a request,
//! and hundreds of services would each write theirs with every batch.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::{Status, UnixNanos};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Block, BlockMeta, ProfileRow, TypeMeta};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Names {
    /// Each with whether it has a successful profile.
    pub types: BTreeMap<String, bool>,
    pub labels: BTreeSet<String>,
    pub sample_labels: BTreeSet<String>,
}

impl Names {
    pub(crate) fn new(types: &[TypeMeta], labels: &[String], sample_labels: &[String]) -> Self {
        let mut names = Self {
            types: BTreeMap::new(),
            labels: labels.iter().cloned().collect(),
            sample_labels: sample_labels.iter().cloned().collect(),
        };
        for of in types {
            *names.types.entry(of.name.clone()).or_default() |= of.profiles > 0;
        }
        names
    }

    pub(crate) fn add(&mut self, more: &Self) {
        for (name, has_success) in &more.types {
            *self.types.entry(name.clone()).or_default() |= has_success;
        }
        self.labels.extend(more.labels.iter().cloned());
        self.sample_labels.extend(more.sample_labels.iter().cloned());
    }

    fn of_rows(rows: &[&ProfileRow]) -> Self {
        let mut types: BTreeMap<&String, bool> = BTreeMap::new();
        for row in rows {
            *types.entry(&row.measure.name).or_default() |= row.header.status.is_ok();
        }
        let owned = |names: BTreeSet<&String>| names.into_iter().cloned().collect();
        Self {
            types: types
                .into_iter()
                .map(|(name, has_success)| (name.clone(), has_success))
                .collect(),
            labels: owned(rows.iter().flat_map(|row| row.header.origin.labels.keys()).collect()),
            sample_labels: owned(rows.iter().flat_map(|row| &*row.sample_label_names).collect()),
        }
    }
}

/// The fields mean what those of [`BlockMeta`] do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub service: String,
    pub names: Arc<Names>,
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
    pub profiles: u64,
    pub failures: u64,
    pub samples: u64,
}

impl BlockMeta {
    /// In the order of their names.
    pub fn services(&self) -> impl Iterator<Item = &str> + Clone {
        let sharing = self.shared_by.iter().map(|share| share.service.as_str());
        self.service.as_deref().into_iter().chain(sharing)
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.service.as_deref() == Some(service)
            || self.shared_by.binary_search_by(|share| share.service.as_str().cmp(service)).is_ok()
    }

    pub fn shares(&self) -> Cow<'_, [Share]> {
        let Some(service) = self.service.clone() else { return Cow::Borrowed(&self.shared_by) };
        let names = Arc::new(Names::new(&self.types, &self.labels, &self.sample_labels));
        let Self { oldest, newest, profiles, failures, samples, .. } = *self;
        vec![Share { service, names, oldest, newest, profiles, failures, samples }].into()
    }
}

/// How many distinct ids succeeded, and how many failed.
pub(crate) fn count_ids<'a>(rows: impl Iterator<Item = &'a ProfileRow>) -> (u64, u64) {
    let (mut successes, mut failures) = (HashSet::default(), HashSet::default());
    for ProfileRow { header, .. } in rows {
        match header.status {
            Status::Failed(_) => failures.insert(header.id),
            _ => header.status.is_ok() && successes.insert(header.id),
        };
    }
    (successes.len() as u64, failures.len() as u64)
}

impl Block {
    pub fn services(&self) -> BTreeSet<&str> {
        self.profiles.iter().map(|row| row.header.origin.service.as_str()).collect()
    }

    /// One for each service. It halves them, so that few passes are made over the samples.
    pub fn split_by_service(self) -> Vec<Self> {
        let services = self.services();
        let Some(&middle) = services.iter().nth(services.len() / 2).filter(|_| services.len() > 1)
        else {
            return vec![self];
        };
        let half =
            |is_first| self.filtered(|row| (*row.header.origin.service < *middle) == is_first);
        let halves = [true, false].map(half);
        drop(self);
        halves.into_iter().flatten().flat_map(Self::split_by_service).collect()
    }

    /// `samples` has a count for each row.
    pub(crate) fn shares(&self, samples: &[u64]) -> Vec<Share> {
        let mut services: BTreeMap<&String, (Vec<&ProfileRow>, u64)> = BTreeMap::new();
        for (row, count) in self.profiles.iter().zip(samples) {
            let (rows, samples) = services.entry(&row.header.origin.service).or_default();
            rows.push(row);
            *samples += count;
        }
        let share = |(service, (rows, samples)): (&String, (Vec<&ProfileRow>, u64))| {
            let times = || rows.iter().map(|row| row.header.time);
            let (profiles, failures) = count_ids(rows.iter().copied());
            Some(Share {
                service: service.clone(),
                names: Arc::new(Names::of_rows(&rows)),
                oldest: times().min()?,
                newest: times().max()?,
                profiles,
                failures,
                samples,
            })
        };
        services.into_iter().filter_map(share).collect()
    }
}

/// Every commit lists them, so names stand once for all that have them, and counts are bare numbers.
pub(super) mod packed {
    use serde::{Deserializer, Serializer};

    use super::{Arc, BTreeMap, Deserialize, Names, Share, UnixNanos};

    /// The oldest and newest time, then profiles, failures and samples.
    type Counts = (i64, i64, u64, u64, u64);

    pub fn serialize<S: Serializer>(shares: &[Share], serializer: S) -> Result<S::Ok, S::Error> {
        let mut alike: BTreeMap<&Names, BTreeMap<&str, Counts>> = BTreeMap::new();
        for Share { service, names, oldest, newest, profiles, failures, samples } in shares {
            let counts = (oldest.0, newest.0, *profiles, *failures, *samples);
            alike.entry(names).or_default().insert(service, counts);
        }
        serializer.collect_seq(alike)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Share>, D::Error> {
        let mut shares = Vec::new();
        for (names, alike) in Vec::<(Arc<Names>, BTreeMap<String, Counts>)>::deserialize(from)? {
            for (service, (oldest, newest, profiles, failures, samples)) in alike {
                let (names, oldest, newest) = (names.clone(), UnixNanos(oldest), UnixNanos(newest));
                shares.push(Share { service, names, oldest, newest, profiles, failures, samples });
            }
        }
        shares.sort_by(|a, b| a.service.cmp(&b.service));
        Ok(shares)
    }
}
