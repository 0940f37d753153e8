//! The profiles that a question is put to, without their samples.

use std::time::Duration;

use flamelake_model::UnixNanos;

#[derive(Debug, Clone, Default)]
pub struct Study {
    pub type_name: String,
    /// Of a value over its exposure, such as `cores` or `bytes`.
    pub unit: String,
    /// What one of the profiler's samples is worth.
    pub quantum: f64,
    /// Each observation is the time that one run of the same work took.
    pub are_timed_runs: bool,
    pub observations: Vec<Observation>,
    pub instances: Vec<Instance>,
    pub marks: Vec<Mark>,
    /// The instances that were running before the window.
    pub running_before: Vec<u32>,
}

/// One profile, or the increase between two readings.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    pub time: UnixNanos,
    pub duration: Duration,
    /// What its values are divided by: its profiled time, or one. For figures of a whole selection,
    /// that over the mean number of instances.
    pub exposure: f64,
    /// A position in the study's instances.
    pub instance: u32,
    pub is_baseline: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    pub cluster: String,
    pub service: String,
    /// A leader is no peer of its followers.
    pub role: String,
    pub name: String,
    /// Tells apart the processes that had this name at one time.
    pub ordinal: u32,
}

impl Instance {
    pub(crate) fn title(&self) -> String {
        format!("{} {}", self.service, self.name).trim_end().to_owned()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// Between the last profile before it and the first after.
    pub time: UnixNanos,
    pub instance: u32,
    pub kind: MarkKind,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkKind {
    /// One that the instance did not have before.
    Version(String),
    Restart,
    /// It was not there when the window began.
    Arrival,
}

impl Study {
    /// The positions of the observations that `keep` accepts, oldest first.
    pub(crate) fn in_order(&self, keep: impl Fn(&Observation) -> bool) -> Vec<usize> {
        let mut order: Vec<usize> =
            (0..self.observations.len()).filter(|at| keep(&self.observations[*at])).collect();
        order.sort_by_key(|at| self.observations[*at].time);
        order
    }
}
