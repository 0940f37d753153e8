//! A store, an ingester and an engine in this process, on a clock that the test sets.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use flamelake_api::QueryError;
use flamelake_api::params::{SelectionParams, SeriesParams, TreeParams};
use flamelake_core::series::TimeSeries;
use flamelake_engine::sql::Statement;
use flamelake_engine::{Engine, MemoryBudget};
use flamelake_formats::pprof;
use flamelake_ingester::{Batch, Ingester, Sealing};
use flamelake_model::record::{Header, Round};
use flamelake_model::time::Clock;
use flamelake_model::{
    Endpoint, Frame, Function, Kind, Measure, Origin, ProfileBuilder, ProfileId, Record,
    SampleLabels, Source, Status, UnixNanos,
};
use flamelake_render::Merged;
use flamelake_store::catalog::{Commit, Listing, Reach, State};
use flamelake_store::{Objects, Store};
use futures::TryStreamExt;
use object_store::memory::InMemory;

/// 2026-01-01T00:00:00Z. Tests count seconds from it.
pub const EPOCH: i64 = 1_767_225_600;

pub fn at(seconds: i64) -> UnixNanos {
    UnixNanos::from_seconds(EPOCH + seconds)
}

/// A profile to be, written the short way.
#[derive(Debug, Clone)]
pub struct Sketch {
    pub measure: Measure,
    /// Like `service=api instance=a`.
    pub labels: String,
    pub second: i64,
    pub seconds_long: u64,
    /// Like `main;work@w.go:12 7, main 2 thread=x`. A frame may carry its file and line,
    /// and starts with `+` if it is inlined.
    pub stacks: String,
}

impl Sketch {
    pub fn new(type_name: &str, kind: Kind, labels: &str, second: i64, stacks: &str) -> Self {
        let seconds_long = if kind == Kind::Delta { 10 } else { 0 };
        Self {
            measure: Measure::standard(type_name, kind),
            labels: labels.into(),
            second,
            seconds_long,
            stacks: stacks.into(),
        }
    }

    pub fn record(&self) -> Record {
        let duration = Duration::from_secs(self.seconds_long);
        let mut builder = ProfileBuilder::new(vec![self.measure.clone()], duration).unwrap();
        for sample in self.stacks.split(", ").filter(|sample| !sample.is_empty()) {
            let words: Vec<&str> = sample.split(' ').collect();
            let frames = words[0].split(';').filter(|name| !name.is_empty()).map(|frame| {
                let (name, line) = frame.split_once(':').unwrap_or((frame, "0"));
                let (name, file) = name.split_once('@').unwrap_or((name, ""));
                let (name, inlined) =
                    name.strip_prefix('+').map_or((name, false), |name| (name, true));
                let function =
                    Function { name: name.into(), file: file.into(), ..Function::default() };
                builder
                    .add_frame(Frame {
                        line: line.parse().unwrap(),
                        inlined,
                        ..Frame::new(function)
                    })
                    .unwrap()
            });
            let stack: Vec<_> = frames.collect();
            let labels = words[2..].iter().map(|pair| pair.split_once('=').unwrap());
            let labels =
                labels.flat_map(|(name, text)| SampleLabels::one(name, text).pairs().to_vec());
            let labels = builder.add_labels(SampleLabels::new(labels.collect())).unwrap();
            builder.add_sample(&stack, labels, &[words[1].parse().unwrap()]).unwrap();
        }
        let profile = builder.finish().unwrap();
        let labels = self.labels.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let origin =
            Origin::from_labels(labels.map(|(n, v)| (n.into(), v.into())).collect(), "api", "")
                .unwrap();
        let id = ProfileId::of_content(&origin, Some(at(self.second)), &profile);
        Record {
            header: Header::new(id, origin, at(self.second), Source::Push),
            profile,
            originals: vec![],
        }
    }

    /// As an agent would send it, for the round that starts at `round`.
    pub fn scraped(&self, round: i64, interval_seconds: u64, status: Status) -> Record {
        let mut record = self.record();
        let round = Round { start: at(round), interval: Duration::from_secs(interval_seconds) };
        let id = ProfileId::of_round(&record.header.origin, &self.measure.name, round);
        record.header = Header {
            id,
            endpoint: Some(Endpoint::Cpu),
            round: Some(round),
            source: Source::Scrape,
            status,
            ..record.header
        };
        record
    }

    pub fn file(&self) -> Vec<u8> {
        pprof::encode(&self.record().profile, Some(at(self.second)), &[])
    }
}

pub fn cpu(labels: &str, second: i64, stacks: &str) -> Sketch {
    Sketch::new("cpu", Kind::Delta, labels, second, stacks)
}

