//! Finds out which of the uploaded files belong together. No IO.

use crate::SymbolError;
use crate::elf::Elf;
use crate::table::Index;

pub(super) struct Input<'a> {
    pub name: &'a str,
    pub elf: Elf<'a>,
}

pub(super) struct Binary<'a> {
    /// The program and its debug file, or either. One that has the code comes first.
    pub files: Vec<&'a Input<'a>>,
    /// The DWARF that it shares with other binaries.
    pub supplement: Option<&'a Elf<'a>>,
    /// Its split DWARF, from a `.dwp`.
    pub package: Option<&'a Elf<'a>>,
}

fn is_debug_file_of(debug: &Elf<'_>, program: &Elf<'_>) -> bool {
    if program.gnu_id().is_some() {
        return debug.gnu_id() == program.gnu_id();
    }
    program.debug_link().is_some_and(|(_, wanted)| {
        let mut checksum = flate2::Crc::new();
        checksum.update(debug.file.data());
        checksum.sum() == wanted
    })
}

/// Also gives the files that belong to no binary.
pub(super) fn group<'a>(inputs: &'a [Input<'a>]) -> (Vec<Binary<'a>>, Vec<&'a Input<'a>>) {
    let (mut own, others): (Vec<_>, Vec<_>) = inputs.iter().partition(|one| one.elf.is_binary());
    own.sort_by_key(|input| !input.elf.has_code());
    let mut binaries: Vec<Binary<'a>> = Vec::new();
    for input in own {
        match binaries.iter_mut().find(|known| is_debug_file_of(&input.elf, &known.files[0].elf)) {
            Some(binary) => binary.files.push(input),
            None => binaries.push(Binary { files: vec![input], supplement: None, package: None }),
        }
    }
    let (is_single, mut strays) = (binaries.len() == 1, Vec::new());
    for other in others {
        let (id, mut is_used) = (other.elf.gnu_id(), false);
        for binary in &mut binaries {
            let mut wanted = binary.files.iter().filter_map(|input| input.elf.supplement());
            let is_named_after = other.name.strip_suffix(".dwp") == Some(binary.name());
            if wanted.any(|(_, wanted)| Some(wanted) == id) {
                (binary.supplement, is_used) = (Some(&other.elf), true);
            } else if other.elf.has_section(".debug_cu_index") && (is_single || is_named_after) {
                (binary.package, is_used) = (Some(&other.elf), true);
            }
        }
        strays.extend((!is_used).then_some(other));
    }
    (binaries, strays)
}

impl<'a> Binary<'a> {
    pub fn name(&self) -> &'a str {
        self.files[0].name
    }

    /// With no chunks yet.
    pub fn index(&self) -> Result<Index, SymbolError> {
        let of_file = |Input { name, elf }: &Input<'_>| Index {
            name: name.trim_end_matches(".debug").to_owned(),
            ids: elf.ids(),
            layout: elf.layout(),
            ..Index::default()
        };
        let mut index = of_file(self.files[0]);
        self.files[1..].iter().for_each(|other| index.learn_from(&of_file(other)));
        let reason = "it is a debug file without a build id; send it together with its program";
        if index.ids.is_empty() { Err(SymbolError::Unusable(reason.to_owned())) } else { Ok(index) }
    }
}
