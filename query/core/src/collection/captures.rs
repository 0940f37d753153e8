//! Captures, with the state of each task.

use flamelake_api::QueryError;
use flamelake_api::captures::{CaptureDetail, CaptureList};
use flamelake_api::pick::Pick;
use flamelake_model::TimeRange;

use crate::Snapshot;

pub async fn list(
    snapshot: &Snapshot,
    range: TimeRange,
    limit: usize,
) -> Result<CaptureList, QueryError> {
    let all = snapshot.catalog.captures.values().filter(|one| range.contains(one.requested));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|capture| std::cmp::Reverse(capture.requested));
    let mut list = CaptureList { captures: Vec::new(), more: all.len() > limit };
    for capture in all.into_iter().take(limit) {
        let detail =
            snapshot.store.capture_detail(&snapshot.catalog, capture, snapshot.now).await?;
        list.captures.push(detail.summary);
    }
    Ok(list)
}

pub async fn detail(
    snapshot: &Snapshot,
    id: &str,
    pick: &Pick,
) -> Result<CaptureDetail, QueryError> {
    let capture = snapshot.catalog.capture(id).map_err(QueryError::NotFound)?;
    let mut detail =
        snapshot.store.capture_detail(&snapshot.catalog, capture, snapshot.now).await?;
    detail.tasks.retain(|task| pick.has(&task.origin(), task.kind));
    Ok(detail)
}
