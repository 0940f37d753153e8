//! Orders blocks from left to right so that few arrows cross.
//!
//! This is the global sifting of Bachmaier, Brandenburg, Brunner and Hübner. An arrow moves as one
//! block however many rows it passes, so the work does not grow with the graph's depth.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Block, DOWN, UP};

/// Pairs of blocks compared, over all rounds.
const MAX_WORK: usize = 4_000_000;
const MAX_ROUNDS: usize = 60;

/// Sifting stops at the first order that no single move improves, so it gets several starts.
pub fn untangled(blocks: &[Block]) -> Vec<usize> {
    let mut rounds = (MAX_WORK / blocks.len().pow(2).max(1)).clamp(1, MAX_ROUNDS);
    let mut best = (i64::MAX, Vec::new());
    for seed in 0.. {
        let mut order = Order::new(blocks, depth_first(blocks, seed));
        while rounds > 0 {
            rounds -= 1;
            if (0..blocks.len()).map(|id| order.sift(id)).sum::<i64>() == 0 {
                break;
            }
        }
        best = best.min((order.crossings(), order.ids));
        if rounds == 0 || best.0 == 0 {
            break;
        }
    }
    best.1
}

/// Walks along the heaviest arrows first, which draws a tree without any crossing.
fn depth_first(blocks: &[Block], seed: u64) -> Vec<usize> {
    let shuffled = |id: &usize| xxh3_64_with_seed(&(*id as u64).to_le_bytes(), seed);
    // A box goes below its heaviest caller. Any other lane ends the walk.
    let leads_on = |lane: usize, end: usize| {
        blocks[end].joins[UP].iter().max_by_key(|join| join.1).is_some_and(|join| join.0 == lane)
    };
    let mut pending: Vec<_> =
        (0..blocks.len()).filter(|id| blocks[*id].joins[UP].is_empty()).collect();
    pending.reverse();
    if seed > 0 {
        pending.sort_by_key(shuffled);
    }
    let mut order = Vec::new();
    while let Some(id) = pending.pop() {
        order.push(id);
        let known = pending.len();
        let below = blocks[id].joins[DOWN].iter().map(|join| join.0);
        pending.extend(below.filter(|next| !blocks[id].is_lane() || leads_on(id, *next)));
        pending[known..].sort_by_key(shuffled);
    }
    order
}

struct Order<'a> {
    blocks: &'a [Block],
    ids: Vec<usize>,
    /// Odd, which leaves even places for the block that is moving.
    places: Vec<usize>,
}

impl<'a> Order<'a> {
    fn new(blocks: &'a [Block], ids: Vec<usize>) -> Self {
        let mut order = Self { blocks, places: vec![0; ids.len()], ids };
        order.number();
        order
    }

    fn number(&mut self) {
        self.ids.iter().enumerate().for_each(|(at, id)| self.places[*id] = 2 * at + 1);
    }

    /// Moves a block to its best place, and returns the weight of the crossings saved.
    fn sift(&mut self, id: usize) -> i64 {
        let from = self.places[id] / 2;
        self.ids.remove(from);
        self.number();
        let joins = self.blocks[id].joins.iter().flatten();
        let (sum, weight) = joins.fold((0, 0), |(sum, all), (other, weight)| {
            (sum + self.places[*other] as i64 * weight, all + weight)
        });
        // Among equals the place nearest its joins wins, so that a chain follows its first link.
        let wanted = if weight == 0 { from } else { (sum / weight / 2) as usize };
        let (mut cost, mut before, mut best) = (0, 0, (0, wanted, 0));
        for at in 0..self.ids.len() {
            self.places[id] = 2 * at;
            let other = self.ids[at];
            if self.meet(id, other) {
                for side in [UP, DOWN] {
                    let (crossed, clear) = self.pairs(id, other, side);
                    cost += clear - crossed;
                }
            }
            if at + 1 == from {
                before = cost;
            }
            if cost <= best.0 {
                best = best.min((cost, wanted.abs_diff(at + 1), at + 1));
            }
        }
        self.ids.insert(best.2, id);
        self.number();
        before - best.0
    }

    fn meet(&self, a: usize, b: usize) -> bool {
        let (a, b) = (&self.blocks[a].ends, &self.blocks[b].ends);
        a[UP] <= b[DOWN] && b[UP] <= a[DOWN]
    }

    /// Just past one end of the levels that two blocks share: the weight of the pairs of their
    /// arrows that cross, and of those that would cross if the two changed places.
    fn pairs(&self, left: usize, right: usize, side: usize) -> (i64, i64) {
        let ends = [self.blocks[left].ends[side], self.blocks[right].ends[side]];
        let level = if side == UP { ends[0].max(ends[1]) } else { ends[0].min(ends[1]) };
        let arrows = |id: usize, visit: &mut dyn FnMut(usize, i64)| {
            let block = &self.blocks[id];
            for &(next, weight) in &block.joins[side] {
                visit(self.places[if block.ends[side] == level { next } else { id }], weight);
            }
        };
        let (mut crossed, mut clear) = (0, 0);
        arrows(left, &mut |a, a_weight| {
            arrows(right, &mut |b, b_weight| {
                if a > b {
                    crossed += a_weight * b_weight;
                } else if a < b {
                    clear += a_weight * b_weight;
                }
            });
        });
        (crossed, clear)
    }

    fn crossings(&self) -> i64 {
        let with_later = |(at, &left): (usize, &usize)| -> i64 {
            let later = self.ids[at + 1..].iter().filter(|right| self.meet(left, **right));
            later.map(|right| self.pairs(left, *right, UP).0).sum()
        };
        self.ids.iter().enumerate().map(with_later).sum()
    }
}
