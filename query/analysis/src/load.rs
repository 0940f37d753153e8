//! How closely a series follows the load.

use std::ops::Range;

use crate::evidence::{Cell, runs};
use crate::stats::{ratio, variance_of_sum};

/// A function's cost follows the load by a factor in this range: not at all, or more than in proportion.
pub(crate) const ELASTICITIES: [f64; 2] = [0.0, 1.5];
/// The factor is fitted to up to this many stretches of each side. Too few say nothing of it.
const MOST_STRETCHES: u32 = 16;
const LEAST_STRETCHES: usize = 6;
/// No fit knows the factor better, since the mix of work has a daily cycle of its own.
const LEAST_DOUBT: f64 = 0.1;

/// What a series may follow, in each cell.
pub(crate) struct Load<'a> {
    pub totals: &'a [f64],
    /// Without the series' own part. If it is not known, all else stands for it.
    pub traffic: Option<Vec<f64>>,
}

/// One side of one series.
#[derive(Default)]
pub(crate) struct Side<'a> {
    pub cells: &'a [Cell],
    own: &'a [f64],
    totals: &'a [f64],
    traffic: Option<&'a [f64]>,
    pub exposure: f64,
    pub rate: f64,
    /// The rate of all else.
    pub rest: f64,
    /// The rate of the traffic, if that is known, or of all else.
    pub load: f64,
}

impl<'a> Side<'a> {
    pub fn new(
        cells: &'a [Cell],
        own: &'a [f64],
        load: Option<&'a Load<'a>>,
        range: &Range<usize>,
    ) -> Self {
        let totals = load.map_or(own, |load| load.totals);
        let traffic = load.and_then(|load| load.traffic.as_deref());
        Self { cells, own, totals, traffic, ..Self::default() }.part(range)
    }

    fn part(&self, range: &Range<usize>) -> Self {
        let of = |values: &'a [f64]| &values[range.clone()];
        let (cells, own, totals) = (&self.cells[range.clone()], of(self.own), of(self.totals));
        let traffic = self.traffic.map(of);
        let exposure: f64 = cells.iter().map(|cell| cell.exposure).sum();
        let mean = |values: &[f64]| ratio(values.iter().sum(), exposure);
        let (rate, total) = (mean(own), mean(totals));
        let rest = total - rate;
        Self { cells, own, totals, traffic, exposure, rate, rest, load: traffic.map_or(rest, mean) }
    }

    fn load_at(&self, at: usize) -> f64 {
        self.traffic.map_or(self.totals[at] - self.own[at], |traffic| traffic[at])
    }

    /// The first of its bins, and how many they span.
    pub fn bins(&self) -> Option<(u32, u32)> {
        let bins = || self.cells.iter().map(|cell| cell.key.bin);
        let first = bins().min()?;
        Some((first, bins().max()? - first + 1))
    }

    /// What each cell adds to the error of the mean rate.
    pub fn errors(&self, elasticity: f64) -> impl Iterator<Item = (&Cell, f64)> {
        self.cells.iter().zip(self.own).enumerate().map(move |(at, (cell, own))| {
            let load = ratio(self.load_at(at), self.load);
            let expected = self.rate * ((1.0 - elasticity) * cell.exposure + elasticity * load);
            (cell, (own - expected) / self.exposure)
        })
    }

    fn stretches(&self) -> Vec<Stretch> {
        let Some((first, span)) = self.bins() else { return Vec::new() };
        let count = span.min(MOST_STRETCHES).min(self.cells.len() as u32 / 2).max(1);
        let mut stretches = vec![Stretch::default(); count as usize];
        // Each instance against its own means, since one that has work of its own is under no more load.
        for run in runs(self.cells, |key| key.group) {
            let one = self.part(&run);
            for (at, Cell { key, exposure, .. }) in one.cells.iter().enumerate() {
                stretches[((key.bin - first) * count / span) as usize].add(
                    ratio(one.load_at(at), exposure * one.load) - 1.0,
                    ratio(one.own[at], exposure * one.rate) - 1.0,
                    (exposure * one.rate).abs(),
                );
            }
        }
        stretches.retain(|stretch| stretch.weight > 0.0);
        stretches
    }
}

