//! The verdict on a deploy.

use flamelake_analysis::Findings;
use flamelake_api::QueryError;
use flamelake_model::selector::Matcher;
use flamelake_model::watch::{Deploy, Symptom, Verdict};
use flamelake_model::{TimeRange, UnixNanos};
use url::form_urlencoded::Serializer;

use crate::asking::{Asker, Side};
use crate::pace::between;
use crate::release_cost::{Comparison, Cost, SMALLEST_SHARE};
use crate::releases::Arrival;
use crate::{Pace, Report, ledger, words};

#[derive(Clone, Copy)]
struct Look {
    /// Of the release, in rounds.
    age: u32,
    /// Its first rounds are left out, since new processes warm up.
    warm_up: u32,
    /// The least share of the total that it reports.
    least: f64,
}

/// Every look is a chance of a false alarm, so the early ones are only for what is plain.
/// So are the late ones, by when the load has drifted far from the baseline's.
/// Some leave out more, for a rollout whose last processes start late.
const LOOKS: [Look; 9] = [
    Look { age: 10, warm_up: 3, least: 0.10 },
    Look { age: 20, warm_up: 5, least: 0.05 },
    Look { age: 30, warm_up: 5, least: 0.025 },
    Look { age: 40, warm_up: 5, least: 0.015 },
    Look { age: 48, warm_up: 13, least: 0.012 },
    Look { age: 56, warm_up: 10, least: SMALLEST_SHARE },
    Look { age: 90, warm_up: 15, least: 0.015 },
    Look { age: 150, warm_up: 15, least: 0.015 },
    Look { age: 240, warm_up: 15, least: 0.015 },
];
/// A verdict that is clear by this age is final.
const USUAL_AGE: u32 = 56;
/// Before this age the release has too few profiles to tell a job from noise.
const PATIENT_AGE: u32 = 48;
const BASELINE_ROUNDS: u32 = 180;
/// "No change" is said early only if nothing can have changed by more.
const NO_CHANGE: f64 = 0.02;
/// When an instance's whole cost steps up by this much with the release, "no change" would mislead.
const EVEN_STEP: f64 = 0.4;
/// On each side of that step. Traffic drifts, so they are few.
const STEP_ROUNDS: u32 = 15;

pub(crate) fn begin(asker: &Asker<'_>, arrival: Arrival) -> Deploy {
    let Arrival { label, release, time, previous: (previous_label, previous), previous_until } =
        arrival;
    let window = asker.pace.last(BASELINE_ROUNDS, previous_until + asker.pace.0);
    let before = asker.during(window).with(Some(Matcher::equal(previous_label, &previous)));
    let mut deploy = Deploy {
        id: ledger::id(time, &(asker.subject, &release)),
        subject: asker.subject.clone(),
        label: label.to_owned(),
        release,
        previous,
        before: before.evidence(),
        time,
        verdict: Verdict::Waiting,
        summary: String::new(),
        judged_until: time,
        is_final: false,
        link: String::new(),
    };
    deploy.summary = format!("{}: waiting for evidence", words::release(&deploy));
    deploy.link = link(
        &deploy,
        asker.cpu_type,
        [&before, &release_side(asker, &deploy, time, time + asker.pace.rounds(USUAL_AGE))],
    );
    deploy
}

fn release_side(asker: &Asker<'_>, deploy: &Deploy, from: UnixNanos, to: UnixNanos) -> Side {
    asker.during(between(from, to)).with(Some(Matcher::equal(&deploy.label, &deploy.release)))
}

fn link(deploy: &Deploy, type_name: &str, sides: [&Side; 2]) -> String {
    let mut query = Serializer::new(String::new());
    query.extend_pairs([
        ("service", &*deploy.subject.service),
        ("type", type_name),
        ("per", "instance"),
    ]);
    let whole = sides[0].window.spanning(sides[1].window);
    query.extend_pairs(
        [("from", whole.start()), ("to", whole.end())]
            .map(|(name, time)| (name, time.millis().to_string())),
    );
    for (prefix, Side { selector, window }) in ["base_", ""].into_iter().zip(sides) {
        query.append_pair(&format!("{prefix}start"), &window.start().millis().to_string());
        query.append_pair(&format!("{prefix}end"), &window.end().millis().to_string());
        // The first is the service's.
        for matcher in selector.matchers.iter().skip(1) {
            query.append_pair(&format!("{prefix}filter"), &matcher.to_string());
        }
    }
    format!("compare?{}", query.finish())
}

