//! A function that steps up, with no deploy behind it.

use flamelake_analysis::Finding;
use flamelake_api::{QueryError, Question};
use flamelake_model::UnixNanos;
use flamelake_model::watch::{Deploy, FindingKind, Symptom, Verdict};
use flamelake_render::units;

use super::LEAST_ROUNDS;
use crate::asking::Asker;
use crate::netting::{Net, is_beyond_mix, net};
use crate::pace::between;
use crate::words;

const WINDOW_ROUNDS: u32 = 120;
const LEAST_SHARE: f64 = 0.05;
/// Steps within this many rounds are one event.
const TOGETHER: u32 = 15;
/// Of a step, this much must be left at the end.
const LASTING: f64 = 0.6;

pub(crate) async fn look(
    asker: &Asker<'_>,
    deploys: &[&Deploy],
) -> Result<Vec<Symptom>, QueryError> {
    let whole = asker.last(WINDOW_ROUNDS);
    // Lower, so that a rise is not seen without the fall that cancels it.
    let inquiry = asker.inquiry(Question::Onsets, asker.cpu_type, &whole, LEAST_SHARE / 2.0);
    let mut steps = asker.profiles.findings(&inquiry).await?.answer.findings;
    let near = asker.pace.rounds(TOGETHER);
    let is_near = |a: UnixNanos, b: UnixNanos| a.since(b).max(b.since(a)) <= near;

    let mut symptoms = Vec::new();
    while let Some(time) = steps.iter().filter(|one| one.size.change > 0.0).find_map(|one| one.time)
    {
        let event: Vec<Finding> =
            steps.extract_if(.., |one| one.time.is_some_and(|own| is_near(own, time))).collect();
        let is_deploys =
            |deploy: &&Deploy| deploy.verdict != Verdict::Unknown && is_near(deploy.time, time);
        let shorter_side = time.since(whole.window.start()).min(asker.now.since(time));
        if deploys.iter().any(is_deploys) || shorter_side < asker.pace.rounds(LEAST_ROUNDS) {
            continue;
        }
        let Some(Net { blamed, growth }) = net(event.iter().filter(|one| is_beyond_mix(one)))
            .filter(|net| net.growth.change > 0.0 && net.is_surely_over(LEAST_SHARE))
        else {
            continue;
        };
        let (before, after) = (
            whole.during(between(whole.window.start(), time)),
            whole.during(between(time, asker.now)),
        );
        let latest =
            asker.measure_again(blamed[0], [&before, &asker.last(LEAST_ROUNDS / 2)]).await?;
        let lasts = latest.is_some_and(|latest| latest.share >= LASTING * blamed[0].share);
        if lasts && !asker.is_usual(blamed[0], [before.window, after.window]).await? {
            let start = format!("Since {}, {} costs", units::time(time), asker.subject.title());
            symptoms.push(words::symptom(
                FindingKind::Onset,
                asker.subject,
                &start,
                &blamed,
                growth,
                [&before, &after],
            ));
        }
    }
    Ok(symptoms)
}
