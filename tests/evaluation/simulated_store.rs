//! Stands in for the store and the query engine, so that a month takes minutes. The analysis is the real one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use flamelake_analysis::{Findings, Gathering, Instance, Mark, MarkKind, Observation, Study};
use flamelake_api::query::{Per, Selection};
use flamelake_api::watch::Presence;
use flamelake_api::{Inquiry, QueryError, Question};
use flamelake_model::watch::Subject;
use flamelake_model::{NodeId, Origin, TimeRange, UnixNanos};
use flamelake_render::Summary;
use flamelake_watcher::Profiles;

use crate::program::Program;
use crate::service::{DAY, INSTANCES, Process, Samples, Service};

const RETENTION: usize = 3 * DAY;
const SERVICE: &str = "api";
/// A midnight.
const START_SECONDS: i64 = 1_799_971_200;

pub fn time(minute: usize) -> UnixNanos {
    UnixNanos::from_seconds(START_SECONDS + 60 * minute as i64)
}

pub fn minute(time: UnixNanos) -> usize {
    ((time.seconds() - START_SECONDS).max(0) / 60) as usize
}

/// One type's profiles. They are made when they are first asked for.
struct Kept<'a> {
    program: &'a Program,
    usual_total: f64,
    /// By minute, those of each instance.
    minutes: Mutex<BTreeMap<usize, Arc<Vec<Samples>>>>,
}

pub struct SimulatedStore<'a> {
    service: &'a Service<'a>,
    types: Vec<Kept<'a>>,
    /// Of CPU, by hour.
    history: Mutex<BTreeMap<usize, Arc<HourSums>>>,
    /// How many minutes have passed.
    pub age: usize,
}

/// By version: a sum for each node, and how many profiles are in it.
type HourSums = BTreeMap<usize, (Vec<f32>, usize)>;

/// A profile, or an hour of history.
struct Selected {
    observation: Observation,
    version: usize,
    samples: Samples,
}

fn origin(name: &str, version: usize) -> Origin {
    let labels = [("version".to_owned(), format!("1.{version}"))].into();
    Origin { service: SERVICE.to_owned(), instance: name.to_owned(), labels }
}

impl<'a> SimulatedStore<'a> {
    pub fn new(service: &'a Service<'a>, age: usize, with_snapshots: bool) -> Self {
        let snapshots =
            service.source.heap.iter().chain(&service.source.goroutines).filter(|_| with_snapshots);
        let kept = |program: &'a Program| Kept {
            program,
            usual_total: program.usual_total(),
            minutes: Mutex::default(),
        };
        let types = [&service.source.cpu].into_iter().chain(snapshots).map(kept).collect();
        Self { service, types, history: Mutex::default(), age }
    }

    fn profiles(&self, kept: &Kept<'_>, minute: usize) -> Arc<Vec<Samples>> {
        let make = |instance| match kept.program.type_name {
            "cpu" => self.service.cpu(instance, minute, kept.usual_total),
            _ => self.service.snapshot(kept.program, instance, minute, kept.usual_total),
        };
        let mut made = kept.minutes.lock().unwrap();
        if made.len() > 2 * DAY {
            made.pop_first();
        }
        made.entry(minute).or_insert_with(|| Arc::new((0..INSTANCES).map(make).collect())).clone()
    }

    fn hour(&self, hour: usize) -> Arc<HourSums> {
        let add_up = || {
            let mut all = HourSums::new();
            for minute in 60 * hour..60 * (hour + 1) {
                for (instance, samples) in self.profiles(&self.types[0], minute).iter().enumerate()
                {
                    let empty = || (vec![0.0; self.service.source.cpu.tree.node_count()], 0);
                    let (sums, count) = all
                        .entry(self.service.process(instance, minute).version)
                        .or_insert_with(empty);
                    samples.iter().for_each(|(node, value)| sums[*node] += value);
                    *count += 1;
                }
            }
            Arc::new(all)
        };
        self.history.lock().unwrap().entry(hour).or_insert_with(add_up).clone()
    }

    /// Of the minutes that still have samples, those that start in the window.
    fn minutes_in(&self, window: TimeRange) -> impl Iterator<Item = usize> {
        let near = minute(window.start()).max(self.age.saturating_sub(RETENTION))
            ..self.age.min(minute(window.end()) + 1);
        near.filter(move |minute| window.contains(time(*minute)))
    }

    fn select(
        &self,
        kept: &Kept<'_>,
        selection: &Selection,
        study: &mut Study,
        is_baseline: bool,
        question: Question,
    ) -> Vec<Selected> {
        let (is_cpu, mut all) = (kept.program.type_name == "cpu", Vec::new());
        let mut observation = |name: &str, minute, profiles: usize| {
            let known = study.instances.iter().position(|one| one.name == name);
            let instance = known.unwrap_or_else(|| {
                study.instances.push(Instance {
                    name: name.to_owned(),
                    service: SERVICE.to_owned(),
                    ..Instance::default()
                });
                study.instances.len() - 1
            });
            let exposure = profiles as f64 * if is_cpu { 1e10 } else { 1.0 };
            Observation {
                time: time(minute),
                duration: Duration::ZERO,
                exposure,
                instance: instance as u32,
                is_baseline,
            }
        };
        let hours = 0..self.age.saturating_sub(RETENTION) / 60;
        let is_wanted = |hour: &usize| {
            is_cpu
                && question == Question::Changes
                && time(60 * hour).hour().range().overlaps(selection.range)
        };
        for hour in hours.filter(is_wanted) {
            for (version, (sums, profiles)) in self.hour(hour).iter() {
                if selection.selector.matches(&origin("", *version)) {
                    let samples = NodeId::enumerate(sums.iter().copied())
                        .filter(|sample| sample.1 > 0.0)
                        .collect();
                    all.push(Selected {
                        observation: observation("history", 60 * hour, *profiles),
                        version: *version,
                        samples,
                    });
                }
            }
        }
        let mut marks = Vec::new();
        for minute in self.minutes_in(selection.range) {
            for (instance, samples) in self.profiles(kept, minute).iter().enumerate() {
                let Process { name, version, started, is_restart, .. } =
                    self.service.process(instance, minute);
                if selection.selector.matches(&origin(name, *version)) {
                    let observation = observation(name, minute, 1);
                    if *is_restart && *started == minute {
                        marks.push(Mark {
                            time: time(minute),
                            instance: observation.instance,
                            kind: MarkKind::Restart,
                        });
                    }
                    all.push(Selected { observation, version: *version, samples: samples.clone() });
                }
            }
        }
        study.marks.extend(marks);
        all
    }
}

