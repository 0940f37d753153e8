//! What changed between two selections.

use flamelake_api::query::Per;
use flamelake_model::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::top::{Cost, Costs, place};
use crate::{Merged, Overflow, Summary, rounded};

/// Two answers of one type, unit and kind.
#[derive(Debug, Clone, PartialEq)]
pub struct Comparison {
    pub base: Merged,
    pub current: Merged,
    pub basis: Basis,
}

/// How the sides are made comparable: a change is `value × factor − base value × base_factor`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Basis {
    /// Whether each side is divided by its time.
    pub rates: bool,
    pub per: Per,
    /// The unit of a change.
    pub unit: String,
    pub base_factor: f64,
    pub factor: f64,
}

impl Basis {
    /// Rates where both sides have one, so that windows of any length compare fairly.
    pub fn new(base: &Summary, current: &Summary, absolute: bool, per: Per) -> Self {
        let rate_factors = base.rate_factor().zip(current.rate_factor()).filter(|_| !absolute);
        let (base_factor, factor) = rate_factors.unwrap_or((1.0, 1.0));
        Self {
            rates: rate_factors.is_some(),
            per,
            unit: if rate_factors.is_some() { &current.rate_unit } else { &current.unit }.clone(),
            base_factor: base_factor * base.share_factor(per),
            factor: factor * current.share_factor(per),
        }
    }

    /// The same, and says in `current` what it is.
    fn noted(base: &Summary, current: &mut Summary, absolute: bool, per: Per) -> Self {
        let basis = Self::new(base, current, absolute, per);
        current.notes.extend(Self::note(per, &[base, current]));
        let are_sums = [base, current].iter().all(|side| side.kind == Some(Kind::Delta));
        if are_sums && !absolute && !basis.rates {
            let note = "Totals are compared, not rates, because some profiles have no duration.";
            current.notes.push(note.to_owned());
        }
        basis
    }

    /// Says what a comparison's figures are of, unless each side is one instance.
    pub fn note(per: Per, sides: &[&Summary]) -> Option<String> {
        let note = match per {
            Per::Instance => "The figures below are per instance.",
            Per::Total => "The figures below are of all instances together.",
        };
        sides.iter().any(|side| side.instances > 1).then(|| note.to_owned())
    }

    /// Zero when the sides differ by no more than floating point does.
    pub fn change(&self, base: f64, current: f64) -> f64 {
        let (base, current) = (base * self.base_factor, current * self.factor);
        let is_scaled = self.rates || self.base_factor != self.factor;
        if is_scaled && (current - base).abs() <= base.abs() * 1e-12 { 0.0 } else { current - base }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    pub base: Summary,
    pub summary: Summary,
    pub basis: Basis,
    /// How many rows there are before any limit.
    pub functions: usize,
    /// Largest change first. Empty when either side matched nothing.
    pub rows: Vec<DiffRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiffRow {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<i64>,
    /// These four are plain values, in the type's unit.
    pub base_self: i64,
    pub base_total: i64,
    #[serde(rename = "self")]
    pub own: i64,
    pub total: i64,
    /// These two are in the basis's unit.
    pub self_change: f64,
    pub total_change: f64,
}

impl Comparison {
    /// Says why two answers cannot be compared, if they cannot.
    pub fn check(base: &Summary, current: &Summary) -> Result<(), String> {
        let nature = |Summary { kind, unit, .. }: &Summary| {
            let kind = match (*kind)? {
                Kind::Delta => "an increase",
                Kind::Gauge => "a level",
                Kind::Cumulative => "a count since process start",
            };
            Some(format!("{kind} in {unit}"))
        };
        match nature(base).zip(nature(current)).filter(|(before, after)| before != after) {
            Some((before, after)) => {
                Err(format!("the baseline is {before}, which cannot be compared with {after}"))
            }
            None => Ok(()),
        }
    }

    pub fn new(base: Merged, mut current: Merged, absolute: bool, per: Per) -> Self {
        let basis = Basis::noted(&base.summary, &mut current.summary, absolute, per);
        Self { base, current, basis }
    }

    /// A side without data is missing, not zero, and nothing can be said to have changed.
    pub(crate) fn has_both_sides(&self) -> bool {
        self.base.summary.total.is_some() && self.current.summary.total.is_some()
    }

    pub fn table(&self, by_total: bool, limit: usize) -> Result<Diff, Overflow> {
        let (base, current, basis) = (self.base.costs(), self.current.costs(), self.basis.clone());
        CostComparison { base, current, basis }.table(by_total, limit)
    }
}

/// All that a table of changes needs of two selections.
#[derive(Debug, Clone, PartialEq)]
pub struct CostComparison {
    base: Costs,
    current: Costs,
    basis: Basis,
}

impl CostComparison {
    pub fn new(base: Costs, mut current: Costs, absolute: bool, per: Per) -> Self {
        let basis = Basis::noted(&base.summary, &mut current.summary, absolute, per);
        Self { base, current, basis }
    }

    /// Ranked by the change in own value, or in total.
    pub fn table(&self, by_total: bool, limit: usize) -> Result<Diff, Overflow> {
        let Self { base, current, basis } = self;
        let mut frames = [&base.frames[..], &current.frames].concat();
        frames.sort();
        frames.dedup();
        let [before, after] = [base, current].map(|side| {
            let mut own = side.frames.iter().zip(&side.costs).peekable();
            let cost = |frame| {
                own.next_if(|(own, _)| *own == frame).map_or(Cost::default(), |(_, cost)| *cost)
            };
            Vec::from_iter(frames.iter().map(cost).chain(side.costs.last().copied()))
        });
        let change = |before: i128, after: i128| {
            basis.change(before as f64 / base.divisor as f64, after as f64 / current.divisor as f64)
        };
        let row = |(at, (before, after)): (usize, (Cost, Cost))| {
            let (function, file, line) = place(&frames, at);
            Ok(DiffRow {
                function,
                file,
                line,
                base_self: rounded(before.own, base.divisor)?,
                base_total: rounded(before.total, base.divisor)?,
                own: rounded(after.own, current.divisor)?,
                total: rounded(after.total, current.divisor)?,
                self_change: change(before.own, after.own),
                total_change: change(before.total, after.total),
            })
        };
        // A side without data is missing, not zero.
        let has_both_sides = base.summary.total.is_some() && current.summary.total.is_some();
        let pairs = before.into_iter().zip(after).enumerate();
        let pairs = pairs.filter(|(_, pair)| has_both_sides && *pair != Default::default());
        let mut rows: Vec<DiffRow> = pairs.map(row).collect::<Result<_, _>>()?;
        let rank = |row: &DiffRow| match by_total {
            true => (row.total_change.abs(), row.self_change.abs()),
            false => (row.self_change.abs(), row.total_change.abs()),
        };
        rows.sort_by(|a, b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
        let functions = rows.len();
        rows.truncate(limit);
        let (base, summary) = (base.summary.clone(), current.summary.clone());
        Ok(Diff { base, summary, basis: basis.clone(), functions, rows })
    }
}
