//! How the byte budget is shared. No IO.
//!
//! Scheduled and pushed profiles, their rollups and their history are *rolling*: the oldest go when
//! there is no room. Imports, captures, symbols and pinned windows are *kept*: they never go, so they are
//! refused when they do not fit.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use flamelake_model::UnixNanos;
use flamelake_model::labels::SERVICE;
use flamelake_model::pin::Pin;
use flamelake_model::selector::Matcher;
use flamelake_model::settings::Settings;
use serde::{Deserialize, Serialize};

use super::{Commit, Listing, State};
use crate::block::{BlockMeta, Keep};
use crate::rollup::RollupMeta;

/// Rolling data leaves a tenth of the budget free, so that a full store can still take a capture.
const KEPT_RESERVE_DIVISOR: u64 = 10;
/// Nothing takes the last quarter from rolling data, so that a new profile is never deleted at once.
const ROLLING_FLOOR_DIVISOR: u64 = 4;
const SUGGESTED_DELETIONS: usize = 3;

/// What was asked for does not fit. The message says what to delete.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct NoRoom(String);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// Zero for no limit.
    whole_bytes: u64,
    live_bytes: u64,
    pub rolling_bytes: u64,
    pub kept_bytes: u64,
    /// Kept bytes that came over the bus when there was no room. They had been acknowledged, and
    /// nobody could be asked, so they go over the budget and take nothing from the rest.
    overdraft_bytes: u64,
}

impl Budget {
    pub fn new(settings: &Settings, rolling_bytes: u64, kept_bytes: u64) -> Self {
        let (whole_bytes, live_bytes) = (settings.budget_bytes, settings.live_budget_bytes());
        Self { whole_bytes, live_bytes, rolling_bytes, kept_bytes, overdraft_bytes: 0 }
    }

    fn rolling_floor(self) -> u64 {
        self.whole_bytes / ROLLING_FLOOR_DIVISOR
    }

    /// Past this, the oldest rolling data is deleted.
    pub fn rolling_limit(self) -> u64 {
        let kept = self.kept_bytes.saturating_sub(self.overdraft_bytes);
        let set_apart = kept.max(self.whole_bytes / KEPT_RESERVE_DIVISOR);
        self.live_bytes.saturating_sub(set_apart).max(self.rolling_floor())
    }

    /// The most that may be kept, however little else there is.
    pub fn kept_limit(self) -> u64 {
        self.live_bytes - self.rolling_floor()
    }

    /// How much more may be kept, with nothing deleted for it.
    pub fn room(self) -> u64 {
        let rolling = self.rolling_bytes.clamp(self.rolling_floor(), self.rolling_limit());
        self.live_bytes.saturating_sub(rolling).saturating_sub(self.kept_bytes)
    }

    /// Whether what is kept leaves rolling data less than it is due, so that the store outgrows its budget.
    pub fn is_overdrawn(self) -> bool {
        self.kept_bytes.saturating_add(self.rolling_limit()) > self.live_bytes
    }
}

/// The bytes of live files, by what ends their life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    /// Scheduled and pushed profiles, and the rollups that still have samples behind them.
    pub continuous: u64,
    pub history: u64,
    pub captures: u64,
    pub imports: u64,
}

impl Sizes {
    pub(super) fn of<'a>(
        blocks: impl Iterator<Item = &'a Arc<BlockMeta>>,
        rollups: &[Arc<RollupMeta>],
    ) -> Self {
        let mut sizes = Self::default();
        for block in blocks {
            *match block.keep {
                Keep::Rolling => &mut sizes.continuous,
                Keep::Import => &mut sizes.imports,
                Keep::Capture(_) => &mut sizes.captures,
            } += block.bytes();
        }
        for rollup in rollups {
            let is_history = rollup.live.is_empty();
            *(if is_history { &mut sizes.history } else { &mut sizes.continuous }) +=
                rollup.bytes();
        }
        sizes
    }

    pub fn all(self) -> u64 {
        self.continuous + self.history + self.captures + self.imports
    }
}

