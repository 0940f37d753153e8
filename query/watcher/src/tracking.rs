//! Follows an open finding until it is shown to be gone.

use flamelake_analysis::Scope;
use flamelake_api::QueryError;
use flamelake_model::UnixNanos;
use flamelake_model::watch::{FindingKind, KeptFinding, Symptom};

use crate::asking::{Asker, Measured, Side};
use crate::checks::{creep, leaks};
use crate::{Pace, Report};

/// Windows in rounds, each with the most of the regression that it may leave open. The short one can
/// only clear a large regression, and does so soon.
const WINDOWS: [(u32, f64); 2] = [(15, 0.33), (120, 0.5)];
const STILL_THERE: f64 = 0.6;
/// How many rounds a leak or an outlier may go unseen. After a restart it takes time to show again.
const PATIENCE: u32 = 120;

pub(crate) async fn follow(
    asker: &Asker<'_>,
    kept: &KeptFinding,
    is_daily: bool,
) -> Result<Option<Report>, QueryError> {
    match kept.symptom.kind {
        FindingKind::Leak | FindingKind::Outlier => Ok(is_long_unseen(kept, asker.now, asker.pace)
            .then(|| Report::Gone(kept.id.clone(), kept.last_seen))),
        FindingKind::Creep if is_daily => {
            measure_windows(asker, kept, &[(creep::last_day(asker), WINDOWS[1].1)]).await
        }
        FindingKind::Creep => Ok(None),
        FindingKind::Deploy | FindingKind::Onset => {
            measure_windows(asker, kept, &WINDOWS.map(|(rounds, left)| (asker.last(rounds), left)))
                .await
        }
    }
}

fn is_long_unseen(kept: &KeptFinding, now: UnixNanos, pace: Pace) -> bool {
    let Symptom { kind, before, after, .. } = &kept.symptom;
    // Only the daily look sees a slow leak.
    let is_slow = *kind == FindingKind::Leak
        && after.to.since(before.from) > pace.rounds(leaks::RECENT_ROUNDS);
    kept.last_seen + pace.rounds(if is_slow { 2 * leaks::LONG_ROUNDS } else { PATIENCE }) < now
}

async fn measure_windows(
    asker: &Asker<'_>,
    kept: &KeptFinding,
    windows: &[(Side, f64)],
) -> Result<Option<Report>, QueryError> {
    let symptom = &kept.symptom;
    let Some(function) = symptom.functions.first() else { return Ok(None) };
    let scope = if symptom.is_self { Scope::Own } else { Scope::Total };
    let (before, after) = (Side::of(&symptom.before)?, Side::of(&symptom.after)?);
    let measure = async |side: &Side| {
        asker.measure(&symptom.type_name, function, scope, [&before, side]).await
    };

    // While its release runs it is judged by that alone, or a canary would vanish among the others.
    let mut release = (symptom.kind == FindingKind::Deploy).then_some(after);
    for (all, may_be_left) in windows {
        let mut measured = None;
        if let Some(own) = &release {
            measured = measure(&own.during(all.window)).await?;
        }
        if measured.is_none() {
            (release, measured) = (None, measure(all).await?);
        }
        let Some(Measured { share, highest_share, .. }) = measured else { return Ok(None) };
        if share >= STILL_THERE * symptom.function_share {
            return Ok(Some(Report::Seen(kept.id.clone(), asker.now)));
        }
        // Old history has a day as one sum, with no interval.
        let most = if highest_share.abs() < 1e9 { highest_share } else { 2.0 * share };
        if most < may_be_left * symptom.function_share {
            return Ok(Some(Report::Gone(kept.id.clone(), kept.last_seen)));
        }
    }
    Ok(None)
}
