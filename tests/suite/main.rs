//! Tests that span crates or processes. Kafka, MinIO, etcd, Kubernetes's API server, the profiled programs, `go tool pprof`,
//! `jeprof` and the clients in `clients/` are real. Grafana is not run. A TiDB cluster cannot run here, so the programs in `programs/` stand in for its
//! parts; `scraping` has a target that misbehaves on purpose.

mod access;
mod blocks;
mod bucket;
mod budget;
mod bus;
mod captures;
mod commands;
mod continuous;
mod crashes;
mod deleting;
mod delivery;
mod deploy;
mod discovery;
mod duckdb;
mod evaluation;
mod expiry;
mod faults;
mod findings;
mod flight;
mod format;
mod fuzz;
mod grafana;
mod http;
mod imports;
mod kubernetes;
mod limits;
mod metrics;
mod ngm;
mod numbers;
mod pipeline;
mod postgres;
mod reference;
mod restoring;
mod rollups;
mod runaway_sql;
mod scraping;
mod sdks;
mod shards;
mod simulation;
mod sql;
mod support;
mod tenants;
mod truth;
mod workers;
