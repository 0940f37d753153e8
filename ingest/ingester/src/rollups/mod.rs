//! Writes rollups: of new hours, and of other rollups that are joined, folded or cut.

pub(crate) mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_model::{Hour, TimeRange, UnixNanos};
use flamelake_store::block::{BlockMeta, Keep, ProfileRow};
use flamelake_store::catalog::{Commit, Listing, Reach};
use flamelake_store::rollup::{EncodedRollup, Figure, Figures, HourRoller, Rollup, RollupMeta};
use flamelake_store::{StoreError, blocking};
use plan::{RollUp, ServiceEntries};

use crate::{Ingester, count};

/// Picks whole groups of a rollup's figures to leave out.
pub(crate) type LeaveOut = Arc<dyn Fn(&RollupMeta, &Figures) -> Vec<bool> + Send + Sync>;

/// An hour as it was rolled up.
struct RolledHour {
    hour: Hour,
    made_from: Vec<Arc<BlockMeta>>,
    /// It is history already, and these are only the profiles that came late.
    is_late: bool,
    types: BTreeMap<String, Rollup>,
}

impl Ingester {
    /// Says whether it committed. It does not if the store has changed under it.
    pub(crate) async fn roll_up(
        &self,
        listing: &Listing,
        job: &RollUp,
        leave_out: Option<LeaveOut>,
    ) -> Result<bool, StoreError> {
        let now = (self.clock)();
        let mut hours = self.roll_hours(listing, job, now).await?;
        let mut new = EncodedRollup::new(planned_entry(listing, job, &hours, now));
        let names = job.inputs.iter().flat_map(|input| input.type_names().map(str::to_owned));
        let names = names.chain(hours.iter().flat_map(|hour| hour.types.keys().cloned()));
        let mut kept_hours = BTreeSet::new();
        for name in BTreeSet::from_iter(names) {
            let mut stored = Vec::new();
            for input in job
                .inputs
                .iter()
                .filter(|one| !one.is_empty() && one.type_names().any(|own| own == name))
            {
                stored.push((input.clone(), self.store.rollups.load(input, &name).await?));
            }
            let rolled = hours.iter_mut().filter_map(|hour| hour.types.remove(&name)).collect();
            let leave_out = leave_out.clone();
            let add = move || {
                let joined = join(stored, rolled, &new.meta, leave_out);
                let hours =
                    joined.iter().flat_map(|rollup| &rollup.figures.rows).map(|figure| figure.hour);
                let hours = BTreeSet::from_iter(hours);
                joined.map_or(Ok(()), |rollup| new.add(&name, &rollup)).map(|()| (new, hours))
            };
            let own_hours;
            (new, own_hours) = blocking(add).await?;
            kept_hours.extend(own_hours);
        }
        kept_hours.retain(|hour| new.meta.has_history(*hour));
        new.meta.history = TimeRange::joined(kept_hours.into_iter().map(Hour::range).collect());

        let (id, span) = (new.meta.id, new.meta.span);
        let upload = match new.meta.is_empty() {
            true => Default::default(),
            false => self.store.upload_rollup(new).await?,
        };
        let symbols = &listing.symbols;
        let replace = |listing: &Listing| {
            let mut blocks = hours.iter().flat_map(|hour| &hour.made_from);
            if blocks.any(|block| symbols.ids_for(block) != listing.symbols.ids_for(block)) {
                return None;
            }
            let services = plan::by_service(listing);
            let entries = services.get(job.service.as_str())?;
            (listing.accepts(id) && is_unchanged(entries, job, &hours)).then(|| Commit {
                rollups: [upload.rollups.clone(), no_longer_late(entries, job)].concat(),
                removed: job.inputs.iter().map(|input| input.id).collect(),
                ..Commit::new((self.clock)())
            })
        };
        let reach = job.inputs.iter().fold(Reach::of(span), |reach, input| reach.and(input.span));
        let has_landed = self.store.catalog.transact_in(&reach, replace).await?;
        if has_landed {
            self.store.withdraw_notice(upload).await;
            count(&self.counts.rolled_hours, hours.len());
        }
        Ok(has_landed)
    }

    async fn roll_hours(
        &self,
        listing: &Listing,
        job: &RollUp,
        now: UnixNanos,
    ) -> Result<Vec<RolledHour>, StoreError> {
        let services = plan::by_service(listing);
        let Some(entries) = services.get(job.service.as_str()) else { return Ok(Vec::new()) };
        let (mut roller, mut hours) =
            (HourRoller::new(&self.store, &job.service, &listing.symbols, now), Vec::new());
        for &hour in &job.hours {
            let (made_from, is_late) = (entries.near(hour), entries.has_history(hour));
            let known = self.known_times(entries, hour).await?;
            // History has no ids. So to count nothing twice, a late profile is added only where its
            // instance has none.
            let counts = |row: &ProfileRow| {
                let (header, key) =
                    (&row.header, (row.measure.name.clone(), row.header.origin.instance.clone()));
                header.time.hour() == hour
                    && Keep::of(header) == Keep::Rolling
                    && known
                        .get(&key)
                        .is_none_or(|(first, last)| !(*first..=*last).contains(&header.time))
            };
            let types =
                roller.roll_up(hour, made_from.clone(), &|row| !is_late || counts(row)).await?;
            hours.push(RolledHour { hour, made_from, is_late, types });
        }
        Ok(hours)
    }

