//! Named rules, each of which exports the recent cost of some code as a series, and may start a capture.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flamelake_api::QueryError;
use flamelake_api::query::{Pattern, Selection, SeriesQuery, StackFilter};
use flamelake_core::series::Point;
use flamelake_engine::Engine;
use flamelake_model::labels::SERVICE;
use flamelake_model::measure::CPU;
use flamelake_model::selector::Matcher;
use flamelake_model::time::parse_duration;
use flamelake_model::{Kind, Labels, Selector, TimeRange, UnixNanos};
use prometheus_client::registry::Registry;
use serde::Deserialize;

use super::thresholds::{CaptureRule, Passed, WrittenCapture};
use super::{LabelPairs, gauge, in_time, pairs};

const MAX_RULES: usize = 100;
const MAX_SERIES: usize = 1000;
/// The engine's other turns are left for people.
const PARALLEL_RULES: usize = 2;
const OWN_LABELS: [&str; 3] = ["rule", "type", "unit"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    rule: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    #[serde(rename = "type")]
    type_name: Option<String>,
    #[serde(default)]
    select: String,
    function: Option<String>,
    package: Option<String>,
    focus: Option<String>,
    ignore: Option<String>,
    group_by: Option<Vec<String>>,
    window: Option<String>,
    capture: Option<WrittenCapture>,
}

struct Rule {
    name: String,
    type_name: String,
    selector: Selector,
    filter: StackFilter,
    group_by: Vec<String>,
    window: Duration,
    capture: Option<CaptureRule>,
}

#[derive(Default)]
pub struct Rules(Vec<Rule>);

/// One series of a rule.
struct Cost {
    labels: LabelPairs,
    /// Its values of the rule's `group_by`.
    group: Labels,
    unit: String,
    value: Option<f64>,
    share: Option<f64>,
}

/// As Prometheus can take it without quotes.
fn label_name(name: &str) -> String {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let is_free =
        plain.starts_with(|c: char| c.is_ascii_alphabetic()) && !OWN_LABELS.contains(&&*plain);
    if is_free { plain } else { format!("label_{plain}") }
}

impl Rule {
    fn new(written: Written) -> Result<Self, String> {
        let focus = [
            written.function.as_deref().map(Pattern::exactly),
            written.package.as_deref().map(Pattern::package),
            written.focus.as_deref().map(Pattern::new),
        ];
        let filter = StackFilter {
            focus: focus.into_iter().flatten().collect(),
            ignore: written.ignore.as_deref().map(Pattern::new).into_iter().collect(),
            prefix: Vec::new(),
        };
        let window =
            parse_duration(written.window.as_deref().unwrap_or("5m")).map_err(|e| e.to_string())?;
        if !(1..=86_400).contains(&window.as_secs()) {
            return Err("the window must be from 1s to 24h".to_owned());
        }
        let group_by = written.group_by.unwrap_or_else(|| vec![SERVICE.to_owned()]);
        if group_by.iter().map(|name| label_name(name)).collect::<BTreeSet<_>>().len()
            < group_by.len()
        {
            return Err("two labels of group_by would have one name in Prometheus".to_owned());
        }
        Ok(Self {
            name: written.name,
            type_name: written.type_name.unwrap_or_else(|| CPU.to_owned()),
            selector: written.select.parse::<Selector>().map_err(|error| error.to_string())?,
            filter,
            group_by,
            window,
            capture: written.capture.map(CaptureRule::new).transpose()?,
        })
    }

    async fn costs(&self, engine: &Engine, now: UnixNanos) -> Result<Vec<Cost>, QueryError> {
        let range = TimeRange::between(Some(now - self.window), Some(now))?;
        let type_name = Some(self.type_name.clone());
        let query = SeriesQuery {
            selection: Selection {
                type_name,
                selector: self.selector.clone(),
                range,
                hints: true,
                as_of: None,
            },
            filter: self.filter.clone(),
            step: Some(self.window),
            origin: now,
            group_by: self.group_by.clone(),
        };
        let (part, whole) = engine.series_and_whole(&query).await?;
        if whole.series.len() > MAX_SERIES {
            return Err(QueryError::TooLarge(format!(
                "it has over {MAX_SERIES} series; group by less"
            )));
        }
        let is_level = whole.summary.kind == Some(Kind::Gauge);
        let unit = if is_level { &whole.summary.unit } else { &whole.summary.rate_unit };
        let costs = whole.series.iter().filter_map(|all| {
            let total = all.points.first()?;
            // A group that was profiled, and never ran this code, costs nothing.
            let idle = Point { value: 0, rate: total.rate.map(|_| 0.0), ..total.clone() };
            let own = part.series.iter().find(|own| own.labels == all.labels);
            let own = own.and_then(|own| own.points.first()).unwrap_or(&idle);
            let mut labels = pairs([("rule", &self.name), ("type", &self.type_name)]);
            labels.extend(all.labels.iter().map(|(name, value)| (label_name(name), value.clone())));
            Some(Cost {
                labels,
                group: all.labels.clone(),
                unit: unit.clone(),
                value: if is_level { Some(own.value as f64) } else { own.rate },
                share: (total.value != 0).then(|| own.value as f64 / total.value as f64),
            })
        });
        Ok(costs.collect())
    }
}

