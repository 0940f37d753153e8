//! Chooses the terms of a window, and what kind of answer they make. No IO.

use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_model::{Kind, TimeRange};
use flamelake_render::units;
use flamelake_store::weighing::liveness::{Liveness, Surroundings};
use flamelake_store::weighing::processes::{Candidate, Process};
use flamelake_store::weighing::terms::{CounterRun, Delta, Part, Term, increases};
use flamelake_store::weighing::weights::Weight;
use flamelake_store::weighing::{RowAddress, deltas, gauges};
use foldhash::HashSet;

use super::rolled::{RolledPart, Segments, figures_of};

pub struct Question<'a> {
    pub processes: &'a [Process<'a>],
    pub runs: &'a [CounterRun<'a>],
    /// The readings that follow a restart.
    pub restarted: &'a HashSet<RowAddress>,
    pub range: TimeRange,
    /// For each block.
    pub segments: &'a [Segments],
    pub rolled: &'a [RolledPart],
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
    let Question { processes, range, segments, surroundings, is_own_view, .. } = *question;
    let liveness = Liveness::new(surroundings, processes, is_own_view);
    let cut = |term: Term| {
        let row = processes[term.process as usize].profiles[0].row;
        segments[term.address.block as usize]
            .of(row)
            .iter()
            .filter_map(move |time| term.cut_to(*time))
    };

    let all = deltas::terms(processes, &liveness, is_own_view);
    let (mut inside, mut neighbours, mut first_uploads) =
        (Vec::with_capacity(all.len()), Vec::new(), Vec::new());
    for term in all.into_iter().flat_map(cut) {
        let Some(&Delta { start, weight, .. }) = term.delta() else { continue };
        match (term.within.contains(start), weight == Weight::ZERO) {
            (true, false) => inside.push(term),
            (true, true) => first_uploads.push(term),
            (false, _) => neighbours.extend(term.reach().map(|_| term)),
        }
    }
    let (mut has_rolled_levels, mut rolled_deltas, mut left_out) = (false, 0, Vec::new());
    for one in figures_of(question.rolled) {
        match one.row.measure.kind {
            Kind::Gauge => has_rolled_levels |= one.figure.has_profiles(),
            Kind::Delta | Kind::Cumulative => rolled_deltas += u64::from(one.figure.profiles),
        }
        left_out.extend(one.figure.incidents.iter().flat_map(|own| own.left_out.iter().cloned()));
    }
    let holds = gauges::terms(processes, &liveness, range, surroundings.now);
    let holds = Vec::from_iter(holds.into_iter().flat_map(cut));
    if !holds.is_empty() || has_rolled_levels {
        if let changes @ 1.. = inside.len() as u64 + rolled_deltas {
            let changes = units::counted(changes, "profile");
            notes.push(format!(
                "Left out: {changes} of changes, not levels. See them with {{__kind__=\"delta\"}}."
            ));
        }
        return Ok(Terms { kind: Some(Kind::Gauge), inside: holds, neighbours: Vec::new() });
    }
    for term in increases(processes, question.runs, question.restarted).into_iter().flat_map(cut) {
        match term.delta().is_some_and(|delta| term.within.contains(delta.start)) {
            true => inside.push(term),
            false => neighbours.extend(term.reach().map(|_| term)),
        }
    }
    let is_empty = inside.is_empty() && rolled_deltas == 0;

    let lone = question.runs.iter().filter(|run| run.readings.len() == 1);
    let mut lone: Vec<(usize, &Candidate<'_>)> =
        lone.map(|run| (run.process, &run.readings[0])).collect();
    let readings = lone.len();
    for term in first_uploads {
        let (id, profiles) = (term.process as usize, &processes[term.process as usize].profiles);
        lone.extend(profiles.iter().find(|one| one.address == term.address).map(|one| (id, one)));
    }
    if is_empty && readings > 1 {
        return Err(cannot_add(&Vec::from_iter(lone.iter().map(|(_, reading)| *reading))));
    }
    if is_empty && !lone.is_empty() {
        // How long a process has run is unknown, whatever duration its file states.
        let whole = |(id, reading): (usize, &Candidate<'_>)| {
            let start = reading.row.header.time;
            let delta = Delta { start, profiled: Duration::ZERO, weight: Weight::ONE, cover: None };
            Term::new(reading, id, &processes[id], Part::Delta(delta))
        };
        let inside = lone.into_iter().map(whole).collect();
        return Ok(Terms { kind: Some(Kind::Cumulative), inside, neighbours: Vec::new() });
    }
    left_out.extend(lone.iter().map(|(_, reading)| reading.row.header.id.to_string()));
    if let Some(first) = left_out.iter().min() {
        notes.push(format!(
            "Left out: {} counted since process start, with no earlier one of the same named instance \
             to subtract. See one with {{__profile_id__=\"{first}\"}}.",
            units::counted(left_out.len() as u64, "reading"),
        ));
    }
    Ok(Terms { kind: (!is_empty).then_some(Kind::Delta), inside, neighbours })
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
