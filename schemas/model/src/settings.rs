//! How continuous profiling runs, and how long its data stays.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Origin, Selector};

const DAY: u64 = 86_400;
const MAX_RETENTION_SECONDS: u64 = 36_525 * DAY;
/// Below this, a budget is a slip of the unit that would delete everything.
const MIN_BUDGET_BYTES: u64 = 1 << 20;
const MAX_EXCLUSIONS: usize = 64;

pub const WHY_TIFLASH_IS_OPT_IN: &str = "repeated CPU profiling has been linked to TiFlash crashes \
                                         and corrupt reads (pingcap/tiflash#5285, #5292)";

/// Declares the settings, and the form in which each may be missing, from one list.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        pub struct Settings {
            $($(#[$doc])* pub $name: $type,)*
        }

        /// Some of the settings. Those left out stay as they are.
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        pub struct SettingsChange {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$type>,)*
        }

        impl SettingsChange {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// These values, and those of `base` where there is none.
            pub fn over(&self, base: &Self) -> Self {
                Self { $($name: self.$name.as_ref().or(base.$name.as_ref()).cloned(),)* }
            }

            /// The values that `earlier` lacks, or has otherwise.
            fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.as_ref().filter(|_| self.$name != earlier.$name).cloned(),)* }
            }

            fn with_defaults(self) -> Settings {
                Settings { $($name: self.$name.unwrap_or($default),)* }
            }
        }
    };
}

settings! {
    /// Whether targets are scraped on a schedule. Captures and pushes work either way.
    enabled: bool = true,
    /// From one round to the next.
    interval_seconds: u64 = 60,
    /// Of each CPU profile.
    duration_seconds: u64 = 10,
    /// How long a target has to answer, beyond a CPU profile's duration.
    timeout_seconds: u64 = 30,
    /// Scheduled and pushed profiles are deleted at this age. Captures and imports are not.
    retention_seconds: u64 = 3 * DAY,
    /// Hourly sums of those profiles stay until this age, as history. Zero for none.
    history_seconds: u64 = 400 * DAY,
    /// Past this the oldest data is deleted, and new imports, captures and pins are refused. Zero
    /// for no limit.
    budget_bytes: u64 = 10 << 30,
    /// Whether TiFlash is scraped on the schedule. Off, since repeated CPU profiling has been linked
    /// to its crashes.
    tiflash: bool = false,
    /// Selectors of targets that the schedule leaves alone.
    exclude: Vec<String> = Vec::new(),
    /// How long a scheduled profile's own bytes are kept. Zero for not at all.
    keep_originals_seconds: u64 = 0,
}

/// A setting that cannot be used. The message names it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsChange {
    /// With a default for each missing value. A CPU profile never outlasts its round.
    pub fn resolve(&self) -> Settings {
        let settings = self.clone().with_defaults();
        let interval_seconds = settings.interval_seconds.max(1);
        let duration_seconds = settings.duration_seconds.clamp(1, interval_seconds);
        Settings { interval_seconds, duration_seconds, ..settings }
    }

    pub fn check(&self) -> Result<(), SettingsError> {
        let refuse = |message: String| Err(SettingsError(message));
        for (name, seconds, range, words) in [
            ("interval", self.interval_seconds, 1..=DAY, "1s to 24h"),
            ("duration", self.duration_seconds, 1..=DAY, "1s to 24h"),
            ("timeout", self.timeout_seconds, 1..=600, "1s to 10m"),
            ("retention", self.retention_seconds, 1..=MAX_RETENTION_SECONDS, "1s to 100y"),
            ("history", self.history_seconds, 0..=MAX_RETENTION_SECONDS, "0s to 100y"),
            (
                "time to keep originals",
                self.keep_originals_seconds,
                0..=MAX_RETENTION_SECONDS,
                "0s to 100y",
            ),
        ] {
            if let Some(seconds) = seconds.filter(|seconds| !range.contains(seconds)) {
                return refuse(format!("the {name} must be from {words}, not {seconds}s"));
            }
        }
        let interval = self.resolve().interval_seconds;
        if let Some(duration) = self.duration_seconds.filter(|duration| *duration > interval) {
            return refuse(format!(
                "the duration ({duration}s) must not be longer than the interval ({interval}s)"
            ));
        }
        if let Some(bytes) = self.budget_bytes.filter(|b| (1..MIN_BUDGET_BYTES).contains(b)) {
            return refuse(format!(
                "the budget must be 1 MiB or more, or 0 for none, not {bytes} B"
            ));
        }
        let exclusions = self.exclude.as_deref().unwrap_or_default();
        if exclusions.len() > MAX_EXCLUSIONS {
            return refuse(format!("at most {MAX_EXCLUSIONS} selectors can be excluded"));
        }
        for text in exclusions {
            match text.parse::<Selector>() {
                Err(error) => return refuse(error.to_string()),
                Ok(selector) if selector.matchers.is_empty() => {
                    return refuse("an empty selector excludes everything; disable instead".into());
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }
}

impl Settings {
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.interval_seconds)
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration_seconds)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds)
    }

    pub fn retention(&self) -> Duration {
        Duration::from_secs(self.retention_seconds)
    }

    pub fn history(&self) -> Duration {
        Duration::from_secs(self.history_seconds)
    }

    pub fn keep_originals(&self) -> Duration {
        Duration::from_secs(self.keep_originals_seconds)
    }

    /// What live files may take. The budget's last tenth is for those that merges have replaced.
    pub fn live_budget_bytes(&self) -> u64 {
        if self.budget_bytes == 0 { u64::MAX } else { self.budget_bytes / 10 * 9 }
    }

    /// Gives, for a target that the schedule leaves alone, the reason.
    pub fn exclusions(&self) -> impl Fn(&Origin) -> Option<String> {
        let own = self.own_exclusions();
        move |origin| match self.enabled {
            true => own(origin),
            false => Some("continuous profiling is disabled".to_owned()),
        }
    }

    /// The same for a target that is left alone even while continuous profiling is enabled.
    pub fn own_exclusions(&self) -> impl Fn(&Origin) -> Option<String> {
        let selectors: Vec<Selector> =
            self.exclude.iter().filter_map(|text| text.parse().ok()).collect();
        move |origin| {
            if !self.tiflash && origin.service.eq_ignore_ascii_case(crate::fleet::TIFLASH) {
                return Some(format!("the setting tiflash is off: {WHY_TIFLASH_IS_OPT_IN}"));
            }
            let excluding = selectors.iter().find(|selector| selector.matches(origin))?;
            Some(format!("the settings exclude {excluding}"))
        }
    }
}

