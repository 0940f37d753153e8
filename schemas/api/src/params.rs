//! Queries as people type them. Each field is a flag, a URL parameter and an argument of the SQL
//! functions, under one name and with one description.

use std::collections::BTreeSet;

use flamelake_model::labels::SERVICE;
use flamelake_model::selector::Matcher;
use flamelake_model::time::parse_duration;
use flamelake_model::{Selector, TimeRange, UnixNanos};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::query::{
    DiffQuery, Granularity, Pattern, Per, Selection, SeriesQuery, Shape, StackFilter, TreeQuery,
};
use crate::{Inquiry, Options, QueryError, Question};

pub const MAX_PATTERNS: usize = 32;
pub const DEFAULT_MAX_NODES: usize = 8192;

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct SelectionParams {
    /// The profile type, such as cpu or inuse_space; by default cpu, or the only one stored
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// Only these services, such as tikv (repeatable, or with commas)
    #[arg(long)]
    #[serde(default)]
    #[param(required = false)]
    pub service: Vec<String>,
    /// Which profiles, such as {service="tikv", thread=~"raft.*"}; by default all
    #[arg(long, value_name = "SELECTOR")]
    pub select: Option<String>,
    /// The start: 1h (ago), now-30m, 13:54 (UTC), a date, RFC 3339 or Unix time; by default the oldest data
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// The end, which is not included; by default the newest data
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
    /// The `as_of` of an earlier status: what was stored after it is left out
    #[arg(skip)]
    pub as_of: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct FilterParams {
    /// Keep only stacks through a function that matches this name or regular expression (repeatable)
    #[arg(long, value_name = "FUNCTION")]
    pub focus: Vec<String>,
    /// Drop stacks through a function that matches (repeatable)
    #[arg(long, value_name = "FUNCTION")]
    pub ignore: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum By {
    Function,
    Line,
    Package,
    File,
    Binary,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct FrameParams {
    /// Leave out frames that match; their own values go to their callers (repeatable)
    #[arg(long, value_name = "FUNCTION")]
    pub hide: Vec<String>,
    /// Tell frames apart by function, the default, or by line; or group them. Only code without names has a binary
    #[arg(long)]
    #[param(inline)]
    pub by: Option<By>,
    /// Draw a function that calls itself as one frame
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fold_recursion: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct FlameParams {
    /// Start from the leaves, and show who calls them
    #[arg(long)]
    pub invert: bool,
    /// How many nodes to show, 0 for all; by default 8192, or 80 in a call graph
    #[arg(long, value_name = "N")]
    pub max_nodes: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[serde(rename = "self")]
    #[value(name = "self")]
    Own,
    Total,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct TableParams {
    /// Rank by self, the default, or by total
    #[arg(long)]
    #[param(inline)]
    pub sort: Option<Sort>,
    /// How many rows, 0 for all; by default all, or 25 in a table for people
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct BaseParams {
    /// The baseline's selector; by default the other side's
    #[arg(long, value_name = "SELECTOR")]
    pub base_select: Option<String>,
    /// The baseline's start; by default the other side's
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub base_from: Option<String>,
    /// The baseline's end; by default the other side's
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub base_to: Option<String>,
    /// Compare totals, not rates
    #[arg(long)]
    pub absolute: bool,
    /// By default per instance if the sides have different selectors, and otherwise in total
    #[arg(long)]
    #[param(inline)]
    pub per: Option<Per>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SeriesParams {
    /// The length of a point, such as 1m; by default one that gives a few hundred
    pub step: Option<String>,
    /// Labels to split by, of instances or of samples (repeatable, or with commas)
    pub group_by: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct FindingParams {
    /// The least share of the total that is worth a finding; by default 1%
    #[arg(long, value_name = "PERCENT")]
    pub min_share: Option<String>,
    /// How many findings, 0 for all; by default 100
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct HideParams {
    /// Leave out frames that match; their own values go to their callers (repeatable)
    #[arg(long, value_name = "FUNCTION")]
    pub hide: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct OnsetParams {
    /// Only the function with this whole name, whatever its size
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
pub struct GateParams {
    /// Fail if the total or any function grew by more than this share of the baseline's total, such as 5%
    #[arg(long, value_name = "PERCENT")]
    pub fail_over: Option<String>,
}

/// The groups of every question in `docs/findings.md`. Each question reads only some.
#[derive(Debug, Clone, Default)]
pub struct InquiryParams {
    pub selection: SelectionParams,
    pub filter: FilterParams,
    pub hidden: HideParams,
    pub base: BaseParams,
    pub finding: FindingParams,
    pub onset: OnsetParams,
    pub gate: GateParams,
}

/// Where groups of parameters come from: a URL, or a SQL function's arguments.
pub trait Groups {
    type Error;

    fn read<T: DeserializeOwned + IntoParams>(&mut self) -> Result<T, Self::Error>;
}

impl InquiryParams {
    pub fn read<G: Groups>(question: Question, from: &mut G) -> Result<Self, G::Error> {
        let mut params = Self {
            selection: from.read()?,
            filter: from.read()?,
            hidden: from.read()?,
            ..Self::default()
        };
        match question {
            Question::Changes => (params.base, params.finding) = (from.read()?, from.read()?),
            Question::Onsets => (params.onset, params.finding) = (from.read()?, from.read()?),
            Question::Leaks | Question::Outliers => params.finding = from.read()?,
            Question::Gate => (params.base, params.gate) = (from.read()?, from.read()?),
        }
        Ok(params)
    }

    pub fn parse(self, question: Question, now: UnixNanos) -> Result<Inquiry, QueryError> {
        let Self { selection, filter, hidden, base, finding, onset, gate } = self;
        let threshold = match question {
            Question::Gate => Some(
                given(&gate.fail_over)
                    .ok_or_else(|| QueryError::Invalid("give fail_over, such as 5%".to_owned()))?,
            ),
            _ => given(&finding.min_share),
        };
        let threshold = threshold.map_or(Ok(Options::default().threshold), share)?;
        let DiffQuery { current, base: baseline, absolute, per } =
            TreeParams { selection, filter, ..TreeParams::default() }
                .parse_diff(&base, false, now)?;
        Ok(Inquiry {
            question,
            selection: current.selection,
            base: question.has_baseline().then_some(baseline),
            filter: current.filter,
            absolute,
            per: if matches!(question, Question::Leaks | Question::Outliers) {
                Per::Instance
            } else {
                per
            },
            hide: patterns(&hidden.hide)?,
            options: Options {
                threshold,
                function: given(&onset.function).map(str::to_owned),
                ..Options::default()
            },
            limit: at_most(finding.limit.unwrap_or(100)),
        })
    }
}

/// Without its sign, 0.05 could be either of two shares.
fn share(text: &str) -> Result<f64, QueryError> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| *percent > 0.0 && percent.is_finite());
    percent.map(|percent| percent / 100.0).ok_or_else(|| {
        QueryError::Invalid(format!("{text:?} is no share above zero; write it like 5% or 0.5%"))
    })
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn patterns(texts: &[String]) -> Result<Vec<Pattern>, QueryError> {
    if texts.len() > MAX_PATTERNS {
        return Err(QueryError::TooLarge(format!(
            "a filter takes at most {MAX_PATTERNS} patterns"
        )));
    }
    Ok(texts.iter().filter(|text| !text.is_empty()).map(|text| Pattern::new(text)).collect())
}

/// The names of a parameter that is repeated or has commas, sorted and each once.
fn listed(lists: &[String]) -> Vec<String> {
    let names = lists.iter().flat_map(|names| names.split(',')).map(str::trim);
    let names: BTreeSet<&str> = names.filter(|name| !name.is_empty()).collect();
    names.into_iter().map(str::to_owned).collect()
}

/// Zero lifts the limit.
fn at_most(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

impl SelectionParams {
    pub fn parse(&self, now: UnixNanos) -> Result<Selection, QueryError> {
        let time = |text| given(text).map(|text| UnixNanos::parse(text, now)).transpose();
        let mut selector: Selector = given(&self.select).unwrap_or_default().parse()?;
        match &listed(&self.service)[..] {
            [] => {}
            [only] => selector.matchers.insert(0, Matcher::equal(SERVICE, only)),
            several => selector.matchers.insert(0, Matcher::any_of(SERVICE, several)?),
        }
        Ok(Selection {
            type_name: given(&self.type_name).map(str::to_owned),
            selector,
            range: TimeRange::between(time(&self.from)?, time(&self.to)?)?,
            hints: true,
            as_of: given(&self.as_of).map(str::parse).transpose()?,
        })
    }
}

impl FilterParams {
    pub fn parse(&self) -> Result<StackFilter, QueryError> {
        let (focus, ignore) = (patterns(&self.focus)?, patterns(&self.ignore)?);
        Ok(StackFilter { focus, ignore, prefix: Vec::new() })
    }
}

impl FlameParams {
    pub fn budget(&self, default: usize) -> usize {
        at_most(self.max_nodes.unwrap_or(default))
    }
}

impl TableParams {
    pub fn by_total(&self) -> bool {
        self.sort == Some(Sort::Total)
    }

    pub fn rows(&self) -> usize {
        at_most(self.limit.unwrap_or(0))
    }
}

impl SeriesParams {
    pub fn parse(
        &self,
        selection: &SelectionParams,
        filter: &FilterParams,
        now: UnixNanos,
    ) -> Result<SeriesQuery, QueryError> {
        let step = given(&self.step).map(parse_duration).transpose()?;
        if step.is_some_and(|step| step.as_secs() == 0) {
            return Err(QueryError::Invalid("the step must be at least 1s".to_owned()));
        }
        Ok(SeriesQuery {
            selection: selection.parse(now)?,
            filter: filter.parse()?,
            step,
            origin: UnixNanos::default(),
            group_by: listed(&self.group_by),
        })
    }
}

/// The groups that every question about a call tree has.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct TreeParams {
    #[command(flatten)]
    pub selection: SelectionParams,
    #[command(flatten)]
    pub filter: FilterParams,
    #[command(flatten)]
    pub frames: FrameParams,
}

impl TreeParams {
    pub fn parse(&self, invert: bool, now: UnixNanos) -> Result<TreeQuery, QueryError> {
        let granularity = match self.frames.by {
            None | Some(By::Function) => Granularity::Function,
            Some(By::Line) => Granularity::Line,
            Some(By::Package) => Granularity::Package,
            Some(By::File) => Granularity::File,
            Some(By::Binary) => Granularity::Binary,
        };
        Ok(TreeQuery {
            selection: self.selection.parse(now)?,
            filter: self.filter.parse()?,
            shape: Shape {
                hide: patterns(&self.frames.hide)?,
                granularity,
                // A call within a group is no call of the group.
                fold_recursion: self.frames.fold_recursion || granularity.is_group(),
                invert,
                ..Shape::default()
            },
        })
    }

    pub fn parse_diff(
        &self,
        base: &BaseParams,
        invert: bool,
        now: UnixNanos,
    ) -> Result<DiffQuery, QueryError> {
        let or_ours = |theirs, ours| given(theirs).or(given(ours)).map(str::to_owned);
        let ours = &self.selection;
        let current = self.parse(invert, now)?;
        let end = given(&base.base_to).and_then(|text| UnixNanos::parse(text, now).ok());
        // With the other side's start, it would be empty.
        let ends_first = end.is_some_and(|end| end <= current.selection.range.start());
        let selection = SelectionParams {
            type_name: ours.type_name.clone(),
            service: ours.service.clone(),
            select: or_ours(&base.base_select, &ours.select),
            from: or_ours(&base.base_from, if ends_first { &None } else { &ours.from }),
            to: or_ours(&base.base_to, &ours.to),
            as_of: ours.as_of.clone(),
        };
        let in_baseline = |error| {
            QueryError::Invalid(format!(
                "in the baseline, which takes what it is not given from the other side: {error}"
            ))
        };
        let baseline = selection.parse(now).map_err(in_baseline)?;
        let matchers = |side: &Selection| -> BTreeSet<String> {
            side.selector.matchers.iter().map(Matcher::to_string).collect()
        };
        // A canary is fewer instances than the rest. One fleet at two times should match its timeline.
        let are_two_groups = matchers(&baseline) != matchers(&current.selection);
        let usual = if are_two_groups && !base.absolute { Per::Instance } else { Per::Total };
        Ok(DiffQuery {
            current,
            base: baseline,
            absolute: base.absolute,
            per: base.per.unwrap_or(usual),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_that_ends_before_the_other_side_starts_with_the_oldest_data() {
        let baseline = |base_to: &str| {
            let selection = SelectionParams { from: Some("1h".into()), ..Default::default() };
            let base = BaseParams { base_to: Some(base_to.into()), ..Default::default() };
            let params = TreeParams { selection, ..Default::default() };
            params
                .parse_diff(&base, false, UnixNanos::from_seconds(7200))
                .unwrap()
                .base
                .range
                .start()
        };
        assert_eq!(baseline("1h"), UnixNanos::MIN);
        assert_eq!(baseline("30m"), UnixNanos::from_seconds(3600));
    }
}
