//! What a release costs beyond the one before it, apart from load, warm-up and jobs that run by the clock.

use flamelake_analysis::Findings;
use flamelake_api::QueryError;
use flamelake_api::query::Pattern;
use flamelake_model::watch::{FindingKind, Growth, Symptom};
use flamelake_model::{TimeRange, UnixNanos};

use crate::asking::{Asker, Side};
use crate::netting::{Net, is_beyond_mix, net};
use crate::pace::between;
use crate::words;

pub(crate) const SMALLEST_SHARE: f64 = 0.008;
/// Each takes more queries.
const MAX_FUNCTIONS: usize = 8;
/// Of a regression, this much must be left in the later half of the release's time.
const LASTING: f64 = 0.5;
/// A job that ran in the baseline leaves this share unseen. One end of the baseline is then free of it.
const RESTLESS: f64 = 0.08;
const END_ROUNDS: u32 = 60;
/// A job of this share passes for load, and so hides the growth of other functions.
const LARGE_JOB: f64 = 0.05;

pub(crate) struct Comparison<'a> {
    pub before: Side,
    pub after: &'a Side,
    /// The least share of the total that counts.
    pub least: f64,
    /// Of the summary, up to the amount.
    pub start: &'a str,
}

pub(crate) struct Cost {
    /// The part of the baseline that was used.
    pub before: Side,
    /// In either direction.
    pub change: Option<Symptom>,
    /// The largest share by which any function may have changed. `None` with too few profiles.
    pub bound: Option<f64>,
    /// The release's last profile.
    pub last_seen: Option<UnixNanos>,
}

impl Comparison<'_> {
    pub async fn cost(mut self, asker: &Asker<'_>, avoids_jobs: bool) -> Result<Cost, QueryError> {
        let mut findings = self.ask(asker, &self.before).await?;
        if avoids_jobs && let Some(calmer) = self.calmer_end(asker, &findings).await? {
            (self.before, findings) = calmer;
        }
        let (mut cost, job) = self.weigh(asker, findings).await?;
        if let Some(job) = job.filter(|_| avoids_jobs && cost.change.is_none()) {
            let asker = Asker { ignored: vec![Pattern::new(&job)], ..asker.clone() };
            let (rest, _) = self.weigh(&asker, self.ask(&asker, &self.before).await?).await?;
            cost.change = rest.change.filter(|one| one.growth.change > 0.0);
        }
        Ok(cost)
    }

    async fn ask(&self, asker: &Asker<'_>, before: &Side) -> Result<Findings, QueryError> {
        let inquiry = asker.comparison(asker.cpu_type, [before, self.after], SMALLEST_SHARE);
        asker.profiles.findings(&inquiry).await
    }

    /// An end of the baseline that leaves at most half as much unseen as the whole.
    async fn calmer_end(
        &self,
        asker: &Asker<'_>,
        whole: &Findings,
    ) -> Result<Option<(Side, Findings)>, QueryError> {
        let Some(unseen) = whole.answer.largest_unseen.filter(|unseen| *unseen > RESTLESS) else {
            return Ok(None);
        };
        let (all, length) = (self.before.window, asker.pace.rounds(END_ROUNDS));
        for start in [all.end() - length, all.start()] {
            let end = self.before.during(TimeRange::starting(start, length));
            let findings = self.ask(asker, &end).await?;
            if findings.answer.largest_unseen.is_some_and(|own| own <= unseen / 2.0) {
                return Ok(Some((end, findings)));
            }
        }
        Ok(None)
    }

    /// With a pattern for the job that may hide more, if there is one.
    async fn weigh(
        &self,
        asker: &Asker<'_>,
        Findings { answer, summary, .. }: Findings,
    ) -> Result<(Cost, Option<String>), QueryError> {
        let Self { before, after, least, start } = self;
        let (mut own, mut unsure, mut job) = (Vec::new(), 0.0, None);
        for finding in answer.findings.iter().take(MAX_FUNCTIONS) {
            let windows = [before.window, after.window];
            if is_beyond_mix(finding) {
                if !asker.is_usual(finding, windows).await? {
                    own.push(finding);
                    continue;
                }
                if job.is_none() && finding.share.abs() >= LARGE_JOB {
                    job = finding.proof.as_ref().and_then(|proof| proof.focus.clone());
                }
            }
            unsure = highest_share(&words::growth_of(finding)).max(unsure);
        }
        // Changes that cancel may leave something over.
        let unsure = own.iter().map(|one| one.share).sum::<f64>().abs().max(unsure);
        let net = net(own);
        let unsure = net.as_ref().map_or(unsure, |net| highest_share(&net.growth).max(unsure));
        let counts = |net: &Net<'_>| {
            if *least > SMALLEST_SHARE {
                net.is_surely_over(*least)
            } else {
                net.growth.share.abs() >= *least
            }
        };
        let mut change = None;
        if let Some((net, last_seen)) = net.filter(counts).zip(summary.newest) {
            let middle = after.window.start() + last_seen.since(after.window.start()) / 2;
            let later = after.during(between(middle, after.window.end()));
            change = lasting(asker, net, [before, &later]).await?.map(|Net { blamed, growth }| {
                let kind = FindingKind::Deploy;
                words::symptom(kind, asker.subject, start, &blamed, growth, [before, after])
            });
        }
        let bound = answer.largest_unseen.map(|unseen| unseen.max(unsure));
        let cost = Cost { before: before.clone(), change, bound, last_seen: summary.newest };
        Ok((cost, job.or(answer.restless)))
    }
}

/// In either direction.
fn highest_share(Growth { change, low, high, share, .. }: &Growth) -> f64 {
    (share * high.max(-low) / change).abs()
}

/// The change for all the instances that now run the release, unless it was only their warm-up.
async fn lasting<'a>(
    asker: &Asker<'_>,
    net: Net<'a>,
    sides: [&Side; 2],
) -> Result<Option<Net<'a>>, QueryError> {
    let Net { blamed, growth } = net;
    let later = asker.measure_again(blamed[0], sides).await?;
    let Some(later) = later.filter(|later| later.share / blamed[0].share >= LASTING) else {
        return Ok(None);
    };
    let [change, low, high] =
        [growth.change, growth.low, growth.high].map(|one| one * later.instances.max(1.0));
    Ok(Some(Net { blamed, growth: Growth { change, low, high, ..growth } }))
}
