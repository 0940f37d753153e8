//! An instance that works harder than its peers.

use flamelake_analysis::Finding;
use flamelake_api::{QueryError, Question};
use flamelake_model::labels::INSTANCE;
use flamelake_model::selector::Matcher;
use flamelake_model::time::DAY;
use flamelake_model::watch::{FindingKind, Symptom};

use super::LEAST_ROUNDS;
use crate::asking::{Asker, Side};
use crate::netting::{Net, net};
use crate::pace::earlier;
use crate::{Report, causes, words};

pub(crate) const WINDOW_ROUNDS: u32 = 60;
/// Of the median instance's total, in one function and in all. Half as much keeps a finding open.
const LEAST_SHARE: f64 = 0.1;
const LEAST_SHARE_OF_ALL: f64 = 0.5;
const MAX_INSTANCES: usize = 10;

/// `release` keeps a canary apart from the others, since the verdict on its deploy speaks for it.
pub(crate) async fn look(
    asker: &Asker<'_>,
    release: Option<Matcher>,
    is_known: &(dyn Fn(&Symptom) -> bool + Sync),
) -> Result<Vec<Report>, QueryError> {
    let peers = asker.last(WINDOW_ROUNDS).with(release);
    let (mut reports, mut yesterday) = (Vec::new(), None);
    for (symptom, has_lasted) in odd_instances(asker, &peers).await? {
        let least = if symptom.functions.is_empty() { LEAST_SHARE_OF_ALL } else { LEAST_SHARE };
        if symptom.growth.share < least / 2.0 {
            continue;
        }
        let mut is_news = has_lasted && symptom.growth.share >= least && !is_known(&symptom);
        if is_news {
            if yesterday.is_none() {
                yesterday =
                    Some(odd_instances(asker, &asker.during(earlier(peers.window, DAY))).await?);
            }
            is_news =
                !yesterday.iter().flatten().any(|(then, _)| causes::is_same_code(then, &symptom));
        }
        reports.push(if is_news {
            Report::Found(symptom.into())
        } else {
            Report::Glimpsed(symptom.into(), asker.now)
        });
    }
    Ok(reports)
}

/// Each with whether it has run for long enough to be past its warm-up.
async fn odd_instances(
    asker: &Asker<'_>,
    peers: &Side,
) -> Result<Vec<(Symptom, bool)>, QueryError> {
    let inquiry = asker.inquiry(Question::Outliers, asker.cpu_type, peers, LEAST_SHARE / 2.0);
    let findings = asker.profiles.findings(&inquiry).await?.answer.findings;
    let (mut left, mut odd) = (Vec::from_iter(&findings), Vec::new());
    while let Some(first) = left.first().copied().filter(|_| odd.len() < MAX_INSTANCES) {
        let own: Vec<&Finding> =
            left.extract_if(.., |one| one.instance == first.instance).collect();
        let of_all = own.iter().find(|one| one.function.is_none());
        let of_all = of_all.map(|one| Net { blamed: vec![*one], growth: words::growth_of(one) });
        let more =
            net(own.iter().copied()).into_iter().chain(of_all).find(|net| net.growth.change > 0.0);
        let Some(Net { blamed, growth }) = more else { continue };
        let instance = first.instance.as_deref().unwrap_or_default();
        let start =
            format!("{} is unlike its peers on {instance}, which costs", asker.subject.title());
        let its = peers.clone().with(Some(Matcher::equal(INSTANCE, instance)));
        let has_lasted = first
            .proof
            .as_ref()
            .is_some_and(|proof| proof.windows[1].length() >= asker.pace.rounds(2 * LEAST_ROUNDS));
        odd.push((
            words::symptom(
                FindingKind::Outlier,
                asker.subject,
                &start,
                &blamed,
                growth,
                [peers, &its],
            ),
            has_lasted,
        ));
    }
    Ok(odd)
}
