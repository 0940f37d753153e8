//! From what the looks report to a change of the catalog. No IO.
//!
//! It is decided anew against the newest state at each attempt to commit, so two watchers that
//! report the same thing keep it once.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_model::time::DAY;
use flamelake_model::watch::{
    Deploy, FindingKind, KeptFinding, Subject, Symptom, Verdict, Watch, WatchChange,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::words::{self, MAX_INSTANCES};
use crate::{Pace, causes};

/// They are all in the catalog's root, which every process loads.
const MAX_FINDINGS: usize = 500;
const MAX_OPEN_OF_SUBJECT: usize = 10;
const MAX_DEPLOYS: usize = 1000;
const MAX_DEPLOYS_OF_SUBJECT: usize = 10;
const REMEMBERED_FOR: Duration = DAY.saturating_mul(30);
/// Late profiles may move the start of a deploy by this many rounds.
const SAME_DEPLOY: u32 = 120;

#[derive(Debug, Clone)]
pub enum Report {
    /// Worth a finding, unless one covers it.
    Found(Box<Symptom>),
    /// Only enough to show that a finding's cause was still there at this time.
    Glimpsed(Box<Symptom>, UnixNanos),
    /// The cause of the finding with this id was there at this time.
    Seen(String, UnixNanos),
    /// It is gone, unless it has been seen after this time.
    Gone(String, UnixNanos),
    /// A new one, or a later verdict.
    Deploy(Box<Deploy>),
}

pub(crate) fn id(time: UnixNanos, what: &impl Debug) -> String {
    let hash = xxh3_64(format!("{what:?}").as_bytes());
    format!("{}-{:06x}", time.utc().format("%Y%m%d-%H%M%S"), hash & 0xff_ffff)
}

pub(crate) fn is_known(watch: &Watch, deploy: &Deploy, pace: Pace) -> bool {
    watch.deploys.values().any(|known| {
        (&known.subject, &known.release) == (&deploy.subject, &deploy.release)
            && known.time.since(deploy.time).max(deploy.time.since(known.time))
                < pace.rounds(SAME_DEPLOY)
    })
}

pub fn record(before: &Watch, reports: &[Report], now: UnixNanos, pace: Pace) -> WatchChange {
    let mut watch = Watch {
        findings: before.findings.clone(),
        deploys: before.deploys.clone(),
        ..Watch::default()
    };
    for report in reports {
        match report {
            Report::Found(symptom) => {
                if !sight(&mut watch, symptom, symptom.after.to, true, pace) {
                    open(&mut watch, symptom, now);
                }
            }
            Report::Glimpsed(symptom, time) => drop(sight(&mut watch, symptom, *time, false, pace)),
            Report::Seen(id, time) => {
                amend(&mut watch, id, |kept| kept.last_seen = kept.last_seen.max(*time))
            }
            Report::Gone(id, last_seen) => amend(&mut watch, id, |kept| {
                kept.resolved = (kept.last_seen <= *last_seen).then_some(now);
            }),
            Report::Deploy(deploy) => {
                let is_news = match watch.deploys.get(&deploy.id) {
                    Some(known) => known.judged_until < deploy.judged_until,
                    None => !is_known(&watch, deploy, pace),
                };
                if is_news {
                    watch.deploys.insert(deploy.id.clone(), Deploy::clone(deploy).into());
                }
            }
        }
    }
    forget_excess(&mut watch);
    difference(before, watch)
}

/// Only one that is not resolved.
fn amend(watch: &mut Watch, id: &str, change: impl FnOnce(&mut KeptFinding)) {
    if let Some(kept) = watch.findings.get_mut(id).filter(|kept| kept.resolved.is_none()) {
        change(Arc::make_mut(kept));
    }
}

/// Says whether a finding covers it.
fn sight(watch: &mut Watch, symptom: &Symptom, time: UnixNanos, is_sure: bool, pace: Pace) -> bool {
    let covering = watch.findings.values_mut().filter(|kept| causes::covers(kept, symptom, pace));
    let Some(kept) = covering.max_by_key(|kept| kept.resolved.is_none()) else { return false };
    if kept.resolved.is_some_and(|resolved| !kept.muted || !is_sure || time <= resolved) {
        return true;
    }
    let kept = Arc::make_mut(kept);
    (kept.last_seen, kept.resolved) = (kept.last_seen.max(time), None);
    let old = &mut kept.symptom;
    if (old.kind, old.began) == (FindingKind::Deploy, symptom.began)
        && symptom.kind == old.kind
        && old.after.to < time
    {
        // A later look at the same deploy has a narrower interval.
        *old = symptom.clone();
    }
    old.instances.extend(symptom.instances.iter().cloned());
    old.instances.sort();
    old.instances.dedup();
    old.instances.truncate(MAX_INSTANCES);
    true
}

fn open(watch: &mut Watch, symptom: &Symptom, now: UnixNanos) {
    let unresolved = watch.findings.values().filter(|kept| kept.resolved.is_none());
    let own =
        unresolved.clone().filter(|kept| kept.symptom.subject == symptom.subject && !kept.muted);
    if unresolved.count() >= MAX_FINDINGS || own.count() >= MAX_OPEN_OF_SUBJECT {
        tracing::warn!("too many findings are open to keep another: {}", symptom.summary);
        return;
    }
    let id = id(now, symptom);
    let kept = KeptFinding {
        id: id.clone(),
        symptom: symptom.clone(),
        first_seen: now,
        last_seen: now,
        resolved: None,
        muted: false,
    };
    watch.findings.insert(id, kept.into());
}

fn forget_excess(watch: &mut Watch) {
    let mut resolved = Vec::from_iter(
        watch
            .findings
            .values()
            .filter_map(|kept| Some((kept.muted, kept.resolved?, kept.id.clone()))),
    );
    resolved.sort();
    for (.., id) in resolved.into_iter().take(watch.findings.len().saturating_sub(MAX_FINDINGS)) {
        watch.findings.remove(&id);
    }
    let (mut counts, mut excess) = (BTreeMap::<&Subject, usize>::new(), Vec::new());
    for (newer, deploy) in watch.deploys.values().rev().enumerate() {
        let count = counts.entry(&deploy.subject).or_default();
        *count += 1;
        if *count > MAX_DEPLOYS_OF_SUBJECT || newer >= MAX_DEPLOYS {
            excess.push(deploy.id.clone());
        }
    }
    watch.deploys.retain(|id, _| !excess.contains(id));
}

fn difference(before: &Watch, after: Watch) -> WatchChange {
    let known = before.findings.keys().chain(before.deploys.keys());
    let forgotten =
        known.filter(|id| !after.findings.contains_key(*id) && !after.deploys.contains_key(*id));
    WatchChange {
        forgotten: forgotten.cloned().collect(),
        findings: after
            .findings
            .into_values()
            .filter(|one| before.findings.get(&one.id) != Some(one))
            .collect(),
        deploys: after
            .deploys
            .into_values()
            .filter(|one| before.deploys.get(&one.id) != Some(one))
            .collect(),
        ..WatchChange::default()
    }
}

/// Closes what has had no profiles for a day, and forgets what is old or whose profiles are all deleted.
pub fn tidy(
    before: &Watch,
    now: UnixNanos,
    is_profiled: impl Fn(&Subject) -> bool,
    is_stored: impl Fn(&Subject) -> bool,
) -> WatchChange {
    let mut watch = Watch {
        findings: before.findings.clone(),
        deploys: before.deploys.clone(),
        ..Watch::default()
    };
    for kept in watch.findings.values_mut() {
        if kept.resolved.is_none()
            && kept.last_seen + DAY < now
            && !is_profiled(&kept.symptom.subject)
        {
            Arc::make_mut(kept).resolved = Some(now);
        }
    }
    for deploy in watch.deploys.values_mut().filter(|one| !one.is_final && one.time + DAY < now) {
        let deploy = Arc::make_mut(deploy);
        deploy.is_final = true;
        if deploy.verdict == Verdict::Waiting {
            deploy.verdict = Verdict::Unknown;
            deploy.summary = format!("{}: too few profiles to compare", words::release(deploy));
        }
    }
    watch.findings.retain(|_, kept| {
        let Some(resolved) = kept.resolved else { return true };
        if is_stored(&kept.symptom.subject) {
            kept.muted || now < resolved + REMEMBERED_FOR
        } else {
            now < resolved + DAY
        }
    });
    watch.deploys.retain(|_, one| is_stored(&one.subject) && now < one.time + REMEMBERED_FOR);
    difference(before, watch)
}

#[cfg(test)]
mod tests {
    use flamelake_model::watch::FindingState;

    use super::*;
    use crate::testing::{PACE, minute, symptom};

    fn apply(watch: &mut Watch, report: Report, now: i64) -> Vec<FindingState> {
        watch.apply(record(watch, &[report], minute(now), PACE));
        watch.findings.values().map(|kept| kept.state()).collect()
    }

    #[test]
    fn a_finding_opens_once_ends_once_and_is_forgotten() {
        use FindingState::{Open, Resolved};
        let (mut watch, leak) = (Watch::default(), Box::new(symptom(FindingKind::Leak, "keep", 0)));
        assert_eq!(apply(&mut watch, Report::Glimpsed(leak.clone(), minute(30)), 30), []);
        assert_eq!(apply(&mut watch, Report::Found(leak.clone()), 60), [Open]);
        assert!(record(&watch, &[Report::Found(leak.clone())], minute(61), PACE).is_empty());

        let id = watch.findings.keys().next().unwrap().clone();
        apply(&mut watch, Report::Glimpsed(leak.clone(), minute(90)), 90);
        assert_eq!(
            apply(&mut watch, Report::Gone(id.clone(), minute(60)), 95),
            [Open],
            "it was seen since"
        );
        assert_eq!(apply(&mut watch, Report::Gone(id.clone(), minute(90)), 300), [Resolved]);
        assert_eq!(apply(&mut watch, Report::Found(leak), 301), [Resolved]);
        let times = |kept: &KeptFinding| (kept.first_seen, kept.last_seen, kept.resolved);
        assert_eq!(times(&watch.findings[&id]), (minute(60), minute(90), Some(minute(300))));

        let forgets = |days: i64, is_stored| {
            tidy(&watch, minute(days * 1440), |_| true, |_| is_stored).forgotten.len()
        };
        assert_eq!([forgets(29, true), forgets(31, true), forgets(2, false)], [0, 1, 1]);
    }

    #[test]
    fn a_service_that_is_gone_has_no_open_finding_and_none_has_too_many() {
        let mut watch = Watch::default();
        for at in 0..20 {
            apply(
                &mut watch,
                Report::Found(symptom(FindingKind::Leak, &format!("f{at}"), 0).into()),
                60,
            );
        }
        assert_eq!(watch.findings.len(), MAX_OPEN_OF_SUBJECT);
        assert!(tidy(&watch, minute(3000), |_| true, |_| true).is_empty());
        watch.apply(tidy(&watch, minute(3000), |_| false, |_| true));
        assert!(watch.findings.values().all(|kept| kept.resolved == Some(minute(3000))));
    }
}
