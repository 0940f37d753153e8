//! From one target's replies to records. No IO, no clock.
//!
//! Each stretch between two readings of a counter is booked once: to a round, or to a capture.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flamelake_model::counters::Reading;
use flamelake_model::endpoint::Part;
use flamelake_model::fleet::TargetId;
use flamelake_model::measure::longest_hold;
use flamelake_model::profile::ProfileError;
use flamelake_model::record::{Header, Original, Round};
use flamelake_model::{
    Endpoint, Kind, Origin, Profile, ProfileBuilder, ProfileId, Record, Source, Status, UnixNanos,
};

use crate::fetch::{Cause, Failure};
use crate::probe::Reply;
use crate::target::{Runtime, Target};

/// Why a target is asked.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Occasion<'a> {
    Round(Round),
    CaptureStart(&'a str),
    /// The second reading of its counters.
    CaptureEnd(&'a str),
}

/// One request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub target: &'a Target,
    pub endpoint: Endpoint,
    pub occasion: Occasion<'a>,
    /// When it was sent. The target's own clock is not trusted.
    pub time: UnixNanos,
}

#[derive(Default)]
pub(crate) struct Recorder {
    baselines: BTreeMap<Endpoint, Baseline>,
    /// Said once: a Rust program will not grow goroutines.
    known_missing: BTreeSet<Endpoint>,
}

/// The last good reading of an endpoint's counters.
struct Baseline {
    reading: Reading,
    /// Of the increase that starts here.
    header: Header,
    /// A capture's first reading, if no other record holds it.
    original: Option<Original>,
}

impl Attempt<'_> {
    fn header(&self, part: Part) -> Header {
        let (origin, key) = (self.target.origin.clone(), self.endpoint.key(part));
        let header = match self.occasion {
            Occasion::Round(round) => round_header(origin, &key, round, self.time),
            Occasion::CaptureStart(capture) | Occasion::CaptureEnd(capture) => {
                let id = ProfileId::of_capture(capture, &self.target.id(), &key);
                let capture_id = Some(capture.to_owned());
                Header { capture_id, ..Header::new(id, origin, self.time, Source::Capture) }
            }
        };
        Header { endpoint: Some(self.endpoint), ..header }
    }

    /// Those that must each get a record, or the failure would be seen only in part.
    fn parts(&self) -> &'static [Part] {
        match self.occasion {
            Occasion::Round(_) if self.target.runtime == Runtime::Store => &[Part::Direct],
            Occasion::Round(_) | Occasion::CaptureStart(_) => self.endpoint.parts(),
            Occasion::CaptureEnd(_) => &[Part::Increase],
        }
    }

    fn original(&self, (bytes, extension): (Vec<u8>, &str)) -> Original {
        let id = TargetId::of(&self.target.origin);
        Original { name: id.file_name(self.endpoint.as_str(), self.time, extension), bytes }
    }

    fn without_profile(&self, part: Part, status: Status) -> Option<Record> {
        let builder = ProfileBuilder::new(self.endpoint.measures(part), Duration::ZERO);
        let profile = builder.and_then(ProfileBuilder::finish).ok()?;
        Some(Record { header: Header { status, ..self.header(part) }, profile, originals: vec![] })
    }
}

fn round_header(origin: Arc<Origin>, key: &str, round: Round, time: UnixNanos) -> Header {
    let id = ProfileId::of_round(&origin, key, round);
    Header { round: Some(round), ..Header::new(id, origin, time, Source::Scrape) }
}

