//! Two sets of files, as a store that lasts for one command.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use flamelake_api::params::{BaseParams, SelectionParams};
use flamelake_formats::archive::Entry;
use flamelake_ingester::{Batch, Ingester};
use flamelake_model::Source;
use flamelake_process::{now, say};
use flamelake_receiver::FileParams;
use flamelake_render::table::printable;
use flamelake_store::Location;
use tempfile::TempDir;

use super::benchmarks::{self, Results};
use crate::args::{FileSides, ServerOrStore};
use crate::import::files::{Found, find};
use crate::roles::scratch_store;

/// Deleted when it is dropped.
pub struct FileStore {
    _folder: TempDir,
    /// The values of the label `benchmark`, if `go test -bench`'s output was given.
    pub benchmarks: Vec<String>,
}

/// One side's files.
#[derive(Default)]
struct Side {
    profiles: Vec<Entry>,
    results: Results,
}

impl Side {
    fn read(paths: Vec<PathBuf>) -> anyhow::Result<Self> {
        let mut side = Self::default();
        for entry in find(paths).iter().flat_map(Found::entries) {
            let text = entry.content.as_ref().ok().map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
            let results = text.map(|text| benchmarks::read(&text)).unwrap_or_default();
            if results.is_empty() {
                side.profiles.push(entry);
            }
            for (name, runs) in results {
                side.results.entry(name).or_default().extend(runs);
            }
        }
        ensure!(
            !side.profiles.is_empty(),
            "one side has no profile; go test writes one with -cpuprofile"
        );
        Ok(side)
    }

    /// Each run's profile, with its benchmark and the cost of an operation if those are known.
    fn runs(&self) -> Vec<(&Entry, Option<(&str, f64)>)> {
        if self.results.is_empty() {
            return self.profiles.iter().map(|profile| (profile, None)).collect();
        }
        let mut runs = Vec::new();
        for (name, costs) in &self.results {
            // With -count, one profile holds several runs.
            let profile = |run: usize| &self.profiles[run * self.profiles.len() / costs.len()];
            runs.extend(
                costs
                    .iter()
                    .enumerate()
                    .map(|(run, nanos)| (profile(run), Some((name.as_str(), *nanos)))),
            );
        }
        runs
    }

    async fn store(&self, name: &str, ingester: &Ingester) -> anyhow::Result<()> {
        let mut batch = Batch::default();
        for (run, (entry, cost)) in self.runs().into_iter().enumerate() {
            // A run is a process of its own, so equal files both count, and its counters began with it.
            let mut label = vec![format!("side={name}"), format!("run={run}")];
            label.extend(cost.map(|(benchmark, _)| format!("benchmark={benchmark}")));
            let params =
                FileParams { label, counters: Some("delta".to_owned()), ..FileParams::default() };
            let record = params.submission(Source::Import, now())?.file_entry(entry, now());
            let mut record = record.with_context(|| printable(&entry.name))?.record;
            if let Some((benchmark, nanos)) = cost {
                let scaled = benchmarks::per_operation(
                    &record.profile,
                    benchmark,
                    self.results.len() == 1,
                    nanos,
                )?;
                record.profile = scaled
                    .with_context(|| format!("{} has no CPU time", printable(&entry.name)))?;
                record.originals.clear();
            }
            batch.add(record);
            if batch.is_full() {
                ingester.store(std::mem::take(&mut batch), false).await?;
            }
        }
        ingester.store(batch, false).await?;
        Ok(())
    }
}

impl FileSides {
    /// If there are any, points the selectors and the source at them.
    pub async fn take_over(
        self,
        selection: &mut SelectionParams,
        base: &mut BaseParams,
        source: &mut ServerOrStore,
    ) -> anyhow::Result<Option<FileStore>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let (mut before, mut after) = (Side::read(self.base_files)?, Side::read(self.files)?);
        let has_results = !before.results.is_empty() || !after.results.is_empty();
        // A benchmark that is new, or gone, has nothing to be compared with.
        for name in before.results.keys().chain(after.results.keys()) {
            if !before.results.contains_key(name) || !after.results.contains_key(name) {
                say(printable(&format!("Not judged: {name}, which only one side has.")));
            }
        }
        before.results.retain(|name, _| after.results.contains_key(name));
        after.results.retain(|name, _| before.results.contains_key(name));
        ensure!(
            !has_results || !after.results.is_empty(),
            "give the output of go test -bench for both sides, with the same benchmarks"
        );

        let folder = tempfile::Builder::new().prefix("flamelake-diff-").tempdir()?;
        let location = Location::Folder(folder.path().to_owned());
        let ingester = Ingester::new(scratch_store(&location).await?, Arc::new(now));
        before.store("base", &ingester).await?;
        after.store("now", &ingester).await?;
        (selection.select, base.base_select) =
            (Some("side=now".to_owned()), Some("side=base".to_owned()));
        *source = ServerOrStore { server: None, token: None, store: Some(location) };
        Ok(Some(FileStore { _folder: folder, benchmarks: after.results.into_keys().collect() }))
    }
}
