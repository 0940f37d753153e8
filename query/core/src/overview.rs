//! The fleet at a glance, from series by service and a table of functions. No IO.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_api::watch::{CodeUse, Overview, Prices, ResourceUse, ServiceUse};
use flamelake_model::frame::package_of;
use flamelake_model::labels::SERVICE;
use flamelake_model::time::{DAY, HOUR};
use flamelake_model::{Kind, TimeRange};
use flamelake_render::TopRow;

use crate::series::{Point, Series, TimeSeries};

const ROWS: usize = 20;
const GB: f64 = (1u64 << 30) as f64;
const MOST_STEPS: u32 = 60;
const SHORT_STEPS_SECONDS: [u64; 7] = [5, 10, 30, 60, 120, 300, 900];

/// One type's series.
pub struct Usage {
    /// By service.
    pub trends: TimeSeries,
    /// By service, with one point for the window before, and one for this one.
    pub averages: TimeSeries,
    /// The same for all services together.
    pub fleet: TimeSeries,
}

/// For more than 15 hours it is whole hours, which rollups answer.
pub fn step_of(window: TimeRange) -> Duration {
    let least = window.length() / MOST_STEPS;
    let steps = SHORT_STEPS_SECONDS.map(Duration::from_secs).into_iter();
    let steps = steps.chain([HOUR, 3 * HOUR, 12 * HOUR]);
    let days = || DAY * least.div_duration_f64(DAY).ceil() as u32;
    steps.into_iter().find(|step| *step >= least).unwrap_or_else(days)
}

/// A window with hourly steps moves forward to whole hours, since then no profile need be read.
pub fn aligned(window: TimeRange) -> TimeRange {
    if step_of(window) < HOUR {
        return window;
    }
    let length = HOUR * window.length().div_duration_f64(HOUR).round() as u32;
    TimeRange::starting(window.last_hour().end() - length, length)
}

fn service_of(series: &Series) -> &str {
    series.labels.get(SERVICE).map_or("", String::as_str)
}

impl Usage {
    /// By service, and that of the fleet. `price` is of one core or byte.
    fn uses(
        &self,
        window: TimeRange,
        price: Option<f64>,
    ) -> (BTreeMap<&str, ResourceUse>, Option<ResourceUse>) {
        let is_level = self.trends.summary.kind == Some(Kind::Gauge);
        let figure = |point: &Point| if is_level { Some(point.value as f64) } else { point.rate };
        let step = step_of(window);
        let first = window.start().floor(step);
        let count = window.end().since(first).div_duration_f64(step).ceil() as usize;
        let of_series = |series: &Series| {
            let (earlier, now): (Vec<_>, Vec<_>) =
                series.points.iter().partition(|one| one.time < window.start());
            let (now, earlier) = (*now.first()?, earlier.first().and_then(|one| figure(one)));
            let own = ResourceUse {
                average: figure(now)?,
                earlier,
                trend: vec![None; count],
                monthly_cost: None,
            };
            Some((own, now.value as f64))
        };
        let Some((mut fleet, fleet_total)) = self.fleet.series.first().and_then(of_series) else {
            return (BTreeMap::new(), None);
        };
        let mut all = BTreeMap::new();
        for series in &self.averages.series {
            all.extend(of_series(series).map(|own| (service_of(series), own)));
        }
        for series in &self.trends.series {
            let Some((own, _)) = all.get_mut(service_of(series)) else { continue };
            for point in &series.points {
                let at = point.time.since(first).div_duration_f64(step).round() as usize;
                let (Some(value), true) = (figure(point), at < count) else { continue };
                own.trend[at] = Some(value);
                *fleet.trend[at].get_or_insert(0.0) += value;
            }
        }
        // A job that runs for an hour a day costs only that hour. So each pays its part of the fleet's sum.
        let used = |(own, total): &(ResourceUse, f64)| match is_level {
            true => own.trend.iter().flatten().sum::<f64>(),
            false => *total,
        };
        let whole = if is_level { all.values().map(used).sum() } else { fleet_total };
        fleet.monthly_cost = price.map(|price| price * fleet.average);
        let priced = all.into_iter().map(|(service, own)| {
            let part = if whole > 0.0 { used(&own) / whole } else { 0.0 };
            (
                service,
                ResourceUse { monthly_cost: fleet.monthly_cost.map(|cost| cost * part), ..own.0 },
            )
        });
        (priced.collect(), Some(fleet))
    }
}

