//! Decides whether a series can be drawn from rollups' hourly figures. No IO.

use std::time::Duration;

use flamelake_api::query::SeriesQuery;
use flamelake_model::time::HOUR;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::catalog::{Listing, State};

use super::USUAL_STEPS;
use crate::select::matching::{self, is_in_rollups};
use crate::select::rolled::{Need, Wanted};

/// With more profiles than this, a series that is given no step gets one of an hour or more.
const MANY_PROFILES: u64 = 200_000;

/// Whether its steps are whole hours, or are to be.
pub(super) fn is_hourly(listing: &Listing, query: &SeriesQuery) -> bool {
    let is_whole = |time: UnixNanos| time.floor(HOUR) == time;
    if let Some(step) = query.step {
        return is_whole(query.origin) && is_whole(query.origin + step);
    }
    let (selection, mut profiles, mut extent) = (&query.selection, 0, None);
    for block in matching::blocks(listing, selection.type_name.as_deref(), &selection.selector) {
        if block.overlaps(selection.range) {
            profiles += block.types.iter().map(|of| of.profiles).max().unwrap_or(0);
            let own = TimeRange::starting(block.oldest, block.newest.since(block.oldest));
            extent = Some(extent.map_or(own, |known| own.spanning(known)));
        }
    }
    let length = extent
        .and_then(|time| time.intersect(selection.range))
        .map_or(Duration::ZERO, TimeRange::length);
    is_whole(query.origin) && (profiles > MANY_PROFILES || length / USUAL_STEPS > HOUR / 2)
}

pub(super) fn need<'a>(catalog: &State, query: &'a SeriesQuery, prefers_samples: bool) -> Need<'a> {
    let holdings = catalog.holdings().iter();
    let mut holdings =
        holdings.filter(|(service, _)| matching::has_service(&query.selection.selector, service));
    let is_on_samples = holdings
        .any(|(_, own)| query.group_by.iter().any(|name| own.names.sample_labels.contains(name)));
    if is_on_samples || !query.group_by.iter().all(|name| is_in_rollups(name)) {
        return Need::of(Wanted::Samples);
    }
    match query.filter.is_empty() {
        true => Need { prefers_samples, ..Need::of(Wanted::Totals) },
        // A rollup knows a filter's share of each hour, and not of each profile.
        false => Need { wanted: Wanted::Stacks, prefers_samples: true, apart: &query.group_by },
    }
}
