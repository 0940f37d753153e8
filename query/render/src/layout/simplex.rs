//! Places unknowns on a line, by the network simplex method of Gansner, Koutsofios, North and Vo.

/// Rules looked at, over all steps. Every step keeps the rules, so stopping early is only untidy.
const MAX_WORK: usize = 15_000_000;

/// `high` lies at least `gap` past `low`, and each unit between them costs `pull`.
#[derive(Debug, Clone, Copy)]
pub struct Rule {
    pub low: usize,
    pub high: usize,
    pub gap: i64,
    pub pull: i64,
}

impl Rule {
    fn other(&self, end: usize) -> usize {
        if end == self.low { self.high } else { self.low }
    }
}

/// The cheapest values from zero up. The rules must form no cycle.
pub fn solve(unknowns: usize, mut rules: Vec<Rule>) -> Vec<i64> {
    let root = unknowns;
    rules.extend((0..unknowns).map(|high| Rule { low: root, high, gap: 0, pull: 0 }));
    // Rules with no room to spare form a tree. `held_by` leads from each unknown towards its root.
    let (mut values, mut held_by) = lowest(root, &rules);
    let mut costs = vec![0; root + 1];
    for rule in &rules {
        costs[rule.high] += rule.pull;
        costs[rule.low] -= rule.pull;
    }
    for _ in 0..MAX_WORK / rules.len().max(1) {
        let parents: Vec<_> = (0..root).map(|id| rules[held_by[id]].other(id)).collect();
        let upwards = children_first(&parents);
        // What it costs to move a whole subtree up by one.
        let mut sums = costs.clone();
        let (mut best_gain, mut best) = (0, None);
        for &id in &upwards {
            sums[parents[id]] += sums[id];
            let way = if rules[held_by[id]].high == id { 1 } else { -1 };
            if -way * sums[id] > best_gain {
                (best_gain, best) = (-way * sums[id], Some((id, way)));
            }
        }
        let Some((top, way)) = best else { break };

        let mut moves = vec![0; root + 1];
        for &id in upwards.iter().rev() {
            moves[id] = if id == top { way } else { moves[parents[id]] };
        }
        let closing =
            rules.iter().enumerate().filter(|(_, rule)| moves[rule.high] < moves[rule.low]);
        let spare = closing.map(|(at, rule)| (values[rule.high] - values[rule.low] - rule.gap, at));
        let Some((distance, mut holder)) = spare.min() else { break };
        values.iter_mut().zip(&moves).for_each(|(value, way)| *value += way * distance);

        // The subtree now hangs from the rule that stopped it.
        let Rule { low, high, .. } = rules[holder];
        let mut id = if moves[low] != 0 { low } else { high };
        loop {
            std::mem::swap(&mut held_by[id], &mut holder);
            if id == top {
                break;
            }
            id = parents[id];
        }
    }
    values.truncate(unknowns);
    values
}

/// Every unknown as low as the rules allow, and the rule that stops it.
fn lowest(root: usize, rules: &[Rule]) -> (Vec<i64>, Vec<usize>) {
    let (mut leaving, mut waiting) = (vec![Vec::new(); root + 1], vec![0; root + 1]);
    for (at, rule) in rules.iter().enumerate() {
        leaving[rule.low].push(at);
        waiting[rule.high] += 1;
    }
    let (mut values, mut held_by, mut ready) = (vec![0; root + 1], vec![0; root], vec![root]);
    while let Some(low) = ready.pop() {
        for &at in &leaving[low] {
            let Rule { high, gap, .. } = rules[at];
            if values[low] + gap >= values[high] {
                (values[high], held_by[high]) = (values[low] + gap, at);
            }
            waiting[high] -= 1;
            if waiting[high] == 0 {
                ready.push(high);
            }
        }
    }
    (values, held_by)
}

/// Without the root, which is one past the end of `parents`.
fn children_first(parents: &[usize]) -> Vec<usize> {
    let mut waiting = vec![0; parents.len() + 1];
    parents.iter().for_each(|parent| waiting[*parent] += 1);
    let mut order: Vec<_> = (0..parents.len()).filter(|id| waiting[*id] == 0).collect();
    let mut next = 0;
    while let Some(&id) = order.get(next) {
        let parent = parents[id];
        waiting[parent] -= 1;
        if waiting[parent] == 0 && parent < parents.len() {
            order.push(parent);
        }
        next += 1;
    }
    order
}
