//! Settings and captures: commits to the catalog, and the orders that follow from them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use flamelake_api::captures::CaptureDetail;
use flamelake_api::tasks::{GroupState, TaskState};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_ingester::{Deletion, Ingester};
use flamelake_model::capture::{Capture, CaptureOrder, Duty, Orders};
use flamelake_model::selector::Matcher;
use flamelake_model::settings::{Settings, SettingsChange, SettingsError, StoredSettings};
use flamelake_model::shards::{Absence, ShardClaim};
use flamelake_model::time::Clock;
use flamelake_model::watch::WatchChange;
use flamelake_model::{Selector, TimeRange, UnixNanos};
use flamelake_store::catalog::budget::NoRoom;
use flamelake_store::catalog::{Commit, Listing, Reach, State};
use flamelake_store::{Store, StoreError};

use crate::CaptureRequest;
use crate::symbols::SymbolUploads;

/// However many agents poll and programs push, the store is listed no more often than this.
const STALE_FOR: Duration = Duration::from_millis(900);
/// A store that is away must not hold up a push, which needs only the bus.
const PUSH_WAITS_FOR: Duration = Duration::from_secs(1);
/// For a capture's share of the budget, until the store has captures to go by.
const LEAST_TASK_BYTES: u64 = 16 << 10;

pub struct Control {
    /// A receiver in front of Kafka may have none, and then only passes profiles on.
    store: Option<Arc<Store>>,
    clock: Clock,
    /// When each sharded agent last asked this receiver for orders. One commit notes them all.
    heard: Mutex<BTreeMap<ShardClaim, UnixNanos>>,
    pub(crate) symbol_uploads: SymbolUploads,
}

/// Lets `?` carry both a refusal and a failure of the store.
struct Failure(ApiError);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self(failure(error))
    }
}

pub(crate) fn no_room(error: NoRoom) -> ApiError {
    ApiError::new(ErrorCode::TooLarge, error)
}

pub(crate) fn failure(error: StoreError) -> ApiError {
    match error {
        StoreError::Unavailable(_) => ApiError::new(ErrorCode::Unavailable, error),
        StoreError::Damaged { .. } | StoreError::Unusable(_) => ApiError::internal(error),
    }
}

fn find<'a>(state: &'a State, id: &str) -> Result<&'a Capture, ApiError> {
    state.capture(id).map_err(ApiError::not_found)
}

/// What these captures will take, if each task is as large as the stored ones are on average.
fn expected_bytes<'a>(state: &Listing, captures: impl Iterator<Item = &'a Capture>) -> u64 {
    let (mut bytes, mut profiles) = (0, 0);
    for block in state.blocks().filter(|block| block.keep.capture().is_some()) {
        bytes += block.bytes();
        profiles += block.profiles;
    }
    let tasks: usize = captures.map(|capture| capture.targets.len() * capture.kinds.len()).sum();
    tasks as u64 * (bytes / profiles.max(1)).max(LEAST_TASK_BYTES)
}

impl Control {
    pub fn new(store: Option<Arc<Store>>, clock: Clock) -> Self {
        Self { store, clock, heard: Mutex::default(), symbol_uploads: SymbolUploads::default() }
    }

    pub(crate) fn now(&self) -> UnixNanos {
        (self.clock)()
    }

    pub(crate) fn store(&self) -> Result<&Arc<Store>, ApiError> {
        let lacking = "this receiver has no --store, so it can only pass profiles on";
        self.store.as_ref().ok_or_else(|| ApiError::invalid(lacking))
    }

    pub(crate) fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// For imports and deletions, which write blocks.
    pub(crate) async fn ingester(&self) -> Result<Ingester, ApiError> {
        let store = self.store()?;
        store.check_catalog_is_current().await.map_err(failure)?;
        Ok(Ingester::new(store.clone(), self.clock.clone()))
    }

    /// `reach` says which blocks `decide` looks at.
    pub(crate) async fn amend<T>(
        &self,
        reach: Reach,
        mut decide: impl FnMut(&Listing, Commit) -> Result<(Option<Commit>, T), ApiError>,
    ) -> Result<T, ApiError> {
        let decide = |listing: &Listing| Ok(decide(listing, Commit::new(self.now()))?);
        self.store()?.check_catalog_is_current().await.map_err(failure)?;
        self.store()?.catalog.amend(&reach, decide).await.map_err(|Failure(error)| error)
    }

