//! The tables `samples`, `profiles` and `functions`.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::logical_expr::{TableProviderFilterPushDown, TableType};
use datafusion::prelude::Expr;

use super::conditions::{self, Condition};
use super::pruning::{Matches, matching_rows};
use super::{hourly, scope_of};
use crate::error::datafusion_error;
use crate::plan::columns::{PROFILES, SAMPLES, weighted_profiles};
use crate::plan::reduce::Plan;
use crate::plan::scan::SampleScanExec;

#[derive(Debug, Clone, Copy)]
pub enum Table {
    Samples,
    Profiles,
    Functions,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Functions, Self::Profiles, Self::Samples];

    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Profiles => "profiles",
            Self::Functions => "functions",
        }
    }

    pub fn columns(self) -> SchemaRef {
        match self {
            Self::Samples => SAMPLES.clone(),
            Self::Profiles => PROFILES.clone(),
            Self::Functions => hourly::FUNCTIONS.clone(),
        }
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.columns()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let is_ours = |filter: &Expr| match self {
            Self::Samples => Condition::of(filter).is_some(),
            Self::Profiles => conditions::reads_only(filter, |_| true),
            Self::Functions => hourly::takes(filter),
        };
        let verdict = |filter: &&Expr| match is_ours(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(verdict).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let scope = scope_of(session).map_err(datafusion_error)?;
        if let Self::Functions = self {
            return hourly::scan(session, &scope, projection, filters).await;
        }
        let (filters, rest) = conditions::split(session, filters)?;
        let Matches { listing, loaded, standings, mut addresses } =
            matching_rows(session, &scope, &filters).await?;
        match self {
            Self::Samples => {
                addresses.retain(|address| loaded.row(*address).header.status.is_ok());
                let schema = project_schema(&SAMPLES, projection)?;
                let weights =
                    standings.iter().map(|own| own.iter().map(|one| one.weight).collect());
                Ok(Arc::new(
                    SampleScanExec::new(&scope, &loaded, addresses, rest, schema)
                        .with_weights(weights),
                ))
            }
            Self::Profiles | Self::Functions => {
                loaded
                    .drop_superseded(&scope.store, &listing, &mut addresses)
                    .await
                    .map_err(datafusion_error)?;
                let mut batches = Vec::new();
                for addresses in addresses.chunk_by(|a, b| a.block == b.block) {
                    let block = addresses[0].block as usize;
                    let whole = weighted_profiles(&loaded.tables[block].rows, &standings[block])?;
                    let rows = UInt32Array::from_iter_values(
                        addresses.iter().map(|address| address.row.0),
                    );
                    batches.push(take_record_batch(&whole, &rows)?);
                }
                Ok(MemorySourceConfig::try_new_exec(
                    &[batches],
                    PROFILES.clone(),
                    projection.cloned(),
                )?)
            }
        }
    }
}
