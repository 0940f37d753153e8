//! How far a series differs between two sets of cells, and how sure that is.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Estimate;
use crate::evidence::Cell;
use crate::load::{ELASTICITIES, Elasticity, Load, Side};
use crate::stats::{critical_among, ratio, variance_of_sum};

/// Neighbouring profiles are alike, so the variance comes from this many stretches of each side.
const BATCHES: u32 = 8;
/// The mix of a program's work wanders more slowly than any window shows.
const WANDER: f64 = 0.05;
const MOST_LIKENESS: f64 = 0.7;
/// Counts this small can agree by luck, which is no lack of noise.
const LUCKY_SAMPLES: f64 = 30.0;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shift {
    pub base: f64,
    pub now: f64,
    pub change: f64,
    /// The least and the most that the change is without noise, however the series follows the load.
    bounds: [f64; 2],
    /// What is left of it if the series kept its share, as all do when only the traffic changes.
    pub beyond_share: f64,
    /// It is known how it follows the traffic. It has then changed even if it kept its share.
    is_fitted_to_traffic: bool,
    pub error: f64,
    pub degrees_of_freedom: f64,
}

/// Of one side's rate.
struct Scatter {
    /// Judged by stretches of time, and by each instance's part of them. Each with its count.
    together: (f64, usize),
    apart: (f64, usize),
    /// How alike each stretch is to the next, from -1 to 1.
    likeness: f64,
}

impl Scatter {
    fn new(side: &Side<'_>, elasticity: f64, quantum: f64) -> Option<Self> {
        let (first, span) = side.bins()?;
        let count = Some(span.min(BATCHES)).filter(|count| *count > 1)?;
        let (mut together, mut apart) = (vec![0.0; count as usize], Vec::new());
        let mut last = None;
        for (Cell { key, .. }, error) in side.errors(elasticity) {
            let batch = (key.bin - first) * count / span;
            together[batch as usize] += error;
            match apart.last_mut().filter(|_| last == Some((key.group, batch))) {
                Some(sum) => *sum += error,
                None => apart.push(error),
            }
            last = Some((key.group, batch));
        }
        let samples = (side.rate * side.exposure / quantum).abs().min(LUCKY_SAMPLES);
        let least = samples * (quantum / side.exposure).powi(2);
        let judge = |sums: Vec<f64>| (variance_of_sum(sums.iter().copied()).max(least), sums.len());
        let neighbours: f64 = together.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let likeness = ratio(neighbours, together.iter().map(|sum| sum * sum).sum());
        Some(Self { together: judge(together), apart: judge(apart), likeness })
    }
}

