//! From a request to the profiles that are stored.

use std::collections::BTreeMap;
use std::time::Duration;

use flamelake_model::labels::SERVICE;
use flamelake_model::limits::within;
use flamelake_model::time::nanos;
use flamelake_model::{Kind, Labels, UnixNanos};

use super::attributes::{EXECUTABLE_NAME, SERVICE_NAME, label_value, resource_labels, text};
use super::convert::{Converted, convert};
use super::dictionary::Tables;
use super::merge::{Part, merge};
use super::proto::{Profile, Sample};
use super::{ExportRequest, OtlpError};
use crate::Decoded;

/// In a request, and again once they are split by service.
const MAX_PROFILES: usize = 10_000;
const UNKNOWN_SERVICE: &str = "unknown_service";

#[derive(Debug, Clone)]
pub struct Exported {
    /// With `service`, and fit for `Origin::from_labels`.
    pub labels: Labels,
    pub decoded: Decoded,
}

/// An item for each profile to store, then one for each that is refused. A request that is refused
/// as a whole gives one error and nothing else.
pub fn decode(request: &ExportRequest) -> Vec<Result<Exported, OtlpError>> {
    read(request).unwrap_or_else(|error| vec![Err(error)])
}

fn read(request: &ExportRequest) -> Result<Vec<Result<Exported, OtlpError>>, OtlpError> {
    if let Some(refusal) = &request.refusal {
        return Err(refusal.clone());
    }
    within(request.profiles().count(), MAX_PROFILES, "profiles in a request")?;
    let tables = Tables::new(request)?;
    let (mut parts, mut errors) = (Vec::new(), Vec::new());
    let mut scope = 0;
    for resource in &request.resource_profiles {
        let labels = resource_labels(&tables, &resource.resource);
        for profiles in &resource.scope_profiles {
            scope += 1;
            for profile in &profiles.profiles {
                let stored = parts.len();
                let labels = labels.as_ref().map_err(OtlpError::clone);
                if let Err(error) =
                    labels.and_then(|labels| split(&tables, labels, scope, profile, &mut parts))
                {
                    parts.truncate(stored);
                    errors.push(error);
                }
            }
        }
    }
    Ok(merge(parts).chain(errors.into_iter().map(Err)).collect())
}

/// Adds a part for each service that the profile's samples name.
fn split<'a>(
    tables: &Tables<'_>,
    labels: &Labels,
    scope: usize,
    profile: &'a Profile,
    parts: &mut Vec<Part<'a>>,
) -> Result<(), OtlpError> {
    if tables.has_old_samples(profile) {
        return Err(OtlpError::OldProtocol);
    }
    let service = |[named, executable]: [Option<String>; 2]| {
        let named = named.or_else(|| labels.get(SERVICE).cloned());
        let executable = || executable.or_else(|| labels.get(EXECUTABLE_NAME).cloned());
        named.or_else(executable).unwrap_or_else(|| UNKNOWN_SERVICE.to_owned())
    };
    let mut services: BTreeMap<String, Vec<&Sample>> = BTreeMap::new();
    for sample in &profile.samples {
        services.entry(service(own_names(tables, sample)?)).or_default().push(sample);
        within(parts.len() + services.len(), MAX_PROFILES, "profiles in a request")?;
    }
    // An empty profile is profiled time too.
    if services.is_empty() {
        services.insert(service([None, None]), Vec::new());
    }
    for (service, samples) in services {
        let Converted { mut decoded, counted } = convert(tables, profile, &samples)?;
        date_snapshot(&mut decoded)?;
        let mut labels = labels.clone();
        labels.insert(SERVICE.to_owned(), service);
        tables.charge_text(labels.iter().map(|(name, value)| name.len() + value.len()).sum())?;
        let exported = Exported { labels, decoded };
        parts.push(Part { exported, scope, counted, id: &profile.profile_id });
    }
    Ok(())
}

/// The service and the executable that a sample names.
fn own_names(tables: &Tables<'_>, sample: &Sample) -> Result<[Option<String>; 2], OtlpError> {
    let mut names = [None, None];
    for index in &sample.attribute_indices {
        let Some(attribute) = tables.attribute(*index)? else { continue };
        let key = tables.string(attribute.key_strindex)?;
        if let Some(at) = [SERVICE_NAME, EXECUTABLE_NAME].iter().position(|n| n.as_bytes() == key) {
            let name = label_value(&text(tables, &attribute.value)?);
            names[at] = Some(name).filter(|name| !name.is_empty());
        }
    }
    Ok(names)
}

/// OTLP lets a snapshot's range start with its process. It was taken at the range's end.
fn date_snapshot(Decoded { profile, start, .. }: &mut Decoded) -> Result<(), OtlpError> {
    if profile.measures().iter().all(|measure| measure.kind == Kind::Gauge) {
        let duration = nanos(std::mem::replace(&mut profile.duration, Duration::ZERO));
        if let Some(UnixNanos(start)) = start {
            let end = start.checked_add(duration);
            *start = end.ok_or_else(|| OtlpError::damaged("its time is too far"))?;
        }
    }
    Ok(())
}
