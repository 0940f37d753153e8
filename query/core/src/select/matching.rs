//! Applies a selector to blocks and to profiles. No IO.
//!
//! Instance labels and sample labels share one namespace. A matcher is tried on the profile where
//! that has the label, and is otherwise left for its samples.

use std::sync::Arc;

use flamelake_model::Selector;
use flamelake_model::labels::{OWN_TENANT, SERVICE};
use flamelake_model::selector::Matcher;
use flamelake_store::block::{BlockMeta, ProfileRow};
use flamelake_store::catalog::State;
use foldhash::HashSet;

/// Neighbours in a table mostly have one origin and measure, and then share them.
pub fn are_alike(a: &ProfileRow, b: &ProfileRow) -> bool {
    Arc::ptr_eq(&a.header.origin, &b.header.origin) && Arc::ptr_eq(&a.measure, &b.measure)
}

/// Whether the label is on the profile's samples, and not on the profile itself.
pub fn is_sample_label(row: &ProfileRow, name: &str) -> bool {
    row.sample_label_names.iter().any(|own| own == name) && row.label(name).is_none()
}

/// The blocks that may hold a match, at any time.
pub fn blocks(
    catalog: &State,
    type_name: Option<&str>,
    selector: &Selector,
) -> Vec<Arc<BlockMeta>> {
    let on_service = || selector.matchers.iter().filter(|matcher| matcher.name == SERVICE);
    let may_match = |block: &&Arc<BlockMeta>| {
        type_name.is_none_or(|name| block.types.iter().any(|of| of.name == name))
            && on_service().all(|matcher| matcher.matches(&block.service))
    };
    catalog.blocks().filter(may_match).cloned().collect()
}

pub struct RowMatcher<'a> {
    /// Each with the services whose samples carry its label.
    matchers: Vec<(&'a Matcher, HashSet<&'a str>)>,
}

impl<'a> RowMatcher<'a> {
    pub fn new(selector: &'a Selector, catalog: &'a State) -> Self {
        let with_services = |matcher: &'a Matcher| {
            let blocks =
                catalog.blocks().filter(|block| block.sample_labels.contains(&matcher.name));
            (matcher, blocks.map(|block| block.service.as_str()).collect())
        };
        Self { matchers: selector.matchers.iter().map(with_services).collect() }
    }

    /// A profile in which the chosen thread was idle still matches: it is observed time.
    pub fn matches(&self, row: &ProfileRow) -> bool {
        self.matchers.iter().all(|(matcher, services)| match row.label(&matcher.name) {
            Some(value) => matcher.matches(&value),
            None => services.contains(row.header.origin.service.as_str()) || matcher.matches(""),
        })
    }

    /// Whether it gives one answer for all rows that [are alike](are_alike).
    pub fn goes_by_origin(&self) -> bool {
        let varies = |name: &str| {
            name.starts_with("__") && !["__kind__", "__unit__", OWN_TENANT].contains(&name)
        };
        !self.matchers.iter().any(|(matcher, _)| varies(&matcher.name))
    }

    /// The matchers that the samples of these matching rows have still to meet.
    pub fn left_for_samples<'r>(
        &self,
        rows: impl Iterator<Item = &'r ProfileRow> + Clone,
    ) -> Vec<Matcher> {
        let is_left = |(matcher, services): &&(&Matcher, HashSet<&str>)| {
            !services.is_empty() && rows.clone().any(|row| row.label(&matcher.name).is_none())
        };
        self.matchers.iter().filter(is_left).map(|(matcher, _)| (*matcher).clone()).collect()
    }
}
