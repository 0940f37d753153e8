//! What the watcher remembers of each subject, and which look is due.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_model::labels::{CLUSTER, SERVICE, TENANT};
use flamelake_model::measure::{CPU, GOROUTINES, INUSE_SPACE};
use flamelake_model::selector::Matcher;
use flamelake_model::time::DAY;
use flamelake_model::watch::{Subject, Symptom, Watch};
use flamelake_model::{Selector, UnixNanos};

use crate::asking::Asker;
use crate::checks::{creep, leaks, onsets, outliers};
use crate::pace::between;
use crate::releases::Releases;
use crate::{Pace, Profiles, Report, causes, deploys, ledger, tracking};

/// In rounds, as are the next two. A watcher that starts finds the deploys of this long.
const CATCH_UP: u32 = 240;
/// Profiles may be stored this much later than their neighbours.
const LATENESS: u32 = 10;
/// Between two routine looks. A young subject has little to read, and gets them sooner.
const PERIODS: [u32; 2] = [10, 30];
/// Node's profiler gives only this.
const WALL: &str = "wall";
/// More releases than this at once are not looked at for outliers.
const MAX_RELEASES: usize = 4;

#[derive(Default)]
struct Watched {
    releases: Releases,
    /// The start of its first and its last profile, and of the last of each type.
    first: UnixNanos,
    newest: UnixNanos,
    types: BTreeMap<String, UnixNanos>,
    /// By its own clock.
    looked: Option<UnixNanos>,
    looked_far: Option<UnixNanos>,
}

impl Watched {
    fn cpu_type(&self) -> &'static str {
        if self.types.contains_key(WALL) && !self.types.contains_key(CPU) { WALL } else { CPU }
    }

    fn next_look(&self, pace: Pace) -> UnixNanos {
        let [least, most] = PERIODS.map(|rounds| pace.rounds(rounds));
        let last = self.looked.unwrap_or(self.first);
        last + (last.since(self.first) / 3).clamp(least, most)
    }
}

pub struct Lookout {
    pub pace: Pace,
    /// Until when each service's profiles have been surveyed.
    surveyed: BTreeMap<String, UnixNanos>,
    subjects: BTreeMap<Subject, Watched>,
}

impl Lookout {
    pub fn new(pace: Pace) -> Self {
        Self { pace, surveyed: BTreeMap::new(), subjects: BTreeMap::new() }
    }

    /// `newest` is the start of the service's last profile.
    pub fn has_news(&self, service: &str, newest: UnixNanos, now: UnixNanos) -> bool {
        let is_live = newest + self.pace.rounds(CATCH_UP) > now;
        is_live && self.surveyed.get(service).is_none_or(|until| *until + self.pace.0 <= newest)
    }

    /// Reads which releases of a service run, and gives the deploys that are new.
    pub async fn survey(
        &mut self,
        profiles: &dyn Profiles,
        service: &str,
        newest: UnixNanos,
        watch: &Watch,
    ) -> Result<Vec<Report>, QueryError> {
        let (pace, earliest) = (self.pace, newest - self.pace.rounds(CATCH_UP));
        let since = self
            .surveyed
            .get(service)
            .map_or(earliest, |until| earliest.max(*until - pace.rounds(LATENESS)));
        let presences =
            profiles.presences(service, between(since, newest + Duration::from_nanos(1))).await?;
        self.surveyed.insert(service.to_owned(), newest);
        for one in &presences {
            let young = || Watched { first: one.first, ..Watched::default() };
            let watched = self.subjects.entry(one.subject.clone()).or_insert_with(young);
            (watched.first, watched.newest) =
                (watched.first.min(one.first), watched.newest.max(one.last));
            let last = watched.types.entry(one.type_name.clone()).or_default();
            *last = one.last.max(*last);
        }
        let mut reports = Vec::new();
        for subject in self.subjects_of(service) {
            let Some(watched) = self.subjects.get_mut(&subject) else { continue };
            let own = presences
                .iter()
                .filter(|one| one.subject == subject && one.type_name == watched.cpu_type());
            for arrival in watched.releases.note(own.collect(), pace) {
                let deploy = deploys::begin(&self.asker(profiles, &subject), arrival);
                if !ledger::is_known(watch, &deploy, pace) {
                    reports.push(Report::Deploy(deploy.into()));
                }
            }
        }
        Ok(reports)
    }

    /// After its reports could not be stored, so that the next survey finds them again.
    pub fn forget(&mut self, service: &str) {
        self.surveyed.remove(service);
        self.subjects.retain(|subject, _| subject.service != service);
    }

    /// Takes the looks that are due at the service's deploys.
    pub async fn judge_deploys(
        &self,
        profiles: &dyn Profiles,
        service: &str,
        watch: &Watch,
    ) -> Result<Vec<Report>, QueryError> {
        let mut reports = Vec::new();
        for deploy in
            watch.deploys.values().filter(|one| !one.is_final && one.subject.service == service)
        {
            if self.subjects.contains_key(&deploy.subject) {
                reports
                    .extend(deploys::judge(&self.asker(profiles, &deploy.subject), deploy).await?);
            }
        }
        Ok(reports)
    }

