//! What a destination is still to be told. No IO.

use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_model::time::DAY;
use flamelake_model::watch::{Delivery, KeptFinding, Notice, Watch};

/// Another watcher's reminder may cross the news of a resolution, so that is repeated for a while too.
const RESOLVED_REMINDERS: Duration = Duration::from_secs(15 * 60);

pub(super) fn delivery(watch: &Watch, id: &str, destination: &str) -> Delivery {
    watch.deliveries.get(id).and_then(|all| all.get(destination)).cloned().unwrap_or_default()
}

pub(super) fn notice(watch: &Watch, id: &str, destination: &str, now: UnixNanos) -> Option<Notice> {
    let kept = watch.findings.get(id)?;
    match delivery(watch, id, destination).sent {
        // What came and went during an outage is told too, but a new destination gets no old news.
        None if !kept.muted && kept.resolved.is_none_or(|time| now < time + DAY) => {
            Some(Notice::Opened)
        }
        Some(Notice::Opened) if kept.resolved.is_some() => Some(Notice::Resolved),
        // It came back while it was muted, and is muted no longer.
        Some(Notice::Resolved) if !kept.muted && kept.resolved.is_none() => Some(Notice::Opened),
        _ => None,
    }
}

pub(super) fn reminders<'a>(
    watch: &'a Watch,
    destination: &'a str,
    now: UnixNanos,
) -> impl Iterator<Item = &'a KeptFinding> {
    watch.findings.values().map(|kept| &**kept).filter(move |kept| {
        delivery(watch, &kept.id, destination).sent.is_some()
            && kept.resolved.is_none_or(|time| now < time + RESOLVED_REMINDERS)
    })
}

#[cfg(test)]
mod tests {
    use Notice::{Opened, Resolved};
    use flamelake_model::watch::{FindingKind, WatchChange};

    use super::*;
    use crate::testing::{kept, minute, symptom};

    #[test]
    fn each_end_of_a_finding_is_owed_once() {
        let owed = |sent, resolved: Option<i64>, muted| {
            let finding = KeptFinding {
                resolved: resolved.map(minute),
                muted,
                ..kept(symptom(FindingKind::Leak, "f", 0))
            };
            let mut watch = Watch::default();
            watch.apply(WatchChange {
                findings: vec![finding.into()],
                deliveries: vec![("id".into(), "there".into(), Delivery { sent, claim: None })],
                ..WatchChange::default()
            });
            notice(&watch, "id", "there", minute(5000))
        };
        assert_eq!(
            [owed(None, None, false), owed(Some(Opened), None, false)],
            [Some(Opened), None]
        );
        assert_eq!(
            [owed(Some(Opened), Some(0), true), owed(Some(Resolved), Some(0), false)],
            [Some(Resolved), None]
        );
        assert_eq!(
            [owed(None, Some(4900), false), owed(None, Some(0), false)],
            [Some(Opened), None]
        );
        assert_eq!([owed(None, None, true), owed(Some(Resolved), None, true)], [None, None]);
    }
}
