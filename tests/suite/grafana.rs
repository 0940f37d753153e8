//! Pyroscope's query API: in binary, through the client that Grafana's data source is built on, and
//! in JSON, as Profiles Drilldown sends it.

use serde_json::{Value, json};

use crate::support::assert_has;
use crate::support::clients::go_client;
use crate::support::lake::{at, cpu};
use crate::support::process::{http, run, succeed};
use crate::support::served::{Served, usual_profiles};

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const HEAP: &str = "memory:inuse_space:bytes:space:bytes";

fn millis(second: i64) -> i64 {
    at(second).millis()
}

/// Of the service `api`, from the first profile to the last, with `more` on top.
fn asking(more: Value) -> Value {
    let mut request = json!({
        "profileTypeID": CPU, "labelSelector": "{service_name=\"api\",}", "start": millis(0), "end": millis(120),
    });
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

/// Without the defaults, which protobuf's JSON may leave out.
fn plain(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Object(fields) => {
            let is_default = |value: &Value| {
                [json!(""), json!("0"), json!([]), json!(false), json!(0.0)].contains(value)
            };
            fields
                .into_iter()
                .map(|(name, value)| (name, plain(value)))
                .filter(|(_, value)| !is_default(value))
                .collect()
        }
        Value::Number(number) => json!(number.as_f64()),
        other => other,
    }
}

/// The reply, which must be the same in both encodings.
#[track_caller]
fn call(served: &Served, method: &str, request: Value) -> Value {
    let binary =
        succeed(go_client("grafana").args([&served.url, method, &request.to_string()])).stdout;
    let url = format!("{}/querier.v1.QuerierService/{method}", served.url);
    let text =
        http().post(url).header("accept", "*/*; allow-utf8-labelnames=true").json(&request).send();
    let reply = plain(serde_json::from_str(&binary).unwrap());
    assert_eq!(plain(text.unwrap().json().unwrap()), reply, "{method} {request}");
    reply
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.as_f64().unwrap_or(0.0).to_string(), str::to_owned)
}

fn each(list: &Value, between: &str, show: impl Fn(&Value) -> String) -> String {
    list.as_array().into_iter().flatten().map(show).collect::<Vec<_>>().join(between)
}

fn labels(set: &Value) -> String {
    each(&set["labels"], ",", |pair| format!("{}={}", text(&pair["name"]), text(&pair["value"])))
}

/// Such as `0 10 0 total / 0 7 2 a, 0 3 3 c`.
fn drawn(graph: &Value, width: usize) -> String {
    each(&graph["levels"], " / ", |level| {
        let values: Vec<String> =
            level.get("values").unwrap_or(level).as_array().unwrap().iter().map(text).collect();
        let node = |node: &[String]| {
            let name = &graph["names"][node[width - 1].parse::<usize>().unwrap()];
            format!("{} {}", node[..width - 1].join(" "), text(name))
        };
        values.chunks(width).map(node).collect::<Vec<_>>().join(", ")
    })
}

#[test]
fn the_editor_gets_its_types_and_labels() {
    let served = Served::start(usual_profiles(0), &[]);
    let during = |more: Value| {
        let mut request = more;
        (request["start"], request["end"]) = (millis(0).into(), millis(120).into());
        request
    };
    assert_eq!(call(&served, "ProfileTypes", json!({"start": 1000, "end": 4000})), json!({}));
    let types = call(&served, "ProfileTypes", json!({}));
    assert_eq!(each(&types["profileTypes"], " ", |one| text(&one["ID"])), format!("{HEAP} {CPU}"));

    let names = |method, request| each(&call(&served, method, during(request))["names"], " ", text);
    assert_has(
        names("LabelNames", json!({"matchers": ["{}"]})),
        "__unit__ instance k8s.ns service_name thread zone",
    );
    for (name, matcher, expected) in [
        ("service_name", "", "api db"),
        ("service_name", &format!("{HEAP}{{}}"), "api"),
        ("instance", &format!("{{__profile_type__=\"{CPU}\", service_name=\"api\", }}"), "a b"),
        ("instance", "{\"k8s.ns\"=\"shop\"}", "a"),
        ("__profile_type__", "{__name__=~\"mem.*\"}", HEAP),
        ("thread", "{zone!=\"eu\"}", "y"),
        ("instance", "{never=\"seen\"}", ""),
    ] {
        assert_eq!(
            names("LabelValues", json!({"name": name, "matchers": [matcher]})),
            expected,
            "{matcher}"
        );
    }
    let mut legacy = go_client("grafana");
    assert!(
        !succeed(legacy.args(["-legacy-names", &served.url, "LabelNames", "{}"]))
            .stdout
            .contains("k8s.ns")
    );

    let sets = call(&served, "Series", during(json!({"labelNames": ["service_name", "__name__"]})));
    assert_eq!(
        each(&sets["labelsSet"], " ", labels),
        "__name__=memory,service_name=api __name__=process_cpu,service_name=api __name__=process_cpu,service_name=db"
    );
    assert_eq!(
        call(&served, "GetProfileStats", json!({})),
        json!({"dataIngested": true, "oldestProfileTime": millis(0).to_string(), "newestProfileTime": millis(120).to_string()})
    );
    for route in
        ["settings.v1.SettingsService/Get", "capabilities.v1.FeatureFlagsService/GetFeatureFlags"]
    {
        assert_eq!(
            http()
                .post(format!("{}/{route}", served.url))
                .json(&json!({}))
                .send()
                .unwrap()
                .text()
                .unwrap(),
            "{}"
        );
    }
}

