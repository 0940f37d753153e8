//! What the files of one folder in an archive say about each other.

use std::collections::BTreeMap;

use flamelake_model::UnixNanos;
use flamelake_model::labels::CLUSTER;
use serde::Deserialize;

use super::files::Files;
use crate::common::text::is_digits;
use crate::names::Number;
use crate::{Defaults, Hints, file};

pub const README: &str = "README.md";
pub const CONFIG: &str = "config";
pub const VERSION: &str = "version";

/// The profiles in TiDB's `/debug/zip` and in PD's `/debug/pprof/zip`.
const DEBUG_ZIP: [&str; 4] = ["goroutine", "heap", "mutex", "profile"];
/// So many files are tried for their time.
const TIMES_TRIED: usize = 8;

/// Each file's name, and its index in the archive.
#[derive(Default)]
pub struct Folder(pub BTreeMap<String, usize>);

/// The parts of TiDB's and PD's settings that name the instance.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Config {
    advertise_address: String,
    port: u16,
    advertise_client_urls: String,
}

/// A download of several clusters has a folder for each, and numbered ones for repeated names.
pub fn of_our_download(path: &str) -> Defaults {
    let cluster = path.split('/').rfind(|part| !part.is_empty());
    // A cluster without a name goes by its id, which is long.
    let cluster = cluster.filter(|name| !is_digits(name) || name.len() > 6);
    let labels = cluster.map(|name| (CLUSTER.to_owned(), name.to_owned()));
    Defaults {
        labels: labels.into_iter().collect(),
        numbers: Some(Number::Time),
        ..Defaults::default()
    }
}

impl Folder {
    fn read(&self, files: &mut Files, name: &str) -> Option<Vec<u8>> {
        files.read(*self.0.get(name)?).ok()
    }

    fn readme_has(&self, files: &mut Files, words: &str) -> bool {
        self.read(files, README).is_some_and(|text| String::from_utf8_lossy(&text).contains(words))
    }

    pub(super) fn is_ours(&self, files: &mut Files) -> bool {
        self.readme_has(files, "KIND_SERVICE_HOST_PORT_TIME")
    }

    pub(super) fn survey(&mut self, files: &mut Files, zip: &str) -> Defaults {
        if DEBUG_ZIP.iter().all(|name| self.0.contains_key(*name)) {
            // It holds what `heap` does, and would pass for a later reading of the same counters.
            self.0.remove("allocs");
            let config =
                self.read(files, CONFIG).and_then(|json| serde_json::from_slice(&json).ok());
            let (service, instance) = Config::identity(&config.unwrap_or_default()).unzip();
            let named = ["tidb", "pd"].into_iter().find(|s| zip.starts_with(&format!("{s}_debug")));
            return Defaults {
                service: service.or(named).map(str::to_owned),
                instance: instance.flatten(),
                time: self.first_time(files, |name| DEBUG_ZIP[1..].contains(&name)),
                ..Defaults::default()
            };
        }
        let mut defaults = Defaults::among(self.0.keys().map(String::as_str));
        if self.readme_has(files, "cpu_xxx.proto") {
            defaults.numbers = Some(Number::Random);
        }
        if defaults.numbers == Some(Number::Random) {
            // Dashboard starts all tasks together, and dates the entries at the download.
            defaults.time = self.first_time(files, |name| name.ends_with(".proto"));
        }
        defaults
    }

    fn first_time(&self, files: &mut Files, is_pprof: fn(&str) -> bool) -> Option<UnixNanos> {
        self.0.keys().filter(|name| is_pprof(name)).take(TIMES_TRIED).find_map(|name| {
            file::decode_pprof(&self.read(files, name)?, &Hints::default()).ok()?.start
        })
    }
}

impl Config {
    /// The service, and the instance as discovery names it.
    fn identity(&self) -> Option<(&'static str, Option<String>)> {
        let Self { advertise_address: host, port, advertise_client_urls: urls } = self;
        if let Some((_, address)) = urls.split(',').next()?.split_once("://") {
            return Some(("pd", Some(address.trim_end_matches('/').to_owned())));
        }
        let instance = match host.as_str() {
            "" => return None,
            "0.0.0.0" | "::" => None,
            _ if host.contains(':') => Some(format!("[{host}]:{port}")),
            _ => Some(format!("{host}:{port}")),
        };
        Some(("tidb", instance))
    }
}
