//! Label selectors in Prometheus's syntax: `{service="tikv", instance=~"10\\.0\\..*"}`.
//!
//! A PromQL parser would refuse `{}` and any selector that matches an empty label.

use std::fmt;
use std::str::FromStr;

use regex::Regex;

use crate::Origin;
use crate::limits::{LimitError, within};

pub const MAX_SELECTOR_BYTES: usize = 16 * 1024;

/// All of its matchers must hold. A missing label counts as empty text.
#[derive(Debug, Clone, Default)]
pub struct Selector {
    pub matchers: Vec<Matcher>,
}

#[derive(Debug, Clone)]
pub struct Matcher {
    pub name: String,
    text: String,
    /// Anchored at both ends. Without it, `text` is compared whole.
    pattern: Option<Regex>,
    negated: bool,
}

impl Selector {
    /// By instance labels alone.
    pub fn matches(&self, origin: &Origin) -> bool {
        self.matchers.iter().all(|one| one.matches(origin.get(&one.name).unwrap_or_default()))
    }
}

impl Matcher {
    pub fn equal(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), text: value.to_owned(), pattern: None, negated: false }
    }

    pub fn any_of(name: &str, values: &[String]) -> Result<Self, SelectorError> {
        let choices: Vec<String> = values.iter().map(|value| regex::escape(value)).collect();
        let text = format!("{}=~{}", quote(name), quote(&choices.join("|")));
        within(text.len(), MAX_SELECTOR_BYTES, "bytes")?;
        Parser { whole: &text, rest: &text }.matcher()
    }

    /// For `name="value"`.
    pub fn only_value(&self) -> Option<&str> {
        (self.pattern.is_none() && !self.negated).then_some(&self.text)
    }

    pub fn matches(&self, value: &str) -> bool {
        self.negated != self.pattern.as_ref().map_or(self.text == value, |p| p.is_match(value))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error(
        "cannot read the selector {selector}: expected {expected} at {found}; \
         write it like {{service=\"tikv\", instance=~\"10.*\"}}"
    )]
    Syntax { selector: String, expected: &'static str, found: String },
    #[error("the pattern for {name} is not a regular expression: {reason}")]
    Pattern { name: String, reason: String },
    #[error("the selector is {0}")]
    Limit(#[from] LimitError),
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// Braces and quotes are optional, since shells eat them.
    fn from_str(text: &str) -> Result<Self, SelectorError> {
        within(text.len(), MAX_SELECTOR_BYTES, "bytes")?;
        let mut parser = Parser { whole: text, rest: text };
        let braced = parser.eat("{");
        let mut matchers = Vec::new();
        while !parser.rest.trim().is_empty() && !parser.rest.trim_start().starts_with('}') {
            matchers.push(parser.matcher()?);
            if !parser.eat(",") {
                break;
            }
        }
        if braced && !parser.eat("}") {
            return Err(parser.expected("a comma or }"));
        }
        if !parser.rest.trim().is_empty() {
            return Err(parser.expected(if braced { "the end" } else { "a comma" }));
        }
        Ok(Self { matchers })
    }
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, expected: &'static str) -> SelectorError {
        let found = match self.rest.trim() {
            "" => "the end".to_owned(),
            rest => format!("`{rest}`"),
        };
        SelectorError::Syntax { selector: self.whole.to_owned(), expected, found }
    }

    fn matcher(&mut self) -> Result<Matcher, SelectorError> {
        let name = self.word("a label name", |c| c.is_alphanumeric() || "_.-/:".contains(c))?;
        let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| self.eat(operator));
        let operator = operator.ok_or_else(|| self.expected("=, !=, =~ or !~"))?;
        let text = self.word("a value", |c| !c.is_whitespace() && !",{}\"'=".contains(c))?;
        let anchored = || {
            // Checked alone first, or `a)|(b` would slip out of the anchors.
            Regex::new(&text).and_then(|_| Regex::new(&format!("^(?s:{text})$"))).map_err(|error| {
                SelectorError::Pattern { name: name.clone(), reason: error.to_string() }
            })
        };
        let pattern = operator.ends_with('~').then(anchored).transpose()?;
        Ok(Matcher { name, text, pattern, negated: operator.starts_with('!') })
    }

    /// Quoted text, or a run of `bare` characters.
    fn word(
        &mut self,
        what: &'static str,
        bare: fn(char) -> bool,
    ) -> Result<String, SelectorError> {
        self.rest = self.rest.trim_start();
        let mut chars = self.rest.chars();
        let Some(quote) = chars.next().filter(|c| "\"'`".contains(*c)) else {
            let end = self.rest.find(|c| !bare(c)).unwrap_or(self.rest.len());
            if end == 0 {
                return Err(self.expected(what));
            }
            let (word, rest) = self.rest.split_at(end);
            self.rest = rest;
            return Ok(word.to_owned());
        };
        let mut word = String::new();
        while let Some(c) = chars.next() {
            match c {
                _ if c == quote => {
                    self.rest = chars.as_str();
                    return Ok(word);
                }
                '\\' if quote != '`' => match chars.next() {
                    Some('n') => word.push('\n'),
                    Some('t') => word.push('\t'),
                    Some(c @ ('\\' | '"' | '\'')) => word.push(c),
                    // People write "10\.0" and mean the regular expression.
                    other => word.extend([Some('\\'), other].into_iter().flatten()),
                },
                _ => word.push(c),
            }
        }
        self.rest = "";
        Err(self.expected("a closing quote"))
    }
}

/// Writes text so that the parser reads it back unchanged.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match (self.negated, self.pattern.is_some()) {
            (false, false) => "=",
            (true, false) => "!=",
            (false, true) => "=~",
            (true, true) => "!~",
        };
        let plain = self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let name = if plain { self.name.clone() } else { quote(&self.name) };
        write!(f, "{name}{operator}{}", quote(&self.text))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matchers: Vec<String> = self.matchers.iter().map(Matcher::to_string).collect();
        write!(f, "{{{}}}", matchers.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_read_as_people_type_them() {
        for (text, expected) in [
            ("", "{}"),
            (" { } ", "{}"),
            (r#"{service="tikv",}"#, r#"{service="tikv"}"#),
            (
                "service=tikv,instance!=10.0.0.1:20160",
                r#"{service="tikv", instance!="10.0.0.1:20160"}"#,
            ),
            (r#"{"a.b" = 'x,}', c.d!~`\d`}"#, r#"{"a.b"="x,}", "c.d"!~"\\d"}"#),
            (r#"{sql="say \"hi\"", ip=~"10\.0"}"#, r#"{sql="say \"hi\"", ip=~"10\\.0"}"#),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), expected);
            assert_eq!(expected.parse::<Selector>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn patterns_are_anchored() {
        let selector: Selector = r#"{a=~"ti|db", a!~"t"}"#.parse().unwrap();
        let matches = |value| selector.matchers.iter().all(|matcher| matcher.matches(value));
        assert_eq!(["ti", "db", "tidb", ""].map(matches), [true, true, false, false]);
    }

    #[test]
    fn mistakes_say_what_was_expected() {
        for (text, expected) in [
            ("tikv", "expected =, !=, =~ or !~ at the end"),
            (r#"{a="x""#, "expected a comma or } at the end"),
            (r#"{a="x}"#, "expected a closing quote"),
            (r#"{a=="x"}"#, "expected a value at `=\"x\"}`"),
            (r#"a="x" b="y""#, "expected a comma at `b=\"y\"`"),
            (r#"{a=~"x)|(y"}"#, "the pattern for a is not a regular expression"),
        ] {
            let message = text.parse::<Selector>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
