//! `/metrics`, and the timing of every route.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use futures::future::BoxFuture;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
pub use prometheus_client::registry::Registry;

use crate::{ApiError, Need, Routes};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Gives what is worked out anew for each scrape.
pub type Collector = Box<dyn Fn() -> BoxFuture<'static, Registry> + Send + Sync>;

#[derive(Default)]
pub struct Metrics {
    pub registry: Registry,
    pub collectors: Vec<Collector>,
}

impl Metrics {
    /// Times the routes that `router` has so far, and adds `/metrics`.
    pub fn serve_on(mut self, router: Router) -> Router {
        let histogram = || Histogram::new(exponential_buckets(1.0 / 256.0, 4.0, 8));
        let seconds = Family::<[(&str, String); 2], Histogram>::new_with_constructor(histogram);
        let help = "How long requests took, until their replies began";
        self.registry.register("flamelake_http_request_duration_seconds", help, seconds.clone());
        let timed = move |request: Request, next: Next| {
            let seconds = seconds.clone();
            async move {
                // The pattern and never the path, which would give a series for each request.
                let route =
                    request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
                let (route, started) = (route.to_owned(), Instant::now());
                let response = next.run(request).await;
                let labels = [("route", route), ("status", response.status().as_str().to_owned())];
                seconds.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
                response
            }
        };
        let metrics = Arc::new(self);
        let scrape =
            async move || metrics.text().await.map(|text| ([(CONTENT_TYPE, OPEN_METRICS)], text));
        let own = Routes::new().route(Need::Read, "/metrics", get(scrape));
        router.layer(from_fn(timed)).merge(own.into_router())
    }

    async fn text(&self) -> Result<String, ApiError> {
        let collected =
            futures::future::join_all(self.collectors.iter().map(|collect| collect())).await;
        let mut text = String::new();
        let mut registries = [&self.registry].into_iter().chain(&collected);
        registries
            .try_for_each(|registry| encode_registry(&mut text, registry))
            .and_then(|()| encode_eof(&mut text))
            .map_err(ApiError::internal)?;
        Ok(text)
    }
}
