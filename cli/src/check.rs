//! `flamelake check`: reads all that the catalog lists, and finds the files that it does not.

use std::process::ExitCode;
use std::sync::Arc;

use flamelake_model::measure::BYTES;
use flamelake_process::now;
use flamelake_render::table::printable;
use flamelake_render::units::{self, counted};
use flamelake_store::block::BlockMeta;
use flamelake_store::catalog::{Commit, State};
use flamelake_store::{Objects, Rebuilt, Store, StoreError, Stray};

use crate::args::CheckArgs;
use crate::output::{print, progress_bar};

const REBUILD: &str = "flamelake check --rebuild";

pub async fn run(
    CheckArgs { store, remove_damaged, rebuild }: CheckArgs,
) -> anyhow::Result<ExitCode> {
    // Not opened the usual way, which refuses a store whose catalog is missing or damaged.
    let store = Store::new(Objects::open(&store.location())?);
    if rebuild {
        print(rebuilt_text(&store.rebuild_catalog(now()).await?))?;
    }
    let state = match store.catalog.refresh().await {
        Err(StoreError::Damaged { path, reason }) => anyhow::bail!(
            "the catalog's file {path} is damaged: {reason}. Restore it, or run {REBUILD}"
        ),
        read => read?,
    };
    store.check_catalog_is_current().await?;
    anyhow::ensure!(
        state.version > 0,
        "there is no catalog there, so it is an empty store or none"
    );

    let damaged = damaged_blocks(&store, &state).await?;
    let (mut unlisted, mut fragments) = (0, Vec::new());
    for stray in store.unexplained_strays().await? {
        match store.read_stray(&stray).await? {
            Some(_) => unlisted += 1,
            None => fragments.push(stray),
        }
    }
    for Stray { paths, .. } in &fragments {
        print(format!("Not in the catalog, and not a whole block:\n  {}\n", paths.join("\n  ")))?;
    }
    if unlisted > 0 {
        let unlisted = counted(unlisted, "whole block");
        print(format!("Not in the catalog: {unlisted}. To take them in, run {REBUILD}.\n"))?;
    }

    let faulty = damaged.len() + fragments.len();
    let blocks = counted((state.blocks.len() + fragments.len()) as u64, "block");
    if faulty > 0 && remove_damaged {
        let removed: Vec<_> = damaged.iter().map(|block| block.id).collect();
        let remove = |_: &State| Some(Commit { removed: removed.clone(), ..Commit::new(now()) });
        store.catalog.transact(remove).await?;
        store.objects.delete_all(fragments.into_iter().flat_map(|one| one.paths).collect()).await?;
        print(format!(
            "Removed {faulty} of {blocks}. Those profiles are gone, unless they are sent again.\n"
        ))?;
    } else if faulty > 0 {
        let remedy = "Restore those files, or give their profiles up with --remove-damaged.";
        print(format!("Damaged: {faulty} of {blocks}. {remedy}\n"))?;
        return Ok(ExitCode::FAILURE);
    } else if unlisted == 0 {
        let bytes = units::amount(state.stored_bytes() as f64, BYTES);
        print(format!("Read {blocks} of {bytes}, and found nothing wrong.\n"))?;
    }
    Ok(if unlisted == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints each with its faults.
async fn damaged_blocks(store: &Store, state: &State) -> anyhow::Result<Vec<Arc<BlockMeta>>> {
    let (progress, mut damaged) = (progress_bar(state.blocks.len()), Vec::new());
    for block in progress.wrap_iter(state.blocks()) {
        let faults = store.blocks.verify(block).await?;
        // An ingester may have replaced it meanwhile.
        if !faults.is_empty() && store.catalog.refresh().await?.blocks.contains_key(&block.id) {
            damaged.push((block.clone(), faults));
        }
    }
    drop(progress);
    for (block, faults) in &damaged {
        print(format!("{}:\n", contents(block)))?;
        for fault in faults {
            if let StoreError::Damaged { path, reason } = fault {
                print(format!("  {path} is damaged: {reason}\n"))?;
            }
        }
    }
    Ok(damaged.into_iter().map(|(block, _)| block).collect())
}

fn contents(block: &BlockMeta) -> String {
    let (profiles, service) = (counted(block.profiles, "profile"), printable(&block.service));
    let (oldest, newest) = (units::time(block.oldest), units::time(block.newest));
    format!("{profiles} of {service}, from {oldest} to {newest}")
}

fn rebuilt_text(Rebuilt { added, lost, pin }: &Rebuilt) -> String {
    let profiles = counted(added.iter().map(|block| block.profiles).sum(), "profile");
    let mut text = format!(
        "The catalog has gained {}, with {profiles}.\n",
        counted(added.len() as u64, "block")
    );
    for block in lost {
        text += &format!("No file is left of {}.\n", contents(block));
    }
    if let Some(pin) = pin {
        text += &format!(
            "The retention and the budget may not be those that the store had, so a pin keeps its \
             history. Check them with flamelake settings, then run: flamelake pin delete {}\n",
            pin.id,
        );
    }
    text
}
