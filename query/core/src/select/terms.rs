//! How much each profile counts in a window. This is the arithmetic of `docs/numbers.md`. No IO.
//!
//! An answer is a sum of terms, each a profile times its weight, over one divisor. A delta weighs the
//! time that it stands for over the time that it observed. Of two readings of a counter, the later
//! weighs 1 and the earlier -1. A snapshot weighs the time for which it holds, and the divisor is
//! then the time in which any instance was live.
//!
//! For example, in a window of 40 s a heap is 100 MB at 0 s and 200 MB at 30 s. The weights are 30
//! and 10, and the answer is (100 × 30 + 200 × 10) / 40 = 125 MB.

use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_model::time::nanos;
use flamelake_model::{Kind, TimeRange, UnixNanos};
use flamelake_render::units;
use foldhash::HashSet;

use super::liveness::{Liveness, Surroundings};
use super::processes::{Candidate, Process};
use super::weights::Weight;
use super::{RowAddress, deltas, gauges, rates};

#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub address: RowAddress,
    /// Equal for the terms of one process.
    pub process: u32,
    /// See [`Process::ordinal`].
    pub ordinal: u32,
    pub part: Part,
    pub restarted: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Delta(Delta),
    /// A snapshot. It shares its time with `ties - 1` others taken at the same instant.
    Hold {
        held: TimeRange,
        ties: i128,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Delta {
    /// It belongs to the window that holds this.
    pub start: UnixNanos,
    /// Zero when it is unknown.
    pub profiled: Duration,
    /// Negative for the earlier of two readings.
    pub weight: Weight,
    /// `None` when the time that it stands for is unknown.
    pub cover: Option<Cover>,
}

/// The time that a delta accounts for.
#[derive(Debug, Clone, Copy)]
pub struct Cover {
    /// What a series spreads it over.
    pub span: TimeRange,
    /// From when to when it speaks for its process: as a rule, until the next one's span.
    pub live: (UnixNanos, UnixNanos),
    /// Its weighted total over this is its process's rate.
    pub duration: Duration,
    pub gaps: Gaps,
}

/// What the live time outside a span is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gaps {
    /// Nothing was used in it.
    Idle,
    /// It is taken to be like the span.
    Missing,
    /// The same, and a scrape of it has failed or is yet to come.
    MissedScrapes,
}

impl Cover {
    pub fn live_within(&self, window: TimeRange) -> Option<TimeRange> {
        TimeRange::new(self.live.0, self.live.1)?.intersect(window)
    }
}

impl Term {
    pub(super) fn new(one: &Candidate<'_>, id: usize, process: &Process<'_>, part: Part) -> Self {
        Self {
            address: one.address,
            process: id as u32,
            ordinal: process.ordinal,
            part,
            restarted: false,
        }
    }

    pub fn delta(&self) -> Option<&Delta> {
        if let Part::Delta(delta) = &self.part { Some(delta) } else { None }
    }

    pub fn is_subtracted(&self) -> bool {
        self.delta().is_some_and(|delta| delta.weight.0 < 0)
    }

    /// All the time that it says something of.
    pub fn reach(&self) -> Option<TimeRange> {
        match self.part {
            Part::Delta(Delta { cover: Some(Cover { span, live, .. }), .. }) => {
                TimeRange::new(span.start().min(live.0), span.end().max(live.1))
            }
            Part::Delta(Delta { start, .. }) => {
                TimeRange::new(start, start + Duration::from_nanos(1))
            }
            Part::Hold { held, .. } => Some(held),
        }
    }

    /// Over [`divisor`]. Only a snapshot's depends on the part of the window.
    pub fn weight(&self, within: TimeRange) -> i128 {
        match self.part {
            Part::Delta(delta) => delta.weight.0.into(),
            Part::Hold { held, ties } => {
                held.intersect(within).map_or(0, |held| i128::from(nanos(held.length())) / ties)
            }
        }
    }
}

