//! Takes profiles of a target that has no endpoint, with the sampler.

use std::sync::{Arc, Mutex, PoisonError};

use flamelake_formats::pprof;
use flamelake_model::Endpoint;
use flamelake_sampler::{Processes, Recording, Sampler, SamplerError};

use crate::fetch::{Cause, Failure};
use crate::probe::{Reply, Request};
use crate::uploads::Uploads;

pub(crate) struct Sampling {
    processes: Processes,
    sampler: Arc<Mutex<Sampler>>,
    uploads: Uploads,
}

impl Sampling {
    pub fn new(processes: &Processes, uploads: Uploads) -> Self {
        let sampler = Arc::new(Mutex::new(Sampler::new(processes.clone())));
        Self { processes: processes.clone(), sampler, uploads }
    }

    pub async fn take(
        &self,
        Request { endpoint, duration, keep_reply, .. }: Request,
    ) -> Result<Reply, Failure> {
        let (processes, sampler) = (self.processes.clone(), self.sampler.clone());
        let record = move || match endpoint {
            Endpoint::OffCpu => Sampler::off_cpu(&processes, duration),
            _ => sampler.lock().unwrap_or_else(PoisonError::into_inner).cpu(duration),
        };
        let recorded = tokio::task::spawn_blocking(record).await.map_err(Failure::unusable)?;
        // Trying again costs the target nothing, so neither failure makes the agent hold back.
        let Recording { profile, counts, binaries } =
            recorded.map_err(|error| Failure::new(Cause::Unreachable, error))?;
        tracing::debug!("{} {endpoint}: {counts}", self.processes);
        self.uploads.offer(binaries);
        let file =
            keep_reply.then(|| (pprof::encode(&profile, None, &[counts.to_string()]), "pb.gz"));
        Ok(Reply { profile, file, restarted: false })
    }

    pub async fn absence(&self) -> Option<String> {
        let sampler = self.sampler.clone();
        let look = move || sampler.lock().unwrap_or_else(PoisonError::into_inner).absence();
        tokio::task::spawn_blocking(look).await.ok()?.as_ref().map(SamplerError::to_string)
    }
}