    /// `None` while the store is away.
    pub(crate) async fn retention(&self) -> Option<Duration> {
        let state =
            tokio::time::timeout(PUSH_WAITS_FOR, self.store.as_ref()?.catalog.recent(STALE_FOR));
        Some(state.await.ok()?.ok()?.settings().retention())
    }

    pub(crate) async fn amend_settings(
        &self,
        amend: impl Fn(&StoredSettings) -> Result<StoredSettings, SettingsError>,
    ) -> Result<Settings, ApiError> {
        self.amend(Reach::default(), |state, commit| {
            let amended = amend(&state.settings).map_err(ApiError::invalid)?;
            let settings = amended.chosen.resolve();
            let is_new = amended != state.settings;
            Ok((is_new.then_some(Commit { settings: Some(amended), ..commit }), settings))
        })
        .await
    }

    pub async fn change_settings(&self, change: &SettingsChange) -> Result<Settings, ApiError> {
        if change.budget_bytes.is_some() {
            let state = self.store()?.catalog.list(&Reach::kept()).await.map_err(failure)?;
            let changed =
                state.settings.changed(change).map_err(ApiError::invalid)?.chosen.resolve();
            if changed.live_budget_bytes() < state.settings().live_budget_bytes() {
                state.check_kept_fits(&changed).map_err(no_room)?;
            }
        }
        self.amend_settings(|stored| stored.changed(change)).await
    }

    /// At a server's start. See [`StoredSettings::started_with`].
    pub async fn apply_flags(&self, flags: &SettingsChange) -> Result<Settings, ApiError> {
        self.amend_settings(|stored| stored.started_with(flags)).await
    }

