//! Rollups, and the walk that stops at the node budget, change no answer. History changes none by
//! more than it says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flamelake_api::params::SeriesParams;
use flamelake_api::query::{DiffQuery, TreeQuery};
use flamelake_core::series::TimeSeries;
use flamelake_engine::Engine;
use flamelake_ingester::{Deletion, Sealing};
use flamelake_model::{Kind, Measure, Record, Status, TimeRange};
use flamelake_render::{Costs, FlameNode, Merged};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::lake::{Lake, Sketch, at, engine, tree_params};

const TYPES: [(&str, Kind); 4] = [
    ("cpu", Kind::Delta),
    ("goroutines", Kind::Gauge),
    ("alloc_space", Kind::Cumulative),
    ("signed", Kind::Delta),
];
const SPAN: i64 = 3 * 3600;
const DAY: i64 = 86_400;

/// Small values, so that nodes tie and averages round, and a few that need more than 32 bits.
fn any_sketch() -> impl Strategy<Value = Sketch> {
    let frame = ("[a-d]", 1..3).prop_map(|(name, line)| format!("{name}:{line}"));
    let value = prop_oneof![30 => 1i64..4, 1 => Just(1 << 40)];
    let sample = (prop::collection::vec(frame, 0..6), value, any::<bool>(), "( thread=x)?");
    let of = prop_oneof![4 => Just(0), 4 => Just(1), 1 => Just(2), 1 => Just(3usize)];
    // Many are near an hour's edge, where they bear on their neighbours across it.
    let second = prop_oneof![0..SPAN, 3450..3750i64, 7100..7300i64];
    let labels = "instance=(a|b|c version=2|scraped|scraped)( service=db){0,1}";
    (of, labels, second, prop::collection::vec(sample, 0..25), 1..3i64).prop_map(
        |(of, labels, second, samples, period)| {
            let (name, kind) = TYPES[of];
            let lines = samples.iter().map(|(stack, value, falls, labels)| {
                let sign = if name == "signed" && *falls { -1 } else { 1 };
                format!("{} {}{labels}", stack.join(";"), sign * value * period)
            });
            let sketch =
                Sketch::new(name, kind, &labels, second, &lines.collect::<Vec<_>>().join(", "));
            Sketch { measure: Measure { period, ..sketch.measure }, ..sketch }
        },
    )
}

fn record(sketch: &Sketch) -> Record {
    if !sketch.labels.contains("scraped") || sketch.measure.name != "cpu" {
        return sketch.record();
    }
    let status = if sketch.second % 7 == 0 { Status::Failed("refused".into()) } else { Status::Ok };
    sketch.scraped(sketch.second / 60 * 60, 60, status)
}

#[derive(Debug, Clone)]
struct Question {
    query: String,
    base: String,
    prefix: Vec<String>,
    max_nodes: usize,
}

fn any_question() -> impl Strategy<Value = Question> {
    let selection = || {
        let window = prop::option::of((0..SPAN / 2, 1..SPAN));
        (window, "(&select=(instance=a|instance!=b|version=2|service=api|thread=x))?").prop_map(
            |(window, select)| {
                window
                    .map(|(from, length)| format!("&from={from}&to={}", from + length))
                    .unwrap_or_default()
                    + &select
            },
        )
    };
    let prefix = prop_oneof![4 => Just(vec![]), 1 => prop::collection::vec("[a-b]", 1..3)];
    (
        0..TYPES.len(),
        selection(),
        selection(),
        "(|||&focus=a|&ignore=c|&focus=b&ignore=d)(|||&hide=b|&invert|&by=line)",
        prefix,
        1..12usize,
    )
        .prop_map(|(of, current, base, filter, prefix, max_nodes)| {
            let name = format!("type={}", TYPES[of].0);
            Question {
                query: format!("{name}{current}{filter}"),
                base: format!("{name}{base}"),
                prefix,
                max_nodes,
            }
        })
}

/// Into each node, into each `(other)`, and into what is not there.
fn zooms(nodes: &[FlameNode]) -> Vec<String> {
    let odd = ["abc".to_owned(), "000000000000-99".to_owned()];
    nodes.iter().map(|node| node.id.to_string()).chain(odd).chain([String::new()]).collect()
}

