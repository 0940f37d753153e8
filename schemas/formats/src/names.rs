//! What the name of a download says: `KIND_SERVICE_HOST_PORT_NUMBER.ENDING`.
//!
//! The number is the time for ng-monitoring and for Flamelake, and random for TiDB Dashboard.

use std::net::{Ipv4Addr, Ipv6Addr};

use flamelake_model::UnixNanos;
use flamelake_model::fleet::{TIFLASH, TIKV};
use flamelake_model::frame::base_name;

use crate::common::text::is_digits;

const KINDS: [&str; 7] = ["cpu", "profile", "heap", "allocs", "mutex", "block", "goroutine"];
const COMPONENTS: [&str; 8] =
    ["tidb", TIKV, "pd", TIFLASH, "ticdc", "tiproxy", "tso", "scheduling"];
const ENDINGS: [&str; 4] = [".proto", ".prof", ".txt", ".pb"];
/// No download is older than ng-monitoring.
const START_OF_2021: i64 = 1_609_459_200;
/// A smaller number is more likely a part of the host's name.
const LOWEST_PORT: u16 = 80;

/// What the last number in a name is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Time,
    Random,
    /// Both programs write this kind with this ending.
    Either,
}

#[derive(Debug)]
pub struct Name<'a> {
    pub kind: &'a str,
    pub service: &'a str,
    pub instance: Option<String>,
    pub number: Number,
    /// The number, if it can be a time.
    pub time: Option<UnixNanos>,
}

impl<'a> Name<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let name = Some(base_name(path)).filter(|name| name.len() <= 255)?;
        let name = name.strip_suffix(".gz").unwrap_or(name);
        let (stem, ending) =
            ENDINGS.iter().find_map(|end| Some((name.strip_suffix(end)?, *end)))?;
        // A browser saves a second copy as `name (1)`.
        let stem = stem.split_once(" (").map_or(stem, |(stem, _)| stem);
        // Early Dashboards put the numbers of the group and the task first.
        let numbered = stem.strip_prefix("profiling_").and_then(|rest| rest.splitn(3, '_').nth(2));
        let (kind, rest) = numbered.unwrap_or(stem).split_once('_')?;
        let (place, digits) = rest.rsplit_once('_')?;
        let (service, address) = split_service(place)?;
        if !KINDS.contains(&kind) || !is_digits(digits) {
            return None;
        }
        let instance = instance(address);
        let number = match (kind, ending) {
            _ if numbered.is_some() || instance.is_none() => Number::Random,
            // Dashboard profiles nothing else.
            _ if !COMPONENTS.contains(&service) => Number::Time,
            ("cpu", ".proto") | ("mutex", ".txt") => Number::Random,
            ("heap" | "goroutine" | "mutex", ".proto" | ".prof" | ".txt") => Number::Either,
            _ => Number::Time,
        };
        let seconds =
            digits.parse().ok().filter(|n| *n >= START_OF_2021 && number != Number::Random);
        let time = seconds.map(UnixNanos::from_seconds);
        // Anyone may name a file `cpu_before_fix_2.pb`.
        let is_download = time.is_some() || (COMPONENTS.contains(&service) && digits.len() > 5);
        let is_download = is_download || (COMPONENTS.contains(&service) && instance.is_some());
        is_download.then_some(Self { kind, service, instance, number, time })
    }
}

/// Either may hold underscores. Our own names then have an `@` between the two.
fn split_service(place: &str) -> Option<(&str, &str)> {
    if let Some(parts) = place.split_once('@') {
        return Some(parts);
    }
    let splits: Vec<_> =
        place.match_indices('_').map(|(at, _)| (&place[..at], &place[at + 1..])).collect();
    let word = |text: &str| text.split('_').next().unwrap_or_default().to_owned();
    let before_ip = splits.iter().find(|(_, rest)| word(rest).parse::<Ipv4Addr>().is_ok());
    let component =
        splits.first().filter(|(service, _)| COMPONENTS.contains(service) || place.contains("__"));
    // A host's name has no underscore, unless a number follows it, as in a container's.
    let before_host = splits.iter().find(|(_, rest)| {
        rest.split_once('_')
            .is_some_and(|(host, after)| !is_digits(host) && is_digits(&word(after)))
    });
    before_ip
        .or(component)
        .or(before_host)
        .or(splits.first())
        .copied()
        .filter(|(service, _)| !service.is_empty())
}

