//! Gives levels their heights, and relaxes upright lanes into curves.
//!
//! An arrow is clear of the boxes at the top and the bottom of every row, and between two levels it
//! stays within the rectangle of its two points. So it cannot run through a box.

use super::{Arrow, Block, DOWN, LANE, Layout, Point, Rect, Route, Size, UP};

/// From a row to the labels next to it: the least, and the most when arrows run far sideways.
const GAP: (f64, f64) = (22.0, 60.0);
const SMOOTHING_ROUNDS: usize = 16;

struct Sketch<'a> {
    blocks: &'a [Block],
    levels: &'a [Vec<usize>],
    /// Per block, its x at each of its levels. A lane has one more at each end, on the box.
    xs: Vec<Vec<f64>>,
    /// Per level.
    ys: Vec<f64>,
}

pub(super) fn finish(
    blocks: &[Block],
    levels: &[Vec<usize>],
    centres: &[f64],
    sizes: &[Size],
    arrows: &[Arrow],
) -> Layout {
    let upright = |(block, x): (&Block, &f64)| vec![*x; block.ends[DOWN] - block.ends[UP] + 3];
    let xs = blocks.iter().zip(centres).map(upright).collect();
    let mut sketch = Sketch { blocks, levels, xs, ys: Vec::new() };
    sketch.place_ports();
    for round in 0..SMOOTHING_ROUNDS {
        // Heights follow the arrows, but settle early: moving a level bends the lines through it.
        if round <= SMOOTHING_ROUNDS / 3 {
            sketch.place_levels(sizes);
        }
        sketch.smooth();
        sketch.place_ports();
    }
    let width = sketch.align_left();

    let rect = |(id, size): (usize, &Size)| {
        let [top, bottom] = blocks[id].ends;
        let centre = Point { x: sketch.x(id, top), y: sketch.ys[top].midpoint(sketch.ys[bottom]) };
        Rect { centre, size: Size { width: blocks[id].width, height: size.height } }
    };
    let boxes: Vec<_> = sizes.iter().enumerate().map(rect).collect();
    let routes = (sizes.len()..).zip(arrows).map(|(id, arrow)| sketch.route(id, arrow, &boxes));
    let size = Size { width, height: sketch.ys.last().copied().unwrap_or(0.0) };
    Layout { size, routes: routes.collect(), boxes }
}

