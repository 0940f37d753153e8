//! A series on either side of its sum: the parts to add up, and the points that they go to. No IO.
//!
//! For example, two instances each use 30 s of CPU in a minute. With steps of 30 s, the outline has
//! two points. There are four parts of 15 s, two for each point.

use flamelake_model::{UnixNanos, position_id};
use flamelake_render::{Overflow, rounded};
use flamelake_store::weighing::spread::Portion;

use super::{Point, TimeSeries};

position_id! {
    /// A point of any of an outline's series.
    PointId
}

/// Columns, with a row for each profile and each point that it reaches.
#[derive(Debug, Default)]
pub struct Parts {
    pub points: Vec<u32>,
    pub values: Vec<i128>,
    pub estimated: Vec<f64>,
    pub unscraped: Vec<f64>,
}

impl Parts {
    pub(super) fn with_capacity(rows: usize) -> Self {
        Self {
            points: Vec::with_capacity(rows),
            values: Vec::with_capacity(rows),
            estimated: Vec::with_capacity(rows),
            unscraped: Vec::with_capacity(rows),
        }
    }

    pub(super) fn push(&mut self, point: PointId, part: Portion) {
        self.points.push(point.0);
        self.values.push(part.value);
        self.estimated.push(part.estimated);
        self.unscraped.push(part.unscraped);
    }

    /// Refuses the rows from `first` on if a sum of some of them could wrap.
    pub(super) fn check_from(&self, first: usize) -> Result<(), Overflow> {
        let mut size: i128 = 0;
        for value in &self.values[first..] {
            size = size.checked_add(value.saturating_abs()).ok_or(Overflow)?;
        }
        Ok(())
    }
}

/// All of a point but its sum.
#[derive(Debug, Clone, Copy)]
pub(super) struct OpenPoint {
    pub series: usize,
    pub time: UnixNanos,
    pub divisor: i128,
    /// `None` when there is no rate.
    pub rate_factor: Option<f64>,
    pub profiles: u64,
    pub restarts: u64,
}

#[derive(Debug)]
pub struct SeriesOutline {
    /// Its series have no points yet.
    pub(super) empty: TimeSeries,
    pub(super) points: Vec<OpenPoint>,
}

impl SeriesOutline {
    /// A point that `sums` leaves out is zero.
    pub fn fill(
        &self,
        sums: impl IntoIterator<Item = (PointId, Portion)>,
    ) -> Result<TimeSeries, Overflow> {
        let mut by_point = vec![Portion::default(); self.points.len()];
        for (point, sum) in sums {
            by_point[point] = sum;
        }
        let mut filled = self.empty.clone();
        for (point, sum) in self.points.iter().zip(by_point) {
            filled.series[point.series].points.push(Point {
                time: point.time,
                value: rounded(sum.value, point.divisor)?,
                rate: point.rate_factor.map(|factor| sum.estimated * factor),
                unscraped: sum.unscraped,
                profiles: point.profiles,
                restarts: point.restarts,
            });
        }
        filled.series.retain(|one| !one.points.is_empty());
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_whose_sum_could_wrap_are_refused() {
        let mut parts = Parts::default();
        for value in [i128::MAX - 1, -2, 5] {
            parts.push(PointId(0), Portion { value, ..Portion::default() });
        }
        assert!(parts.check_from(0).is_err());
        assert!(parts.check_from(1).is_ok());
    }
}
