//! Writes a profile's first type as one sampled profile.

use flamelake_model::measure::{BYTES, NANOSECONDS};
use flamelake_model::time::nanos;
use flamelake_model::{Frame, Profile, UnixNanos};

use super::{File, Meaning, SCHEMA, Shared, SharedFrame, Thread};

pub fn encode(profile: &Profile, start: Option<UnixNanos>, title: &str) -> Vec<u8> {
    let measure = &profile.measures()[0];
    let frame = |frame: &Frame| SharedFrame {
        name: frame.name().to_owned(),
        file: Some(frame.function.file.clone()).filter(|file| !file.is_empty()),
        line: Some(frame.line).filter(|line| *line != 0),
    };
    let thread = Thread {
        form: "sampled".to_owned(),
        name: Some(title.to_owned()),
        unit: [NANOSECONDS, BYTES]
            .into_iter()
            .find(|unit| *unit == measure.unit)
            .unwrap_or("none")
            .to_owned(),
        start_value: 0.into(),
        end_value: profile.total(0).into(),
        samples: profile
            .samples()
            .map(|sample| sample.stack.iter().map(|frame| frame.0).collect())
            .collect(),
        weights: profile.samples().map(|sample| sample.values[0] as f64).collect(),
        events: Vec::new(),
    };
    let file = File {
        schema: SCHEMA.to_owned(),
        exporter: Some("flamelake".to_owned()),
        flamelake: Some(Meaning {
            type_name: measure.name.clone(),
            unit: measure.unit.clone(),
            kind: measure.kind,
            start,
            duration_nanos: nanos(profile.duration),
        }),
        shared: Shared { frames: profile.frames().iter().map(frame).collect() },
        profiles: vec![thread],
    };
    serde_json::to_vec(&file).expect("it holds only text and numbers")
}
