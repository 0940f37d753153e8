//! Replaces blocks by one that holds the same profiles, less any that have expired.

use std::sync::Arc;

use flamelake_model::ProfileId;
use flamelake_store::block::{BlockBuilder, BlockId, BlockMeta, ProfileRow};
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{StoreError, blocking};
use foldhash::HashMap;

use crate::batch::is_new;
use crate::plan::{self, Maintenance, Merge, Trim};
use crate::{Ingester, Sealing, count};

impl Ingester {
    /// Goes on past a merge that fails, and returns the first failure at the end.
    pub(crate) async fn merge_all(
        &self,
        sealing: Sealing,
        maintenance: &Maintenance,
    ) -> Result<(), StoreError> {
        loop {
            let state = self.store.catalog.refresh().await?;
            self.store.blocks.forget_all_but(&state);
            let is_ours = |block: &&Arc<BlockMeta>| {
                maintenance.has_merging(block) && !self.store.is_known_damaged(block.id)
            };
            let merges = plan::merges(state.blocks().filter(is_ours), (self.clock)(), sealing);
            if merges.is_empty() {
                return Ok(());
            }
            let mut outcome = Ok(());
            for merge in merges {
                outcome = outcome.and(self.merge(merge, Trim::NOTHING).await);
            }
            outcome?;
        }
    }

    /// Does nothing if an input has been replaced, or turns out to be damaged.
    pub(crate) async fn merge(
        &self,
        Merge { inputs, stage }: Merge,
        trim: Trim,
    ) -> Result<(), StoreError> {
        let all_live =
            |state: &State| inputs.iter().all(|input| state.blocks.contains_key(&input.id));
        let state = self.store.catalog.refresh().await?;
        let Some(first) = inputs.first().filter(|_| all_live(&state)) else { return Ok(()) };
        let id = state.new_block_id((self.clock)());

        // For each id, the input whose rows are kept: the first that has it, as a success if any does.
        // A resend is stored twice only while the block with its first copy is damaged.
        let mut sources: HashMap<ProfileId, (bool, BlockId)> = HashMap::default();
        for input in &inputs {
            let table = self.store.blocks.profiles(input).await;
            let Some(table) = self.store.unless_damaged(input.id, table).await? else {
                return Ok(());
            };
            for ProfileRow { header, .. } in &table.rows {
                let succeeded = header.status.is_ok();
                if is_new(succeeded, sources.get(&header.id).map(|(known, _)| known)) {
                    sources.insert(header.id, (succeeded, input.id));
                }
            }
        }
        let sources = Arc::new(sources);
        let mut builder = BlockBuilder::new(&first.service, first.hour());
        for input in &inputs {
            let block = self.store.blocks.load(input).await;
            let Some(mut block) = self.store.unless_damaged(input.id, block).await? else {
                return Ok(());
            };
            let (sources, input) = (sources.clone(), input.id);
            builder = blocking(move || {
                block.originals.retain(|_| !trim.originals);
                builder.add_block(&block, |ProfileRow { header, .. }| {
                    sources[&header.id] == (header.status.is_ok(), input)
                        && header.time >= trim.profiles_before
                });
                builder
            })
            .await;
        }
        let encoded = blocking(move || builder.finish().map(|block| block.encode(id, stage))).await;
        let Some(encoded) = encoded.transpose()? else { return Ok(()) };
        let upload = self.store.upload(vec![encoded]).await?;

        // If another ingester replaced an input meanwhile, this block would count it twice.
        let replace = |state: &State| {
            // A pin may have been made since the trim was decided.
            let is_spared = || inputs.iter().any(|input| state.pinned().contains(&input.id));
            (all_live(state) && state.accepts(id) && (trim == Trim::NOTHING || !is_spared())).then(
                || Commit {
                    added: upload.blocks.clone(),
                    removed: inputs.iter().map(|input| input.id).collect(),
                    ..Commit::new((self.clock)())
                },
            )
        };
        if !self.store.catalog.transact(replace).await? {
            return Ok(());
        }
        self.store.withdraw_notice(upload).await;
        if stage.sealed {
            count(&self.counts.sealed_blocks, 1);
            tracing::debug!("sealed {} of {}", first.service, first.hour().start());
        }
        Ok(())
    }
}