impl Recorder {
    pub fn record(&mut self, attempt: Attempt<'_>, reply: Result<Reply, Failure>) -> Vec<Record> {
        let outcome = reply.and_then(|r| self.successes(attempt, r).map_err(Failure::unusable));
        let failure = match outcome {
            Ok(records) => {
                self.known_missing.remove(&attempt.endpoint);
                return records;
            }
            Err(failure) => failure,
        };
        if let (Occasion::Round(_), Cause::Missing) = (attempt.occasion, failure.cause)
            && !self.known_missing.insert(attempt.endpoint)
        {
            return Vec::new();
        }
        let parts = attempt.parts().iter();
        let mut records: Vec<Record> =
            parts.filter_map(|part| attempt.without_profile(*part, failure.status())).collect();
        if let (Some(record), Some(reply)) = (records.first_mut(), failure.reply) {
            let extension = if std::str::from_utf8(&reply).is_ok() { "txt" } else { "bin" };
            record
                .originals
                .extend((!reply.is_empty()).then(|| attempt.original((reply, extension))));
        }
        records
    }

    /// For a request that was never sent.
    pub fn not_taken(&self, attempt: Attempt<'_>, status: &Status) -> Vec<Record> {
        let parts =
            attempt.parts().iter().filter(|_| !self.known_missing.contains(&attempt.endpoint));
        parts.filter_map(|part| attempt.without_profile(*part, status.clone())).collect()
    }

    fn successes(
        &mut self,
        attempt: Attempt<'_>,
        reply: Reply,
    ) -> Result<Vec<Record>, ProfileError> {
        let Reply { profile, file, restarted } = reply;
        let mut original = file.map(|file| attempt.original(file));
        let mut records = Vec::new();
        let is_end = matches!(attempt.occasion, Occasion::CaptureEnd(_));
        let has_counters = profile.measures().iter().any(|one| one.kind == Kind::Cumulative);
        let (direct, counters) = if has_counters {
            (profile.only(|measure| measure.kind != Kind::Cumulative)?, Some(profile))
        } else {
            (Some(profile), None)
        };
        if let Some(profile) = direct.filter(|_| !is_end) {
            let header = Header { restarted, ..attempt.header(Part::Direct) };
            records.push(Record {
                header,
                profile,
                originals: original.take().into_iter().collect(),
            });
        }
        if let Some(profile) = counters {
            records.extend(self.advance(attempt, &profile, original)?);
        }
        // A capture waits for every part, so it must hear of those that will never come.
        let has_direct = records.iter().any(|one| one.header.id == attempt.header(Part::Direct).id);
        let lacks = |part: &&Part| if **part == Part::Direct { !has_direct } else { !has_counters };
        if !matches!(attempt.occasion, Occasion::Round(_)) {
            let status = Status::NotApplicable("the target's profile has no such values".into());
            let missing = attempt.parts().iter().filter(lacks);
            records
                .extend(missing.filter_map(|part| attempt.without_profile(*part, status.clone())));
        }
        Ok(records)
    }

    /// Books the increase since the last reading, and starts the next.
    fn advance(
        &mut self,
        attempt: Attempt<'_>,
        profile: &Profile,
        mut original: Option<Original>,
    ) -> Result<Option<Record>, ProfileError> {
        // A first reading is only a baseline. So is one after a long gap, which would book all
        // that time on one moment.
        let is_recent = |Baseline { header, .. }: &Baseline| {
            let longest = |round: Round| header.time + longest_hold(Some(round.interval));
            header
                .round
                .is_none_or(|round| header.time < attempt.time && attempt.time <= longest(round))
        };
        let kept = original.take_if(|_| matches!(attempt.occasion, Occasion::CaptureStart(_)));
        let (reading, record) = match self.baselines.remove(&attempt.endpoint).filter(is_recent) {
            None => (Reading::of(profile), None),
            Some(mut before) => {
                let mut increase = before.reading.advance(profile)?;
                increase.profile.duration = attempt.time.since(before.header.time);
                let mut header = Header { restarted: increase.restarted, ..before.header };
                if increase.restarted {
                    // All of it is the new process's, which may have another version.
                    header.origin = attempt.target.origin.clone();
                }
                let originals = original.into_iter().chain(before.original).collect();
                (before.reading, Some(Record { header, profile: increase.profile, originals }))
            }
        };
        let baseline = Baseline { reading, header: attempt.header(Part::Increase), original: kept };
        self.baselines.insert(attempt.endpoint, baseline);
        Ok(record)
    }

