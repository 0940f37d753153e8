//! The tools, and the parameters of each.

use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tool {
    Services,
    Top,
    Callers,
    Callees,
    Lines,
    Diff,
    Findings,
    Investigate,
    Sql,
}

/// Most are the HTTP API's own, and are passed on to it.
pub(crate) struct Parameter {
    pub name: &'static str,
    help: &'static str,
    pub is_required: bool,
    pub is_number: bool,
}

const fn optional(name: &'static str, help: &'static str) -> Parameter {
    Parameter { name, help, is_required: false, is_number: false }
}

const fn required(name: &'static str, help: &'static str) -> Parameter {
    Parameter { is_required: true, ..optional(name, help) }
}

const SERVICE: Parameter = optional("service", "A service's name; by default all");
const SELECTION: [Parameter; 5] = [
    SERVICE,
    optional(
        "type",
        "cpu (the default), inuse_space, alloc_space, goroutines, or another that services lists",
    ),
    optional("select", r#"Label matchers, such as {version="1.5", instance=~"api-.*"}"#),
    optional("from", "The start: 1h (ago, the default), 7d, a date or RFC 3339"),
    optional("to", "The end; by default now"),
];
const BASELINE: [Parameter; 3] = [
    optional("base_select", "The baseline's matchers; by default select"),
    optional("base_from", "The baseline's start; by default from"),
    optional("base_to", "The baseline's end; by default to"),
];
const RANKING: [Parameter; 3] = [
    optional("sort", "self (the default), or total, which includes callees"),
    optional("focus", "Only stacks through a function that matches this regular expression"),
    optional("by", "function (the default), package, file or line"),
];
const FUNCTION: Parameter = required("function", "A function's whole name, as top gives it");
const PAGING: [Parameter; 2] = [
    Parameter { is_number: true, ..optional("offset", "How many rows to skip") },
    Parameter {
        is_number: true,
        ..optional("max_tokens", "The longest reply; by default 4000, and at most 50000")
    },
];

impl Tool {
    pub const ALL: [Self; 9] = [
        Self::Services,
        Self::Top,
        Self::Callers,
        Self::Callees,
        Self::Lines,
        Self::Diff,
        Self::Findings,
        Self::Investigate,
        Self::Sql,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::Top => "top",
            Self::Callers => "callers",
            Self::Callees => "callees",
            Self::Lines => "lines",
            Self::Diff => "diff",
            Self::Findings => "findings",
            Self::Investigate => "investigate",
            Self::Sql => "sql",
        }
    }

    fn help(self) -> &'static str {
        match self {
            Self::Services => {
                "List the services, with the cores and memory that they used in the last hour, their profile types, and the times that have profiles."
            }
            Self::Top => "List the functions that cost most.",
            Self::Callers => {
                "List the functions that call a function, with the part of its cost that each causes."
            }
            Self::Callees => "List the functions that a function calls, with the cost of each.",
            Self::Lines => {
                "Show the cost of each line of a function, with its code if the server has it."
            }
            Self::Diff => {
                "List the functions by how much they differ from a baseline. Give base_select, or base_from and base_to. Noise is not left out: investigate does that."
            }
            Self::Findings => {
                "List the regressions, leaks and odd instances that the server has found by itself, and its verdict on each recent deploy."
            }
            Self::Investigate => {
                "Ask a statistical question, whose answer leaves out noise and changes of load."
            }
            Self::Sql => {
                "Run one read-only SQL statement, in DataFusion's dialect. The tables are profiles, samples and functions; DESCRIBE shows their columns. Filter on type and time, and use LIMIT."
            }
        }
    }

    pub fn parameters(self) -> Vec<Parameter> {
        let mut all = match self {
            Self::Services => Vec::new(),
            Self::Findings => vec![SERVICE],
            Self::Sql => vec![required(
                "query",
                "Such as SELECT function, self FROM top('cpu', '{}', '1h') LIMIT 10",
            )],
            Self::Top | Self::Diff => RANKING.into(),
            Self::Callers | Self::Callees | Self::Lines => vec![FUNCTION],
            Self::Investigate => vec![required(
                "question",
                "changes (from a baseline), onsets (when something changed), leaks, or outliers (odd instances)",
            )],
        };
        if !matches!(self, Self::Services | Self::Findings | Self::Sql) {
            all.extend(SELECTION);
        }
        if matches!(self, Self::Diff | Self::Investigate) {
            all.extend(BASELINE);
        }
        all.extend(PAGING);
        all
    }

    pub fn describe(self) -> rmcp::model::Tool {
        let parameters = self.parameters();
        let property = |one: &Parameter| {
            (
                one.name,
                json!({ "type": if one.is_number { "integer" } else { "string" }, "description": one.help }),
            )
        };
        let needed = parameters.iter().filter(|one| one.is_required).map(|one| one.name);
        let schema = [
            ("type", json!("object")),
            ("properties", parameters.iter().map(property).collect()),
            ("required", needed.collect()),
            ("additionalProperties", Value::Bool(false)),
        ];
        let schema = JsonObject::from_iter(schema.map(|(name, value)| (name.to_owned(), value)));
        let hints = ToolAnnotations::new().read_only(true).idempotent(true).open_world(false);
        rmcp::model::Tool::new(self.name(), self.help(), schema).with_annotations(hints)
    }
}
