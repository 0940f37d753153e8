//! What a Connect push means. No IO.

use flamelake_formats::pyroscope::push::PushRequest;
use flamelake_formats::{Counters, Decoded, Hints, PprofError, file};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::measure::is_counter;
use flamelake_model::profile::ProfileError;
use flamelake_model::{Kind, Labels, Measure};

use super::{UNKNOWN_SERVICE, about_profile, add, our_labels};
use crate::intake::Upload;

const MAX_PROFILES: usize = 10_000;

/// `is_bare` when the profile has no duration.
fn hints(labels: &Labels, is_bare: bool) -> Result<Hints, ApiError> {
    let name = labels.get("__name__").filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| ApiError::invalid("a series needs the label __name__"))?;
    let type_name = match name.trim_start_matches("godeltaprof_") {
        "process_cpu" => Some("cpu"),
        name @ ("wall" | "mutex" | "block") => Some(name),
        _ => None,
    };
    // `__delta__` asks the server to subtract. Unasked, Pyroscope does so for Go's heap alone.
    let counters = match labels.get("__delta__").map(String::as_str) {
        Some("true") => Some(Counters::Cumulative),
        None if name == "memory" && is_bare => Some(Counters::Cumulative),
        _ => Some(Counters::Delta),
    };
    Ok(Hints { type_name: type_name.map(str::to_owned), counters, ..Hints::default() })
}

fn decode(bytes: &[u8], labels: &Labels, is_from_alloy: bool) -> Result<Vec<Decoded>, ApiError> {
    let read = |is_bare| file::decode_pprof(bytes, &hints(labels, is_bare)?).map_err(about_profile);
    let mut decoded = read(false)?;
    if decoded.profile.duration.is_zero()
        && hints(labels, true)?.counters != hints(labels, false)?.counters
    {
        decoded = read(true)?;
    }
    // Java's recordings, which Alloy also sends, are dated at their start.
    let is_scraped =
        is_from_alloy && !labels.contains_key("jfr_event") && labels.contains_key("__delta__");
    if is_scraped {
        date_increases(decoded).map_err(|error| about_profile(PprofError::from(error)))
    } else {
        Ok(vec![decoded])
    }
}

/// Alloy dates the increase between two scrapes at the later one, which is right only for the levels.
fn date_increases(decoded: Decoded) -> Result<Vec<Decoded>, ProfileError> {
    let Decoded { profile, start, binary, .. } = &decoded;
    let is_increase = |measure: &Measure| measure.kind == Kind::Delta && is_counter(&measure.name);
    if profile.duration.is_zero() || !profile.measures().iter().any(is_increase) {
        return Ok(vec![decoded]);
    }
    let increases =
        profile.only(is_increase)?.map(|own| (own, start.map(|end| end - profile.duration)));
    let levels = profile.only(|measure| !is_increase(measure))?.map(|own| (own, *start));
    let parts = increases.into_iter().chain(levels);
    Ok(parts
        .map(|(profile, start)| Decoded { start, binary: binary.clone(), ..Decoded::new(profile) })
        .collect())
}

/// Adds every profile that can be read, and fails if any cannot.
pub fn add_all(
    request: PushRequest,
    is_from_alloy: bool,
    upload: &mut Upload,
) -> Result<(), ApiError> {
    let count: usize = request.series.iter().map(|series| series.samples.len()).sum();
    if count > MAX_PROFILES {
        let message = format!("a push holds at most {MAX_PROFILES} profiles");
        return Err(ApiError::new(ErrorCode::TooLarge, message));
    }
    let mut refusals = Vec::new();
    for series in request.series {
        let labels: Labels =
            series.labels.into_iter().map(|pair| (pair.name, pair.value)).collect();
        for sample in series.samples.iter().filter(|sample| !sample.raw_profile.is_empty()) {
            let ours = our_labels(labels.clone(), UNKNOWN_SERVICE);
            let added = decode(&sample.raw_profile, &labels, is_from_alloy).and_then(|parts| {
                parts.into_iter().try_for_each(|part| add(upload, ours.clone(), part))
            });
            refusals.extend(added.err());
        }
    }
    let refused = refusals.len();
    match refusals.into_iter().next() {
        None => Ok(()),
        Some(only) if count == 1 => Err(only),
        Some(first) => Err(ApiError::new(
            first.code,
            format!(
                "{refused} of {count} profiles are refused, and the others stored; first, {first}"
            ),
        )),
    }
}
