//! One step of a stack.

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

crate::position_id! {
    /// A position in the frame table of a profile or a tree.
    FrameId
}

/// Frames sort by content, name first, so that any two trees order their siblings alike.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub function: Arc<Function>,
    /// Zero when unknown.
    pub line: i64,
    /// Whether the compiler inlined this frame into its caller.
    pub inlined: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    /// For code without a name, its binary and offset.
    pub name: String,
    pub system_name: String,
    pub file: String,
    pub start_line: i64,
    /// Set only for code without a name, so that it can be symbolized elsewhere.
    pub address: Option<Address>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub binary: String,
    pub build_id: String,
    /// The bare address when the binary is unknown.
    pub offset: u64,
    pub base: AddressBase,
}

/// What an address in a binary counts from. With some linkers all three differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressBase {
    /// The start of the binary's file.
    #[default]
    File,
    /// The start of its first loaded segment.
    Load,
    /// Zero, as in its symbols.
    Virtual,
}

impl AddressBase {
    /// A base's position here is its number in records and files.
    pub const ALL: [Self; 3] = [Self::File, Self::Load, Self::Virtual];
}

impl Frame {
    pub fn new(function: Function) -> Self {
        Self { function: Arc::new(function), line: 0, inlined: false }
    }

    pub fn named(name: impl Into<String>) -> Self {
        Self::new(Function { name: name.into(), ..Function::default() })
    }

    /// Demangled if it is a linker symbol. `place` is `file:line`, or empty.
    pub fn of_symbol(symbol: &str, place: &str, inlined: bool) -> Self {
        let (file, line) = place.rsplit_once(':').unwrap_or((place, ""));
        let function = Function::of_symbol(symbol, file);
        Self { line: line.parse().unwrap_or(0), inlined, ..Self::new(function) }
    }

    pub fn unnamed(address: Address) -> Self {
        let name = match base_name(&address.binary) {
            "" => format!("{:#x}", address.offset),
            binary => format!("{binary}+{:#x}", address.offset),
        };
        Self::new(Function { name, address: Some(address), ..Function::default() })
    }

    /// Stands for all the addresses of a function that has no symbol. `start` is its first.
    pub fn nameless_function(start: Address) -> Self {
        let mut frame = Self::unnamed(start);
        let function = Arc::make_mut(&mut frame.function);
        function.system_name.clone_from(&function.name);
        frame
    }

    /// Only if it is that of the very instruction, so that another tool could find its line.
    pub fn exact_address(&self) -> Option<&Address> {
        self.function.address.as_ref().filter(|_| self.function.system_name.is_empty())
    }

    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// A hash of the content. Profile ids are built on it, so it must never change.
    pub fn fingerprint(&self) -> u64 {
        let Function { name, system_name, file, start_line, address } = &*self.function;
        let numbers = [*start_line, self.line, i64::from(self.inlined)].map(i64::to_le_bytes);
        let texts = [name, system_name, file].into_iter();
        let texts = texts.chain(address.iter().flat_map(|at| [&at.binary, &at.build_id]));
        texts.fold(xxh3_64(numbers.as_flattened()), |hash, text| {
            xxh3_64_with_seed(text.as_bytes(), hash)
        })
    }

    /// A hash that stays the same while a process lives. Its file does not: Go gives a function the
    /// file of whichever of its lines it meets first, and that can be a line of inlined code.
    pub fn counter_key(&self) -> u64 {
        xxh3_64_with_seed(self.name().as_bytes(), self.line as u64)
    }
}

impl Function {
    /// Demangled if it is a linker symbol.
    pub fn of_symbol(symbol: &str, file: &str) -> Self {
        let name = demangle(symbol).unwrap_or_else(|| symbol.to_owned());
        Self { name, system_name: symbol.to_owned(), file: file.to_owned(), ..Self::default() }
    }

    pub fn text_bytes(&self) -> usize {
        let address = self.address.as_ref().map_or(0, |at| at.binary.len() + at.build_id.len());
        self.name.len() + self.system_name.len() + self.file.len() + address
    }
}

