//! From a sample's registers and its copy of the stack to the addresses of its calls.

use flamelake_model::limits::MAX_DEPTH;
use linux_perf_event_reader::SampleRecord;
use linux_perf_event_reader::constants::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER,
};

use crate::binaries::{Binaries, Binary};
use crate::registers::{self, ReadStack};

/// Where the kernel stops following frame pointers, by default.
const KERNEL_CHAIN_LIMIT: usize = 127;

/// What is mapped at an address.
pub(crate) enum Memory {
    /// With the offset in its file.
    Binary(std::sync::Arc<Binary>, u64),
    /// A JIT's, or that of a file which could not be read.
    OtherCode,
    NoCode,
}

/// Leaf first. A return address is moved back into its call.
#[derive(Debug, Default)]
pub(crate) struct Calls {
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
    /// It does not reach its thread's root.
    pub is_cut: bool,
}

impl Calls {
    /// What the kernel has found by following frame pointers.
    fn of_chain(sample: &SampleRecord<'_>) -> Self {
        let (mut calls, mut context) = (Self::default(), 0);
        let chain =
            sample.callchain.iter().flat_map(|all| (0..all.len()).filter_map(|at| all.get(at)));
        for address in chain {
            let part = match context {
                _ if address >= PERF_CONTEXT_MAX => {
                    context = address;
                    continue;
                }
                PERF_CONTEXT_KERNEL => &mut calls.kernel,
                PERF_CONTEXT_USER => &mut calls.user,
                _ => continue,
            };
            part.push(address.saturating_sub((!part.is_empty()).into()));
        }
        calls.is_cut = calls.kernel.len() + calls.user.len() == KERNEL_CHAIN_LIMIT;
        calls
    }
}

pub(crate) fn calls(
    sample: &SampleRecord<'_>,
    binaries: &mut Binaries,
    memory_at: &mut dyn FnMut(u64, &mut Binaries) -> Memory,
) -> Calls {
    let mut calls = Calls::of_chain(sample);
    let start = sample.user_regs.as_ref().and_then(registers::of_sample);
    let (Some((mut address, mut registers)), Some((copy, used))) = (start, sample.user_stack)
    else {
        if let Some(ip) = sample.ip.filter(|_| calls.kernel.is_empty() && calls.user.is_empty()) {
            if (ip as i64) < 0 { &mut calls.kernel } else { &mut calls.user }.push(ip);
        }
        return calls;
    };
    let (copy, top) = (copy.as_slice(), registers.sp());
    let copy = &copy[..copy.len().min(used as usize)];
    let read: &ReadStack<'_> = &|address| {
        let word =
            copy.get(address.wrapping_sub(top) as usize..).and_then(|rest| rest.first_chunk());
        word.map(|word| u64::from_ne_bytes(*word)).ok_or(())
    };

    let (chain, mut is_interrupted) = (std::mem::take(&mut calls.user), true);
    calls.is_cut = loop {
        let binary = match memory_at(address, binaries) {
            Memory::NoCode => break true,
            Memory::OtherCode => None,
            Memory::Binary(binary, offset) => Some((binary, offset)),
        };
        calls.user.push(address);
        let code = binary.as_ref().and_then(|(binary, offset)| binary.code_at(*offset));
        let go = code.and_then(|code| code.go_frame());
        if calls.user.len() >= MAX_DEPTH / 2 || go.is_some_and(|frame| frame.is_root) {
            break go.is_none_or(|frame| !frame.is_root);
        }
        if !is_interrupted
            && code.is_some_and(|code| go.is_none() && code.ends_signal())
            && let Some(interrupted) = registers::leave_signal(&mut registers, read)
        {
            // No call comes before this return address.
            calls.user.pop();
            calls.user.push(address + 1);
            (address, is_interrupted) = (interrupted, true);
            continue;
        }
        let frameless = go.filter(|_| is_interrupted);
        let caller = match frameless
            .and_then(|go| registers::leave_frameless(&mut registers, go.bytes, read))
        {
            Some(caller) => Ok(Some(caller)),
            // Go has frame pointers, and no other tables.
            None => {
                binaries.unwind(code.filter(|_| go.is_none()), is_interrupted, &mut registers, read)
            }
        };
        // On Arm the preempted function's link register is lost by now.
        let was_preempted = cfg!(target_arch = "x86_64") && go.is_some_and(|go| go.is_preemption);
        match caller {
            Ok(Some(caller)) if was_preempted => (address, is_interrupted) = (caller, true),
            Ok(Some(caller)) => (address, is_interrupted) = (caller.saturating_sub(1), false),
            Ok(None) => break code.is_none(),
            Err(_) => break true,
        }
    };

    // Go's frames may go on in another stack, which only the kernel could read.
    let mut is_go_root = |address: u64| match memory_at(address, binaries) {
        Memory::Binary(binary, offset) => binary
            .code_at(offset)
            .and_then(|code| code.go_frame())
            .is_some_and(|frame| frame.is_root),
        _ => false,
    };
    if calls.is_cut
        && let Some(rest) = continuation(&calls.user, &chain)
        && let Some(root) = rest.iter().position(|address| is_go_root(*address))
    {
        calls.user.extend(&rest[..=root]);
        calls.is_cut = false;
    }
    calls
}

/// What the kernel's chain has after the last of the unwound calls.
fn continuation<'a>(unwound: &[u64], chain: &'a [u64]) -> Option<&'a [u64]> {
    let (last, earlier) = unwound.split_last()?;
    let repeats = earlier.iter().filter(|address| *address == last).count();
    let position = (0..chain.len()).filter(|at| chain[*at] == *last).nth(repeats)?;
    Some(&chain[position + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recursive_stack_goes_on_after_the_same_call() {
        assert_eq!(continuation(&[1, 5, 2, 2], &[1, 2, 2, 2, 9]), Some(&[2, 9][..]));
        assert_eq!(continuation(&[1, 3], &[1, 2, 9]), None);
    }
}