/// As discovery names it: `host:port`, `[::1]:port`, or `host:port/prefix`.
fn instance(address: &str) -> Option<String> {
    let parts: Vec<&str> = address.split('_').collect();
    let is_port = |part: &&str| part.parse().is_ok_and(|port: u16| port >= LOWEST_PORT);
    let at = parts.iter().rposition(is_port)?;
    let (host, port_and_path) = (parts[..at].join("_"), parts[at..].join("/"));
    // Flamelake turns the brackets into underscores too.
    let inner = host.strip_prefix(['[', '_']).and_then(|host| host.strip_suffix([']', '_']));
    let mut colons = inner.into_iter().chain([host.as_str()]).map(|host| host.replace('_', ":"));
    let dotted = host.replace('_', ".");
    let host = match colons.find(|host| host.parse::<Ipv6Addr>().is_ok()) {
        Some(host) => format!("[{host}]"),
        None if dotted.parse::<Ipv4Addr>().is_ok() => dotted,
        None if host.contains(char::is_alphabetic) => host.clone(),
        None => return None,
    };
    Some(format!("{host}:{port_and_path}"))
}

#[cfg(test)]
mod tests {
    use flamelake_model::fleet::TargetId;

    use super::*;

    fn check(name: &str, expected: &str) {
        let described = Name::parse(name).map(|Name { service, instance, time, .. }| {
            let time = time.map_or("-".to_owned(), |time| time.seconds().to_string());
            format!("{service} {} {time}", instance.as_deref().unwrap_or("-"))
        });
        assert_eq!(described.unwrap_or_default(), expected, "{name}");
    }

    #[test]
    fn the_names_of_tidb_dashboard_and_ng_monitoring_are_read() {
        for (name, expected) in [
            ("profile_tikv_10.0.0.2_20160_1767225600.proto", "tikv 10.0.0.2:20160 1767225600"),
            ("a/heap_tikv_kv-0.peer_20160_1767225600 (1).prof", "tikv kv-0.peer:20160 1767225600"),
            ("goroutine_pd_my_pd_100_2379_1767225600.txt.gz", "pd my_pd_100:2379 1767225600"),
            ("mutex_tidb_[fd00__1]_4000_1767225600.proto", "tidb [fd00::1]:4000 1767225600"),
            ("mutex_tidb_fd00__1_4000_1767225600.proto", "tidb [fd00::1]:4000 1767225600"),
            ("cpu_tiflash_10.0.0.2_3930_1767225600.proto", "tiflash 10.0.0.2:3930 -"),
            ("mutex_tidb_db_4000_1767225600.txt", "tidb db:4000 -"),
            ("goroutine_tidb_db_4000_81234.txt", "tidb db:4000 -"),
            ("profiling_1_2_heap_pd_10_0_0_1_2379_1767225600.proto", "pd 10.0.0.1:2379 -"),
            ("cpu_tidb_10_0_0_200_4000123456789.proto", "tidb - -"),
            ("heap_order_api_web.prod_8080_1767225600.pb.gz", "order_api web.prod:8080 1767225600"),
            ("cpu_before_fix_2.pb.gz", ""),
            ("cpu_tidb_run_2.pb.gz", ""),
            ("heap_api_v2_8080_3.pb.gz", ""),
            ("notes_tidb_db_4000_1767225600.txt", ""),
        ] {
            check(name, expected);
        }
    }

    #[test]
    fn our_own_names_come_back() {
        for (service, instance) in [
            ("tikv", "[::1]:20160"),
            ("tikv", "[fd00::]:20160"),
            ("my_api", "10.0.0.1:8080"),
            ("my-api", "web_1:8080/admin/v2"),
            ("my_api_2", "my_host:8080"),
            ("api", "my_host:8080"),
        ] {
            let [service, instance] = [service, instance].map(str::to_owned);
            let expected = format!("{service} {instance} 1767225600");
            let target = TargetId { cluster: String::new(), service, instance };
            let time = UnixNanos::from_seconds(1_767_225_600);
            check(&target.file_name("allocs", time, "pb.gz"), &expected);
        }
    }
}
