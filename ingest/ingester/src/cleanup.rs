//! Deletes files that nothing can still need.

use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_store::catalog::{Commit, DOUBTED_FOR, Retired, State};
use flamelake_store::{Store, StoreError};

/// Longer than any query, which may have begun just before the block was replaced.
const RETIRED_GRACE: Duration = Duration::from_secs(5 * 60);
/// Purges wait this much longer, to share a commit.
const PURGE_EVERY: Duration = Duration::from_secs(60);
/// Longer than any upload should take. One that takes longer is refused and done again.
const ORPHAN_GRACE: Duration = Duration::from_secs(3600);

/// Records a leap of the clock, which starts the time for which it is doubted.
pub(crate) async fn note_leap(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    let note = |state: &State| {
        (!state.is_empty() && state.times.would_leap(now)).then(|| Commit::new(now))
    };
    if store.catalog.transact(note).await? {
        tracing::warn!(
            "the last commit is hours old, or this clock has jumped to {now}; expiry goes by the old time for up to {} h",
            DOUBTED_FOR.as_secs() / 3600
        );
    }
    Ok(())
}

pub(crate) async fn purge_retired(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    // One from the future was replaced under a wrong clock.
    let is_older =
        |block: &Retired, age| block.since + age <= now || now + ORPHAN_GRACE < block.since;
    let state = store.catalog.refresh().await?;
    if state.retired.values().any(|block| is_older(block, RETIRED_GRACE + PURGE_EVERY)) {
        store.purge(now, |block| is_older(block, RETIRED_GRACE)).await?;
    }
    Ok(())
}

/// Once an hour, and unused symbols with them. Orphans are files whose writer crashed, or lost a race, before committing them.
pub(crate) async fn sweep_old_orphans(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    // A cutoff never goes back, so it must not follow a wrong clock.
    let cutoff = store.catalog.refresh().await?.believed(now) - ORPHAN_GRACE;
    // The cutoff is committed first, so that no writer can commit a file after it is judged.
    let advance = |state: &State| {
        let due = !state.is_empty() && state.orphan_cutoff + ORPHAN_GRACE <= cutoff;
        due.then(|| Commit { orphan_cutoff: Some(cutoff), ..Commit::new(now) })
    };
    if store.catalog.transact(advance).await? {
        store.sweep_orphans().await?;
        store.objects.delete_drafts(ORPHAN_GRACE).await;
        store.expire_symbols(now).await?;
    }
    Ok(())
}

/// At once. An upload that is under way is refused, and its writer does it again.
pub(crate) async fn sweep_all_orphans(store: &Store, now: UnixNanos) -> Result<(), StoreError> {
    let advance = |state: &State| {
        let just_after = state.new_block_id(state.believed(now)).begun() + Duration::from_millis(1);
        Some(Commit { orphan_cutoff: Some(just_after), ..Commit::new(now) })
    };
    store.catalog.transact(advance).await?;
    store.sweep_orphans().await
}
