//! `flamelake open`: the UI over a few files, in a store that goes when it ends.

use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::ensure;
use flamelake_bus::LocalLog;
use flamelake_engine::MemoryBudget;
use flamelake_model::settings::SettingsChange;
use flamelake_process::stop_signal;
use flamelake_receiver::DryRun;
use flamelake_server::Sources;
use flamelake_store::{Location, layout};

use crate::args::{Listen, NgmArgs, OpenArgs, Viewer};
use crate::client::Backend;
use crate::import::{self, Input};
use crate::listener::Listener;
use crate::ngm::Ngm;
use crate::output::print;
use crate::roles::{AllInOne, scratch_store, sources_of};

pub async fn run(OpenArgs { files, viewer }: OpenArgs) -> anyhow::Result<()> {
    Viewing::prepare(viewer).await?.show(Input::Files(files)).await
}

pub struct Viewing {
    listener: Listener,
    no_browser: bool,
    sources: Sources,
}

impl Viewing {
    pub async fn prepare(
        Viewer { listen, no_browser, sources, access }: Viewer,
    ) -> anyhow::Result<Self> {
        let listener = Listener::open(Listen { listen, access }).await?;
        Ok(Self { listener, no_browser, sources: sources_of(sources)? })
    }

    pub async fn show(self, input: Input) -> anyhow::Result<()> {
        let Self { listener, no_browser, sources } = self;
        let folder = tempfile::Builder::new().prefix("flamelake-open-").tempdir()?;
        let location = Location::Folder(folder.path().to_owned());
        // From here on, so that Ctrl-C during a long import deletes the folder too.
        let stop = stop_signal()?;
        let store = scratch_store(&location).await?;
        let importing = import::into(Backend::Store(location.clone()), input, DryRun::default());
        let Some(outcome) = stop.run_until_cancelled(importing).await.transpose()? else {
            return Ok(());
        };
        ensure!(!outcome.imported.is_empty(), "there is nothing to show");
        print(outcome.report())?;

        let page = match &outcome.imported[..] {
            [before, after] => {
                let [before, after] = [before, after].map(|file| &file.receipt.profile_id);
                format!("{}/import?compare={before}&compare={after}", listener.url())
            }
            _ => listener.url(),
        };
        print(format!("\n    {page}\n\nCtrl-C stops it, and deletes its copy of the files.\n"))?;
        if !no_browser && std::io::stdout().is_terminal() {
            let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
            // Without one, the URL above serves.
            let _ =
                Command::new(opener).arg(&page).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        }
        let everything = AllInOne {
            ngm: Ngm::bind(NgmArgs::default(), &listener.policy).await?,
            listener,
            outlets: Default::default(),
            location,
            store,
            bus: Arc::new(LocalLog::open(&folder.path().join(layout::LOG))?),
            targets: Default::default(),
            spool: None,
            flush_after: None,
            memory: MemoryBudget::of_machine(),
            settings: SettingsChange::default(),
            sources,
            watching: None,
        };
        everything.run(stop).await
    }
}