fn summary(side: &[Selected], per_profile: f64, quantum: f64) -> Summary {
    let mut lengths = BTreeMap::new();
    let mut profiles = 0.0;
    for Selected { observation, .. } in side {
        let count = observation.exposure / per_profile;
        lengths.insert(observation.time, if count > 1.0 { 60.0 } else { 1.0 });
        profiles += count;
    }
    let mean_instances = profiles / lengths.values().sum::<f64>().max(1.0);
    let quanta: f64 = side.iter().flat_map(|one| &one.samples).map(|one| f64::from(one.1)).sum();
    Summary {
        newest: lengths.keys().last().copied(),
        mean_instances,
        rate_per_instance: (profiles > 0.0).then(|| quanta * quantum / (profiles * per_profile)),
        ..Summary::default()
    }
}

#[async_trait]
impl Profiles for SimulatedStore<'_> {
    async fn presences(&self, _: &str, window: TimeRange) -> Result<Vec<Presence>, QueryError> {
        let (mut runs, mut all) = (BTreeMap::new(), Vec::new());
        for minute in self.minutes_in(window) {
            for instance in 0..INSTANCES {
                runs.entry(self.service.process(instance, minute).version).or_insert([minute; 2])
                    [1] = minute;
            }
        }
        for (version, [first, last]) in runs {
            all.extend(self.types.iter().map(|kept| Presence {
                subject: Subject { service: SERVICE.to_owned(), ..Subject::default() },
                version: Some(("version", format!("1.{version}"))),
                build_id: None,
                type_name: kept.program.type_name.to_owned(),
                first: time(first),
                last: time(last),
            }));
        }
        Ok(all)
    }

    async fn findings(&self, inquiry: &Inquiry) -> Result<Findings, QueryError> {
        let Inquiry { question, selection, per, .. } = inquiry;
        let kept = self
            .types
            .iter()
            .find(|one| selection.type_name.as_deref() == Some(one.program.type_name))
            .unwrap();
        let Program { type_name, quantum, tree, .. } = kept.program;
        let (unit, per_profile) = match *type_name {
            "cpu" => ("cores", 1e10),
            "inuse_space" => ("bytes", 1.0),
            _ => ("count", 1.0),
        };
        let mut study = Study {
            type_name: (*type_name).to_owned(),
            unit: unit.to_owned(),
            quantum: *quantum,
            ..Study::default()
        };
        let (mut summaries, mut by_version) = (Vec::new(), BTreeMap::<usize, Vec<_>>::new());
        for (at, selection) in [selection].into_iter().chain(&inquiry.base).enumerate() {
            let side = self.select(kept, selection, &mut study, at > 0, *question);
            summaries.push(summary(&side, per_profile, *quantum));
            let instances =
                if *per == Per::Total { summaries[at].mean_instances.max(1.0) } else { 1.0 };
            for Selected { observation, version, samples } in side {
                let position = study.observations.len() as u32;
                let values = samples
                    .into_iter()
                    .map(|(node, value)| (position, node, f64::from(value) * quantum));
                by_version.entry(version).or_default().extend(values);
                study.observations.push(Observation {
                    exposure: observation.exposure / instances,
                    ..observation
                });
            }
        }
        let mut gathering = Gathering::new(*question, study);
        for (version, mut samples) in by_version {
            let mut tree = tree;
            if *type_name == "cpu" {
                let build = &self.service.builds[version];
                samples.iter_mut().for_each(|(_, node, _)| *node = build.places[*node]);
                tree = &build.tree;
            }
            if !inquiry.filter.is_empty() {
                let kept = inquiry.filter.kept(tree.frames(), tree.node_count(), tree.edges());
                samples.retain(|(_, node, _)| kept[*node]);
            }
            gathering.add(tree, &samples).unwrap();
        }
        let answer = gathering.finish().answer(&inquiry.options);
        Ok(Findings {
            question: *question,
            summary: summaries.remove(0),
            base: summaries.pop(),
            per: *per,
            answer,
        })
    }
}
