//! Chooses the pieces that a window is read in: days, whole blocks, and the blocks at its edges.

use flamelake_model::{TimeRange, UnixNanos};
use flamelake_store::block::BlockMeta;
use std::collections::BTreeMap;
use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// More are packed like any other block, to save memory.
const MAX_UNPACKED_BLOCKS: usize = 8;

/// Blocks by the pieces that they are read in.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The window's edges cut them, so the next query will want other profiles of them.
    pub cut: Vec<usize>,
    pub whole: Vec<usize>,
    /// One service's sealed blocks of a day that is over, and lies in the window.
    pub days: Vec<Vec<usize>>,
}

impl Layout {
    pub fn new<'a>(
        blocks: impl Iterator<Item = (usize, &'a BlockMeta)>,
        range: TimeRange,
        now: UnixNanos,
    ) -> Self {
        let (mut layout, mut days) = (Self::default(), BTreeMap::<_, Vec<_>>::new());
        for (at, block) in blocks {
            let day = block.oldest.floor(DAY);
            let is_whole = range.contains(block.oldest) && range.contains(block.newest);
            if block.sealed && range.start() <= day && day + DAY <= range.end().min(now) {
                days.entry((&block.service, day)).or_default().push(at);
            } else if is_whole || layout.cut.len() == MAX_UNPACKED_BLOCKS {
                layout.whole.push(at);
            } else {
                layout.cut.push(at);
            }
        }
        let (days, lone): (Vec<_>, Vec<_>) = days.into_values().partition(|day| day.len() > 1);
        layout.whole.extend(lone.concat());
        Self { days, ..layout }
    }
}
