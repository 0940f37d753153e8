//! Turns one chunk's constants into stacks and labels. Each constant is read once.

use std::rc::Rc;
use std::sync::Arc;

use flamelake_model::limits::{MAX_ENTRIES, within};
use flamelake_model::{Frame, FrameId, Function, LabelValue, SampleLabels};
use foldhash::HashMap;

use super::CALLERS_CUT;
use super::chunk::{Chunk, Key, Record, Value};
use super::contexts::Contexts;
use super::metadata::MAX_NESTING;
use super::tally::{Site, Tally};
use crate::JfrError;

/// What async-profiler gives as the signature of code that is not Java.
const NATIVE_DESCRIPTOR: &str = "()L;";
const UNKNOWN_METHOD: &str = "[unknown]";

/// What an event's labels are made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tags {
    thread: Option<Key>,
    class: Option<Key>,
    context: i64,
    span: i64,
    span_name: i64,
    trace: [i64; 2],
}

pub struct Symbols<'a> {
    chunk: &'a Chunk<'a>,
    contexts: &'a Contexts,
    pub tally: &'a mut Tally,
    names: HashMap<Key, Rc<str>>,
    functions: HashMap<Option<Key>, Arc<Function>>,
    frames: HashMap<(Option<Key>, i64, bool), FrameId>,
    stacks: HashMap<Option<Key>, u32>,
    labels: HashMap<Tags, u32>,
}

impl<'a> Symbols<'a> {
    pub fn new(chunk: &'a Chunk<'a>, contexts: &'a Contexts, tally: &'a mut Tally) -> Self {
        let (names, functions, frames, stacks, labels) = Default::default();
        Self { chunk, contexts, tally, names, functions, frames, stacks, labels }
    }

    pub fn site(&mut self, event: &Record<'_>) -> Result<Site, JfrError> {
        Ok(Site { stack: self.stack(event.key("stackTrace"))?, labels: self.labels(event)? })
    }

    /// A field that is a string, or the name of the thread, class, symbol or state that it refers
    /// to. Empty if there is none.
    pub fn text(&mut self, record: &Record<'_>, field: &str) -> Result<Rc<str>, JfrError> {
        self.name(record.get(field).unwrap_or(&Value::Other), 0)
    }

