//! The memory in use, from jemalloc's own sampling.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::time::SystemTime;

use tikv_jemalloc_sys::mallctl;

use crate::Error;
use crate::pprof_file::PprofFile;
use crate::symbols::Symbolizer;

pub(crate) const HEAP_PATH: &str = "/debug/pprof/heap";

const ALLOCATOR: &str = "(__rustc::)?__r(ust|g)_(alloc|alloc_zeroed|realloc)|.*jemallocator::.*|(_rjem_)?(je_)?\
    (malloc|malloc_default|mallocx|calloc|realloc|rallocx|do_rallocx|imalloc|posix_memalign|aligned_alloc|prof_.*)";

fn is_sampling() -> bool {
    let (mut is_active, mut bytes) = (false, size_of::<bool>());
    // SAFETY: this control gives a bool.
    let failure = unsafe {
        mallctl(c"prof.active".as_ptr(), (&raw mut is_active).cast(), &mut bytes, null_mut(), 0)
    };
    failure == 0 && is_active
}

fn dump() -> Result<String, Error> {
    let file = tempfile::NamedTempFile::new()?;
    let path = CString::new(file.path().as_os_str().as_bytes()).map_err(std::io::Error::other)?;
    let mut path: *const c_char = path.as_ptr();
    // SAFETY: this control takes a C string, which outlives the call.
    match unsafe {
        mallctl(
            c"prof.dump".as_ptr(),
            null_mut(),
            null_mut(),
            (&raw mut path).cast(),
            size_of_val(&path),
        )
    } {
        0 => Ok(String::from_utf8_lossy(&std::fs::read(file.path())?).into_owned()),
        failure => Err(std::io::Error::from_raw_os_error(failure).into()),
    }
}

/// Reads `2: 8192 [0: 0]`, and estimates all the objects and bytes that these sampled ones stand for.
fn estimate(counts: &str, sample_bytes: f64) -> Option<[u64; 2]> {
    let (objects, bytes) = counts.split_once('[')?.0.split_once(':')?;
    let (objects, bytes) = (objects.trim().parse::<f64>().ok()?, bytes.trim().parse::<f64>().ok()?);
    let chance = 1.0 - (-bytes / objects / sample_bytes).exp();
    (chance > 0.0).then(|| [objects, bytes].map(|sampled| (sampled / chance).round() as u64))
}

/// Returns a gzipped pprof file of the memory that is in use now.
pub fn heap_profile() -> Result<Vec<u8>, Error> {
    if !is_sampling() {
        let reason = "jemalloc is not sampling; set _RJEM_MALLOC_CONF=prof:true, or MALLOC_CONF if it is unprefixed";
        return Err(Error::Profiler(reason.to_owned()));
    }
    let (start, dump) = (SystemTime::now(), dump()?);
    let mut lines = dump.lines().map(str::trim);
    let rate = lines.next().and_then(|first| first.strip_prefix("heap_v2/")?.parse::<u64>().ok());
    let sample_bytes =
        rate.ok_or_else(|| Error::Profiler("jemalloc's dump is in an unknown format".to_owned()))?;
    let mut file = PprofFile::new(
        start,
        &[("inuse_objects", "count"), ("inuse_space", "bytes")],
        sample_bytes,
    );
    file.drop_frames(ALLOCATOR);

    let (mut symbolizer, mut addresses) = (Symbolizer::new(true), None);
    for line in lines {
        if let Some(list) = line.strip_prefix('@') {
            let returns = list
                .split_whitespace()
                .filter_map(|text| usize::from_str_radix(text.trim_start_matches("0x"), 16).ok());
            addresses = Some(Vec::from_iter(returns.map(|address| address.saturating_sub(1))));
        } else if let Some(counts) = line.strip_prefix("t*:")
            && let Some(addresses) = addresses.take()
            && let Some(values) = estimate(counts, sample_bytes as f64)
        {
            let stack = symbolizer.stack(&addresses, &mut file);
            file.add_sample(&stack, None, &values);
        }
    }
    Ok(file.gzipped()?)
}