impl Sketch<'_> {
    fn x(&self, id: usize, level: usize) -> f64 {
        self.xs[id][level + 1 - self.blocks[id].ends[UP]]
    }

    fn left(&self, id: usize, level: usize) -> f64 {
        self.x(id, level) - self.blocks[id].reach(level).0
    }

    fn right(&self, id: usize, level: usize) -> f64 {
        self.x(id, level) + self.blocks[id].reach(level).1
    }

    /// Spreads the ends of arrows along each box's sides, leaning the way that they go.
    fn place_ports(&mut self) {
        for (id, block) in self.blocks.iter().enumerate().filter(|(_, block)| !block.is_lane()) {
            let (centre, half) = (self.xs[id][0], block.width / 2.0 - LANE);
            for side in [UP, DOWN] {
                let port = |&(lane, _): &(usize, i64)| {
                    let (xs, last) = (&self.xs[lane], self.xs[lane].len() - 1);
                    let (end, next) = if side == UP { (last, last - 1) } else { (0, 1) };
                    (xs[next] - centre, lane, end)
                };
                let mut ports: Vec<_> = block.joins[side].iter().map(port).collect();
                ports.sort_by(|a, b| a.0.total_cmp(&b.0));
                let mut least = -half;
                for (at, &(offset, lane, end)) in ports.iter().enumerate() {
                    let most = half - (ports.len() - 1 - at) as f64 * LANE;
                    let offset = (offset * 0.7).max(least).min(most);
                    self.xs[lane][end] = centre + offset;
                    least = offset + LANE;
                }
            }
        }
    }

    fn place_levels(&mut self, sizes: &[Size]) {
        // From each level to the next.
        let mut steps = vec![0.0f64; self.levels.len()];
        for (id, block) in self.blocks.iter().enumerate() {
            let first = block.ends[UP];
            if let Some(size) = sizes.get(id) {
                steps[first] = steps[first].max(size.height);
                continue;
            }
            for (level, [a, b]) in (first - 1..).zip(self.xs[id].array_windows()) {
                if level % 3 != 0 {
                    steps[level] = steps[level].max((GAP.0 + (a - b).abs() / 14.0).min(GAP.1));
                }
            }
        }
        self.ys = steps.iter().scan(0.0, |y, step| Some(std::mem::replace(y, *y + step))).collect();
    }

    /// Moves each point of a lane towards the line between the points before and after it.
    fn smooth(&mut self) {
        for (level, ids) in self.levels.iter().enumerate() {
            for (at, &id) in ids.iter().enumerate() {
                let block = &self.blocks[id];
                if !block.is_lane() {
                    continue;
                }
                let (index, ys) = (level + 1 - block.ends[UP], &self.ys);
                let (above, below) = (self.xs[id][index - 1], self.xs[id][index + 1]);
                let part = (ys[level] - ys[level - 1]) / (ys[level + 1] - ys[level - 1]);
                let mut x = above + (below - above) * part;
                let (left, right) = block.reach(level);
                if at > 0 {
                    x = x.max(self.right(ids[at - 1], level) + left);
                }
                if let Some(next) = ids.get(at + 1) {
                    x = x.min(self.left(*next, level) - right);
                }
                self.xs[id][index] = x;
            }
        }
    }

    /// Returns the width.
    fn align_left(&mut self) -> f64 {
        let spans = self.levels.iter().enumerate().filter_map(|(level, ids)| {
            Some((self.left(*ids.first()?, level), self.right(*ids.last()?, level)))
        });
        let (left, right) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        self.xs.iter_mut().flatten().for_each(|x| *x -= left);
        right - left
    }

    fn route(&self, id: usize, arrow: &Arrow, boxes: &[Rect]) -> Route {
        let block = &self.blocks[id];
        let first = block.ends[UP] - 1;
        let mut points: Vec<_> =
            self.xs[id].iter().zip(&self.ys[first..]).map(|(&x, &y)| Point { x, y }).collect();
        let labelled = block.label.map_or(1, |(level, _)| level - first);
        let label = beside(points[labelled - 1], points[labelled], points[labelled + 1]);

        let (from, to) = (boxes[arrow.from], boxes[arrow.to]);
        let way = (to.centre.y - from.centre.y).signum();
        if way < 0.0 {
            points.reverse();
        }
        let last = points.len() - 1;
        let start = Point { y: from.centre.y + way * from.size.height / 2.0, ..points[0] };
        let tip = Point { y: to.centre.y - way * to.size.height / 2.0, ..points[last] };
        // A box lower than its row is reached by an upright piece.
        let neck = Point { y: tip.y - way * arrow.head_length, ..tip };
        if way * (neck.y - points[last].y) < 1.0 {
            points.pop();
        }
        points.push(neck);
        if way * (points[0].y - start.y) < 1.0 {
            points.remove(0);
        }
        points.insert(0, start);
        Route { start, curves: curves(&points), tip, label }
    }
}

/// A label goes above a line that falls to the right, and below one that falls to the left.
fn beside(before: Point, at: Point, after: Point) -> Point {
    let slope = (after.x - before.x) / (after.y - before.y);
    Point { x: at.x + LANE / 2.0, y: at.y - (6.0 * slope).clamp(-7.0, 7.0) }
}

/// A smooth line through the points, upright at both ends, that never overshoots one of them.
fn curves(points: &[Point]) -> Vec<[Point; 3]> {
    let slope = |a: &Point, b: &Point| (b.x - a.x) / (b.y - a.y);
    // The harmonic mean is at most twice the lesser slope, which keeps control points in bounds.
    let inner = points.array_windows().map(|[before, at, after]| {
        let (a, b) = (slope(before, at), slope(at, after));
        if a * b > 0.0 { 2.0 * a * b / (a + b) } else { 0.0 }
    });
    let slopes: Vec<_> = [0.0].into_iter().chain(inner).chain([0.0]).collect();
    let curve = |([a, b], [leaving, arriving]): (&[Point; 2], &[f64; 2])| {
        let reach = (b.y - a.y) * 0.4;
        let first = Point { x: a.x + leaving * reach, y: a.y + reach };
        [first, Point { x: b.x - arriving * reach, y: b.y - reach }, *b]
    };
    points.array_windows().zip(slopes.array_windows()).map(curve).collect()
}
