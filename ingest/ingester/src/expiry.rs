//! Deletes what is past its retention, and the oldest history while that is over its share of the budget.

use std::sync::Arc;
use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_store::block::{BlockId, BlockMeta, Keep, Table};
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{StoreError, layout};

use crate::Ingester;
use crate::plan::{Merge, Trim};

/// A block that is only partly expired is rewritten once its oldest profile is overdue by this
/// share of the retention. At a day or more that never happens: its hour expires whole first.
const OVERDUE_DIVISOR: u32 = 20;
const LEAST_OVERDUE: Duration = Duration::from_secs(5);

impl Ingester {
    pub(crate) async fn expire(&self) -> Result<(), StoreError> {
        let (store, now) = (&self.store, (self.clock)());
        let state = store.catalog.refresh().await?;
        let (settings, budget) = (state.settings(), state.budget());
        if state.set_aside_bytes > 0 && budget.history_bytes > budget.history_limit() {
            store.objects.delete_all(store.objects.list(layout::SET_ASIDE, "").await?).await?;
            let forget = |_: &State| Some(Commit { set_aside_deleted: true, ..Commit::new(now) });
            store.catalog.transact(forget).await?;
            tracing::warn!("the store is over its budget: the records set aside are deleted");
        }
        // Decided again after a conflict, since that may have been a longer retention.
        let decide = |state: &State| {
            let removal = removal(state, now);
            let commit = Commit {
                removed: removal.blocks.clone(),
                evicted_until: removal.evicted_until,
                ..Commit::new(now)
            };
            Ok::<_, StoreError>(((!removal.blocks.is_empty()).then_some(commit), removal))
        };
        let removal = store.catalog.amend(decide).await?;
        if let Some(until) = removal.evicted_until {
            tracing::warn!(
                "the store is over its budget: profiles up to {until} are deleted before their time"
            );
        }

        let state = store.catalog.refresh().await?;
        let mut trims = trims(&state, now);
        trims.retain(|(merge, _)| !store.is_known_damaged(merge.inputs[0].id));
        let (mut freed, mut outcome) = (!removal.blocks.is_empty(), Ok(()));
        for (merge, trim) in trims {
            outcome = outcome.and(self.merge(merge, trim).await);
            freed = true;
        }
        // Replaced files hold copies of what expired, so they go with it.
        let on_disk = state.stored_bytes() + state.retired_bytes();
        if freed || (settings.budget_bytes > 0 && on_disk > settings.budget_bytes) {
            store.purge(now, |_| true).await?;
        }
        outcome
    }
}

#[derive(Debug, Default)]
struct Removal {
    blocks: Vec<BlockId>,
    /// The newest profile that the budget takes.
    evicted_until: Option<UnixNanos>,
}

/// No IO, no clock.
fn removal(state: &State, now: UnixNanos) -> Removal {
    let cutoff = state.believed(now) - state.settings().retention();
    let (pinned, mut budget) = (state.pinned(), state.budget());
    let (mut removal, mut history) = (Removal::default(), Vec::new());
    for block in state.blocks() {
        match &block.keep {
            Keep::Rolling if !pinned.contains(&block.id) => history.push(block),
            // A result that was on its way when its capture was deleted.
            Keep::Capture(id) if !state.captures.contains_key(id) => {
                budget.kept_bytes -= block.bytes();
                removal.blocks.push(block.id);
            }
            Keep::Rolling | Keep::Import | Keep::Capture(_) => {}
        }
    }
    history.sort_by_key(|block| block.newest);
    for block in history {
        if block.newest >= cutoff {
            if budget.history_bytes <= budget.history_limit() {
                break;
            }
            removal.evicted_until = Some(block.newest);
        }
        budget.history_bytes -= block.bytes();
        removal.blocks.push(block.id);
    }
    removal
}

/// The blocks to write again without their expired parts. No IO, no clock.
fn trims(state: &State, now: UnixNanos) -> Vec<(Merge, Trim)> {
    let (settings, now) = (state.settings(), state.believed(now));
    let cutoff = now - settings.retention();
    let overdue = cutoff - (settings.retention() / OVERDUE_DIVISOR).max(LEAST_OVERDUE);
    let trim = |block: &Arc<BlockMeta>| {
        let originals = block.files_of(Table::Originals).next().is_some()
            && block.newest < now - settings.keep_originals();
        let merge = || Merge { inputs: vec![block.clone()], stage: block.stage() };
        (originals || block.oldest < overdue)
            .then(|| (merge(), Trim { profiles_before: cutoff, originals }))
    };
    let pinned = state.pinned();
    state
        .blocks()
        .filter(|block| block.keep == Keep::Rolling && !pinned.contains(&block.id))
        .filter_map(trim)
        .collect()
}
