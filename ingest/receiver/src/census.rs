//! Counts the services and series that have pushed lately, and refuses one too many. No IO.
//!
//! Each service has files and catalog entries of its own. A sender that puts a request's id in the
//! name would bury every other's.

use std::hash::{BuildHasher, RandomState};

use flamelake_model::limits::{LimitError, within};
use flamelake_model::{Hour, Origin, UnixNanos};
use foldhash::HashMap;

const MAX_SERVICES: usize = 1000;
const MAX_SERIES: usize = 200_000;

#[derive(Default)]
pub struct Census {
    hasher: RandomState,
    hour: Option<Hour>,
    /// By hash, with the hour in which each was last seen.
    services: HashMap<u64, Hour>,
    series: HashMap<u64, Hour>,
}

impl Census {
    pub fn admit(&mut self, origin: &Origin, now: UnixNanos) -> Result<(), LimitError> {
        let hour = now.hour();
        if self.hour.replace(hour) != Some(hour) {
            for seen in [&mut self.services, &mut self.series] {
                seen.retain(|_, last| last.end() == hour.start());
            }
        }
        let (service, series) =
            (self.hasher.hash_one(&origin.service), self.hasher.hash_one(origin));
        let with =
            |seen: &HashMap<u64, Hour>, key| seen.len() + usize::from(!seen.contains_key(key));
        within(with(&self.services, &service), MAX_SERVICES, "services in two hours")?;
        within(with(&self.series, &series), MAX_SERIES, "sets of instance labels in two hours")?;
        self.services.insert(service, hour);
        self.series.insert(series, hour);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_shuts_out_only_new_ones_and_only_for_a_while() {
        let mut census = Census::default();
        let mut admits = |service: usize, hour: i64| {
            let origin =
                Origin::from_labels(Default::default(), &service.to_string(), "a").unwrap();
            census.admit(&origin, UnixNanos::from_seconds(hour * 3600)).is_ok()
        };
        assert!((0..MAX_SERVICES).all(|service| admits(service, 0)));
        let later = [admits(MAX_SERVICES, 1), admits(0, 1), admits(MAX_SERVICES, 2)];
        assert_eq!(later, [false, true, true]);
    }
}
