//! A heap profile of what the shop keeps, since Rust's allocator here makes none.
//!
//! Each place that keeps memory counts its own bytes, under the stack with which it first did.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use flamelake_bus::{Parcel, Publisher};
use flamelake_model::measure::INUSE_SPACE;
use flamelake_model::profile::NO_LABELS;
use flamelake_model::record::Header;
use flamelake_model::{Frame, Kind, Measure, Origin, ProfileBuilder, ProfileId, Record, Source};
use flamelake_process::now;

const EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Kept {
    items: Mutex<(Vec<String>, usize)>,
    /// Root first.
    stack: OnceLock<Vec<String>>,
}

impl Kept {
    pub const fn new() -> Self {
        Self { items: Mutex::new((Vec::new(), 0)), stack: OnceLock::new() }
    }

    /// Gives the bytes now kept.
    pub fn add(&self, item: String) -> usize {
        self.stack.get_or_init(shop_stack);
        let (items, bytes) = &mut *self.items.lock().unwrap_or_else(PoisonError::into_inner);
        *bytes += item.capacity();
        items.push(item);
        *bytes
    }

    pub fn clear(&self) {
        *self.items.lock().unwrap_or_else(PoisonError::into_inner) = Default::default();
    }

    pub fn bytes(&self) -> usize {
        self.items.lock().unwrap_or_else(PoisonError::into_inner).1
    }
}

/// The first backtrace reads the program's debug information, which would hold the shop up for seconds.
pub fn prepare() {
    shop_stack();
}

fn shop_stack() -> Vec<String> {
    let trace = backtrace::Backtrace::new();
    let symbols = trace.frames().iter().flat_map(|frame| frame.symbols()).rev();
    symbols
        .filter_map(|symbol| Some(format!("{:#}", symbol.name()?)))
        .filter(|name| name.starts_with("flamelake::demo::shop::"))
        .collect()
}

/// Until it is dropped, or the bus fails.
pub async fn report(
    places: &[&Kept],
    origin: Origin,
    bus: Arc<dyn Publisher>,
) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(EVERY).await;
        let mut builder =
            ProfileBuilder::new(vec![Measure::standard(INUSE_SPACE, Kind::Gauge)], Duration::ZERO)?;
        for place in places {
            let stack = place
                .stack
                .get()
                .into_iter()
                .flatten()
                .map(|name| builder.add_frame(Frame::named(name)));
            let stack = stack.collect::<Result<Vec<_>, _>>()?;
            builder.add_sample(&stack, NO_LABELS, &[place.bytes() as i64])?;
        }
        let (profile, time) = (builder.finish()?, now());
        let header = Header::new(
            ProfileId::of_content(&origin, Some(time), &profile),
            origin.clone(),
            time,
            Source::Push,
        );
        bus.publish(&Parcel::new(&Record { header, profile, originals: Vec::new() })?).await?;
    }
}
