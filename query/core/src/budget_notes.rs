//! Tells a person where the budget does not hold what was asked for.

use flamelake_model::UnixNanos;
use flamelake_model::measure::BYTES;
use flamelake_model::time::format_seconds;
use flamelake_render::units;
use flamelake_store::catalog::{Listing, State};

pub fn retention_cut_note(catalog: &State, now: UnixNanos) -> Option<String> {
    Some(format!(
        "The budget has cut the retention of {} short: the samples of scheduled and pushed profiles \
         up to {} are deleted. To keep more, raise the budget.",
        format_seconds(catalog.settings().retention_seconds),
        units::time(catalog.retention_cut_at(now)?),
    ))
}

pub fn budget_warnings(catalog: &Listing, now: UnixNanos) -> Vec<String> {
    let (budget, mut warnings) =
        (catalog.budget(), Vec::from_iter(retention_cut_note(catalog, now)));
    if budget.is_overdrawn() {
        warnings.push(format!(
            "Imports, captures and pins take {}, which is more than their share of the budget of \
             {}. They are never deleted, so the store may outgrow it. Delete some, or raise it.",
            units::amount(budget.kept_bytes as f64, BYTES),
            units::amount(catalog.settings().budget_bytes as f64, BYTES),
        ));
    }
    warnings
}
