//! Takes out of a function's noise what other functions share with it.
//!
//! A profile that happens to hold two collections has more of everything in the collector, and one
//! that holds a heavy query has more of everything in the query's path. A regression in one function
//! moves only that function. So its *companions*, which swing with it and share no stack with it, tell
//! how much of its change is chance.

use std::ops::Range;

use crate::blame::{Suspect, Table};
use crate::stats::{dot, ratio};

/// The largest suspects are tried.
const MAX_CANDIDATES: usize = 300;
const MAX_COMPANIONS: usize = 3;
/// With fewer cells, one of so many candidates would fit by luck.
const LEAST_CELLS: usize = 100;
/// Of the variance that is left, a companion must explain this much.
const LEAST_GAIN: f64 = 0.2;
/// A candidate may have this much of the function's value in its own stacks.
const MOST_SHARED: f64 = 0.01;

struct Candidate {
    /// In each cell: how far it is from its share of that side, and from its share of the baseline.
    swings: Vec<f64>,
    departures: Vec<f64>,
    squares: f64,
}

pub(crate) struct Companions {
    sides: [Range<usize>; 2],
    /// In the order of the table's suspects.
    candidates: Vec<Candidate>,
    /// Per node, the value of the stack that ends there.
    sizes: Vec<f64>,
}

/// What each cell has beyond the share that `values` has of the cells `of`.
fn beyond_share<'a>(
    values: &'a [f64],
    totals: &'a [f64],
    of: &Range<usize>,
) -> impl Iterator<Item = f64> + use<'a> {
    let share = ratio(values[of.clone()].iter().sum(), totals[of.clone()].iter().sum());
    values.iter().zip(totals).map(move |(value, total)| value - share * total)
}

fn swings(values: &[f64], totals: &[f64], sides: &[Range<usize>; 2]) -> Vec<f64> {
    let of_side =
        |side: &Range<usize>| beyond_share(values, totals, side).skip(side.start).take(side.len());
    sides.iter().flat_map(of_side).collect()
}

impl Companions {
    /// `sides` are the baseline's cells and then all the others. `None` if they are too few.
    pub fn new(table: &Table<'_>, sides: &[Range<usize>; 2]) -> Option<Self> {
        let candidate = |Suspect { values, .. }: &Suspect| {
            let swings = swings(values, &table.totals, sides);
            let departures = beyond_share(values, &table.totals, &sides[0]).collect();
            Candidate { squares: dot(&swings, &swings), swings, departures }
        };
        (table.cells.len() >= LEAST_CELLS).then(|| Self {
            sides: sides.clone(),
            candidates: table.suspects.iter().take(MAX_CANDIDATES).map(candidate).collect(),
            sizes: table.stack_sizes(),
        })
    }

    /// The suspect's values, less what its companions explain. `None` if it has none.
    pub fn steadied(&self, table: &Table<'_>, suspect: &Suspect) -> Option<Vec<f64>> {
        let shared = table.shared_with(suspect, &self.sizes);
        let apart = self.candidates.iter().zip(shared).filter(|(_, shared)| *shared <= MOST_SHARED);
        let apart = Vec::from_iter(apart.map(|(candidate, _)| candidate));
        let (mut left, mut steadied) = (swings(&suspect.values, &table.totals, &self.sides), None);
        for _ in 0..MAX_COMPANIONS {
            let fits = apart.iter().map(|one| (one, ratio(dot(&left, &one.swings), one.squares)));
            let gain = |(one, slope): &(&&Candidate, f64)| slope * slope * one.squares;
            let best =
                fits.filter(|(_, slope)| *slope > 0.0).max_by(|a, b| gain(a).total_cmp(&gain(b)));
            let Some((companion, slope)) =
                best.filter(|fit| gain(fit) >= LEAST_GAIN * dot(&left, &left))
            else {
                break;
            };
            let values = steadied.get_or_insert_with(|| suspect.values.clone());
            for at in 0..left.len() {
                left[at] -= slope * companion.swings[at];
                values[at] -= slope * companion.departures[at];
            }
        }
        steadied
    }
}
