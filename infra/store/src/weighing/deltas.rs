//! Gives each delta its weight, its span, and the time in which its process was live. No IO.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::block::ProfileRow;
use flamelake_model::{Kind, Source, TimeRange, UnixNanos};

use super::liveness::{Continuation, Liveness, longest_gap, period};
use super::processes::{Candidate, Process, has_sender};
use super::terms::{Cover, Delta, Gaps, Part, Term};
use super::weights::{self, Standing, Weight};

/// Of every selected delta, in the window or not. In `is_own_view`, each profile shows itself.
pub fn terms(processes: &[Process<'_>], liveness: &Liveness<'_>, is_own_view: bool) -> Vec<Term> {
    let attempts: Vec<Vec<Candidate<'_>>> = processes
        .iter()
        .map(|process| {
            process
                .profiles
                .iter()
                .filter(|one| one.row.measure.kind == Kind::Delta)
                .copied()
                .collect()
        })
        .collect();
    let mut standings: Vec<Vec<Standing>> =
        attempts.iter().map(|own| weights::of_process(&successes(own))).collect();
    assume_usual_length(&attempts, &mut standings);
    // Where each stretch's first span starts.
    let mut beginnings: BTreeMap<usize, UnixNanos> = BTreeMap::new();
    for (own, standings) in attempts.iter().zip(&standings) {
        let mut earlier = None;
        for (row, standing) in successes(own).into_iter().zip(standings) {
            if let Some(span) = standing.span
                && begins_anew(row, earlier.replace(row))
            {
                let beginning = beginnings.entry(liveness.stretch_of(row)).or_insert(span.start());
                *beginning = span.start().min(*beginning);
            }
        }
    }

    let mut terms = Vec::with_capacity(standings.iter().map(Vec::len).sum());
    let (mut at_edge, mut edges) = (Vec::new(), BTreeMap::new());
    for (id, (attempts, standings)) in attempts.iter().zip(&standings).enumerate() {
        let places = (0..attempts.len()).filter(|at| attempts[*at].row.header.status.is_ok());
        let mut earlier = None;
        for (rank, (at, standing)) in places.zip(standings).enumerate() {
            let Candidate { row, selected, .. } = attempts[at];
            let earlier = earlier.replace(row);
            // One that is not selected still marks the end of its stretch, as it does in a rollup.
            if !selected && (is_own_view || row.header.source == Source::Import) {
                continue;
            }
            let mut cover = None;
            if let Some(span) = standing.span {
                let period = period(row, earlier).unwrap_or(span.length());
                let own_end = if standing.is_silent {
                    span.end()
                } else {
                    span.end().max(span.start() + period)
                };
                let own_end = if row.header.endpoint.is_some() { span.end() } else { own_end };
                let is_near = |start: &UnixNanos| start.since(span.end()) <= longest_gap(row) * 2;
                let next = standings.get(rank + 1).and_then(|next| next.span).map(TimeRange::start);
                let next = next.filter(is_near);
                let turn = next
                    .filter(|_| row.header.round.is_none())
                    .map_or(period, |next| next.since(span.start()));
                let beginning = begins_anew(row, earlier)
                    .then(|| beginnings.get(&liveness.stretch_of(row)).copied())
                    .flatten()
                    .filter(|beginning| {
                        span.start().since(*beginning) < turn.min(longest_gap(row))
                    });
                let continuation = liveness.continuation(row, period, own_end, &attempts[at + 1..]);
                let end = match continuation {
                    Continuation::Next => next.unwrap_or(span.end()),
                    _ if row.duration.is_zero() => next.unwrap_or(span.end()),
                    Continuation::Ended(end) => end.max(span.end()),
                    Continuation::Edge { least, stretch } => {
                        if selected || stretch.is_some() {
                            let edge = edges.entry(stretch).or_insert(least);
                            *edge = least.max(*edge);
                        }
                        at_edge.extend(selected.then_some((terms.len(), stretch)));
                        least
                    }
                };
                let is_awaited = matches!(
                    continuation,
                    Continuation::Next | Continuation::Edge { stretch: None, .. }
                );
                cover = Some(Cover {
                    span,
                    live: (beginning.unwrap_or(span.start()).min(span.start()), end),
                    duration: if is_own_view && !row.duration.is_zero() {
                        row.duration
                    } else {
                        standing.duration
                    },
                    gaps: match row.header.source {
                        _ if standing.is_silent && !is_own_view => Gaps::Idle,
                        Source::Scrape if is_awaited => Gaps::MissedScrapes,
                        _ => Gaps::Missing,
                    },
                });
            }
            if !selected {
                continue;
            }
            let weight = if is_own_view { Weight::ONE } else { standing.weight };
            let delta = Delta { start: row.header.time, profiled: row.duration, weight, cover };
            let term = Term::new(&attempts[at], id, &processes[id], Part::Delta(delta));
            terms.push(Term { restarted: row.header.restarted, ..term });
        }
    }
    for (at, stretch) in at_edge {
        if let Part::Delta(Delta { cover: Some(cover), .. }) = &mut terms[at].part {
            cover.live.1 = edges[&stretch];
        }
    }
    terms
}

fn begins_anew(row: &ProfileRow, earlier: Option<&ProfileRow>) -> bool {
    earlier.is_none_or(|earlier| {
        row.header.time > earlier.header.time + earlier.duration + longest_gap(earlier)
    })
}

fn successes<'a>(attempts: &[Candidate<'a>]) -> Vec<&'a ProfileRow> {
    attempts.iter().map(|one| one.row).filter(|row| row.header.status.is_ok()).collect()
}

/// A push with no duration and no neighbour, as of a short-lived process, is taken to be as long as
/// the shortest of its kind.
fn assume_usual_length(attempts: &[Vec<Candidate<'_>>], standings: &mut [Vec<Standing>]) {
    let mut untimed: Vec<(&ProfileRow, &mut Standing)> = Vec::new();
    for (own, standings) in attempts.iter().zip(standings) {
        let pairs = successes(own).into_iter().zip(standings);
        untimed.extend(pairs.filter(|(row, _)| row.duration.is_zero() && has_sender(row)));
    }
    let lengths = untimed.iter().filter_map(|(_, standing)| Some(standing.span?.length()));
    let usual = lengths.min().unwrap_or(Duration::ZERO);
    for (row, standing) in untimed {
        if standing.span.is_none() && standing.weight != Weight::ZERO {
            standing.span = TimeRange::new(row.header.time - usual, row.header.time);
            standing.duration = usual;
        }
    }
}
