//! Names the functions that account for a comparison's change. Noise is not judged: findings do that.
//!
//! A change shows in a function's callers and callees too. For example, `serve` went from 10 to 50
//! because it now calls `check`, which spends 40 in `hash`. All three grew by 40, but nothing of
//! `check` is unchanged, so it scores higher than `serve`. Its stacks are then set aside, and the
//! search goes on without them.

use flamelake_model::Tree;

use crate::Comparison;
use crate::top::costs;

const MOST_CAUSES: usize = 5;
/// Of the larger side's total, and of the first cause's change.
const LEAST_SHARE: f64 = 0.02;
const LEAST_SHARE_OF_FIRST: f64 = 0.1;
/// A deeper function that scores this much of the best takes its place.
const NEARLY: f64 = 0.85;

struct Suspect {
    frame: usize,
    change: f64,
    score: f64,
    /// It is on one side only.
    is_new_or_gone: bool,
    is_glue: bool,
    depth: u32,
}

/// A nameless function, or one of Rust's own that calls what it is given. It tells a reader little.
fn is_glue(name: &str) -> bool {
    const NAMELESS: [&str; 5] = ["{closure", "$$Lambda", "lambda$", "<lambda>", "(anonymous)"];
    let is_go_closure = name
        .rsplit_once(".func")
        .is_some_and(|(_, rest)| rest.starts_with(|next: char| next.is_ascii_digit()));
    let name = name.trim_start_matches('<');
    is_go_closure
        || NAMELESS.iter().any(|mark| name.contains(mark))
        || ["core::", "std::", "alloc::"].iter().any(|start| name.starts_with(start))
}

/// Per frame, the least depth at which it is found.
fn depths(tree: &Tree) -> Vec<u32> {
    let mut depths = vec![u32::MAX; tree.frames().len()];
    for node in tree.nodes() {
        let depth = &mut depths[tree.frame_id(node)];
        *depth = tree.depth(node).min(*depth);
    }
    depths
}

/// New code is named where it is entered, and a change in old code as closely as it can be.
fn best(suspects: &[Suspect]) -> Option<&Suspect> {
    let by_score =
        |a: &&Suspect, b: &&Suspect| a.score.total_cmp(&b.score).then(b.depth.cmp(&a.depth));
    let top = suspects.iter().max_by(by_score)?;
    let is_near = |one: &&Suspect| one.score >= NEARLY * top.score && one.change * top.change > 0.0;
    let near = || suspects.iter().filter(is_near);
    let entered = || near().filter(|one| one.is_new_or_gone);
    let named = entered().filter(|one| !one.is_glue).max_by(by_score);
    named.or_else(|| entered().max_by(by_score)).or_else(|| near().max_by_key(|one| one.depth))
}

impl Comparison {
    /// The best first.
    pub fn causes(&self) -> Vec<String> {
        let Self { base, current, basis } = self;
        let (tree, mut values) = base.tree.align(&current.tree);
        let scales =
            [basis.base_factor / base.divisor as f64, basis.factor / current.divisor as f64];
        let [before, now] = [0, 1].map(|side| {
            values[side].iter().map(|value| (*value as f64).abs()).sum::<f64>() * scales[side]
        });
        let (depths, mut least, mut causes) =
            (depths(&tree), LEAST_SHARE * before.max(now), vec![]);
        let whole = values.each_ref().map(|side| costs(&tree, side));
        let whole_change = |frame: usize| {
            whole[1][frame].total as f64 * scales[1] - whole[0][frame].total as f64 * scales[0]
        };
        while self.has_both_sides() && causes.len() < MOST_CAUSES {
            let totals = values.each_ref().map(|side| costs(&tree, side));
            let mut suspects = Vec::new();
            for (frame, &depth) in depths.iter().enumerate() {
                let [before, now] =
                    [0, 1].map(|side| totals[side][frame].total as f64 * scales[side]);
                let change = now - before;
                // A function that grew does not explain why the rest of it shrank.
                if change.abs() > least && change * whole_change(frame) > 0.0 {
                    let score = change * change / (before.abs() + now.abs());
                    let is_new_or_gone = before == 0.0 || now == 0.0;
                    let is_glue = is_glue(tree.frames()[frame].name());
                    suspects.push(Suspect { frame, change, score, is_new_or_gone, is_glue, depth });
                }
            }
            let Some(cause) = best(&suspects) else { break };
            causes.push(tree.frames()[cause.frame].name().to_owned());
            least = least.max(LEAST_SHARE_OF_FIRST * cause.change.abs());
            let mut is_aside = vec![false; tree.node_count()];
            for node in tree.nodes() {
                let at = node.index();
                is_aside[at] =
                    is_aside[tree.parent(node)] || tree.frame_id(node).index() == cause.frame;
                if is_aside[at] {
                    (values[0][at], values[1][at]) = (0, 0);
                }
            }
        }
        causes
    }
}