    /// Of those whose routine look is due, the one that has waited longest.
    pub fn most_overdue(&self) -> Option<Subject> {
        let due = self.subjects.iter().filter(|(_, one)| one.next_look(self.pace) <= one.newest);
        due.min_by_key(|(_, one)| one.next_look(self.pace)).map(|(subject, _)| subject.clone())
    }

    /// One question that fails does not keep the others from being asked.
    pub async fn look(
        &mut self,
        profiles: &dyn Profiles,
        subject: &Subject,
        watch: &Watch,
    ) -> Vec<Result<Vec<Report>, QueryError>> {
        let Some(watched) = self.subjects.get_mut(subject) else { return Vec::new() };
        let is_daily = watched.looked_far.is_none_or(|last| last + DAY <= watched.newest);
        watched.looked = Some(watched.newest);
        if is_daily {
            // At the first look a part of the day is skipped, so that a fleet's daily looks spread out.
            let offset =
                DAY.mul_f64(if watched.looked_far.is_none() { spread(subject) } else { 0.0 });
            watched.looked_far = Some(watched.newest - offset);
        }
        let (watched, asker) = (&self.subjects[subject], self.asker(profiles, subject));
        let has = |name: &str| {
            watched
                .types
                .get(name)
                .is_some_and(|last| *last + self.pace.rounds(PERIODS[1]) > asker.now)
        };
        let own = Vec::from_iter(
            watch
                .findings
                .values()
                .filter(|kept| kept.symptom.subject == *subject && kept.resolved.is_none()),
        );
        let is_known =
            |symptom: &Symptom| own.iter().any(|kept| causes::covers(kept, symptom, self.pace));
        let found = |symptom: Symptom| Report::Found(symptom.into());

        let mut results = Vec::new();
        if has(asker.cpu_type) {
            let releases = watched
                .releases
                .running_since(asker.now - self.pace.rounds(outliers::WINDOW_ROUNDS));
            for release in releases.iter().filter(|_| releases.len() <= MAX_RELEASES) {
                results.push(outliers::look(&asker, release.clone(), &is_known).await);
            }
            let deploys = Vec::from_iter(
                watch.deploys.values().map(|one| &**one).filter(|one| one.subject == *subject),
            );
            results.push(
                onsets::look(&asker, &deploys)
                    .await
                    .map(|all| all.into_iter().map(found).collect()),
            );
            if is_daily {
                results.push(
                    creep::look(&asker).await.map(|one| one.into_iter().map(found).collect()),
                );
            }
        }
        for type_name in [INUSE_SPACE, GOROUTINES].into_iter().filter(|name| has(name)) {
            results.push(leaks::look(&asker, type_name, leaks::RECENT_ROUNDS, &is_known).await);
            if is_daily {
                results.push(leaks::look(&asker, type_name, leaks::LONG_ROUNDS, &is_known).await);
            }
        }
        // Something that could not be looked for is not gone.
        if results.iter().all(Result::is_ok) {
            for kept in &own {
                results.push(tracking::follow(&asker, kept, is_daily).await.map(Vec::from_iter));
            }
        }
        results
    }

    /// Lets go of the subjects that have had no profile for a day.
    pub fn tidy(&mut self, now: UnixNanos) {
        self.subjects.retain(|_, watched| watched.newest + DAY > now);
        self.surveyed.retain(|_, until| *until + DAY > now);
    }

    pub fn watches(&self, subject: &Subject) -> bool {
        self.subjects.contains_key(subject)
    }

    fn subjects_of(&self, service: &str) -> Vec<Subject> {
        let from = Subject { service: service.to_owned(), ..Subject::default() };
        self.subjects
            .range(from..)
            .map(|(subject, _)| subject)
            .take_while(|one| one.service == service)
            .cloned()
            .collect()
    }

    /// `subject` is one of those that it watches.
    fn asker<'a>(&self, profiles: &'a dyn Profiles, subject: &'a Subject) -> Asker<'a> {
        let (watched, siblings) = (&self.subjects[subject], self.subjects_of(&subject.service));
        let mut matchers = vec![Matcher::equal(SERVICE, &subject.service)];
        if siblings.iter().any(|one| !one.cluster.is_empty()) {
            matchers.push(Matcher::equal(CLUSTER, &subject.cluster));
        }
        if siblings.iter().any(|one| !one.tenant.is_empty()) {
            matchers.push(Matcher::equal(TENANT, &subject.tenant));
        }
        Asker {
            profiles,
            subject,
            selector: Selector { matchers },
            cpu_type: watched.cpu_type(),
            ignored: Vec::new(),
            pace: self.pace,
            now: watched.newest,
        }
    }
}

/// From 0 to 1, and always the same for one subject.
fn spread(subject: &Subject) -> f64 {
    xxhash_rust::xxh3::xxh3_64(subject.title().as_bytes()) as f64 / u64::MAX as f64
}
