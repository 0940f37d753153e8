//! A finding as it is kept and told. No IO.

use flamelake_analysis::{Finding, Scope};
use flamelake_model::labels::BUILD_ID;
use flamelake_model::watch::{Deploy, FindingKind, Growth, Subject, Symptom};
use flamelake_render::table::printable;
use flamelake_render::units::{self, counted};

use crate::asking::Side;

const MAX_FUNCTIONS: usize = 5;
pub(crate) const MAX_INSTANCES: usize = 10;
const MAX_NAME_CHARS: usize = 200;
const BUILD_ID_CHARS: usize = 12;
/// The blame for one cause may fall this many calls apart from one look to the next.
const NEAR_CALLS: usize = 4;

/// Between backticks.
pub(crate) fn code(name: &str) -> String {
    let mut shown: String =
        printable(name).replace('`', "'").chars().take(MAX_NAME_CHARS).collect();
    if name.chars().count() > MAX_NAME_CHARS {
        shown.push('…');
    }
    format!("`{shown}`")
}

fn amount(value: f64, unit: &str) -> String {
    match unit.strip_suffix("/h") {
        Some(unit) => format!("{} an hour", units::rate(value, unit)),
        None => units::rate(value, unit),
    }
}

/// Such as `0.800 cores more (0.600 to 1.000)`.
pub(crate) fn growth(Growth { change, low, high, unit, .. }: &Growth) -> String {
    let (word, ends) =
        if *change < 0.0 { ("less", [-high, -low]) } else { ("more", [*low, *high]) };
    let plain_unit = unit.trim_end_matches("/h");
    let [low, high] =
        ends.map(|end| units::rate(end, plain_unit).trim_end_matches(" cores").to_owned());
    format!("{} {word} ({low} to {high})", amount(change.abs(), unit))
}

/// Such as ``, in `a` and 2 other functions``. Empty if none is blamed.
pub(crate) fn place(blamed: &[&Finding]) -> String {
    let names = functions(blamed);
    match &names[..] {
        [] => String::new(),
        [only] => format!(", in {}", code(only)),
        [first, second] => format!(", in {} and {}", code(first), code(second)),
        [first, others @ ..] => {
            format!(", in {} and {}", code(first), counted(others.len() as u64, "other function"))
        }
    }
}

fn functions(blamed: &[&Finding]) -> Vec<String> {
    let mut names = Vec::new();
    for name in blamed.iter().filter_map(|one| one.function.as_ref()) {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    names
}

/// Such as `api 1.5`.
pub(crate) fn release(Deploy { subject, label, release, .. }: &Deploy) -> String {
    let name = match label.as_str() {
        BUILD_ID => format!("build {}", String::from_iter(release.chars().take(BUILD_ID_CHARS))),
        _ => release.clone(),
    };
    Subject { service: format!("{} {name}", subject.service), ..subject.clone() }.title()
}

/// `step` is a share of what an instance cost before.
pub(crate) fn even_step(step: f64) -> String {
    let percent = (step * 100.0).round();
    format!(
        "an instance costs {percent}% more than just before: all its work got slower, or it has more"
    )
}

/// `blamed` has the largest first, and is not empty. `start` is the summary up to the amount.
pub(crate) fn symptom(
    kind: FindingKind,
    subject: &Subject,
    start: &str,
    blamed: &[&Finding],
    size: Growth,
    [before, after]: [&Side; 2],
) -> Symptom {
    let first = blamed[0];
    let at =
        first.stack.iter().rposition(|name| Some(name) == first.function.as_ref()).unwrap_or(0);
    let near = first.stack.iter().take(at + NEAR_CALLS + 1).skip(at.saturating_sub(NEAR_CALLS));
    let mut instances = Vec::from_iter(blamed.iter().filter_map(|one| one.instance.clone()));
    instances.sort();
    instances.dedup();
    instances.truncate(MAX_INSTANCES);
    Symptom {
        kind,
        subject: subject.clone(),
        summary: format!("{start} {}{}", growth(&size), place(blamed)),
        type_name: first.type_name.clone(),
        functions: functions(blamed).into_iter().take(MAX_FUNCTIONS).collect(),
        is_self: first.scope == Scope::Own,
        function_share: first.share,
        stack: near.cloned().collect(),
        instances,
        growth: size,
        began: after.window.start(),
        before: before.evidence(),
        after: after.evidence(),
        link: first.link.clone(),
    }
}

/// Of one function.
pub(crate) fn growth_of(Finding { size, change_unit, share, .. }: &Finding) -> Growth {
    Growth {
        change: size.change,
        low: size.low,
        high: size.high,
        unit: change_unit.clone(),
        share: *share,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::change;

    #[test]
    fn a_change_reads_as_a_sentence() {
        let [more, less] = [change("check`Fraud\n", 0.8, 0.2), change("b", -0.8, 0.2)];
        assert_eq!(growth(&growth_of(&more)), "0.800 cores more (0.600 to 1.000)");
        assert_eq!(growth(&growth_of(&less)), "0.800 cores less (0.600 to 1.000)");
        assert_eq!(
            place(&[&more, &less, &less]),
            format!(", in `check'Fraud{}` and `b`", printable("\n"))
        );
        let leak = Growth {
            change: 2048.0,
            low: 1024.0,
            high: 3072.0,
            unit: "bytes/h".into(),
            share: 0.1,
        };
        assert_eq!(growth(&leak), "2.00 KiB an hour more (1.00 KiB to 3.00 KiB)");
    }
}
