//! Chooses the labels by which an hour's profiles are kept apart in its rollup. No IO.
//!
//! A selector on those labels needs no samples. Each split costs space, so only labels with few
//! values get one.

use std::collections::{BTreeMap, BTreeSet};

use flamelake_model::labels::{CLUSTER, INSTANCE, TENANT};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::block::ProfileRow;

/// In the order in which they get their splits, before any other label.
const USUAL_LABELS: [&str; 4] = [TENANT, "version", CLUSTER, "role"];
const MAX_GROUPS: usize = 16;
/// So few instances are kept apart too, for as long as their samples are stored.
const MAX_INSTANCE_SLICES: usize = 8;

/// For each row, the key of its group and that of its slice.
pub(super) fn keys(rows: &[&ProfileRow]) -> Vec<(u64, u64)> {
    let mix = |key: u64, text: &str| xxh3_64_with_seed(text.as_bytes(), key);
    let split = |keys: &[u64], name: &str| -> Vec<u64> {
        let own = |(key, row): (&u64, &&ProfileRow)| match row.header.origin.get(name) {
            Some(value) => mix(mix(*key, name), value),
            None => *key,
        };
        keys.iter().zip(rows).map(own).collect()
    };
    let count = |keys: &[u64]| BTreeSet::from_iter(keys).len();
    // These can never be added up.
    let measure = |row: &&ProfileRow| mix(mix(0, row.measure.kind.as_str()), &row.measure.unit);
    let mut groups: Vec<u64> = rows.iter().map(measure).collect();

    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, value) in rows.iter().flat_map(|row| &row.header.origin.labels) {
        values.entry(name).or_default().insert(value);
    }
    // A label that each instance has its own value of is only another name for the instance.
    let instances = BTreeSet::from_iter(rows.iter().map(|row| &row.header.origin.instance)).len();
    values.retain(|name, values| !USUAL_LABELS.contains(name) && values.len() < instances);
    let mut others = Vec::from_iter(values.keys().copied());
    others.sort_by_key(|name| values[name].len());
    for name in USUAL_LABELS.into_iter().chain(others) {
        let finer = split(&groups, name);
        if count(&finer) <= MAX_GROUPS {
            groups = finer;
        }
    }
    let by_instance = split(&groups, INSTANCE);
    let slices = if count(&by_instance) <= MAX_INSTANCE_SLICES { &by_instance } else { &groups };
    groups.iter().copied().zip(slices.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use flamelake_model::Kind;

    use super::*;
    use crate::testing::{labelled, row};

    /// How many groups and slices there are.
    fn counts(instances: usize, labels: &[(&str, usize)]) -> (usize, usize) {
        let of_instance = |at: usize| {
            let plain = row(Kind::Delta, &at.to_string(), 0, 1);
            labels
                .iter()
                .fold(plain, |row, (name, values)| labelled(row, name, &(at % values).to_string()))
        };
        let rows: Vec<_> = (0..instances).map(of_instance).collect();
        let (groups, slices): (BTreeSet<_>, BTreeSet<_>) =
            keys(&Vec::from_iter(&rows)).into_iter().unzip();
        (groups.len(), slices.len())
    }

    #[test]
    fn labels_that_many_instances_share_get_a_split_and_few_instances_get_their_own() {
        assert_eq!(counts(100, &[("version", 2), ("zone", 3), ("pod", 100)]), (6, 6));
        assert_eq!(counts(100, &[("rack", 9), ("version", 2)]), (2, 2));
        assert_eq!(counts(5, &[("pod", 5)]), (1, 5));
        assert_eq!(counts(2, &[("version", 2)]), (2, 2));
    }
}
