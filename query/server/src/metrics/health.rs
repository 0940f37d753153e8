//! The pipeline's health, as the catalog and the agents' reports have it.

use std::sync::Arc;

use flamelake_api::pick::Pick;
use flamelake_api::status::Status;
use flamelake_api::targets::{AgentStatus, TargetList};
use flamelake_engine::Engine;
use flamelake_model::UnixNanos;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::{LabelPairs, gauge, in_time, pairs};

pub async fn collect(engine: Arc<Engine>) -> Registry {
    let (mut registry, all) = (Registry::default(), Pick::default());
    let read = in_time(async {
        tokio::try_join!(engine.status(), engine.targets(&all), engine.settings())
    })
    .await;
    gauge(
        &mut registry,
        "store_up",
        "Whether the store could be read",
        [(vec![], u8::from(read.is_ok()).into())],
    );
    match read {
        Ok((status, targets, settings)) => {
            let budget =
                (settings.budget_bytes > 0).then(|| (vec![], settings.budget_bytes as f64));
            gauge(&mut registry, "budget_bytes", "What the store may hold", budget);
            of_store(&mut registry, &status);
            of_agents(&mut registry, &targets);
        }
        Err(error) => tracing::warn!("the metrics lack the store's: {error}"),
    }
    registry
}

fn seconds(time: UnixNanos) -> f64 {
    time.millis() as f64 / 1e3
}

fn counter(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (LabelPairs, u64)>,
) {
    let family = Family::<LabelPairs, Counter>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value);
    }
    registry.register(format!("flamelake_{name}"), help, family);
}

fn of_store(registry: &mut Registry, status: &Status) {
    gauge(registry, "stored_bytes", "All live files", [(vec![], status.stored_bytes as f64)]);
    gauge(
        registry,
        "history_cut_short",
        "Whether the budget keeps history shorter than the retention",
        [(vec![], u8::from(status.history_cut_at.is_some()).into())],
    );
    let blocks = [("fresh", status.fresh_blocks), ("sealed", status.sealed_blocks)];
    gauge(
        registry,
        "blocks",
        "Live blocks",
        blocks.map(|(state, count)| (pairs([("state", state)]), count as f64)),
    );
    let newest =
        status.services.iter().map(|one| (pairs([("service", &one.service)]), seconds(one.newest)));
    gauge(
        registry,
        "newest_profile_timestamp_seconds",
        "The start of each service's newest profile or attempt",
        newest,
    );
    counter(
        registry,
        "set_aside_records",
        "Records from the bus that could not be decoded",
        [(vec![], status.set_aside_records)],
    );
    let lost =
        status.gaps.iter().map(|gap| gap.to.0.saturating_sub(gap.from.0) as f64).sum::<f64>();
    gauge(
        registry,
        "lost_offsets",
        "Offsets that the bus dropped unread, in the last 100 gaps",
        [(vec![], lost.max(0.0))],
    );
}

fn of_agents(registry: &mut Registry, TargetList { targets, agents, last_batch }: &TargetList) {
    let lag = last_batch.map(|batch| (vec![], batch.lag_seconds));
    gauge(
        registry,
        "ingest_lag_seconds",
        "How old the newest record of the last batch was when it was stored",
        lag,
    );
    let stored = last_batch.map(|batch| (vec![], seconds(batch.stored)));
    gauge(
        registry,
        "last_batch_timestamp_seconds",
        "When the last batch from the bus was stored",
        stored,
    );
    // A sender that has ended is no fault, and must not raise an alert.
    let targets = targets.iter().filter(|one| !one.pushes).map(|one| {
        let health = format!("{:?}", one.health).to_lowercase();
        (
            pairs([
                ("cluster", &one.target.cluster),
                ("service", &one.target.service),
                ("health", &health),
            ]),
            1.0,
        )
    });
    gauge(registry, "targets", "Targets by their health", targets);

    let each = |value: fn(&AgentStatus) -> u64| {
        agents.iter().map(move |one| (pairs([("agent", &one.agent)]), value(one)))
    };
    let silent = each(|one| one.silent.into()).map(|(labels, silent)| (labels, silent as f64));
    gauge(registry, "agent_silent", "Whether the agent has missed three reports", silent);
    counter(
        registry,
        "agent_records",
        "Profiles and failed attempts that the agent has made",
        each(|one| one.counts.records),
    );
    counter(
        registry,
        "agent_scrape_failures",
        "Those that are failed attempts",
        each(|one| one.counts.failures),
    );
    counter(
        registry,
        "agent_dropped_records",
        "Those that it could not deliver",
        each(|one| one.counts.dropped),
    );
}