/// Of the sum of the sides' rates, each times a factor; and its degrees of freedom.
fn variance(
    sides: &[Side<'_>; 2],
    factors: [f64; 2],
    elasticity: f64,
    quantum: f64,
) -> Option<(f64, f64)> {
    let [base, now] = sides.each_ref().map(|side| Scatter::new(side, elasticity, quantum));
    let scatters = [base?, now?];
    let pooled = |by: fn(&Scatter) -> (f64, usize)| {
        let of_side = |at: usize| {
            // A short side may look calm by luck, so it is taken to be as restless as the long one.
            let (side, other) = (&sides[at], &sides[1 - at]);
            let shortness = ratio(other.exposure, side.exposure);
            let smallness = ratio(side.rate, other.rate).abs().min(1.0);
            let least = if shortness > 2.0 { shortness * smallness } else { 0.0 };
            factors[at].powi(2) * by(&scatters[at]).0.max(least * by(&scatters[1 - at]).0)
        };
        let [a, b] = scatters.each_ref().map(|scatter| by(scatter).1);
        (of_side(0) + of_side(1), (a + b).saturating_sub(2).min(2 * a.min(b) - 1) as f64)
    };
    let (apart, together) = (pooled(|scatter| scatter.apart), pooled(|scatter| scatter.together));

    // An instance that is on both sides is compared with itself.
    let mut instances = BTreeMap::new();
    for (side, factor) in sides.iter().zip(factors) {
        for (cell, error) in side.errors(elasticity) {
            *instances.entry(cell.key.group).or_insert(0.0) += factor * error;
        }
    }
    let among = (variance_of_sum(instances.values().copied()), instances.len() as f64 - 1.0);
    let beyond = |(variance, freedom): (f64, f64)| ((variance - apart.0).max(0.0), freedom);
    // Traffic drifts over several stretches, which are then fewer than they seem. Their own mean hides some of that.
    let likeness = scatters[0].likeness.midpoint(scatters[1].likeness) + 2.0 / f64::from(BATCHES);
    let likeness = likeness.clamp(0.0, MOST_LIKENESS);
    let slow =
        |(variance, freedom): (f64, f64)| (variance * (1.0 + likeness) / (1.0 - likeness), freedom);
    // What each instance does by itself, what all do together, and how they differ for good.
    let parts = [apart, slow(beyond(together)), beyond(among)];
    let variance: f64 = parts.iter().map(|(part, _)| part).sum();
    // Satterthwaite's.
    let doubt: f64 = parts.iter().map(|(part, freedom)| ratio(part * part, *freedom)).sum();
    Some((variance, if doubt > 0.0 { variance * variance / doubt } else { together.1 }))
}

impl Shift {
    /// With a `load`, the change is what that does not explain. `None` without two stretches of
    /// time on each side.
    pub fn new(
        cells: &[Cell],
        ranges: [&Range<usize>; 2],
        own: &[f64],
        load: Option<&Load<'_>>,
        quantum: f64,
    ) -> Option<Self> {
        let sides = ranges.map(|range| Side::new(cells, own, load, range));
        let [base, now] = &sides;
        let has_load = sides.iter().all(|side| side.rest > 0.02 * side.rate.abs());
        let fitted = if has_load { Elasticity::fit(&sides) } else { Some(Elasticity::NONE) };
        let Elasticity { best: elasticity, range } = fitted.unwrap_or(Elasticity::UNKNOWN);
        let growth =
            |elasticity: f64| (1.0 + elasticity * (ratio(now.load, base.load) - 1.0)).max(0.0);
        // When all else grows, that may be another's regression. Only what did shrink has shrunk.
        let least = (now.rate - base.rate).min(0.0);
        let change = |elasticity: f64| (now.rate - base.rate * growth(elasticity)).max(least);

        let (variance, degrees_of_freedom) =
            variance(&sides, [-growth(elasticity), 1.0], elasticity, quantum)?;
        let [a, b] = range.map(change);
        let share_kept = if has_load { ratio(now.rest, base.rest) } else { 1.0 };
        Some(Self {
            base: base.rate,
            now: now.rate,
            change: change(elasticity),
            bounds: [a.min(b), a.max(b)],
            beyond_share: (now.rate - base.rate * share_kept).max(least),
            is_fitted_to_traffic: fitted.is_some()
                && load.is_some_and(|load| load.traffic.is_some()),
            error: variance.sqrt(),
            degrees_of_freedom,
        })
    }

    /// As [`Self::new`], unless the change is plainly under `least`. Most are, and that is quick to see.
    pub fn if_large(
        cells: &[Cell],
        ranges: [&Range<usize>; 2],
        own: &[f64],
        load: Option<&Load<'_>>,
        quantum: f64,
        least: f64,
    ) -> Option<Self> {
        let [base, now] = ranges.map(|range| Side::new(cells, own, load, range));
        let change = |elasticity: f64| {
            now.rate - base.rate * (1.0 + elasticity * (ratio(now.load, base.load) - 1.0))
        };
        let may_be = ELASTICITIES.into_iter().any(|elasticity| change(elasticity).abs() >= least);
        may_be.then(|| Self::new(cells, ranges, own, load, quantum))?
    }

    /// With an interval of this many standard errors.
    pub fn estimate(&self, errors: f64) -> Estimate {
        let Self { base, now, change, bounds, error, .. } = *self;
        let [below, above] = bounds.map(|end| (end - change).hypot(errors * error));
        Estimate { base, now, change, low: change - below, high: change + above }
    }

    /// Whether noise alone could make it look as large as `least`, as one of so many.
    pub fn is_noisy(&self, least: f64, tests: usize) -> bool {
        self.error * critical_among(self.degrees_of_freedom, tests) >= least
    }

    /// It is more likely than not to be there.
    pub fn is_probable(&self, least: f64) -> bool {
        self.change.abs() >= least.max(self.error)
    }

    /// The most that it may be, in either direction.
    pub fn reach(&self) -> f64 {
        let Estimate { low, high, .. } = self.estimate(2.0);
        high.max(-low)
    }

    /// `None` if it may be noise, wander or load, or is smaller than `least`.
    pub fn real(&self, least: f64, tests: usize) -> Option<Estimate> {
        let is_clear = |errors: f64| {
            let by_chance =
                (errors * self.error).hypot(WANDER * self.base.abs().min(self.now.abs()));
            let by_load = self.change.abs() - self.bounds[0].max(-self.bounds[1]);
            self.change.abs() > by_chance.hypot(by_load)
                && (self.is_fitted_to_traffic || self.beyond_share.abs() > by_chance)
        };
        // No critical value is below this, and they are slow to work out.
        let may_be = self.change.abs() >= least && is_clear(2.0);
        let errors = may_be.then(|| critical_among(self.degrees_of_freedom, tests))?;
        is_clear(errors).then(|| self.estimate(errors))
    }
}
