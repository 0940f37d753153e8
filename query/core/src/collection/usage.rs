//! How much the store holds, and how fast that grows, measured from its own blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_api::usage::{SettingsStatus, Usage};
use flamelake_model::measure::BYTES;
use flamelake_model::settings::{Settings, WHY_TIFLASH_IS_OPT_IN};
use flamelake_model::time::format_seconds;
use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_render::units;
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::catalog::Reach;

use crate::Snapshot;
use crate::budget_notes::budget_warnings;

const DAY_SECONDS: f64 = 86_400.0;
const HOURS_MEASURED: usize = 3;
/// In less of an hour, the names that every block has once would pass for growth.
const LEAST_SEALED_TIME: Duration = Duration::from_secs(50 * 60);

/// What some blocks would take at the present interval, and the time that they cover.
#[derive(Default)]
struct Measured {
    bytes: f64,
    time: Duration,
}

impl Measured {
    async fn add(
        &mut self,
        snapshot: &Snapshot,
        hour: &[Arc<BlockMeta>],
    ) -> Result<(), QueryError> {
        let interval = snapshot.catalog.settings().interval();
        let mut spans = Vec::new();
        for (block, table) in snapshot.store.readable_profiles(hour.to_vec()).await? {
            let factor = |row: &ProfileRow| {
                row.header.round.map_or(1.0, |round| round.interval.div_duration_f64(interval))
            };
            let mean = table.rows.iter().map(factor).sum::<f64>() / table.rows.len().max(1) as f64;
            self.bytes += block.bytes() as f64 * mean;
            // Time in which nothing was collected must not water the rate down.
            spans.extend(table.rows.iter().map(|row| {
                let length =
                    row.header.round.map_or(Duration::from_secs(60), |round| round.interval);
                (
                    row.header.round.map_or(row.header.time.floor(length), |round| round.start),
                    length,
                )
            }));
        }
        spans.sort();
        let mut covered = UnixNanos::MIN;
        for (start, length) in spans {
            self.time += (start + length).since(start.max(covered));
            covered = covered.max(start + length);
        }
        Ok(())
    }
}

/// The bytes a day. Fresh blocks are several times larger than they will be, and say nothing.
async fn forecast(snapshot: &Snapshot) -> Result<Option<u64>, QueryError> {
    let mut hours: BTreeMap<Hour, Vec<Arc<BlockMeta>>> = BTreeMap::new();
    let last =
        snapshot.catalog.manifests.iter().rfind(|manifest| manifest.oldest_rolling.is_some());
    let listing =
        snapshot.list_blocks(TimeRange::between(last.map(|last| last.day), None)?).await?;
    for block in listing.blocks().filter(|block| block.keep == Keep::Rolling) {
        hours.entry(block.hour()).or_default().push(block.clone());
    }
    let is_sealed = |hour: &&Vec<Arc<BlockMeta>>| {
        hour[0].hour().end() <= snapshot.now && hour.iter().all(|b| b.sealed)
    };
    let mut sum = Measured::default();
    for hour in hours.values().rev().filter(is_sealed).take(HOURS_MEASURED) {
        let mut own = Measured::default();
        own.add(snapshot, hour).await?;
        if own.time >= LEAST_SEALED_TIME {
            (sum.bytes, sum.time) = (sum.bytes + own.bytes, sum.time + own.time);
        }
    }
    // Rollups take a share on top of the blocks that they are made from.
    let rolled = listing.rollups().filter(|rollup| rollup.history.is_empty());
    let is_rolled = |block: &&Arc<BlockMeta>| {
        rolled
            .clone()
            .any(|one| block.has_service(&one.service) && one.live.contains_key(&block.hour()))
    };
    let made_from: u64 =
        hours.values().flatten().filter(is_rolled).map(|block| block.bytes()).sum();
    sum.bytes *=
        1.0 + rolled.map(|rollup| rollup.bytes()).sum::<u64>() as f64 / made_from.max(1) as f64;
    Ok((!sum.time.is_zero()).then(|| (sum.bytes / sum.time.as_secs_f64() * DAY_SECONDS) as u64))
}

pub async fn status(snapshot: &Snapshot) -> Result<SettingsStatus, QueryError> {
    let (catalog, settings) =
        (&snapshot.open(&Reach::pinned()).await?, snapshot.catalog.settings());
    let unfiled = catalog.unfiled_blocks().filter(|block| block.keep == Keep::Rolling);
    let filed = catalog.manifests.iter().filter_map(|manifest| manifest.oldest_rolling);
    let (sizes, oldest) = (catalog.sizes(), unfiled.map(|block| block.oldest).chain(filed).min());
    let bytes_per_day = forecast(snapshot).await?;
    let usage = Usage {
        stored_bytes: catalog.stored_bytes(),
        continuous_bytes: sizes.continuous,
        history_bytes: sizes.history,
        capture_bytes: sizes.captures,
        import_bytes: sizes.imports,
        symbol_bytes: catalog.symbols.bytes(),
        kept_bytes: catalog.budget().kept_bytes,
        replaced_bytes: catalog.retired_bytes(),
        oldest,
        history_from: catalog
            .holdings()
            .values()
            .filter_map(|own| own.history)
            .map(TimeRange::start)
            .min(),
        bytes_per_day,
    };
    let mut notes = budget_warnings(catalog, snapshot.now);
    notes.extend(budget_note(&settings, &usage, catalog.budget().rolling_limit()));
    notes.push(match settings.tiflash {
        true => format!("TiFlash is profiled on the schedule, although {WHY_TIFLASH_IS_OPT_IN}."),
        false => format!("TiFlash is left out of the schedule, since {WHY_TIFLASH_IS_OPT_IN}."),
    });
    for report in catalog.agents.values().filter(|report| !report.is_silent(snapshot.now)) {
        let (agent, interval) = (&report.agent, format_seconds(report.interval_seconds));
        if !report.takes_orders {
            notes.push(format!(
                "The agent {agent} has no --receiver, so it follows only its flags."
            ));
        } else if catalog.settings.chosen.interval_seconds.is_none()
            && report.interval_seconds != settings.interval_seconds
        {
            notes.push(format!(
                "The agent {agent} has its own interval, {interval}, until one is set here."
            ));
        }
    }
    Ok(SettingsStatus { settings, usage, notes })
}

fn budget_note(settings: &Settings, usage: &Usage, room: u64) -> Option<String> {
    let per_day = usage.bytes_per_day? as f64;
    let (days, wanted) = (room as f64 / per_day, settings.retention_seconds as f64 / DAY_SECONDS);
    (days < wanted).then(|| {
        format!(
            "At this rate the budget holds {days:.1} days, and the retention of {} needs {}.",
            format_seconds(settings.retention_seconds),
            units::amount((wanted * per_day).ceil(), BYTES),
        )
    })
}
