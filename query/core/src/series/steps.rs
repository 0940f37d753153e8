//! What one step of a series holds, from profiles and from rollups' figures. No IO.

use flamelake_model::time::nanos;
use flamelake_model::{Kind, TimeRange};
use flamelake_store::weighing::spread::{Portion, spread};
use flamelake_store::weighing::terms::{Gaps, Part, Term};

use crate::select::rates::union;
use crate::select::rolled::RolledFigure;

/// What the series of one group share in one step.
pub(super) struct Step {
    pub within: TimeRange,
    pub divisor: i128,
    /// In which any process was live. `None` when there is no rate.
    pub live_seconds: Option<f64>,
    pub profiles: u64,
    pub restarts: u64,
}

/// What a figure is spread over where steps cut its hour, as they can only in history.
pub(super) fn time_of(RolledFigure { figure, .. }: &RolledFigure<'_>) -> TimeRange {
    figure.lives.iter().copied().reduce(TimeRange::spanning).unwrap_or(figure.hour.range())
}

/// The part of `whole`, which is for the figure's hour, that falls within a step.
pub(super) fn portion_of(figure: &RolledFigure<'_>, whole: Portion, step: TimeRange) -> Portion {
    let time = time_of(figure);
    let share =
        time.intersect(step).map_or(0.0, |part| part.length().div_duration_f64(time.length()));
    let value = spread(whole.value, time, step);
    Portion { value, estimated: whole.estimated * share, unscraped: whole.unscraped * share }
}

impl Step {
    /// `None` when nothing was profiled in it, nor known to be idle.
    pub fn new(
        terms: &[&Term],
        figures: &[RolledFigure<'_>],
        reporting: &[TimeRange],
        within: TimeRange,
    ) -> Option<Self> {
        let mut lives: Vec<TimeRange> =
            reporting.iter().filter_map(|time| time.intersect(within)).collect();
        let (mut has_rate, mut has_point, mut is_gauge) = (true, !lives.is_empty(), false);
        let (mut profiles, mut restarts) = (0, 0);
        for term in terms.iter().filter(|term| !term.is_subtracted()) {
            let Some(own) = within.intersect(term.within) else { continue };
            let cover = term.delta().and_then(|delta| delta.cover);
            let is_profiled = cover.is_none_or(|cover| cover.span.overlaps(own));
            let is_carried = match term.part {
                Part::Hold { held, is_carried, .. } => {
                    is_gauge = true;
                    lives.extend(held.intersect(own));
                    is_carried
                }
                Part::Delta(_) => cover.is_some_and(|cover| cover.span.start() < own.start()),
            };
            lives.extend(cover.and_then(|cover| cover.live_within(own)));
            has_rate &= cover.is_some();
            has_point |= is_profiled || cover.is_some_and(|cover| cover.gaps == Gaps::Idle);
            // One that began in a rollup's hour of this step is counted there.
            profiles += u64::from(is_profiled && !(is_carried && within.start() < own.start()));
            restarts += u64::from(
                term.restarted && term.delta().is_some_and(|delta| own.contains(delta.start)),
            );
        }
        for one @ RolledFigure { figure, row, .. } in figures {
            lives.extend(figure.lives.iter().filter_map(|live| live.intersect(within)));
            is_gauge |= row.measure.kind == Kind::Gauge;
            has_rate &= !figure.lacks_cover && row.measure.kind != Kind::Gauge;
            has_point |= figure.has_point;
            let counted = figure.touching
                - if within.start() < figure.hour.start() { figure.carried } else { 0 };
            profiles += spread(counted.into(), time_of(one), within) as u64;
            let incidents =
                figure.incidents.as_ref().filter(|_| within.contains(time_of(one).start()));
            restarts += incidents.map_or(0, |own| own.restarts);
        }
        let live = union(&mut lives);
        has_point.then(|| Self {
            within,
            divisor: if is_gauge { nanos(live).max(1).into() } else { 1 },
            live_seconds: Some(live.as_secs_f64()).filter(|live| has_rate && *live > 0.0),
            profiles,
            restarts,
        })
    }
}
