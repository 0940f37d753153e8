//! Says which part of an answer is from history, and how exact that is. No IO.

use std::collections::BTreeSet;

use flamelake_model::TimeRange;
use flamelake_render::{HistoryUsed, Summary, units};
use flamelake_store::rollup::FOLDED_PARTS;

use super::rolled::{RolledPart, figures_of};

/// In a comparison with folded history, a node counts if it has more than one of this many parts of
/// a side. That is well above what history folds, so no node is on one side only for that reason.
pub const COMPARED_PARTS: i128 = FOLDED_PARTS / 5;

/// What an answer takes from history's trees, whose small subtrees are folded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Only totals and functions, which are exact.
    NoStacks,
    /// Nodes as they are stored.
    Nodes,
    /// Stacks that are picked or turned by functions that may be folded away.
    Functions,
}

#[derive(Debug, Clone, Copy)]
pub struct History {
    time: TimeRange,
    hours: u64,
    /// In the type's unit: the most that folding has taken from one node, and from all.
    of_node: f64,
    of_all: f64,
}

impl History {
    /// `divisor` is that of weights that are not reduced.
    pub(super) fn of(parts: &[RolledPart], divisor: i128) -> Option<Self> {
        let figures = figures_of(parts).filter(|one| one.figure.has_profiles());
        let hours = figures.filter(|one| parts[one.part].meta.has_history(one.figure.hour));
        let hours = BTreeSet::from_iter(hours.map(|one| one.figure.hour));
        let slices = || parts.iter().flat_map(RolledPart::slices).map(|(_, slice)| slice);
        Some(Self {
            time: hours.first()?.range().spanning(hours.last()?.range()),
            hours: hours.len() as u64,
            of_node: slices().map(|slice| slice.error as f64).sum::<f64>() / divisor as f64,
            of_all: slices().map(|slice| slice.folded as f64).sum::<f64>() / divisor as f64,
        })
    }

    pub fn is_folded(&self) -> bool {
        self.of_all > 0.0
    }

    pub fn describe(&self, summary: &mut Summary, reading: Reading) {
        let bound = match reading {
            Reading::NoStacks => 0.0,
            Reading::Nodes => self.of_node,
            Reading::Functions => self.of_all,
        };
        let (from, to, error_bound) = (self.time.start(), self.time.end(), bound.ceil() as i64);
        summary.history = Some(HistoryUsed { from, to, hours: self.hours, error_bound });
        let exactness = match error_bound {
            0 => "These figures are exact.".to_owned(),
            _ => format!(
                "Its small stacks are folded into (other), so any frame may be short by up to {}.",
                units::amount(error_bound as f64, &summary.unit),
            ),
        };
        summary.notes.push(format!(
            "History gives {} {}, since their samples have expired. {exactness}",
            units::counted(self.hours, "whole hour"),
            units::span(from, to),
        ));
    }
}

pub(super) fn unanswered_note(hours: &[TimeRange]) -> Option<String> {
    Some(format!(
        "Left out: the profiles {}, whose samples have expired. Their history has no lines, sample \
         labels or single profiles, and has stacks only by labels that many instances share.",
        units::span(hours.first()?.start(), hours.last()?.end()),
    ))
}
