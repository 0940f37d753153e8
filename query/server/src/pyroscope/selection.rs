//! From Pyroscope's types, selectors and windows to ours, and labels back. No IO.

use flamelake_api::QueryError;
use flamelake_api::params::MAX_PATTERNS;
use flamelake_api::query::{Pattern, Selection, StackFilter};
use flamelake_formats::pyroscope::request::StackSelector;
use flamelake_formats::pyroscope::{LabelPair, SERVICE_NAME, TypeId};
use flamelake_model::labels::{OWN_TENANT, PROFILE_ID, SERVICE, TENANT};
use flamelake_model::selector::Matcher;
use flamelake_model::{Selector, TimeRange, UnixNanos};

pub fn invalid(message: impl ToString) -> QueryError {
    QueryError::Invalid(message.to_string())
}

/// Milliseconds, of which both count. An end that is zero is open.
pub fn window(start: i64, end: i64) -> Result<TimeRange, QueryError> {
    let at = |millis: i64, more| {
        (millis != 0).then(|| UnixNanos::from_millis(millis.saturating_add(more)))
    };
    Ok(TimeRange::between(at(start, 0), at(end, 1))?)
}

pub fn our_name(label: &str) -> &str {
    if [SERVICE_NAME, "__service_name__"].contains(&label) { SERVICE } else { label }
}

/// Sorted by name, without the empty ones.
pub fn pairs<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<LabelPair> {
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let pair = |(name, value): (&str, &str)| LabelPair { name: name.into(), value: value.into() };
    let mut pairs: Vec<LabelPair> = labels.map(pair).collect();
    pairs.sort();
    pairs.dedup();
    pairs
}

pub fn their_name(label: &str) -> &str {
    if label == SERVICE { SERVICE_NAME } else { label }
}

/// Selectors, split into what they say of the type and what they say of the rest.
#[derive(Default)]
pub struct Matchers {
    pub type_id: Option<TypeId>,
    on_type: Vec<Matcher>,
    others: Vec<Matcher>,
}

impl Matchers {
    /// Each text may start with a type ID.
    pub fn parse(texts: &[String], tenants: &[String]) -> Result<Self, QueryError> {
        let mut all = Self::default();
        for text in texts {
            let (id, selector) = text.split_at(text.find('{').unwrap_or(text.len()));
            let selector: Selector = match id.trim() {
                "" => selector.parse()?,
                id if id.contains('=') => text.parse()?,
                id => {
                    all.type_id = Some(id.parse().map_err(invalid)?);
                    selector.parse()?
                }
            };
            selector.matchers.into_iter().for_each(|matcher| all.add(matcher));
        }
        all.within(tenants)
    }

    fn within(mut self, tenants: &[String]) -> Result<Self, QueryError> {
        // With no header, the selector may choose the tenants itself.
        let is_chosen = tenants == [""] && self.others.iter().any(|one| one.name == TENANT);
        match tenants {
            _ if is_chosen => {}
            [only] => self.others.push(Matcher::equal(OWN_TENANT, only)),
            several => self.others.push(Matcher::any_of(OWN_TENANT, several)?),
        }
        Ok(self)
    }

    fn add(&mut self, mut matcher: Matcher) {
        // By what it means, since one of our types has several IDs.
        let named = matcher.only_value().filter(|_| matcher.name == "__profile_type__");
        if let Some(id) = named.and_then(|id| id.parse().ok()).filter(|_| self.type_id.is_none()) {
            self.type_id = Some(id);
        } else if TypeId::LABELS.contains(&matcher.name.as_str()) {
            self.on_type.push(matcher);
        } else {
            matcher.name = our_name(&matcher.name).to_owned();
            self.others.push(matcher);
        }
    }

    pub fn of_type(id: &str, selector: &str, tenants: &[String]) -> Result<Self, QueryError> {
        let mut all = Self { type_id: Some(id.parse().map_err(invalid)?), ..Self::default() };
        selector.parse::<Selector>()?.matchers.into_iter().for_each(|matcher| all.add(matcher));
        all.within(tenants)
    }

    pub fn admits(&self, id: &TypeId) -> bool {
        let holds = |(name, value): (&str, String)| {
            self.on_type.iter().all(|matcher| matcher.name != name || matcher.matches(&value))
        };
        id.labels().all(holds)
    }

    /// `digits` is how many hexadecimal ones an id has. Without ids, nothing is left out.
    pub fn keep_ids(
        &mut self,
        label: &str,
        ids: &[String],
        digits: usize,
    ) -> Result<(), QueryError> {
        let ids: Vec<String> = ids.iter().map(|id| id.replace('-', "").to_lowercase()).collect();
        let is_id = |id: &&String| id.len() == digits && id.bytes().all(|b| b.is_ascii_hexdigit());
        if let Some(bad) = ids.iter().find(|id| !is_id(id)) {
            let what = label.trim_matches('_').replace('_', " ");
            return Err(invalid(format!(
                "{bad:?} is no {what}, which is {digits} hexadecimal digits"
            )));
        }
        if !ids.is_empty() {
            self.others.push(Matcher::any_of(label, &ids)?);
        }
        Ok(())
    }

    /// Without a type, it is of every type, and [`Self::admits`] is left to the caller.
    pub fn selection(&self, range: TimeRange) -> Selection {
        let mut matchers = self.others.clone();
        if let Some(id) = &self.type_id {
            matchers.push(Matcher::equal("__unit__", &id.unit()));
            // No profile is without an id.
            matchers.extend((!self.admits(id)).then(|| Matcher::equal(PROFILE_ID, "")));
        }
        let type_name = self.type_id.as_ref().map(TypeId::type_name);
        Selection { type_name, selector: Selector { matchers }, range, hints: false, as_of: None }
    }
}

pub fn stacks(selector: Option<&StackSelector>) -> Result<StackFilter, QueryError> {
    let sites = selector.into_iter().flat_map(|selector| &selector.call_site);
    let prefix = sites.map(|site| site.name.clone()).collect();
    let Some(frames) = selector.and_then(|selector| selector.frame_filter.as_ref()) else {
        return Ok(StackFilter { prefix, ..StackFilter::default() });
    };
    let patterns = |names: &[String], expressions: &[String]| {
        if names.len() + expressions.len() > MAX_PATTERNS {
            return Err(QueryError::TooLarge(format!(
                "a filter takes at most {MAX_PATTERNS} patterns"
            )));
        }
        let names = names.iter().map(|name| Pattern::exactly(name));
        Ok(names.chain(expressions.iter().map(|text| Pattern::new(text))).collect())
    };
    Ok(StackFilter {
        focus: patterns(&frames.include_function_names, &frames.include_function_name_regexes)?,
        ignore: patterns(&frames.exclude_function_names, &frames.exclude_function_name_regexes)?,
        prefix,
    })
}