#[test]
fn flame_graphs_count_both_ends_and_average_gauges() {
    let mut profiles = usual_profiles(0);
    profiles.push(cpu("service=doc", 0, "a 2, a;b 5, c 3"));
    profiles.push(cpu("service=signed", 0, "a 2, b -1"));
    let served = Served::start(profiles, &[]);
    let first = served.cli.rows("SELECT profile_id FROM profiles WHERE total = 40").remove(0);
    let only_parse = "0 30 0 total / 0 30 0 main / 0 30 30 parse";
    for (more, expected) in [
        (
            json!({"labelSelector": "{service_name=\"doc\"}"}),
            "0 10 0 total / 0 7 2 a, 0 3 3 c / 2 5 5 b",
        ),
        (json!({}), "0 127 0 total / 0 127 10 main / 10 2 2 a,\"b\\{c}, 0 50 50 gc, 0 65 65 parse"),
        (json!({"maxNodes": 2}), "0 127 0 total / 0 127 10 main / 10 65 65 parse, 0 52 52 other"),
        (
            json!({"start": millis(0) + 1, "end": millis(120) - 1, "maxNodes": "1"}),
            "0 7 0 total / 0 7 0 main / 0 7 7 other",
        ),
        (json!({"profileTypeID": HEAP}), "0 200 0 total / 0 200 0 main / 0 200 200 cache"),
        (json!({"labelSelector": "{thread=\"x\"}"}), only_parse),
        (json!({"spanSelector": ["00000000000000A1"]}), only_parse),
        (json!({"traceIdSelector": ["000000000000000000000000000000f1"]}), only_parse),
        (json!({"profileIdSelector": [first]}), "0 40 0 total / 0 40 10 main / 10 30 30 parse"),
        (
            json!({"stackTraceSelector": {"call_site": [{"name": "main"}, {"name": "gc"}]}}),
            "0 50 0 total / 0 50 0 main / 0 50 50 gc",
        ),
        (json!({"labelSelector": "{never=\"seen\"}"}), ""),
        (json!({"labelSelector": "{__name__=\"memory\"}"}), ""),
        (json!({"profileTypeID": "other:other:count::"}), ""),
    ] {
        let reply = call(&served, "SelectMergeStacktraces", asking(more.clone()));
        assert_eq!(drawn(&reply["flamegraph"], 4), expected, "{more}");
    }
    let spans = call(
        &served,
        "SelectMergeSpanProfile",
        asking(json!({"spanSelector": ["00000000000000a1"]})),
    );
    assert_eq!(drawn(&spans["flamegraph"], 4), only_parse);

    // Sums, though one side was profiled for twice as long.
    let (left, right) = (
        asking(json!({"labelSelector": "{instance=\"a\"}"})),
        asking(json!({"labelSelector": "{instance=\"b\"}"})),
    );
    let diff = call(&served, "Diff", json!({"left": left, "right": right}))["flamegraph"].clone();
    let expected = "0 120 0 0 7 0 total / 0 120 10 0 7 0 main / 10 0 0 0 2 2 a,\"b\\{c}, 0 50 50 0 0 0 gc, 0 60 60 0 5 5 parse";
    assert_eq!(drawn(&diff, 7), expected);
    assert_eq!([&diff["total"], &diff["leftTicks"], &diff["rightTicks"]], ["127", "120", "7"]);

    let get = |route: &str, query: &[(&str, String)]| {
        http().get(format!("{}/pyroscope/{route}", served.url)).query(query).send().unwrap()
    };
    let of = |instance: &str| format!("{CPU}{{instance=\"{instance}\"}}");
    let double: Value = get(
        "render-diff",
        &[
            ("leftQuery", of("a")),
            ("rightQuery", of("b")),
            ("leftFrom", millis(0).to_string()),
            ("rightUntil", "now".into()),
        ],
    )
    .json()
    .unwrap();
    assert_eq!(
        (drawn(&double["flamebearer"], 7).as_str(), &double["flamebearer"]["numTicks"]),
        (expected, &json!(127))
    );
    let empty: Value =
        get("render-diff", &[("leftQuery", of("x")), ("rightQuery", of("y"))]).json().unwrap();
    assert_eq!(drawn(&empty["flamebearer"], 7), "0 0 0 0 0 0 total");
    let single: Value =
        get("render", &[("query", of("c")), ("max-nodes", "9".into())]).json().unwrap();
    assert_eq!(drawn(&single["flamebearer"], 4), "0 7 0 total / 0 7 7 serve");
    assert_eq!(
        (&single["metadata"]["units"], &single["metadata"]["sampleRate"]),
        (&json!("samples"), &json!(1_000_000_000))
    );
    assert_has(
        get("render", &[("query", of("c")), ("format", "dot".into())]).text().unwrap(),
        "digraph",
    );

    let profile = call(
        &served,
        "SelectMergeProfile",
        asking(json!({"stackTraceSelector": {"callSite": [{"name": "main"}, {"name": "parse"}]}})),
    );
    assert_eq!(
        (&profile["sample"][0]["value"], &profile["location"][0]["line"][0]["line"]),
        (&json!(["65"]), &json!("7"))
    );

    for (more, expected) in [
        (
            json!({"profileTypeID": "cpu"}),
            "invalid_argument: cannot read \"cpu\" as a profile type",
        ),
        (json!({"labelSelector": "{a=}"}), "invalid_argument: cannot read the selector"),
        (json!({"spanSelector": ["xyz"]}), "is no span id"),
        (json!({"start": millis(9), "end": millis(1)}), "the window is empty"),
        (json!({"labelSelector": "{service_name=\"signed\"}"}), "negative values"),
    ] {
        let request = asking(more).to_string();
        assert_has(
            run(go_client("grafana").args([&served.url, "SelectMergeStacktraces", &request]))
                .stderr,
            expected,
        );
    }
}

