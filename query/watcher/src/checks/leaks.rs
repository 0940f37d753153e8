//! Memory or goroutines that keep rising.

use flamelake_analysis::{Finding, Proof};
use flamelake_api::{QueryError, Question};
use flamelake_model::TimeRange;
use flamelake_model::labels::INSTANCE;
use flamelake_model::measure::GOROUTINES;
use flamelake_model::selector::Matcher;
use flamelake_model::time::DAY;
use flamelake_model::watch::{FindingKind, Symptom};

use super::LEAST_ROUNDS;
use crate::asking::{Asker, Side};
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
/// A leak that ends in a restart this often makes its own peak usual, so it is held against the mean.
/// A cache is mostly full, and stays within that too.
const LEAST_LIVES: usize = 3;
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
        if !is_known(&symptom) && is_news(asker, &lives, &symptom).await? {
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
    let (leak, is_repeated) = (lives[0], lives.len() >= LEAST_LIVES);
    let (size, rise) = (leak.size, between(symptom.began, symptom.after.to));
    let is_large = leak.share >= LEAST_SHARE
        && (leak.type_name != GOROUTINES || size.now - size.base >= LEAST_GOROUTINES);
    if !is_large || rise.length() < asker.pace.rounds(LEAST_ROUNDS) {
        return Ok(false);
    }
    // The fastest life may have only begun.
    let ends = lives.iter().filter(|_| is_repeated).map(|one| one.size.now);
    let reached = ends.fold(size.now, f64::max);
    let (end, usual) = (Side::of(&symptom.after)?, asker.pace.rounds(USUAL_ROUNDS));
    let yesterday = earlier(rise, DAY).widened(usual / 3);
    let yesterday = TimeRange::new(yesterday.start(), yesterday.end().min(symptom.began));
    // If the rise is long over, what came after it shows as well what is usual.
    let since = TimeRange::new(symptom.after.to + usual, asker.now);
    let before = Some(between(symptom.began - usual, symptom.began));
    for window in [before, yesterday, since].into_iter().flatten() {
        let then = asker.measure_again(leak, [&asker.during(window), &end]).await?;
        let level = then.map(|then| if is_repeated { then.base_mean } else { then.base_peak });
        if level.is_some_and(|level| reached < level + BEYOND_USUAL * (size.now - size.base)) {
            return Ok(false);
        }
    }
    Ok(true)
}
