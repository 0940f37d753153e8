//! A goroutine profile as the text of Go's `goroutine?debug=1` page.
//!
//! Readers of that text need an address per frame, and none is stored. So frames are numbered from
//! `0x1`, far below any code, and every offset is `+0x0`. `go tool pprof` then finds the right
//! counts and stacks, but no names: it reads only the `@` lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use flamelake_model::limits::{LimitError, within};
use flamelake_model::measure::GOROUTINES;
use flamelake_model::{Frame, Kind, LabelValue, Profile, SampleLabels};

use crate::export::MAX_TEXT_BYTES;
use crate::merged::NO_STACK;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GoroutineError {
    #[error("the profile holds no goroutines; only a goroutine profile has this text form")]
    NoGoroutines,
    #[error("the profile holds changes in goroutines, which this text cannot show; ask for pprof")]
    Changes,
    #[error("the text is {0}; ask for pprof")]
    Limit(#[from] LimitError),
}

/// A record per stack and set of labels, the most goroutines first.
///
/// Go leaves the runtime's own frames to the addresses. Here they are named, or they would be lost.
pub fn goroutine_text(profile: &Profile) -> Result<String, GoroutineError> {
    let measures = profile.measures();
    let measure = measures.iter().position(|measure| measure.name == GOROUTINES);
    let measure = measure.ok_or(GoroutineError::NoGoroutines)?;
    if measures[measure].kind == Kind::Delta || profile.samples().any(|s| s.values[measure] < 0) {
        return Err(GoroutineError::Changes);
    }

    // Frames that read the same share a number. An `@` line may not be empty, hence the extra one.
    let no_stack = Frame::named(NO_STACK);
    let texts: Vec<_> = profile.frames().iter().chain([&no_stack]).map(frame_text).collect();
    let mut firsts = BTreeMap::new();
    let same: Vec<u32> =
        texts.iter().zip(0..).map(|(text, id)| *firsts.entry(text).or_insert(id)).collect();
    let mut counts = BTreeMap::new();
    for sample in profile.samples().filter(|sample| sample.values[measure] != 0) {
        let mut stack: Vec<_> = sample.stack.iter().rev().map(|id| same[*id]).collect();
        if stack.is_empty() {
            stack.push(same[profile.frames().len()]);
        }
        *counts.entry((stack, sample.labels)).or_insert(0) += sample.values[measure];
    }
    let mut records: Vec<_> = counts.into_iter().collect();
    records.sort_by_key(|(_, count)| Reverse(*count));

    let mut text = format!("goroutine profile: total {}\n", profile.total(measure));
    for ((stack, labels), count) in records {
        // As in Go, `@` lists return addresses, each one past the call on its `#` line.
        let addresses: String = stack.iter().map(|id| format!(" {:#x}", id + 2)).collect();
        let _ = writeln!(text, "{count} @{addresses}");
        let labels = &profile.label_sets()[labels];
        if !labels.pairs().is_empty() {
            let _ = writeln!(text, "# labels: {{{}}}", labels_text(labels));
        }
        for id in stack {
            let _ = writeln!(text, "#\t{:#x}\t{}", id + 1, texts[id as usize]);
            within(text.len(), MAX_TEXT_BYTES, "bytes")?;
        }
        text.push('\n');
    }
    Ok(text)
}

fn frame_text(frame: &Frame) -> String {
    // Go's own word for an unknown file is `?`.
    let [name, file] = [frame.name(), &frame.function.file]
        .map(|text| if text.is_empty() { "?".into() } else { text.replace(char::is_control, " ") });
    format!("{name}+0x0\t{file}:{}", frame.line)
}

fn labels_text(labels: &SampleLabels) -> String {
    let pair = |(name, pairs): (&str, &[(String, LabelValue)])| {
        let values: Vec<_> = pairs.iter().map(|(_, value)| value.to_string()).collect();
        format!("{}:{}", quoted(name), quoted(&values.join(",")))
    };
    labels.by_name().map(pair).collect::<Vec<_>>().join(", ")
}

/// With only the escapes that Go and JSON share, since readers use either.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if character.is_control() => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use flamelake_model::{Function, Measure, ProfileBuilder};

    use super::*;

    /// A sample is a stack like `main|wait`, the value of its `sql` label, and a count.
    fn text(measure: Measure, samples: &[(&str, &str, i64)]) -> Result<String, GoroutineError> {
        let mut builder = ProfileBuilder::new(vec![measure], Duration::ZERO).unwrap();
        for &(stack, sql, count) in samples {
            let frame = |name: &str| {
                let function =
                    Function { name: name.into(), file: "a.go".into(), ..Function::default() };
                builder.add_frame(Frame { line: 7, ..Frame::new(function) }).unwrap()
            };
            let stack: Vec<_> = stack.split_terminator('|').map(frame).collect();
            let labels = if sql.is_empty() {
                SampleLabels::default()
            } else {
                SampleLabels::one("sql", sql)
            };
            let labels = builder.add_labels(labels).unwrap();
            builder.add_sample(&stack, labels, &[count]).unwrap();
        }
        goroutine_text(&builder.finish().unwrap())
    }

    fn check(samples: &[(&str, &str, i64)], expected: &str) {
        let text = text(Measure::standard(GOROUTINES, Kind::Gauge), samples).unwrap();
        assert_eq!(text, format!("goroutine profile: total {expected}"));
    }

    #[test]
    fn equal_stacks_with_equal_labels_are_one_record_and_the_largest_is_first() {
        check(
            &[("main", "x", 3), ("main|wait", "", 2), ("main|wait", "", 2), ("main", "", 1)],
            "8\n4 @ 0x4 0x2\n#\t0x3\twait+0x0\ta.go:7\n#\t0x1\tmain+0x0\ta.go:7\n\n\
             3 @ 0x2\n# labels: {\"sql\":\"x\"}\n#\t0x1\tmain+0x0\ta.go:7\n\n\
             1 @ 0x2\n#\t0x1\tmain+0x0\ta.go:7\n\n",
        );
    }

    #[test]
    fn no_goroutines_and_no_stack_still_have_the_form() {
        check(&[], "0\n");
        check(&[("", "", 2)], "2\n2 @ 0x2\n#\t0x1\t[no stack]+0x0\t?:0\n\n");
    }

    #[test]
    fn names_and_labels_stay_on_their_lines() {
        check(
            &[("f\n9 @\t0x1", "\"é\"\n\\\0", 1)],
            "1\n1 @ 0x2\n# labels: {\"sql\":\"\\\"é\\\"\\n\\\\\\u0000\"}\n\
             #\t0x1\tf 9 @ 0x1+0x0\ta.go:7\n\n",
        );
    }

    #[test]
    fn what_is_not_a_count_of_goroutines_is_refused() {
        for (name, kind, count, error) in [
            ("cpu", Kind::Delta, 1, GoroutineError::NoGoroutines),
            (GOROUTINES, Kind::Delta, 1, GoroutineError::Changes),
            (GOROUTINES, Kind::Gauge, -1, GoroutineError::Changes),
        ] {
            assert_eq!(text(Measure::standard(name, kind), &[("f", "", count)]), Err(error));
        }
    }
}
