//! Tests that span crates or processes. Kafka, the profiled programs and `go tool pprof` are real.
//! The only stand-in is a target that misbehaves on purpose, in `scraping`.

mod blocks;
mod bus;
mod commands;
mod delivery;
mod http;
mod numbers;
mod pipeline;
mod reference;
mod scraping;
mod sql;
mod support;
