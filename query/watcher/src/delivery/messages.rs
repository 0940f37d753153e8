//! What each kind of destination is sent. No IO.

use std::fmt;

use flamelake_model::UnixNanos;
use flamelake_model::time::DAY;
use flamelake_model::watch::{KeptFinding, Notice};
use serde_json::{Value, json};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

const ALERTS_PATH: &str = "/api/v2/alerts";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Webhook,
    Slack,
    Alertmanager,
}

/// Its URL may be a secret, so it shows only the host.
#[derive(Clone, PartialEq, Eq)]
pub struct Destination {
    pub(super) format: Format,
    url: Url,
}

impl Destination {
    /// Alertmanager's URL may be that of its front page.
    pub fn new(format: Format, mut url: Url) -> Self {
        if format == Format::Alertmanager {
            let start = url.path().trim_end_matches('/').trim_end_matches(ALERTS_PATH).to_owned();
            url.set_path(&(start + ALERTS_PATH));
        }
        Self { format, url }
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// The same in every watcher, and after a password has changed.
    pub(super) fn key(&self) -> String {
        let Self { format, url } = self;
        let place = format!(
            "{format:?} {} {} {:?}",
            url.origin().ascii_serialization(),
            url.path(),
            url.query()
        );
        format!("{:016x}", xxh3_64(place.as_bytes()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

fn link(kept: &KeptFinding, public_url: &Url) -> String {
    let origin = public_url.origin().ascii_serialization();
    format!("{origin}{}/{}", public_url.path().trim_end_matches('/'), kept.symptom.link)
}

/// These three are all that Slack asks to have escaped. Without them no text can mention anyone.
fn slack_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Alertmanager tells alerts apart by their labels, so those never change.
pub(super) fn alert(kept: &KeptFinding, public_url: &Url, now: UnixNanos) -> Value {
    let (symptom, subject) = (&kept.symptom, &kept.symptom.subject);
    let labels = [
        ("alertname", "FlamelakeFinding"),
        ("finding", &kept.id),
        ("kind", symptom.kind.as_str()),
        ("service", &subject.service),
        ("cluster", &subject.cluster),
        ("tenant", &subject.tenant),
    ];
    // It ends by itself only if no watcher has spoken for a day.
    let ends = kept.resolved.unwrap_or(if kept.muted { now } else { now + DAY });
    json!({
        "labels": Value::from_iter(labels.into_iter().filter(|(_, value)| !value.is_empty())),
        "annotations": { "summary": symptom.summary, "function": symptom.functions.first().map_or("", String::as_str) },
        "startsAt": kept.first_seen,
        "endsAt": ends.max(kept.first_seen),
        "generatorURL": link(kept, public_url),
    })
}

impl Format {
    pub(super) fn message(
        self,
        kept: &KeptFinding,
        notice: Notice,
        public_url: &Url,
        now: UnixNanos,
    ) -> Value {
        let (event, heading) = match notice {
            Notice::Opened => ("opened", "Flamelake found"),
            Notice::Resolved => ("resolved", "Resolved"),
        };
        let url = link(kept, public_url);
        match self {
            Self::Webhook => json!({
                "id": format!("{}-{event}", kept.id),
                "event": event,
                "summary": kept.symptom.summary,
                "url": url,
                "finding": kept,
            }),
            Self::Slack => {
                let text = format!(
                    "*{heading}:* {}. <{}|See the flame graph>",
                    slack_text(&kept.symptom.summary),
                    slack_text(&url)
                );
                json!({ "text": text, "unfurl_links": false })
            }
            Self::Alertmanager => json!([alert(kept, public_url, now)]),
        }
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::watch::FindingKind;

    use super::*;
    use crate::testing::{kept, minute, symptom};

    #[test]
    fn a_name_stays_text_in_slack_and_a_link_has_no_password() {
        let finding = kept(symptom(FindingKind::Deploy, "<!channel>&", 0));
        let public_url = "https://user:secret@example.com/profiles/".parse().unwrap();
        assert_eq!(
            Format::Slack.message(&finding, Notice::Opened, &public_url, minute(0))["text"],
            "*Flamelake found:* api costs 0.800 cores more (0.600 to 1.000), in `&lt;!channel&gt;&amp;`. \
             <https://example.com/profiles/compare?a=b&amp;c=d|See the flame graph>"
        );
    }

    #[test]
    fn one_alertmanager_is_one_destination_however_it_is_written() {
        let keys = ["http://a:9093", "http://u:p@a:9093/", "http://a:9093/api/v2/alerts"]
            .map(|text| Destination::new(Format::Alertmanager, text.parse().unwrap()).key());
        assert!(keys.iter().all(|key| *key == keys[0]));
    }
}
