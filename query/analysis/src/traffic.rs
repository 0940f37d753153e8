//! Tells a service's traffic from the rest of its work.
//!
//! The total is a poor measure of traffic when much of it is steady, or is a job. But the kinds of work
//! that follow the traffic rise and fall together. So the tree is cut into *branches*, and a weighted
//! sum of those that swing together in the baseline stands for the traffic.

use flamelake_model::Tree;
use flamelake_model::tree::ROOT;

use crate::Evidence;
use crate::stats::{dot, median, ratio};

/// The baseline's time is cut into this many.
const STRETCHES: usize = 16;
/// With fewer in the baseline, branches would swing together by luck.
const LEAST_CELLS: usize = 3 * STRETCHES;
/// As shares of the baseline. A larger subtree is cut, and a smaller one stays with its caller.
const LARGEST_BRANCH: f64 = 0.1;
const SMALLEST_BRANCH: f64 = 0.005;

/// A branch follows the traffic if it has this correlation with it.
const FOLLOWS: f64 = 0.6;
const LEAST_FOLLOWERS: usize = 3;
const FITTING_ROUNDS: usize = 4;
/// Of a branch's variance, at least this much is taken to be its own, so that none outweighs all others.
const LEAST_OWN_VARIANCE: f64 = 0.05;
/// How far a branch may be from where the traffic puts it: in its own deviations, and as a part of its rate.
const STRAY_DEVIATIONS: f64 = 1.5;
const STRAY_PART: f64 = 0.08;
/// For this much of the work, the traffic must explain how the sides differ.
const EXPLAINED: f64 = 2.0 / 3.0;
/// All work counts this much, so that a function which calls every follower is left with a load.
const LEAST_WEIGHT: f64 = 0.02;

struct Branch {
    /// In the baseline, and how much more it has on the other side.
    rate: f64,
    change: f64,
    /// Of its rate in the baseline's stretches: the standard deviation, and the swings scaled to a length of 1.
    deviation: f64,
    swings: Vec<f64>,
}

impl Branch {
    fn new(stretches: &[f64], rate: f64, later_rate: f64) -> Self {
        let swings = Vec::from_iter(stretches.iter().map(|one| one - rate));
        let deviation = (dot(&swings, &swings) / swings.len() as f64).sqrt();
        Self { rate, change: later_rate - rate, deviation, swings: normalized(swings) }
    }

    /// `growth` is the traffic's, in its deviations.
    fn is_explained(&self, correlation: f64, growth: f64) -> bool {
        let expected = correlation * self.deviation * growth;
        // The further the traffic is from the baseline's, the less the correlation says.
        let own = self.deviation * own_variance(correlation).sqrt() * (growth / 2.0).hypot(1.0);
        (self.change - expected).abs() <= (STRAY_DEVIATIONS * own).hypot(STRAY_PART * self.rate)
    }
}

/// Per node, how much the stack that ends there counts towards the traffic. `None` if no traffic shows.
pub(crate) fn weights(evidence: &Evidence) -> Option<Vec<f64>> {
    let branch_of = cut(&evidence.tree, evidence.shares().iter().map(|[base, _]| *base).collect());
    let weights = branch_weights(&branches(evidence, &branch_of)?)?;
    Some(branch_of.into_iter().map(|branch| weights[branch]).collect())
}

/// Per node, the branch of the stack that ends there. `shares` are those stacks'.
fn cut(tree: &Tree, mut shares: Vec<f64>) -> Vec<usize> {
    for node in tree.nodes().rev() {
        shares[tree.parent(node)] += shares[node];
    }
    let (mut branches, mut count) = (vec![0; tree.node_count()], 0);
    for node in tree.nodes() {
        let (parent, share) = (tree.parent(node), shares[node]);
        let is_cut = parent == ROOT || (shares[parent] > LARGEST_BRANCH && share <= LARGEST_BRANCH);
        if is_cut && share >= SMALLEST_BRANCH {
            count += 1;
            branches[node] = count;
        } else {
            branches[node] = branches[parent];
        }
    }
    branches
}

