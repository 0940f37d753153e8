//! A running ingester's two loops: following its share of the bus, and tending its share of the store.

use std::sync::atomic::Ordering;
use std::time::Duration;

use flamelake_bus::{Bus, BusError, Membership};
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::follow::Until;
use crate::plan::Maintenance;
use crate::{IngestError, Ingester, Sealing};

const MAINTAIN_EVERY: Duration = Duration::from_secs(5);
const RETRY_BUS_AFTER: Duration = Duration::from_secs(2);
const RETRY_MAINTENANCE_AFTER: Duration = Duration::from_secs(60);
/// In a burst, storing what comes goes before sealing what is stored, for this long at most.
const SEALING_YIELDS_FOR: Duration = Duration::from_secs(5 * 60);

impl Ingester {
    /// Follows the bus and tends the store until `stop`, waiting out every failure.
    pub fn run<'a>(&'a self, bus: &'a dyn Bus, stop: &'a CancellationToken) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let maintenance = watch::Sender::new(Maintenance::All);
            let follow = async {
                let (mut audit, mut membership) = (Audit::new(), None);
                while !stop.is_cancelled() {
                    match self.take_turn(bus, &mut membership, &maintenance, &mut audit, stop).await
                    {
                        Ok(()) => continue,
                        Err(IngestError::Overtaken) => {
                            tracing::debug!("another ingester has moved our offsets")
                        }
                        Err(error) => {
                            tracing::warn!("ingestion will resume from the catalog: {error}");
                            self.trouble.send_replace(Some(error.to_string()));
                            // The store still needs its expiry while the bus is away.
                            maintenance.send_replace(Maintenance::All);
                        }
                    }
                    stop.run_until_cancelled(sleep(RETRY_BUS_AFTER)).await;
                }
                if let Some(membership) = membership {
                    membership.leave().await;
                }
            };
            // An abandoned merge leaves only orphans.
            tokio::join!(follow, stop.run_until_cancelled(self.keep_tending(&maintenance)));
        })
    }

    /// Until `stop`, or until this ingester is given other partitions.
    async fn take_turn(
        &self,
        bus: &dyn Bus,
        membership: &mut Option<Membership>,
        maintenance: &watch::Sender<Maintenance>,
        audit: &mut Audit,
        stop: &CancellationToken,
    ) -> Result<(), IngestError> {
        if membership.is_none() {
            let Some(joined) = stop.run_until_cancelled(bus.join()).await else { return Ok(()) };
            *membership = joined?;
        }
        let Some(Membership { assignment, .. }) = membership else {
            return self.follow(bus, None, Until::Stopped(stop), audit).await;
        };
        let own = assignment.borrow_and_update().clone().map_err(BusError::Unavailable)?;
        let Some(extents) = stop.run_until_cancelled(bus.extents()).await else { return Ok(()) };
        let of = extents?.len();
        tracing::info!("reading {} of {of} partitions: {own:?}", own.len());
        maintenance.send_replace(Maintenance::Share { own: own.clone(), of });
        let over = stop.child_token();
        let reassigned = async {
            let _ = assignment.changed().await;
            over.cancel();
            std::future::pending().await
        };
        tokio::select! {
            followed = self.follow(bus, Some(&own), Until::Stopped(&over), audit) => followed,
            never = reassigned => never,
        }
    }

    async fn keep_tending(&self, maintenance: &watch::Sender<Maintenance>) {
        let mut last_sealing = Instant::now();
        loop {
            self.handover.drop_unclaimed();
            let is_hurried = self.is_hurried.swap(false, Ordering::Relaxed);
            let yields = is_hurried && last_sealing.elapsed() < SEALING_YIELDS_FOR;
            let own = maintenance.borrow().clone();
            let failure = self
                .tend(if yields { Sealing::Later } else { Sealing::QuietHours }, &own)
                .await
                .err();
            if !yields {
                last_sealing = Instant::now();
            }
            failure
                .iter()
                .for_each(|error| tracing::warn!("tending the store will be tried again: {error}"));
            sleep(
                failure.map_or(MAINTAIN_EVERY.max(self.flush_after), |_| RETRY_MAINTENANCE_AFTER),
            )
            .await;
        }
    }
}
