//! What a query server offers beside HTTP: the Postgres and Flight SQL ports, rules as metrics,
//! prices, and links to traces.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use flamelake_api::watch::Prices;
use flamelake_engine::Engine;
use flamelake_http::metrics::Metrics;
use flamelake_runners::SqlRunners;
use flamelake_server::metrics::Rules;
use tokio_util::sync::CancellationToken;

use crate::access::{Policy, read};
use crate::args::OutletArgs;
use crate::listener::Listener;
use crate::optional;

#[derive(Default)]
pub struct Outlets {
    postgres: Option<Listener>,
    flight: Option<Listener>,
    pub rules: Arc<Rules>,
    pub prices: Prices,
    pub trace_url: Option<flamelake_web::TraceUrl>,
}

pub fn read_rules(path: Option<PathBuf>) -> anyhow::Result<Arc<Rules>> {
    let Some(path) = path else { return Ok(Arc::default()) };
    let rules = Rules::parse(&encoding_rs::UTF_8.decode(&read(&path)?).0);
    rules.map(Arc::new).map_err(|why| anyhow!("cannot use {}: {why}", path.display()))
}

impl Outlets {
    pub async fn bind(args: OutletArgs, policy: &Arc<Policy>) -> anyhow::Result<Self> {
        let bind = async |address: Option<SocketAddr>, flag, feature, is_built| {
            let Some(address) = address else { return Ok(None) };
            optional::require(is_built, flag, feature)?;
            Listener::bind(address, flag, policy).await.map(Some)
        };
        let postgres =
            bind(args.postgres_listen, "--postgres-listen", "postgres", cfg!(feature = "postgres"))
                .await?;
        let flight =
            bind(args.flight_listen, "--flight-listen", "flight", cfg!(feature = "flight")).await?;
        let rules = read_rules(args.rules)?;
        Ok(Self { postgres, flight, rules, prices: args.prices, trace_url: args.trace_url })
    }

    pub fn metrics(&self, engine: &Arc<Engine>) -> Metrics {
        let mut metrics = Metrics::default();
        flamelake_server::metrics::register(&mut metrics, engine.clone(), self.rules.clone());
        metrics
    }

    pub async fn serve(
        self,
        runners: Arc<SqlRunners>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self { postgres, flight, .. } = self;
        let postgres = async {
            let Some(listener) = postgres else { return Ok(()) };
            tracing::info!("Postgres is at {}", listener.address);
            optional::serve_postgres(listener, runners.clone(), stop.clone()).await;
            Ok(())
        };
        let flight = async {
            let Some(listener) = flight else { return Ok(()) };
            tracing::info!("Flight SQL is at {}", listener.address);
            optional::serve_flight(listener, runners.clone(), stop.clone()).await
        };
        tokio::try_join!(postgres, flight).map(drop)
    }
}
