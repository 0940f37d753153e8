//! Go's own table of functions, lines and inlined calls, which stripping leaves. Go 1.18 and later.

use std::borrow::Cow;
use std::ops::Range;

use object::{Object, ObjectSection, ReadRef};

use crate::elf::Elf;
use crate::table::Call;

pub(crate) const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// A damaged table may make a call its own caller.
const MAX_INLINED_DEPTH: usize = 128;

/// The fields of a function's entry, by their offsets.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// Among a function's further tables, and among its data.
const INLINED_CALL_IDS: usize = 2;
const INLINED_CALLS: usize = 3;

pub struct GoTable<'a> {
    data: Cow<'a, [u8]>,
    /// What functions' data counts from. Empty if it was not found.
    function_data: Cow<'a, [u8]>,
    is_1_20: bool,
    /// The length of the shortest instruction.
    quantum: u64,
    text: u64,
    function_count: usize,
    /// The offsets of the table's parts.
    names: usize,
    units: usize,
    files: usize,
    steps: usize,
    functions: usize,
}

#[derive(Clone, Copy)]
pub struct GoFrame {
    /// How far the function has moved the stack pointer so far.
    pub bytes: u64,
    pub is_root: bool,
    /// The scheduler has made this call, at any instruction of its caller.
    pub is_preemption: bool,
}

#[derive(Clone, Copy)]
struct Function {
    start: u64,
    /// Of its entry.
    offset: usize,
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The start of the code and of functions' data, from the runtime's description of the module.
fn read_module<'a, R: ReadRef<'a>>(
    elf: &Elf<'a, R>,
    first: [u64; 2],
) -> Option<(u64, Option<u64>)> {
    const TEXT: usize = 22;
    const NEAR_RODATA: Range<usize> = 36..46;
    let (_, data) = elf.section(".go.module").or_else(|| elf.section(".noptrdata"))?;
    let words = Vec::from_iter(data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let module = &words[words.windows(2).position(|pair| pair == first)?..];
    // Releases add fields before it, but it always follows the address of `.rodata`.
    let rodata = elf.file.section_by_name(".rodata")?.address();
    let position = NEAR_RODATA.rev().find(|at| module.get(*at) == Some(&rodata));
    Some((*module.get(TEXT)?, position.and_then(|at| module.get(at + 1).copied())))
}

impl<'a> GoTable<'a> {
    /// `None` for a file that has none, or one that is not understood.
    pub fn read<R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<Self> {
        let (address, data) = SECTIONS.iter().find_map(|name| elf.section(name))?;
        let magic = u32_at(data, 0).filter(|magic| [MAGIC_1_18, MAGIC_1_20].contains(magic))?;
        // The header's words are 64 bits, and none that fits this table needs more than 32.
        let word = |number: usize| Some(u32_at(data, 8 * number)? as usize);
        let (text, function_data) =
            read_module(elf, [address, address.checked_add(word(4)? as u64)?])?;
        let rest_at = |address: u64| {
            let mut sections = elf.file.sections();
            let section = sections.find(|one| address.wrapping_sub(one.address()) < one.size())?;
            section.data().ok()?.get((address - section.address()) as usize..)
        };
        Some(Self {
            data: data.into(),
            function_data: function_data.and_then(rest_at).unwrap_or_default().into(),
            is_1_20: magic == MAGIC_1_20,
            quantum: (*data.get(6)?).into(),
            text,
            function_count: word(1)?.min(data.len() / 8),
            names: word(4)?,
            units: word(5)?,
            files: word(6)?,
            steps: word(7)?,
            functions: word(8)?,
        })
    }

    /// With only what [`Self::frame_at`] needs.
    pub fn for_unwinding(&self) -> GoTable<'static> {
        let data = self.data.get(self.steps..).unwrap_or_default().to_vec().into();
        let functions = self.functions.saturating_sub(self.steps);
        GoTable { data, function_data: Cow::default(), steps: 0, functions, ..*self }
    }

    fn number(&self, at: usize) -> Option<usize> {
        u32_at(&self.data, at).map(|number| number as usize)
    }

    fn text_at(&self, at: usize) -> Option<Cow<'_, str>> {
        Some(std::ffi::CStr::from_bytes_until_nul(self.data.get(at..)?).ok()?.to_string_lossy())
    }

    /// One past the last gives the end of the code.
    fn start_of(&self, index: usize) -> Option<u64> {
        self.text.checked_add(self.number(self.functions + 8 * index)? as u64)
    }

