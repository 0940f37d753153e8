//! Finds the CPU profiles among the events of a trace. Each thread's comes in chunks.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::cpu::Recording;
use crate::FileError;
use crate::common::format::Input;
use crate::common::json;

const FORMAT: &str = "Chrome trace";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Trace<'a> {
    #[serde(borrow)]
    trace_events: Vec<Event<'a>>,
}

/// Tools disagree on whether ids are numbers or text, so they are kept as written.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    tid: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: String,
    data: Chunk,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    cpu_profile: Recording,
    time_deltas: Vec<f64>,
}

pub fn is_trace(input: &Input<'_>) -> bool {
    let is_list = input
        .text
        .trim_start()
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with('{'));
    input.has_json_key("traceEvents") || (is_list && input.text.contains("\"ph\""))
}

/// Each with its thread's name.
pub(super) fn recordings(input: &Input<'_>) -> Result<Vec<(String, Recording)>, FileError> {
    let events = match input.has_json_key("traceEvents") {
        true => json::parse::<Trace<'_>>(&input.text, FORMAT)?.trace_events,
        false => json::parse(&input.text, FORMAT)?,
    };
    let (mut names, mut profiles) = (BTreeMap::new(), BTreeMap::<_, (_, Recording)>::new());
    for event in &events {
        let [pid, tid, id] =
            [event.pid, event.tid, event.id].map(|id| id.map_or("", RawValue::get));
        let arguments = || json::parse::<Arguments>(event.args.map_or("{}", RawValue::get), FORMAT);
        match event.name.as_str() {
            "thread_name" => _ = names.insert((pid, tid), arguments()?.name),
            // The chunks come from the sampler's thread, and this from the one that is sampled.
            "Profile" => profiles.entry((pid, id)).or_default().0 = (pid, tid),
            "CpuProfile" => {
                _ = profiles.insert((pid, tid), ((pid, tid), arguments()?.data.cpu_profile))
            }
            "ProfileChunk" => {
                let (chunk, (_, whole)) =
                    (arguments()?.data, profiles.entry((pid, id)).or_default());
                whole.nodes.extend(chunk.cpu_profile.nodes);
                whole.samples.extend(chunk.cpu_profile.samples);
                whole.time_deltas.extend(chunk.time_deltas);
            }
            _ => {}
        }
    }
    if profiles.is_empty() {
        return Err(FileError::Foreign(
            "a trace without CPU samples; record in Chrome's Performance panel, or with node --cpu-prof",
        ));
    }
    Ok(profiles
        .into_values()
        .map(|(thread, own)| (names.get(&thread).cloned().unwrap_or_default(), own))
        .collect())
}
