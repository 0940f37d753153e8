//! Places boxes in rows, and routes arrows between them.
//!
//! Invariant: work is bounded by counts, not by a clock, so one graph always gives one picture.
//!
//! Written here because layout-rs and dagre take many seconds on 80 densely joined boxes, dagre
//! draws edges through boxes, and rust-sugiyama routes no edges at all.

mod order;
mod route;
mod simplex;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use simplex::Rule;

/// The least room between two arrows.
const LANE: f64 = 12.0;
/// The least room beside a box. Between two boxes it is doubled.
const PADDING: f64 = 10.0;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Size {
    pub width: f64,
    pub height: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rect {
    pub centre: Point,
    pub size: Size,
}

/// Joins two different boxes.
#[derive(Debug, Clone, Copy)]
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    /// At least 1. Heavier arrows are the first to point down, run straight and go uncrossed.
    pub weight: i64,
    pub label_width: f64,
    pub head_length: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// On the side of the first box.
    pub start: Point,
    /// Cubic Béziers: two control points, then the end. The last ends where the head begins.
    pub curves: Vec<[Point; 3]>,
    /// On the side of the second box, straight above or below the last curve's end.
    pub tip: Point,
    /// The middle of the label's left side.
    pub label: Point,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    pub size: Size,
    /// A box is widened where its arrows need the room.
    pub boxes: Vec<Rect>,
    pub routes: Vec<Route>,
}

/// A box, or the upright lane of an arrow. Boxes come first in a list of blocks.
///
/// Row `r` has three levels: `3r` is its top, `3r + 1` its bottom, and `3r + 2` holds labels.
#[derive(Debug, Default)]
struct Block {
    /// The first and the last level.
    ends: [usize; 2],
    /// The blocks joined to each end, with the arrow's weight. A lane has one box at each.
    joins: [Vec<(usize, i64)>; 2],
    /// Zero for a lane.
    width: f64,
    /// A lane's label: its level and width.
    label: Option<(usize, f64)>,
}

const UP: usize = 0;
const DOWN: usize = 1;

impl Block {
    fn is_lane(&self) -> bool {
        self.label.is_some()
    }

    /// The room that it takes to the left and to the right of its centre.
    fn reach(&self, level: usize) -> (f64, f64) {
        match self.label {
            Some((at, width)) if at == level => (LANE / 2.0, LANE + width),
            Some(_) => (LANE / 2.0, LANE / 2.0),
            None => (self.width / 2.0 + PADDING, self.width / 2.0 + PADDING),
        }
    }
}

pub fn layout(sizes: &[Size], arrows: &[Arrow]) -> Layout {
    let blocks = blocks(sizes, arrows);
    let depth = blocks.iter().map(|block| block.ends[DOWN] + 1).max().unwrap_or(0);
    let mut levels = vec![Vec::new(); depth];
    for id in order::untangled(&blocks) {
        let [first, last] = blocks[id].ends;
        levels[first..=last].iter_mut().for_each(|level| level.push(id));
    }
    route::finish(&blocks, &levels, &centres(&blocks, &levels), sizes, arrows)
}

/// Each arrow's upper and lower box. The lightest arrow of a cycle is the one that points up.
fn without_cycles(boxes: usize, arrows: &[Arrow]) -> Vec<(usize, usize)> {
    let mut ends: Vec<_> = arrows.iter().map(|arrow| (arrow.from, arrow.to)).collect();
    let mut heaviest: Vec<_> = (0..arrows.len()).collect();
    let depths = depths(boxes, arrows);
    // Among equals, the arrow that leads back towards the roots closes the cycle.
    heaviest.sort_by_key(|at| (Reverse(arrows[*at].weight), depths[arrows[*at].from]));
    let mut below = vec![Vec::new(); boxes];
    for at in heaviest {
        let (from, to) = ends[at];
        let (mut seen, mut pending) = (vec![false; boxes], vec![to]);
        while let Some(next) = pending.pop() {
            if !std::mem::replace(&mut seen[next], true) {
                pending.extend(&below[next]);
            }
        }
        if seen[from] {
            ends[at] = (to, from);
        }
        below[ends[at].0].push(ends[at].1);
    }
    ends
}

/// Per box, the fewest arrows that lead to it from a root. The most possible if none do.
fn depths(boxes: usize, arrows: &[Arrow]) -> Vec<usize> {
    let mut depths = vec![0; boxes];
    arrows.iter().for_each(|arrow| depths[arrow.to] = boxes);
    for _ in 0..boxes {
        for arrow in arrows {
            depths[arrow.to] = depths[arrow.to].min(depths[arrow.from] + 1);
        }
    }
    depths
}

fn blocks(sizes: &[Size], arrows: &[Arrow]) -> Vec<Block> {
    let ends = without_cycles(sizes.len(), arrows);
    let rule = |(&(low, high), arrow): (_, &Arrow)| Rule { low, high, gap: 1, pull: arrow.weight };
    let rows = simplex::solve(sizes.len(), ends.iter().zip(arrows).map(rule).collect());
    let top = |id: usize| 3 * rows[id] as usize;
    let mut blocks: Vec<_> = (0..sizes.len())
        .map(|id| Block { ends: [top(id), top(id) + 1], ..Block::default() })
        .collect();
    for ((upper, lower), arrow) in ends.into_iter().zip(arrows) {
        let lane = (blocks.len(), arrow.weight);
        blocks[upper].joins[DOWN].push(lane);
        blocks[lower].joins[UP].push(lane);
        let middle = (rows[upper] + rows[lower] - 1) as usize / 2;
        blocks.push(Block {
            ends: [top(upper) + 2, top(lower) - 1],
            joins: [upper, lower].map(|end| vec![(end, arrow.weight)]),
            width: 0.0,
            label: Some((3 * middle + 2, arrow.label_width)),
        });
    }
    for (block, size) in blocks.iter_mut().zip(sizes) {
        let ports = block.joins[UP].len().max(block.joins[DOWN].len());
        block.width = size.width.max((ports + 1) as f64 * LANE);
    }
    blocks
}

/// Each block's x: as near to those it joins as its neighbours allow.
fn centres(blocks: &[Block], levels: &[Vec<usize>]) -> Vec<f64> {
    let mut gaps = BTreeMap::new();
    for (level, ids) in levels.iter().enumerate() {
        for &[left, right] in ids.array_windows() {
            let room = blocks[left].reach(level).1 + blocks[right].reach(level).0;
            let gap = gaps.entry((left, right)).or_insert(0);
            *gap = (room.ceil() as i64).max(*gap);
        }
    }
    let mut rules: Vec<_> =
        gaps.into_iter().map(|((low, high), gap)| Rule { low, high, gap, pull: 0 }).collect();
    let mut unknowns = blocks.len();
    for (lane, block) in blocks.iter().enumerate().filter(|(_, block)| block.is_lane()) {
        // An extra unknown left of both turns their distance, which has no sign, into two rules.
        for &(end, pull) in block.joins.iter().flatten() {
            rules.extend([lane, end].map(|high| Rule { low: unknowns, high, gap: 0, pull }));
            unknowns += 1;
        }
    }
    simplex::solve(unknowns, rules).into_iter().take(blocks.len()).map(|x| x as f64).collect()
}
