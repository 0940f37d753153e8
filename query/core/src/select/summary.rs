//! Counts what a selection holds, and notes what a person should know of it. No IO.

use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_model::labels::NARROW_FRAMES;
use flamelake_model::measure::NANOSECONDS;
use flamelake_model::{Kind, Origin, Source, UnixNanos};
use flamelake_render::{Summary, units};
use flamelake_store::block::ProfileRow;
use flamelake_store::weighing::RowAddress;
use flamelake_store::weighing::processes::are_alike;
use flamelake_store::weighing::terms::{Part, Term};

use super::rolled::RolledFigure;
use super::{SelectedProfiles, hints, rates};

#[derive(Default)]
struct Contents<'a> {
    units: BTreeSet<&'a str>,
    starts: Option<(UnixNanos, UnixNanos)>,
    size: i128,
    truncated_size: i128,
    is_from_picture: bool,
    lacks_time: bool,
}

impl Contents<'_> {
    fn add_starts(&mut self, (first, last): (UnixNanos, UnixNanos)) {
        let (oldest, newest) = self.starts.unwrap_or((first, last));
        self.starts = Some((oldest.min(first), newest.max(last)));
    }
}

impl SelectedProfiles {
    /// Fills in all of the summary but the total and its rate.
    pub(super) fn summarize(&mut self) -> Result<(), QueryError> {
        let mut summary = std::mem::take(&mut self.summary);
        let contents = self.contents();
        if contents.units.len() > 1 {
            return Err(QueryError::Invalid(format!(
                "{} is stored in units that cannot be added: {}; choose one with {{__unit__=\"…\"}}",
                summary.type_name,
                hints::listed(contents.units),
            )));
        }
        let neighbours = self.neighbours.iter().map(|term| self.loaded.row(term.address));
        let mut others =
            neighbours.chain(self.figures().filter(|one| one.figure.has_point).map(|one| one.row));
        let unit = contents.units.first().copied().or_else(|| Some(&others.next()?.measure.unit));
        summary.unit = unit.unwrap_or_default().to_owned();
        summary.rate_unit = units::rate_unit(&summary.type_name, &summary.unit);
        (summary.oldest, summary.newest) = contents.starts.unzip();
        self.count(&mut summary);
        self.note(&mut summary, &contents);

        drop(others);
        let loaded = &self.loaded;
        self.neighbours.retain(|term| loaded.row(term.address).measure.unit == summary.unit);
        self.keep_figures(|row| row.measure.unit == summary.unit);
        self.measure_activity(&mut summary);
        self.summary = summary;
        Ok(())
    }

