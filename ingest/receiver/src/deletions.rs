//! The route that deletes profiles, or shows which it would delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use flamelake_http::{ApiError, Params, read_json};
use flamelake_ingester::{BlockDeletion, Chosen, Deletion};
use flamelake_model::labels::PROFILE_ID;
use flamelake_model::selector::Matcher;
use flamelake_model::{ProfileId, Selector, TimeRange, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Control;
use crate::control::failure;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct DeleteRequest {
    /// The profiles with these ids, as import prints them
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// The profiles that match, such as {service="api", user="ann"}. One matching sample is enough
    #[arg(long, value_name = "SELECTOR")]
    pub select: Option<String>,
    /// Only those that start at this time or later: 1h (ago), a date, RFC 3339 or Unix time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// Only those that start before this time; for a selector, by default now
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
    /// Only show what would be deleted
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeleteReport {
    /// False after a dry run.
    pub deleted: bool,
    /// The request, with its times resolved. Send these to delete just what a dry run showed.
    pub select: String,
    pub from: Option<UnixNanos>,
    pub to: Option<UnixNanos>,
    /// Failed scrapes included.
    pub profiles: u64,
    pub groups: Vec<DeletedGroup>,
    /// Of profiles that have expired.
    #[serde(default)]
    #[schema(required)]
    pub history: Vec<DeletedHistory>,
}

/// One service's history has only sums, so a sum goes only if all that is in it is chosen.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeletedHistory {
    pub service: String,
    /// In how many hours sums go.
    pub hours: u64,
    /// In how many hours some of what is chosen stays, in a sum with other profiles.
    pub mixed_hours: u64,
}

/// The profiles of one service that came the same way.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DeletedGroup {
    pub service: String,
    /// `scrape`, `push`, `import` or `capture`.
    pub source: String,
    pub profiles: u64,
    /// Those that a pin holds. They go too.
    pub pinned: u64,
    pub oldest: UnixNanos,
    pub newest: UnixNanos,
}

impl DeleteRequest {
    /// No IO, no clock.
    fn plan(&self, now: UnixNanos) -> Result<Deletion, ApiError> {
        let text = self.select.as_deref().unwrap_or_default();
        let mut selector: Selector = text.parse().map_err(ApiError::invalid)?;
        if !self.ids.is_empty() {
            let ids = self.ids.iter().map(|id| whole_id(id)).collect::<Result<Vec<_>, _>>()?;
            selector.matchers.push(Matcher::any_of(PROFILE_ID, &ids).map_err(ApiError::invalid)?);
        }
        if selector.matchers.is_empty() {
            return Err(ApiError::invalid(
                r#"say what to delete, by ids or by a selector; {service=~".+"} is every service"#,
            ));
        }
        let time = |text: &Option<String>| {
            let parsed = text.as_deref().map(|text| UnixNanos::parse(text, now)).transpose();
            parsed.map_err(ApiError::invalid)
        };
        // Or what arrives after a person has seen the list would go with it.
        let names_ids = selector.matchers.iter().any(|matcher| matcher.name == PROFILE_ID);
        let to = time(&self.to)?.or((!names_ids).then_some(now));
        let range = TimeRange::between(time(&self.from)?, to).map_err(ApiError::invalid)?;
        Ok(Deletion { selector, range })
    }
}

fn whole_id(text: &str) -> Result<String, ApiError> {
    let id = text.parse::<ProfileId>().ok().map(|id| id.to_string());
    id.filter(|id| id.eq_ignore_ascii_case(text)).ok_or_else(|| {
        ApiError::invalid(format!("{text:?} is no profile's id, which has 32 hexadecimal digits"))
    })
}

