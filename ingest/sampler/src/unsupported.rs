//! Stands in for `live` where there is no perf_event.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use crate::{Processes, Recording, SamplerError};

fn refusal<T>() -> Result<T, SamplerError> {
    Err(SamplerError::Refused("the sampler runs only on Linux".to_owned()))
}

pub struct Sampler;

impl Sampler {
    pub fn new(_: Processes) -> Self {
        Self
    }

    pub fn cpu(&mut self, _: Duration) -> Result<Recording, SamplerError> {
        refusal()
    }

    pub fn off_cpu(_: &Processes, _: Duration) -> Result<Recording, SamplerError> {
        refusal()
    }

    pub fn absence(&self) -> Option<SamplerError> {
        refusal::<()>().err()
    }
}

pub fn record_command(
    _: &mut Command,
    _: u32,
    _: &dyn Fn() -> bool,
) -> Result<(Recording, ExitStatus), SamplerError> {
    refusal()
}
