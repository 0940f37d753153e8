//! Functions by address, from ELF symbol tables.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, ReadRef, SymbolKind};

use crate::elf::Elf;

/// Stands for the stubs through which a binary calls into libraries. They have no symbols.
const STUBS: &str = "[plt]";
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.got", ".plt.sec", ".iplt"];

/// Sorted, with one name for each start.
#[derive(Default)]
pub struct Symtab(Vec<(Range<u64>, String)>);

impl Symtab {
    pub fn new<'a, R: ReadRef<'a> + 'a>(files: impl IntoIterator<Item = &'a Elf<'a, R>>) -> Self {
        let mut all = Vec::new();
        for Elf { file } in files {
            let full = file.symbols().map(|symbol| (symbol, true));
            for (symbol, is_full) in full.chain(file.dynamic_symbols().map(|one| (one, false))) {
                let section = symbol.section_index().and_then(|at| file.section_by_index(at).ok());
                let (Some(section), Ok(name), SymbolKind::Text) =
                    (section, symbol.name(), symbol.kind())
                else {
                    continue;
                };
                let end = match symbol.size() {
                    // Up to the next symbol. Among exports alone, that would take in hidden functions.
                    0 if is_full => section.address().saturating_add(section.size()),
                    size => symbol.address().saturating_add(size),
                };
                // Of several names for one function, the public and plain one.
                let underscores = name.len() - name.trim_start_matches('_').len();
                let rank = (symbol.size() == 0, symbol.is_local(), underscores);
                all.push((symbol.address(), rank, name.split('@').next().unwrap_or(name), end));
            }
            for section in STUB_SECTIONS.iter().filter_map(|name| file.section_by_name(name)) {
                let end = section.address().saturating_add(section.size());
                all.push((section.address(), Default::default(), STUBS, end));
            }
        }
        all.retain(|(start, _, name, end)| start < end && !name.is_empty());
        all.sort_unstable();
        all.dedup_by_key(|(start, ..)| *start);
        Self(all.into_iter().map(|(start, _, name, end)| (start..end, name.to_owned())).collect())
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, name) = self.0[..after].last()?;
        range.contains(&address).then_some(name)
    }

    /// Where functions start and end, in and near this range.
    pub(crate) fn boundaries(&self, within: &Range<u64>) -> impl Iterator<Item = u64> {
        let [first, last] = [within.start, within.end]
            .map(|address| self.0.partition_point(|(range, _)| range.start < address));
        self.0[first.saturating_sub(1)..last].iter().flat_map(|(range, _)| [range.start, range.end])
    }
}
