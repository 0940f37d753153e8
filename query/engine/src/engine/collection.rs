//! Runs the queries about targets, rounds and captures, within the limits of any query.

use flamelake_api::QueryError;
use flamelake_api::captures::{CaptureDetail, CaptureList};
use flamelake_api::pick::Pick;
use flamelake_api::rounds::{RoundDetail, RoundList, Which};
use flamelake_api::targets::TargetList;
use flamelake_api::usage::SettingsStatus;
use flamelake_core::collection::files::{self, File, FileRequest, Form};
use flamelake_core::collection::{captures, rounds, targets, usage};
use flamelake_model::TimeRange;
use flamelake_model::settings::Settings;
use futures::future::BoxFuture;

use super::Engine;

impl Engine {
    pub fn targets<'a>(&'a self, pick: &'a Pick) -> BoxFuture<'a, Result<TargetList, QueryError>> {
        Box::pin(async move {
            self.limited("collection", |scope| async move { targets::list(&scope, pick).await })
                .await
        })
    }

    pub async fn settings(&self) -> Result<Settings, QueryError> {
        Ok(self.store.catalog.refresh().await?.settings())
    }

    pub fn settings_and_usage(&self) -> BoxFuture<'_, Result<SettingsStatus, QueryError>> {
        Box::pin(async move {
            self.limited("collection", |scope| async move { usage::status(&scope).await }).await
        })
    }

    /// Those requested within `range`.
    pub fn captures(
        &self,
        range: TimeRange,
        limit: usize,
    ) -> BoxFuture<'_, Result<CaptureList, QueryError>> {
        Box::pin(async move {
            self.limited(
                "collection",
                |scope| async move { captures::list(&scope, range, limit).await },
            )
            .await
        })
    }

    /// `pick` narrows its tasks, and not its summary.
    pub fn capture<'a>(
        &'a self,
        id: &'a str,
        pick: &'a Pick,
    ) -> BoxFuture<'a, Result<CaptureDetail, QueryError>> {
        Box::pin(async move {
            self.limited(
                "collection",
                |scope| async move { captures::detail(&scope, id, pick).await },
            )
            .await
        })
    }

    /// The newest of those that start within `range`.
    pub fn rounds<'a>(
        &'a self,
        range: TimeRange,
        pick: &'a Pick,
        limit: usize,
    ) -> BoxFuture<'a, Result<RoundList, QueryError>> {
        Box::pin(async move {
            self.limited("collection", |scope| async move {
                rounds::list(&scope, range, pick, limit).await
            })
            .await
        })
    }

    pub fn round<'a>(
        &'a self,
        which: Which,
        pick: &'a Pick,
    ) -> BoxFuture<'a, Result<RoundDetail, QueryError>> {
        Box::pin(async move {
            self.limited(
                "collection",
                |scope| async move { rounds::detail(&scope, which, pick).await },
            )
            .await
        })
    }

    /// Like [`Self::rounds`], with their tasks.
    pub fn round_details<'a>(
        &'a self,
        range: TimeRange,
        pick: &'a Pick,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<RoundDetail>, QueryError>> {
        Box::pin(async move {
            self.limited("collection", |scope| async move {
                rounds::details(&scope, range, pick, limit).await
            })
            .await
        })
    }

    /// In no order. Neighbours in [`FileRequest`]'s own order are the cheapest to read together.
    pub fn files<'a>(
        &'a self,
        wanted: &'a [FileRequest],
        form: Form,
    ) -> BoxFuture<'a, Result<Vec<File>, QueryError>> {
        Box::pin(async move {
            self.limited("files", |scope| async move { files::read(&scope, wanted, form).await })
                .await
        })
    }
}