/// The settings as a store keeps them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSettings {
    /// Only what somebody chose, so that an agent's own flags fill in the rest.
    pub chosen: SettingsChange,
    /// What the server's flags said at its last start.
    pub flags: SettingsChange,
}

impl StoredSettings {
    pub fn changed(&self, change: &SettingsChange) -> Result<Self, SettingsError> {
        let chosen = change.over(&self.chosen);
        chosen.check()?;
        Ok(Self { chosen, flags: self.flags.clone() })
    }

    /// Applies only the flags that differ from the last start's. A restart then keeps what was set
    /// at run time, and an edited flag still takes effect.
    pub fn started_with(&self, flags: &SettingsChange) -> Result<Self, SettingsError> {
        Ok(Self { flags: flags.clone(), ..self.changed(&flags.since(&self.flags))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(json: &str) -> SettingsChange {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (json, expected) in [
            (r#"{"interval_seconds": 0}"#, "the interval must be from 1s to 24h"),
            (r#"{"duration_seconds": 61}"#, "(61s) must not be longer than the interval (60s)"),
            (r#"{"retention_seconds": 0}"#, "the retention must be"),
            (r#"{"budget_bytes": 10}"#, "1 MiB or more"),
            (r#"{"exclude": ["{}"]}"#, "excludes everything"),
            (r#"{"exclude": ["a=~\"(\""]}"#, "not a regular expression"),
        ] {
            let error = change(json).check().unwrap_err().to_string();
            assert!(error.contains(expected), "{json}: {error}");
        }
    }

    #[test]
    fn the_default_duration_shrinks_to_a_short_interval() {
        let short = change(r#"{"interval_seconds": 4}"#);
        assert_eq!((short.check(), short.resolve().duration_seconds), (Ok(()), 4));
    }

    #[test]
    fn a_restart_keeps_what_was_set_at_run_time_unless_the_flag_was_edited() {
        let interval = |seconds: u64| change(&format!(r#"{{"interval_seconds": {seconds}}}"#));
        let stored = StoredSettings::default().started_with(&interval(20)).unwrap();
        let stored = stored.changed(&interval(30)).unwrap();
        let after = |flags| stored.started_with(&flags).unwrap().chosen.resolve().interval_seconds;
        assert_eq!([interval(20), change("{}"), interval(40)].map(after), [30, 30, 40]);
    }

    #[test]
    fn tiflash_and_excluded_targets_are_left_alone_with_a_reason() {
        let reason = |json: &str, service: &str| {
            let origin = Origin { service: service.into(), ..Origin::default() };
            change(json).resolve().exclusions()(&origin).unwrap_or_default()
        };
        assert!(reason("{}", "tiflash").contains("crashes"));
        assert_eq!(reason(r#"{"tiflash": true}"#, "tiflash"), "");
        let without_pd = r#"{"exclude": ["service=pd"]}"#;
        assert_eq!(reason(without_pd, "pd"), r#"the settings exclude {service="pd"}"#);
        assert_eq!(reason(without_pd, "tikv"), "");
    }
}
