//! Adds up each function's own and total value from several sources, with no merged tree. No IO.

use std::sync::Arc;

use flamelake_api::query::Shape;
use flamelake_model::Frame;
use flamelake_model::tree::ROOT;
use flamelake_render::{Cost, Costs};
use flamelake_store::rollup::{FunctionCost, FunctionTree, Piece, line_of};
use foldhash::HashMap;

/// Of a part of a selection that has no negative value.
#[derive(Default)]
pub struct PartCosts {
    frames: Vec<(Frame, Cost)>,
    without_stack: i128,
}

impl PartCosts {
    pub fn of_piece(piece: &Piece, shape: &Shape) -> Self {
        let mut hidden = Vec::new();
        if !shape.hide.is_empty() {
            hidden.extend(piece.functions().iter().map(|function| shape.hides(function.name())));
        }
        let mut costs = piece.costs(&hidden);
        let without_stack = costs.pop().unwrap_or_default().own;
        let used = piece
            .functions()
            .iter()
            .zip(costs)
            .filter(|(_, cost)| (cost.own, cost.total) != (0, 0));
        let frames =
            used.map(|(frame, FunctionCost { own, total })| (frame.clone(), Cost { own, total }));
        Self { frames: frames.collect(), without_stack }
    }

    /// Of a rollup's functions or lines, with a weight for each group.
    pub fn of_table(table: &Arc<FunctionTree>, weights: &[i128], is_by_line: bool) -> Self {
        let [own, totals] = [[1, 0], [0, 1]].map(|pair| {
            let weights = weights.iter().flat_map(|weight| pair.map(|factor| factor * weight));
            Piece::new(table.clone(), &Vec::from_iter(weights), None)
        });
        let mut frames = Vec::new();
        for node in table.children(ROOT) {
            let [own, total] = [&own, &totals].map(|piece| piece.value(piece.own_count(node)));
            if (own, total) != (0, 0) {
                let function = &table.functions()[table.node(node).function];
                let frame = if is_by_line { line_of(function) } else { function.clone() };
                frames.push((frame, Cost { own, total }));
            }
        }
        Self { frames, without_stack: own.value(own.own_count(ROOT)) }
    }

    pub fn of_costs(Costs { frames, mut costs, .. }: Costs) -> Self {
        let without_stack = costs.pop().unwrap_or_default().own;
        Self { frames: frames.into_iter().zip(costs).collect(), without_stack }
    }
}

/// In the form of [`Costs`].
pub fn add_up(parts: &[PartCosts]) -> (Vec<Frame>, Vec<Cost>) {
    let mut sums: HashMap<(&str, &str, i64), (&Frame, Cost)> = HashMap::default();
    for (frame, cost) in parts.iter().flat_map(|part| &part.frames) {
        let key = (frame.name(), frame.function.file.as_str(), frame.line);
        let (_, sum) = sums.entry(key).or_insert((frame, Cost::default()));
        sum.own = sum.own.saturating_add(cost.own);
        sum.total = sum.total.saturating_add(cost.total);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_unstable_by_key(|(frame, _)| *frame);
    let own = parts.iter().map(|part| part.without_stack).fold(0, i128::saturating_add);
    let costs = sums.iter().map(|(_, cost)| *cost).chain([Cost { own, total: own }]).collect();
    (sums.into_iter().map(|(frame, _)| frame.clone()).collect(), costs)
}

#[cfg(test)]
mod tests {
    use flamelake_api::query::Pattern;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_stacks, piece, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_recursive_function_counts_each_sample_once_and_a_hidden_one_goes_to_its_caller(
            pieces in prop::collection::vec(any_stacks(), 1..4), hidden in "[a-h]",
        ) {
            let shape = Shape { hide: vec![Pattern::new(&hidden)], ..Shape::default() };
            let each: Vec<_> = pieces.iter().map(|stacks| PartCosts::of_piece(&piece(stacks), &shape)).collect();
            let (frames, costs) = add_up(&each);
            let sum = |counts: &dyn Fn(&str) -> bool| -> i128 {
                let counted = pieces.iter().flatten().filter(|(stack, _)| counts(&stack.replace(&hidden, "")));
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