async fn check(lake: &Lake, plain: &Engine, question: &Question) {
    let parse = |text: &str| tree_params(text).parse(text.contains("invert"), plain.now()).unwrap();
    let mut query: TreeQuery = parse(&question.query);
    query.filter.prefix.clone_from(&question.prefix);
    let budget = question.max_nodes;

    let whole = plain.merge(&query).await.map_err(|error| error.to_string());
    assert_eq!(
        lake.engine.merge(&query).await.map_err(|error| error.to_string()),
        whole,
        "{question:?}"
    );
    let Ok(whole) = whole else { return };
    let costs = lake.engine.costs(&query).await.unwrap();
    let upright = plain.merge(&query.unturned()).await.unwrap();
    assert_eq!(costs.top(false, usize::MAX), upright.top(false, usize::MAX), "{question:?}");
    for zoom in zooms(&whole.flame_graph(2 * budget).unwrap().nodes) {
        let mut outlined = query.clone();
        outlined.outline(budget, &zoom);
        let outline = lake.engine.merge(&outlined).await.unwrap();
        assert_eq!(
            outline.zoomed_flame_graph(budget, &zoom),
            whole.zoomed_flame_graph(budget, &zoom),
            "{question:?} {zoom}"
        );
    }

    let mut diff = DiffQuery {
        current: query.clone(),
        base: parse(&question.base).selection,
        absolute: budget.is_multiple_of(2),
        per: flamelake_api::query::Per::Total,
    };
    if let Ok(whole) = plain.compare(&diff).await {
        for zoom in zooms(&whole.flame_graph(budget).unwrap().nodes) {
            diff.current.outline(budget, &zoom);
            let outline = lake.engine.compare(&diff).await.unwrap();
            assert_eq!(
                outline.zoomed_flame_graph(budget, &zoom),
                whole.zoomed_flame_graph(budget, &zoom),
                "{question:?} {zoom}"
            );
        }
    }

    let params = tree_params(&question.query);
    for (step, label) in [("20m", "instance"), ("1h", "instance"), ("2h", "version")] {
        let by_label = SeriesParams { step: Some(step.into()), group_by: vec![label.into()] };
        let mut series = by_label.parse(&params.selection, &params.filter, plain.now()).unwrap();
        series.filter = query.filter.clone();
        assert_eq!(
            lake.engine.series(&series).await.unwrap(),
            plain.series(&series).await.unwrap(),
            "{question:?} {step}"
        );
    }
}

/// What each node and all below it hold.
fn node_totals(merged: &Merged) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::new();
    for line in merged.folded().unwrap().lines() {
        let (stack, value) = line.rsplit_once(' ').unwrap();
        for (end, _) in format!("{stack};").match_indices(';') {
            *totals.entry(stack[..end].to_owned()).or_default() += value.parse::<i64>().unwrap();
        }
    }
    totals
}

/// All that history can answer, about the whole day.
async fn summed_answers(engine: &Engine) -> Vec<(Merged, Costs, TimeSeries)> {
    let mut answers = Vec::new();
    for (name, _) in TYPES {
        for rest in ["", "&select=version=2", "&select=service=api&invert", "&focus=a"] {
            let params = tree_params(&format!("type={name}{rest}"));
            let query = params.parse(rest.contains("invert"), engine.now()).unwrap();
            let hourly =
                SeriesParams { step: Some("1h".into()), group_by: vec!["instance".into()] };
            let hourly =
                hourly.parse(&params.selection, &Default::default(), engine.now()).unwrap();
            // Lone readings of a counter are shown whole or refused, and history has only increases.
            if let Ok(merged) = engine.merge(&query).await
                && merged.summary.kind != Some(Kind::Cumulative)
                && merged.summary.total.is_some()
            {
                let costs = engine.costs(&query.unturned()).await.unwrap();
                answers.push((merged, costs, engine.series(&hourly).await.unwrap()));
            }
        }
    }
    answers
}

/// Times are rounded to nanoseconds before they are added up.
fn rounded(rate: Option<f64>) -> Option<String> {
    rate.map(|rate| format!("{rate:.7e}"))
}