fn branches(evidence: &Evidence, branch_of: &[usize]) -> Option<Vec<Branch>> {
    let base = || evidence.cells.iter().filter(|cell| cell.key.part == 0);
    let bins = base().map(|cell| cell.key.bin as usize + 1).max()?;
    if base().count() < LEAST_CELLS || bins < STRETCHES {
        return None;
    }
    // The other side is one more stretch.
    let stretch_of = Vec::from_iter(evidence.cells.iter().map(|cell| match cell.key.part {
        0 => cell.key.bin as usize * STRETCHES / bins,
        _ => STRETCHES,
    }));
    let mut exposures = [0.0; STRETCHES + 1];
    for (cell, stretch) in evidence.cells.iter().zip(&stretch_of) {
        exposures[*stretch] += cell.exposure;
    }
    let mut rates = vec![[0.0; STRETCHES + 1]; branch_of.iter().max()? + 1];
    for entry in &evidence.entries {
        let stretch = stretch_of[entry.cell as usize];
        rates[branch_of[entry.node]][stretch] += ratio(entry.value, exposures[stretch]);
    }
    let exposures = &exposures[..STRETCHES];
    let branch = |[base @ .., later]: [f64; STRETCHES + 1]| {
        Branch::new(&base, ratio(dot(&base, exposures), exposures.iter().sum()), later)
    };
    Some(rates.into_iter().map(branch).collect())
}

/// Of each branch's rate. `None` if few follow any traffic, or it does not explain the other side.
fn branch_weights(branches: &[Branch]) -> Option<Vec<f64>> {
    let correlations = correlations(branches)?;
    let all = || branches.iter().zip(correlations.iter().copied());
    let followers = || all().filter(|(_, correlation)| *correlation >= FOLLOWS);
    if followers().count() < LEAST_FOLLOWERS {
        return None;
    }
    // A follower that has regressed gives a wrong growth, and so does not count below.
    let growth =
        median(followers().map(|(one, correlation)| one.change / (correlation * one.deviation)));

    let (mut weights, mut explained, mut weighted) = (Vec::new(), 0.0, 0.0);
    for (branch, correlation) in all() {
        let mut weight = 0.0;
        if branch.is_explained(correlation, growth) {
            weight = ratio(swing_weight(correlation), branch.deviation);
            explained += branch.rate;
            weighted += weight * branch.rate;
        }
        weights.push(weight);
    }
    let whole: f64 = branches.iter().map(|branch| branch.rate).sum();
    let scaled = weights.into_iter().map(|weight| LEAST_WEIGHT + weight * whole / weighted);
    (weighted > 0.0 && explained >= EXPLAINED * whole).then(|| scaled.collect())
}

/// Of each branch, with the weighted sum of the others.
fn correlations(branches: &[Branch]) -> Option<Vec<f64>> {
    let with =
        |one: &Branch| Vec::from_iter(branches.iter().map(|other| dot(&one.swings, &other.swings)));
    // A job moves a few branches in perfect step. So the fit starts from the one that most others agree with.
    let support = |all: &[f64]| -> f64 {
        all.iter().filter(|one| **one >= FOLLOWS).map(|one| one * one).sum()
    };
    let mut correlations =
        branches.iter().map(with).max_by(|a, b| support(a).total_cmp(&support(b)))?;
    for _ in 0..FITTING_ROUNDS {
        let weights = Vec::from_iter(correlations.iter().copied().map(swing_weight));
        let mut sum = [0.0; STRETCHES];
        for (branch, weight) in branches.iter().zip(&weights) {
            sum.iter_mut().zip(&branch.swings).for_each(|(sum, swing)| *sum += weight * swing);
        }
        for (at, Branch { swings, .. }) in branches.iter().enumerate() {
            let others = sum.iter().zip(swings).map(|(sum, swing)| sum - weights[at] * swing);
            correlations[at] = dot(swings, &normalized(others.collect()));
        }
    }
    Some(correlations)
}

