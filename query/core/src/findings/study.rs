//! From chosen profiles to a study of them. No IO.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flamelake_analysis::{Instance, Mark, MarkKind, Observation, Study};
use flamelake_api::QueryError;
use flamelake_api::query::{Per, Selection, StackFilter};
use flamelake_api::watch::VERSION_LABELS;
use flamelake_model::measure::{BYTES, NANOSECONDS};
use flamelake_model::{Kind, Origin, Source};
use flamelake_render::{Summary, units};
use flamelake_store::weighing::RowAddress;
use flamelake_store::weighing::terms::{Delta, Part, Term};
use foldhash::HashMap;

use super::sums::{self, SliceUses};
use crate::Snapshot;
use crate::select::SelectedProfiles;
use crate::select::history::Reading;
use crate::select::matching::RowMatcher;

#[derive(Default)]
pub struct Uses {
    /// For each profile, the observations that it is added to or taken from.
    pub rows: HashMap<RowAddress, Vec<(u32, i64)>>,
    /// By the position of the rolled part.
    pub slices: BTreeMap<usize, SliceUses>,
}

/// An instance whose first profile is later than this, after the window's first, has arrived.
const LATE: Duration = Duration::from_secs(180);

fn instance(origin: &Origin, ordinal: u32) -> Instance {
    let label = |name| origin.get(name).unwrap_or_default().to_owned();
    Instance {
        cluster: origin.cluster().to_owned(),
        service: origin.service.clone(),
        role: label("role"),
        name: origin.instance.clone(),
        ordinal,
    }
}

/// Whether a gate's sides are files that each hold one run of the same work. A slower build then runs
/// for longer, at the same rate. Files that were cut off after whole seconds are not, unless the
/// new ones are just a little longer.
pub fn are_runs_of_fixed_work(sides: &[(SelectedProfiles, &Selection)]) -> bool {
    let lengths = |(SelectedProfiles { loaded, terms, .. }, _): &(SelectedProfiles, &Selection)| {
        let length = |term: &Term| {
            let is_file = loaded.row(term.address).header.source == Source::Import;
            Some(term.delta()?.profiled.as_secs_f64()).filter(|length| is_file && *length > 0.0)
        };
        terms.iter().map(length).collect::<Option<Vec<f64>>>().filter(|all| !all.is_empty())
    };
    let [Some(now), Some(base)] = &Vec::from_iter(sides.iter().map(lengths))[..] else {
        return false;
    };
    let is_timed =
        |length: &f64| *length >= 5.0 && (length - length.round()).abs() <= length / 40.0;
    let [now_mean, base_mean] = [now, base].map(|all| all.iter().sum::<f64>() / all.len() as f64);
    !now.iter().chain(base).all(is_timed) || (1.05..1.5).contains(&(now_mean / base_mean))
}

