//! What can be asked. [`crate::params`] reads these from text.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::time::Duration;

use flamelake_model::Address;
use flamelake_model::frame::{base_name, package_of};
use flamelake_model::tree::Edge;
use flamelake_model::{Frame, Function, Selector, TimeRange, UnixNanos};
use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::QueryError;

/// Which profiles.
#[derive(Debug, Clone)]
pub struct Selection {
    /// Without one, `cpu`, or the only type that the store has.
    pub type_name: Option<String>,
    pub selector: Selector,
    pub range: TimeRange,
    /// Refuse a type or label that the store lacks, and explain an empty answer. Without it such a
    /// name matches nothing, as dashboards and alerts expect.
    pub hints: bool,
    pub as_of: Option<AsOf>,
}

/// The store as it was at one moment, written `COMMIT-MILLISECONDS`. What came later is left out, so
/// that several requests describe the same profiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AsOf {
    pub commit: u64,
    pub time: UnixNanos,
}

impl fmt::Display for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.commit, self.time.millis())
    }
}

impl FromStr for AsOf {
    type Err = QueryError;

    fn from_str(text: &str) -> Result<Self, QueryError> {
        let read = || {
            let (commit, millis) = text.split_once('-')?;
            let time = UnixNanos(millis.parse::<i64>().ok()?.checked_mul(1_000_000)?);
            Some(Self { commit: commit.parse().ok()?, time })
        };
        read().ok_or_else(|| {
            QueryError::Invalid(format!("as_of must be as the status gives it, not {text:?}"))
        })
    }
}

/// Matches functions: by a regular expression anywhere in the name, or by the name itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "(String, bool)", into = "(String, bool)")]
pub struct Pattern {
    text: String,
    reading: Reading,
}

#[derive(Debug, Clone)]
enum Reading {
    Expression(Regex),
    /// For text such as `(*Server).handle`, which is no expression.
    Literal,
    WholeName,
}

/// Its text, and whether that is a whole name.
impl From<Pattern> for (String, bool) {
    fn from(Pattern { text, reading }: Pattern) -> Self {
        (text, matches!(reading, Reading::WholeName))
    }
}

impl From<(String, bool)> for Pattern {
    fn from((text, is_whole): (String, bool)) -> Self {
        if is_whole { Self::exactly(&text) } else { Self::new(&text) }
    }
}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.text, std::mem::discriminant(&self.reading)).hash(hasher);
    }
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            reading: Regex::new(text).map_or(Reading::Literal, Reading::Expression),
        }
    }

    pub fn exactly(name: &str) -> Self {
        Self { text: name.to_owned(), reading: Reading::WholeName }
    }

    /// The functions of a Go or Java package or a Rust module, and of those below it.
    pub fn package(name: &str) -> Self {
        Self::new(&format!(r"^<?{}(\.|/|::)", regex::escape(name)))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.reading {
            Reading::Expression(regex) => name.contains(&self.text) || regex.is_match(name),
            Reading::Literal => name.contains(&self.text),
            Reading::WholeName => name == self.text,
        }
    }

    /// To follow the pattern in a message.
    pub fn describe(&self) -> String {
        let literal = matches!(self.reading, Reading::Literal)
            .then_some(" (taken as plain text: it is no regular expression)");
        format!("{:?}{}", self.text, literal.unwrap_or_default())
    }
}

/// Which stacks.
#[derive(Debug, Clone, Default, Hash, Serialize, Deserialize)]
pub struct StackFilter {
    /// A stack must pass through a match of each.
    pub focus: Vec<Pattern>,
    /// And through no match of any.
    pub ignore: Vec<Pattern>,
    /// And start with these whole names.
    pub prefix: Vec<String>,
}

impl StackFilter {
    pub fn is_empty(&self) -> bool {
        self.focus.is_empty() && self.ignore.is_empty() && self.prefix.is_empty()
    }

    /// Its one pattern, if it only keeps the stacks through a match of that.
    pub fn only_focus(&self) -> Option<&Pattern> {
        let [focus] = &self.focus[..] else { return None };
        (self.ignore.is_empty() && self.prefix.is_empty()).then_some(focus)
    }

    /// Per node, whether the stack that ends there is kept.
    pub fn kept(
        &self,
        frames: &[Frame],
        node_count: usize,
        edges: impl Iterator<Item = Edge> + Clone,
    ) -> Vec<bool> {
        let mut kept = vec![true; node_count];
        let focus = self.focus.iter().map(|pattern| (pattern, true));
        for (pattern, wanted) in focus.chain(self.ignore.iter().map(|pattern| (pattern, false))) {
            let marked: Vec<bool> =
                frames.iter().map(|frame| pattern.matches(frame.name())).collect();
            let mut passes = vec![false; node_count];
            edges.clone().for_each(|Edge { node, parent, frame }| {
                passes[node] = passes[parent] || marked[frame];
            });
            kept.iter_mut().zip(passes).for_each(|(kept, passes)| *kept &= passes == wanted);
        }
        if !self.prefix.is_empty() {
            // How much of the prefix a stack has, unless it has left it.
            let mut agreed = vec![Some(0); node_count];
            edges.for_each(|Edge { node, parent, frame }| {
                agreed[node] = agreed[parent].and_then(|length| match self.prefix.get(length) {
                    None => Some(length),
                    Some(name) => (name == frames[frame].name()).then_some(length + 1),
                });
            });
            kept.iter_mut()
                .zip(agreed)
                .for_each(|(kept, agreed)| *kept &= agreed == Some(self.prefix.len()));
        }
        kept
    }
}