/// The latest look that is due and not yet taken.
fn due_look(deploy: &Deploy, now: UnixNanos, pace: Pace) -> Option<Look> {
    let look = LOOKS.into_iter().rfind(|look| deploy.time + pace.rounds(look.age) <= now)?;
    (!deploy.is_final && deploy.time + pace.rounds(look.age) > deploy.judged_until).then_some(look)
}

/// Nothing if no look is due.
pub(crate) async fn judge(asker: &Asker<'_>, deploy: &Deploy) -> Result<Vec<Report>, QueryError> {
    let Some(Look { age, warm_up, least }) = due_look(deploy, asker.now, asker.pace) else {
        return Ok(Vec::new());
    };
    let end = deploy.time + asker.pace.rounds(age);
    let warm = deploy.time + asker.pace.rounds(warm_up);
    let after = release_side(asker, deploy, warm, end);
    let (name, before) = (words::release(deploy), Side::of(&deploy.before)?);
    let start = format!("{name} costs");
    let comparison = Comparison { before, after: &after, least, start: &start };
    let Cost { before, change, bound, last_seen } =
        comparison.cost(asker, age >= PATIENT_AGE).await?;
    // It may have been rolled back, or replaced.
    let last_seen = last_seen.unwrap_or(deploy.time);
    let is_last =
        age == LOOKS[LOOKS.len() - 1].age || last_seen + asker.pace.rounds(LOOKS[0].age) < end;

    let mut judged = Deploy {
        judged_until: end,
        link: link(deploy, asker.cpu_type, [&before, &after]),
        ..deploy.clone()
    };
    let mut reports = Vec::new();
    let explained = change.as_ref().map_or(0.0, |one| one.growth.share.max(0.0));
    let step = total_step(asker, deploy, &after).await?;
    let even_step = step.filter(|step| step - explained >= EVEN_STEP).map(words::even_step);
    let bound = bound.map(|bound| bound.max(NO_CHANGE));
    let is_narrow = bound == Some(NO_CHANGE);
    if let Some(mut symptom) = change.filter(|one| one.growth.change > 0.0 || even_step.is_none()) {
        let verdict =
            if symptom.growth.change > 0.0 { Verdict::Regressed } else { Verdict::Improved };
        symptom.summary.extend(even_step.map(|step| format!(". In all, {step}")));
        (judged.verdict, judged.summary) = (verdict, symptom.summary.clone());
        if verdict == Verdict::Regressed {
            judged.link.clone_from(&symptom.link);
            reports.push(Report::Found(Symptom { began: deploy.time, ..symptom }.into()));
        }
    } else if let Some(bound) = bound {
        if let Some(step) = even_step {
            (judged.verdict, judged.summary) = (Verdict::Unknown, format!("{name}: {step}"));
        } else if is_narrow || age >= USUAL_AGE || is_last {
            let percent = (bound * 100.0).ceil();
            (judged.verdict, judged.summary) =
                (Verdict::Unchanged, format!("{name}: no change over {percent}% in any function"));
        }
    } else if is_last {
        (judged.verdict, judged.summary) =
            (Verdict::Unknown, format!("{name}: too few profiles to compare"));
    }
    let is_clear = is_narrow || matches!(judged.verdict, Verdict::Regressed | Verdict::Improved);
    judged.is_final = is_last || (age >= USUAL_AGE && is_clear);
    reports.push(Report::Deploy(judged.into()));
    Ok(reports)
}

/// By what share an instance's total rose at the deploy.
async fn total_step(
    asker: &Asker<'_>,
    deploy: &Deploy,
    after: &Side,
) -> Result<Option<f64>, QueryError> {
    let before = Side::of(&deploy.before)?;
    let before = before.during(asker.pace.last(STEP_ROUNDS, before.window.end()));
    let after =
        after.during(TimeRange::starting(after.window.start(), asker.pace.rounds(STEP_ROUNDS)));
    let inquiry = asker.comparison(asker.cpu_type, [&before, &after], EVEN_STEP);
    let Findings { summary, base, .. } = asker.profiles.findings(&inquiry).await?;
    let rates = summary.rate_per_instance.zip(base.and_then(|base| base.rate_per_instance));
    Ok(rates.map(|(now, base)| now / base - 1.0).filter(|step| step.is_finite()))
}
