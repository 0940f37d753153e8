//! Tells the store which targets this agent has, whenever they change and as a heartbeat.

use std::sync::Arc;
use std::time::Duration;

use flamelake_bus::{BusError, Parcel, Publisher};
use flamelake_model::fleet::{AgentReport, HEARTBEAT};
use flamelake_model::time::Clock;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::delivery::Tally;

/// Changes within this time share a report.
const GATHER_FOR: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(3);
const LAST_WORD: Duration = Duration::from_secs(5);

/// Until the sender is dropped. Only the latest report counts, so none waits in a queue.
pub(crate) async fn report(
    publisher: Arc<dyn Publisher>,
    mut latest: watch::Receiver<AgentReport>,
    tally: Arc<Tally>,
    clock: Clock,
) {
    let publish = async |report: AgentReport| {
        let parcel =
            Parcel::report(&AgentReport { time: clock(), counts: tally.counts(), ..report });
        publisher.publish(&parcel.map_err(|error| BusError::Refused(error.to_string()))?).await
    };
    let mut watcher = latest.clone();
    let reporting = async {
        loop {
            sleep(GATHER_FOR).await;
            let report = latest.borrow_and_update().clone();
            let wait = match publish(report).await {
                Ok(()) => HEARTBEAT,
                // Profiles that wait say so in the log.
                Err(BusError::Unavailable(_)) => RETRY_AFTER,
                Err(BusError::Refused(reason)) => {
                    tracing::error!("the list of targets is refused: {reason}");
                    HEARTBEAT
                }
            };
            let _ = timeout(wait, latest.changed()).await;
        }
    };
    tokio::select! {
        () = reporting => {}
        () = async { while watcher.changed().await.is_ok() {} } => {}
    }
    let agent = watcher.borrow().agent.clone();
    let last = publish(AgentReport { agent, stopped: true, ..AgentReport::default() });
    let _ = timeout(LAST_WORD, last).await;
}
