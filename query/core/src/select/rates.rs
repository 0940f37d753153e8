//! From the processes' own rates to that of a whole selection. No IO.
//!
//! Rates add up as gauges do, by the time for which each process was live. For example, in ten
//! minutes `a` uses 1 core and half of its scrapes fail, and `b` uses 0.5 cores for five minutes and
//! ends. The rate is (1 × 10 + 0.5 × 5) / 10 = 1.25 cores, of 1.5 instances.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::labels::is_silent_when_idle;
use flamelake_model::measure::longest_hold;
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::catalog::Listing;
use flamelake_store::weighing::processes::has_sender;
use flamelake_store::weighing::terms::{Delta, Gaps, Part, Term};
use flamelake_store::weighing::weights::Weight;

use super::SelectedProfiles;
use super::rolled::RolledFigure;

/// The time that any of them covers.
pub fn union(spans: &mut [TimeRange]) -> Duration {
    spans.sort_by_key(|span| span.start());
    let (mut length, mut covered) = (Duration::ZERO, UnixNanos::MIN);
    for span in spans {
        length += span.end().since(span.start().max(covered));
        covered = covered.max(span.end());
    }
    length
}

/// When senders that are silent when idle are known to have been running, since one sent something.
pub fn reporting_times(listing: &Listing, selected: &SelectedProfiles) -> Vec<TimeRange> {
    let deltas = selected.terms.iter().chain(&selected.neighbours).filter_map(Term::delta);
    let covers = deltas.filter(|delta| !delta.profiled.is_zero()).filter_map(|delta| delta.cover);
    let covers = Vec::from_iter(covers.filter(|cover| cover.gaps == Gaps::Idle));
    let figures =
        || selected.figures().map(|one| one.figure).filter(|one| !one.shortest_span.is_zero());
    let lengths = covers.iter().map(|cover| cover.span.length());
    let Some(length) = lengths.chain(figures().map(|one| one.shortest_span)).min() else {
        return Vec::new();
    };

    let is_silent =
        |labels: &[String]| is_silent_when_idle(|name| labels.iter().any(|own| own == name));
    let mut spans = Vec::new();
    for block in listing.blocks() {
        for share in block.shares().iter() {
            if is_silent_when_idle(|name| share.names.labels.contains(name)) {
                spans.push((share.oldest, share.newest + length));
            }
        }
    }
    let history = listing
        .rollups()
        .filter(|rollup| is_silent(&rollup.labels))
        .flat_map(|rollup| &rollup.history);
    spans.extend(history.map(|hours| (hours.start(), hours.end())));
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let is_joined = next.0.since(kept.1) <= longest_hold(None);
        kept.1 = if is_joined { kept.1.max(next.1) } else { kept.1 };
        is_joined
    });
    // If nothing else reports, the time starts with a burst of work. It must then end before one.
    let mut starts: Vec<_> = covers.iter().map(|cover| cover.span.start()).collect();
    starts.extend(figures().filter_map(|one| one.starts).flat_map(<[UnixNanos; 2]>::from));
    starts.sort_unstable();
    starts.dedup();
    if let ([first, .., before, last] | [first @ before, last], Some(span)) =
        (&starts[..], spans.last_mut())
        && span.0 == *first
    {
        span.1 = span.1.max(*last + last.since(*before).min(longest_hold(None)));
    }
    spans.into_iter().filter_map(|(start, end)| TimeRange::new(start, end)).collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Activity {
    /// What the total is divided by. `None` when a profile stands for an unknown time.
    pub seconds: Option<f64>,
    pub mean_instances: f64,
}

/// One process's part of a window.
#[derive(Default)]
struct Tally {
    total: f64,
    /// What its profiles in the window stand for.
    seconds: f64,
    live_seconds: f64,
    is_silent: bool,
}

