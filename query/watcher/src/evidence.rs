//! Which findings have their evidence pinned. No IO.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::UnixNanos;
use flamelake_model::pin::Pin;
use flamelake_model::time::DAY;
use flamelake_model::watch::{Evidence, KeptFinding};
use flamelake_store::block::{BlockId, Keep};
use flamelake_store::catalog::Listing;

/// Evidence takes at most one part in this many of the store's budget.
const BUDGET_PARTS: u64 = 20;
const BYTES_WITHOUT_BUDGET: u64 = 512 << 20;
const KEPT_AFTER_RESOLUTION: Duration = DAY.saturating_mul(7);

fn pins_of(kept: &KeptFinding) -> [Pin; 2] {
    let pin = |id: &String, Evidence { select, from, to }: &Evidence| Pin {
        id: id.clone(),
        note: kept.symptom.summary.clone(),
        select: select.clone(),
        from: *from,
        to: *to,
        created: kept.first_seen,
    };
    let [before, after] = &kept.pin_ids();
    [pin(before, &kept.symptom.before), pin(after, &kept.symptom.after)]
}

/// The pins to add or change, and the ids of those to delete. `listing` has all blocks.
pub(crate) fn plan(listing: &Listing, now: UnixNanos) -> (Vec<Pin>, Vec<String>) {
    let held_by = |pins: &mut dyn Iterator<Item = &Pin>| -> BTreeMap<BlockId, u64> {
        let blocks =
            pins.flat_map(|pin| listing.held_by(pin)).filter(|block| block.keep == Keep::Rolling);
        blocks.map(|block| (block.id, block.bytes())).collect()
    };
    let mut held = held_by(&mut listing.pins.values().filter(|pin| !pin.is_evidence()));
    let all_pinned: u64 = held_by(&mut listing.pins.values()).values().sum();
    let (budget, evidence_bytes) = (listing.budget(), all_pinned - held.values().sum::<u64>());
    let own_budget = match listing.settings().budget_bytes {
        0 => BYTES_WITHOUT_BUDGET,
        bytes => bytes / BUDGET_PARTS,
    };
    // What people keep comes first.
    let mut room = own_budget
        .min(budget.kept_limit().saturating_sub(budget.kept_bytes.saturating_sub(evidence_bytes)));

    let mut findings = Vec::from_iter(listing.watch.findings.values());
    findings.retain(|kept| kept.resolved.is_none_or(|time| now < time + KEPT_AFTER_RESOLUTION));
    findings.sort_by_key(|kept| (kept.resolved.is_some(), kept.muted, Reverse(kept.first_seen)));
    let mut wanted = BTreeMap::new();
    for pins in findings.into_iter().map(|kept| pins_of(kept)) {
        let blocks = held_by(&mut pins.iter());
        let more: u64 =
            blocks.iter().filter(|(id, _)| !held.contains_key(id)).map(|(_, bytes)| bytes).sum();
        if !blocks.is_empty() && more <= room {
            room -= more;
            held.extend(blocks);
            wanted.extend(pins.map(|pin| (pin.id.clone(), pin)));
        }
    }
    let spare =
        listing.pins.values().filter(|pin| pin.is_evidence() && !wanted.contains_key(&pin.id));
    let deleted = spare.map(|pin| pin.id.clone()).collect();
    (wanted.into_values().filter(|pin| listing.pins.get(&pin.id) != Some(pin)).collect(), deleted)
}
