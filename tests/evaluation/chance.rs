//! Seeded distributions.

use crate::dice::Dice;

pub fn uniform(dice: &mut Dice) -> f64 {
    (dice.below(1 << 40) as f64 + 0.5) / (1u64 << 40) as f64
}

pub fn normal(dice: &mut Dice) -> f64 {
    (-2.0 * uniform(dice).ln()).sqrt() * (std::f64::consts::TAU * uniform(dice)).cos()
}

pub fn poisson(dice: &mut Dice, mean: f64) -> f64 {
    if mean > 30.0 {
        return (mean + mean.sqrt() * normal(dice)).round().max(0.0);
    }
    let (mut count, mut chance, mut left) = (0.0, (-mean).exp(), uniform(dice));
    while left > chance && chance > 0.0 {
        (left, count) = (left - chance, count + 1.0);
        chance *= mean / count;
    }
    count
}

/// A factor for each minute, which wanders about 1 and remembers its past for this many minutes.
pub fn drift(dice: &mut Dice, size: f64, minutes: f64, length: usize) -> Vec<f64> {
    let (kept, mut level) = (1.0 - 1.0 / minutes, normal(dice));
    let step = |_| {
        level = kept * level + (1.0 - kept * kept).sqrt() * normal(dice);
        (size * level).exp()
    };
    (0..length).map(step).collect()
}
