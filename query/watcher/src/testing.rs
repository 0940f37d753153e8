//! Values for the unit tests.

use std::time::Duration;

use flamelake_analysis::{Estimate, Finding, Scope};
use flamelake_model::UnixNanos;
use flamelake_model::watch::{FindingKind, KeptFinding, Subject, Symptom};

use crate::asking::Side;
use crate::pace::between;
use crate::{Pace, words};

pub const PACE: Pace = Pace(Duration::from_secs(60));

pub fn minute(count: i64) -> UnixNanos {
    UnixNanos::from_seconds(1_800_000_000 + 60 * count)
}

pub fn change(function: &str, change: f64, margin: f64) -> Finding {
    Finding {
        function: Some(function.to_owned()),
        scope: Scope::Total,
        type_name: "cpu".to_owned(),
        service: None,
        instance: None,
        size: Estimate {
            change,
            low: change - margin,
            high: change + margin,
            base: 100.0,
            now: 100.0 + change,
        },
        unit: "cores".to_owned(),
        change_unit: "cores".to_owned(),
        share: change / 10.0,
        time: None,
        note: String::new(),
        stack: vec!["main".to_owned(), function.to_owned(), format!("callee_of_{function}")],
        link: "compare?a=b&c=d".to_owned(),
        proof: None,
    }
}

/// With the hour before `began` as its baseline, and the hour after it as its evidence.
pub fn symptom(kind: FindingKind, function: &str, began: i64) -> Symptom {
    let side = |from| Side {
        selector: Default::default(),
        window: between(minute(from), minute(from + 60)),
    };
    let (finding, subject) =
        (change(function, 0.8, 0.2), Subject { service: "api".to_owned(), ..Subject::default() });
    words::symptom(
        kind,
        &subject,
        "api costs",
        &[&finding],
        words::growth_of(&finding),
        [&side(began - 60), &side(began)],
    )
}

pub fn kept(symptom: Symptom) -> KeptFinding {
    let seen = symptom.after.to;
    KeptFinding {
        id: "id".to_owned(),
        symptom,
        first_seen: seen,
        last_seen: seen,
        resolved: None,
        muted: false,
    }
}