fn service_use(
    service: &str,
    cores: Option<ResourceUse>,
    memory: Option<ResourceUse>,
) -> ServiceUse {
    let costs = cores.iter().chain(&memory).filter_map(|one| one.monthly_cost);
    ServiceUse {
        service: service.to_owned(),
        monthly_cost: costs.reduce(|a, b| a + b),
        cores,
        memory,
    }
}

/// For C's functions and others whose names have no package.
const NO_LIBRARY: &str = "(no package)";

/// A function without a name belongs to its binary.
fn library_of(function: &str) -> &str {
    if let Some((binary, _)) = function.rsplit_once("+0x") {
        return binary;
    }
    // Rust's `<usize as core::Trait>::method` is in the crate of its trait.
    let of_trait = function.split_once(" as ").map(|(_, rest)| rest);
    let names = [Some(function), of_trait].into_iter().flatten();
    names
        .map(|name| (name, package_of(name)))
        .find(|(name, package)| name != package)
        .map_or(NO_LIBRARY, |(_, package)| package)
}

fn costliest(rows: &[TopRow], name_of: fn(&str) -> &str, price: Option<f64>) -> Vec<CodeUse> {
    let mut sums: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for row in rows {
        let Some(rate) = row.self_rate.filter(|rate| *rate > 0.0) else { continue };
        let (cores, share) = sums.entry(name_of(&row.function)).or_default();
        (*cores, *share) = (*cores + rate, *share + row.self_share);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    let code = |(name, (cores, share)): (&str, (f64, f64))| CodeUse {
        name: name.to_owned(),
        cores,
        share,
        monthly_cost: price.map(|price| price * cores),
    };
    sums.into_iter().take(ROWS).map(code).collect()
}

/// `functions` has all those of the window's CPU profiles.
pub fn of(
    window: TimeRange,
    cpu: &Usage,
    heap: &Usage,
    functions: &[TopRow],
    prices: &Prices,
) -> Overview {
    let (mut cores, all_cores) = cpu.uses(window, prices.core);
    let (mut memory, all_memory) = heap.uses(window, prices.gb.map(|price| price / GB));
    let mut names = Vec::from_iter(cores.keys().chain(memory.keys()).copied());
    names.sort();
    names.dedup();
    let mut services = Vec::from_iter(
        names.into_iter().map(|name| service_use(name, cores.remove(name), memory.remove(name))),
    );
    let weight = |one: &ServiceUse| {
        one.monthly_cost.or(one.cores.as_ref().map(|own| own.average)).unwrap_or(0.0)
    };
    services.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let mut notes = [cpu, heap].map(|usage| usage.trends.summary.notes.clone()).concat();
    notes.dedup();
    Overview {
        from: window.start(),
        to: window.end(),
        step_seconds: step_of(window).as_secs_f64(),
        prices: prices.clone(),
        total: service_use("", all_cores, all_memory),
        services,
        functions: costliest(functions, |name| name, prices.core),
        libraries: costliest(functions, library_of, prices.core),
        notes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_never_its_own_library() {
        for (function, library) in [
            ("encoding/json.Marshal", "encoding/json"),
            ("<shop::Cart as core::fmt::Debug>::fmt", "shop"),
            ("<usize as core::slice::SliceIndex<[T]>>::index", "core"),
            ("libz.so+0x10", "libz.so"),
            ("memcpy", NO_LIBRARY),
        ] {
            assert_eq!(library_of(function), library);
        }
    }
}
