//! Adds function trees up, column by column. No IO.

use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, NodeId};
use foldhash::HashMap;

use super::common_unit;
use super::tree::{FunctionTree, Node, Values};

/// The column of the result that a column goes to, and what its values are multiplied by.
pub type Target = Option<(u32, i128)>;

pub struct Source<'a> {
    pub(super) tree: &'a FunctionTree,
    /// The tree's own, or those of a piece that leaves some values out.
    pub(super) column_ids: &'a [u32],
    pub(super) targets: Vec<Target>,
}

impl<'a> Source<'a> {
    /// With a target for each of the tree's columns.
    pub fn new(tree: &'a FunctionTree, targets: Vec<Target>) -> Self {
        Self { tree, column_ids: &tree.column_ids, targets }
    }
}

/// A source's node, and its function in the result.
#[derive(Clone, Copy)]
struct Cursor {
    function: FrameId,
    source: u32,
    node: NodeId,
}

/// The result has `columns` columns, and no node without a value in or below it.
pub fn combine(sources: &[Source<'_>], columns: usize) -> FunctionTree {
    let (functions, function_ids) = all_functions(sources);
    let (units, targets) = in_common_units(sources, columns);
    // Growing these would copy them again and again. Room that is never used costs nothing.
    let most_nodes = 2 + sources.iter().map(|source| source.tree.node_count()).sum::<usize>();
    let most_values = sources.iter().map(|source| source.column_ids.len()).sum();
    let (mut nodes, mut column_ids) =
        (Vec::<Node>::with_capacity(most_nodes), Vec::with_capacity(most_values));
    let (mut values, mut sums) =
        (Values::Narrow(Vec::with_capacity(most_values)), vec![0i128; columns]);

    let root = |source| Cursor { function: FrameId::NONE, source, node: ROOT };
    // The last are the next. Those of one node of the result are neighbours.
    let mut waiting: Vec<Cursor> = (0..sources.len() as u32).map(root).collect();
    // The open nodes, each with how many cursors were waiting before its children's.
    let mut path: Vec<(NodeId, usize)> = Vec::new();
    let (mut children, mut touched) = (Vec::new(), Vec::new());
    loop {
        let floor = path.last().map_or(0, |(_, floor)| *floor);
        let function = waiting.last().map_or(FrameId::NONE, |cursor| cursor.function);
        while waiting.len() > floor
            && let Some(Cursor { source, node, .. }) =
                waiting.pop_if(|one| one.function == function)
        {
            let at = source as usize;
            let Source { tree, column_ids, .. } = &sources[at];
            for position in tree.own_positions(node) {
                if let Some(&Some((column, factor))) =
                    targets[at].get(column_ids[position] as usize)
                {
                    let (sum, value) = (&mut sums[column as usize], tree.values.at(position));
                    touched.extend((*sum == 0).then_some(column));
                    *sum = sum.saturating_add(if factor == 1 {
                        value
                    } else {
                        value.saturating_mul(factor)
                    });
                }
            }
            for child in tree.children(node) {
                let Node { function, end, .. } = tree.nodes[child];
                if !tree.positions(child..end).is_empty() {
                    children.push(Cursor {
                        function: function_ids[at][function],
                        source,
                        node: child,
                    });
                }
            }
        }
        path.push((NodeId::at(nodes.len()), waiting.len()));
        nodes.push(Node { function, end: NodeId::NONE, first_value: column_ids.len() as u32 });
        touched.sort_unstable();
        for column in touched.drain(..) {
            let sum = std::mem::take(&mut sums[column as usize]);
            if sum != 0 {
                column_ids.push(column);
                values.push(sum);
            }
        }
        children.sort_unstable_by_key(|cursor: &Cursor| std::cmp::Reverse(cursor.function));
        waiting.append(&mut children);

        while let Some((node, _)) = path.pop_if(|(_, floor)| *floor == waiting.len()) {
            nodes[node].end = NodeId::at(nodes.len());
            if node != ROOT && nodes[node].first_value as usize == column_ids.len() {
                nodes.pop();
            }
        }
        if path.is_empty() {
            break;
        }
    }
    let functions = only_used(functions, &mut nodes);
    FunctionTree::new(functions, nodes, column_ids, values, &units)
}

/// Sorted by name, with where each source's functions are among them.
fn all_functions(sources: &[Source<'_>]) -> (Vec<Frame>, Vec<Vec<FrameId>>) {
    let mut ids: HashMap<&str, FrameId> = HashMap::default();
    let mut functions: Vec<&Frame> = Vec::new();
    for function in sources.iter().flat_map(|source| &source.tree.functions) {
        if ids.insert(function.name(), FrameId::NONE).is_none() {
            functions.push(function);
        }
    }
    functions.sort_by_key(|function| function.name());
    ids.extend(FrameId::enumerate(&functions).map(|(id, function)| (function.name(), id)));
    let places = |source: &Source<'_>| {
        source.tree.functions.iter().map(|function| ids[function.name()]).collect()
    };
    (functions.iter().copied().cloned().collect(), sources.iter().map(places).collect())
}

/// Each new column's unit, and the targets with factors that go from the old units to those.
fn in_common_units(sources: &[Source<'_>], columns: usize) -> (Vec<i128>, Vec<Vec<Target>>) {
    let (mut units, mut targets) = (vec![0; columns], Vec::new());
    for source in sources {
        let mut own = Vec::with_capacity(source.targets.len());
        for (target, column) in source.targets.iter().zip(&source.tree.columns) {
            let target = target.filter(|(_, factor)| *factor != 0 && column.size != 0);
            own.push(target.map(|(to, factor)| (to, factor.saturating_mul(column.unit))));
        }
        for (to, factor) in own.iter().flatten() {
            units[*to as usize] = common_unit([units[*to as usize], *factor].into_iter());
        }
        targets.push(own);
    }
    for (to, factor) in targets.iter_mut().flatten().flatten() {
        *factor /= units[*to as usize];
    }
    (units.into_iter().map(|unit| unit.max(1)).collect(), targets)
}

fn only_used(functions: Vec<Frame>, nodes: &mut [Node]) -> Vec<Frame> {
    let mut is_used = vec![false; functions.len()];
    nodes[1..].iter().for_each(|node| is_used[node.function] = true);
    let (mut used, mut places) = (Vec::new(), Vec::new());
    for (function, is_used) in functions.into_iter().zip(is_used) {
        places.push(FrameId::at(used.len()));
        used.extend(is_used.then_some(function));
    }
    nodes[1..].iter_mut().for_each(|node| node.function = places[node.function]);
    used
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::rollup::FOLDED;
    use crate::testing::{Stacks, function_tree, seeded};

    /// Each stack's own value in one column.
    fn stacks(tree: &FunctionTree, column: u32) -> BTreeMap<String, i128> {
        let mut names = vec![String::new(); tree.node_count()];
        for edge in tree.edges() {
            names[edge.node] =
                format!("{}{}", names[edge.parent], tree.functions[edge.frame].name());
        }
        let mut own = BTreeMap::new();
        for (node, name) in NodeId::enumerate(names) {
            for (_, value) in tree.own_values(node).filter(|(id, _)| *id == column) {
                assert_eq!(own.insert(name.clone(), value), None);
            }
        }
        own
    }

    fn any_stacks() -> impl Strategy<Value = Stacks> {
        prop::collection::vec(
            ("[a-d]{0,5}", prop_oneof![9 => -3..60i64, 1 => Just(1 << 55)]),
            0..25,
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_column_is_the_weighted_sum_of_its_sources_and_is_stored_so(
            parts in prop::collection::vec((any_stacks(), 0..3u32, prop_oneof![-2..7i128, Just(1 << 40)]), 0..5),
        ) {
            let trees: Vec<_> = parts.iter().map(|(stacks, ..)| function_tree(stacks)).collect();
            let sources = trees.iter().zip(&parts).map(|(tree, (_, to, factor))| {
                Source::new(tree, vec![Some((*to, *factor)).filter(|_| *to < 2)])
            });
            let sum = combine(&Vec::from_iter(sources), 2);
            for column in 0..2 {
                let mut expected = BTreeMap::new();
                for (stacks, _, factor) in parts.iter().filter(|part| part.1 == column) {
                    for (stack, value) in stacks {
                        *expected.entry(stack.clone()).or_default() += i128::from(*value) * factor;
                    }
                }
                expected.retain(|_, value| *value != 0);
                prop_assert_eq!(stacks(&sum, column), expected);
            }
            let stored = crate::tables::function_tree::write(&sum, 1).unwrap();
            prop_assert_eq!(crate::tables::function_tree::read(stored).unwrap(), sum);
        }

        #[test]
        fn folding_keeps_the_total_and_leaves_no_node_short_by_more_than_its_bound(
            given in prop::collection::vec(("[a-d]{0,5}", 1..60i64), 1..25), parts in 2..30i128,
        ) {
            let tree = function_tree(&given);
            let (before, (folded, bounds)) = (stacks(&tree, 0), tree.folded(parts));
            let after = stacks(&folded, 0);
            let under = |all: &BTreeMap<String, i128>, start: &str| -> i128 {
                all.iter().filter(|(stack, _)| stack.starts_with(start)).map(|(_, value)| value).sum()
            };
            prop_assert_eq!(under(&after, ""), under(&before, ""));
            prop_assert!(bounds[0] <= under(&before, "") / parts);
            for start in before.keys().flat_map(|stack| (1..=stack.len()).map(|end| &stack[..end])) {
                let (truth, shown) = (under(&before, start), under(&after, start));
                prop_assert!(shown == truth || (shown == 0 && truth <= bounds[0]), "{start}");
            }
            prop_assert!(after.keys().all(|stack| before.contains_key(stack) || stack.ends_with(FOLDED)));
        }
    }
}
