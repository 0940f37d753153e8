//! A pprof message in protobuf's JSON mapping, where 64-bit integers are text.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::proto::{Function, Line, Location, Mapping, Profile, Sample, ValueType};

fn text(number: impl ToString) -> String {
    number.to_string()
}

fn each<T>(items: &[T], write: impl Fn(&T) -> Value) -> Value {
    items.iter().map(write).collect()
}

/// Only the fields that an export of merged stacks has.
impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let value_type =
            |own: &ValueType| json!({ "type": text(own.name), "unit": text(own.unit) });
        let line =
            |own: &Line| json!({ "functionId": text(own.function_id), "line": text(own.line) });
        let profile = json!({
            "sampleType": each(&self.sample_type, value_type),
            "sample": each(&self.sample, |own: &Sample| json!({
                "locationId": each(&own.location_id, |id| text(id).into()),
                "value": each(&own.value, |value| text(value).into()),
            })),
            "mapping": each(&self.mapping, |own: &Mapping| json!({
                "id": text(own.id),
                "memoryLimit": text(own.memory_limit),
                "filename": text(own.filename),
                "buildId": text(own.build_id),
                "hasFunctions": own.has_functions,
            })),
            "location": each(&self.location, |own: &Location| json!({
                "id": text(own.id),
                "mappingId": text(own.mapping_id),
                "address": text(own.address),
                "line": each(&own.line, line),
            })),
            "function": each(&self.function, |own: &Function| json!({
                "id": text(own.id),
                "name": text(own.name),
                "systemName": text(own.system_name),
                "filename": text(own.filename),
                "startLine": text(own.start_line),
            })),
            "stringTable": each(&self.string_table, |bytes| String::from_utf8_lossy(bytes).into()),
            "timeNanos": text(self.time_nanos),
            "durationNanos": text(self.duration_nanos),
            "periodType": self.period_type.as_ref().map(value_type),
            "period": text(self.period),
            "comment": each(&self.comment, |id| text(id).into()),
        });
        profile.serialize(out)
    }
}