    fn counted_figures(&self) -> impl Iterator<Item = RolledFigure<'_>> + Clone {
        self.figures().filter(|one| one.figure.has_profiles())
    }

    fn contents(&self) -> Contents<'_> {
        let mut addresses: Vec<RowAddress> = self.terms.iter().map(|term| term.address).collect();
        addresses.sort();
        addresses.dedup();
        // Rows are large and far apart, so one pass takes all that is needed of them.
        let (mut contents, mut last): (Contents<'_>, Option<&ProfileRow>) = Default::default();
        for row in addresses.iter().map(|address| self.loaded.row(*address)) {
            if last.replace(row).is_none_or(|last| !are_alike(last, row)) {
                contents.units.insert(&row.measure.unit);
            }
            contents.add_starts((row.header.time, row.header.time));
            contents.size += i128::from(row.total).abs();
            contents.truncated_size += i128::from(row.truncated_total).abs();
            contents.is_from_picture |=
                row.sample_label_names.iter().any(|name| name == NARROW_FRAMES);
            contents.lacks_time |= row.header.time_substituted;
        }
        for RolledFigure { figure, row, .. } in self.counted_figures() {
            contents.units.insert(&row.measure.unit);
            figure.starts.into_iter().for_each(|starts| contents.add_starts(starts));
            contents.size = contents.size.saturating_add(figure.size);
            contents.truncated_size = contents.truncated_size.saturating_add(figure.truncated_size);
            contents.is_from_picture |= figure.is_from_picture;
            contents.lacks_time |= figure.lacks_time;
        }
        contents
    }

    fn count(&self, summary: &mut Summary) {
        let (terms, start) = (&self.terms, self.range.start());
        // A snapshot that holds on from an hour of a rollup is counted there.
        let is_counted = |term: &&Term| {
            !matches!(term.part, Part::Hold { is_carried: true, .. })
                || term.within.start() <= start
        };
        let mut addresses =
            Vec::from_iter(terms.iter().filter(is_counted).map(|term| term.address));
        addresses.sort();
        addresses.dedup();
        summary.profiles = addresses.len() as u64;
        summary.restarts = terms.iter().filter(|term| term.restarted).count() as u64;
        summary.failures = self.failures.len() as u64;
        let mut processes = BTreeSet::from_iter(
            terms.chunk_by(|a, b| a.process == b.process).map(|run| run[0].process),
        );
        let mut profiled = Some(Duration::ZERO);
        let mut add_profiled = |more: Option<Duration>| {
            profiled = profiled.zip(more).map(|(sum, more)| sum.saturating_add(more))
        };
        for term in terms.iter().filter(|term| !term.is_subtracted()) {
            add_profiled(term.delta().map(|delta| delta.profiled).filter(|time| !time.is_zero()));
        }

        for RolledFigure { figure, row, process, .. } in self.figures() {
            if figure.has_profiles() {
                let is_first_hour = row.measure.kind == Kind::Gauge && figure.hour.start() <= start;
                summary.profiles +=
                    u64::from(figure.profiles + if is_first_hour { figure.carried } else { 0 });
                processes.insert(process);
                add_profiled(figure.profiled);
            }
            summary.restarts += figure.incidents.as_ref().map_or(0, |own| own.restarts);
            summary.failures += figure.incidents.as_ref().map_or(0, |own| own.failures);
        }
        // A lone snapshot may hold on from an hour that is left out.
        summary.profiles = summary.profiles.max(processes.len() as u64);
        summary.instances = processes.len() as u64;
        summary.profiled_seconds =
            profiled.filter(|sum| !sum.is_zero()).map(|sum| sum.as_secs_f64());
    }

    fn last_failure(&self) -> Option<(UnixNanos, &Origin, &str)> {
        let rows = self.failures.iter().map(|address| &self.loaded.row(*address).header);
        let rows =
            rows.map(|one| (one.time, &*one.origin, one.status.reason().unwrap_or_default()));
        let rolled = self.figures().filter_map(|one| {
            let (time, reason) = one.figure.incidents.as_ref()?.last_failure.as_ref()?;
            Some((*time, &*one.row.header.origin, reason.as_str()))
        });
        rows.chain(rolled).max()
    }

    fn note(&self, summary: &mut Summary, contents: &Contents<'_>) {
        let notes = &mut summary.notes;
        if let Some((time, origin, reason)) = self.last_failure() {
            notes.push(format!(
                "{} failed, the last at {} on {} {}: {reason}",
                units::counted(summary.failures, "scrape"),
                units::time(time),
                origin.service,
                origin.instance,
            ));
        }
        if summary.restarts > 0 {
            let restarts = units::counted(summary.restarts, "restart");
            notes.push(format!(
                "{restarts}: what a process counted after its last reading is missing."
            ));
        }
        let truncated = contents.truncated_size as f64 / contents.size as f64;
        if (0.001..=1.0).contains(&truncated) {
            notes.push(format!(
                "About {} is in stacks that the profiler probably cut short; they show as false roots.",
                units::percent(truncated),
            ));
        }
        if contents.is_from_picture {
            notes.push("Read from a picture: frames too narrow to draw are missing, and count as their callers' own.".to_owned());
        }
        if contents.lacks_time {
            notes
                .push("A profile without a time of its own is filed under its arrival.".to_owned());
        }
    }

    fn measure_activity(&self, summary: &mut Summary) {
        let Self { loaded, range, terms, neighbours, reporting, .. } = self;
        if summary.kind == Some(Kind::Gauge) {
            let held = terms.iter().map(|term| term.weight(*range) as f64);
            let held = held.chain(self.figures().map(|one| one.figure.live.as_nanos() as f64));
            summary.mean_instances = held.sum::<f64>() / self.whole_divisor(summary.kind) as f64;
        } else if summary.profiles > 0 {
            let total_of = |term: &Term| loaded.row(term.address).total;
            let activity =
                rates::of_deltas([terms, neighbours], self.figures(), reporting, *range, total_of);
            (summary.rate_seconds, summary.mean_instances) =
                (activity.seconds, activity.mean_instances);
            let is_import = |term: &Term| loaded.row(term.address).header.source == Source::Import;
            if activity.seconds.is_none()
                && summary.unit == NANOSECONDS
                && summary.kind == Some(Kind::Delta)
                && terms.iter().any(is_import)
            {
                let note = "There is no rate, since a file does not say how long it was recorded for. Import it with --length.";
                summary.notes.push(note.to_owned());
            }
        }
    }
}
