//! What a query server offers beside HTTP: the Postgres and Flight SQL ports, and rules as metrics.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use flamelake_engine::Engine;
use flamelake_http::metrics::Metrics;
use flamelake_server::metrics::Rules;
use flamelake_server::{SqlRunners, flight, postgres};
use tokio_util::sync::CancellationToken;

use crate::access::{Policy, read};
use crate::args::address;
use crate::listener::Listener;

#[derive(Default, clap::Args)]
pub struct OutletArgs {
    /// Serve SQL on the Postgres wire at this address, such as :5432
    #[arg(long, value_name = "ADDR", value_parser = address)]
    postgres_listen: Option<SocketAddr>,
    /// Serve Arrow Flight SQL at this address, such as :4041
    #[arg(long, value_name = "ADDR", value_parser = address)]
    flight_listen: Option<SocketAddr>,
    /// A TOML file of rules, each of which exports some code's cost at /metrics
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

#[derive(Default)]
pub struct Outlets {
    postgres: Option<Listener>,
    flight: Option<Listener>,
    rules: Rules,
}

impl Outlets {
    pub async fn bind(args: OutletArgs, policy: &Arc<Policy>) -> anyhow::Result<Self> {
        let bind = async |address: Option<SocketAddr>, flag| match address {
            Some(address) => Listener::bind(address, flag, policy).await.map(Some),
            None => Ok(None),
        };
        let postgres = bind(args.postgres_listen, "--postgres-listen").await?;
        let flight = bind(args.flight_listen, "--flight-listen").await?;
        let rules = args.rules.map(|path| {
            let rules = Rules::parse(&String::from_utf8_lossy(&read(&path)?));
            rules.map_err(|why| anyhow!("cannot use {}: {why}", path.display()))
        });
        Ok(Self { postgres, flight, rules: rules.transpose()?.unwrap_or_default() })
    }

    pub fn metrics(&mut self, engine: &Arc<Engine>) -> Metrics {
        let mut metrics = Metrics::default();
        flamelake_server::metrics::register(
            &mut metrics,
            engine.clone(),
            std::mem::take(&mut self.rules),
        );
        metrics
    }

    pub async fn serve(
        self,
        runners: Arc<SqlRunners>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self { postgres, flight, .. } = self;
        let postgres = async {
            let Some(Listener { socket, address, policy }) = postgres else { return Ok(()) };
            tracing::info!("Postgres is at {address}");
            postgres::serve(socket, runners.clone(), policy.access.clone(), stop.clone()).await;
            anyhow::Ok(())
        };
        let flight = async {
            let Some(Listener { socket, address, policy }) = flight else { return Ok(()) };
            tracing::info!("Flight SQL is at {address}");
            anyhow::Ok(
                flight::serve(socket, runners.clone(), policy.access.clone(), stop.clone()).await?,
            )
        };
        tokio::try_join!(postgres, flight).map(drop)
    }
}
