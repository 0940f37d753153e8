//! Scrapes pprof endpoints, differences their counters, and delivers decoded profiles.
//!
//! Invariant: no Arrow, no DataFusion. It asks a target for one thing at a time, follows no
//! redirect, and never abandons a running CPU profile, which can jam a profiler.

mod delivery;
mod endpoint;
mod fetch;
mod records;
mod schedule;
mod target;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use delivery::Outbox;
pub use delivery::ReceiverClient;
use endpoint::ENDPOINTS;
use fetch::Fetcher;
use flamelake_bus::Publisher;
use flamelake_schemas::labels::parse_pair;
use flamelake_schemas::time::{Clock, parse_duration};
use records::Recorder;
use schedule::Schedule;
pub use target::{Target, parse_url};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// The wall clock may jump, or the machine sleep, during a longer wait.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Scraping")]
pub struct ScrapeArgs {
    /// A program that serves /debug/pprof, such as api=http://10.0.0.5:6060 (repeatable)
    #[arg(long = "target", value_name = "SERVICE=URL")]
    pub targets: Vec<Target>,
    /// A label for every target, such as cluster=prod (repeatable)
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub labels: Vec<(String, String)>,
    /// How often each target is scraped
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = whole_seconds)]
    pub interval: Duration,
    /// How long each CPU profile runs [default: 10s, or the interval if that is shorter]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    pub duration: Option<Duration>,
}

fn whole_seconds(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| parse_duration(text));
    match time.map_err(|error| error.to_string())? {
        time if time.subsec_nanos() == 0 && (1..=86_400).contains(&time.as_secs()) => Ok(time),
        _ => Err("it must be whole seconds, from 1s to 24h".to_owned()),
    }
}

pub struct Agent {
    recorders: Vec<(Target, Recorder)>,
    interval: Duration,
    fetcher: Fetcher,
    clock: Clock,
}

impl Agent {
    pub fn new(args: &ScrapeArgs, clock: Clock) -> anyhow::Result<Self> {
        let duration = args.duration.unwrap_or(Duration::from_secs(10).min(args.interval));
        anyhow::ensure!(duration <= args.interval, "--duration must not be longer than --interval");
        // Listed twice, a target would be asked for two CPU profiles at once.
        let mut targets = BTreeMap::new();
        for target in &args.targets {
            targets.insert(target.origin(&args.labels)?, target.clone());
        }
        let recorders =
            targets.into_iter().map(|(origin, target)| (target, Recorder::new(origin, duration)));
        let fetcher = Fetcher::new(duration)?;
        Ok(Self { recorders: recorders.collect(), interval: args.interval, fetcher, clock })
    }

    /// Scrapes until `stop`, then lets running requests finish and delivers what it holds.
    pub async fn run(self, publisher: Arc<dyn Publisher>, stop: CancellationToken) {
        let (outbox, courier) = delivery::outbox(publisher);
        let (now, fleet) = ((self.clock)(), self.recorders.len());
        let mut scrapes = JoinSet::new();
        for (target, recorder) in self.recorders {
            let scraper = Scraper {
                schedule: Schedule::new(self.interval, recorder.origin(), now, fleet),
                target,
                recorder,
                fetcher: self.fetcher.clone(),
                outbox: outbox.clone(),
                clock: self.clock.clone(),
            };
            scrapes.spawn(scraper.run(stop.clone()));
        }
        drop(outbox);
        courier.run_until_after(scrapes.join_all()).await;
    }
}

struct Scraper {
    target: Target,
    schedule: Schedule,
    recorder: Recorder,
    fetcher: Fetcher,
    outbox: Outbox,
    clock: Clock,
}

impl Scraper {
    async fn run(mut self, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let round = match self.schedule.take_due((self.clock)()) {
                Ok(round) => round,
                Err(wait) => {
                    stop.run_until_cancelled(tokio::time::sleep(wait.min(LONGEST_SLEEP))).await;
                    continue;
                }
            };
            for endpoint in ENDPOINTS.iter().take_while(|_| !stop.is_cancelled()) {
                let time = (self.clock)();
                let reply = self.fetcher.fetch(&self.target, endpoint).await;
                // Decoding a large heap takes tens of milliseconds.
                tokio::task::block_in_place(|| {
                    for record in self.recorder.record(endpoint, round, time, reply) {
                        self.outbox.send(&record);
                    }
                });
            }
        }
    }
}
