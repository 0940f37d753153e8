//! Deletes files that nothing can still need.

use std::time::Duration;

use flamelake_schemas::UnixNanos;
use flamelake_store::block::Table;
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{Store, StoreError, layout};

/// Longer than any query, which may have begun just before the block was replaced.
const RETIRED_GRACE: Duration = Duration::from_secs(5 * 60);
/// Purges wait this much longer, to share a commit.
const PURGE_EVERY: Duration = Duration::from_secs(60);
/// Longer than any upload should take. One that takes longer is refused and done again.
const ORPHAN_GRACE: Duration = Duration::from_secs(3600);

pub(crate) async fn purge_retired(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    let state = store.catalog.refresh().await?;
    if state.retired.values().any(|block| block.since + RETIRED_GRACE + PURGE_EVERY <= now) {
        store.purge(now, |block| block.since + RETIRED_GRACE <= now).await?;
    }
    Ok(())
}

/// Orphans are files whose writer crashed, or lost a race, before committing them.
pub(crate) async fn delete_orphans(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    let cutoff = now - ORPHAN_GRACE;
    // The cutoff is committed first, so that no writer can commit a file after it is judged.
    let advance = |state: &State| {
        let due = !state.blocks.is_empty() && state.orphan_cutoff + ORPHAN_GRACE <= cutoff;
        due.then(|| Commit { orphan_cutoff: Some(cutoff), ..Commit::new(now) })
    };
    if !store.catalog.transact(advance).await? {
        return Ok(());
    }
    let state = store.catalog.refresh().await?;
    for folder in Table::ALL.map(Table::as_str).into_iter().chain([layout::FRESH]) {
        let mut paths = store.objects.list(folder, "").await?;
        paths.retain(|path| layout::block_of(path).is_some_and(|block| state.is_orphan(block)));
        store.objects.delete_all(paths).await?;
    }
    Ok(())
}
