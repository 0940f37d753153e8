//! The combinations of labels in a selection.

use std::collections::BTreeSet;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_api::query::Selection;
use flamelake_api::status::LabelList;
use flamelake_model::{Hour, Labels, Measure, Origin};
use flamelake_store::block::ProfileRow;
use flamelake_store::catalog::Listing;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Snapshot;
use crate::select::matching::{self, RowMatcher};

const MAX_LABEL_VALUES: usize = 10_000;

/// One instance's labels, with one type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelSet {
    pub origin: Arc<Origin>,
    pub measure: Arc<Measure>,
    pub sample_label_names: Arc<[String]>,
    /// Those that were asked for.
    pub sample_labels: Labels,
}

impl LabelSet {
    pub fn of(row: &ProfileRow) -> Self {
        Self {
            origin: row.header.origin.clone(),
            measure: row.measure.clone(),
            sample_label_names: row.sample_label_names.clone(),
            sample_labels: Labels::new(),
        }
    }
}

/// Those of history, and of the whole hours that rollups can answer, which it also gives by service.
/// `names` are the sample labels whose values are wanted.
pub async fn of_rollups(
    snapshot: &Snapshot,
    listing: &Listing,
    Selection { type_name, selector, range, .. }: &Selection,
    matcher: &RowMatcher<'_>,
    names: &[String],
) -> Result<(BTreeSet<LabelSet>, BTreeSet<(String, Hour)>), QueryError> {
    let (mut reads, mut answered) = (Vec::new(), BTreeSet::new());
    let rollups = listing.rollups().filter(|one| matching::has_service(selector, &one.service));
    for meta in rollups.filter(|one| one.span.overlaps(*range) && matcher.goes_by_stream()) {
        let needs_samples = names.iter().any(|name| meta.sample_labels.contains(name));
        let is_answered = move |hour: Hour| {
            meta.live.contains_key(&hour) && range.encloses(hour.range()) && !needs_samples
        };
        let own = Vec::from_iter(meta.live.keys().filter(|hour| is_answered(**hour)));
        if own.is_empty() && !meta.history.iter().any(|hours| hours.overlaps(*range)) {
            continue;
        }
        answered.extend(own.into_iter().map(|hour| (meta.service.clone(), *hour)));
        for name in
            meta.type_names().filter(|name| type_name.as_ref().is_none_or(|wanted| wanted == name))
        {
            reads.push(async move {
                let figures = snapshot.store.rollups.figures(meta, name).await?;
                let is_used = |hour: Hour| {
                    is_answered(hour) || (meta.has_history(hour) && range.overlaps(hour.range()))
                };
                let used = figures
                    .rows
                    .iter()
                    .filter(|figure| figure.profiles > 0 && is_used(figure.hour));
                let streams = BTreeSet::from_iter(used.map(|figure| figure.stream as usize));
                let rows = streams
                    .into_iter()
                    .map(|at| &figures.streams[at].row)
                    .filter(|row| matcher.matches(row));
                Ok::<_, QueryError>(BTreeSet::from_iter(rows.map(LabelSet::of)))
            });
        }
    }
    let sets = stream::iter(reads).buffer_unordered(snapshot.store.objects.parallel_requests());
    Ok((sets.try_concat().await?, answered))
}

pub fn list(sets: BTreeSet<LabelSet>) -> LabelList {
    let mut list = LabelList::default();
    for LabelSet { origin, measure, sample_label_names, sample_labels } in sets {
        list.types.insert(measure.name.clone());
        list.sample_labels.extend(sample_label_names.iter().cloned());
        let of_samples = sample_labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in origin.pairs().chain(of_samples).filter(|(_, value)| !value.is_empty())
        {
            let values = list.labels.entry(name.to_owned()).or_default();
            if values.len() < MAX_LABEL_VALUES {
                values.insert(value.to_owned());
            }
        }
    }
    list
}
