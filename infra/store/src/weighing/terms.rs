//! How much each profile counts in a window. No IO.
//!
//! An answer is a sum of terms, each a profile times its weight, over one divisor. A delta weighs the
//! time that it stands for over the time that it observed. Of two readings of a counter, the later
//! weighs 1 and the earlier -1. A snapshot weighs the time for which it holds, and the divisor is
//! then the time in which any instance was live.
//!
//! For example, in a window of 40 s a heap is 100 MB at 0 s and 200 MB at 30 s. The weights are 30
//! and 10, and the answer is (100 × 30 + 200 × 10) / 40 = 125 MB.

use std::time::Duration;

use flamelake_model::time::nanos;
use flamelake_model::{Kind, TimeRange, UnixNanos};
use foldhash::HashSet;

use super::RowAddress;
use super::processes::{Candidate, Process};
use super::weights::Weight;

#[derive(Debug, Clone, Copy)]
pub struct Term {
    pub address: RowAddress,
    /// Equal for the terms of one process.
    pub process: u32,
    /// See [`Process::ordinal`].
    pub ordinal: u32,
    pub part: Part,
    pub restarted: bool,
    /// It speaks only of this time. Rollups speak of the rest of the window.
    pub within: TimeRange,
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Delta(Delta),
    /// A snapshot. It shares its time with `ties - 1` others taken at the same instant.
    Hold {
        held: TimeRange,
        ties: i128,
        /// It was taken before `held` starts.
        is_carried: bool,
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
    pub fn new(one: &Candidate<'_>, id: usize, process: &Process<'_>, part: Part) -> Self {
        Self {
            address: one.address,
            process: id as u32,
            ordinal: process.ordinal,
            part,
            restarted: false,
            within: TimeRange::ALL,
        }
    }

    pub fn delta(&self) -> Option<&Delta> {
        if let Part::Delta(delta) = &self.part { Some(delta) } else { None }
    }

    pub fn is_subtracted(&self) -> bool {
        self.delta().is_some_and(|delta| delta.weight.0 < 0)
    }

    /// The same, speaking only of this time. `None` if a snapshot does not hold in it.
    pub fn cut_to(mut self, within: TimeRange) -> Option<Self> {
        if let Part::Hold { held, is_carried, .. } = &mut self.part {
            *is_carried |= held.start() < within.start();
            *held = held.intersect(within)?;
        }
        Some(Self { within, ..self })
    }

    /// All the time that it says something of.
    pub fn reach(&self) -> Option<TimeRange> {
        let whole = match self.part {
            Part::Delta(Delta { cover: Some(Cover { span, live, .. }), .. }) => {
                TimeRange::new(span.start().min(live.0), span.end().max(live.1))?
            }
            Part::Delta(Delta { start, .. }) => TimeRange::starting(start, Duration::ZERO),
            Part::Hold { held, .. } => held,
        };
        whole.intersect(self.within)
    }

    /// Over [`Weight::ONE`], or a gauge's live time. Only a snapshot's depends on the part of the window.
    pub fn weight(&self, within: TimeRange) -> i128 {
        match self.part {
            Part::Delta(delta) => delta.weight.0.into(),
            Part::Hold { held, ties, .. } => {
                held.intersect(within).map_or(0, |held| i128::from(nanos(held.length())) / ties)
            }
        }
    }
}

/// Cumulative readings that are known to be of one process, oldest first.
pub struct CounterRun<'a> {
    pub process: usize,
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

/// `restarts` are the readings that follow one.
pub fn increases(
    processes: &[Process<'_>],
    runs: &[CounterRun<'_>],
    restarts: &HashSet<RowAddress>,
) -> Vec<Term> {
    let mut terms = Vec::new();
    for CounterRun { process: id, readings } in runs {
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
                Term::new(reading, *id, &processes[*id], Part::Delta(delta))
            };
            let restarted = restarts.contains(&pair[1].address);
            terms.push(Term { restarted, ..term(&pair[1], Weight::ONE) });
            terms.extend((!restarted).then(|| term(&pair[0], Weight(-Weight::ONE.0))));
        }
    }
    terms
}
