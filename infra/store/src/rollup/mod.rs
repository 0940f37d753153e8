//! Rollups: a service's hours, added up by function with every weight applied.
//!
//! While an hour's samples are stored, its rollup only spares a query from reading them. Once they
//! have expired it is all that is left: the hour's *history*. It knows nothing of sample labels.

mod building;
mod combine;
mod costs;
mod figures;
mod hour;
mod joining;
mod meta;
mod piece;
mod splitting;
mod stored;
mod tree;

use std::sync::Arc;

pub use building::HourRoller;
pub use combine::{Source, combine};
pub use costs::line_of;
pub use figures::{Figure, Figures, Incidents, Slice, Stream};
pub use joining::FOLDED_PARTS;
pub use meta::{Detail, RollupMeta};
pub use piece::{Child, FunctionCost, Piece};
pub use stored::{EncodedRollup, Rollups};
pub use tree::{FOLDED, FunctionTree};
pub(crate) use tree::{Node, Values, frames_named};

/// One type of a rollup.
#[derive(Debug, Clone)]
pub struct Rollup {
    pub figures: Arc<Figures>,
    /// With a column for each slice.
    pub stacks: Arc<FunctionTree>,
    /// Every function is a child of the root. Column `2 × g` has the own values of group `g`, and
    /// the next column has its totals. The root has the values without a stack.
    pub functions: Arc<FunctionTree>,
    /// The same for each line, in an exact rollup. See [`line_of`].
    pub lines: Option<Arc<FunctionTree>>,
}

/// The greatest common divisor. Zero if all are zero.
pub fn common_unit(numbers: impl Iterator<Item = i128>) -> i128 {
    let mut divisor = 0;
    for mut number in numbers.map(i128::unsigned_abs) {
        // Dividing 128 bits is slow, and most numbers repeat.
        if divisor == 1 || number == divisor {
            continue;
        }
        while number != 0 {
            (divisor, number) = (number, divisor % number);
        }
    }
    i128::try_from(divisor).unwrap_or(1)
}
