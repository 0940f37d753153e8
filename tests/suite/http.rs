//! The HTTP API, as a program would call it.

use flamelake_model::limits::MAX_FILE_BYTES;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::support::lake::cpu;
use crate::support::process::{Process, http};
use crate::support::{assert_has, eventually};

fn json(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

fn references(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| references(item, found)),
        Value::Object(fields) => {
            found.extend(fields.get("$ref").and_then(Value::as_str).map(str::to_owned));
            fields.values().for_each(|field| references(field, found));
        }
        _ => {}
    }
}

#[test]
fn the_api_takes_profiles_answers_and_describes_itself() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().to_str().unwrap();
    let mut server = Process::role(&["serve", "--store", store, "--retention", "100y"]);
    let base = server.url();
    let get = |route: &str| http().get(format!("{base}{route}"));
    let post = |route: &str, body: Vec<u8>| http().post(format!("{base}{route}")).body(body);
    let patch = |body: &'static str| http().patch(format!("{base}/api/v1/settings")).body(body);

    let file = cpu("", 0, "main;<script> 7 thread=x").file();
    let (status, pushed) = json(post("/api/v1/push?service=%3Cb%3E&label=pod%3Dp1", file.clone()));
    assert_eq!(
        (status, &pushed["instance"], &pushed["types"][0]["total"]),
        (200, &"p1".into(), &7.into())
    );
    let (_, imported) = json(post("/api/v1/import?service=db&name=dir/a%22b.pb.gz", file.clone()));
    eventually("both profiles", || (json(get("/api/v1/status")).1["profiles"] == 2).then_some(()));

    let original = |receipt: &Value| {
        get(&format!("/api/v1/profiles/{}/original", receipt["profile_id"].as_str().unwrap()))
    };
    let download = original(&imported["imported"][0]).send().unwrap();
    assert_eq!(download.headers()["content-disposition"], "attachment; filename=\"a_b.pb.gz\"");
    assert_eq!(download.bytes().unwrap(), file);
    assert_eq!(json(original(&pushed)).0, 404);

    let labels = json(get("/api/v1/labels")).1;
    assert_eq!(
        (&labels["labels"]["pod"][0], &labels["sample_labels"][0]),
        (&"p1".into(), &"thread".into())
    );
    let series = json(get("/api/v1/series?step=1m&group_by=service")).1;
    assert_eq!(
        (&series["series"][1]["labels"]["service"], &series["series"][1]["points"][0]["value"]),
        (&"db".into(), &7.into())
    );
    let page = get("/compare?type=cpu").send().unwrap();
    assert_has(page.headers()["content-security-policy"].to_str().unwrap(), "default-src 'self'");
    assert_has(page.text().unwrap(), "<title>Flamelake</title>");

    for (request, status, expected) in [
        (
            get("/api/v1/top?selector=x"),
            400,
            "there is no parameter \"selector\" here; the parameters are type, service, select",
        ),
        (get("/api/v1/top?limit=many"), 400, "cannot read the parameter limit"),
        (get("/api/v1/flamegraph?format=png"), 400, "expected one of `svg`"),
        (get("/api/v1/series?step=1ms"), 400, "at least 1s"),
        (get("/api/v1/nothing"), 404, "/api/v1/openapi.json"),
        (post("/api/v1/push", file[..30].to_vec()), 400, "it is truncated"),
        (post("/api/v1/push?time=2099-01-01", file.clone()), 400, "more than a day ahead"),
        (post("/api/v1/push", vec![0; MAX_FILE_BYTES + 1]), 413, "the limit is 67108864 bytes"),
        (post("/api/v1/push?time=1900-01-01", file.clone()), 400, "before any profile"),
        (post("/api/v1/captures", "{\"instance\": []}".into()), 400, "expected one of `services`"),
        (post("/api/v1/captures", "[]".into()), 400, "cannot read the body"),
        (post("/api/v1/captures?instance=a", vec![]), 400, "send JSON as the body"),
        (post("/api/v1/captures", vec![]), 400, "no running agent has reported"),
        (post("/api/v1/captures/x/cancel", vec![]), 404, "there is no capture \"x\""),
        (get("/api/v1/captures/last/file"), 404, "there is no capture yet"),
        (get("/api/v1/rounds/yesterday"), 400, "as a time"),
        (get("/api/v1/rounds/download?from=1h"), 404, "no round that matches"),
        (patch("{\"interval\": 5}"), 400, "no setting \"interval\"; there are enabled, interval_s"),
        (patch("{\"interval_seconds\": -5}"), 400, "invalid value: integer `-5`"),
        (post("/api/v1/records", file.clone()), 400, "not a Flamelake record"),
        (
            post("/api/v1/sql", format!("SELECT 1{}", "+1".repeat(32_000)).into()),
            413,
            "2000 words and operators",
        ),
        (
            post("/api/v1/sql", format!("{}SELECT 1", "EXPLAIN ".repeat(1999)).into()),
            400,
            "EXPLAIN",
        ),
        (post("/api/v1/sql", "SELECT nothing".into()), 400, "No field named nothing"),
    ] {
        let (actual, error) = json(request);
        assert_has(error["message"].as_str().unwrap(), expected);
        assert_eq!(actual, status, "{error}");
    }

    // Every reference resolves, and each plain GET answers with just the fields that it lists.
    let document = json(get("/api/v1/openapi.json")).1;
    let resolve = |reference: &str| {
        document.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} is missing"))
    };
    let mut found = Vec::new();
    references(&document, &mut found);
    assert!(found.iter().all(|reference| resolve(reference).is_object()));
    let mut checked = 0;
    for (path, item) in document["paths"].as_object().unwrap() {
        let parameters = item
            .as_object()
            .unwrap()
            .values()
            .filter_map(|operation| operation["parameters"].as_array());
        assert!(
            parameters.flatten().all(|p| p["in"] == "path"
                || p["required"] == false
                || (path == "/api/v1/source" && p["name"] == "function")),
            "{item}"
        );
        let responses = item
            .as_object()
            .unwrap()
            .values()
            .flat_map(|operation| operation["responses"].as_object());
        assert!(
            responses.flat_map(|all| all.values()).all(|r| r["description"].is_string()),
            "{item}"
        );
        let Some(reference) =
            item["get"]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
                .as_str()
        else {
            continue;
        };
        let names = |object: &Value| {
            object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
        };
        if path.contains('{') {
            continue;
        }
        let schema = resolve(reference);
        let parts = schema["allOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice);
        let parts = parts.iter().map(|part| part["$ref"].as_str().map_or(part, resolve));
        let listed = parts.flat_map(|part| names(&part["properties"])).collect();
        let needed = match path.as_str() {
            "/api/v1/flamegraph" | "/api/v1/diff-flamegraph" => "?table=true",
            path if path.ends_with("/gate") => "?fail_over=5%25",
            "/api/v1/source" => "?function=main",
            _ => "",
        };
        assert_eq!(names(&json(get(&format!("{path}{needed}"))).1), listed, "{path}");
        checked += 1;
    }
    assert_eq!(checked, 26);
}
