//! From one target's replies to records. No IO, no clock.

use std::sync::Arc;
use std::time::Duration;

use flamelake_schemas::counters::Reading;
use flamelake_schemas::measure::longest_hold;
use flamelake_schemas::pprof::{Counters, Hints};
use flamelake_schemas::profile::ProfileError;
use flamelake_schemas::record::{Header, Round};
use flamelake_schemas::{
    Kind, Measure, Origin, Profile, ProfileBuilder, ProfileId, Record, Source, Status, UnixNanos,
    file,
};
use foldhash::HashMap;

use crate::endpoint::Endpoint;

pub(crate) struct Recorder {
    origin: Arc<Origin>,
    cpu_duration: Duration,
    baselines: HashMap<&'static str, Baseline>,
    last_status: HashMap<&'static str, Status>,
}

/// The last good reading of an endpoint's counters.
struct Baseline {
    reading: Reading,
    round: Round,
    time: UnixNanos,
}

/// A heap reply makes two records, since its levels and its increase start at different times.
#[derive(Clone, Copy)]
enum Part {
    Direct,
    Increase,
}

impl Recorder {
    pub fn new(origin: Origin, cpu_duration: Duration) -> Self {
        let (baselines, last_status) = Default::default();
        Self { origin: Arc::new(origin), cpu_duration, baselines, last_status }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// `time` is when the request was sent. The target's own clock is not trusted.
    pub fn record(
        &mut self,
        endpoint: &Endpoint,
        round: Round,
        time: UnixNanos,
        reply: Result<Vec<u8>, Status>,
    ) -> Vec<Record> {
        let unusable = |error: &dyn ToString| {
            Status::Failed(format!("the reply is unusable: {}", error.to_string()))
        };
        let outcome = reply.and_then(|bytes| {
            let type_name = endpoint.counters.first().map(|name| (*name).to_owned());
            let hints =
                Hints { type_name, counters: Some(Counters::Cumulative), ..Hints::default() };
            let decoded = file::decode(&bytes, &hints).map_err(|error| unusable(&error))?;
            self.successes(endpoint, round, time, &decoded.profile)
                .map_err(|error| unusable(&error))
        });
        let status = outcome.as_ref().err().cloned().unwrap_or(Status::Ok);
        let before = self.last_status.insert(endpoint.name, status.clone());
        let is_news = before.as_ref() != Some(&status);
        let place =
            format_args!("{} {} {}", self.origin.service, self.origin.instance, endpoint.name);
        match (&status, before) {
            (Status::Failed(reason), _) if is_news => tracing::warn!("{place}: {reason}"),
            (Status::Ok, Some(Status::Failed(_))) => tracing::info!("{place}: it answers again"),
            // Said once: a Rust program will not grow goroutines.
            (Status::NotApplicable(_), Some(Status::NotApplicable(_))) => return Vec::new(),
            _ => {}
        }
        outcome.unwrap_or_else(|status| self.failures(endpoint, round, time, &status))
    }

    fn header(&self, endpoint: &Endpoint, part: Part, round: Round, time: UnixNanos) -> Header {
        let id = match part {
            Part::Direct => ProfileId::of_round(&self.origin, endpoint.name, round),
            Part::Increase => {
                ProfileId::of_round(&self.origin, &format!("{}/increase", endpoint.name), round)
            }
        };
        Header { round: Some(round), ..Header::new(id, self.origin.clone(), time, Source::Scrape) }
    }

    fn successes(
        &mut self,
        endpoint: &Endpoint,
        round: Round,
        time: UnixNanos,
        profile: &Profile,
    ) -> Result<Vec<Record>, ProfileError> {
        let mut records = Vec::new();
        let measures = profile.measures().iter().cloned().enumerate();
        let (columns, direct): (Vec<usize>, Vec<Measure>) =
            measures.filter(|(_, measure)| measure.kind != Kind::Cumulative).unzip();
        if !direct.is_empty() {
            let mut profile = profile.project(direct, |_, sample, values| {
                values.iter_mut().zip(&columns).for_each(|(value, at)| *value = sample.values[*at]);
            })?;
            if endpoint.is_cpu() && profile.duration.is_zero() {
                profile.duration = self.cpu_duration;
            }
            let header = self.header(endpoint, Part::Direct, round, time);
            records.push(Record { header, profile, original: None });
        }
        if columns.len() == profile.measures().len() {
            return Ok(records);
        }

        // A first reading is only a baseline. So is one after a long gap, which would book all
        // that time on one moment.
        let is_recent = |before: &Baseline| {
            before.time < time && time.since(before.time) <= longest_hold(Some(round.interval))
        };
        let reading = match self.baselines.remove(endpoint.name).filter(is_recent) {
            None => Reading::of(profile),
            Some(mut before) => {
                let mut increase = before.reading.advance(profile)?;
                increase.profile.duration = time.since(before.time);
                // It belongs to the round in which it started.
                let header = self.header(endpoint, Part::Increase, before.round, before.time);
                let header = Header { restarted: increase.restarted, ..header };
                records.push(Record { header, profile: increase.profile, original: None });
                before.reading
            }
        };
        self.baselines.insert(endpoint.name, Baseline { reading, round, time });
        Ok(records)
    }

    fn failures(
        &self,
        endpoint: &Endpoint,
        round: Round,
        time: UnixNanos,
        status: &Status,
    ) -> Vec<Record> {
        let direct = endpoint.direct.iter().map(|(name, kind)| Measure::standard(name, *kind));
        let counters = endpoint.counters.iter().map(|name| Measure::standard(name, Kind::Delta));
        let parts: [(Part, Vec<Measure>); 2] =
            [(Part::Direct, direct.collect()), (Part::Increase, counters.collect())];
        let record = |(part, measures)| {
            let profile = ProfileBuilder::new(measures, Duration::ZERO)
                .and_then(ProfileBuilder::finish)
                .ok()?;
            let header =
                Header { status: status.clone(), ..self.header(endpoint, part, round, time) };
            Some(Record { header, profile, original: None })
        };
        parts.into_iter().filter(|(_, measures)| !measures.is_empty()).filter_map(record).collect()
    }
}

#[cfg(test)]
mod tests {
    use flamelake_schemas::{Frame, pprof};