    /// How many functions start at or before this address.
    fn count_until(&self, address: u64) -> usize {
        let (mut low, mut high) = (0, self.function_count);
        while low < high {
            let middle = low.midpoint(high);
            match self.start_of(middle).is_some_and(|start| start <= address) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    fn function(&self, index: usize) -> Option<Function> {
        let offset = self.functions + self.number(self.functions + 8 * index + 4)?;
        Some(Function { start: self.start_of(index)?, offset })
    }

    fn function_at(&self, address: u64) -> Option<Function> {
        let after = self.count_until(address);
        self.function(after.checked_sub(1)?).filter(|_| Some(address) < self.start_of(after))
    }

    /// One of a function's tables, as values with the address at which each ends.
    fn steps(&self, function: Function, field: usize) -> impl Iterator<Item = (i32, u64)> {
        let offset = self.number(function.offset + field).filter(|offset| *offset != 0);
        let mut rest = offset.and_then(|at| self.data.get(self.steps + at..)).unwrap_or_default();
        let (mut value, mut end) = (-1i32, function.start);
        std::iter::from_fn(move || {
            let mut next = || prost::encoding::decode_varint(&mut rest).ok();
            let change = next().filter(|change| *change != 0 || end == function.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(next()?.checked_mul(self.quantum)?)?;
            Some((value, end))
        })
    }

    fn value(&self, function: Function, field: usize, address: u64) -> Option<usize> {
        let (value, _) = self.steps(function, field).find(|(_, end)| address < *end)?;
        usize::try_from(value).ok()
    }

    /// `None` outside Go's code.
    pub fn frame_at(&self, address: u64) -> Option<GoFrame> {
        const STARTS_A_STACK: u8 = 1;
        const ASYNC_PREEMPT: u8 = 3;
        let function = self.function_at(address)?;
        let [role, flags] =
            *self.data.get(function.offset + self.entry_bytes() - 4..)?.first_chunk()?;
        let bytes = self.value(function, FRAME_SIZES, address)? as u64;
        Some(GoFrame {
            bytes,
            is_root: flags & STARTS_A_STACK != 0,
            is_preemption: role == ASYNC_PREEMPT,
        })
    }

    fn entry_bytes(&self) -> usize {
        if self.is_1_20 { 44 } else { 40 }
    }

    /// The name of what was inlined here, and an address that has the line of its call.
    fn inlined_at(&self, function: Function, address: u64) -> Option<(usize, u64)> {
        let (tables, end) = (self.number(function.offset + TABLE_COUNT)?, self.entry_bytes());
        let data_count = usize::from(*self.data.get(function.offset + end - 1)?);
        if tables <= INLINED_CALL_IDS || data_count <= INLINED_CALLS {
            return None;
        }
        let id = self.value(function, end + 4 * INLINED_CALL_IDS, address)?;
        let calls = self.number(function.offset + end + 4 * (tables + INLINED_CALLS))?;
        let name = calls + if self.is_1_20 { 16 * id + 4 } else { 20 * id + 12 };
        let [name, caller] = [name, name + 4].map(|at| u32_at(&self.function_data, at));
        Some((name? as usize, function.start.checked_add(caller?.into())?))
    }

    fn call(&self, function: Function, name: usize, address: u64) -> Option<Call<'_>> {
        let file = self.number(function.offset + UNIT)? + self.value(function, FILES, address)?;
        Some(Call {
            symbol: self.text_at(self.names + name)?,
            file: self.text_at(self.files + self.number(self.units + 4 * file)?)?,
            line: self.value(function, LINES, address)? as u32,
        })
    }

    /// Innermost first.
    pub(crate) fn calls_at(&self, mut address: u64) -> Option<Vec<Call<'_>>> {
        let (function, mut calls) = (self.function_at(address)?, Vec::new());
        while let Some((name, caller)) = self.inlined_at(function, address)
            && calls.len() < MAX_INLINED_DEPTH
        {
            calls.push(self.call(function, name, address)?);
            address = caller;
        }
        calls.push(self.call(function, self.number(function.offset + NAME)?, address)?);
        Some(calls)
    }

    /// Where functions, lines and inlined calls change, in and near this range.
    pub(crate) fn boundaries(&self, within: &Range<u64>) -> Vec<u64> {
        let mut all = Vec::new();
        let indices =
            self.count_until(within.start).saturating_sub(1)..self.count_until(within.end);
        for function in indices.filter_map(|index| self.function(index)) {
            all.push(function.start);
            let has_inlined = self.number(function.offset + TABLE_COUNT) > Some(INLINED_CALL_IDS);
            let inlined = has_inlined.then_some(self.entry_bytes() + 4 * INLINED_CALL_IDS);
            for field in [FILES, LINES].into_iter().chain(inlined) {
                all.extend(self.steps(function, field).map(|(_, end)| end));
            }
        }
        all
    }
}
