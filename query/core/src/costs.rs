//! Each function's own and total value, from pieces and with no merged tree. No IO.

use flamelake_model::Frame;
use flamelake_render::Cost;
use flamelake_store::rollup::piece::{Child, Piece};
use foldhash::HashMap;

#[derive(Default)]
pub struct PieceCosts {
    functions: Vec<(Frame, Cost)>,
    without_stack: i128,
}

/// For a piece with no negative value.
pub fn of_piece(piece: &Piece) -> PieceCosts {
    // In the piece's unit. The last is the root's.
    let root = piece.frames().len();
    let mut costs = vec![Cost::default(); root + 1];
    let mut times_on_path = vec![0u32; root + 1];
    costs[root].own = piece.root().count;
    let mut path = vec![(root, piece.children(piece.root().link))];
    while let Some((caller, children)) = path.last_mut() {
        let caller = *caller;
        let Some(Child { frame, count, link }) = children.next() else {
            times_on_path[caller] = times_on_path[caller].saturating_sub(1);
            path.pop();
            continue;
        };
        let frame = frame.index();
        costs[caller].own -= count;
        costs[frame].own += count;
        // An outer call of the same function has counted this subtree.
        costs[frame].total += if times_on_path[frame] == 0 { count } else { 0 };
        times_on_path[frame] += 1;
        path.push((frame, piece.children(link)));
    }
    let without_stack = piece.value(costs[root].own);
    let used = piece.frames().iter().zip(costs).filter(|(_, cost)| cost.total != 0);
    let functions = used.map(|(frame, Cost { own, total })| {
        (frame.clone(), Cost { own: piece.value(own), total: piece.value(total) })
    });
    PieceCosts { functions: functions.collect(), without_stack }
}

/// In the form of [`flamelake_render::Costs`].
pub fn add_up(pieces: &[PieceCosts]) -> (Vec<Frame>, Vec<Cost>) {
    let mut sums: HashMap<&str, (&Frame, Cost)> = HashMap::default();
    for (frame, cost) in pieces.iter().flat_map(|piece| &piece.functions) {
        let (_, sum) = sums.entry(frame.name()).or_insert((frame, Cost::default()));
        sum.own = sum.own.saturating_add(cost.own);
        sum.total = sum.total.saturating_add(cost.total);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_unstable_by_key(|(frame, _)| *frame);
    let own = pieces.iter().map(|piece| piece.without_stack).fold(0, i128::saturating_add);
    let costs = sums.iter().map(|(_, cost)| *cost).chain([Cost { own, total: own }]).collect();
    (sums.into_iter().map(|(frame, _)| frame.clone()).collect(), costs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_stacks, piece, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_recursive_function_counts_each_sample_once(pieces in prop::collection::vec(any_stacks(), 1..4)) {
            let each: Vec<_> = pieces.iter().map(|stacks| of_piece(&piece(stacks))).collect();
            let (frames, costs) = add_up(&each);
            let sum = |counts: &dyn Fn(&str) -> bool| -> i128 {
                let counted = pieces.iter().flatten().filter(|(stack, _)| counts(stack));
                counted.map(|(_, value)| i128::from(*value)).sum()
            };
            for (frame, cost) in frames.iter().zip(&costs) {
                prop_assert_eq!(cost.own, sum(&|stack| stack.ends_with(frame.name())));
                prop_assert_eq!(cost.total, sum(&|stack| stack.contains(frame.name())));
            }
            prop_assert_eq!(costs.iter().map(|cost| cost.own).sum::<i128>(), sum(&|_| true));
        }
    }
}
