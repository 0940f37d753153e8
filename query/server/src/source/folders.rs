//! Reads source files from a folder, or from a revision of a git checkout.
//!
//! Invariant: a path from a profile leads to nothing outside the folder, and to no hidden file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;

use flamelake_model::Origin;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::{Found, MAX_FILE_BYTES};

/// The first that an instance has names its commit. The last may also be no commit at all.
const REVISION_LABELS: [&str; 6] =
    ["revision", "git_hash", "commit", "service_git_ref", "vcs.ref.head.revision", VERSION];
const VERSION: &str = "version";
const MAX_PATH_PARTS: usize = 16;
const GIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct SourceFolder {
    /// Without one, it is tried for every service.
    service: Option<String>,
    /// With no link in it.
    root: PathBuf,
}

impl FromStr for SourceFolder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = text.split_once('=').filter(|_| !Path::new(text).is_dir());
        let folder = named.map_or(text, |(_, folder)| folder);
        let root = Path::new(folder).canonicalize().ok().filter(|root| root.is_dir());
        let root = root.ok_or_else(|| format!("there is no folder {folder}"))?;
        Ok(Self { service: named.map(|(service, _)| service.to_owned()), root })
    }
}

/// The ends of a path that could lie within a folder, longest first. No IO.
fn path_ends(path: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let visible =
        parts.iter().rev().take_while(|part| !part.starts_with('.') && !part.contains('\0'));
    let count = visible.count().min(MAX_PATH_PARTS);
    (parts.len() - count..parts.len()).map(|start| parts[start..].join("/")).collect()
}

/// With the label that gives it.
fn revision_of(origin: &Origin) -> Option<(&'static str, &str)> {
    REVISION_LABELS.iter().find_map(|label| Some((*label, origin.get(label)?)))
}

async fn read_text(source: impl AsyncRead + Unpin) -> Option<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).await.ok()?;
    (bytes.len() <= MAX_FILE_BYTES).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

impl SourceFolder {
    /// What git prints, if it succeeds.
    async fn git(&self, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.root).args(arguments).env("GIT_NO_LAZY_FETCH", "1");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().ok()?;
        let run = async {
            let text = read_text(child.stdout.take()?).await?;
            child.wait().await.ok()?.success().then_some(text)
        };
        tokio::time::timeout(GIT_TIMEOUT, run).await.ok()?
    }

    /// A version's tag often starts with `v`.
    async fn commit_of(&self, revision: &str) -> Option<String> {
        let is_plain = revision.starts_with(|first: char| first.is_ascii_alphanumeric())
            && revision
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "._-+/".contains(letter));
        for name in [revision.to_owned(), format!("v{revision}")].iter().filter(|_| is_plain) {
            if let Some(commit) =
                self.git(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await
            {
                return Some(commit.trim().to_owned());
            }
        }
        None
    }

    async fn read(&self, commit: Option<&str>, path: &str) -> Option<String> {
        if let Some(commit) = commit {
            return self.git(&["cat-file", "blob", &format!("{commit}:./{path}")]).await;
        }
        // A link may lead anywhere.
        let real = tokio::fs::canonicalize(self.root.join(path)).await.ok()?;
        let mut within = real.strip_prefix(&self.root).ok()?.iter();
        if within.any(|part| part.as_encoded_bytes().starts_with(b".")) || !real.is_file() {
            return None;
        }
        read_text(tokio::fs::File::open(real).await.ok()?).await
    }

    /// The error says why the file, which is there, may not be the one that ran.
    pub(super) async fn find(
        &self,
        origins: &BTreeSet<&Origin>,
        path: &str,
        fits: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Option<Found>, String> {
        let own = origins
            .iter()
            .filter(|one| self.service.as_ref().is_none_or(|name| *name == one.service));
        let revisions = BTreeSet::from_iter(own.map(|origin| revision_of(origin)));
        let Some(first) = revisions.first().copied() else { return Ok(None) };
        let commit = match first {
            Some((_, revision)) => self.commit_of(revision).await,
            None => None,
        };
        let mut found = None;
        for end in path_ends(path) {
            found = self.read(commit.as_deref(), &end).await.filter(|text| fits(text));
            if found.is_some() {
                break;
            }
        }
        let Some(text) = found else { return Ok(None) };
        if let (2.., Some(Some((label, _)))) = (revisions.len(), revisions.last()) {
            return Err(format!(
                "These profiles are of several revisions. To see the code, choose one {label}."
            ));
        }
        let note = match (first, commit) {
            (Some((_, revision)), Some(_)) => format!("From git, at {revision}."),
            (Some((label, revision)), None)
                if label != VERSION && self.git(&["rev-parse", "HEAD"]).await.is_some() =>
            {
                return Err(format!(
                    "The checkout does not have the revision {revision}. Fetch it."
                ));
            }
            _ => "From the folder as it is now, which may not be the code that ran.".to_owned(),
        };
        Ok(Some(Found { text, note }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_end_of_a_path_climbs_or_is_hidden() {
        assert_eq!(path_ends("/build/./obj/../src/a.c"), ["build/src/a.c", "src/a.c", "a.c"]);
        assert_eq!(path_ends("../../etc/passwd"), ["etc/passwd", "passwd"]);
        assert_eq!(path_ends("/app/.git/config"), ["config"]);
        assert!(path_ends("/app/.env").is_empty());
    }
}
