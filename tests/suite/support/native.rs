//! Builds the programs in `programs/native`, and says what reference tools find in them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use flamelake_model::frame::demangle;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use tempfile::TempDir;

use super::process::{Cli, go, succeed};
use super::source_path;

/// The outermost function first, each as `name file:line`.
pub type Calls = Vec<String>;

pub struct Built {
    pub folder: TempDir,
    /// With its debug information.
    pub whole: PathBuf,
}

/// Optimised, and without frame pointers but in Go. `how` is a compiler and more of its flags.
pub fn build(how: &str) -> Built {
    let folder = tempfile::tempdir().unwrap();
    let (whole, mut words) = (folder.path().join("whole"), how.split(' '));
    let source = |name| source_path("programs/native").join(name);
    let mut command;
    match words.next().unwrap() {
        "go" => {
            command = go();
            command
                .current_dir(source_path("programs/go"))
                .arg("build")
                .args(words)
                .arg("-o")
                .arg(&whole)
                .arg("./work");
        }
        "rustc" => {
            command = Command::new("rustc");
            command
                .args(["--edition=2024", "-O", "-g"])
                .args(words)
                .arg("-o")
                .arg(&whole)
                .arg(source("work.rs"));
        }
        compiler => {
            command = Command::new(compiler);
            command.current_dir(&folder).args([
                "-O2",
                "-g",
                "-fomit-frame-pointer",
                "-pthread",
                "-Wl,--build-id",
            ]);
            command.args(words).arg("-o").arg(&whole).arg(source(if compiler == "g++" {
                "work.cc"
            } else {
                "work.c"
            }));
        }
    }
    succeed(&mut command);
    Built { folder, whole }
}

impl Built {
    /// Runs a shell's commands beside the program.
    pub fn shell(&self, script: &str) -> String {
        succeed(Command::new("sh").args(["-ec", script]).current_dir(&self.folder)).stdout
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// Makes `name`, which is stripped, and `apart/name.debug`, which no link leads to.
    pub fn split(&self, name: &str) -> String {
        self.shell(&format!("mkdir -p apart; objcopy --only-keep-debug whole apart/{name}.debug; strip -o {name} whole"));
        self.path(name)
    }

    pub fn build_id(&self) -> String {
        let bytes = std::fs::read(&self.whole).unwrap();
        flamelake_symbols::hex(object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap())
    }

    /// Of a function's first instruction, in the file.
    pub fn offset_of(&self, symbol: &str) -> u64 {
        let bytes = std::fs::read(&self.whole).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let text = file.section_by_name(".text").unwrap();
        file.symbol_by_name(symbol).unwrap().address() - text.address()
            + text.file_range().unwrap().0
    }
}

/// The address and the file offset of each instruction, thinned out to about `most`.
pub fn instructions(binary: &Path, most: usize) -> Vec<(u64, u64)> {
    let bytes = std::fs::read(binary).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file
        .sections()
        .find(|one| one.kind() == SectionKind::Text && one.name() == Ok(".text"))
        .unwrap();
    let listing =
        succeed(Command::new("objdump").args(["-d", "-j.text", "--no-show-raw-insn"]).arg(binary))
            .stdout;
    let is_padding =
        |code: &str| ["nop", "int3", "xchg   %ax,%ax"].iter().any(|word| code.contains(word));
    let lines = listing
        .lines()
        .filter_map(|line| line.split_once(":\t"))
        .filter(|(_, code)| !is_padding(code));
    let all = Vec::from_iter(
        lines.filter_map(|(address, _)| u64::from_str_radix(address.trim(), 16).ok()),
    );
    let offset = |address| address - text.address() + text.file_range().unwrap().0;
    all.iter()
        .step_by(all.len().div_ceil(most))
        .map(|address| (*address, offset(*address)))
        .collect()
}

/// What `tool -a -f -i` says of each address.
pub fn addr2line(
    tool: &str,
    binary: &Path,
    addresses: impl Iterator<Item = u64>,
) -> BTreeMap<u64, Calls> {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, String::from_iter(addresses.map(|address| format!("{address:#x}\n"))))
        .unwrap();
    let mut command = Command::new(tool);
    let text = succeed(
        command.args(["-a", "-f", "-i", "-e"]).arg(binary).stdin(File::open(&list).unwrap()),
    )
    .stdout;
    let (mut all, mut lines, mut address) = (BTreeMap::<u64, Calls>::new(), text.lines(), 0);
    while let Some(line) = lines.next() {
        match line.strip_prefix("0x") {
            Some(digits) => address = u64::from_str_radix(digits, 16).unwrap(),
            None => {
                let place = lines.next().unwrap().split(" (discriminator").next().unwrap();
                let (file, number) = place.rsplit_once(':').unwrap();
                let name = demangle(line).unwrap_or(line.to_owned());
                all.entry(address)
                    .or_default()
                    .insert(0, call(&name, file, number.parse().unwrap_or(0)));
            }
        }
    }
    all
}

/// Tools join a file's folders in different ways, and some give a file where there is no line.
pub fn call(name: &str, file: &str, line: i64) -> String {
    // These are only in a symbol's name: for a rarely run part, and for Go's assembly.
    let name = name.trim_end_matches(" [clone .cold]").trim_end_matches(".abi0");
    // Go's linker writes a dot for this, where Go's own profiles keep it.
    let name = name.replace('·', ".");
    match line {
        0 => name,
        // Go's own table has this where its DWARF has nothing.
        _ if file.ends_with("<autogenerated>") => name,
        _ => format!("{name} {}:{line}", flamelake_model::frame::base_name(file)),
    }
}

/// Each stack, root first, with its value.
pub fn stacks(cli: &Cli, more: &[&str]) -> Vec<(Vec<String>, f64)> {
    let folded = cli.ok(&[&["flamegraph", "--format", "folded"], more].concat()).stdout;
    let stack = |line: &str| {
        let (names, value) = line.rsplit_once(' ').unwrap();
        (names.split(';').map(str::to_owned).collect(), value.parse().unwrap())
    };
    folded.lines().map(stack).collect()
}

/// Of the stacks that `is_counted` accepts.
pub fn share(stacks: &[(Vec<String>, f64)], is_counted: impl Fn(&[String]) -> bool) -> f64 {
    let part: f64 =
        stacks.iter().filter(|(names, _)| is_counted(names)).map(|(_, value)| value).sum();
    part / stacks.iter().map(|(_, value)| value).sum::<f64>()
}

pub fn has(name: &str) -> impl Fn(&[String]) -> bool {
    move |names| names.iter().any(|own| own == name)
}