pub fn engine(store: Arc<Store>, clock: Clock) -> Engine {
    Engine::new(store, clock, MemoryBudget(4 << 30)).unwrap()
}

pub struct Lake {
    pub store: Arc<Store>,
    pub ingester: Ingester,
    pub engine: Arc<Engine>,
    now: Arc<AtomicI64>,
}

impl Lake {
    pub fn new() -> Self {
        Self::on(Objects::new(Arc::new(InMemory::new())))
    }

    /// Another process, as it were, on the same files. The time is a day after the epoch.
    pub fn on(objects: Objects) -> Self {
        let store = Arc::new(Store::new(objects));
        let now = Arc::new(AtomicI64::new(86_400));
        let seconds = now.clone();
        let clock: Clock = Arc::new(move || at(seconds.load(Ordering::SeqCst)));
        let engine = Arc::new(engine(store.clone(), clock.clone()));
        Self { ingester: Ingester::new(store.clone(), clock), engine, store, now }
    }

    pub async fn with(sketches: impl IntoIterator<Item = Sketch>) -> Self {
        let lake = Self::new();
        lake.add(sketches.into_iter().map(|sketch| sketch.record())).await;
        lake
    }

    pub fn set_clock(&self, second: i64) {
        self.now.store(second, Ordering::SeqCst);
    }

    /// With a commit every few hours of the last day, so that the new time is believed.
    pub async fn wait_until(&self, second: i64) {
        let from = self.now.swap(second, Ordering::SeqCst).max(second - 30 * 3600);
        for passed in (from..second).step_by(5 * 3600) {
            self.store.catalog.transact(|_| Some(Commit::new(at(passed)))).await.unwrap();
        }
    }

    /// Expires, seals, rolls up and files all that is due at `second`.
    pub async fn maintain_at(&self, second: i64) {
        self.wait_until(second).await;
        self.ingester.maintain(Sealing::Everything).await.unwrap();
    }

    /// Changes the settings that are in the JSON.
    pub async fn set(&self, json: &str) {
        let change = serde_json::from_str(json).unwrap();
        let amend = |state: &State| {
            let settings = Some(state.settings.changed(&change).unwrap());
            Some(Commit { settings, ..Commit::new(self.engine.now()) })
        };
        self.store.catalog.transact(amend).await.unwrap();
    }

    pub async fn listing(&self) -> Listing {
        self.store.catalog.list(&Reach::everything()).await.unwrap()
    }

    /// In one commit, as fresh blocks.
    pub async fn add(&self, records: impl IntoIterator<Item = Record>) {
        let mut batch = Batch::default();
        for record in records {
            batch.add(record);
        }
        self.ingester.store(batch, false).await.unwrap();
    }

    /// The query is as in a URL. `from` and `to` count from the epoch.
    pub async fn merge(&self, query: &str) -> Result<Merged, QueryError> {
        self.engine
            .merge(&tree_params(query).parse(query.contains("invert"), self.engine.now())?)
            .await
    }

    pub async fn series(&self, query: &str) -> Result<TimeSeries, QueryError> {
        let (tree, series) =
            (tree_params(query), serde_html_form::from_str::<SeriesParams>(query).unwrap());
        self.engine.series(&series.parse(&tree.selection, &tree.filter, self.engine.now())?).await
    }

    /// The folded lines, joined by commas.
    pub async fn folded(&self, query: &str) -> String {
        self.merge(query).await.unwrap().folded().unwrap().lines().collect::<Vec<_>>().join(", ")
    }

    pub async fn batches(&self, text: &str) -> Result<Vec<RecordBatch>, QueryError> {
        self.engine.sql(Statement::parse(text)?).await?.batches.try_collect().await
    }

    /// A line per row, with `|` between its cells. An error is its message.
    pub async fn sql(&self, text: &str) -> String {
        let batches = match self.batches(text).await {
            Ok(batches) => batches,
            Err(error) => return format!("error: {error}"),
        };
        let rows = batches.iter().flat_map(|batch| {
            (0..batch.num_rows()).map(|row| {
                let cells = batch
                    .columns()
                    .iter()
                    .map(|column| array_value_to_string(column, row).unwrap());
                cells.collect::<Vec<_>>().join("|")
            })
        });
        rows.collect::<Vec<_>>().join("\n")
    }
}

pub fn tree_params(query: &str) -> TreeParams {
    let given: SelectionParams = serde_html_form::from_str(query).unwrap();
    let absolute =
        |time: Option<String>| time.map(|seconds| at(seconds.parse().unwrap()).to_string());
    TreeParams {
        selection: SelectionParams { from: absolute(given.from), to: absolute(given.to), ..given },
        filter: serde_html_form::from_str(query).unwrap(),
        frames: serde_html_form::from_str(query).unwrap(),
    }
}