    /// Whether a capture has read this endpoint's counters, and so must read them again.
    pub fn is_counting(&self, endpoint: Endpoint) -> bool {
        self.baselines.get(&endpoint).is_some_and(|baseline| baseline.header.capture_id.is_some())
    }

    /// After a capture, however it ended: what follows its last readings belongs to the schedule.
    pub fn hand_back(&mut self, interval: Duration) {
        for (endpoint, Baseline { header, original, .. }) in &mut self.baselines {
            let Some(capture) = header.capture_id.take() else { continue };
            // The round's own id may be taken, by the stretch before the capture.
            let key = format!("{}/after/{capture}", endpoint.key(Part::Increase));
            let round = Round { start: header.time.floor(interval), interval };
            let resumed = round_header(header.origin.clone(), &key, round, header.time);
            (*header, *original) = (Header { endpoint: Some(*endpoint), ..resumed }, None);
        }
    }

    /// For when the time from here on is not this agent's to count.
    pub fn forget_counters(&mut self) {
        self.baselines.clear();
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::{Frame, Labels, Measure};

    use flamelake_model::profile::NO_LABELS;

    use super::*;
    use crate::address::parse_url;

    const MINUTE: Duration = Duration::from_secs(60);
    const START: Occasion<'_> = Occasion::CaptureStart("c");
    const END: Occasion<'_> = Occasion::CaptureEnd("c");

    fn heap(allocated: i64, in_use: i64) -> Result<Reply, Failure> {
        let measures = [("alloc_space", Kind::Cumulative), ("inuse_space", Kind::Gauge)];
        let measures = measures.map(|(name, kind)| Measure::standard(name, kind));
        let mut builder = ProfileBuilder::new(measures.to_vec(), Duration::ZERO).unwrap();
        let frame = builder.add_frame(Frame::named("f")).unwrap();
        builder.add_sample(&[frame], NO_LABELS, &[allocated, in_use]).unwrap();
        Ok(Reply { profile: builder.finish().unwrap(), file: None, restarted: false })
    }

    fn refused() -> Result<Reply, Failure> {
        Err(Failure::new(Cause::Refused, "refused"))
    }

    /// A request's occasion and second.
    fn round(minute: i64) -> (Occasion<'static>, i64) {
        let start = UnixNanos::from_seconds(minute * 60);
        (Occasion::Round(Round { start, interval: MINUTE }), minute * 60 + 7)
    }

    type Step = ((Occasion<'static>, i64), Result<Reply, Failure>);

    /// The schedule takes over again whenever a round follows a capture.
    fn records(steps: Vec<Step>) -> Vec<Record> {
        let target = Target::new("a", parse_url("h:1").unwrap(), Labels::new()).unwrap();
        let mut recorder = Recorder::default();
        let record = |((occasion, second), reply): Step| {
            if matches!(occasion, Occasion::Round(_)) {
                recorder.hand_back(MINUTE);
            }
            let time = UnixNanos::from_seconds(second);
            recorder.record(
                Attempt { target: &target, endpoint: Endpoint::Heap, occasion, time },
                reply,
            )
        };
        steps.into_iter().flat_map(record).collect()
    }

    /// Each record as `type@start+duration=total`. No two successes may share an id.
    fn check(steps: Vec<Step>, expected: &[&str]) {
        let mut ids = BTreeSet::new();
        let described = records(steps).into_iter().map(|Record { header, profile, .. }| {
            assert!(!header.status.is_ok() || ids.insert(header.id));
            let name = &profile.measures().last().unwrap().name;
            let outcome = header.status.reason().map_or(profile.total(0).to_string(), Into::into);
            let restart = if header.restarted { " restarted" } else { "" };
            let capture = if header.capture_id.is_some() { " captured" } else { "" };
            let (start, seconds) = (header.time.seconds(), profile.duration.as_secs());
            format!("{name}@{start}+{seconds}={outcome}{restart}{capture}")
        });
        assert_eq!(described.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn counters_are_differenced_and_levels_are_not() {
        check(
            vec![
                (round(0), heap(1_000_000, 9)),
                (round(1), heap(1_000_050, 9)),
                (round(2), heap(20, 4)),
            ],
            &[
                "inuse_space@7+0=9",
                "inuse_space@67+0=9",
                "alloc_space@7+60=50",
                "inuse_space@127+0=4",
                "alloc_space@67+60=20 restarted",
            ],
        );
    }

    #[test]
    fn a_failure_is_recorded_and_the_increase_across_it_is_kept() {
        check(
            vec![(round(0), heap(100, 9)), (round(1), refused()), (round(2), heap(150, 9))],
            &[
                "inuse_space@7+0=9",
                "inuse_space@67+0=refused",
                "alloc_space@67+0=refused",
                "inuse_space@127+0=9",
                "alloc_space@7+120=50",
            ],
        );
    }

    #[test]
    fn a_reading_after_a_long_gap_is_a_new_baseline() {
        check(
            vec![(round(0), heap(100, 9)), (round(60), heap(9999, 9))],
            &["inuse_space@7+0=9", "inuse_space@3607+0=9"],
        );
    }

    #[test]
    fn a_capture_and_the_schedule_share_out_the_increase() {
        check(
            vec![
                (round(0), heap(100, 9)),
                ((START, 20), heap(101, 8)),
                ((END, 50), heap(121, 7)),
                (round(1), heap(421, 6)),
            ],
            &[
                "inuse_space@7+0=9",
                "inuse_space@20+0=8 captured",
                "alloc_space@7+13=1",
                "alloc_space@20+30=20 captured",
                "inuse_space@67+0=6",
                "alloc_space@50+17=300",
            ],
        );
    }

    #[test]
    fn the_schedule_counts_what_a_capture_could_not() {
        check(
            vec![((START, 20), heap(100, 8)), ((END, 50), refused()), (round(1), heap(130, 6))],
            &[
                "inuse_space@20+0=8 captured",
                "alloc_space@50+0=refused captured",
                "inuse_space@67+0=6",
                "alloc_space@20+47=30",
            ],
        );
    }

    #[test]
    fn an_endpoint_that_the_target_lacks_is_recorded_once() {
        let missing = || Err(Failure::new(Cause::Missing, "HTTP 404"));
        assert_eq!(records(vec![(round(0), missing()), (round(1), missing())]).len(), 2);
    }

    #[test]
    fn two_agents_give_a_round_the_same_ids_whatever_they_read() {
        let ids = |steps| records(steps).iter().map(|r| r.header.id).collect::<Vec<_>>();
        let lucky = ids(vec![(round(0), heap(1, 1)), (round(1), heap(2, 1))]);
        assert_eq!(ids(vec![(round(0), refused())]), [lucky[0], lucky[2]]);
    }

    #[test]
    fn what_a_new_process_did_carries_its_own_labels() {
        let mut recorder = Recorder::default();
        let mut versions = Vec::new();
        for (minute, version, allocated) in [(0, "1", 100), (1, "1", 150), (2, "2", 20)] {
            let labels = [("version".to_owned(), version.to_owned())].into();
            let target = Target::new("a", parse_url("h:1").unwrap(), labels).unwrap();
            let (occasion, second) = round(minute);
            let attempt = Attempt {
                target: &target,
                endpoint: Endpoint::Heap,
                occasion,
                time: UnixNanos::from_seconds(second),
            };
            let increase = recorder.record(attempt, heap(allocated, 1)).into_iter().nth(1);
            versions
                .extend(increase.map(|one| {
                    (one.profile.total(0), one.header.origin.labels["version"].clone())
                }));
        }
        assert_eq!(versions, [(50, "1".to_owned()), (20, "2".to_owned())]);
    }
}
