//! `SelectHeatmap`: how many profiles, or spans, of each size fall in each step.

use std::collections::BTreeMap;

use flamelake_core::series::Share;
use flamelake_formats::pyroscope::reply::{Heatmap, Heatmaps, Slot};
use flamelake_formats::pyroscope::request::{EXEMPLAR_INDIVIDUAL, HEATMAP_SPAN, SelectHeatmap};

use super::Call;
use super::selection::Matchers;
use super::series::{Grid, exemplar, keep_largest};
use crate::reply::Reply;

const BUCKETS: usize = 20;

pub async fn select(call: Call, asked: SelectHeatmap) -> Reply<Heatmaps> {
    let matchers = Matchers::of_type(&asked.profile_type_id, &asked.label_selector, &call.tenants)?;
    let grid = Grid::new(matchers, (asked.start, asked.end), asked.step, asked.group_by)?;
    let mut groups: BTreeMap<_, Vec<Share>> = BTreeMap::new();
    for share in grid.shares(&call, asked.query_type == HEATMAP_SPAN).await? {
        groups.entry(grid.labels(&share.labels)).or_default().push(share);
    }
    let mut groups = Vec::from_iter(groups);
    keep_largest(&mut groups, asked.limit, |(_, all)| {
        all.iter().map(|one| i128::from(one.value)).sum()
    });

    // One scale for every series, so that they can be compared.
    let values = || groups.iter().flat_map(|(_, shares)| shares).map(|share| share.value);
    let [least, most] = [values().min(), values().max()].map(|end| end.unwrap_or(0) as f64);
    let height = (most - least).max(1.0) / BUCKETS as f64;
    let slot = |shares: &[Share]| {
        let mut cells = vec![Vec::new(); BUCKETS];
        for share in shares {
            cells[(((share.value as f64 - least) / height) as usize).min(BUCKETS - 1)].push(share);
        }
        let largest = cells.iter().filter_map(|cell| cell.iter().max_by_key(|share| share.value));
        let wanted = largest.filter(|_| asked.exemplar_type >= EXEMPLAR_INDIVIDUAL);
        Slot {
            timestamp: grid.timestamp(shares[0].time),
            y_min: (0..BUCKETS).map(|bucket| least + bucket as f64 * height).collect(),
            counts: cells.iter().map(|cell| cell.len() as i32).collect(),
            exemplars: wanted.map(|share| exemplar(share)).collect(),
        }
    };
    let series = groups.iter().map(|(labels, shares)| {
        let steps = shares.chunk_by(|a, b| grid.timestamp(a.time) == grid.timestamp(b.time));
        Heatmap { labels: labels.clone(), slots: steps.map(slot).collect() }
    });
    Ok(Heatmaps { series: series.collect() })
}
