//! Targets in the files of Prometheus's file discovery.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use encoding_rs::UTF_8;
use flamelake_model::Labels;
use flamelake_model::fleet::Problem;
use flamelake_model::labels::SERVICE;
use serde::Deserialize;
use serde_yaml_ng::Value;

use super::Found;
use crate::address::base_url;
use crate::target::Target;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(crate) struct Files {
    patterns: Vec<String>,
    scheme: &'static str,
    labels: Labels,
    known: BTreeMap<PathBuf, File>,
}

#[derive(Default)]
struct File {
    content: Vec<u8>,
    /// From the last content that could be read.
    targets: Vec<Target>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a group with targets and labels")]
struct Group {
    targets: Option<Vec<String>>,
    labels: Option<BTreeMap<String, Value>>,
}

impl Files {
    pub fn new(patterns: &[String], scheme: &'static str, labels: Labels) -> anyhow::Result<Self> {
        for pattern in patterns {
            glob::Pattern::new(pattern).with_context(|| format!("cannot use {pattern:?}"))?;
        }
        Ok(Self { patterns: patterns.to_vec(), scheme, labels, known: BTreeMap::new() })
    }

    pub fn refresh(&mut self) -> Found {
        let mut problems = Vec::new();
        let mut before = std::mem::take(&mut self.known);
        // Editors and Kubernetes leave hidden copies beside a file.
        let visible =
            glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
        for pattern in &self.patterns {
            let matches = glob::glob_with(pattern, visible).into_iter().flatten().flatten();
            let paths: Vec<PathBuf> = matches.filter(|path| !path.is_dir()).collect();
            if paths.is_empty() {
                problems
                    .push(Problem { source: pattern.clone(), message: "no file matches".into() });
            }
            for path in paths {
                let file = self.known.remove(&path).or_else(|| before.remove(&path));
                let file = self.reread(&path, file.unwrap_or_default());
                self.known.insert(path, file);
            }
        }
        problems.extend(self.known.iter().filter_map(|(path, file)| {
            let message = format!("its earlier targets stand: {}", file.error.as_ref()?);
            Some(Problem { source: path.display().to_string(), message })
        }));
        Found { targets: self.known.values().flat_map(|f| f.targets.clone()).collect(), problems }
    }

    fn reread(&self, path: &Path, known: File) -> File {
        let failed = |content, error: anyhow::Error| File {
            content,
            targets: known.targets.clone(),
            error: Some(format!("{error:#}")),
        };
        let content = match read(path) {
            Ok(content) if content == known.content && !content.is_empty() => return known,
            Ok(content) => content,
            Err(error) => return failed(Vec::new(), error),
        };
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        match parse(&content, &stem, self.scheme, &self.labels) {
            Ok(targets) => File { content, targets, error: None },
            Err(error) => failed(content, error),
        }
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    ensure!(content.len() as u64 <= MAX_FILE_BYTES, "it is larger than 16 MiB");
    Ok(content)
}

/// The service is the label `service`, or `job`, or else the file's own name. No IO.
fn parse(content: &[u8], stem: &str, scheme: &str, shared: &Labels) -> anyhow::Result<Vec<Target>> {
    let (text, _, is_malformed) = UTF_8.decode(content);
    ensure!(!is_malformed, "it is neither UTF-8 nor UTF-16 text");
    // JSON is nearly all YAML, but not when tabs indent it.
    let groups: Option<Vec<Group>> = match serde_json::from_str(&text) {
        Ok(groups) => groups,
        Err(_) => serde_yaml_ng::from_str(&text)
            .context("it is not a list like [{targets: [HOST:PORT], labels: {service: NAME}}]")?,
    };
    let mut targets = Vec::new();
    for group in groups.unwrap_or_default() {
        let mut labels = shared.clone();
        labels.remove(SERVICE);
        for (name, value) in group.labels.unwrap_or_default() {
            let value = match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                Value::Bool(flag) => flag.to_string(),
                Value::Number(number) if !number.is_f64() => number.to_string(),
                // A version such as 1.10 would turn into 1.1.
                _ => anyhow::bail!("the label {name:?} must be text; put its value in quotes"),
            };
            labels.insert(name, value);
        }
        let scheme = labels.get("__scheme__").map_or(scheme, String::as_str).to_owned();
        labels.retain(|name, value| !name.starts_with("__") && !value.is_empty());
        let service = labels.get(SERVICE).or(labels.get("job")).map_or(stem, String::as_str);
        for (at, address) in group.targets.unwrap_or_default().iter().enumerate() {
            // Not quoted, since it may hold a password.
            let base = base_url(address, &scheme).map_err(anyhow::Error::msg);
            let base = base.with_context(|| format!("target {} of {service}", at + 1))?;
            targets.push(Target::new(service, base, labels.clone())?);
        }
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(targets: &[Target]) -> String {
        let line =
            |one: &Target| format!("{} {} {:?}", one.id(), one.shown_url(), one.origin.labels);
        targets.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    fn check(content: impl AsRef<[u8]>, expected: &str) {
        let found = parse(content.as_ref(), "stem", "http", &Labels::new());
        let found = found.map_or_else(|error| format!("{error:#}"), |targets| described(&targets));
        assert!(found == expected || (found.contains(expected) && !expected.is_empty()), "{found}");
    }

    #[test]
    fn json_and_yaml_are_read_as_people_save_them() {
        let expected = r#"api h:1 https://h:1 {"job": "api", "shard": "7"}"#;
        let json = "[\r\n\t{\"targets\": [\"h:1\"],\r\n\t \"labels\": {\"job\": \"api\", \
                    \"shard\": \"7\", \"__scheme__\": \"https\", \"__meta_x\": \"y\"}}]";
        let yaml = "# prod\n- targets:\n  - https://h:1\n  labels: {job: api, shard: 7, gone: }\n";
        for text in [json, yaml] {
            check(text, expected);
            check(format!("\u{feff}{text}"), expected);
            let wide = format!("\u{feff}{text}");
            check(wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), expected);
        }
        check("- targets: [h:1]", "stem h:1 http://h:1 {}");
        check("- {targets: [h:1], labels: {service: s, instance: i}}", "s i http://h:1 {}");
        ["", "# none\n", "[]", "- targets:\n"].iter().for_each(|text| check(text, ""));
    }

    #[test]
    fn a_mistake_is_named() {
        check("- target: [h:1]", "unknown field `target`");
        check("targets: [h:1]", "it is not a list like");
        check("- targets: [h:1, 'ftp://h']", "target 2 of stem: the URL must start");
        check("- {targets: [h:1], labels: {version: 1.10}}", "put its value in quotes");
    }

    #[test]
    fn a_broken_file_keeps_its_targets_and_a_deleted_one_loses_them() {
        let folder = tempfile::tempdir().unwrap();
        let (path, pattern) = (folder.path().join("api.yml"), folder.path().join("*.yml"));
        let mut files =
            Files::new(&[pattern.display().to_string()], "http", Labels::new()).unwrap();
        let mut after = |content: Option<&str>| {
            content
                .map_or_else(|| std::fs::remove_file(&path), |c| std::fs::write(&path, c))
                .unwrap();
            let found = files.refresh();
            (found.targets.len(), found.problems.len())
        };
        assert_eq!(after(Some("- targets: [a:1, b:1]")), (2, 0));
        assert_eq!(after(Some("- targets: [a:1, ")), (2, 1));
        assert_eq!(after(Some("- targets: [a:1]")), (1, 0));
        assert_eq!(after(None), (0, 1));
    }
}
