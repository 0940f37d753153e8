//! Reads a bus into batches, and decides when to store one.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use flamelake_bus::{Bus, BusError, Follower, Message, Partitions};
use flamelake_model::checkpoint::{Checkpoints, Gap};
use flamelake_store::block::Stage;
use flamelake_store::blocking;
use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::commit::Progress;
use crate::{Batch, IngestError, Ingester, count};

/// A backlog fills large batches, but one stuck partition must not hold up the others for good.
const BACKLOG_WAIT: Duration = Duration::from_secs(30);
const TOGETHER_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Until<'a> {
    Drained,
    Stopped(&'a CancellationToken),
}

impl Ingester {
    /// With `own`, only those partitions.
    pub(crate) async fn follow(
        &self,
        bus: &dyn Bus,
        own: Option<&Partitions>,
        until: Until<'_>,
        audit: &mut Audit,
    ) -> Result<(), IngestError> {
        let never = CancellationToken::new();
        let stop = if let Until::Stopped(stop) = until { stop } else { &never };
        let ours = |mut all: Checkpoints| {
            all.retain(|partition, _| own.is_none_or(|own| own.contains(partition)));
            all
        };
        let open = async {
            let name = bus.name().await?;
            let stored = ours(self.audit(audit, bus, &name).await?);
            Ok::<_, IngestError>((Follower::open_part(bus, &stored, own).await?, name, stored))
        };
        let Some(opened) = stop.run_until_cancelled(open).await else { return Ok(()) };
        let (mut follower, name, mut stored) = opened?;
        let is_done = |follower: &Follower| match until {
            Until::Drained => follower.is_drained(),
            Until::Stopped(stop) => stop.is_cancelled(),
        };

        // With a backlog, only a commit shows that the trouble is over.
        if follower.is_drained() {
            self.trouble.send_replace(None);
        }

        loop {
            let gaps = follower.take_gaps();
            let mut batch = Batch::default();
            let mut deadline = (*follower.checkpoints() != stored).then(Instant::now);
            while !batch.is_full() && !is_done(&follower) {
                let wait = if follower.is_drained() { Duration::ZERO } else { BACKLOG_WAIT };
                let due = deadline.map_or(audit.due, |deadline| deadline + wait);
                let message = tokio::select! {
                    biased;
                    () = stop.cancelled() => break,
                    () = tokio::time::sleep_until(due) => break,
                    message = follower.next() => message?,
                };
                let Some(message) = message else { continue };
                deadline.get_or_insert_with(|| Instant::now() + self.flush_after);
                batch = self.add_all(with_waiting(message, &mut follower)?, batch).await;
            }
            self.is_hurried.fetch_or(batch.is_full(), Ordering::Relaxed);
            let progress = Progress::new(&name, &stored, follower.checkpoints(), gaps);
            if !progress.to.is_empty() {
                self.advance(batch, progress).await?;
                self.trouble.send_replace(None);
                stored = follower.checkpoints().clone();
            }
            // With nothing new too: a quiet log may have closed its last segment by now.
            if !stored.is_empty() {
                release(bus, &stored).await;
            }
            if is_done(&follower) {
                return Ok(());
            }
            if audit.due <= Instant::now() && ours(self.audit(audit, bus, &name).await?) != stored {
                return Err(IngestError::Overtaken);
            }
        }
    }

    async fn add_all(&self, payloads: Vec<Bytes>, mut batch: Batch) -> Batch {
        let (now, handover) = ((self.clock)(), self.handover.clone());
        let (profiles, batch) = blocking(move || {
            let added = payloads.into_iter().map(|payload| {
                let decoded = handover.take(&payload);
                batch.add_payload(payload, decoded, now)
            });
            (added.filter(|is_profile| *is_profile).count(), batch)
        })
        .await;
        count(&self.counts.read, profiles);
        batch
    }

    pub(crate) async fn advance(
        &self,
        batch: Batch,
        progress: Progress,
    ) -> Result<(), IngestError> {
        let gaps = progress.gaps.clone();
        self.commit(batch, Stage { sealed: false, level: 0 }, Some(progress)).await?;
        // Only now: what another ingester has stored and freed looks like a gap too.
        gaps.iter().for_each(report);
        Ok(())
    }
}

/// Those that are there already go to another thread together.
fn with_waiting(first: Message, follower: &mut Follower) -> Result<Vec<Bytes>, BusError> {
    let mut bytes = first.payload.len();
    let mut payloads = vec![first.payload];
    while bytes < TOGETHER_BYTES
        && let Some(message) = follower.next().now_or_never().transpose()?.flatten()
    {
        bytes += message.payload.len();
        payloads.push(message.payload);
    }
    Ok(payloads)
}

fn report(Gap { bus, partition, from, to }: &Gap) {
    tracing::error!(
        "profiles are lost: {bus} dropped offsets {} to {} of partition {partition} before they were stored",
        from.0,
        to.0,
    );
}

/// Only after the commit, and its failure loses nothing: the next release covers this one.
async fn release(bus: &dyn Bus, stored: &Checkpoints) {
    let offsets = stored.iter().map(|(partition, checkpoint)| (*partition, checkpoint.next));
    if let Err(error) = bus.release(offsets.collect()).await {
        tracing::warn!("cannot tell the bus what is stored: {error}");
    }
}
