//! Says what does exist when a query names something that does not.

use std::collections::BTreeSet;

use flamelake_api::QueryError;
use flamelake_api::query::Selection;
use flamelake_model::labels::{INSTANCE, SERVICE};
use flamelake_model::measure::{CPU, CYCLES, SAMPLES, STANDARD_TYPES, WALL};
use flamelake_model::selector::Matcher;
use flamelake_model::{Selector, Status, TimeRange};
use flamelake_render::units;
use flamelake_store::block::Names;
use flamelake_store::block::{BUILT_IN_LABELS, ProfileRow};
use flamelake_store::catalog::State;
use flamelake_store::weighing::LoadedBlocks;

use super::matching::{self, RowMatcher};
use crate::Snapshot;

const MAX_LISTED: usize = 20;
/// With more blocks than this, an empty result is explained from the catalog alone.
const MAX_BLOCKS_READ: u64 = 512;

pub fn listed(names: BTreeSet<&str>) -> String {
    let shown: Vec<&str> = names
        .iter()
        .take(MAX_LISTED)
        .map(|name| if name.is_empty() { "\"\"" } else { name })
        .collect();
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn unknown(what: &str, name: &str, known: BTreeSet<&str>) -> String {
    let likeness = |other: &&&str| {
        (strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase()) * 100.0) as u32
    };
    let nearest = known.iter().max_by_key(likeness).filter(|nearest| likeness(nearest) >= 80);
    let guess = nearest.map(|nearest| format!(" (did you mean {nearest}?)")).unwrap_or_default();
    format!("there is no {what} {name:?}{guess}; the {what}s are {}", listed(known))
}

fn names<'a>(
    catalog: &'a State,
    selector: &'a Selector,
) -> impl Iterator<Item = &'a Names> + Clone {
    let holdings = catalog.holdings().iter();
    holdings
        .filter(|(service, _)| matching::has_service(selector, service))
        .map(|(_, own)| &own.names)
}

/// The types with at least one successful profile.
fn stored_types<'a>(catalog: &'a State, selector: &'a Selector) -> BTreeSet<&'a str> {
    let types = names(catalog, selector).flat_map(|names| &names.types);
    types.filter(|(_, has_success)| **has_success).map(|(name, _)| name.as_str()).collect()
}

/// What stands for CPU time among the types of the selected services.
fn usual_type(catalog: &State, selector: &Selector) -> Option<&'static str> {
    let is_there = |name: &&str| names(catalog, selector).any(|own| own.types.contains_key(*name));
    [CPU, CYCLES, WALL, SAMPLES].into_iter().find(is_there)
}

/// The type that a selection means, and notes on its selector.
pub fn type_and_notes(
    catalog: &State,
    selection: &Selection,
) -> Result<(String, Vec<String>), QueryError> {
    Ok(match &selection.type_name {
        Some(name) if !selection.hints => (name.clone(), Vec::new()),
        asked => (
            resolve_type(catalog, asked.as_deref(), &selection.selector)?,
            check_selector(catalog, &selection.selector)?,
        ),
    })
}

/// A standard type is never misspelt, only absent so far, and gives an empty result.
fn resolve_type(
    catalog: &State,
    asked: Option<&str>,
    selector: &Selector,
) -> Result<String, QueryError> {
    let any = Selector::default();
    let stored = stored_types(catalog, &any);
    if asked.is_none()
        && let Some(usual) = usual_type(catalog, selector)
    {
        return Ok(usual.to_owned());
    }
    let attempted = |name| names(catalog, &any).any(|own| own.types.contains_key(name));
    match (asked, stored.first()) {
        (Some(name), _) if stored.contains(name) || STANDARD_TYPES.contains(&name) => {
            Ok(name.to_owned())
        }
        (Some(name), None) => {
            Err(QueryError::Invalid(unknown("type", name, STANDARD_TYPES.into())))
        }
        (Some(name), _) => Err(QueryError::Invalid(unknown("type", name, stored))),
        (None, _) if stored.is_empty() || attempted(CPU) => Ok(CPU.to_owned()),
        (None, Some(only)) if stored.len() == 1 => Ok((*only).to_owned()),
        (None, _) => Err(QueryError::Invalid(format!(
            "there is no cpu data, so name a type: {}",
            listed(stored)
        ))),
    }
}

/// An empty store cannot tell a misspelt label from one that is still to come.
pub fn check_label(catalog: &State, name: &str) -> Result<(), QueryError> {
    let stored = catalog
        .holdings()
        .values()
        .flat_map(|own| own.names.labels.iter().chain(&own.names.sample_labels));
    let known = [SERVICE, INSTANCE].into_iter().chain(stored.map(String::as_str));
    if catalog.is_empty()
        || BUILT_IN_LABELS.contains(&name)
        || known.clone().any(|known| known == name)
    {
        return Ok(());
    }
    Err(QueryError::Invalid(unknown("label", name, known.collect())))
}

