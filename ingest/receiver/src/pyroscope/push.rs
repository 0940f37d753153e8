//! What a Connect push means. No IO.

use flamelake_formats::pyroscope::push::PushRequest;
use flamelake_formats::{Counters, Hints, file};
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::Labels;

use super::{UNKNOWN_SERVICE, about_profile, add, our_labels};
use crate::intake::Upload;

const MAX_PROFILES: usize = 10_000;

fn hints(labels: &Labels) -> Result<Hints, ApiError> {
    let name = labels.get("__name__").filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| ApiError::invalid("a series needs the label __name__"))?;
    let type_name = match name.trim_start_matches("godeltaprof_") {
        "process_cpu" => Some("cpu"),
        name @ ("wall" | "mutex" | "block") => Some(name),
        _ => None,
    };
    // It asks the server to subtract. Unasked, a server takes what it is sent for the increase.
    let is_cumulative = labels.get("__delta__").is_some_and(|delta| delta == "true");
    let counters = Some(if is_cumulative { Counters::Cumulative } else { Counters::Delta });
    Ok(Hints { type_name: type_name.map(str::to_owned), counters, ..Hints::default() })
}

/// Adds every profile that can be read, and fails if any cannot.
pub fn add_all(request: PushRequest, upload: &mut Upload) -> Result<(), ApiError> {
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
            let decoded = hints(&labels).and_then(|hints| {
                file::decode_pprof(&sample.raw_profile, &hints).map_err(about_profile)
            });
            let ours = our_labels(labels.clone(), UNKNOWN_SERVICE);
            refusals.extend(decoded.and_then(|decoded| add(upload, ours, decoded)).err());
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
