//! Applies a selector to blocks and to profiles. No IO.
//!
//! Instance labels and sample labels share one namespace. A matcher is tried on the profile where
//! that has the label, and is otherwise left for its samples.

use std::sync::Arc;

use flamelake_model::Selector;
use flamelake_model::labels::{OWN_TENANT, SERVICE};
use flamelake_model::selector::Matcher;
use flamelake_store::block::{BlockMeta, ProfileRow};
use flamelake_store::catalog::{Listing, State};
use foldhash::HashSet;

/// Whether the label is on the profile's samples, and not on the profile itself.
pub fn is_sample_label(row: &ProfileRow, name: &str) -> bool {
    row.sample_label_names.iter().any(|own| own == name) && row.label(name).is_none()
}

pub fn has_service(selector: &Selector, service: &str) -> bool {
    let mut on_service = selector.matchers.iter().filter(|matcher| matcher.name == SERVICE);
    on_service.all(|matcher| matcher.matches(service))
}

/// The listed blocks that may hold a match.
pub fn blocks(
    listing: &Listing,
    type_name: Option<&str>,
    selector: &Selector,
) -> Vec<Arc<BlockMeta>> {
    let may_match = |block: &&Arc<BlockMeta>| {
        type_name.is_none_or(|name| block.types.iter().any(|of| of.name == name))
            && block.services().any(|service| has_service(selector, service))
    };
    listing.blocks().filter(may_match).cloned().collect()
}

/// Whether two profiles with one origin and measure can differ in this label.
pub fn varies(name: &str) -> bool {
    name.starts_with("__") && !["__kind__", "__unit__", OWN_TENANT].contains(&name)
}

/// Whether rollups know this label of their profiles.
pub fn is_in_rollups(name: &str) -> bool {
    !varies(name) || name == "__source__"
}

pub struct RowMatcher<'a> {
    /// Each with the services whose samples carry its label.
    matchers: Vec<(&'a Matcher, HashSet<&'a str>)>,
}

impl<'a> RowMatcher<'a> {
    pub fn new(selector: &'a Selector, catalog: &'a State) -> Self {
        let with_services = |matcher: &'a Matcher| {
            let holdings = catalog.holdings().iter();
            let carrying =
                holdings.filter(|(_, own)| own.names.sample_labels.contains(&matcher.name));
            (matcher, carrying.map(|(service, _)| service.as_str()).collect())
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

    /// Whether it gives one answer for all rows with one origin and measure.
    pub fn goes_by_origin(&self) -> bool {
        !self.matchers.iter().any(|(matcher, _)| varies(&matcher.name))
    }

    /// Whether a selected service has one of its labels on samples.
    pub fn reads_samples(&self, selector: &Selector) -> bool {
        self.matchers
            .iter()
            .flat_map(|(_, services)| services)
            .any(|service| has_service(selector, service))
    }

    /// Whether it can be tried on a rollup's streams.
    pub fn goes_by_stream(&self) -> bool {
        self.matchers.iter().all(|(matcher, _)| is_in_rollups(&matcher.name))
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