/// For a gauge, the nanoseconds in which any of the instances was live. For deltas, a weight of one.
pub fn divisor<'a>(terms: impl IntoIterator<Item = &'a Term>, within: TimeRange) -> i128 {
    let mut terms = terms.into_iter().peekable();
    if terms.peek().is_none_or(|term| term.delta().is_some()) {
        return Weight::ONE.0.into();
    }
    let mut spans: Vec<_> = terms.filter_map(|term| term.reach()?.intersect(within)).collect();
    nanos(rates::union(&mut spans)).max(1).into()
}

/// `None` for a gauge, and when any profile lacks a duration.
pub fn profiled_seconds(terms: &[Term]) -> Option<f64> {
    let mut sum = Duration::ZERO;
    for term in terms.iter().filter(|term| !term.is_subtracted()) {
        sum = sum.saturating_add(Some(term.delta()?.profiled).filter(|time| !time.is_zero())?);
    }
    (!sum.is_zero()).then_some(sum.as_secs_f64())
}

/// Cumulative readings that are known to be of one process, oldest first.
pub struct CounterRun<'a> {
    process: usize,
    pub readings: Vec<Candidate<'a>>,
}

/// Without an instance's name, each reading is a run of its own.
pub fn counter_runs<'a>(processes: &[Process<'a>], range: TimeRange) -> Vec<CounterRun<'a>> {
    let mut runs = Vec::new();
    for (process, Process { profiles, .. }) in processes.iter().enumerate() {
        let is_wanted = |Candidate { row, selected, .. }: &&Candidate<'_>| {
            *selected && row.measure.kind == Kind::Cumulative && range.contains(row.header.time)
        };
        let readings: Vec<_> = profiles.iter().filter(is_wanted).copied().collect();
        let is_named = !profiles[0].row.header.origin.instance.is_empty();
        let each = readings.chunk_by(|_, _| is_named);
        runs.extend(each.map(|readings| CounterRun { process, readings: readings.to_vec() }));
    }
    runs
}

fn increases(question: &Question<'_>) -> Vec<Term> {
    let mut terms = Vec::new();
    for CounterRun { process: id, readings } in question.runs {
        for pair in readings.windows(2) {
            let (start, end) = (pair[0].row.header.time, pair[1].row.header.time);
            let (profiled, gaps) = (end.since(start), Gaps::Missing);
            let cover = TimeRange::new(start, end).map(|span| Cover {
                span,
                live: (start, end),
                duration: profiled,
                gaps,
            });
            let term = |reading, weight| {
                let delta = Delta { start, profiled, weight, cover };
                Term::new(reading, *id, &question.processes[*id], Part::Delta(delta))
            };
            let restarted = question.restarted.contains(&pair[1].address);
            terms.push(Term { restarted, ..term(&pair[1], Weight::ONE) });
            terms.extend((!restarted).then(|| term(&pair[0], Weight(-Weight::ONE.0))));
        }
    }
    terms
}

pub struct Question<'a> {
    pub processes: &'a [Process<'a>],
    pub runs: &'a [CounterRun<'a>],
    /// The readings that follow a restart.
    pub restarted: &'a HashSet<RowAddress>,
    pub range: TimeRange,
    /// It names a profile, a capture or a round, which then shows itself with no weight.
    pub is_own_view: bool,
    pub surroundings: &'a Surroundings<'a>,
}

#[derive(Debug, Default)]
pub struct Terms {
    pub kind: Option<Kind>,
    pub inside: Vec<Term>,
    /// Deltas that start outside the window, and say something of the time in it.
    pub neighbours: Vec<Term>,
}