/// The last part of a Unix or Windows path.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A function's Go or Java package, Rust crate or C++ namespace. A name without one is its own.
pub fn package_of(name: &str) -> &str {
    let bare = name.trim_start_matches(['<', '&', ' ']);
    let bare = bare.strip_prefix("dyn ").or(bare.strip_prefix("mut ")).unwrap_or(bare);
    let is_word = |text: &str| text.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if let Some((first, _)) = bare.split_once("::").filter(|(first, _)| is_word(first)) {
        return first;
    }
    // Receivers, generics and arguments have dots and slashes of their own.
    let path = name.split(['(', '[', '<', ' ']).next().unwrap_or(name);
    let last = path.rfind('/').map_or(0, |slash| slash + 1);
    let Some(dot) = path[last..].find('.') else { return name };
    let is_class = |part: &str| part.starts_with(char::is_uppercase);
    let parts = Vec::from_iter(path[last..].split('.'));
    let end = match parts.iter().position(|part| is_class(part)) {
        // Java's, as java/util/HashMap.get.
        Some(0) if last > 0 => last - 1,
        // Java's, as java.util.HashMap.get. In Go, such a name is a method of a value.
        Some(class @ 2..) if class + 1 < parts.len() => {
            last + parts[..class].iter().map(|part| part.len() + 1).sum::<usize>() - 1
        }
        _ => last + dot,
    };
    if end == 0 { name } else { &name[..end] }
}

/// The last word of a function's name that its author wrote, such as `Get` of `db::Impl::Get(int)`.
pub fn written_name(function: &str) -> Option<String> {
    let (mut depth, mut outside) = (0usize, String::new());
    for letter in function.trim_end_matches(" const").chars() {
        depth += usize::from("(<[{".contains(letter));
        outside.push(if depth == 0 { letter } else { ' ' });
        depth = depth.saturating_sub(")>]}".contains(letter).into());
    }
    let words = outside.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let is_made_up = |word: &&str| {
        let stem = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        [
            "",
            "func",
            "gowrap",
            "deferwrap",
            "range",
            "operator",
            "cold",
            "part",
            "isra",
            "constprop",
        ]
        .contains(&stem)
    };
    words.into_iter().find(|word| !is_made_up(word)).map(str::to_owned)
}

/// The name of a mapped file that could be the program itself.
pub fn program_name(path: &str) -> Option<String> {
    let name = base_name(path).trim_end_matches(" (deleted)");
    let library = name.starts_with('[') || name.ends_with(".so") || name.contains(".so.");
    let printable = !name.is_empty() && name.len() <= 255 && !name.contains(char::is_control);
    (printable && !library).then(|| name.to_owned())
}

/// The readable form of a Rust or C++ linker symbol, if it is one.
pub fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with('_') {
        return None;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        // Plain C++ variables parse as Rust too, and read the same.
        return Some(format!("{rust:#}"));
    }
    if !symbol.trim_start_matches('_').starts_with('Z') {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()?.demangle(&Default::default()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linker_symbols_become_readable() {
        let rust = "_ZN4core3fmt5write17h0123456789abcdefE";
        assert_eq!(demangle(rust).unwrap(), "core::fmt::write");
        assert_eq!(demangle("_ZN7rocksdb6DBImpl3GetEi").unwrap(), "rocksdb::DBImpl::Get(int)");
        assert_eq!(demangle("_start"), None);
        assert_eq!(demangle("main.(*T).run"), None);
    }

    #[test]
    fn a_frame_without_a_name_shows_its_binary_and_offset() {
        let at =
            |binary: &str| Address { binary: binary.into(), offset: 0x2a, ..Address::default() };
        assert_eq!(Frame::unnamed(at("/usr/lib/libc.so.6")).name(), "libc.so.6+0x2a");
        assert_eq!(Frame::unnamed(at("")).name(), "0x2a");
    }

    #[test]
    fn a_package_is_found_in_each_language() {
        for (name, package) in [
            (
                "github.com/pingcap/tidb/session.(*session).Execute",
                "github.com/pingcap/tidb/session",
            ),
            ("slices.SortFunc[go.shape.[]a/b.C]", "slices"),
            ("time.Time.Add", "time"),
            ("main.run.func1.2", "main"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "alloc"),
            ("DB::Block::rows() const", "DB"),
            ("java.util.HashMap.get", "java.util"),
            ("java/util/HashMap.get", "java/util"),
            ("memcpy", "memcpy"),
            (".L12", ".L12"),
        ] {
            assert_eq!(package_of(name), package);
        }
    }

    #[test]
    fn a_function_is_looked_for_by_the_word_that_its_author_wrote() {
        for (function, word) in [
            ("rocksdb::DBImpl::Get(rocksdb::Slice const&) const", "Get"),
            ("github.com/a/b.(*Server).handle.func1.2", "handle"),
            ("<shop::Cart as core::fmt::Debug>::fmt::{{closure}}", "fmt"),
            ("slices.SortFunc[go.shape.int]", "SortFunc"),
            ("sha256_block.constprop.0", "sha256_block"),
        ] {
            assert_eq!(written_name(function).as_deref(), Some(word));
        }
    }
}
