//! What travels on the bus: one profile, or one failed attempt, with all that is known about it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::Xxh3Default;

use crate::fleet::TargetId;
use crate::limits::MAX_CLOCK_LEAD;
use crate::{Endpoint, Origin, Profile, UnixNanos};

/// Equal for two records that must not both count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProfileId(pub u128);

impl ProfileId {
    /// For a push or an import. `start` is `None` for an imported file that has no time.
    pub fn of_content(origin: &Origin, start: Option<UnixNanos>, profile: &Profile) -> Self {
        let start = start.map(|start| start.0.to_string()).unwrap_or_default();
        let content = format!("{:x}", profile.fingerprint());
        let labels = origin.pairs().flat_map(|(name, value)| [name, value]);
        Self::hash(["content", &start, &content].into_iter().chain(labels))
    }

    /// For a scheduled scrape. It ignores content, so that a second agent cannot double it.
    pub fn of_round(origin: &Origin, endpoint: &str, round: Round) -> Self {
        let round = round.start.seconds().to_string();
        Self::hash(["round", origin.cluster(), &origin.service, &origin.instance, endpoint, &round])
    }

    /// For one part of a capture, so that taking it again after a restart cannot double it.
    pub fn of_capture(capture: &str, target: &TargetId, part: &str) -> Self {
        Self::hash(["capture", capture, &target.cluster, &target.service, &target.instance, part])
    }

    fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = Xxh3Default::new();
        for part in parts {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part.as_bytes());
        }
        Self(hash.digest128())
    }
}

impl fmt::Display for ProfileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for ProfileId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// One interval of a scrape schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round {
    /// A whole second, and a multiple of the interval.
    pub start: UnixNanos,
    pub interval: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Scrape,
    Capture,
    Push,
    Import,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Scrape => "scrape",
            Self::Capture => "capture",
            Self::Push => "push",
            Self::Import => "import",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Scrape, Self::Capture, Self::Push, Self::Import];
        all.into_iter().find(|source| source.as_str() == name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Ok,
    Failed(String),
    /// The target does not offer this profile, as a Rust program offers no goroutines.
    NotApplicable(String),
}

impl Status {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed(_) => "failed",
            Self::NotApplicable(_) => "not_applicable",
        }
    }

    pub fn from_name(name: &str, reason: &str) -> Option<Self> {
        let all = [Self::Ok, Self::Failed(reason.into()), Self::NotApplicable(reason.into())];
        all.into_iter().find(|status| status.as_str() == name)
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Ok => None,
            Self::Failed(reason) | Self::NotApplicable(reason) => Some(reason),
        }
    }

    pub fn is_ok(&self) -> bool {
        matches!(self, Self::Ok)
    }

    /// Whether the scrape found no process there, as opposed to one that did not answer well.
    /// Only the reason is stored, so agents must keep these words in it.
    pub fn is_absence(&self) -> bool {
        let Self::Failed(why) = self else { return false };
        why.contains("cannot connect")
            || why.starts_with("not asked: PD")
            || why.starts_with("no process")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it is dated {0}, more than a day ahead; mend the sender's clock, or give a time")]
pub struct AheadOfClock(pub UnixNanos);

/// Everything about a profile but its samples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub id: ProfileId,
    pub origin: Arc<Origin>,
    /// When the profile starts.
    pub time: UnixNanos,
    /// The profile carried no time, so `time` is when it arrived.
    pub time_substituted: bool,
    pub source: Source,
    /// What an agent asked for.
    pub endpoint: Option<Endpoint>,
    pub round: Option<Round>,
    pub capture_id: Option<String>,
    /// The counters behind this delta started anew during its interval.
    pub restarted: bool,
    pub status: Status,
}

impl Header {
    /// It would never expire.
    pub fn check_not_ahead(&self, now: UnixNanos) -> Result<(), AheadOfClock> {
        if self.time > now + MAX_CLOCK_LEAD { Err(AheadOfClock(self.time)) } else { Ok(()) }
    }

    /// A successful profile outside any schedule or capture.
    pub fn new(
        id: ProfileId,
        origin: impl Into<Arc<Origin>>,
        time: UnixNanos,
        source: Source,
    ) -> Self {
        Self {
            id,
            origin: origin.into(),
            time,
            time_substituted: false,
            source,
            endpoint: None,
            round: None,
            capture_id: None,
            restarted: false,
            status: Status::Ok,
        }
    }
}

/// An imported file or a target's reply, byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Original {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// A pushed pprof file, gzipped or not, and what its sender said of its values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SentPprof<'a> {
    pub content: &'a [u8],
    pub type_name: Option<String>,
    pub rate_hz: Option<u32>,
    pub is_cumulative: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub header: Header,
    /// After a failure it has no samples, and its measures say what is missing.
    pub profile: Profile,
    /// An increase comes from two replies, and has the later one first.
    pub originals: Vec<Original>,
}

impl Record {
    /// Roughly, and without the names that it shares with other records.
    pub fn memory_bytes(&self) -> usize {
        let originals: usize = self.originals.iter().map(|original| original.bytes.len()).sum();
        size_of::<Self>() + self.profile.memory_bytes() + originals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Frame, Kind, Measure, ProfileBuilder, SampleLabels};

    /// Stored ids are compared with new ones, so a change would let a resend count twice.
    #[test]
    fn ids_never_change() {
        let origin =
            Origin::from_labels([("cluster".into(), "c".into())].into(), "api", "a:1").unwrap();
        let mut builder = ProfileBuilder::new(
            vec![Measure::standard("cpu", Kind::Delta)],
            Duration::from_secs(10),
        )
        .unwrap();
        let frame = builder.add_frame(Frame { line: 7, ..Frame::named("main") }).unwrap();
        let labels = builder.add_labels(SampleLabels::one("thread", "t")).unwrap();
        builder.add_sample(&[frame], labels, &[3]).unwrap();
        let start = UnixNanos::from_seconds(1_800_000_000);
        let ids = [
            ProfileId::of_content(&origin, Some(start), &builder.finish().unwrap()),
            ProfileId::of_round(
                &origin,
                "heap",
                Round { start, interval: Duration::from_secs(60) },
            ),
        ];
        assert_eq!(
            ids.map(|id| id.to_string()),
            ["71b81b424c777338d413afb76f668ed7", "79ed49ca50de0e2ba00be58672c9a066"]
        );
    }
}
