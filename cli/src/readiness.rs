//! Whether a role can do its job: asked every few seconds, logged when it changes, served as `/ready`.

use std::sync::Arc;
use std::time::Duration;

use flamelake_bus::Publisher;
use flamelake_ingester::Ingester;
use flamelake_store::Store;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A store's client retries for minutes before it fails.
const CHECK_WITHIN: Duration = Duration::from_secs(30);
/// A probe gets the last verdict if a new one takes longer.
const PROBE_WAITS_FOR: Duration = Duration::from_millis(500);
/// A bucket charges for each listing.
const CATALOG_STALE_FOR: Duration = Duration::from_secs(10);

/// What a role depends on.
#[derive(Default)]
pub struct Needs {
    pub reads: Option<Arc<Store>>,
    pub publishes: Option<Arc<dyn Publisher>>,
    /// With the store that it writes.
    pub ingests: Option<(Arc<Ingester>, Arc<Store>)>,
}

impl Needs {
    async fn check(&self) -> anyhow::Result<()> {
        if let Some((ingester, store)) = &self.ingests {
            store.objects.check_room().await?;
            ingester.trouble().map_or(Ok(()), |trouble| Err(anyhow::anyhow!(trouble)))?;
        }
        if let Some(bus) = &self.publishes {
            bus.check().await?;
        }
        if let Some(store) = &self.reads {
            store.catalog.recent(CATALOG_STALE_FOR).await?;
        }
        Ok(())
    }
}

pub struct Readiness {
    /// Why the role is not ready, if it is not.
    trouble: watch::Receiver<Option<String>>,
    check_now: Arc<Notify>,
    _checking: AbortOnDropHandle<()>,
}

impl Readiness {
    pub fn watch(needs: Needs) -> Self {
        let ((verdicts, trouble), check_now) = (watch::channel(None), Arc::new(Notify::new()));
        let checking = tokio::spawn(keep_checking(needs, verdicts, check_now.clone()));
        Self { trouble, check_now, _checking: AbortOnDropHandle::new(checking) }
    }

    pub async fn is_ready(&self) -> bool {
        let mut trouble = self.trouble.clone();
        trouble.mark_unchanged();
        self.check_now.notify_one();
        let _ = timeout(PROBE_WAITS_FOR, trouble.changed()).await;
        trouble.borrow().is_none()
    }
}

async fn keep_checking(needs: Needs, verdicts: watch::Sender<Option<String>>, asked: Arc<Notify>) {
    loop {
        let trouble = match timeout(CHECK_WITHIN, needs.check()).await {
            Ok(checked) => checked.err().map(|error| error.to_string()),
            Err(_) => Some(format!("the store or the bus did not answer within {CHECK_WITHIN:?}")),
        };
        match (verdicts.send_replace(trouble.clone()), trouble) {
            (None, Some(trouble)) => tracing::error!("not ready: {trouble}"),
            (Some(_), None) => tracing::info!("ready again"),
            _ => {}
        }
        let _ = timeout(CHECK_EVERY, asked.notified()).await;
    }
}