fn report(
    Deletion { selector, range }: &Deletion,
    Chosen { blocks, history }: &Chosen,
    deleted: bool,
) -> DeleteReport {
    let mut groups: BTreeMap<(&str, &str), DeletedGroup> = BTreeMap::new();
    for BlockDeletion { is_pinned, profiles, .. } in blocks {
        for header in profiles {
            let (service, source) = (&header.origin.service, header.source.as_str());
            let group = groups.entry((service, source)).or_insert_with(|| DeletedGroup {
                service: service.clone(),
                source: source.to_owned(),
                profiles: 0,
                pinned: 0,
                oldest: header.time,
                newest: header.time,
            });
            group.profiles += 1;
            group.pinned += u64::from(*is_pinned);
            group.oldest = group.oldest.min(header.time);
            group.newest = group.newest.max(header.time);
        }
    }
    DeleteReport {
        deleted,
        select: selector.to_string(),
        from: Some(range.start()).filter(|from| *from != UnixNanos::MIN),
        to: Some(range.end()).filter(|to| *to != UnixNanos::MAX),
        profiles: groups.values().map(|group| group.profiles).sum(),
        groups: groups.into_values().collect(),
        history: Vec::from_iter(history.iter().map(|(service, own)| DeletedHistory {
            service: service.clone(),
            hours: own.going.len() as u64,
            mixed_hours: own.staying.len() as u64,
        })),
    }
}

/// Delete profiles
///
/// Each goes whole, with all its types and its imported file. The files that held it are gone when
/// the reply comes. A failed request can be sent again.
#[utoipa::path(
    post, path = "/api/v1/delete", tag = "deleting", request_body = DeleteRequest,
    responses((status = OK, description = "What has gone, or would go", body = DeleteReport), ApiError),
)]
pub async fn delete_profiles(
    State(control): State<Arc<Control>>,
    params: Params,
    body: Body,
) -> Result<Json<DeleteReport>, ApiError> {
    // `?dry_run=true`, if it were ignored, would delete.
    params.refuse_any()?;
    let request: DeleteRequest = read_json(body).await?;
    let (deletion, ingester) = (request.plan(control.now())?, control.ingester().await?);
    if request.dry_run {
        let to_delete = ingester.find_deletions(&deletion).await.map_err(failure)?;
        return Ok(Json(report(&deletion, &to_delete, false)));
    }
    // A task of its own, so that a client that leaves does not stop it half-way.
    let deleting = tokio::spawn(async move {
        let done = report(&deletion, &ingester.delete(&deletion).await.map_err(failure)?, true);
        // Without the selector, which may hold the very data that was to go.
        tracing::info!(profiles = done.profiles, "deleted by request");
        Ok(Json(done))
    });
    deleting.await.map_err(ApiError::internal)?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(json: &str) -> String {
        let request: DeleteRequest = serde_json::from_str(json).unwrap();
        match request.plan(UnixNanos::from_seconds(7200)) {
            Ok(deletion) => {
                let DeleteReport { select, from, to, .. } =
                    report(&deletion, &Chosen::default(), false);
                format!(
                    "{select} {:?} {:?}",
                    from.map(UnixNanos::seconds),
                    to.map(UnixNanos::seconds)
                )
            }
            Err(error) => error.message,
        }
    }

    #[test]
    fn a_selector_ends_now_and_an_id_has_no_window() {
        assert_eq!(plan(r#"{"select": "a=b", "from": "1h"}"#), r#"{a="b"} Some(3600) Some(7200)"#);
        let id = "0123456789abcdef0123456789abcdef";
        let by_id = plan(&format!(r#"{{"ids": ["{}"]}}"#, id.to_uppercase()));
        assert_eq!(by_id, format!(r#"{{__profile_id__=~"{id}"}} None None"#));
    }

    #[test]
    fn a_request_that_names_nothing_deletes_nothing() {
        for json in ["{}", r#"{"select": "{}"}"#, r#"{"select": " ", "from": "1h"}"#] {
            assert!(plan(json).contains("say what to delete"), "{json}");
        }
        assert!(plan(r#"{"ids": ["abc"]}"#).contains("32 hexadecimal digits"));
    }
}
