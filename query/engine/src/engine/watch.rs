//! What the watcher and the front page ask.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::{Selection, SeriesQuery, Shape, StackFilter, TreeQuery};
use flamelake_api::watch::{Overview, Presence, Prices};
use flamelake_core::overview::{self, Usage};
use flamelake_core::presences;
use flamelake_model::labels::SERVICE;
use flamelake_model::measure::{CPU, INUSE_SPACE};
use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::catalog::State;
use futures::future::BoxFuture;

use super::Engine;
use crate::Scope;
use crate::plan::costs::CostsPlan;
use crate::plan::series::SeriesPlan;

impl Engine {
    /// The catalog's root, which has the watcher's findings and verdicts.
    pub async fn catalog(&self) -> Result<Arc<State>, QueryError> {
        Ok(self.store.catalog.refresh().await?)
    }

    pub fn presences<'a>(
        &'a self,
        service: &'a str,
        window: TimeRange,
    ) -> BoxFuture<'a, Result<Vec<Presence>, QueryError>> {
        Box::pin(async move {
            self.limited(
                "labels",
                |scope| async move { presences::of(&scope, service, window).await },
            )
            .await
        })
    }

    /// Of the services that `selection` matches, whatever its type. Its window must have both ends.
    pub fn overview<'a>(
        &'a self,
        selection: &'a Selection,
        prices: &'a Prices,
    ) -> BoxFuture<'a, Result<Overview, QueryError>> {
        Box::pin(async move {
            self.limited("series", |scope| async move {
                let of_type = |name: &str| Selection {
                    type_name: Some(name.to_owned()),
                    hints: false,
                    ..selection.clone()
                };
                let cpu = self.usage_of(&scope, of_type(CPU)).await?;
                let heap = self.usage_of(&scope, of_type(INUSE_SPACE)).await?;
                let query = TreeQuery {
                    selection: of_type(CPU),
                    filter: StackFilter::default(),
                    shape: Shape::default(),
                };
                let plan = CostsPlan::new(&scope, &query).await?;
                let top = plan.finish(self.start(plan.inputs())?).await?.top(false, usize::MAX)?;
                Ok(overview::of(selection.range, &cpu, &heap, &top.rows, prices))
            })
            .await
        })
    }

    async fn usage_of(&self, scope: &Scope, selection: Selection) -> Result<Usage, QueryError> {
        let run = async |query: &SeriesQuery| {
            let plan = SeriesPlan::new(scope, query).await?;
            plan.finish(self.start(plan.inputs())?).await
        };
        let window = selection.range;
        let trends = SeriesQuery {
            selection: selection.clone(),
            filter: StackFilter::default(),
            step: Some(overview::step_of(window)),
            origin: UnixNanos::default(),
            group_by: vec![SERVICE.to_owned()],
        };
        let both = TimeRange::starting(window.start() - window.length(), 2 * window.length());
        let averages = SeriesQuery {
            selection: Selection { range: both, ..selection },
            step: Some(window.length()),
            origin: window.start(),
            ..trends.clone()
        };
        let fleet = SeriesQuery { group_by: Vec::new(), ..averages.clone() };
        Ok(Usage {
            trends: run(&trends).await?,
            averages: run(&averages).await?,
            fleet: run(&fleet).await?,
        })
    }
}
