//! Checks what an agent gave a tool. No IO.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rmcp::model::JsonObject;
use serde_json::Value;
use url::form_urlencoded::Serializer;

use crate::tools::Tool;

pub(crate) const USUAL_TOKENS: usize = 4000;
const TOKENS: RangeInclusive<usize> = 500..=50_000;
const OFFSETS: RangeInclusive<usize> = 0..=100_000;

pub(crate) struct Arguments {
    texts: BTreeMap<String, String>,
    pub offset: usize,
    pub max_tokens: usize,
}

impl Arguments {
    /// Ignoring a misspelt filter would give a wrong answer.
    pub fn new(tool: Tool, given: JsonObject) -> Result<Self, String> {
        let (parameters, mut texts) = (tool.parameters(), BTreeMap::new());
        for (name, value) in given {
            if !parameters.iter().any(|known| known.name == name) {
                let names = Vec::from_iter(parameters.iter().map(|known| known.name)).join(", ");
                return Err(format!(
                    "there is no parameter {name:?} here; the parameters are {names}"
                ));
            }
            match value {
                Value::Null => {}
                Value::String(text) => texts.extend((!text.is_empty()).then_some((name, text))),
                Value::Number(number) => texts.extend([(name, number.to_string())]),
                _ => return Err(format!("{name} takes one text or number")),
            }
        }
        if let Some(missing) =
            parameters.iter().find(|one| one.is_required && !texts.contains_key(one.name))
        {
            return Err(format!("give {}", missing.name));
        }
        if parameters.iter().any(|one| one.name == "from") && !texts.contains_key("to") {
            texts.entry("from".to_owned()).or_insert("1h".to_owned());
        }
        let mut number = |name: &str, usual, range: RangeInclusive<usize>| {
            let number = texts.remove(name).map_or(Some(usual), |text| text.trim().parse().ok());
            let wrong =
                || format!("{name} is a whole number from {} to {}", range.start(), range.end());
            number.filter(|number| range.contains(number)).ok_or_else(wrong)
        };
        let (offset, max_tokens) =
            (number("offset", 0, OFFSETS)?, number("max_tokens", USUAL_TOKENS, TOKENS)?);
        Ok(Self { texts, offset, max_tokens })
    }

    /// Empty if it was not given.
    pub fn get(&self, name: &str) -> &str {
        self.texts.get(name).map_or("", String::as_str)
    }

    /// The query string of all but the parameter `without`, and of `more`.
    pub fn query(&self, without: &str, more: &[(&str, &str)]) -> String {
        let own = self.texts.iter().filter(|(name, _)| *name != without);
        Serializer::new(String::new()).extend_pairs(own).extend_pairs(more).finish()
    }

    /// Enough to fill the page, however short its rows are.
    pub fn row_limit(&self) -> String {
        (self.offset + self.max_tokens / 10).to_string()
    }
}
