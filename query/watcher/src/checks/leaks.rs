//! Memory or goroutines that keep rising.

use flamelake_analysis::{Estimate, Finding, Proof};
use flamelake_api::{QueryError, Question};
use flamelake_model::TimeRange;
use flamelake_model::labels::INSTANCE;
use flamelake_model::measure::GOROUTINES;
use flamelake_model::selector::Matcher;
use flamelake_model::time::DAY;
use flamelake_model::watch::{FindingKind, Symptom};

use super::LEAST_ROUNDS;
use crate::asking::{Asker, Measured, Side};
use crate::pace::{between, earlier};
use crate::{Report, words};

pub(crate) const RECENT_ROUNDS: u32 = 120;
/// For slow leaks.
pub(crate) const LONG_ROUNDS: u32 = 1440;
/// Of what the process usually holds. Half as much keeps a finding open.
const LEAST_SHARE: f64 = 0.1;
const LEAST_GOROUTINES: f64 = 100.0;
/// What a function held in this many rounds before the rise is usual, and so is what it held at this time yesterday.
const USUAL_ROUNDS: u32 = 360;
/// This much of the rise must lie above that.
const BEYOND_USUAL: f64 = 0.3;
/// A leak that kills its process again and again makes its own peak usual. It shows in this many lives,
/// all but the last of which end this near to the peak. Other restarts come at any level.
const LEAST_LIVES: usize = 3;
const NEAR_PEAK: f64 = 0.8;
const MAX_FUNCTIONS: usize = 5;

pub(crate) async fn look(
    asker: &Asker<'_>,
    type_name: &str,
    rounds: u32,
    is_known: &(dyn Fn(&Symptom) -> bool + Sync),
) -> Result<Vec<Report>, QueryError> {
    let inquiry = asker.inquiry(Question::Leaks, type_name, &asker.last(rounds), LEAST_SHARE / 2.0);
    let findings = asker.profiles.findings(&inquiry).await?.answer.findings;
    let (mut left, mut reports) = (Vec::from_iter(&findings), Vec::new());
    while let Some(first) = left.first().copied().filter(|_| reports.len() < MAX_FUNCTIONS) {
        let alike: Vec<&Finding> =
            left.extract_if(.., |one| one.function == first.function).collect();
        let Some(Proof { windows, .. }) = &first.proof else { continue };
        let [before, after] = windows.map(|window| {
            asker
                .during(window)
                .with(first.instance.as_ref().map(|name| Matcher::equal(INSTANCE, name)))
        });
        let what = if type_name == GOROUTINES { "goroutines" } else { "memory" };
        let start = match alike.len() {
            1 => format!(
                "{} leaks {what}: {} holds",
                asker.subject.title(),
                first.instance.as_deref().unwrap_or_default()
            ),
            count => format!(
                "{} leaks {what} in {count} processes: the worst holds",
                asker.subject.title()
            ),
        };
        let symptom = words::symptom(
            FindingKind::Leak,
            asker.subject,
            &start,
            &alike,
            words::growth_of(first),
            [&before, &after],
        );
        let latest =
            alike.iter().filter_map(|one| Some(one.proof.as_ref()?.windows[1].end())).max();
        let symptom = Symptom { began: first.time.unwrap_or(before.window.start()), ..symptom };
        let lives =
            Vec::from_iter(alike.iter().copied().filter(|one| one.instance == first.instance));
        // A faster rise is for the recent look. In a day's coarse steps, one high snapshot would pass for it.
        let least = if rounds > RECENT_ROUNDS { RECENT_ROUNDS } else { LEAST_ROUNDS };
        let has_lasted = symptom.after.to.since(symptom.began) >= asker.pace.rounds(least);
        if has_lasted && !is_known(&symptom) && is_news(asker, &lives, &symptom).await? {
            reports.push(Report::Found(symptom.into()));
        } else {
            reports.push(Report::Glimpsed(symptom.into(), latest.unwrap_or(asker.now)));
        }
    }
    Ok(reports)
}

/// Whether it is more than a cache that fills after a restart, one tooth of a saw, or a job that runs every night.
/// `lives` are one instance's, the worst first.
async fn is_news(
    asker: &Asker<'_>,
    lives: &[&Finding],
    symptom: &Symptom,
) -> Result<bool, QueryError> {
    let leak = lives[0];
    let (size, rise) = (leak.size, between(symptom.began, symptom.after.to));
    let is_large = leak.share >= LEAST_SHARE
        && (leak.type_name != GOROUTINES || size.now - size.base >= LEAST_GOROUTINES);
    if !is_large {
        return Ok(false);
    }
    let (end, usual) = (Side::of(&symptom.after)?, asker.pace.rounds(USUAL_ROUNDS));
    let yesterday = earlier(rise, DAY).widened(usual / 3);
    let yesterday = TimeRange::new(yesterday.start(), yesterday.end().min(symptom.began));
    // If the rise is long over, what came after it shows as well what is usual.
    let since = TimeRange::new(symptom.after.to + usual, asker.now);
    let before = Some(between(symptom.began - usual, symptom.began));
    let sizes = Vec::from_iter(lives.iter().map(|one| one.size));
    for window in [before, yesterday, since].into_iter().flatten() {
        let then = asker.measure_again(leak, [&asker.during(window), &end]).await?;
        if then.is_some_and(|then| is_usual(&sizes, then)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `lives` has the worst first.
fn is_usual(lives: &[Estimate], then: Measured) -> bool {
    let deaths = lives.iter().filter(|one| one.now >= NEAR_PEAK * then.base_peak);
    let (worst, margin) = (lives[0], BEYOND_USUAL * (lives[0].now - lives[0].base));
    if lives.len() < LEAST_LIVES || deaths.clone().count() < LEAST_LIVES - 1 {
        return worst.now < then.base_peak + margin;
    }
    // A cache is full most of the time, and such a leak is not.
    deaths.map(|one| one.now).fold(0.0, f64::max) < then.base_mean + margin
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usual_peak_is_a_leak_only_if_processes_keep_dying_at_it() {
        let is_leak = |ends: &[f64], base_mean| {
            let lives = ends.iter().map(|now| Estimate { now: *now, ..Estimate::default() });
            let then = Measured { base_mean, base_peak: 100.0, ..Measured::default() };
            !is_usual(&Vec::from_iter(lives), then)
        };
        assert!(is_leak(&[150.0], 50.0) && !is_leak(&[110.0], 50.0));
        assert!(is_leak(&[40.0, 95.0, 100.0], 50.0));
        assert!(!is_leak(&[90.0, 40.0, 60.0], 50.0), "a sawtooth");
        assert!(!is_leak(&[90.0, 40.0, 95.0], 98.0), "a cache");
    }
}
