//! Functions that went as another came, under the same caller and at a like cost.
//!
//! When the new one is blamed, the old one's fall is certain, however noisy it was. Left to a test,
//! that fall may be missed or be pinned on its callees, and the rename then reads as a regression.

use std::collections::BTreeSet;
use std::ops::Range;

use flamelake_model::Tree;

use crate::blame::{Suspect, Table};
use crate::shift::Shift;
use crate::stats::ratio;
use crate::{Estimate, Scope};

/// Neither's share of its side is smaller than this part of the other's.
const ALIKE: f64 = 0.5;
/// Setting stacks aside leaves rounding errors, which are far under this share of the total.
const NOTHING: f64 = 1e-9;

pub(crate) struct Rename {
    /// Their places among the suspects.
    old: usize,
    new: usize,
    /// What the old one would cost now: as near to the new one's cost as the load can explain.
    expected: f64,
}

fn share(table: &Table<'_>, suspect: &Suspect, side: &Range<usize>) -> f64 {
    ratio(table.rate(&suspect.values, side), table.rate(&table.totals, side))
}

/// Of a table from which nothing is set aside yet.
pub(crate) fn find(tree: &Tree, table: &Table<'_>, [base, now]: &[Range<usize>; 2]) -> Vec<Rename> {
    let (mut gone, mut come) = (Vec::new(), Vec::new());
    for (at, one) in table.suspects.iter().enumerate() {
        let [was, is] = [base, now].map(|side| share(table, one, side));
        if one.scope == Scope::Total && !one.is_broad && (was == 0.0) != (is == 0.0) {
            let own = tree.nodes().filter(|node| tree.frame_id(*node) == one.frame);
            let callers = BTreeSet::from_iter(own.map(|node| tree.frame_id(tree.parent(node))));
            if is == 0.0 { &mut gone } else { &mut come }.push((at, was + is, callers));
        }
    }
    let mut renames = Vec::new();
    for (old, was, old_callers) in &gone {
        for (new, is, new_callers) in &come {
            if was.min(*is) >= ALIKE * was.max(*is) && !old_callers.is_disjoint(new_callers) {
                let [before, after] = [(old, base), (new, now)]
                    .map(|(at, side)| table.rate(&table.suspects[*at].values, side));
                let rest = |side, own: f64| table.rate(&table.totals, side) - own;
                let loaded = before * ratio(rest(now, after), rest(base, before));
                let expected = after.max(before.min(loaded)).min(before.max(loaded));
                renames.push(Rename { old: *old, new: *new, expected });
            }
        }
    }
    renames
}

impl Rename {
    /// Whether the new function is blamed, and the old one is not yet.
    pub fn is_due(&self, table: &Table<'_>, [base, now]: &[Range<usize>; 2]) -> bool {
        share(table, &table.suspects[self.new], now).abs() < NOTHING
            && share(table, &table.suspects[self.old], base) > NOTHING
    }

    /// `None` of any suspect but the old function.
    pub fn fall(
        &self,
        table: &Table<'_>,
        suspect: &Suspect,
        [base, now]: &[Range<usize>; 2],
        quantum: f64,
    ) -> Option<Estimate> {
        let values = &std::ptr::eq(suspect, &table.suspects[self.old]).then_some(suspect)?.values;
        let plain = Shift::new(table.cells, [base, now], values, None, quantum)?.estimate(2.0);
        let [change, low, high] =
            [plain.change, plain.low, plain.high].map(|one| one - plain.change - self.expected);
        Some(Estimate { change, low, high, ..plain })
    }
}
