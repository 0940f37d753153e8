//! Carries a [`QueryError`] through DataFusion, and sorts DataFusion's own errors into its kinds.

use datafusion::error::DataFusionError;
use flamelake_api::QueryError;

/// Between processes an error is only text.
const WIRE_MARK: &str = "flamelake-error:";

pub fn datafusion_error(error: impl Into<QueryError>) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

/// So that it keeps its kind on the way from a worker.
pub(crate) fn for_the_wire(error: DataFusionError) -> DataFusionError {
    let json = serde_json::to_string(&query_error(error)).unwrap_or_default();
    DataFusionError::Execution(format!("{WIRE_MARK}{json}"))
}

pub fn query_error(error: DataFusionError) -> QueryError {
    let root = error.find_root();
    let ours = match root {
        DataFusionError::External(inner) => inner.downcast_ref::<QueryError>().cloned(),
        DataFusionError::Execution(text) => {
            text.strip_prefix(WIRE_MARK).and_then(|json| serde_json::from_str(json).ok())
        }
        _ => None,
    };
    ours.unwrap_or_else(|| match root {
        DataFusionError::ResourcesExhausted(_) => QueryError::TooLarge(
            "the query needs more memory than its limit; filter it or add a LIMIT".to_owned(),
        ),
        DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => {
            QueryError::internal(root)
        }
        DataFusionError::SQL(syntax, _) => QueryError::Invalid(syntax.to_string()),
        DataFusionError::Plan(message) => QueryError::Invalid(message.clone()),
        _ => QueryError::Invalid(root.strip_backtrace()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_kind_through_a_plan_and_from_a_worker() {
        let in_plan = || datafusion_error(QueryError::NotFound("gone".into())).context("a scan");
        for error in [in_plan(), for_the_wire(in_plan())] {
            assert!(matches!(query_error(error), QueryError::NotFound(text) if text == "gone"));
        }
    }
}