    fn name(&mut self, value: &Value<'_>, depth: usize) -> Result<Rc<str>, JfrError> {
        within(depth, MAX_NESTING, "levels of nesting")?;
        match value {
            Value::Text(text) => return Ok(Rc::from(&**text)),
            Value::Pooled(key) => {
                if let Some(name) = self.names.get(key) {
                    return Ok(name.clone());
                }
                let name = self.name(&self.chunk.constant(*key)?, depth + 1)?;
                within(self.names.len(), MAX_ENTRIES, "names")?;
                self.names.insert(*key, name.clone());
                return Ok(name);
            }
            Value::Record(record) => {
                for field in ["javaName", "osName", "name", "string", "description"] {
                    match record.get(field).map(|value| self.name(value, depth + 1)).transpose()? {
                        Some(name) if !name.is_empty() => return Ok(name),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        Ok(Rc::from(""))
    }

    fn record(&self, key: Option<Key>) -> Result<Option<Record<'a>>, JfrError> {
        Ok(match key.map(|key| self.chunk.constant(key)).transpose()? {
            Some(Value::Record(record)) => Some(record),
            _ => None,
        })
    }

    fn stack(&mut self, key: Option<Key>) -> Result<u32, JfrError> {
        if let Some(id) = self.stacks.get(&key) {
            return Ok(*id);
        }
        let mut stack = Vec::new();
        if let Some(trace) = self.record(key)? {
            if let Some(&Value::Array(field, mut at)) = trace.get("frames") {
                for _ in 0..at.count()? {
                    let Value::Record(frame) = self.chunk.item(field, &mut at)? else {
                        return Err(JfrError::Damaged("a stack holds something other than frames"));
                    };
                    stack.push(self.frame(&frame)?);
                }
            }
            if trace.number("truncated").is_some_and(|flag| flag != 0) {
                stack.push(self.tally.frame(Frame::named(CALLERS_CUT))?);
            }
        }
        stack.reverse();
        let id = self.tally.stack(stack)?;
        within(self.stacks.len(), MAX_ENTRIES, "stacks")?;
        self.stacks.insert(key, id);
        Ok(id)
    }

    fn frame(&mut self, frame: &Record<'_>) -> Result<FrameId, JfrError> {
        let (method, line) = (frame.key("method"), frame.number("lineNumber").unwrap_or(0).max(0));
        let inlined = &*self.text(frame, "type")? == "Inlined";
        if let Some(id) = self.frames.get(&(method, line, inlined)) {
            return Ok(*id);
        }
        let function = match self.functions.get(&method) {
            Some(function) => function.clone(),
            None => {
                let function = Arc::new(self.function(method)?);
                self.functions.entry(method).or_insert(function).clone()
            }
        };
        let id = self.tally.frame(Frame { function, line, inlined })?;
        within(self.frames.len(), MAX_ENTRIES, "frames")?;
        self.frames.insert((method, line, inlined), id);
        Ok(id)
    }

    fn function(&mut self, key: Option<Key>) -> Result<Function, JfrError> {
        let named = |name: &str| Function { name: name.to_owned(), ..Function::default() };
        let Some(method) = self.record(key)? else { return Ok(named(UNKNOWN_METHOD)) };
        let class = self.text(&method, "type")?;
        let (name, descriptor) = (self.text(&method, "name")?, self.text(&method, "descriptor")?);
        let name = if name.is_empty() { UNKNOWN_METHOD } else { &name };
        Ok(if class.is_empty() || &*descriptor == NATIVE_DESCRIPTOR {
            // Here the class is the library.
            Function { file: class.to_string(), ..named(name) }
        } else {
            Function {
                name: format!("{}.{name}", class.replace('/', ".")),
                system_name: format!("{class}.{name}{descriptor}"),
                ..Function::default()
            }
        })
    }

    fn labels(&mut self, event: &Record<'_>) -> Result<u32, JfrError> {
        let number = |field| event.number(field).unwrap_or(0);
        let tags = Tags {
            thread: thread(event),
            class: ["objectClass", "monitorClass", "parkedClass"].iter().find_map(|f| event.key(f)),
            context: number("contextId"),
            span: number("spanId"),
            span_name: number("spanName"),
            trace: [number("traceIdHi"), number("traceIdLo")],
        };
        if let Some(id) = self.labels.get(&tags) {
            return Ok(*id);
        }
        let mut name = |key: Option<Key>| self.name(&key.map_or(Value::Other, Value::Pooled), 0);
        let (thread, class) = (name(tags.thread)?, class_name(&name(tags.class)?));
        let hex = |words: &[i64]| match words.iter().all(|word| *word == 0) {
            true => String::new(),
            false => words.iter().map(|word| format!("{word:016x}")).collect(),
        };
        let (span, trace) = (hex(&[tags.span]), hex(&tags.trace));
        let own = [
            ("thread", &*thread),
            ("class", &class),
            ("span_id", &span),
            ("span_name", self.contexts.string(tags.span_name)),
            ("trace_id", &trace),
        ];
        // A name occurs once, and the program's own label wins.
        let mut pairs = HashMap::default();
        for (name, value) in own.into_iter().chain(self.contexts.labels(tags.context)) {
            self.tally.charge(name.len() + value.len() + 1)?;
            if !name.is_empty() && !value.is_empty() {
                self.tally.charge(size_of::<(String, LabelValue)>())?;
                // Older tracing integrations put the span's id in a label.
                pairs.insert(if name == "profile_id" { "span_id" } else { name }, value);
            }
        }
        let pairs = pairs.iter().map(|(k, v)| (k.to_string(), LabelValue::Text(v.to_string())));
        let id = self.tally.labels(SampleLabels::new(pairs.collect()))?;
        within(self.labels.len(), MAX_ENTRIES, "sets of labels")?;
        self.labels.insert(tags, id);
        Ok(id)
    }

    pub fn is_virtual(&self, thread: Option<Key>) -> Result<bool, JfrError> {
        let flag = self.record(thread)?.and_then(|thread| thread.number("virtual"));
        Ok(flag.is_some_and(|flag| flag != 0))
    }
}

pub fn thread(event: &Record<'_>) -> Option<Key> {
    event.key("sampledThread").or_else(|| event.key("eventThread"))
}

/// As Java's source spells it: `[[B` is `byte[][]`.
fn class_name(internal: &str) -> String {
    let element = internal.trim_start_matches('[');
    let dimensions = internal.len() - element.len();
    let element = match element {
        class if dimensions == 0 => class,
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        class => class.strip_prefix('L').unwrap_or(class).trim_end_matches(';'),
    };
    element.replace('/', ".") + &"[]".repeat(dimensions)
}
