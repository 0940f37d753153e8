//! What a set of changes comes to. No IO.
//!
//! Work that moves to another function, or whose function is renamed, shows as a rise and a fall. It costs nothing.

use flamelake_analysis::Finding;
use flamelake_model::watch::Growth;

/// A rise and a fall are the same work only if neither is smaller than this part of the other.
const ALIKE: f64 = 0.6;
const ALMOST_NONE: f64 = 0.1;

/// Over hours the mix of work moves a large function by more than its noise shows: by this part of
/// what it has beyond that share of the total.
const MIX: f64 = 0.15;
const LARGE_SHARE: f64 = 0.1;
/// Of the total, a function must surely have changed by this much. One that barely passes the test is mostly chance.
const LEAST_SURE: f64 = 0.003;

pub(crate) struct Net<'a> {
    /// Those that change in the sum's direction, in the order in which they came.
    pub blamed: Vec<&'a Finding>,
    pub growth: Growth,
}

impl Net<'_> {
    /// Whether it is a change of `least` of the total, of which at least half is beyond doubt
    /// in one function. Many that each barely rise have a cause in common, and that is the load.
    pub fn is_surely_over(&self, least: f64) -> bool {
        let Growth { change, low, high, share, .. } = self.growth;
        share.abs() >= least
            && share / change * low.max(-high) >= least / 2.0
            && self.blamed.iter().any(|one| sure_share(one) >= least / 2.0)
    }
}

fn margin(finding: &Finding) -> f64 {
    (finding.size.high - finding.size.low) / 2.0
}

/// The least that it has changed by, as a share of the total.
fn sure_share(Finding { size, share, .. }: &Finding) -> f64 {
    share / size.change * size.low.max(-size.high)
}

pub(crate) fn is_beyond_mix(finding: &Finding) -> bool {
    let Finding { size, share, .. } = finding;
    sure_share(finding)
        > MIX * (share / size.change * size.base.min(size.now) - LARGE_SHARE).max(0.0)
}

/// Its function has come, or gone.
fn is_whole(Finding { size, .. }: &Finding) -> bool {
    size.base.min(size.now) < ALMOST_NONE * size.change.abs()
}

fn cancel(a: &Finding, b: &Finding) -> bool {
    let (x, y) = (a.size.change, b.size.change);
    // A function that comes as another goes is that one renamed, whatever the load does to the two.
    let is_rename = is_whole(a) && is_whole(b);
    x * y < 0.0
        && x.abs().min(y.abs()) >= ALIKE * x.abs().max(y.abs())
        && (is_rename || (x + y).abs() <= margin(a).hypot(margin(b)))
}

/// `None` if the sum may be nothing. A change in no one function is the load's, and does not count.
pub(crate) fn net<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Option<Net<'a>> {
    let mut left: Vec<&Finding> = Vec::new();
    for finding in findings.into_iter().filter(|one| one.function.is_some()) {
        match left.iter().position(|other| cancel(finding, other)) {
            Some(at) => drop(left.remove(at)),
            None => left.push(finding),
        }
    }
    left.retain(|one| sure_share(one) >= LEAST_SURE);
    let change: f64 = left.iter().map(|one| one.size.change).sum();
    let together = |of: fn(&Finding) -> f64| left.iter().map(|one| of(one)).fold(0.0, f64::hypot);
    let growth = Growth {
        change,
        low: change - together(|one| one.size.change - one.size.low),
        high: change + together(|one| one.size.high - one.size.change),
        unit: left.first()?.change_unit.clone(),
        share: left.iter().map(|one| one.share).sum(),
    };
    left.retain(|one| one.size.change * change > 0.0);
    (growth.low > 0.0 || growth.high < 0.0).then_some(Net { blamed: left, growth })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::change;

    fn sum(changes: &[(&str, f64, f64)]) -> Option<(String, f64)> {
        let findings =
            Vec::from_iter(changes.iter().map(|(name, size, margin)| change(name, *size, *margin)));
        let Net { blamed, growth } = net(&findings)?;
        Some((blamed.iter().filter_map(|one| one.function.as_deref()).collect(), growth.change))
    }

    #[test]
    fn a_small_rise_of_a_large_function_is_the_mix() {
        let mut finding = change("a", 2.0, 1.0);
        (finding.size.base, finding.size.now, finding.share) = (10.0, 12.0, 0.02);
        assert!(is_beyond_mix(&finding));
        (finding.size.base, finding.size.now) = (30.0, 32.0);
        assert!(!is_beyond_mix(&finding));
    }

    #[test]
    fn a_doubtful_change_neither_adds_to_a_sure_one_nor_takes_from_it() {
        for size in [3.0, -3.0] {
            assert_eq!(sum(&[("a", 6.0, 1.0), ("b", size, 2.99)]), Some(("a".into(), 6.0)));
        }
    }

    #[test]
    fn many_doubtful_rises_are_not_one_sure_one() {
        let is_sure = |findings: &[Finding]| net(findings).unwrap().is_surely_over(0.4);
        assert!(is_sure(&[change("a", 5.0, 2.0)]));
        assert!(!is_sure(&[change("a", 3.0, 0.1)]) && !is_sure(&[change("a", 5.0, 4.0)]));
        assert!(!is_sure(&["a", "b", "c", "d"].map(|name| change(name, 2.0, 1.0))));
    }

    #[test]
    fn a_rename_costs_nothing_and_hides_nothing() {
        assert_eq!(sum(&[("new", 30.0, 2.0), ("old", -29.0, 2.0)]), None);
        assert_eq!(
            sum(&[("new", 30.0, 2.0), ("old", -29.0, 2.0), ("slow", 2.0, 1.0)]),
            Some(("slow".into(), 2.0))
        );
        assert_eq!(sum(&[("new", 12.0, 1.0), ("old", -5.0, 1.0)]), Some(("new".into(), 7.0)));
        assert_eq!(sum(&[("a", 5.0, 1.0), ("b", 5.0, 1.0), ("old", -10.5, 1.0)]), None);
    }
}
