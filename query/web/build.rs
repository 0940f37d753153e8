//! Bundles the UI with Vite, and lists its files for `src/lib.rs` to embed.
//!
//! It works on a copy under `OUT_DIR`, so that a build leaves the source as it found it.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCES: [&str; 6] =
    ["ui", "index.html", "package.json", "package-lock.json", "tsconfig.json", "vite.config.ts"];

type Outcome = Result<(), Box<dyn Error>>;

fn main() {
    if let Err(error) = bundle() {
        println!("cargo::error={}", error.to_string().replace('\n', " "));
    }
}

fn bundle() -> Outcome {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let work = out.join("web");
    let _ = fs::remove_dir_all(work.join("ui"));
    fs::create_dir_all(&work)?;
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        copy(Path::new(source), &work.join(source))?;
    }
    let (lock, installed) = (fs::read("package-lock.json")?, work.join("node_modules/.installed"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(&work, &["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])?;
        fs::write(installed, lock)?;
    }
    npm(&work, &["run", "build"])?;

    let dist = work.join("dist");
    let mut list = format!("const PAGE: &[u8] = include_bytes!({:?});\n", dist.join("index.html"));
    list += "const ASSETS: &[(&str, &[u8])] = &[\n";
    let mut names = fs::read_dir(dist.join("assets"))?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    for name in &names {
        if let Some(plain) = name.to_string_lossy().strip_suffix(".gz") {
            writeln!(list, "({plain:?}, include_bytes!({:?})),", dist.join("assets").join(name))?;
        }
    }
    Ok(fs::write(out.join("files.rs"), list + "];\n")?)
}

fn copy(from: &Path, to: &Path) -> Outcome {
    if !from.is_dir() {
        return Ok(fs::copy(from, to).map(drop)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

fn npm(folder: &Path, args: &[&str]) -> Outcome {
    let output = Command::new("npm").args(args).current_dir(folder).output();
    let output = output
        .map_err(|error| format!("the web UI needs Node.js 20.19 or later, with npm: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Err(format!("npm {} failed for the web UI: {said}", args.join(" ")).into())
}
