//! Replaces blocks by one that holds the same profiles, less any that have expired. Sealing gives
//! each service its own.

use std::sync::Arc;

use flamelake_model::ProfileId;
use flamelake_store::block::{Block, BlockBuilder, BlockId, ProfileRow};
use flamelake_store::catalog::{Commit, Listing, Reach};
use flamelake_store::{StoreError, blocking};
use foldhash::HashMap;

use crate::batch::is_new;
use crate::plan::{Merge, Trim};
use crate::{Ingester, count};

impl Ingester {
    /// Does nothing if an input has been replaced, or turns out to be damaged.
    pub(crate) async fn merge(
        &self,
        Merge { inputs, stage }: Merge,
        trim: Trim,
    ) -> Result<(), StoreError> {
        let all_live = |state: &Listing| inputs.iter().all(|input| state.block(input.id).is_some());
        let Some(first) = inputs.first() else { return Ok(()) };
        let reach = Reach::blocks_in(first.hour().range());
        let state = self.store.catalog.list(&reach).await?;
        if !all_live(&state) {
            return Ok(());
        }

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
        let mut builder = BlockBuilder::new(first.hour());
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
        let (root, now) = (state.root().clone(), (self.clock)());
        let encode = move || {
            let mut blocks = Vec::from_iter(builder.finish());
            if stage.sealed {
                blocks = blocks.into_iter().flat_map(Block::split_by_service).collect();
            }
            blocks.into_iter().map(|block| block.encode(root.new_block_id(now), stage)).collect()
        };
        let encoded: Result<Vec<_>, StoreError> = blocking(encode).await;
        let upload = self.store.upload(encoded?).await?;
        let Some(id) = upload.blocks.first().map(|block| block.id) else { return Ok(()) };

        // If another ingester replaced an input meanwhile, this block would count it twice.
        let replace = |state: &Listing| {
            // A pin may have been made since the trim was decided.
            let is_spared = || inputs.iter().any(|input| state.pinned().contains(&input.id));
            (all_live(state) && state.accepts(id) && (trim == Trim::NOTHING || !is_spared())).then(
                || Commit {
                    added: upload.blocks.clone(),
                    removed: inputs.iter().map(|input| input.id).collect(),
                    spares_rollups: true,
                    ..Commit::new((self.clock)())
                },
            )
        };
        if !self.store.catalog.transact_in(&reach, replace).await? {
            return Ok(());
        }
        if stage.sealed {
            count(&self.counts.sealed_blocks, upload.blocks.len());
            for service in upload.blocks.iter().flat_map(|block| block.services()) {
                tracing::debug!("sealed {service} of {}", first.hour().start());
            }
        }
        self.store.withdraw_notice(upload).await;
        Ok(())
    }
}
