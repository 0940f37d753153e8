//! The table functions: the API's own plans, with one more operator that writes the answer as rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::TableType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::Expr;
use flamelake_analysis::Outcome;
use flamelake_api::params::{
    DEFAULT_MAX_NODES, FlameParams, InquiryParams, SeriesParams, TableParams, TreeParams,
};
use flamelake_api::query::{DiffQuery, SeriesQuery, TreeQuery};
use flamelake_api::{Inquiry, QueryError};
use flamelake_model::UnixNanos;
use flamelake_store::blocking;

use super::arguments::Arguments;
use super::scope_of;
use super::views::{self, View};
use crate::error::datafusion_error;
use crate::plan::costs::{CostDiffPlan, CostsPlan};
use crate::plan::reduce::{Inputs, Plan, ReduceExec, Reducer};
use crate::plan::series::SeriesPlan;
use crate::plan::trees::{DiffPlan, TreePlan};
use crate::{Scope, findings};

#[derive(Debug)]
enum Question {
    Tree(TreeQuery),
    Diff(DiffQuery),
    Series(SeriesQuery),
    Findings(Inquiry),
    Pins,
}

#[derive(Debug, Clone)]
struct Output {
    view: View,
    flame: FlameParams,
    table: TableParams,
}

#[derive(Debug)]
struct Call {
    question: Question,
    output: Output,
}

impl Call {
    fn new(view: View, expressions: &[Expr], now: UnixNanos) -> Result<Self, QueryError> {
        let mut arguments = Arguments::new(view.name(), view.positions(), expressions)?;
        let mut output =
            Output { view, flame: FlameParams::default(), table: TableParams::default() };
        let tree = |arguments: &mut Arguments| {
            Ok::<_, QueryError>(TreeParams {
                selection: arguments.group()?,
                filter: arguments.group()?,
                frames: arguments.group()?,
            })
        };
        match view {
            View::FlameGraph | View::DiffFlameGraph => output.flame = arguments.group()?,
            View::Top | View::Diff => output.table = arguments.group()?,
            View::Series | View::Findings(_) | View::Pins => {}
        }
        let invert = output.flame.invert;
        let mut question =
            match view {
                View::FlameGraph | View::Top => {
                    Question::Tree(tree(&mut arguments)?.parse(invert, now)?)
                }
                View::Diff | View::DiffFlameGraph => Question::Diff(
                    tree(&mut arguments)?.parse_diff(&arguments.group()?, invert, now)?,
                ),
                View::Series => {
                    let (selection, filter) = (arguments.group()?, arguments.group()?);
                    Question::Series(
                        arguments.group::<SeriesParams>()?.parse(&selection, &filter, now)?,
                    )
                }
                View::Findings(asked) => Question::Findings(
                    InquiryParams::read(asked, &mut arguments)?.parse(asked, now)?,
                ),
                View::Pins => Question::Pins,
            };
        arguments.finish()?;
        if let (
            View::FlameGraph | View::DiffFlameGraph,
            Question::Tree(query) | Question::Diff(DiffQuery { current: query, .. }),
        ) = (view, &mut question)
        {
            query.outline(output.flame.budget(DEFAULT_MAX_NODES), "");
        }
        Ok(Self { question, output })
    }
}

impl TableFunctionImpl for View {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(
            Call::new(*self, args.exprs(), scope_of(args.session()).map_err(datafusion_error)?.now)
                .map_err(datafusion_error)?,
        ))
    }
}

