//! Finds the debug files of a binary, in the places where debuggers look.

use std::fs::File;
use std::path::{Path, PathBuf};

use flamelake_model::frame::base_name;
use object::ReadCache;

use crate::elf::Elf;
use crate::{Richness, SymbolError};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// An open binary with its debug files: one upload.
pub struct Bundle {
    /// Best first.
    pub ids: Vec<String>,
    pub richness: Richness,
    /// Each with its name. The binary comes first.
    pub files: Vec<(String, File)>,
}

/// What is needed of a file to find its companions.
struct Links {
    ids: Vec<String>,
    gnu_id: Option<String>,
    is_binary: bool,
    richness: Richness,
    debug_file: Option<String>,
    supplement: Option<(String, String)>,
}

impl Links {
    fn read(file: &File) -> Result<Self, SymbolError> {
        let cache = ReadCache::new(file);
        let elf = Elf::parse(&cache)?;
        Ok(Self {
            ids: elf.ids(),
            gnu_id: elf.gnu_id(),
            is_binary: elf.is_binary(),
            richness: elf.richness(),
            debug_file: elf.debug_link().map(|(name, _)| base_name(&name).to_owned()),
            supplement: elf.supplement(),
        })
    }
}

/// Opens only a plain file, since a pipe or a device could block.
pub fn open_plain(path: &Path) -> std::io::Result<File> {
    match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(std::io::Error::other("it is not a plain file")),
    }
}

/// The build id of the file that holds the DWARF which this one shares with others.
pub fn supplement_id(file: &File) -> Option<String> {
    Links::read(file).ok()?.supplement.map(|(_, id)| id)
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into())
}

impl Bundle {
    /// `path` is absolute, as a process sees it whose root folder is `root`.
    pub fn gather(binary: File, path: &Path, root: &Path) -> Result<Self, SymbolError> {
        let mut links = Links::read(&binary)?;
        if !links.is_binary {
            return Err(SymbolError::Unusable("it is no program or library".to_owned()));
        }
        let name_of = |path: &Path| base_name(&path.to_string_lossy()).to_owned();
        let first_of = |paths: Vec<PathBuf>, fits: &dyn Fn(&Links) -> bool| {
            paths.into_iter().find_map(|path| {
                let file = open_plain(&root.join(path.strip_prefix("/").ok()?)).ok()?;
                Links::read(&file).ok().filter(fits).map(|links| (path, file, links))
            })
        };
        let (ids, mut files) = (links.ids.clone(), vec![(name_of(path), binary)]);
        let mut holder = path.to_owned();

        if links.richness < Richness::Lines {
            let mut paths = Vec::from_iter(links.gnu_id.as_deref().and_then(by_build_id));
            if let (Some(name), Some(folder)) = (&links.debug_file, path.parent()) {
                let mirror = PathBuf::from(format!("{DEBUG_FOLDER}{}", folder.display()));
                paths.extend(
                    [folder.to_owned(), folder.join(".debug"), mirror].map(|at| at.join(name)),
                );
            }
            let fits =
                |debug: &Links| debug.gnu_id == links.gnu_id && debug.richness > links.richness;
            if let Some((found, file, debug)) = first_of(paths, &fits) {
                files.push((name_of(&found), file));
                (holder, links) = (found, debug);
            }
        }
        if let Some((name, id)) = &links.supplement {
            let mut paths = Vec::from_iter(by_build_id(id));
            // An unpacked package has it under the same folder as the debug file.
            paths.extend(holder.ancestors().map(|top| top.join(name.trim_start_matches('/'))));
            let found = first_of(paths, &|other| other.gnu_id.as_ref() == Some(id));
            files.extend(found.map(|(path, file, _)| (name_of(&path), file)));
        }
        let package = first_of(vec![path.with_added_extension("dwp")], &|other| !other.is_binary);
        files.extend(package.map(|(path, file, _)| (name_of(&path), file)));
        Ok(Self { ids, richness: links.richness, files })
    }
}
