//! Requests are written as JSON, and each is read both as that and as protobuf.

use flamelake_model::Origin;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::protojson;

const START: u64 = 1_700_000_000_000_000_000;
const STRINGS: &str = " main inner cpu nanoseconds samples count inuse_space alloc_space By \
    /lib/a.so process.executable.build_id.gnu service.name core process.executable.name";

fn string(text: &str) -> usize {
    STRINGS.split(' ').position(|own| own == text).unwrap()
}

fn dictionary() -> Value {
    let attribute = |key, value| json!({"keyStrindex": string(key), "value": value});
    json!({
        "stringTable": STRINGS.split(' ').collect::<Vec<_>>(),
        "functionTable": [{}, {"nameStrindex": 1}, {"nameStrindex": 2}],
        "mappingTable": [{}, {"memoryStart": "4096", "fileOffset": 16, "attributeIndices": [1],
            "filenameStrindex": string("/lib/a.so")}],
        "locationTable": [{}, {"lines": [{"functionIndex": 2}, {"functionIndex": 1}]},
            {"mappingIndex": 1, "address": 4100}, {"lines": [{"functionIndex": 9}]}],
        "stackTable": [{}, {"locationIndices": [2, 1]}, {"locationIndices": [3]}],
        "linkTable": [{}, {"traceId": "0A".repeat(16), "spanId": "00000000000000ff"},
            {"spanId": "AAAAAAAAAAE="}, {"spanId": "AQ=="}],
        "attributeTable": [{},
            attribute("process.executable.build_id.gnu", json!({"stringValue": "b1d"})),
            attribute("service.name", json!({"stringValueStrindex": 1})),
            attribute("core", json!({"intValue": "0"})),
            attribute("process.executable.name", json!({"stringValue": "exe"}))],
    })
}

/// `types` is like `samples/count`. The period is 10 ns of CPU.
fn profile(types: &str, samples: Value) -> Value {
    let (name, unit) = types.split_once('/').unwrap();
    json!({
        "sampleType": {"typeStrindex": string(name), "unitStrindex": string(unit)},
        "periodType": {"typeStrindex": string("cpu"), "unitStrindex": string("nanoseconds")},
        "period": 10, "timeUnixNano": START, "durationNano": 5, "samples": samples,
    })
}

fn cpu(samples: Value) -> Value {
    profile("cpu/nanoseconds", samples)
}

fn request(attributes: Value, profiles: &[Value]) -> Value {
    let pairs = attributes.as_object().unwrap().iter().map(|(key, value)| match value {
        Value::String(text) => json!({"key": key, "value": {"stringValue": text}}),
        other => json!({"key": key, "value": other}),
    });
    let resource = json!({"attributes": pairs.collect::<Vec<_>>()});
    let resources = json!([{"resource": resource, "scopeProfiles": [{"profiles": profiles}]}]);
    json!({"resourceProfiles": resources, "dictionary": dictionary()})
}

fn parse(json: &Value) -> ExportRequest {
    let request: ExportRequest = protojson::from_slice(json.to_string().as_bytes()).unwrap();
    assert_eq!(ExportRequest::decode(&*request.encode_to_vec()).unwrap(), request);
    assert_eq!(protojson::from_slice(&serde_json::to_vec(&request).unwrap()), Ok(request.clone()));
    request
}

/// A line for each result: its service, type, total and sample labels, or the error.
fn lines(request: &ExportRequest) -> Vec<String> {
    let line = |Exported { labels, decoded }: Exported| {
        let (profile, service) = (decoded.profile, &labels["service"]);
        let flamelake_model::Measure { name, unit, kind, .. } = &profile.measures()[0];
        let pairs = profile.label_sets().iter().flat_map(|set| set.pairs());
        let pairs: String = pairs.map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{service} {name}/{unit}/{}={}{pairs}", kind.as_str(), profile.total(0))
    };
    decode(request).into_iter().map(|item| item.map_or_else(|e| e.to_string(), line)).collect()
}

#[track_caller]
fn check(profiles: &[Value], expected: &[&str]) {
    let lines = lines(&parse(&request(json!({"service.name": "api"}), profiles)));
    let fits = lines.iter().zip(expected).all(|(line, end)| line.ends_with(end));
    assert!(fits && lines.len() == expected.len(), "{lines:#?}");
}

fn only(request: &Value) -> Exported {
    decode(&parse(request)).remove(0).unwrap()
}

