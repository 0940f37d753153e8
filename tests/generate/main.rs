//! Writes the store that a fleet would leave after days or months, in minutes.
//!
//! It draws each profile's samples from real CPU profiles. The ingester's own code stores them, rolls
//! them up and expires them, with the default settings. `totals.json` says what went in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use clap::Parser;
use flamelake_formats::{Hints, file};
use flamelake_ingester::{Batch, Ingester, Sealing};
use flamelake_model::measure::CPU;
use flamelake_model::profile::NO_LABELS;
use flamelake_model::record::Header;
use flamelake_model::settings::SettingsChange;
use flamelake_model::time::{DAY, HOUR};
use flamelake_model::{
    FrameId, Kind, Measure, Origin, Profile, ProfileBuilder, ProfileId, Record, Source, UnixNanos,
};
use flamelake_store::{Location, Store};
use xxhash_rust::xxh3::xxh3_64;

const MINUTE: Duration = Duration::from_secs(60);
const TICK_NANOS: i64 = 10_000_000;

#[derive(Parser)]
struct Args {
    /// The folder to write
    store: PathBuf,
    /// CPU profiles of one program
    #[arg(required = true)]
    profiles: Vec<PathBuf>,
    #[arg(long, default_value_t = 10)]
    instances: u32,
    #[arg(long, default_value_t = 24)]
    hours: u32,
    /// In each instance's profile of a minute
    #[arg(long, default_value_t = 100)]
    samples: usize,
    /// Past the retention only an hour's sums stay, so there an instance has one profile an hour, with this many
    #[arg(long, default_value_t = 1000)]
    old_samples: usize,
}

/// The real profiles, and a seeded source of chance.
struct Sampler {
    profiles: Vec<Profile>,
    /// Each profile's stacks, each as many times as it was sampled.
    ticks: Vec<Vec<Arc<[FrameId]>>>,
    draws: u64,
}

impl Sampler {
    fn new(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut profiles, mut ticks) = (Vec::new(), Vec::new());
        for path in paths {
            let profile = file::decode(&std::fs::read(path)?, &Hints::default())?.profile;
            let column = profile.measures().iter().position(|measure| measure.name == CPU);
            let column = column.with_context(|| format!("{} has no CPU time", path.display()))?;
            let mut own = Vec::new();
            for sample in profile.samples() {
                let count = (sample.values[column] / TICK_NANOS).max(1) as usize;
                own.extend(std::iter::repeat_n(Arc::from(sample.stack), count));
            }
            profiles.push(profile);
            ticks.push(own);
        }
        Ok(Self { profiles, ticks, draws: 0 })
    }

    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        (xxh3_64(&self.draws.to_le_bytes()) % bound as u64) as usize
    }

    fn profile(&mut self, samples: usize, duration: Duration) -> anyhow::Result<Profile> {
        let measure = Measure { period: TICK_NANOS, ..Measure::standard(CPU, Kind::Delta) };
        let (mut builder, which) =
            (ProfileBuilder::new(vec![measure], duration)?, self.below(self.ticks.len()));
        let (mut ids, mut stack) =
            (vec![FrameId::NONE; self.profiles[which].frames().len()], Vec::new());
        // About one core.
        let mean_ticks = (duration.as_nanos() as usize / TICK_NANOS as usize / samples).max(1);
        for _ in 0..samples {
            let (tick, ticks) =
                (self.below(self.ticks[which].len()), 1 + self.below(2 * mean_ticks));
            stack.clear();
            for &frame in &*self.ticks[which][tick] {
                if ids[frame] == FrameId::NONE {
                    ids[frame] = builder.add_frame(self.profiles[which].frames()[frame].clone())?;
                }
                stack.push(ids[frame]);
            }
            builder.add_sample(&stack, NO_LABELS, &[ticks as i64 * TICK_NANOS])?;
        }
        Ok(builder.finish()?)
    }
}

/// A release every week, and a tenth of the instances are one ahead.
fn origin(instance: u32, time: UnixNanos) -> anyhow::Result<Origin> {
    let version = time.seconds() / (7 * 86_400) + i64::from(instance.is_multiple_of(10));
    let labels = [("version".to_owned(), format!("1.{version}"))].into();
    Ok(Origin::from_labels(labels, "fleet-0", &format!("node-{instance}"))?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Args { store: folder, profiles, instances, hours, samples, old_samples } = Args::parse();
    let (now, mut sampler) = (UnixNanos::from(SystemTime::now()), Sampler::new(&profiles)?);
    let store = Arc::new(Store::open_to_write(&Location::Folder(folder.clone()), now).await?);
    let ingester = Ingester::new(store.clone(), Arc::new(move || now));
    let tend = async || {
        ingester.maintain(Sealing::Everything).await?;
        store.purge(now, |_| true).await
    };
    // By the second at which each minute starts.
    let mut totals: BTreeMap<i64, i64> = BTreeMap::new();
    for hours_ago in (1..=hours).rev() {
        let hour = now.floor(HOUR) - HOUR * (hours_ago + 1);
        let is_old = hour + HOUR < now - SettingsChange::default().resolve().retention();
        let (length, samples) = if is_old { (HOUR, old_samples) } else { (MINUTE, samples) };
        let mut batch = Batch::default();
        for time in (0..HOUR.as_secs() / length.as_secs()).map(|at| hour + length * at as u32) {
            for instance in 0..instances {
                let (origin, profile) =
                    (origin(instance, time)?, sampler.profile(samples, length)?);
                *totals.entry(time.seconds()).or_default() += profile.total(0);
                let id = ProfileId::of_content(&origin, Some(time), &profile);
                let header = Header::new(id, origin, time, Source::Push);
                batch.add(Record { header, profile, originals: Vec::new() });
            }
            if batch.is_full() {
                ingester.store(std::mem::take(&mut batch), false).await?;
            }
        }
        ingester.store(batch, is_old).await?;
        if !is_old || (hour + HOUR).floor(DAY) == hour + HOUR {
            tend().await?;
            eprint!("\r{hours_ago} hours are left ");
        }
    }
    tend().await?;
    Ok(std::fs::write(folder.join("totals.json"), serde_json::to_vec(&totals)?)?)
}
