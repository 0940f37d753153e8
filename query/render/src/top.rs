//! Each function's own and total value.

use std::cmp::Reverse;

use flamelake_model::tree::ROOT;
use flamelake_model::{CallTree, Frame, Tree};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::merged::NO_STACK;
use crate::{Merged, Overflow, Summary, rounded};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Top {
    pub summary: Summary,
    /// How many rows there are before any limit.
    pub functions: usize,
    pub rows: Vec<TopRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TopRow {
    pub function: String,
    /// Only when functions are split by line.
    pub file: Option<String>,
    pub line: Option<i64>,
    #[serde(rename = "self")]
    pub own: i64,
    /// With all that it calls. Recursion counts once.
    pub total: i64,
    /// Of all values, taken without their signs: 1 is everything.
    pub self_share: f64,
    pub total_share: f64,
    /// In the summary's `rate_unit`.
    pub self_rate: Option<f64>,
    pub total_rate: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    pub own: i128,
    pub total: i128,
}

/// All that a table of functions needs of a selection.
#[derive(Debug, Clone, PartialEq)]
pub struct Costs {
    /// Sorted.
    pub frames: Vec<Frame>,
    /// One per frame, and a last one for samples without a stack.
    pub costs: Vec<Cost>,
    /// All values, added without their signs.
    pub size: u128,
    /// As in [`Merged`].
    pub divisor: i128,
    pub summary: Summary,
}

/// One cost per frame of the tree, and a last one for samples without a stack.
pub(crate) fn costs(tree: &Tree, values: &[i128]) -> Vec<Cost> {
    let subtrees = tree.subtree_sums(values);
    let mut costs = vec![Cost::default(); tree.frames().len()];
    let mut path = Vec::new();
    let mut times_on_path = vec![0u32; costs.len()];
    for node in tree.nodes() {
        path.drain(tree.depth(node) as usize - 1..)
            .for_each(|left: usize| times_on_path[left] -= 1);
        let frame = tree.frame_id(node).index();
        let cost = &mut costs[frame];
        cost.own = cost.own.saturating_add(values[node]);
        // An outer call of the same function has counted this subtree.
        if times_on_path[frame] == 0 {
            cost.total = cost.total.saturating_add(subtrees[node]);
        }
        times_on_path[frame] += 1;
        path.push(frame);
    }
    costs.push(Cost { own: values[ROOT], total: values[ROOT] });
    costs
}

/// The function, file and line at a position of [`costs`].
pub(crate) fn place(frames: &[Frame], at: usize) -> (String, Option<String>, Option<i64>) {
    let Some(Frame { function, line, .. }) = frames.get(at) else {
        return (NO_STACK.to_owned(), None, None);
    };
    let file = (!function.file.is_empty()).then(|| function.file.clone());
    (function.name.clone(), file, (*line != 0).then_some(*line))
}

impl Merged {
    pub fn costs(&self) -> Costs {
        let CallTree { tree, values } = &self.tree;
        Costs {
            frames: tree.frames().to_vec(),
            costs: costs(tree, values),
            size: values.iter().map(|value| value.unsigned_abs()).fold(0, u128::saturating_add),
            divisor: self.divisor,
            summary: self.summary.clone(),
        }
    }

    pub fn top(&self, by_total: bool, limit: usize) -> Result<Top, Overflow> {
        self.costs().top(by_total, limit)
    }
}

impl Costs {
    /// Largest first, by own value or by total.
    pub fn top(&self, by_total: bool, limit: usize) -> Result<Top, Overflow> {
        let costs = self.costs.iter().copied().enumerate();
        let mut costs: Vec<_> = costs.filter(|(_, cost)| *cost != Cost::default()).collect();
        costs.sort_by_key(|(_, cost)| {
            let (own, total) = (cost.own.unsigned_abs(), cost.total.unsigned_abs());
            Reverse(if by_total { (total, own) } else { (own, total) })
        });
        let size = self.size as f64;
        let rate = |value: i128| {
            self.summary.rate_factor().map(|factor| value as f64 / self.divisor as f64 * factor)
        };
        let row = |(at, Cost { own, total }): &(usize, Cost)| {
            let (function, file, line) = place(&self.frames, *at);
            Ok(TopRow {
                function,
                file,
                line,
                own: rounded(*own, self.divisor)?,
                total: rounded(*total, self.divisor)?,
                self_share: *own as f64 / size,
                total_share: *total as f64 / size,
                self_rate: rate(*own),
                total_rate: rate(*total),
            })
        };
        let rows = costs.iter().take(limit).map(row).collect::<Result<_, _>>()?;
        Ok(Top { summary: self.summary.clone(), functions: costs.len(), rows })
    }
}
