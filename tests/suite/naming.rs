//! Every address of real programs gets the names that `addr2line -i` gives.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use flamelake_model::symbols::Richness;
use flamelake_model::{Address, AddressBase};
use flamelake_symbols::convert::convert;
use flamelake_symbols::table::{Chunk, Index};
use object::{Object, ObjectSymbol};

use crate::support::native::{Built, Calls, addr2line, build, call, instructions};
use crate::support::process::succeed;

struct Table {
    index: Index,
    chunks: Vec<Chunk>,
    notes: Vec<String>,
    /// The address of each symbol in its files.
    symbols: HashMap<String, u64>,
}

impl Table {
    fn of(paths: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let name = |path: &String| flamelake_model::frame::base_name(path).to_owned();
        let mut all = convert(
            &Vec::from_iter(paths.iter().map(|path| (name(path), path.into()))),
            folder.path(),
        );
        assert_eq!(all.len(), 1, "{all:?}");
        let bytes = std::fs::read(all[0].table.as_ref().unwrap()).unwrap();
        let index = Index::read(&bytes).unwrap();
        let chunk = |at| {
            let range = index.chunk_bytes(at);
            index.read_chunk(at, &bytes[range.start as usize..range.end as usize]).unwrap()
        };
        let mut symbols = HashMap::new();
        for bytes in paths.iter().map(|path| std::fs::read(path).unwrap()) {
            let file = object::File::parse(&*bytes).unwrap();
            symbols
                .extend(file.symbols().map(|one| (one.name().unwrap().to_owned(), one.address())));
        }
        Self {
            symbols,
            chunks: (0..index.chunk_count()).map(chunk).collect(),
            index,
            notes: all.remove(0).notes,
        }
    }

    fn calls_at(&mut self, offset: u64) -> Calls {
        let address = self.index.layout.virtual_address(offset, AddressBase::File).unwrap();
        let frames = self.index.chunk_of(address).and_then(|at| {
            self.chunks[at]
                .frames_at(address, &Address { binary: "work".into(), ..Address::default() })
        });
        frames
            .iter()
            .flatten()
            .map(|frame| call(frame.name(), &frame.function.file, frame.line))
            .collect()
    }
}

/// The addresses that differ from both tools, of how many. binutils 2.40 misreads some of DWARF 5,
/// and LLVM takes an outer function's name from the symbol table.
fn differences(table: &mut Table, reference: &Path, most: usize) -> (Vec<String>, usize) {
    let all = instructions(reference, most);
    let ask = |tool| addr2line(tool, reference, all.iter().map(|(address, _)| *address));
    let (gnu, llvm, mut different) = (ask("addr2line"), ask("llvm-addr2line"), Vec::new());
    let mut like_gnu = 0;
    for (address, offset) in &all {
        let (own, gnu, llvm) = (table.calls_at(*offset), &gnu[address], &llvm[address]);
        like_gnu += usize::from(own == *gnu);
        let is_like_one = |depth: usize| {
            // Of several symbols for one function, each tool picks its own.
            let parts = |call: &String| {
                call.rsplit_once(' ').map_or([call.clone(), String::new()], |(name, place)| {
                    [name, place].map(str::to_owned)
                })
            };
            let others = || [gnu, llvm].into_iter().filter(|other| other.len() == own.len());
            [0, 1].into_iter().all(|part| {
                others().any(|other| parts(&other[depth])[part] == parts(&own[depth])[part])
            })
        };
        let has_no_name = own.iter().all(|name| name.starts_with("work+0x"));
        let differs = if has_no_name {
            gnu != &["??"] && llvm != &["??"]
        } else {
            let symbol = |calls: &Calls| table.symbols.get(&calls.concat()).copied();
            let is_alias = symbol(&own).is_some() && symbol(&own) == symbol(gnu);
            !is_alias && !(0..own.len()).all(is_like_one)
        };
        if differs {
            different.push(format!("{address:#x}: {own:?}\n   GNU {gnu:?}\n  LLVM {llvm:?}"));
        }
    }
    println!(
        "{} instructions: {like_gnu} as GNU's addr2line, {} as neither",
        all.len(),
        different.len()
    );
    (different, all.len())
}