/// Weighted sums over some cells of how far the load, `x`, and the series, `y`, are from their means.
#[derive(Clone, Default)]
struct Stretch {
    weight: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
}

impl Stretch {
    fn add(&mut self, x: f64, y: f64, weight: f64) {
        let (x, y) = (weight * x, weight * y);
        self.weight += weight;
        (self.x, self.y) = (self.x + x, self.y + y);
        (self.xx, self.xy) = (self.xx + x * x, self.xy + x * y);
    }

    /// Of `x` with `x` and with `y`, between different cells. A cell's own noise would pull the slope.
    fn products(&self) -> [f64; 2] {
        [self.x * self.x - self.xx, self.x * self.y - self.xy].map(|sum| sum / self.weight)
    }
}

/// The factor by which a series follows the load.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Elasticity {
    pub best: f64,
    /// What the cells leave open.
    pub range: [f64; 2],
}

impl Elasticity {
    pub const NONE: Self = Self { best: 0.0, range: [0.0; 2] };
    pub const UNKNOWN: Self = Self { best: 1.0, range: ELASTICITIES };

    /// `None` if the load has not swung beyond its noise.
    pub fn fit(sides: &[Side<'_>; 2]) -> Option<Self> {
        let stretches = Vec::from_iter(sides.iter().flat_map(Side::stretches));
        let products = || stretches.iter().map(Stretch::products);
        let [xx, xy] = [0, 1].map(|at| products().map(|one| one[at]).sum::<f64>());
        let noise: f64 = stretches.iter().map(|one| one.xx / one.weight).sum();
        if stretches.len() < LEAST_STRETCHES || xx <= noise {
            return None;
        }
        let slope = xy / xx;
        let error = variance_of_sum(products().map(|[xx, xy]| xy - slope * xx)).sqrt() / xx;
        let doubt = LEAST_DOUBT + 2.0 * error;
        // A steep slope may be a job's that ran at a busy time, so plain proportion is never ruled out from above.
        let [best, low, high] = [slope, (slope - doubt).min(1.0), slope + doubt]
            .map(|value| value.clamp(ELASTICITIES[0], ELASTICITIES[1]));
        (doubt < 1.0).then_some(Self { best, range: [low, high] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::Key;

    /// Of four instances in 64 bins. The rest is a load that swings by `swing`, with noise of its own.
    fn fit(swing: f64, elasticity: f64) -> Option<Elasticity> {
        let (mut cells, mut values, mut totals) = (Vec::new(), Vec::new(), Vec::new());
        for at in 0..256 {
            let key = Key { part: at / 128, group: at / 32 % 4, bin: at % 32 };
            let time = Default::default();
            cells.push(Cell { key, exposure: 1.0, first: time, last: time, end: time });
            let load = 1.0 + swing * (f64::from(key.bin) / 3.0).sin();
            let noise = 0.2 * (f64::from(at).powi(2) * 0.71).sin();
            let own = 1.0 + elasticity * (load - 1.0);
            values.push(own);
            totals.push(own + 10.0 * (load + noise));
        }
        let load = Load { totals: &totals, traffic: None };
        Elasticity::fit(
            &[0..128, 128..256].map(|side| Side::new(&cells, &values, Some(&load), &side)),
        )
    }

    #[test]
    fn noise_in_the_load_does_not_flatten_the_fit() {
        for expected in [1.0, 0.5, 0.0] {
            let Elasticity { best, range: [low, high] } = fit(0.2, expected).unwrap();
            assert!((best - expected).abs() < 0.12 && (low..=high).contains(&expected), "{best}");
        }
    }

    #[test]
    fn a_load_that_is_only_noise_gives_no_fit() {
        assert_eq!(fit(0.0, 1.0), None);
    }
}
