//! Tests that span crates or processes. Kafka, etcd, the profiled programs, `go tool pprof` and
//! `jeprof` are real. A TiDB cluster cannot run here, so the programs in `programs/` stand in for its
//! parts; `scraping` has a target that misbehaves on purpose.

mod blocks;
mod bus;
mod captures;
mod commands;
mod continuous;
mod delivery;
mod discovery;
mod expiry;
mod faults;
mod http;
mod ngm;
mod numbers;
mod pipeline;
mod reference;
mod scraping;
mod sql;
mod support;
