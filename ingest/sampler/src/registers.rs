//! What unwinding must know of the processor.

pub(crate) use native::*;

/// Reads a word of the copied stack.
pub(crate) type ReadStack<'a> = dyn Fn(u64) -> Result<u64, ()> + 'a;

#[cfg(not(target_arch = "aarch64"))]
mod native {
    pub use framehop::x86_64::{
        CacheX86_64 as Cache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder,
    };
    use linux_perf_event_reader::Regs;
    use linux_perf_event_reader::constants::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};

    use super::ReadStack;

    /// As `uname` and `perf.data` call it.
    pub const MACHINE: &str = "x86_64";
    pub const SAMPLED_REGISTERS: u64 =
        1 << PERF_REG_X86_IP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_BP;

    /// With the address of the instruction that was running.
    pub fn of_sample(regs: &Regs<'_>) -> Option<(u64, Registers)> {
        let ip = regs.get(PERF_REG_X86_IP)?;
        Some((ip, Registers::new(ip, regs.get(PERF_REG_X86_SP)?, regs.get(PERF_REG_X86_BP)?)))
    }

    /// The return address of a Go function that has not set its frame pointer.
    pub fn leave_frameless(
        regs: &mut Registers,
        frame_bytes: u64,
        read: &ReadStack<'_>,
    ) -> Option<u64> {
        let slot =
            regs.sp().checked_add(frame_bytes).filter(|slot| regs.bp() != slot.wrapping_sub(8))?;
        let address = read(slot).ok()?;
        regs.set_sp(slot + 8);
        Some(address)
    }

    /// What a signal interrupted, from the `ucontext_t` that the kernel has put on the stack.
    pub fn leave_signal(regs: &mut Registers, read: &ReadStack<'_>) -> Option<u64> {
        let [bp, sp, ip] = [120, 160, 168].map(|at| read(regs.sp().wrapping_add(at)).ok());
        *regs = Registers::new(ip?, sp?, bp?);
        ip
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use framehop::aarch64::PtrAuthMask;
    pub use framehop::aarch64::{
        CacheAarch64 as Cache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Unwinder,
    };
    use linux_perf_event_reader::Regs;
    use linux_perf_event_reader::constants::{
        PERF_REG_ARM64_LR, PERF_REG_ARM64_PC, PERF_REG_ARM64_SP, PERF_REG_ARM64_X29,
    };

    use super::ReadStack;

    pub const MACHINE: &str = "aarch64";
    pub const SAMPLED_REGISTERS: u64 = 1 << PERF_REG_ARM64_PC
        | 1 << PERF_REG_ARM64_LR
        | 1 << PERF_REG_ARM64_SP
        | 1 << PERF_REG_ARM64_X29;
    /// The bits above these may hold a signature of the pointer.
    const ADDRESS_BITS: PtrAuthMask = PtrAuthMask((1 << 48) - 1);

    pub fn of_sample(regs: &Regs<'_>) -> Option<(u64, Registers)> {
        let [lr, sp, fp] =
            [PERF_REG_ARM64_LR, PERF_REG_ARM64_SP, PERF_REG_ARM64_X29].map(|id| regs.get(id));
        Some((
            regs.get(PERF_REG_ARM64_PC)?,
            Registers::new_with_ptr_auth_mask(ADDRESS_BITS, lr?, sp?, fp?),
        ))
    }

    pub fn leave_frameless(
        regs: &mut Registers,
        frame_bytes: u64,
        _: &ReadStack<'_>,
    ) -> Option<u64> {
        (frame_bytes == 0).then(|| regs.lr())
    }

    /// The kernel leaves a frame record there, which the frame pointer finds.
    pub fn leave_signal(_: &mut Registers, _: &ReadStack<'_>) -> Option<u64> {
        None
    }
}
