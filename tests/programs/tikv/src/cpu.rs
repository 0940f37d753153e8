//! CPU profiles, one at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pprof::protos::Message;

use crate::options::Product;
use crate::{Result, counts};

static BUSY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Format {
    Protobuf,
    Svg,
}

/// The right to use the profiler.
struct Turn {
    product: Product,
    abandoned: bool,
}

impl Turn {
    fn take(product: Product) -> Result<Self> {
        if BUSY.swap(true, Ordering::SeqCst) {
            counts::CPU_REFUSED.add(1);
            return Err(match product {
                Product::Tikv => "Already in CPU Profiling".into(),
                Product::Tiflash => "Already in Profiling".into(),
            });
        }
        Ok(Self { product, abandoned: false })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        counts::CPU_DROPPED.add(self.abandoned.into());
        // TiKV 7.5 to 8.5.6 stays busy for good once a client has left early. TiFlash recovers.
        BUSY.store(self.abandoned && self.product == Product::Tikv, Ordering::SeqCst);
    }
}

pub async fn profile(
    product: Product,
    length: Duration,
    frequency: i32,
    format: Format,
) -> Result<Vec<u8>> {
    let mut turn = Turn::take(product)?;
    let profiler = pprof::ProfilerGuardBuilder::default()
        .frequency(frequency)
        .blocklist(&["libc", "libgcc", "pthread", "vdso"])
        .build()?;
    counts::CPU_STARTED.add(1);
    // A disconnect drops this future in its sleep.
    turn.abandoned = true;
    tokio::time::sleep(length).await;
    turn.abandoned = false;
    counts::CPU_FINISHED.add(1);

    let report = profiler
        .report()
        .frames_post_processor(|stack| stack.thread_name = pool_name(&stack.thread_name))
        .build()?;
    match format {
        Format::Protobuf => Ok(report.pprof()?.write_to_bytes()?),
        Format::Svg => {
            let mut svg = Vec::new();
            report.flamegraph(&mut svg)?;
            Ok(svg)
        }
    }
}

/// Drops a thread's trailing numbers and unifies its separators. Unusual names stay as they are.
fn pool_name(thread: &str) -> String {
    let mut pool = thread;
    while let Some(rest) = pool.strip_suffix(|c: char| c.is_ascii_digit()) {
        pool = rest.strip_suffix('-').unwrap_or(rest);
    }
    let usual = |c: char| c.is_ascii_lowercase() || "-_ :".contains(c);
    if pool.is_empty() || !pool.chars().all(usual) {
        return thread.to_owned();
    }
    pool.replace(['_', ' '], "-")
}