    /// The captures that still have work to do, oldest first.
    async fn running<'a>(
        &self,
        state: &'a Arc<State>,
    ) -> Result<Vec<(&'a Capture, CaptureDetail)>, ApiError> {
        let (now, mut running) = (self.now(), Vec::new());
        for capture in state.captures.values().filter(|capture| capture.is_open(now)) {
            let detail = match self.store()?.capture_detail(state, capture, now).await {
                // Or one damaged result would keep every agent from its orders.
                Err(StoreError::Damaged { .. }) => continue,
                read => read.map_err(failure)?,
            };
            if detail.summary.state == GroupState::Running {
                running.push((&**capture, detail));
            }
        }
        running.sort_by_key(|(capture, _)| capture.requested);
        Ok(running)
    }

    async fn detail(&self, id: &str) -> Result<CaptureDetail, ApiError> {
        let state = self.store()?.catalog.refresh().await.map_err(failure)?;
        self.store()?.capture_detail(&state, find(&state, id)?, self.now()).await.map_err(failure)
    }

    pub async fn start(&self, request: &CaptureRequest) -> Result<CaptureDetail, ApiError> {
        self.start_with(request, |_, _| Ok(WatchChange::default())).await
    }

    /// `note` may refuse the capture, or add to its commit.
    pub(crate) async fn start_with(
        &self,
        request: &CaptureRequest,
        note: impl Fn(&State, &Capture) -> Result<WatchChange, ApiError>,
    ) -> Result<CaptureDetail, ApiError> {
        let before = self.store()?.catalog.refresh().await.map_err(failure)?;
        let running: Vec<String> = self
            .running(&before)
            .await?
            .into_iter()
            .map(|(capture, _)| capture.id.clone())
            .collect();
        let start = |state: &Listing, commit: Commit| {
            let is_running = |one: &&Capture| {
                running.contains(&one.id) || !before.captures.contains_key(&one.id)
            };
            let running: Vec<_> =
                state.captures.values().map(Arc::as_ref).filter(is_running).collect();
            let mut nonce = commit.id.as_u128() as u16;
            let capture = loop {
                let capture = request.plan(state, &running, commit.time, nonce)?;
                if !state.captures.contains_key(&capture.id) {
                    break capture;
                }
                nonce = nonce.wrapping_add(1);
            };
            let to_come = running.iter().copied().chain([&capture]);
            state.check_room("the capture", expected_bytes(state, to_come)).map_err(no_room)?;
            let (id, watch) = (capture.id.clone(), note(state, &capture)?);
            Ok((Some(Commit { captures: vec![capture.into()], watch, ..commit }), id))
        };
        self.detail(&self.amend(Reach::kept(), start).await?).await
    }

    /// What has finished stays.
    pub async fn cancel(&self, id: &str) -> Result<CaptureDetail, ApiError> {
        let cancel = |state: &Listing, commit: Commit| {
            let capture = find(state, id)?;
            let cancelled = Capture { cancelled: Some(commit.time), ..capture.clone() };
            let is_open = capture.is_open(commit.time);
            let commit = is_open.then(|| Commit { captures: vec![cancelled.into()], ..commit });
            Ok((commit, capture.id.clone()))
        };
        self.detail(&self.amend(Reach::default(), cancel).await?).await
    }

    /// Cancels it too, and frees its files at once. Returns its id.
    pub async fn delete(&self, id: &str) -> Result<String, ApiError> {
        let mut time = None;
        let delete = |state: &Listing, commit: Commit| {
            let id = find(state, id)?.id.clone();
            let own = state.blocks().filter(|block| block.keep.capture() == Some(&id));
            time = own.clone().map(|block| block.hour().range()).reduce(TimeRange::spanning);
            let removed = own.map(|block| block.id).collect();
            Ok((Some(Commit { removed, captures_deleted: vec![id.clone()], ..commit }), id))
        };
        let id = self.amend(Reach::kept(), delete).await?;
        // Failing that, an ingester deletes them a few minutes later.
        let (ingester, store) = (self.ingester().await?, self.store()?);
        let free = async {
            if let Some(range) = time {
                let selector = Selector { matchers: vec![Matcher::equal("__capture_id__", &id)] };
                ingester.delete_from_rollups(&Deletion { selector, range }).await?;
            }
            store.purge(self.now(), |_| true).await
        };
        if let Err(error) = free.await {
            tracing::warn!("the files of the capture {id} are still there: {error}");
        }
        Ok(id)
    }

    /// Notes that a sharded agent lives, and who of its fleet does not.
    async fn take_attendance(
        &self,
        state: &State,
        asker: ShardClaim,
    ) -> Result<Vec<Absence>, ApiError> {
        let now = self.now();
        let heard = {
            let mut heard = self.heard.lock().unwrap_or_else(PoisonError::into_inner);
            heard.retain(|claim, time| now.since(*time) < claim.interval);
            heard.insert(asker, now);
            heard.clone()
        };
        if state.attendance.after(asker, &heard, now).is_none() {
            return Ok(state.attendance.absences(asker.fleet));
        }
        self.amend(Reach::default(), |state, commit| {
            let attendance = state.attendance.after(asker, &heard, now);
            let absences = attendance.as_ref().unwrap_or(&state.attendance).absences(asker.fleet);
            Ok((attendance.is_some().then_some(Commit { attendance, ..commit }), absences))
        })
        .await
    }

    pub async fn orders(&self, agent: &str, shard: Option<ShardClaim>) -> Result<Orders, ApiError> {
        if self.store.is_none() {
            return Ok(Orders::default());
        }
        let state = self.store()?.catalog.recent(STALE_FOR).await.map_err(failure)?;
        let mut orders = Orders { settings: state.settings.chosen.clone(), ..Orders::default() };
        if let Some(claim) = shard {
            orders.absences = self.take_attendance(&state, claim).await?;
        }
        for (capture, detail) in self.running(&state).await? {
            let mut left: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for task in detail.tasks.iter().filter(|task| task.state == TaskState::Running) {
                left.entry(&task.target).or_default().push(task.kind);
            }
            let own_duty = if self.now() < capture.start_by { Duty::Take } else { Duty::Finish };
            orders.captures.extend(capture.targets.iter().filter_map(|assigned| {
                Some(CaptureOrder {
                    capture: capture.id.clone(),
                    target: assigned.target.clone(),
                    kinds: left.remove(&assigned.target)?,
                    duration_seconds: capture.duration_seconds,
                    goroutine_dump: capture.goroutine_dump,
                    duty: if assigned.agent == agent { own_duty } else { Duty::StandAside },
                })
            }));
        }
        Ok(orders)
    }
}
