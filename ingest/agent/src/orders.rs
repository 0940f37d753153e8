//! Polls for settings and captures, and keeps the last ones while the receiver is away.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use flamelake_model::capture::Orders;
use flamelake_model::shards::{POLL_EVERY, ShardClaim};
use tokio::sync::watch;

#[async_trait]
pub trait OrderSource: Send + Sync {
    /// A failure is for a person to read.
    async fn orders(&self, agent: &str, shard: Option<ShardClaim>) -> Result<Orders, String>;
}

pub(crate) async fn poll(
    source: Arc<dyn OrderSource>,
    agent: String,
    claim: impl Fn() -> Option<ShardClaim>,
    latest: watch::Sender<Option<Orders>>,
    confirmed: watch::Sender<Instant>,
) {
    let mut complaint = None;
    loop {
        let asked = Instant::now();
        match source.orders(&agent, claim()).await {
            Ok(orders) => {
                confirmed.send_replace(asked);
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