impl State {
    pub fn sizes(&self) -> Sizes {
        let mut sum = Sizes::of(self.blocks.values(), &self.rollups);
        for Sizes { continuous, history, captures, imports } in
            self.manifests.iter().map(|manifest| manifest.sizes)
        {
            sum.continuous += continuous;
            sum.history += history;
            sum.captures += captures;
            sum.imports += imports;
        }
        sum
    }

    /// While the budget keeps profiles for less than the retention: the newest one that it took.
    pub fn retention_cut_at(&self, now: UnixNanos) -> Option<UnixNanos> {
        self.evicted_until.filter(|until| *until >= now - self.settings().retention())
    }
}

/// The budget needs a listing of [what is pinned](super::Reach::pinned), and a refusal one of all
/// that is kept.
impl Listing {
    pub fn budget(&self) -> Budget {
        let (sizes, pinned) = (self.sizes(), self.pinned());
        let mut kept = sizes.captures + sizes.imports + self.symbols.bytes();
        for block in self.blocks() {
            if block.keep == Keep::Rolling && pinned.contains(&block.id) {
                kept += block.bytes();
            }
        }
        let budget = Budget::new(&self.settings(), self.stored_bytes() - kept, kept);
        Budget { overdraft_bytes: self.overdraft_bytes, ..budget }
    }

    /// The overdraft once `commit` is applied.
    pub(super) fn overdraft_after(&self, commit: &Commit) -> u64 {
        if let Some(settings) = &commit.settings
            && settings.chosen.budget_bytes != self.settings.chosen.budget_bytes
        {
            return 0;
        }
        let kept_bytes = |block: &Arc<BlockMeta>| match block.keep {
            Keep::Rolling => 0,
            Keep::Import | Keep::Capture(_) => block.bytes(),
        };
        let added: u64 = commit.added.iter().map(kept_bytes).sum();
        let removed: u64 =
            commit.removed.iter().filter_map(|id| self.block(*id)).map(kept_bytes).sum();
        let came_over_bus = !commit.offsets.is_empty();
        if came_over_bus && added > removed && added - removed > self.budget().room() {
            return self.overdraft_bytes + added - removed;
        }
        self.overdraft_bytes.saturating_sub(removed.saturating_sub(added))
    }

    /// For an import or a capture. `what` starts the message.
    pub fn check_room(&self, what: &str, bytes: u64) -> Result<(), NoRoom> {
        let room = self.budget().room();
        if bytes <= room { Ok(()) } else { Err(self.no_room(what, bytes, room)) }
    }

    /// A pin moves bytes that are stored already, and takes those that its window is still to bring.
    pub fn check_room_for_pin(&self, pin: &Pin, now: UnixNanos) -> Result<(), NoRoom> {
        let (budget, pinned) = (self.budget(), self.pinned());
        let mut needed = self.bytes_to_come(pin, now);
        for block in self.held_by(pin) {
            if block.keep == Keep::Rolling && !pinned.contains(&block.id) {
                needed = needed.saturating_add(block.bytes());
            }
        }
        let mut room = budget.kept_limit().saturating_sub(budget.kept_bytes);
        for other in self.pins.values() {
            room = room.saturating_sub(self.bytes_to_come(other, now));
        }
        if needed <= room || budget.whole_bytes == 0 {
            return Ok(());
        }
        Err(self.no_room("the pinned window", needed, room))
    }

    /// At the rate of the sealed blocks of the pin's services. Fresh blocks are several times larger.
    fn bytes_to_come(&self, pin: &Pin, now: UnixNanos) -> u64 {
        let always = Pin { from: UnixNanos::MIN, to: UnixNanos::MAX, ..pin.clone() };
        let (mut bytes, mut oldest) = (0, now);
        for block in self.held_by(&always).filter(|one| one.keep == Keep::Rolling && one.sealed) {
            bytes += block.bytes();
            oldest = oldest.min(block.hour().start());
        }
        let (measured, to_come) = (now.since(oldest), pin.to.since(pin.from.max(now)));
        (bytes as f64 * to_come.as_secs_f64() / measured.as_secs_f64().max(1.0)) as u64
    }

