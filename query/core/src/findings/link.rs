//! The UI's page that shows a finding. No IO.

use flamelake_analysis::{Finding, Study};
use flamelake_api::Inquiry;
use flamelake_api::query::Per;
use flamelake_model::labels::{CLUSTER, INSTANCE, SERVICE};
use flamelake_model::selector::Matcher;
use url::form_urlencoded::Serializer;

pub fn to_proof(inquiry: &Inquiry, study: &Study, finding: &Finding) -> String {
    let Some(proof) = &finding.proof else { return String::new() };
    let selections = [inquiry.base.as_ref().unwrap_or(&inquiry.selection), &inquiry.selection];
    let sides = [0, 1].map(|side| {
        let mut matchers = selections[side].selector.matchers.clone();
        if let Some(one) = proof.instances[side].map(|at| &study.instances[at as usize]) {
            let own = [(CLUSTER, &one.cluster), (SERVICE, &one.service), (INSTANCE, &one.name)];
            matchers.retain(|matcher| own.iter().all(|(name, _)| matcher.name != *name));
            matchers.extend(
                own.iter()
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(name, value)| Matcher::equal(name, value)),
            );
        }
        matchers
    });
    let named = sides.each_ref().map(|side| {
        side.iter().filter(|matcher| matcher.name == SERVICE).find_map(Matcher::only_value)
    });
    let service = named[0].filter(|_| named[0] == named[1]);

    // The UI counts in milliseconds.
    let windows = proof.windows.map(|window| {
        [window.start().millis(), window.end().millis().max(window.start().millis() + 1)]
    });
    let (from, to) = (windows[0][0].min(windows[1][0]), windows[0][1].max(windows[1][1]));
    let mut query = Serializer::new(String::new());
    query.extend_pairs([("service", service.unwrap_or("*")), ("type", &finding.type_name)]);
    query.extend_pairs([("from", from.to_string()), ("to", to.to_string())]);
    for ((prefix, matchers), [start, end]) in ["base_", ""].into_iter().zip(&sides).zip(windows) {
        query.extend_pairs([
            (format!("{prefix}start"), start.to_string()),
            (format!("{prefix}end"), end.to_string()),
        ]);
        let filters =
            matchers.iter().filter(|matcher| service.is_none() || matcher.name != SERVICE);
        query.extend_pairs(filters.map(|matcher| (format!("{prefix}filter"), matcher.to_string())));
    }
    query.append_pair("per", if inquiry.per == Per::Instance { "instance" } else { "total" });
    query.extend_pairs(inquiry.selection.as_of.map(|as_of| ("as_of", as_of.to_string())));
    query.extend_pairs(finding.function.as_deref().map(|name| ("show", name)));
    let focus =
        inquiry.filter.focus.iter().map(|pattern| pattern.text()).chain(proof.focus.as_deref());
    query.extend_pairs(focus.map(|text| ("focus", text)));
    query.extend_pairs(inquiry.filter.ignore.iter().map(|pattern| ("ignore", pattern.text())));
    format!("compare?{}", query.finish())
}
