//! Polls for settings and captures, and keeps the last ones while the receiver is away.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flamelake_schemas::capture::Orders;
use tokio::sync::watch;

const POLL_EVERY: Duration = Duration::from_secs(1);

#[async_trait]
pub trait OrderSource: Send + Sync {
    /// A failure is for a person to read.
    async fn orders(&self, agent: &str) -> Result<Orders, String>;
}

pub(crate) async fn poll(
    source: Arc<dyn OrderSource>,
    agent: String,
    latest: watch::Sender<Option<Orders>>,
) {
    let mut complaint = None;
    loop {
        match source.orders(&agent).await {
            Ok(orders) => {
                if complaint.take().is_some() {
                    tracing::info!("the receiver gives orders again");
                }
                let orders = Some(orders);
                if *latest.borrow() != orders {
                    latest.send_replace(orders);
                }
            }
            Err(reason) if complaint.as_ref() != Some(&reason) => {
                match latest.borrow().is_some() {
                    true => tracing::warn!("the last orders stand: {reason}"),
                    false => tracing::warn!("scraping waits for the first orders: {reason}"),
                }
                complaint = Some(reason);
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