/// `canary!="true"` is fair before there is any canary, so it gets a note and not an error.
fn check_selector(catalog: &State, selector: &Selector) -> Result<Vec<String>, QueryError> {
    let mut notes = Vec::new();
    for matcher in &selector.matchers {
        match check_label(catalog, &matcher.name) {
            Err(error) if matcher.matches("") => {
                notes.push(format!("{matcher} excludes nothing: {error}."))
            }
            other => other?,
        }
    }
    Ok(notes)
}

/// Why nothing matched, and where there is data.
pub async fn explain_empty(
    snapshot: &Snapshot,
    type_name: &str,
    selection: &Selection,
) -> Result<Vec<String>, QueryError> {
    let catalog = &*snapshot.catalog;
    let selector = &selection.selector;
    if catalog.is_empty() {
        return Ok(vec!["The store has no profiles yet.".to_owned()]);
    }
    let services: BTreeSet<&str> = catalog.holdings().keys().map(String::as_str).collect();
    let matches_no_service =
        |m: &&Matcher| m.name == SERVICE && !services.iter().any(|name| m.matches(name));
    if let Some(matcher) = selector.matchers.iter().find(matches_no_service) {
        return Ok(vec![format!(
            "Nothing matches {matcher}; the services are {}.",
            listed(services.clone())
        )]);
    }

    let holdings = catalog.holdings().iter().filter(|(service, own)| {
        matching::has_service(selector, service) && own.names.types.contains_key(type_name)
    });
    let holdings = Vec::from_iter(holdings.map(|(_, own)| own));
    let sampled = || holdings.iter().filter_map(|own| own.sampled.as_ref());
    let history = holdings.iter().filter_map(|own| own.history).reduce(TimeRange::spanning);
    let times = sampled().flat_map(|own| [own.oldest, own.newest]);
    let times = times.chain(history.iter().flat_map(|hours| [hours.start(), hours.end()]));
    let extent = times.clone().min().zip(times.max());
    let whose =
        if selector.matchers.is_empty() { String::new() } else { format!(" for {selector}") };
    let others = || {
        let types = stored_types(catalog, selector);
        let known = if types.is_empty() {
            String::new()
        } else {
            format!("; the types are {}", listed(types))
        };
        format!("There is no {type_name} data{whose}{known}.")
    };
    let Some((oldest, newest)) = extent else { return Ok(vec![others()]) };
    let is_in_history = history.is_some_and(|hours| selection.range.start() < hours.end());
    if is_in_history || !(1..=MAX_BLOCKS_READ).contains(&sampled().map(|own| own.blocks).sum()) {
        let span = units::span(oldest, newest);
        return Ok(vec![format!("Nothing matches in this window. The store has data {span}.")]);
    }
    // From the rows, since a block's own range spans its other types too.
    let elsewhere = |whose: &str, rows: &mut dyn Iterator<Item = &ProfileRow>| {
        let times: BTreeSet<_> =
            rows.filter(|row| row.header.status.is_ok()).map(|row| row.header.time).collect();
        let span = units::span(*times.first()?, *times.last()?);
        Some(format!("There is {type_name} data{whose} {span}."))
    };

    let blocks =
        matching::blocks(&snapshot.list_blocks(TimeRange::ALL).await?, Some(type_name), selector);
    let loaded = LoadedBlocks::readable(&snapshot.store, blocks).await?;
    let rows = || loaded.rows().map(|(_, row)| row).filter(|row| row.measure.name == type_name);
    let matcher = RowMatcher::new(selector, catalog);
    let matches = || rows().filter(|row| matcher.matches(row));
    if let Some(elsewhere) = elsewhere(&whose, &mut matches()) {
        return Ok(vec![format!("Nothing matches in this window. {elsewhere}")]);
    }
    if matches().next().is_some() {
        let absent = matches().any(|row| matches!(row.header.status, Status::NotApplicable(_)));
        let absent = absent.then(|| "The target does not offer this profile.".to_owned());
        return Ok([others()].into_iter().chain(absent).collect());
    }
    let values = |matcher: &Matcher| -> BTreeSet<_> {
        rows().map(|row| row.label(&matcher.name).unwrap_or_default()).collect()
    };
    let hint = |matcher: &Matcher| {
        let values = values(matcher);
        format!("{} is {}", matcher.name, listed(values.iter().map(|value| &**value).collect()))
    };
    let hints: Vec<String> =
        selector.matchers.iter().filter(|m| m.name != SERVICE).map(hint).collect();
    let mismatch = format!("No {type_name} profile matches {selector}; {}.", hints.join("; "));
    Ok([mismatch].into_iter().chain(elsewhere("", &mut rows())).collect())
}