#[test]
fn values_follow_the_rules_of_pprof() {
    let shapes =
        json!([{"values": [2, "3"], "timestampsUnixNano": [1, 2]}, {"timestampsUnixNano": [1]}]);
    check(&[profile("samples/count", shapes)], &["api cpu/nanoseconds/delta=60"]);
    check(&[profile("alloc_space/By", json!([{"values": [8]}]))], &["alloc_space/bytes/delta=8"]);
    check(&[cpu(json!([]))], &["api cpu/nanoseconds/delta=0"]);
}

#[test]
fn a_snapshot_is_dated_at_the_end_of_its_range() {
    let heap = profile("inuse_space/By", json!([{"values": [8]}]));
    check(std::slice::from_ref(&heap), &["inuse_space/bytes/gauge=8"]);
    let start = |profile| only(&request(json!({}), &[profile])).decoded.start.unwrap().0 as u64;
    assert_eq!([start(heap), start(cpu(json!([])))], [START + 5, START]);
}

#[test]
fn frames_keep_inlining_and_build_ids() {
    let request = request(json!({}), &[cpu(json!([{"stackIndex": 1, "values": [1]}]))]);
    let profile = only(&request).decoded.profile;
    let stack = profile.samples().next().unwrap().stack;
    let stack: Vec<_> = stack.iter().map(|id| &profile.frames()[*id]).collect();
    let frames: Vec<_> = stack.iter().map(|f| (f.name(), f.inlined)).collect();
    assert_eq!(frames, [("main", false), ("inner", true), ("a.so+0x14", false)]);
    assert_eq!(stack[2].function.address.as_ref().unwrap().build_id, "b1d");
}

#[test]
fn attributes_and_links_become_sample_labels() {
    let linked = |link| cpu(json!([{"values": [1], "linkIndex": link, "attributeIndices": [3]}]));
    let expected = format!("=1 core=0 span_id=00000000000000ff trace_id={}", "0a".repeat(16));
    check(&[linked(1)], &[&expected]);
    check(&[linked(2)], &["=1 core=0 span_id=0000000000000001"]);
    check(&[linked(3)], &["a link's span_id is not 8 bytes"]);
}

#[test]
fn a_profile_is_split_by_the_service_that_each_sample_names() {
    let samples = json!([{"values": [1]}, {"values": [2], "attributeIndices": [4, 2]},
        {"values": [4], "attributeIndices": [4]}]);
    let split = |attributes| -> Vec<String> {
        let items = decode(&parse(&request(attributes, &[cpu(samples.clone())])));
        let items = items.into_iter().map(Result::unwrap);
        items.map(|e| format!("{}={}", e.labels["service"], e.decoded.profile.total(0))).collect()
    };
    assert_eq!(split(json!({"service.name": "api"})), ["api=5", "main=2"]);
    assert_eq!(split(json!({"process.executable.name": "bin"})), ["bin=1", "exe=4", "main=2"]);
    assert_eq!(split(json!({"service": "x"})), ["exe=4", "main=2", "unknown_service=1"]);
}

#[test]
fn nothing_is_lost_as_a_resend_and_nothing_counts_twice() {
    let time = cpu(json!([{"values": [30]}]));
    let with = |field: &str, value: Value| {
        let mut profile = time.clone();
        profile[field] = value;
        profile
    };
    let id = |digit: &str| with("profileId", json!(digit.repeat(32)));
    check(&[time.clone(), time.clone()], &["=60"]);
    check(&[id("1"), id("2"), id("1")], &["=60"]);
    check(&[time.clone(), with("timeUnixNano", json!(START + 5))], &["=30", "=30"]);
    check(&[profile("samples/count", json!([{"values": [3]}])), time], &["=30"]);
}

#[test]
fn any_resource_gives_labels_that_an_origin_accepts() {
    let mut attributes = json!({
        "process.command_line": "é\n".repeat(5000), "__name__": "x", "x".repeat(300): "x",
        "a.list": {"arrayValue": {"values": [{"doubleValue": 1.5}, {"boolValue": true}]}},
        "a.map": {"kvlistValue": {"values": [{"keyStrindex": 1, "value": {"bytesValue": "/w=="}}]}},
        "service.name": "api", "service.instance.id": "i-1",
    });
    let labels = only(&request(attributes.clone(), &[cpu(json!([]))])).labels;
    assert_eq!([&labels["a.list"], &labels["a.map"]], ["1.5,true", "main=ff"]);
    assert!(labels["process.command_line"].ends_with("é é…"));
    assert_eq!(Origin::from_labels(labels, "", "").unwrap().labels.len(), 4);
    (0..100).for_each(|n| attributes[format!("b.{n}")] = json!("x"));
    let labels = only(&request(attributes, &[cpu(json!([]))])).labels;
    let origin = Origin::from_labels(labels, "", "").unwrap();
    assert_eq!((&*origin.service, &*origin.instance, origin.labels.len()), ("api", "i-1", 64));
}

