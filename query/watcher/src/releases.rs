//! Notices when a subject gets a new version or build. No IO.

use std::collections::BTreeMap;

use flamelake_api::watch::Presence;
use flamelake_model::UnixNanos;
use flamelake_model::labels::BUILD_ID;
use flamelake_model::selector::Matcher;

use crate::Pace;

/// In rounds, as are the others. A release that comes back after this long is deployed anew.
const FORGOTTEN_AFTER: u32 = 120;
/// Releases that appear closer together were both there when the watching began.
const LEAST_LEAD: u32 = 3;
/// A release that ran for this long is a good baseline. One that was replaced sooner is passed over.
const SETTLED_AFTER: u32 = 40;

/// A label and its value.
type Version = Option<(&'static str, String)>;

#[derive(Debug, Clone, Copy)]
struct Run {
    first: UnixNanos,
    last: UnixNanos,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub label: &'static str,
    pub release: String,
    pub time: UnixNanos,
    /// The label and the value of the release before it.
    pub previous: (&'static str, String),
    /// The last profile of that release before `time`.
    pub previous_until: UnixNanos,
}

#[derive(Default)]
pub(crate) struct Releases {
    versions: BTreeMap<Version, Run>,
    builds: BTreeMap<(Version, String), Run>,
}

/// Says whether the key is new.
fn extend<K: Ord>(runs: &mut BTreeMap<K, Run>, key: K, seen: &Presence) -> bool {
    let known = runs.len();
    let run = runs.entry(key).or_insert(Run { first: seen.first, last: seen.last });
    run.last = run.last.max(seen.last);
    runs.len() > known
}

/// The latest of those that had settled by `time`, or else the one that ran longest.
fn baseline<K>(
    runs: impl Iterator<Item = (K, Run)>,
    time: UnixNanos,
    pace: Pace,
) -> Option<(K, Run)> {
    let length = |run: &Run| run.last.min(time).since(run.first).min(pace.rounds(SETTLED_AFTER));
    let earlier = runs.filter(|(_, run)| run.first + pace.rounds(LEAST_LEAD) <= time);
    earlier.max_by_key(|(_, run)| {
        (length(run), run.last.min(time - pace.rounds(LEAST_LEAD)), run.first)
    })
}

impl Releases {
    /// `presences` are of one subject and type. They may repeat what was noted before.
    pub fn note(&mut self, mut presences: Vec<&Presence>, pace: Pace) -> Vec<Arrival> {
        let newest = self.versions.values().map(|run| run.last).max().unwrap_or_default();
        let is_recent = |run: &Run| run.last + pace.rounds(FORGOTTEN_AFTER) > newest;
        self.versions.retain(|_, run| is_recent(run));
        self.builds.retain(|_, run| is_recent(run));

        presences.sort_by_key(|one| one.first);
        let mut arrivals = Vec::new();
        for one in presences {
            if extend(&mut self.versions, one.version.clone(), one) {
                arrivals.extend(self.version_arrival(one, pace));
            }
            if let Some(build) = &one.build_id
                && extend(&mut self.builds, (one.version.clone(), build.clone()), one)
            {
                arrivals.extend(self.build_arrival(one, build, pace));
            }
        }
        arrivals
    }

    fn version_arrival(&self, new: &Presence, pace: Pace) -> Option<Arrival> {
        let (label, release) = new.version.clone()?;
        let runs = self.versions.iter().map(|(version, run)| (version, *run));
        let (previous, run) = baseline(runs, new.first, pace)?;
        let previous = previous.clone().unwrap_or((label, String::new()));
        Some(Arrival {
            label,
            release,
            time: new.first,
            previous,
            previous_until: run.last.min(new.first),
        })
    }

    /// For a program without a version, or with one that stays, such as `latest`.
    fn build_arrival(&self, new: &Presence, build: &str, pace: Pace) -> Option<Arrival> {
        let own = self.builds.iter().filter(|((version, _), _)| *version == new.version);
        let own = own.map(|((_, build), run)| (build, *run));
        // Builds that come or run together are for different machines, and nothing says which is for which.
        let settled = new.first - pace.rounds(SETTLED_AFTER);
        let is_running =
            |run: &Run| run.first <= settled && run.last + pace.rounds(LEAST_LEAD) >= new.first;
        let comes_with_version =
            new.version.is_some() && self.versions[&new.version].first > settled;
        if comes_with_version || own.clone().filter(|(_, run)| is_running(run)).count() > 1 {
            return None;
        }
        let (previous, run) = baseline(own, new.first, pace)?;
        Some(Arrival {
            label: BUILD_ID,
            release: build.to_owned(),
            time: new.first,
            previous: (BUILD_ID, previous.clone()),
            previous_until: run.last.min(new.first),
        })
    }

    /// A matcher for each release that has run since then, or only `None` if they need not be told apart.
    pub fn running_since(&self, time: UnixNanos) -> Vec<Option<Matcher>> {
        let builds = self.builds.iter().filter(|(_, run)| run.last >= time);
        let builds =
            Vec::from_iter(builds.map(|((_, build), _)| Some(Matcher::equal(BUILD_ID, build))));
        let versions = self.versions.iter().filter(|(_, run)| run.last >= time);
        let versions = Vec::from_iter(versions.map(|(version, _)| version));
        if versions.len() > 1 {
            let named = versions.into_iter().flatten();
            return named.map(|(label, value)| Some(Matcher::equal(label, value))).collect();
        }
        if builds.len() > 1 { builds } else { vec![None] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{PACE, minute};

    /// Each survey lists `version/build first-last`, in minutes.
    #[track_caller]
    fn check(surveys: &[&str], expected: &str) {
        let presence = |text: &str| {
            let [version, build, first, last] = Vec::from_iter(text.split(['/', ' ', '-']))[..]
            else {
                panic!("{text}")
            };
            Presence {
                subject: Default::default(),
                version: (!version.is_empty()).then(|| ("version", version.to_owned())),
                build_id: (!build.is_empty()).then(|| build.to_owned()),
                type_name: "cpu".to_owned(),
                first: minute(first.parse().unwrap()),
                last: minute(last.parse().unwrap()),
            }
        };
        let (mut releases, mut found) = (Releases::default(), Vec::new());
        for survey in surveys {
            let presences = Vec::from_iter(survey.split(", ").map(presence));
            let arrivals = releases.note(presences.iter().collect(), PACE);
            found.extend(arrivals.iter().map(|one| format!("{}>{}", one.previous.1, one.release)));
        }
        assert_eq!(found.join(" "), expected);
    }

    #[test]
    fn a_new_version_is_one_deploy_whatever_its_builds() {
        check(&["1/a 0-100", "1/a 95-103, 2/b 101-103", "2/b 101-110, 2/c 108-110"], "1>2");
        check(&["1/a 0-100, 2/b 1-100"], "");
        check(&["/ 0-100, 1/ 101-110"], ">1");
    }

    #[test]
    fn a_new_build_counts_where_the_version_says_nothing() {
        check(&["/a 0-100, /b 101-110"], "a>b");
        check(&["latest/a 0-100", "latest/b 101-110"], "a>b");
        check(&["/intel 0-100, /arm 0-100, /c 101-110"], "");
    }

    #[test]
    fn a_release_that_was_replaced_at_once_is_no_baseline() {
        check(&["1/ 0-100, 2/ 101-105, 3/ 106-200, 4/ 201-210"], "1>2 1>3 3>4");
    }

    #[test]
    fn a_late_rollback_is_a_deploy_and_a_pause_is_none() {
        check(&["1/ 0-100, 2/ 101-130", "1/ 131-140"], "1>2");
        check(&["1/ 0-100, 2/ 101-400", "1/ 401-410"], "1>2 2>1");
        check(&["1/ 0-100", "1/ 900-910", "2/ 2000-2010"], "1>2");
    }
}