#[async_trait]
impl TableProvider for Call {
    fn schema(&self) -> SchemaRef {
        self.output.view.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let scope = scope_of(session).map_err(datafusion_error)?;
        let (inputs, answer) = match &self.question {
            Question::Tree(query) if self.output.view == View::Top => {
                let plan = CostsPlan::new(&scope, query).await.map_err(datafusion_error)?;
                (plan.inputs(), Answer::Costs(Box::new(plan)))
            }
            Question::Tree(query) => {
                let plan = TreePlan::new(&scope, query).await.map_err(datafusion_error)?;
                (plan.inputs(), Answer::Tree(Box::new(plan)))
            }
            Question::Diff(query) if self.output.view == View::Diff => {
                let plan = CostDiffPlan::new(&scope, query).await.map_err(datafusion_error)?;
                (plan.inputs(), Answer::CostDiff(Box::new(plan)))
            }
            Question::Diff(query) => {
                let plan = DiffPlan::new(&scope, query).await.map_err(datafusion_error)?;
                (plan.inputs(), Answer::Diff(Box::new(plan)))
            }
            Question::Series(query) => {
                let plan = SeriesPlan::new(&scope, query).await.map_err(datafusion_error)?;
                (plan.inputs(), Answer::Series(Box::new(plan)))
            }
            Question::Findings(inquiry) => {
                (Vec::new(), Answer::Findings(scope, inquiry.clone().into()))
            }
            Question::Pins => (Vec::new(), Answer::Pins(scope)),
        };
        let plan = ReduceExec::plan(Arc::new(Rows { answer, output: self.output.clone() }), inputs);
        let Some(projection) = projection else { return Ok(plan) };
        let schema = plan.schema();
        let column = |at: &usize| {
            let name = schema.field(*at).name();
            (Arc::new(Column::new(name, *at)) as Arc<dyn PhysicalExpr>, name.clone())
        };
        Ok(Arc::new(ProjectionExec::try_new(projection.iter().map(column), plan)?))
    }
}

enum Answer {
    Tree(Box<TreePlan>),
    Diff(Box<DiffPlan>),
    Costs(Box<CostsPlan>),
    CostDiff(Box<CostDiffPlan>),
    Series(Box<SeriesPlan>),
    Findings(Arc<Scope>, Box<Inquiry>),
    Pins(Arc<Scope>),
}

struct Rows {
    answer: Answer,
    output: Output,
}

#[async_trait]
impl Reducer for Rows {
    fn name(&self) -> &'static str {
        self.output.view.name()
    }

    fn schema(&self) -> SchemaRef {
        self.output.view.schema()
    }

    async fn reduce(&self, inputs: Inputs) -> Result<RecordBatch, QueryError> {
        let Output { flame, table, .. } = self.output.clone();
        let budget = flame.budget(DEFAULT_MAX_NODES);
        match &self.answer {
            Answer::Pins(scope) => {
                views::pins(&Vec::from_iter(scope.catalog.pins.values().cloned()))
                    .map_err(QueryError::internal)
            }
            Answer::Findings(scope, inquiry) => {
                let answer = findings::answer(scope, inquiry).await?.answer;
                match (inquiry.question, answer.outcome) {
                    (flamelake_api::Question::Gate, _) => {
                        views::gate(Some(&answer)).map_err(QueryError::internal)
                    }
                    // No rows would read as all being well.
                    (_, Outcome::NotEnoughEvidence) if answer.findings.is_empty() => {
                        Err(QueryError::Invalid(answer.verdict))
                    }
                    _ => views::findings(&answer.findings).map_err(QueryError::internal),
                }
            }
            Answer::Series(plan) => {
                views::series(&plan.finish(inputs).await?.series).map_err(QueryError::internal)
            }
            Answer::Costs(plan) => {
                let costs = plan.finish(inputs).await?;
                blocking(move || {
                    views::top(&costs.top(table.by_total(), table.rows())?.rows)
                        .map_err(QueryError::internal)
                })
                .await
            }
            Answer::Tree(plan) => {
                let merged = plan.finish(inputs).await?;
                blocking(move || {
                    views::flame_graph(&merged.flame_graph(budget)?.nodes)
                        .map_err(QueryError::internal)
                })
                .await
            }
            Answer::CostDiff(plan) => {
                let comparison = plan.finish(inputs).await?;
                blocking(move || {
                    let diff = comparison.table(table.by_total(), table.rows())?;
                    views::diff(&diff.rows, &diff.basis.unit).map_err(QueryError::internal)
                })
                .await
            }
            Answer::Diff(plan) => {
                let comparison = plan.finish(inputs).await?;
                blocking(move || {
                    views::diff_flame_graph(&comparison.flame_graph(budget)?.nodes)
                        .map_err(QueryError::internal)
                })
                .await
            }
        }
    }
}
