//! Type IDs, such as `process_cpu:cpu:nanoseconds:cpu:nanoseconds`.
//!
//! Grafana knows by the exact ID whether to divide a series by its step, so each standard type has
//! the one that Pyroscope gives Go's.

use std::fmt;
use std::str::FromStr;

use flamelake_model::Measure;
use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, CPU, GOROUTINES, INUSE_OBJECTS,
    INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY, WALL,
};

/// The first ID of a type is the one that is listed. The others are those of other SDKs.
const KNOWN: [(&str, &str); 19] = [
    (CPU, "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
    (WALL, "wall:wall:nanoseconds:wall:nanoseconds"),
    (ALLOC_SPACE, "memory:alloc_space:bytes:space:bytes"),
    (ALLOC_OBJECTS, "memory:alloc_objects:count:space:bytes"),
    (INUSE_SPACE, "memory:inuse_space:bytes:space:bytes"),
    (INUSE_OBJECTS, "memory:inuse_objects:count:space:bytes"),
    (MUTEX_DELAY, "mutex:delay:nanoseconds:contentions:count"),
    (MUTEX_COUNT, "mutex:contentions:count:contentions:count"),
    (BLOCK_DELAY, "block:delay:nanoseconds:contentions:count"),
    (BLOCK_COUNT, "block:contentions:count:contentions:count"),
    (GOROUTINES, "goroutine:goroutine:count:goroutine:count"),
    (GOROUTINES, "goroutines:goroutine:count:goroutine:count"),
    (CPU, "wall:cpu:nanoseconds:wall:nanoseconds"),
    (ALLOC_SPACE, "memory:alloc_in_new_tlab_bytes:bytes::"),
    (ALLOC_OBJECTS, "memory:alloc_in_new_tlab_objects:count::"),
    (INUSE_SPACE, "memory:space:bytes:space:bytes"),
    (INUSE_OBJECTS, "memory:objects:count:space:bytes"),
    (INUSE_OBJECTS, "memory:live:count:objects:count"),
    (MUTEX_DELAY, "mutex:delay:nanoseconds:mutex:count"),
];

/// Name, sample type, sample unit, period type and period unit.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeId(pub [String; 5]);

impl TypeId {
    /// By these a selector can name the type: its five parts, and the whole.
    pub const LABELS: [&str; 6] = [
        "__name__",
        "__type__",
        "__unit__",
        "__period_type__",
        "__period_unit__",
        "__profile_type__",
    ];

    pub fn of(Measure { name, unit, .. }: &Measure) -> Self {
        let own = KNOWN.iter().filter(|(ours, _)| ours == name);
        let mut own = own.filter_map(|(_, id)| id.parse::<Self>().ok());
        own.find(|id| id.unit() == *unit).unwrap_or_else(|| {
            // perf has events such as `cycles:u`.
            let [name, unit] =
                [name, unit].map(|text| text.replace('%', "%25").replace(':', "%3A"));
            Self([name.clone(), name, unit, String::new(), String::new()])
        })
    }

    /// Ours. The period is no part of it.
    pub fn type_name(&self) -> String {
        let is_this = |id: &str| id.split(':').take(3).eq(&self.0[..3]);
        let known = KNOWN.iter().find(|(_, id)| is_this(id));
        known.map_or_else(|| unescaped(&self.0[1]), |(ours, _)| (*ours).to_owned())
    }

    pub fn unit(&self) -> String {
        unescaped(&self.0[2])
    }

    /// The values of [`Self::LABELS`].
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        Self::LABELS.into_iter().zip(self.0.clone().into_iter().chain([self.to_string()]))
    }
}

fn unescaped(text: &str) -> String {
    text.replace("%3A", ":").replace("%25", "%")
}

impl FromStr for TypeId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().trim_end_matches(":delta").splitn(6, ':').map(str::to_owned);
        parts.collect::<Vec<_>>().try_into().map(Self).map_err(|_| {
            format!("cannot read {text:?} as a profile type; write it like {}", KNOWN[0].1)
        })
    }
}

impl fmt::Display for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(":"))
    }
}

#[cfg(test)]
mod tests {
    use flamelake_model::Kind;
    use flamelake_model::measure::STANDARD_TYPES;

    use super::*;

    #[test]
    fn every_type_is_found_again_by_its_id() {
        let standard = STANDARD_TYPES.map(|name| Measure::standard(name, Kind::Delta));
        let others = [("cycles:u", "count"), ("a%3A", "b:c"), ("cpu", "cycles"), ("delay", "")];
        let others = others.map(|(name, unit)| Measure::new(name, unit, Kind::Delta));
        for measure in standard.into_iter().chain(others) {
            let id: TypeId = TypeId::of(&measure).to_string().parse().unwrap();
            assert_eq!((id.type_name(), id.unit()), (measure.name, measure.unit));
        }
    }

    #[test]
    fn other_sdks_ids_name_our_types() {
        let name = |id: &str| id.parse::<TypeId>().map(|id| id.type_name());
        assert_eq!(name("memory:alloc_in_new_tlab_bytes:bytes:space:bytes").unwrap(), ALLOC_SPACE);
        assert_eq!(name("block:delay:nanoseconds:block:count:delta").unwrap(), BLOCK_DELAY);
        assert!(name("cpu").unwrap_err().contains("write it like process_cpu:"));
    }
}