/// `neighbours` start outside the window, but their processes were live in it. `total_of` gives a
/// profile's own total.
pub fn of_deltas<'a>(
    [terms, neighbours]: [&[Term]; 2],
    figures: impl Iterator<Item = RolledFigure<'a>> + Clone,
    reporting: &[TimeRange],
    window: TimeRange,
    total_of: impl Fn(&Term) -> i64,
) -> Activity {
    // History's hours are whole, and may reach outside it.
    let whole =
        figures.clone().map(|one| one.figure.hour.range()).fold(window, TimeRange::spanning);
    let mut tallies: BTreeMap<u32, Tally> = BTreeMap::new();
    let mut lives: Vec<TimeRange> =
        reporting.iter().filter_map(|time| time.intersect(whole)).collect();
    lives.reserve(terms.len() + neighbours.len());
    let (mut is_known, mut has_lone_push) = (true, false);
    for RolledFigure { figure, row, process, .. } in figures {
        if figure.has_profiles() || !figure.live.is_zero() {
            let tally = tallies.entry(process).or_default();
            tally.total += figure.total as f64 / Weight::ONE.0 as f64;
            tally.seconds += figure.stood_for.as_secs_f64();
            tally.live_seconds += figure.live.as_secs_f64();
            tally.is_silent = figure.is_silent || (figure.lacks_cover && has_sender(row));
            lives.extend(&figure.lives);
            is_known &= !figure.lacks_cover || has_sender(row);
            has_lone_push |= figure.lacks_cover;
        }
    }
    for (run, is_inside) in [(terms, true), (neighbours, false)] {
        for own in run.chunk_by(|a, b| a.process == b.process) {
            let tally = tallies.entry(own[0].process).or_default();
            for term in own {
                let Part::Delta(Delta { weight, cover, .. }) = term.part else { continue };
                if is_inside {
                    tally.total += total_of(term) as f64 * weight.as_f64();
                }
                if term.is_subtracted() {
                    continue;
                }
                let Some(cover) = cover else {
                    is_known = false;
                    continue;
                };
                tally.seconds += if is_inside { cover.duration.as_secs_f64() } else { 0.0 };
                tally.is_silent = cover.gaps == Gaps::Idle;
                if let Some(live) =
                    window.intersect(term.within).and_then(|own| cover.live_within(own))
                {
                    tally.live_seconds += live.length().as_secs_f64();
                    lives.push(live);
                }
            }
        }
    }
    // A push with no duration and no neighbour in its service is taken to be like any other such.
    let has_others = tallies.values().any(|one| one.is_silent && one.seconds > 0.0);
    if !is_known || (has_lone_push && !has_others) {
        return Activity { seconds: None, mean_instances: tallies.len() as f64 };
    }
    let any_live = union(&mut lives).as_secs_f64();
    let sum = |of: fn(&Tally) -> f64| tallies.values().map(of).sum::<f64>();
    let (all_live, seconds) = (sum(|one| one.live_seconds), sum(|one| one.seconds));
    let seen_live =
        sum(|one| if one.seconds > 0.0 && !one.is_silent { one.live_seconds } else { 0.0 });
    let mean_instances = if any_live > 0.0 { (all_live / any_live).max(1.0) } else { 1.0 };

    // A process with no profile of its own in the window is taken to be like the others.
    let unseen = sum(|one| if one.is_silent { 0.0 } else { one.live_seconds }) / seen_live;
    let used = |one: &Tally| match one.is_silent {
        true => one.total,
        false if one.seconds > 0.0 && seen_live > 0.0 => {
            one.total / one.seconds * one.live_seconds * unseen
        }
        false => 0.0,
    };
    let (total, used) = (sum(|one| one.total), tallies.values().map(used).sum::<f64>());
    let seconds = if any_live > 0.0 && tallies.values().all(|one| one.is_silent) {
        any_live
    } else if tallies.len() > 1 && used > 0.0 && tallies.values().all(|one| one.total >= 0.0) {
        total / used * any_live
    } else {
        seconds / mean_instances
    };
    // Whole nanoseconds, so that what is exact looks exact.
    let seconds = (seconds * 1e9).round() / 1e9;
    Activity { seconds: Some(seconds).filter(|seconds| *seconds > 0.0), mean_instances }
}