async fn check_history(lake: &Lake, truths: &[(Merged, Costs, TimeSeries)]) {
    lake.set_clock(DAY);
    let answers = summed_answers(&lake.engine).await;
    assert_eq!(answers.len(), truths.len());
    for ((merged, costs, series), (truth, true_costs, true_series)) in answers.iter().zip(truths) {
        let (summary, shown, real) = (&merged.summary, node_totals(merged), node_totals(truth));
        // An average's nodes are each rounded.
        let bound = summary.history.as_ref().map_or(0, |own| own.error_bound) + real.len() as i64;
        for node in real.keys().chain(shown.keys()).filter(|node| !node.contains("(other)")) {
            let short = real.get(node).unwrap_or(&0) - shown.get(node).unwrap_or(&0);
            assert!(short.abs() <= bound, "{node} is short by {short}: {summary:?}");
        }
        let points = |of: &TimeSeries| {
            let all = of
                .series
                .iter()
                .flat_map(|one| one.points.iter().map(|point| (&one.labels, point)));
            Vec::from_iter(all.map(|(labels, point)| {
                (labels.clone(), point.time, point.value, point.profiles, rounded(point.rate))
            }))
        };
        assert_eq!(points(series), points(true_series), "{summary:?}");
        if costs.summary.history.as_ref().is_none_or(|own| own.error_bound == 0) {
            let rows = |costs: &Costs| {
                let rows = costs.top(false, usize::MAX).unwrap().rows.into_iter();
                Vec::from_iter(rows.map(|row| (row.function, row.own, row.total)))
            };
            assert_eq!(rows(costs), rows(true_costs), "{summary:?}");
            assert_eq!(
                rounded(costs.summary.rate),
                rounded(true_costs.summary.rate),
                "{summary:?}"
            );
        }
    }
}

async fn check_through_time(
    mut first: Vec<Sketch>,
    mut late: Vec<Sketch>,
    questions: Vec<Question>,
) {
    // No two overlap. Senders under one name would be told apart anew in each hour.
    let mut taken = BTreeSet::new();
    for sketches in [&mut first, &mut late] {
        for one in sketches.iter_mut() {
            // History has no increase between readings that are far apart.
            let is_reading = one.measure.kind == Kind::Cumulative;
            one.second =
                if is_reading { 3450 + one.second % 300 } else { one.second } / 10 * 10 + 5;
        }
        sketches
            .retain(|one| taken.insert((one.measure.name.clone(), one.labels.clone(), one.second)));
    }
    // One engine throughout, so that a stale rollup would be met.
    let lake = Lake::new();
    // History covers only the hours in which a service has a profile.
    let marker =
        |hour: i64, labels| Sketch::new("wall", Kind::Delta, labels, hour * 3600, "a 1").record();
    lake.add((0..4).flat_map(|hour| [marker(hour, ""), marker(hour, "service=db")])).await;
    lake.add(first.iter().map(record)).await;
    let plain = engine(lake.store.clone(), Arc::new(|| at(DAY))).without_rollups();
    let check_all = async || {
        for question in &questions {
            check(&lake, &plain, question).await;
        }
    };
    lake.maintain_at(DAY).await;
    assert!(lake.listing().await.rollups().any(|rollup| !rollup.live.is_empty()));
    check_all().await;
    lake.add(late.iter().map(record)).await;
    check_all().await;
    lake.maintain_at(DAY).await;
    let range = TimeRange::new(at(3500), at(7200)).unwrap();
    lake.ingester
        .delete(&Deletion { selector: "instance=b".parse().unwrap(), range })
        .await
        .unwrap();
    check_all().await;
    lake.maintain_at(DAY).await;
    check_all().await;

    // First one hour is past the retention. Then all are, and are folded by hour, and then by day.
    let truths = summed_answers(&plain).await;
    for second in [3 * DAY + 3600, 4 * DAY, 40 * DAY] {
        lake.maintain_at(second).await;
        let oldest = lake.engine.status().await.unwrap().oldest;
        assert!(oldest.is_none_or(|oldest| oldest >= at(second - 3 * DAY)));
        check_history(&lake, &truths).await;
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(8, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 10,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_answer_is_the_same_with_rollups_and_without(
        first in prop::collection::vec(any_sketch(), 10..50),
        late in prop::collection::vec(any_sketch(), 1..8),
        questions in prop::collection::vec(any_question(), 8),
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(check_through_time(first, late, questions));
    }
}

/// Its rollup holds only its own file, and must not then serve the others.
#[tokio::test]
async fn one_instance_is_rolled_up_alone() {
    let stacks: Vec<String> = (0..2500).map(|line| format!("main;f:{line} 1")).collect();
    let instances = (0..9).flat_map(|number| [0, 1000].map(|second| (number, second)));
    let sketch = |(number, second)| {
        Sketch::new("cpu", Kind::Delta, &format!("instance={number}"), second, &stacks.join(", "))
    };
    let lake = Lake::with(instances.map(sketch)).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    for (select, total) in
        [("instance=3", 5000), ("instance=4&from=500", 2500), ("", 45_000), ("instance=5", 5000)]
    {
        assert_eq!(lake.folded(&format!("select={select}")).await, format!("main;f {total}"));
    }
}