#[track_caller]
fn check(built: &Built, files: &[&str], reference: &str, richness: Richness) {
    let mut table = Table::of(&Vec::from_iter(files.iter().map(|name| built.path(name))));
    let (different, count) = differences(&mut table, built.path(reference).as_ref(), 20_000);
    assert!(
        count > 100 && different.is_empty(),
        "{files:?}: {} of {count}\n{}",
        different.len(),
        different[..different.len().min(4)].join("\n")
    );
    assert_eq!(table.index.richness(), richness);
}

/// The debug file comes alone, so the offsets of the stripped file must be inferred.
fn check_builds(all: &[&str]) {
    for how in all {
        println!("{how}");
        let built = build(how);
        built.split("work");
        check(&built, &["apart/work.debug"], "whole", Richness::Lines);
    }
}

#[test]
fn c_names_as_addr2line_does_with_either_linker() {
    check_builds(&[
        "gcc -pie",
        "gcc -no-pie",
        "gcc -pie -fuse-ld=lld",
        "gcc -no-pie -fuse-ld=lld -gdwarf-4",
        "gcc -gz",
    ]);
}

#[test]
fn cpp_names_as_addr2line_does_with_either_linker() {
    check_builds(&["g++ -pie", "g++ -no-pie -fuse-ld=lld -ffunction-sections -Wl,--gc-sections"]);
}

#[test]
fn rust_names_as_addr2line_does_with_either_linker() {
    check_builds(&["rustc -Clinker-features=-lld", "rustc -Crelocation-model=static", "rustc"]);
}

#[test]
fn go_names_as_addr2line_does_even_when_stripped() {
    for how in ["go", "go -buildmode=pie"] {
        let built = build(how);
        built.split("work");
        check(&built, &["whole"], "whole", Richness::Lines);
        check(&built, &["work"], "whole", Richness::GoLines);
    }
}

#[test]
fn debug_information_is_found_in_each_of_its_places() {
    let built = build("g++");
    built.split("work");
    built.shell("cp apart/work.debug one; cp one two; dwz -m shared one two");
    check(&built, &["work", "one", "shared"], "whole", Richness::Lines);
    let alone = Table::of(&[built.path("one")]);
    assert!(alone.index.richness() == Richness::Functions && alone.notes[0].contains("shared"));

    built.shell("strip -g -o functions whole; strip -g -o mini apart/work.debug; xz mini");
    check(&built, &["functions"], "functions", Richness::Functions);
    built.shell("objcopy --add-section .gnu_debugdata=mini.xz work packed");
    check(&built, &["packed"], "functions", Richness::Functions);
    // The nearest exported name would be a wrong one. But its addresses are still one function.
    let (mut exports, main) = (Table::of(&[built.path("work")]), built.offset_of("main"));
    assert_eq!(
        [main, main + 9].map(|at| exports.calls_at(at).concat()),
        [(); 2].map(|()| format!("work+{main:#x}"))
    );
    assert_eq!(exports.index.richness(), Richness::Exports);

    let built = build("gcc -gdwarf-4 -gsplit-dwarf");
    built.shell("dwp -e whole -o whole.dwp");
    check(&built, &["whole", "whole.dwp"], "whole", Richness::Lines);
    assert!(Table::of(&[built.path("whole")]).notes[0].contains(".dwp"));
}

fn check_installed(path: &str) {
    let found = flamelake_symbols::companions::Bundle::gather(
        std::fs::File::open(path).unwrap(),
        path.as_ref(),
        "/".as_ref(),
    )
    .unwrap();
    let by_descriptor = |(_, file): &(String, std::fs::File)| {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))
    };
    let mut table = Table::of(&Vec::from_iter(found.files.iter().map(by_descriptor)));
    let (different, _) = differences(&mut table, path.as_ref(), 200_000);
    assert!(different.is_empty(), "{}", different[..different.len().min(8)].join("\n"));
}

/// It has what small programs lack, such as inlined calls of one line that take turns.
#[test]
fn the_systems_libc_names_as_addr2line_does() {
    check_installed(succeed(Command::new("gcc").arg("-print-file-name=libc.so.6")).stdout.trim());
}

#[test]
#[ignore = "compares the binary that FLAMELAKE_BINARY names; see docs/performance.md"]
fn any_binary_names_as_addr2line_does() {
    check_installed(&std::env::var("FLAMELAKE_BINARY").unwrap());
}