#[test]
fn a_point_sums_the_step_that_ends_at_it() {
    let served = Served::start(usual_profiles(-10), &[]);
    let second = |time: &Value| (text(time).parse::<i64>().unwrap() - millis(0)) as f64 / 1e3;
    for (more, expected) in [
        (json!({"step": 60}), ": 0=40 60=7 120=80"),
        (json!({"step": 120, "start": millis(0) + 1, "end": millis(300)}), ": 0.001=40 120.001=87"),
        (
            json!({"step": 120, "aggregation": "TIME_SERIES_AGGREGATION_TYPE_AVERAGE"}),
            ": 0=40 120=43.5",
        ),
        (
            json!({"step": 15.5, "end": millis(124), "group_by": ["service_name", "zone"]}),
            "service_name=api,zone=eu: 0=40 124=80; service_name=api,zone=us: 62=7",
        ),
        (json!({"step": 5, "start": millis(115) - 1}), ": 114.999=40 119.999=40"),
        (json!({"step": 60, "groupBy": ["instance"], "limit": 1}), "instance=a: 0=40 120=80"),
        (
            json!({"step": 120, "groupBy": ["thread"], "labelSelector": "{thread!=\"\"}"}),
            "thread=x: 0=30 120=0; thread=y: 0=0 120=2",
        ),
        (json!({"step": 60, "profileTypeID": HEAP, "start": millis(60)}), ": 60=200 120=200"),
        (json!({"step": 60, "groupBy": ["never"], "labelSelector": "{service_name=\"none\"}"}), ""),
    ] {
        let reply = call(&served, "SelectSeries", asking(more.clone()));
        let points = |series: &Value| {
            each(&series["points"], " ", |one| {
                format!("{}={}", second(&one["timestamp"]), text(&one["value"]))
            })
        };
        assert_eq!(
            each(&reply["series"], "; ", |one| format!("{}: {}", labels(one), points(one))),
            expected,
            "{more}"
        );
    }

    // In JSON alone: the client's messages are older than this filter.
    let frames = json!({"includeFunctionNameRegexes": ["^ma"], "excludeFunctionNames": ["gc"]});
    let request =
        asking(json!({"start": millis(-10), "stackTraceSelector": {"frameFilter": frames}}));
    let graph =
        http().post(format!("{}/querier.v1.QuerierService/SelectMergeStacktraces", served.url));
    assert_eq!(
        graph.json(&request).send().unwrap().json::<Value>().unwrap()["flamegraph"]["total"],
        "77"
    );

    // An exemplar leads to its own flame graph.
    let series = call(&served, "SelectSeries", asking(json!({"step": 120, "exemplarType": 2})));
    let exemplar = &series["series"][0]["points"][1]["exemplars"][0];
    let graph = call(
        &served,
        "SelectMergeStacktraces",
        asking(json!({"profileIdSelector": [exemplar["profileId"]]})),
    );
    assert_eq!([&exemplar["value"], &graph["flamegraph"]["total"]], ["80", "80"]);

    let map = call(&served, "SelectHeatmap", asking(json!({"step": 120, "queryType": 1})));
    let slot = &map["series"][0]["slots"][1];
    assert_eq!(
        (text(&slot["yMin"][0]), each(&slot["counts"], "", text)),
        ("7".into(), format!("1{}1", "0".repeat(18)))
    );
    let spans = call(
        &served,
        "SelectHeatmap",
        asking(json!({"step": 120, "queryType": 2, "exemplarType": 3})),
    );
    assert_eq!(spans["series"][0]["slots"][0]["exemplars"][0]["spanId"], "00000000000000a1");
}