    /// For a change of the budget.
    pub fn check_kept_fits(&self, settings: &Settings) -> Result<(), NoRoom> {
        let Budget { rolling_bytes, kept_bytes, .. } = self.budget();
        let limit = Budget::new(settings, rolling_bytes, kept_bytes).kept_limit();
        if kept_bytes <= limit {
            return Ok(());
        }
        Err(NoRoom(format!(
            "imports, captures and pins take {}, and a budget of {} allows them {}. The budget \
             never deletes them, so choose a larger one{}",
            ByteSize(kept_bytes),
            ByteSize(settings.budget_bytes),
            ByteSize(limit),
            self.what_to_delete(),
        )))
    }

    fn no_room(&self, what: &str, needed: u64, room: u64) -> NoRoom {
        NoRoom(format!(
            "{what} needs {}, and the budget of {} has {} left for imports, captures and pins. \
             Raise it with flamelake settings --budget{}",
            ByteSize(needed),
            ByteSize(self.settings().budget_bytes),
            ByteSize(room),
            self.what_to_delete(),
        ))
    }

    /// The end of a sentence, with the largest things that are kept.
    fn what_to_delete(&self) -> String {
        let mut sizes: BTreeMap<String, u64> = BTreeMap::new();
        for block in self.blocks() {
            let name = match &block.keep {
                Keep::Rolling => continue,
                Keep::Import => {
                    let service = block.service.as_deref().unwrap_or_default();
                    format!("the imports of {}", Matcher::equal(SERVICE, service))
                }
                Keep::Capture(id) => format!("the capture {id}"),
            };
            *sizes.entry(name).or_default() += block.bytes();
        }
        for pin in self.pins.values() {
            let held = self.held_by(pin).filter(|block| block.keep == Keep::Rolling);
            sizes.insert(format!("the pin {}", pin.id), held.map(|block| block.bytes()).sum());
        }
        for meta in self.symbols.iter() {
            *sizes.entry(format!("the symbols of {}", meta.name)).or_default() += meta.file.bytes;
        }
        let mut largest: Vec<(String, u64)> = sizes.into_iter().collect();
        largest.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        largest.truncate(SUGGESTED_DELETIONS);
        let named: Vec<String> =
            largest.iter().map(|(name, bytes)| format!("{name} ({})", ByteSize(*bytes))).collect();
        if named.is_empty() {
            String::new()
        } else {
            format!(", or delete {}", named.join(", or "))
        }
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::settings::SettingsChange;

    use super::*;

    fn budget(whole: u64, history: u64, kept: u64) -> Budget {
        let settings = SettingsChange { budget_bytes: Some(whole), ..Default::default() }.resolve();
        Budget::new(&settings, history, kept)
    }

    #[test]
    fn a_full_store_has_room_for_a_capture_and_an_empty_one_keeps_room_for_history() {
        let shares = |history, kept| {
            let budget = budget(1000, history, kept);
            (budget.rolling_limit(), budget.room(), budget.is_overdrawn())
        };
        assert_eq!(shares(0, 0), (800, 650, false));
        assert_eq!(shares(800, 0), (800, 100, false));
        assert_eq!(shares(800, 100), (800, 0, false));
        assert_eq!(shares(400, 300), (600, 200, false));
        assert_eq!(shares(0, 900), (250, 0, true));
    }

    #[test]
    fn what_is_admitted_never_puts_history_over_its_limit() {
        for history in (0..=800).step_by(50) {
            for kept in (0..=1000).step_by(50) {
                let before = budget(1000, history, kept);
                let after = budget(1000, history, kept + before.room());
                assert!(after.rolling_limit() >= history.min(before.rolling_limit()), "{before:?}");
            }
        }
    }

    #[test]
    fn an_overdraft_takes_nothing_from_history() {
        let overdrawn = Budget { overdraft_bytes: 400, ..budget(1000, 800, 500) };
        assert_eq!((overdrawn.rolling_limit(), overdrawn.room()), (800, 0));
        assert!(overdrawn.is_overdrawn());
    }

    #[test]
    fn no_budget_limits_nothing() {
        let unlimited = budget(0, 1 << 50, 1 << 50);
        assert!(unlimited.room() > 1 << 60 && unlimited.rolling_limit() > 1 << 60);
        assert!(!unlimited.is_overdrawn());
    }
}