impl Rules {
    /// `text` is TOML, with a `[[rule]]` for each.
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: File = toml::from_str(text).map_err(|e| e.to_string())?;
        if file.rule.len() > MAX_RULES {
            return Err(format!("there are over {MAX_RULES} rules"));
        }
        let mut names = BTreeSet::new();
        let rules = file.rule.into_iter().map(|written| {
            let name = written.name.clone();
            let rule = if names.insert(name.clone()) {
                Rule::new(written)
            } else {
                Err("two rules have this name".to_owned())
            };
            rule.map_err(|reason| format!("in the rule {name:?}: {reason}"))
        });
        rules.collect::<Result<_, _>>().map(Self)
    }

    /// How often the rules that start captures are to be evaluated. `None` if there are none.
    pub fn capture_period(&self) -> Option<Duration> {
        let windows = self.0.iter().filter(|rule| rule.capture.is_some()).map(|rule| rule.window);
        Some((windows.min()? / 5).clamp(Duration::from_secs(1), Duration::from_secs(60)))
    }

    /// The series that are over their rule's threshold now.
    pub async fn passed(&self, engine: &Engine) -> Vec<Passed<'_>> {
        let mut passed = Vec::new();
        for rule in &self.0 {
            let Some(capture) = &rule.capture else { continue };
            let costs = rule.costs(engine, engine.now()).await;
            let warn =
                |error: &QueryError| tracing::warn!("the rule {:?} failed: {error}", rule.name);
            for Cost { group, unit, value, share, .. } in
                costs.inspect_err(warn).unwrap_or_default()
            {
                match capture.above.is_passed(value, share, &unit) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(why) => {
                        warn(&QueryError::Invalid(why));
                        break;
                    }
                }
                let mut targets = rule.selector.clone();
                targets
                    .matchers
                    .extend(group.iter().map(|(name, value)| Matcher::equal(name, value)));
                passed.push(Passed { rule: &rule.name, targets, capture });
            }
        }
        passed
    }

    pub(super) async fn collect(self: Arc<Self>, engine: Arc<Engine>) -> Registry {
        let (now, turns) = (engine.now(), tokio::sync::Semaphore::new(PARALLEL_RULES));
        let answers = futures::future::join_all(self.0.iter().map(|rule| {
            in_time(async { (turns.acquire().await, rule.costs(&engine, now).await).1 })
        }))
        .await;
        let (mut up, mut costs) = (Vec::new(), Vec::new());
        for (rule, answer) in self.0.iter().zip(answers) {
            up.push((pairs([("rule", &rule.name)]), u8::from(answer.is_ok()).into()));
            costs.extend(
                answer
                    .inspect_err(|e| tracing::warn!("the rule {:?} failed: {e}", rule.name))
                    .unwrap_or_default(),
            );
        }
        let mut registry = Registry::default();
        let values = costs.iter().filter_map(|cost| {
            Some(([cost.labels.clone(), pairs([("unit", &cost.unit)])].concat(), cost.value?))
        });
        gauge(
            &mut registry,
            "rule_value",
            "The cost of a rule's code: a rate or a level, of all its instances together",
            values,
        );
        let shares = costs.iter().filter_map(|cost| Some((cost.labels.clone(), cost.share?)));
        gauge(
            &mut registry,
            "rule_share",
            "That cost as a share of all that the rule selects",
            shares,
        );
        gauge(&mut registry, "rule_up", "Whether the rule could be evaluated", up);
        registry
    }
}
