//! What a query server adds to `/metrics`: the pipeline's health, and the rules' values.
//!
//! Both are read from the store at each scrape. What is unknown has no series, and is never zero.

mod health;
mod rules;
mod thresholds;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_engine::Engine;
use flamelake_http::metrics::Metrics;
use futures::FutureExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
pub use rules::Rules;
pub use thresholds::Passed;

/// Prometheus gives a scrape ten seconds, and one slow rule must not cost it the rest.
const PATIENCE: Duration = Duration::from_secs(8);

type LabelPairs = Vec<(String, String)>;

pub fn register(metrics: &mut Metrics, engine: Arc<Engine>, rules: Arc<Rules>) {
    engine.register_metrics(&mut metrics.registry);
    let own = engine.clone();
    metrics.collectors.push(Box::new(move || health::collect(own.clone()).boxed()));
    metrics.collectors.push(Box::new(move || rules.clone().collect(engine.clone()).boxed()));
}

async fn in_time<T>(query: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
    let late = |_| Err(QueryError::TooLarge(format!("it took over {PATIENCE:?}")));
    tokio::time::timeout(PATIENCE, query).await.unwrap_or_else(late)
}

fn pairs<const N: usize>(labels: [(&str, &str); N]) -> LabelPairs {
    labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// Values with the same labels are added up.
fn gauge(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (LabelPairs, f64)>,
) {
    let family = Family::<LabelPairs, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value);
    }
    registry.register(format!("flamelake_{name}"), help, family);
}