    /// By type and instance, the first and the last attempt that history has of this hour.
    async fn known_times(
        &self,
        entries: &ServiceEntries<'_>,
        hour: Hour,
    ) -> Result<BTreeMap<(String, String), (UnixNanos, UnixNanos)>, StoreError> {
        let mut known = BTreeMap::new();
        for rollup in entries.rollups.iter().filter(|rollup| rollup.has_history(hour)) {
            for name in rollup.type_names() {
                let figures = self.store.rollups.figures(rollup, name).await?;
                for figure in figures.rows.iter().filter(|figure| figure.hour == hour) {
                    let instance =
                        &figures.streams[figure.stream as usize].row.header.origin.instance;
                    let failure =
                        figure.incidents.as_ref().and_then(|own| own.last_failure.as_ref());
                    // Only the last failure's time is kept, so any may have come before.
                    let failures = failure.map(|(time, _)| (hour.start(), *time));
                    for (first, last) in figure.starts.into_iter().chain(failures) {
                        let times = known
                            .entry((name.to_owned(), instance.clone()))
                            .or_insert((first, last));
                        *times = (first.min(times.0), last.max(times.1));
                    }
                }
            }
        }
        Ok(known)
    }
}

/// The new rollup's entry, but for what its types add.
fn planned_entry(
    listing: &Listing,
    job: &RollUp,
    hours: &[RolledHour],
    now: UnixNanos,
) -> RollupMeta {
    let mut meta =
        RollupMeta::empty(listing.new_block_id(now), &job.service, job.detail, now.hour().range());
    let mut sample_labels = BTreeSet::new();
    for input in &job.inputs {
        meta.live.extend(&input.live);
        meta.history.extend(&input.history);
        meta.late.extend(input.late.iter().filter(|hour| !job.hours.contains(hour)));
        meta.expired_until = meta.expired_until.max(input.expired_until);
        meta.hold_seconds = meta.hold_seconds.max(input.hold_seconds);
        sample_labels.extend(input.sample_labels.iter().cloned());
    }
    for RolledHour { hour, made_from, is_late, .. } in hours {
        if *is_late {
            meta.make_history(*hour, hour.end());
        } else {
            let commit = made_from.iter().filter_map(|block| block.commit).max();
            meta.live.insert(*hour, commit.unwrap_or(0));
        }
        for block in made_from {
            meta.hold_seconds = meta.hold_seconds.max(block.hold_seconds);
            for share in block.shares().iter().filter(|share| share.service == job.service) {
                sample_labels.extend(share.names.sample_labels.iter().cloned());
            }
        }
    }
    meta.history = TimeRange::joined(meta.history);
    meta.sample_labels = sample_labels.into_iter().collect();
    let times = meta.live.keys().map(|hour| hour.range()).chain(meta.history.iter().copied());
    meta.span = times.reduce(TimeRange::spanning).unwrap_or(meta.span);
    meta
}

/// One type of the new rollup.
fn join(
    stored: Vec<(Arc<RollupMeta>, Rollup)>,
    mut parts: Vec<Rollup>,
    new: &RollupMeta,
    leave_out: Option<LeaveOut>,
) -> Option<Rollup> {
    for (meta, whole) in stored {
        let left_out = leave_out.as_ref().map(|leave_out| leave_out(&meta, &whole.figures));
        let keep = |figure: &Figure| {
            meta.has(figure.hour)
                && left_out.as_ref().is_none_or(|groups| !groups[figure.group as usize])
        };
        let kept = match whole.figures.rows.iter().all(keep) {
            true => Some(whole),
            false => Rollup::joined(&[whole], keep),
        };
        parts.extend(
            kept.map(
                |kept| if meta.detail < new.detail { kept.coarsened(new.detail) } else { kept },
            ),
        );
    }
    if parts.len() == 1 { parts.pop() } else { Rollup::joined(&parts, |_| true) }
}

/// Whether the job would still be made from just the same.
fn is_unchanged(entries: &ServiceEntries<'_>, job: &RollUp, hours: &[RolledHour]) -> bool {
    let ids = |blocks: &[Arc<BlockMeta>]| Vec::from_iter(blocks.iter().map(|block| block.id));
    job.inputs.iter().all(|input| entries.rollups.contains(&input))
        && hours.iter().all(|RolledHour { hour, made_from, is_late, .. }| {
            entries.awaits_rollup(*hour)
                && entries.has_history(*hour) == *is_late
                && ids(&entries.near(*hour)) == ids(made_from)
        })
}

/// The new entries of the other rollups whose late profiles the job takes in.
fn no_longer_late(entries: &ServiceEntries<'_>, job: &RollUp) -> Vec<Arc<RollupMeta>> {
    let mut changed = Vec::new();
    for other in entries.rollups.iter().filter(|other| !job.inputs.contains(other)) {
        if job.hours.iter().any(|hour| other.late.contains(hour)) {
            let mut other = RollupMeta::clone(other);
            other.late.retain(|hour| !job.hours.contains(hour));
            changed.push(Arc::new(other));
        }
    }
    changed
}
