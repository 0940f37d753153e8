//! The type of a profile that has bare values, from its name and its `units`. No IO.

use flamelake_formats::Hints;
use flamelake_http::ApiError;
use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_DELAY, BYTES, COUNT, CPU, GOROUTINES, INUSE_OBJECTS,
    INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY, NANOSECONDS, SAMPLES, STANDARD_TYPES, WALL,
};
use flamelake_model::{Kind, Measure};

/// Those that are not our own names for their types.
const SUFFIXES: [(&str, &str); 13] = [
    ("itimer", CPU),
    ("mutex_duration", MUTEX_DELAY),
    ("block_duration", BLOCK_DELAY),
    ("lock_duration", MUTEX_DELAY),
    ("lock_count", MUTEX_COUNT),
    ("alloc_in_new_tlab_bytes", ALLOC_SPACE),
    ("alloc_outside_tlab_bytes", ALLOC_SPACE),
    ("alloc_sample_bytes", ALLOC_SPACE),
    ("alloc_in_new_tlab_objects", ALLOC_OBJECTS),
    ("alloc_outside_tlab_objects", ALLOC_OBJECTS),
    ("alloc_sample_objects", ALLOC_OBJECTS),
    ("live", INUSE_OBJECTS),
    ("exceptions", "exceptions"),
];
const TIME_UNITS: [&str; 4] = [NANOSECONDS, "microseconds", "milliseconds", "seconds"];

/// Sets the hints' type and unit, and gives the service. The last dotted word of `app` may name a
/// type or a unit. Any other word is part of the service's name.
pub fn apply<'a>(
    app: &'a str,
    units: &str,
    is_average: bool,
    hints: &mut Hints,
) -> Result<&'a str, ApiError> {
    let (before, suffix) =
        app.rsplit_once('.').filter(|(before, _)| !before.is_empty()).unwrap_or((app, ""));
    let own = STANDARD_TYPES.into_iter().filter(|name| *name != SAMPLES).map(|name| (name, name));
    let named = own.chain(SUFFIXES).find(|(known, _)| *known == suffix).map(|(_, name)| name);
    let names_unit = suffix == BYTES || TIME_UNITS.contains(&suffix);
    let units = if names_unit { suffix } else { units };
    let (implied, unit) = match units {
        "" => (None, None),
        SAMPLES | COUNT => (None, Some(COUNT)),
        BYTES => (Some(if is_average { INUSE_SPACE } else { ALLOC_SPACE }), Some(BYTES)),
        "objects" => (Some(if is_average { INUSE_OBJECTS } else { ALLOC_OBJECTS }), Some(COUNT)),
        GOROUTINES => (Some(GOROUTINES), Some(COUNT)),
        "lock_samples" => (Some(MUTEX_COUNT), Some(COUNT)),
        "lock_nanoseconds" => (Some(MUTEX_DELAY), Some(NANOSECONDS)),
        time if TIME_UNITS.contains(&time) => (Some(WALL), Some(NANOSECONDS)),
        // A count of something else.
        other => (Some(other), Some(COUNT)),
    };
    if let Some((name, unit)) = named.zip(unit) {
        let are_ticks = [CPU, WALL].contains(&name) && implied.is_none();
        if !are_ticks && Measure::standard(name, Kind::Delta).unit != unit {
            return Err(ApiError::invalid(format!(
                "the name ends in .{suffix}, but units={units} measures something else"
            )));
        }
    }
    hints.type_name = named.or(implied).map(str::to_owned);
    hints.unit = TIME_UNITS.contains(&units).then(|| units.to_owned());
    Ok(if named.is_some() || names_unit { before } else { app })
}

#[cfg(test)]
mod tests {
    use flamelake_formats::folded;

    use super::*;

    #[test]
    fn no_type_contradicts_its_unit() {
        for (app, units, expected) in [
            ("shop", "", "shop cpu 30000000"),
            ("shop.v2.itimer", "samples", "shop.v2 cpu 30000000"),
            ("shop.alloc_in_new_tlab_bytes", "bytes", "shop alloc_space 3"),
            ("shop.alloc_outside_tlab_objects", "", "shop alloc_objects 3"),
            ("shop.live", "objects", "shop inuse_objects 3"),
            ("shop.exceptions", "samples", "shop exceptions 3"),
            ("shop.milliseconds", "samples", "shop wall 3000000"),
            ("shop.cpu", "microseconds", "shop cpu 3000"),
            ("shop.other", "bytes", "shop.other alloc_space 3"),
            ("shop", "lock_nanoseconds", "shop mutex_delay 3"),
            ("shop", "misses", "shop misses 3"),
            ("shop.cpu", "bytes", "refused"),
            ("shop.cpu", "objects", "refused"),
            ("shop.alloc_space", "samples", "refused"),
        ] {
            let mut hints = Hints { rate_hz: Some(100), ..Hints::default() };
            let found =
                apply(app, units, false, &mut hints).map_or("refused".to_owned(), |service| {
                    let profile = folded::decode(b"f 3", &hints).unwrap().profile;
                    format!("{service} {} {}", profile.measures()[0].name, profile.total(0))
                });
            assert_eq!(found, expected);
        }
    }
}
