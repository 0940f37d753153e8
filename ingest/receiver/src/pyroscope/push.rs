//! What a Connect push means. No IO.

use flamelake_formats::pyroscope::push::PushRequest;
use flamelake_formats::{Decoded, PprofError, file};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::measure::is_counter;
use flamelake_model::profile::ProfileError;
use flamelake_model::record::SentPprof;
use flamelake_model::{Kind, Labels, Measure};

use super::{UNKNOWN_SERVICE, about_profile, add, our_labels};
use crate::intake::Upload;

const MAX_PROFILES: usize = 10_000;

/// `is_bare` when the profile has no duration.
fn describe<'a>(
    content: &'a [u8],
    labels: &Labels,
    is_bare: bool,
) -> Result<SentPprof<'a>, ApiError> {
    let name = labels.get("__name__").filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| ApiError::invalid("a series needs the label __name__"))?;
    let type_name = match name.trim_start_matches("godeltaprof_") {
        "process_cpu" => Some("cpu"),
        name @ ("wall" | "mutex" | "block") => Some(name),
        _ => None,
    };
    // `__delta__` asks the server to subtract. Unasked, Pyroscope does so for Go's heap alone.
    let is_cumulative = match labels.get("__delta__") {
        Some(asked) => asked == "true",
        None => name == "memory" && is_bare,
    };
    Ok(SentPprof { content, type_name: type_name.map(str::to_owned), rate_hz: None, is_cumulative })
}

fn add_file(
    content: &[u8],
    labels: &Labels,
    is_from_alloy: bool,
    upload: &mut Upload,
) -> Result<(), ApiError> {
    let mut sent = describe(content, labels, false)?;
    let mut decoded = file::decode_sent(&sent).map_err(about_profile)?;
    let bare = describe(content, labels, true)?;
    if decoded.profile.duration.is_zero() && bare.is_cumulative != sent.is_cumulative {
        sent = bare;
        decoded = file::decode_sent(&sent).map_err(about_profile)?;
    }
    // Java's recordings, which Alloy also sends, are dated at their start.
    let is_scraped =
        is_from_alloy && !labels.contains_key("jfr_event") && labels.contains_key("__delta__");
    let ours = our_labels(labels.clone(), UNKNOWN_SERVICE);
    let Decoded { profile, .. } = &decoded;
    if !is_scraped || profile.duration.is_zero() || !profile.measures().iter().any(is_increase) {
        return add(upload, ours, decoded, Some(sent));
    }
    let parts = date_increases(&decoded).map_err(|error| about_profile(PprofError::from(error)))?;
    parts.into_iter().try_for_each(|part| add(upload, ours.clone(), part, None))
}

fn is_increase(measure: &Measure) -> bool {
    measure.kind == Kind::Delta && is_counter(&measure.name)
}

/// Alloy dates the increase between two scrapes at the later one, which is right only for the levels.
fn date_increases(decoded: &Decoded) -> Result<Vec<Decoded>, ProfileError> {
    let Decoded { profile, start, binary, .. } = decoded;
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
            refusals.extend(add_file(&sample.raw_profile, &labels, is_from_alloy, upload).err());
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