/// Kinds that cannot be added never are: one is left out with a note, or the question is refused.
pub fn choose(question: &Question<'_>, notes: &mut Vec<String>) -> Result<Terms, QueryError> {
    let Question { processes, range, surroundings, .. } = *question;
    let rows = processes.iter().flat_map(|process| &process.profiles).map(|one| &one.row.header);
    let newest = rows.filter(|header| header.status.is_ok()).map(|header| header.time).max();
    let liveness = Liveness::new(surroundings, newest.unwrap_or(UnixNanos::MIN));

    let (mut neighbours, mut first_uploads) = (Vec::new(), Vec::new());
    let mut inside = deltas::terms(processes, &liveness, question.is_own_view);
    inside.retain(|term| {
        let Some(&Delta { start, weight, .. }) = term.delta() else { return false };
        match (range.contains(start), weight == Weight::ZERO) {
            (true, false) => return true,
            (true, true) => first_uploads.push(*term),
            (false, _) => neighbours
                .extend(term.reach().and_then(|time| time.intersect(range)).map(|_| *term)),
        }
        false
    });
    let holds = gauges::terms(processes, &liveness, range, surroundings.now);
    if !holds.is_empty() {
        if !inside.is_empty() {
            let changes = units::counted(inside.len() as u64, "profile");
            notes.push(format!(
                "Left out: {changes} of changes, not levels. See them with {{__kind__=\"delta\"}}."
            ));
        }
        return Ok(Terms { kind: Some(Kind::Gauge), inside: holds, neighbours: Vec::new() });
    }
    inside.extend(increases(question));

    let lone = question.runs.iter().filter(|run| run.readings.len() == 1);
    let mut lone: Vec<(usize, &Candidate<'_>)> =
        lone.map(|run| (run.process, &run.readings[0])).collect();
    let readings = lone.len();
    for term in first_uploads {
        let (id, profiles) = (term.process as usize, &processes[term.process as usize].profiles);
        lone.extend(profiles.iter().find(|one| one.address == term.address).map(|one| (id, one)));
    }
    if inside.is_empty() && readings > 1 {
        return Err(cannot_add(&Vec::from_iter(lone.iter().map(|(_, reading)| *reading))));
    }
    if inside.is_empty() && !lone.is_empty() {
        // How long a process has run is unknown, whatever duration its file states.
        let whole = |(id, reading): (usize, &Candidate<'_>)| {
            let start = reading.row.header.time;
            let delta = Delta { start, profiled: Duration::ZERO, weight: Weight::ONE, cover: None };
            Term::new(reading, id, &processes[id], Part::Delta(delta))
        };
        let inside = lone.into_iter().map(whole).collect();
        return Ok(Terms { kind: Some(Kind::Cumulative), inside, neighbours: Vec::new() });
    }
    if let Some((_, first)) = lone.first() {
        notes.push(format!(
            "Left out: {} counted since process start, with no earlier one of the same named instance \
             to subtract. See one with {{__profile_id__=\"{}\"}}.",
            units::counted(lone.len() as u64, "reading"),
            first.row.header.id,
        ));
    }
    Ok(Terms { kind: (!inside.is_empty()).then_some(Kind::Delta), inside, neighbours })
}

fn cannot_add(readings: &[&Candidate<'_>]) -> QueryError {
    const SHOWN: usize = 5;
    let line = |Candidate { row, .. }: &&Candidate<'_>| {
        let (header, origin) = (&row.header, &row.header.origin);
        let address = format!("{} {}", origin.service, origin.instance);
        format!(
            "\n  {{__profile_id__=\"{}\"}}  {} at {}",
            header.id,
            address.trim_end(),
            units::time(header.time)
        )
    };
    QueryError::Invalid(format!(
        "these are {} readings of {} counted since process start, which cannot be added. Import the files \
         of one process with one instance name to see the increase between them, or select one:{}{}",
        readings.len(),
        readings[0].row.measure.name,
        readings.iter().take(SHOWN).map(line).collect::<String>(),
        if readings.len() > SHOWN { "\n  …" } else { "" },
    ))
}

#[cfg(test)]
mod tests;
