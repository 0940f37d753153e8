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

impl Until<'_> {
    fn is_reached(self, follower: &Follower) -> bool {
        match self {
            Self::Drained => follower.is_drained(),
            Self::Stopped(stop) => stop.is_cancelled(),
        }
    }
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
        let (mut follower, name, mut taken) = opened?;

        // With a backlog, only a commit shows that the trouble is over.
        if follower.is_drained() {
            self.trouble.send_replace(None);
        }

        // A full batch is stored while the next one fills, or a burst would stall at each commit.
        let mut full = None;
        loop {
            let (gaps, interrupted) = (follower.take_gaps(), stop.child_token());
            let storing = async {
                let Some((batch, progress)) = full.take() else { return Ok(()) };
                let stored = self.store_batch(bus, batch, progress, &taken).await;
                stored.inspect_err(|_| interrupted.cancel())
            };
            let filling = self.fill(&mut follower, &taken, until, audit.due, &interrupted);
            let (stored, filled) = tokio::join!(storing, filling);
            stored?;
            let batch = filled?;
            self.is_hurried.fetch_or(batch.is_full(), Ordering::Relaxed);
            let progress = Progress::new(&name, &taken, follower.checkpoints(), gaps);
            if !progress.to.is_empty() {
                taken = follower.checkpoints().clone();
            }
            if batch.is_full() && !until.is_reached(&follower) && Instant::now() < audit.due {
                full = Some((batch, progress));
                continue;
            }
            self.store_batch(bus, batch, progress, &taken).await?;
            if until.is_reached(&follower) {
                return Ok(());
            }
            if audit.due <= Instant::now() && ours(self.audit(audit, bus, &name).await?) != taken {
                return Err(IngestError::Overtaken);
            }
        }
    }

    /// `taken` is where the last batch ended. An empty batch is given up at `idle_until`.
    async fn fill(
        &self,
        follower: &mut Follower,
        taken: &Checkpoints,
        until: Until<'_>,
        idle_until: Instant,
        interrupted: &CancellationToken,
    ) -> Result<Batch, BusError> {
        let mut batch = Batch::default();
        let mut deadline = (follower.checkpoints() != taken).then(Instant::now);
        while !batch.is_full() && !until.is_reached(follower) {
            let wait = if follower.is_drained() { Duration::ZERO } else { BACKLOG_WAIT };
            let due = deadline.map_or(idle_until, |deadline| deadline + wait);
            let message = tokio::select! {
                biased;
                () = interrupted.cancelled() => break,
                () = tokio::time::sleep_until(due) => break,
                message = follower.next() => message?,
            };
            let Some(message) = message else { continue };
            deadline.get_or_insert_with(|| Instant::now() + self.flush_after);
            batch = self.add_all(with_waiting(message, follower)?, batch).await;
        }
        Ok(batch)
    }

    /// `reached` is where the batch ends, in every partition.
    async fn store_batch(
        &self,
        bus: &dyn Bus,
        batch: Batch,
        progress: Progress,
        reached: &Checkpoints,
    ) -> Result<(), IngestError> {
        if !progress.to.is_empty() {
            self.advance(batch, progress).await?;
            self.trouble.send_replace(None);
        }
        // With nothing new too: a quiet log may have closed its last segment by now.
        if !reached.is_empty() {
            release(bus, reached).await;
        }
        Ok(())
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