/// As a factor's score is weighted in factor analysis.
fn swing_weight(correlation: f64) -> f64 {
    if correlation >= FOLLOWS { correlation / own_variance(correlation) } else { 0.0 }
}

fn own_variance(correlation: f64) -> f64 {
    (1.0 - correlation.powi(2)).max(LEAST_OWN_VARIANCE)
}

fn normalized(values: Vec<f64>) -> Vec<f64> {
    let length = dot(&values, &values).sqrt();
    values.into_iter().map(|value| ratio(value, length)).collect()
}

#[cfg(test)]
mod tests {
    use flamelake_model::{Frame, TreeBuilder};

    use super::*;

    /// Of this size, times `level` in each stretch and `later` on the other side, with a little noise.
    fn branch(size: f64, level: fn(f64) -> f64, later: f64) -> Branch {
        let noise = |at: f64| 0.01 * ((at + 1.0).powi(2) * size * 977.0).sin();
        let stretches = (0..STRETCHES).map(|at| size * (level(at as f64) + noise(at as f64)));
        let stretches = Vec::from_iter(stretches);
        Branch::new(&stretches, stretches.iter().sum::<f64>() / STRETCHES as f64, size * later)
    }

    fn traffic(at: f64) -> f64 {
        1.0 + 0.2 * at.sin()
    }

    fn steady(_: f64) -> f64 {
        1.0
    }

    fn job(at: f64) -> f64 {
        if at < 5.0 { 3.0 } else { 0.0 }
    }

    /// Four that follow the traffic to 1.5 times the baseline's, and then `others`. Gives those that count.
    fn counted(others: Vec<Branch>) -> Option<Vec<usize>> {
        let mut all = Vec::from([0.02, 0.03, 0.04, 0.05].map(|size| branch(size, traffic, 1.5)));
        all.extend(others);
        let weights = branch_weights(&all)?;
        Some((0..all.len()).filter(|at| weights[*at] > LEAST_WEIGHT).collect())
    }

    #[test]
    fn steady_work_a_job_and_a_regression_are_no_traffic() {
        let others = vec![
            branch(0.7, steady, 1.0),
            branch(0.06, job, 0.0),
            branch(0.07, job, 0.0),
            branch(0.08, traffic, 2.2),
        ];
        assert_eq!(counted(others), Some(vec![0, 1, 2, 3]));
    }

    #[test]
    fn swings_that_do_not_explain_the_other_side_are_no_traffic() {
        assert_eq!(counted(vec![branch(0.7, steady, 1.5)]), None);
    }

    #[test]
    fn work_that_never_swings_has_no_traffic() {
        assert_eq!(branch_weights(&[0.2, 0.3, 0.5].map(|size| branch(size, steady, 1.5))), None);
    }

    #[test]
    fn large_subtrees_are_cut_and_small_ones_stay_with_their_caller() {
        let stacks = [
            ("main;a;b", 0.05),
            ("main;a;c", 0.04),
            ("main;tiny", 0.001),
            ("main;hot", 0.85),
            ("gc", 0.059),
        ];
        let mut builder = TreeBuilder::default();
        let leaves = stacks.map(|(stack, _)| {
            stack.split(';').fold(ROOT, |parent, name| {
                let frame = builder.frame(&Frame::named(name));
                builder.child(parent, frame)
            })
        });
        let (tree, places) = builder.finish();
        let mut shares = vec![0.0; tree.node_count()];
        leaves.iter().zip(stacks).for_each(|(leaf, (_, share))| shares[places[*leaf]] = share);
        let branches = cut(&tree, shares);
        let [b, c, tiny, hot, gc] = leaves.map(|leaf| branches[places[leaf]]);
        assert!(b == c && tiny == hot && b != hot && gc != b && gc != hot);
    }
}