/// The first side is not the baseline.
pub fn of(
    snapshot: &Snapshot,
    sides: &[(SelectedProfiles, &Selection)],
    absolute: bool,
    per: Per,
) -> (Study, Vec<Uses>) {
    let summaries = || {
        sides.iter().map(|(selected, _)| &selected.summary).filter(|summary| summary.profiles > 0)
    };
    let Summary { type_name, unit, rate_unit, .. } =
        summaries().next().unwrap_or(&sides[0].0.summary);
    let has_rates = !absolute && summaries().all(|summary| summary.rate_seconds.is_some());
    let is_of_files = |(side, _): &(SelectedProfiles, &Selection)| {
        side.rolled.is_empty()
            && side
                .terms
                .iter()
                .all(|term| side.loaded.row(term.address).header.source == Source::Import)
    };
    let mut study = Study {
        are_timed_runs: !has_rates && unit == NANOSECONDS && sides.iter().all(is_of_files),
        type_name: type_name.clone(),
        unit: if has_rates { rate_unit } else { unit }.clone(),
        quantum: 1.0,
        ..Study::default()
    };
    let (mut ids, mut all_uses) = (BTreeMap::new(), Vec::new());
    for (side, (selected, selection)) in sides.iter().enumerate() {
        let SelectedProfiles { loaded, terms, summary, .. } = selected;
        let instances = if per == Per::Total { summary.mean_instances.max(1.0) } else { 1.0 };
        let mut uses = Uses::default();
        for term in terms {
            let row = loaded.row(term.address);
            let (time, duration) = match term.part {
                // It follows the reading that it is taken from.
                _ if term.is_subtracted() => {
                    uses.rows
                        .entry(term.address)
                        .or_default()
                        .push((study.observations.len() as u32 - 1, -1));
                    continue;
                }
                // Samples are gathered without their weights, so this is the time that was observed.
                Part::Delta(Delta { start, weight, cover, profiled }) => {
                    (start, cover.map_or(profiled, |cover| cover.duration.div_f64(weight.as_f64())))
                }
                // One that only holds into the window is the other side's, or nobody's.
                Part::Hold { .. } if !selection.range.contains(row.header.time) => continue,
                Part::Hold { .. } => (row.header.time, Duration::ZERO),
            };
            if [NANOSECONDS, BYTES].contains(&unit.as_str()) {
                study.quantum = study.quantum.max(row.measure.period as f64);
            }
            let instance =
                *ids.entry(instance(&row.header.origin, term.ordinal)).or_insert_with_key(|new| {
                    study.instances.push(new.clone());
                    study.instances.len() as u32 - 1
                });
            let exposure = if has_rates {
                1.0 / units::rate_factor(unit, duration.as_secs_f64())
            } else {
                1.0
            };
            uses.rows.entry(term.address).or_default().push((study.observations.len() as u32, 1));
            let (exposure, is_baseline) = (exposure / instances, side > 0);
            study.observations.push(Observation {
                time,
                duration,
                exposure,
                instance,
                is_baseline,
            });
        }
        for one in sums::observations(selected) {
            let instance = *ids.entry(one.instance).or_insert_with_key(|new| {
                study.instances.push(new.clone());
                study.instances.len() as u32 - 1
            });
            let exposure = match summary.kind {
                Some(Kind::Gauge) => one.observation.exposure,
                _ if has_rates => 1.0 / units::rate_factor(unit, one.observation.exposure),
                _ => one.profiles as f64,
            };
            if [NANOSECONDS, BYTES].contains(&unit.as_str()) {
                study.quantum = study.quantum.max(one.quantum);
            }
            uses.slices
                .entry(one.part)
                .or_default()
                .insert(one.slice, (study.observations.len() as u32, one.factor));
            let (exposure, is_baseline) = (exposure / instances, side > 0);
            study.observations.push(Observation {
                exposure,
                instance,
                is_baseline,
                ..one.observation
            });
        }
        all_uses.push(uses);
    }
    let SelectedProfiles { loaded, earlier, .. } = &sides[0].0;
    let earlier = earlier
        .iter()
        .map(|(address, ordinal)| instance(&loaded.row(*address).header.origin, *ordinal));
    study.running_before = earlier.filter_map(|one| ids.get(&one).copied()).collect();
    study.marks = marks(snapshot, &sides[0].0, sides[0].1, &ids);
    (study, all_uses)
}

fn marks(
    snapshot: &Snapshot,
    selected: &SelectedProfiles,
    selection: &Selection,
    ids: &BTreeMap<Instance, u32>,
) -> Vec<Mark> {
    let (loaded, matcher) =
        (&selected.loaded, RowMatcher::new(&selection.selector, &snapshot.catalog));
    let id = |origin: &Origin, ordinal| ids.get(&instance(origin, ordinal)).copied();
    // Only counters tell of a restart, and it lies between their two readings.
    let restarted = loaded
        .rows()
        .map(|(_, row)| row)
        .filter(|row| row.header.restarted && matcher.matches(row));
    let mut marks: BTreeSet<Mark> = restarted
        .filter_map(|row| {
            Some(Mark {
                time: row.header.time + row.duration / 2,
                instance: id(&row.header.origin, 0)?,
                kind: MarkKind::Restart,
            })
        })
        .collect();

    let mut headers: Vec<_> = selected
        .terms
        .iter()
        .map(|term| (&loaded.row(term.address).header, term.ordinal))
        .collect();
    headers.sort_by_key(|(header, _)| header.time);
    let (mut versions, mut seen) = (HashMap::default(), BTreeSet::new());
    for (header, ordinal) in &headers {
        let Some(instance) = id(&header.origin, *ordinal) else { continue };
        let version =
            VERSION_LABELS.iter().find_map(|name| header.origin.get(name)).unwrap_or_default();
        let is_late = header.time > headers[0].0.time + LATE;
        let is_new = seen.insert(version) && !version.is_empty();
        let kind = match versions.insert(instance, version) {
            Some(before) if before != version => MarkKind::Version(version.to_owned()),
            None if is_late && is_new => MarkKind::Version(version.to_owned()),
            None if is_late => MarkKind::Arrival,
            _ => continue,
        };
        marks.insert(Mark { time: header.time, instance, kind });
    }
    marks.into_iter().collect()
}

/// With the total before any filter, which is all that the profiles themselves tell.
pub fn summary(selected: &SelectedProfiles, stacks: &StackFilter) -> Result<Summary, QueryError> {
    let weights = selected.weights();
    let mut summary = selected.summary_with(
        selected.whole_total(&weights),
        weights.divisor,
        Reading::Functions,
    )?;
    if !stacks.is_empty() || !selected.sample_matchers.is_empty() {
        summary.notes.push("This total is before the filters on stacks and samples; findings and their shares are after them.".to_owned());
    }
    Ok(summary)
}
