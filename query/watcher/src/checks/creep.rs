//! A function that costs more than it did a week or a month ago, with no step large enough to report.

use flamelake_api::query::Per;
use flamelake_api::{Inquiry, QueryError};
use flamelake_model::TimeRange;
use flamelake_model::time::DAY;
use flamelake_model::watch::{FindingKind, Symptom};

use crate::asking::{Asker, Side};
use crate::netting::{Net, net};
use crate::pace::earlier;
use crate::words;

/// Whole weeks, so that a Monday meets a Monday.
const BASELINES: [(u32, &str); 2] = [(7, "last week"), (28, "last month")];
const LEAST_SHARE: f64 = 0.05;
/// Of it, this much must show in each half of the day. One bad hour is no creep.
const LASTING: f64 = 0.5;

/// The last 24 whole hours.
pub(crate) fn last_day(asker: &Asker<'_>) -> Side {
    asker.during(TimeRange::starting(asker.now.hour().start() - DAY, DAY))
}

pub(crate) async fn look(asker: &Asker<'_>) -> Result<Option<Symptom>, QueryError> {
    let today = last_day(asker);
    for (days, when) in BASELINES {
        let before = today.during(earlier(today.window, days * DAY));
        let inquiry = asker.comparison(asker.cpu_type, [&before, &today], LEAST_SHARE / 2.0);
        let findings = asker.profiles.findings(&Inquiry { per: Per::Total, ..inquiry }).await?;
        let net = net(&findings.answer.findings)
            .filter(|net| net.growth.change > 0.0 && net.is_surely_over(LEAST_SHARE));
        let Some(Net { blamed, growth }) = net else { continue };
        let mut holds = true;
        for start in [today.window.start(), today.window.start() + DAY / 2] {
            let half = today.during(TimeRange::starting(start, DAY / 2));
            let then = half.during(earlier(half.window, days * DAY));
            let measured = asker.measure_again(blamed[0], [&then, &half]).await?;
            holds &= measured.is_none_or(|measured| measured.share >= LASTING * blamed[0].share);
        }
        if holds {
            let start = format!("Since {when}, {} has come to cost", asker.subject.title());
            let symptom = words::symptom(
                FindingKind::Creep,
                asker.subject,
                &start,
                &blamed,
                growth,
                [&before, &today],
            );
            return Ok(Some(Symptom { began: before.window.end(), ..symptom }));
        }
    }
    Ok(None)
}
