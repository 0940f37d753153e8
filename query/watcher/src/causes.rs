//! Whether two sightings have one cause. No IO.

use flamelake_analysis::names::lasting;
use flamelake_model::watch::{FindingKind, KeptFinding, Symptom};

use crate::Pace;

/// Steps within this many rounds are one event.
const TOGETHER: u32 = 15;
/// A regression of this many times the size is another one, even in a muted function.
const MUCH_LARGER: f64 = 2.0;

/// The blame may fall on a caller at one look, and on its callee at the next.
pub(crate) fn is_same_code(a: &Symptom, b: &Symptom) -> bool {
    let blames = |one: &Symptom, other: &Symptom| {
        let Some(name) = one.functions.first().map(|name| lasting(name)) else {
            return other.functions.is_empty();
        };
        other.functions.iter().chain(&other.stack).any(|own| lasting(own) == name)
    };
    blames(a, b) || blames(b, a)
}

fn is_step(kind: FindingKind) -> bool {
    matches!(kind, FindingKind::Deploy | FindingKind::Onset)
}

/// Whether `new` tells nothing that `kept` does not.
pub(crate) fn covers(kept: &KeptFinding, new: &Symptom, pace: Pace) -> bool {
    let old = &kept.symptom;
    let kinds = [old.kind, new.kind];
    let leaks = kinds.iter().filter(|kind| **kind == FindingKind::Leak).count();
    if old.subject != new.subject || leaks == 1 {
        return false;
    }
    let apart = old.began.since(new.began).max(new.began.since(old.began));
    let are_two_deploys = kinds == [FindingKind::Deploy; 2] && !apart.is_zero();
    if is_step(old.kind) && is_step(new.kind) && !are_two_deploys && apart <= pace.rounds(TOGETHER)
    {
        return true;
    }
    if !is_same_code(old, new) {
        return false;
    }
    // A look reaches back, and may still see what is over.
    let shown_since =
        if is_step(new.kind) || new.kind == FindingKind::Creep { new.began } else { new.after.to };
    if !kept.muted && kept.resolved.is_some_and(|resolved| resolved < shown_since) {
        return false;
    }
    if leaks == 2 || kinds.contains(&FindingKind::Outlier) {
        return true;
    }
    // What began before the baseline is in the baseline too, so the new one comes on top of it.
    let is_on_top =
        old.began + pace.rounds(TOGETHER) < new.before.from && kinds != [FindingKind::Creep; 2];
    new.growth.share < MUCH_LARGER * old.growth.share && (kept.muted || !is_on_top)
}

#[cfg(test)]
mod tests {
    use FindingKind::{Creep, Deploy, Leak, Onset, Outlier};

    use super::*;
    use crate::testing::{PACE, kept, minute, symptom};

    #[test]
    fn one_cause_is_one_finding_whichever_look_sees_it() {
        let deploy = kept(symptom(Deploy, "check", 1000));
        let is_covered =
            |kind, function, began| covers(&deploy, &symptom(kind, function, began), PACE);
        assert!(
            is_covered(Onset, "collect_garbage", 1005)
                && is_covered(Onset, "callee_of_check", 1040)
        );
        assert!(is_covered(Outlier, "check", 5000) && is_covered(Deploy, "check", 1030));
        assert!(!is_covered(Leak, "check", 1000) && !is_covered(Deploy, "other", 1005));
        assert!(!is_covered(Deploy, "check", 5000), "it has got worse again");

        let mut creep = symptom(Creep, "check", 900);
        assert!(covers(&deploy, &creep, PACE));
        creep.growth.share *= 3.0;
        assert!(!covers(&deploy, &creep, PACE));
    }

    #[test]
    fn what_comes_back_is_new_unless_it_is_muted() {
        let over =
            KeptFinding { resolved: Some(minute(1100)), ..kept(symptom(Onset, "check", 1000)) };
        let again = symptom(Onset, "check", 3000);
        assert!(covers(&over, &over.symptom, PACE) && !covers(&over, &again, PACE));
        assert!(covers(&KeptFinding { muted: true, ..over }, &again, PACE));
    }
}