/// What tells one frame from another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Granularity {
    #[default]
    Function,
    Line,
    /// All that is stored, for an export.
    Frame,
    /// The same, but code without a name is a function like any other.
    NamedFrame,
    Package,
    File,
    /// Code without a name is grouped by its binary. A named frame does not record one, and stays.
    Binary,
    /// Code without a name is grouped by its binary and build id. All other code is one frame.
    UnnamedBuild,
}

impl Granularity {
    /// Whether a frame stands for several functions.
    pub fn is_group(self) -> bool {
        matches!(self, Self::Package | Self::File | Self::Binary)
    }
}

/// How the kept stacks are drawn.
#[derive(Debug, Clone, Default)]
pub struct Shape {
    /// These frames are left out, and their own values go to their callers.
    pub hide: Vec<Pattern>,
    pub granularity: Granularity,
    /// A frame that calls itself is drawn once.
    pub fold_recursion: bool,
    pub invert: bool,
    /// The one function that all stacks start from, once they are inverted or not.
    pub root: Option<String>,
    /// The answer will only be drawn as this flame graph, and need have no more in it.
    pub outline: Option<Outline>,
}

#[derive(Debug, Clone, Default)]
pub struct Outline {
    pub max_nodes: usize,
    /// A node's id, or empty.
    pub zoom: String,
}

impl Shape {
    /// Whether rollups, which know only functions' names, can give it.
    pub fn is_by_function(&self) -> bool {
        self.granularity == Granularity::Function
    }

    pub fn hides(&self, name: &str) -> bool {
        self.hide.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the tree is drawn as it is merged.
    pub fn is_upright(&self) -> bool {
        !self.invert && self.root.is_none() && !self.fold_recursion
    }

    pub fn rewrite(&self, frame: &Frame) -> Option<Frame> {
        let Function { name, file, address, .. } = &*frame.function;
        if self.hides(name) {
            return None;
        }
        Some(match self.granularity {
            Granularity::Function => Frame::named(name),
            Granularity::Line => {
                let function =
                    Function { name: name.clone(), file: file.clone(), ..Function::default() };
                Frame { line: frame.line, ..Frame::new(function) }
            }
            Granularity::NamedFrame if frame.function.address.is_some() => Frame::named(name),
            Granularity::Frame | Granularity::NamedFrame => frame.clone(),
            Granularity::Package | Granularity::Binary if let Some(address) = address => {
                Frame::named(
                    Some(base_name(&address.binary))
                        .filter(|name| !name.is_empty())
                        .unwrap_or("[no binary]"),
                )
            }
            Granularity::Package => Frame::named(package_of(name)),
            Granularity::File => Frame::named(if file.is_empty() { "[no file]" } else { file }),
            Granularity::Binary => Frame::named(name),
            Granularity::UnnamedBuild => match address {
                Some(Address { binary, build_id, .. }) => {
                    let (binary, build_id) = (binary.clone(), build_id.clone());
                    Frame::unnamed(Address { binary, build_id, ..Address::default() })
                }
                None => Frame::named("[named]"),
            },
        })
    }
}

#[derive(Debug, Clone)]
pub struct TreeQuery {
    pub selection: Selection,
    pub filter: StackFilter,
    pub shape: Shape,
}

impl TreeQuery {
    /// See [`Shape::outline`].
    pub fn outline(&mut self, max_nodes: usize, zoom: &str) {
        self.shape.outline = Some(Outline { max_nodes, zoom: zoom.to_owned() });
    }

    /// The same stacks, whole and the right way up.
    pub fn unturned(&self) -> Self {
        let shape = Shape { invert: false, root: None, outline: None, ..self.shape.clone() };
        Self { shape, ..self.clone() }
    }

    /// Keeps only the stacks through this function, and starts them there.
    pub fn root_at(&mut self, function: &str) {
        // The focus only spares the merge the other stacks.
        self.filter
            .focus
            .extend(Some(Pattern::exactly(function)).filter(|focus| focus.matches(function)));
        self.shape.root = Some(function.to_owned());
    }
}

/// What a comparison's figures are of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    /// The average instance
    Instance,
    /// All the selected instances together
    Total,
}

#[derive(Debug, Clone)]
pub struct DiffQuery {
    pub current: TreeQuery,
    pub base: Selection,
    /// Compare totals, not rates.
    pub absolute: bool,
    pub per: Per,
}

#[derive(Debug, Clone)]
pub struct SeriesQuery {
    pub selection: Selection,
    pub filter: StackFilter,
    /// Without one, a round step that gives a few hundred points.
    pub step: Option<Duration>,
    /// Steps start a whole number of steps from here.
    pub origin: UnixNanos,
    /// Instance labels or sample labels.
    pub group_by: Vec<String>,
}
