//! The figures of the front page.

use flamelake_model::Kind;
use serde_json::{Value, json};

use crate::support::assert_has;
use crate::support::lake::{EPOCH, Sketch, cpu};
use crate::support::process::http;
use crate::support::served::Served;

#[test]
fn services_add_up_to_the_fleet_and_a_brief_job_costs_only_its_time() {
    const GB: u64 = 1 << 30;
    let mut sketches = Vec::new();
    for minute in 0..120 {
        let for_a_minute =
            |labels, stacks: &str| Sketch { seconds_long: 60, ..cpu(labels, minute * 60, stacks) };
        let heap = |labels, bytes: u64| {
            Sketch::new("inuse_space", Kind::Gauge, labels, minute * 60, &format!("main {bytes}"))
        };
        // One core, and in the second hour two.
        let each = (1 + minute / 60) * 15_000_000_000;
        for instance in ["instance=a", "instance=b"] {
            sketches.push(for_a_minute(
                instance,
                &format!("main;encoding/json.Marshal {each}, main;encoding/json.Valid {each}"),
            ));
            sketches.push(heap(instance, GB));
        }
        if (60..75).contains(&minute) {
            sketches.push(for_a_minute("service=job instance=j", "run;libz.so+0x10 240000000000"));
        }
    }
    let served =
        Served::start(sketches, &["--core-price", "20", "--gb-price", "3", "--currency", "eur"]);
    let get = |query: String| {
        http()
            .get(format!("{}/api/v1/overview?{query}", served.url))
            .send()
            .unwrap()
            .json::<Value>()
            .unwrap()
    };
    let overview = get(format!("from={}&to={}", EPOCH + 3600, EPOCH + 7200));
    let figures = |list: &Value, pointers: &[&str]| {
        let figure = |value: Option<&Value>| {
            value.map_or(Value::Null, |it| {
                it.as_f64().map_or(it.clone(), |number| json!((number * 100.0).round() / 100.0))
            })
        };
        Value::from_iter(
            list.as_array()
                .unwrap()
                .iter()
                .map(|row| Value::from_iter(pointers.iter().map(|at| figure(row.pointer(at))))),
        )
    };
    let columns = [
        "/service",
        "/cores/average",
        "/cores/earlier",
        "/cores/trend/0",
        "/cores/trend/59",
        "/memory/monthly_cost",
        "/monthly_cost",
    ];
    assert_eq!(
        figures(&overview["services"], &columns),
        json!([["api", 2.0, 1.0, 2.0, 2.0, 6.0, 46.0], ["job", 4.0, null, 4.0, null, null, 20.0]])
    );
    assert_eq!(
        figures(&json!([overview["total"]]), &columns),
        json!([["", 3.0, 1.0, 6.0, 2.0, 6.0, 66.0]])
    );
    assert_eq!(
        figures(&overview["libraries"], &["/name", "/cores", "/monthly_cost"]),
        json!([["encoding/json", 2.0, 40.0], ["libz.so", 1.0, 20.0]])
    );
    assert_eq!(
        (overview["functions"].as_array().unwrap().len(), &overview["prices"]["currency"]),
        (3, &json!("EUR"))
    );

    // A long window moves to whole hours, and gives what `top` gives.
    let day = get(format!("from={}&to={}", EPOCH - 40_000, EPOCH + 46_400));
    assert_eq!(
        [&day["from"], &day["step_seconds"]],
        [&json!("2025-12-31T13:00:00Z"), &json!(3600.0)]
    );
    let (ours, tops) =
        (&day["total"]["cores"]["average"], &served.cli.json(&["top"])["summary"]["rate"]);
    assert!((ours.as_f64().unwrap() - tops.as_f64().unwrap()).abs() < 1e-9, "{ours} {tops}");
    assert_eq!(get("from=1h".to_owned())["services"], json!([]));
    assert_has(get("from=1000d".to_owned())["message"].as_str().unwrap(), "from 1s to 400d");
}
