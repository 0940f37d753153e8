//! jemalloc and its heap profiler.

use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStrExt;

use tikv_jemalloc_ctl::raw;
use tikv_jemallocator::Jemalloc;

use crate::options::Product;
use crate::{Result, counts};

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// What TiUP puts in `MALLOC_CONF`, and a sample every 512 KiB. jemalloc reads it as a C string.
#[unsafe(export_name = "malloc_conf")]
static SETTINGS: &u8 = &c"prof:true,prof_active:false,lg_prof_sample:19".to_bytes_with_nul()[0];

pub fn set_sampling(active: bool) -> Result<()> {
    // SAFETY: this control takes a bool.
    unsafe { raw::write(b"prof.active\0", active) }
        .map_err(|error| format!("cannot switch heap sampling: {error}").into())
}

pub fn dump(product: Product) -> Result<Vec<u8>> {
    counts::HEAP_DUMPS.add(1);
    let file = tempfile::NamedTempFile::new()?;
    let path = CString::new(file.path().as_os_str().as_bytes())?;
    // SAFETY: this control takes a C string, and `path` outlives the call.
    let outcome = unsafe { raw::write::<*const c_char>(b"prof.dump\0", path.as_ptr()) };
    // TiFlash ignores a failure, and sends the empty file.
    if let (Err(error), Product::Tikv) = (outcome, product) {
        let reason = format!("failed to dump the profile to {path:?}: {error}");
        return Err(format!("dump_prof: jemalloc error {reason}").into());
    }
    Ok(std::fs::read(file.path())?)
}
