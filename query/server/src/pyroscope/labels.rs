//! The lists that a query editor is filled from.

use std::collections::BTreeSet;

use flamelake_core::labels::LabelSet;
use flamelake_formats::pyroscope::{Empty, LabelPair, TypeId, reply, request};
use flamelake_model::labels::{SPAN_ID, TRACE_ID};
use flamelake_model::{TimeRange, UnixNanos};

use super::Call;
use super::selection::{Matchers, invalid, pairs, their_name, window};
use crate::reply::Reply;

/// Of sample labels, only those among `names` have values.
async fn matching(
    call: &Call,
    matchers: &[String],
    range: TimeRange,
    names: &[String],
) -> Reply<Vec<(TypeId, LabelSet)>> {
    let matchers = Matchers::parse(matchers, &call.tenants)?;
    let sets = call.engine.label_sets(&matchers.selection(range), names).await?;
    let typed = sets.into_iter().map(|set| (TypeId::of(&set.measure), set));
    Ok(typed.filter(|(id, _)| matchers.type_id.is_some() || matchers.admits(id)).collect())
}

fn all_pairs((id, set): &(TypeId, LabelSet)) -> Vec<LabelPair> {
    let of_type = Vec::from_iter(id.labels());
    let of_type = of_type.iter().map(|(name, value)| (*name, value.as_str()));
    let of_samples = set.sample_labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let own = set.origin.pairs().chain(of_samples).map(|(name, value)| (their_name(name), value));
    pairs(own.chain(of_type).chain([("__service_name__", set.origin.service.as_str())]))
}

pub async fn profile_types(call: Call, asked: request::ProfileTypes) -> Reply<reply::ProfileTypes> {
    let sets = matching(&call, &[], window(asked.start, asked.end)?, &[]).await?;
    let ids: BTreeSet<TypeId> = sets.into_iter().map(|(id, _)| id).collect();
    let describe = |id: TypeId| {
        let (id, [name, sample_type, sample_unit, period_type, period_unit]) =
            (id.to_string(), id.0);
        reply::ProfileType { id, name, sample_type, sample_unit, period_type, period_unit }
    };
    Ok(reply::ProfileTypes { profile_types: ids.into_iter().map(describe).collect() })
}

pub async fn names(call: Call, asked: request::LabelNames) -> Reply<reply::Names> {
    let mut names = BTreeSet::new();
    for set in matching(&call, &asked.matchers, window(asked.start, asked.end)?, &[]).await? {
        names.extend(all_pairs(&set).into_iter().map(|pair| pair.name));
        names.extend(set.1.sample_label_names.iter().map(|name| their_name(name).to_owned()));
    }
    let needs_no_quotes = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    // Drilldown would draw a chart for each span.
    names.retain(|name| ![SPAN_ID, TRACE_ID].contains(&name.as_str()));
    names.retain(|name| call.takes_any_name || needs_no_quotes(name));
    Ok(reply::Names { names: names.into_iter().collect() })
}

pub async fn values(call: Call, asked: request::LabelValues) -> Reply<reply::Names> {
    if asked.name.is_empty() {
        return Err(invalid("name the label whose values are wanted").into());
    }
    let (range, names) = (window(asked.start, asked.end)?, [asked.name]);
    let sets = matching(&call, &asked.matchers, range, &names).await?;
    let wanted = sets.iter().flat_map(all_pairs).filter(|pair| pair.name == names[0]);
    let values: BTreeSet<String> = wanted.map(|pair| pair.value).collect();
    Ok(reply::Names { names: values.into_iter().collect() })
}

pub async fn sets(call: Call, asked: request::Series) -> Reply<reply::LabelSets> {
    let names = &asked.label_names;
    let sets = matching(&call, &asked.matchers, window(asked.start, asked.end)?, names).await?;
    let wanted = |set| {
        let mut pairs = all_pairs(set);
        pairs.retain(|pair| names.is_empty() || names.contains(&pair.name));
        pairs
    };
    let sets: BTreeSet<Vec<LabelPair>> =
        sets.iter().map(wanted).filter(|set| !set.is_empty()).collect();
    Ok(reply::LabelSets {
        labels_set: sets.into_iter().map(|labels| reply::LabelSet { labels }).collect(),
    })
}

pub async fn stats(call: Call, _: Empty) -> Reply<reply::ProfileStats> {
    let status = call.engine.status().await?;
    Ok(reply::ProfileStats {
        data_ingested: status.profiles > 0,
        oldest_profile_time: status.oldest.map_or(0, UnixNanos::millis),
        newest_profile_time: status.newest.map_or(0, UnixNanos::millis),
    })
}
