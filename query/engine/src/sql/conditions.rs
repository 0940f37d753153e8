//! Sorts the conditions of a `WHERE` clause by how early they can be tested.

use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::prelude::Expr;
use flamelake_api::query::Pattern;

use crate::plan::columns::{LABEL_SETS, PROFILE_COLUMNS};
use crate::sample_filter::SampleFilter;

/// A condition on `samples` that the scan tests itself, and less often than once a sample.
pub enum Condition<'a> {
    Profile,
    SampleLabels,
    /// `array_has(stack, 'function')`, or its opposite.
    Stack {
        function: &'a str,
        is_wanted: bool,
    },
}

impl<'a> Condition<'a> {
    pub fn of(filter: &'a Expr) -> Option<Self> {
        let (test, is_wanted) = match filter {
            Expr::Not(test) => (&**test, false),
            _ => (filter, true),
        };
        if reads_only(filter, |name| PROFILE_COLUMNS.contains(&name)) {
            Some(Self::Profile)
        } else if reads_only(filter, |name| LABEL_SETS.column_with_name(name).is_some()) {
            Some(Self::SampleLabels)
        } else {
            function_sought(test).map(|function| Self::Stack { function, is_wanted })
        }
    }
}

pub fn reads_only(filter: &Expr, is_allowed: impl Fn(&str) -> bool) -> bool {
    let is_foreign = |part: &Expr| {
        Ok(match part {
            Expr::Column(column) => !is_allowed(column.name()),
            Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::OuterReferenceColumn(..) => true,
            _ => false,
        })
    };
    !filter.is_volatile() && matches!(filter.exists(is_foreign), Ok(false))
}

fn function_sought(test: &Expr) -> Option<&str> {
    let Expr::ScalarFunction(call) = test else { return None };
    match call.args.as_slice() {
        [Expr::Column(list), Expr::Literal(name, _)]
            if call.name() == "array_has" && list.name() == "stack" =>
        {
            name.try_as_str()?
        }
        _ => None,
    }
}

/// The conditions on profiles, and a filter made of the others.
pub fn split(session: &dyn Session, filters: &[Expr]) -> Result<(Vec<Expr>, SampleFilter)> {
    let (mut on_profiles, mut on_labels) = (Vec::new(), Vec::new());
    let mut rest = SampleFilter::default();
    for filter in filters {
        match Condition::of(filter) {
            Some(Condition::SampleLabels) => on_labels.push(filter.clone()),
            Some(Condition::Stack { function, is_wanted: true }) => {
                rest.stacks.focus.push(Pattern::exactly(function));
            }
            Some(Condition::Stack { function, is_wanted: false }) => {
                rest.stacks.ignore.push(Pattern::exactly(function));
            }
            Some(Condition::Profile) | None => on_profiles.push(filter.clone()),
        }
    }
    if let Some(condition) = conjunction(on_labels) {
        let schema = DFSchema::try_from(LABEL_SETS.clone())?;
        rest.condition = Some(session.create_physical_expr(condition, &schema)?);
    }
    Ok((on_profiles, rest))
}