    use super::*;
    use crate::endpoint::ENDPOINTS;

    fn heap(allocated: i64, in_use: i64) -> Result<Vec<u8>, Status> {
        let measures =
            ["alloc_space", "inuse_space"].map(|name| Measure::standard(name, Kind::Gauge));
        let mut builder = ProfileBuilder::new(measures.to_vec(), Duration::ZERO).unwrap();
        let frame = builder.add_frame(Frame::named("f")).unwrap();
        builder.add_sample(&[frame], 0, &[allocated, in_use]).unwrap();
        Ok(pprof::encode(&builder.finish().unwrap(), None, &[]))
    }

    fn scrape(recorder: &mut Recorder, minute: i64, reply: Result<Vec<u8>, Status>) -> Vec<Record> {
        let round = Round {
            start: UnixNanos::from_seconds(minute * 60),
            interval: Duration::from_secs(60),
        };
        recorder.record(&ENDPOINTS[0], round, round.start + Duration::from_secs(7), reply)
    }

    fn recorder() -> Recorder {
        Recorder::new(Origin::default(), Duration::from_secs(10))
    }

    /// Each record as `type@start+duration=total`.
    fn check(replies: Vec<(i64, Result<Vec<u8>, Status>)>, expected: &[&str]) {
        let mut recorder = recorder();
        let records =
            replies.into_iter().flat_map(|(minute, reply)| scrape(&mut recorder, minute, reply));
        let described = records.map(|Record { header, profile, .. }| {
            let name = &profile.measures().last().unwrap().name;
            let outcome = header.status.reason().map_or(profile.total(0).to_string(), Into::into);
            let restart = if header.restarted { " restarted" } else { "" };
            format!(
                "{name}@{}+{}={outcome}{restart}",
                header.time.seconds(),
                profile.duration.as_secs()
            )
        });
        assert_eq!(described.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn counters_are_differenced_and_levels_are_not() {
        check(
            vec![(0, heap(1_000_000, 9)), (1, heap(1_000_050, 9)), (2, heap(20, 4))],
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
            vec![(0, heap(100, 9)), (1, Err(Status::Failed("refused".into()))), (2, heap(150, 9))],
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
            vec![(0, heap(100, 9)), (60, heap(9999, 9))],
            &["inuse_space@7+0=9", "inuse_space@3607+0=9"],
        );
    }

    #[test]
    fn a_picture_in_place_of_a_profile_is_a_failure_that_says_so() {
        let records = scrape(&mut recorder(), 0, Ok(b"<svg></svg>".to_vec()));
        assert!(records[0].header.status.reason().unwrap().contains("an SVG image"));
    }

    #[test]
    fn an_endpoint_that_the_target_lacks_is_recorded_once() {
        let mut recorder = recorder();
        let missing = || Err(Status::NotApplicable("HTTP 404".into()));
        assert_eq!([0, 1].map(|minute| scrape(&mut recorder, minute, missing()).len()), [2, 0]);
    }

    #[test]
    fn two_agents_give_a_round_the_same_ids_whatever_they_read() {
        let ids = |records: Vec<Record>| {
            records.iter().map(|record| record.header.id).collect::<Vec<_>>()
        };
        let mut lucky = recorder();
        let mut succeeded = ids(scrape(&mut lucky, 0, heap(1, 1)));
        succeeded.push(ids(scrape(&mut lucky, 1, heap(2, 1)))[1]);
        assert_eq!(ids(scrape(&mut recorder(), 0, Err(Status::Failed("busy".into())))), succeeded);
    }
}
