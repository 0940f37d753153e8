//! Finds the blocks that hold given profiles.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::record::Header;
use flamelake_model::{Hour, ProfileId, Source, TimeRange};
use foldhash::HashSet;

use crate::block::{BlockId, BlockMeta};
use crate::catalog::Reach;
use crate::{Store, StoreError};

/// How long after its interval a round's scrape may still start.
const LATE_SCRAPE: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoredId {
    pub id: ProfileId,
    pub succeeded: bool,
    pub block: BlockId,
}

impl Store {
    /// Where `blocks` hold the ids of `headers`. A damaged block counts as holding none.
    pub async fn find_ids(
        &self,
        blocks: impl Iterator<Item = &Arc<BlockMeta>>,
        headers: &[&Header],
    ) -> Result<HashSet<StoredId>, StoreError> {
        let blocks = may_hold(blocks, headers);
        let wanted: HashSet<ProfileId> = headers.iter().map(|header| header.id).collect();
        let mut found = HashSet::default();
        for (block, table) in self.readable_profiles(blocks).await? {
            for row in &table.rows {
                let (id, succeeded) = (row.header.id, row.header.status.is_ok());
                if wanted.contains(&id) {
                    found.insert(StoredId { id, succeeded, block: block.id });
                }
            }
        }
        Ok(found)
    }
}

/// The hours in which another copy of this profile may be stored.
fn hours_of(header: &Header) -> RangeInclusive<Hour> {
    // Two agents time one round differently, and may fall on either side of an hour.
    let round = header.round.map(|round| (round.start, round.start + round.interval + LATE_SCRAPE));
    let (first, last) = round.unwrap_or((header.time, header.time));
    first.min(header.time).hour()..=last.max(header.time).hour()
}

fn is_in_any_hour(header: &Header) -> bool {
    header.time_substituted && header.source == Source::Import
}

impl Reach {
    /// Every block that may hold one of these ids.
    pub fn of_ids(headers: &[&Header]) -> Self {
        let mut windows = Vec::new();
        for header in headers {
            let hours = hours_of(header);
            let window = hours.start().range().spanning(hours.end().range());
            let window = if is_in_any_hour(header) { TimeRange::ALL } else { window };
            windows.extend(Some(window).filter(|window| windows.last() != Some(window)));
        }
        TimeRange::joined(windows).into_iter().fold(Self::default().only_blocks(), Self::and)
    }
}

fn may_hold<'a>(
    blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
    headers: &[&Header],
) -> Vec<Arc<BlockMeta>> {
    let mut places = HashSet::default();
    for header in headers {
        places.insert((header.origin.service.as_str(), hours_of(header), is_in_any_hour(header)));
    }
    let may_hold = |block: &&Arc<BlockMeta>| {
        places.iter().any(|(service, hours, in_any_hour)| {
            (hours.contains(&block.hour()) || (*in_any_hour && block.undated))
                && block.has_service(service)
        })
    };
    blocks.filter(may_hold).cloned().collect()
}