#[test]
fn a_bad_profile_is_refused_alone_and_by_cause() {
    let missing = |what| format!("{what}, which the request's dictionary does not hold");
    for (sample, expected) in [
        (json!({"values": [1], "stackIndex": -1}), &*missing("stack -1")),
        (json!({"values": [1], "stackIndex": 2}), &missing("function 9")),
        (json!({"values": [1], "linkIndex": 4}), &missing("link 4")),
        (json!({"values": [1], "attributeIndices": [5]}), &missing("attribute 5")),
        (json!({"values": [i64::MAX, 1]}), "overflow a 64-bit integer"),
        (json!({}), "neither values nor timestamps"),
        (json!({"timestampsUnixNano": [1]}), "its unit is not a count"),
    ] {
        check(&[cpu(json!([sample])), cpu(json!([{"values": [7]}]))], &["=7", expected]);
    }
}

fn field(tag: u32, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::bytes::encode(tag, &bytes.to_vec(), &mut out);
    out
}

/// A request whose one profile counts ticks, and ends in these encoded fields.
fn raw(fields: &[u8]) -> Vec<String> {
    let parsed = parse(&request(json!({}), &[profile("samples/count", json!([]))]));
    let profile = [&parsed.profiles().next().unwrap().encode_to_vec(), fields].concat();
    let bytes =
        [field(1, &field(2, &field(2, &profile))), field(2, &parsed.dictionary.encode_to_vec())];
    lines(&ExportRequest::decode(&*bytes.concat()).unwrap())
}

#[test]
fn the_numbering_before_1_10_is_never_misread() {
    let (value, attribute, link, time) =
        (field(2, &[3]), field(3, &[1]), [4 << 3, 1], field(5, &[1; 8]));
    for sample in [
        value.clone(),
        [&value[..], &attribute].concat(),
        [&value[..], &link].concat(),
        [field(2, &[1]), time.clone()].concat(),
        [field(2, &[99]), time.clone()].concat(),
        [attribute, time].concat(),
    ] {
        assert_eq!(raw(&field(2, &sample)), [OtlpError::OldProtocol.to_string()]);
    }
}

#[test]
fn a_small_request_cannot_claim_unbounded_memory() {
    assert!(raw(&field(2, &[]).repeat(4_000_000))[0].contains("4000000 messages and strings"));
    let profiles = vec![cpu(json!([{"stackIndex": 1, "values": [1]}])); 200];
    let mut shared = parse(&request(json!({}), &profiles));
    shared.dictionary.string_table[1] = vec![b'x'; 4 << 20];
    assert!(lines(&shared).last().unwrap().contains("bytes of names and labels in a request"));
    shared.resource_profiles[0].scope_profiles[0].profiles.resize(10_001, Default::default());
    assert_eq!(lines(&shared), ["it is too large: the limit is 10000 profiles in a request"]);
}

#[test]
fn a_reply_is_written_as_otlp_spells_it() {
    let partial = PartialSuccess { rejected_profiles: 2, error_message: "why".into() };
    let replies = [None, Some(partial)].map(|partial_success| ExportResponse { partial_success });
    let partial = json!({"partialSuccess": {"rejectedProfiles": "2", "errorMessage": "why"}});
    assert_eq!(json!(replies), json!([{}, partial]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_damage_is_accepted_has_an_origin(
        edits in prop::collection::vec(any::<(usize, u8)>(), 1..4),
        as_json: bool,
    ) {
        let samples = json!([{"stackIndex": 1, "values": [1], "linkIndex": 1, "attributeIndices": [2, 3]}]);
        let json = request(json!({"host.name": "h"}), &[cpu(samples.clone()), cpu(samples)]);
        let mut bytes = json.to_string().into_bytes();
        if !as_json {
            bytes = protojson::from_slice::<ExportRequest>(&bytes).unwrap().encode_to_vec();
        }
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = if as_json { b"0123456789-e"[usize::from(byte) % 12] } else { byte };
        }
        let read = if as_json { protojson::from_slice(&bytes).ok() } else { Message::decode(&*bytes).ok() };
        for exported in decode(&read.unwrap_or_default()).into_iter().flatten() {
            prop_assert!(Origin::from_labels(exported.labels, "", "").is_ok());
        }
    }
}
