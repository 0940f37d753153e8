//! `flamelake check`: reads all that the catalog lists, and finds the files that it does not.

use std::process::ExitCode;

use flamelake_model::measure::BYTES;
use flamelake_process::now;
use flamelake_render::table::printable;
use flamelake_render::units::{self, counted};
use flamelake_store::block::{BlockId, BlockMeta};
use flamelake_store::catalog::{Commit, Listing, Reach};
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
    let state = match store.catalog.list(&Reach::everything()).await {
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
        match store.read_stray(&stray).await?.is_some()
            || store.read_stray_rollup(&stray).await?.is_some()
            || store.read_stray_symbols(&stray).await?.is_some()
        {
            true => unlisted += 1,
            false => fragments.push(stray),
        }
    }
    for Stray { paths, .. } in &fragments {
        print(format!("Not in the catalog, and not a whole block:\n  {}\n", paths.join("\n  ")))?;
    }
    if unlisted > 0 {
        let unlisted = counted(unlisted, "whole block");
        print(format!("Not in the catalog: {unlisted}. To take them in, run {REBUILD}.\n"))?;
    }

    let damaged_rollups = damaged_rollups(&store, &state).await?;
    if !damaged_rollups.is_empty() {
        let rollups = counted(damaged_rollups.len() as u64, "rollup");
        if remove_damaged {
            remove(&store, &damaged_rollups).await?;
            print(format!(
                "Removed {rollups}. An ingester rolls up again the hours that still have samples.\n"
            ))?;
        } else {
            print(format!(
                "Damaged: {rollups}. Restore those files, or give their history up with --remove-damaged.\n"
            ))?;
        }
    }

    let damaged_symbols = damaged_symbols(&store, &state).await?;
    if remove_damaged && !damaged_symbols.is_empty() {
        remove(&store, &damaged_symbols).await?;
        print("Removed those symbols. Upload them again.\n")?;
    } else if !damaged_symbols.is_empty() {
        print("Give those symbols up with --remove-damaged, and upload them again.\n")?;
    }
    let is_rest_whole = damaged_rollups.is_empty() && damaged_symbols.is_empty();

    let faulty = damaged.len() + fragments.len();
    let blocks = counted((state.blocks().count() + fragments.len()) as u64, "block");
    if faulty > 0 && remove_damaged {
        remove(&store, &damaged).await?;
        store.objects.delete_all(fragments.into_iter().flat_map(|one| one.paths).collect()).await?;
        print(format!(
            "Removed {faulty} of {blocks}. Those profiles are gone, unless they are sent again.\n"
        ))?;
    } else if faulty > 0 {
        let remedy = "Restore those files, or give their profiles up with --remove-damaged.";
        print(format!("Damaged: {faulty} of {blocks}. {remedy}\n"))?;
        return Ok(ExitCode::FAILURE);
    } else if unlisted == 0 && is_rest_whole {
        let bytes = units::amount(state.stored_bytes() as f64, BYTES);
        print(format!("Read {blocks} of {bytes}, and found nothing wrong.\n"))?;
    }
    Ok(if unlisted == 0 && (remove_damaged || is_rest_whole) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn remove(store: &Store, ids: &[BlockId]) -> Result<bool, StoreError> {
    let remove = |_: &Listing| Some(Commit { removed: ids.to_vec(), ..Commit::new(now()) });
    store.catalog.transact_in(&Reach::everything(), remove).await
}

fn print_faults(what: &str, faults: &[StoreError]) -> anyhow::Result<()> {
    print(format!("{what}:\n"))?;
    for fault in faults {
        if let StoreError::Damaged { path, reason } = fault {
            print(format!("  {path} is damaged: {reason}\n"))?;
        }
    }
    Ok(())
}

/// Prints each with its faults.
async fn damaged_blocks(store: &Store, listing: &Listing) -> anyhow::Result<Vec<BlockId>> {
    let (progress, mut damaged) = (progress_bar(listing.blocks().count()), Vec::new());
    for block in progress.wrap_iter(listing.blocks()) {
        let faults = store.blocks.verify(block).await?;
        // An ingester may have replaced it meanwhile.
        if !faults.is_empty() && store.is_live(block.id).await? {
            damaged.push((block, faults));
        }
    }
    drop(progress);
    damaged.iter().try_for_each(|(block, faults)| print_faults(&contents(block), faults))?;
    Ok(damaged.into_iter().map(|(block, _)| block.id).collect())
}

/// Prints each with its faults.
async fn damaged_rollups(store: &Store, listing: &Listing) -> anyhow::Result<Vec<BlockId>> {
    let mut damaged = Vec::new();
    for rollup in listing.rollups() {
        let faults = store.rollups.verify(rollup).await?;
        if !faults.is_empty() && store.is_live(rollup.id).await? {
            let time = units::span(rollup.span.start(), rollup.span.end());
            print_faults(
                &format!("The rollup of {}, {time}", printable(&rollup.service)),
                &faults,
            )?;
            damaged.push(rollup.id);
        }
    }
    Ok(damaged)
}

/// Prints each with its fault.
async fn damaged_symbols(store: &Store, listing: &Listing) -> anyhow::Result<Vec<BlockId>> {
    let mut damaged = Vec::new();
    for symbols in listing.symbols.iter() {
        if let Some(fault) = store.verify_symbols(symbols).await?
            && store.is_live(symbols.id).await?
        {
            print_faults(&format!("The symbols of {}", printable(&symbols.name)), &[fault])?;
            damaged.push(symbols.id);
        }
    }
    Ok(damaged)
}

fn contents(block: &BlockMeta) -> String {
    let services = Vec::from_iter(block.services()).join(", ");
    let (profiles, service) = (counted(block.profiles, "profile"), printable(&services));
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
