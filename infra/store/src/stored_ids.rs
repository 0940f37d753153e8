//! Finds the blocks that hold given profiles.

use std::sync::Arc;
use std::time::Duration;

use flamelake_model::record::Header;
use flamelake_model::{ProfileId, Source};
use foldhash::HashSet;

use crate::block::{BlockId, BlockMeta};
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

fn may_hold<'a>(
    blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
    headers: &[&Header],
) -> Vec<Arc<BlockMeta>> {
    let mut places = HashSet::default();
    for header in headers {
        // Two agents time one round differently, and may fall on either side of an hour.
        let round =
            header.round.map(|round| (round.start, round.start + round.interval + LATE_SCRAPE));
        let (first, last) = round.unwrap_or((header.time, header.time));
        let hours = first.min(header.time).hour()..=last.max(header.time).hour();
        let in_any_hour = header.time_substituted && header.source == Source::Import;
        places.insert((header.origin.service.as_str(), hours, in_any_hour));
    }
    let may_hold = |block: &&Arc<BlockMeta>| {
        places.iter().any(|(service, hours, in_any_hour)| {
            *service == block.service
                && (hours.contains(&block.hour()) || (*in_any_hour && block.undated))
        })
    };
    blocks.filter(may_hold).cloned().collect()
}
