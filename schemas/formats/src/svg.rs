//! A flame graph that was saved as SVG, by `flamegraph.pl`, by inferno, or by us.
//!
//! Each box has a title with its name and total, and its caller is the box beside it in the row before.
//! A box too narrow to draw is not in the file, so its value stays with its caller.

use flamelake_model::labels::NARROW_FRAMES;
use flamelake_model::limits::{MAX_ENTRIES, within};
use flamelake_model::measure::COUNT;
use flamelake_model::{Frame, Kind, Measure, SampleLabels};
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use crate::common::columns::{self, base_unit};
use crate::common::format::{Format, Input};
use crate::common::json::damaged;
use crate::common::stack_sums::{StackId, StackSums};
use crate::{Counters, Decoded, FileError, Hints};

const FORMAT: &str = "SVG image";
const NO_FLAME_GRAPH: &str = "an SVG image with no flame graph's values; a call graph or a comparison cannot be read, so import the profile that it was drawn from";
/// Edges are rounded to a tenth of a pixel at worst.
const ROUNDING: f64 = 0.11;

struct FrameBox {
    name: String,
    total: f64,
    left: f64,
    right: f64,
    y: f64,
    stack: Option<StackId>,
    /// What its callees have not taken.
    own: f64,
}

#[derive(Default)]
struct Picture {
    boxes: Vec<FrameBox>,
    /// The word after each total.
    unit: String,
    /// Only ours says this, and how long it took.
    measure: Option<(Measure, f64)>,
}

pub(crate) struct FlameGraphSvg;

impl Format for FlameGraphSvg {
    fn recognises(&self, input: &Input<'_>) -> bool {
        let text = input.text.trim_start();
        ["<?xml", "<svg", "<!DOCTYPE svg"].iter().any(|start| text.starts_with(start))
            && text.contains("<svg")
    }

    fn decode(&self, input: &Input<'_>, hints: &Hints) -> Result<Decoded, FileError> {
        let Picture { mut boxes, unit, measure } = Picture::read(&input.text)?;
        let mut hints =
            Hints { counters: hints.counters.or(Some(Counters::Delta)), ..hints.clone() };
        if base_unit(&unit).0 != COUNT {
            match ["nanoseconds", "bytes"].contains(&base_unit(&unit).0) {
                true => hints.unit = Some(unit),
                false => hints.type_name = hints.type_name.or(Some(unit)),
            }
        }
        let (column, factor) = match (&measure, &hints.unit) {
            (Some(_), _) => (("values", COUNT), 1),
            (None, unit) => {
                (columns::bare_column(&hints)?, unit.as_ref().map_or(1, |unit| base_unit(unit).1))
            }
        };
        let mut sums = StackSums::new(&[column])?;
        let labels = sums.stacks.builder.add_labels(SampleLabels::one(NARROW_FRAMES, "missing"))?;
        link(&mut boxes, measure.is_some(), &mut sums)?;
        for one in &boxes {
            one.stack
                .map_or(Ok(()), |stack| sums.add(stack, labels, 0, one.own * factor as f64))?;
        }
        let mut profile = sums.finish(&hints)?;
        if let Some((measure, seconds)) = measure {
            profile = profile
                .into_projection(vec![measure], |sample, values| values[0] = sample.values[0])?;
            profile.duration = flamelake_model::time::duration((seconds * 1e9).max(0.0) as i64);
        }
        let note = "It is a picture, so frames that were too narrow to draw are missing. Their values count as their callers' own.";
        Ok(Decoded { notes: vec![note.to_owned()], ..Decoded::new(profile) })
    }
}

/// Gives each box its stack, and takes its total from its caller's own value.
fn link(
    boxes: &mut [FrameBox],
    is_signed: bool,
    sums: &mut StackSums<String>,
) -> Result<(), FileError> {
    boxes.sort_by(|a, b| a.y.total_cmp(&b.y).then(a.left.total_cmp(&b.left)));
    let mut rows = Vec::from_iter(boxes.chunk_by_mut(|a, b| a.y == b.y));
    let root_like = |row: &&mut [FrameBox]| {
        (row.len() == 1, ["all", "all samples", ""].contains(&row[0].name.as_str()))
    };
    if !is_signed && rows.first().map(root_like) <= rows.last().map(root_like) {
        rows.reverse();
    }
    let mut rows = rows.into_iter();
    let mut callers =
        rows.next().filter(|row| row.len() == 1).ok_or(FileError::Foreign(NO_FLAME_GRAPH))?;
    let whole = callers[0].total;
    callers[0].stack = Some(StackId::EMPTY);
    for row in rows {
        // Other pictures have such titles too, as a hot and cold graph does.
        if !is_signed
            && row.iter().map(|one| one.total).sum::<f64>() > whole * 1.01 + row.len() as f64
        {
            return Err(FileError::Foreign(NO_FLAME_GRAPH));
        }
        for one in &mut *row {
            // Narrow boxes lie within rounding of several callers. The one that holds most of it, and has room, is taken.
            let first = callers.partition_point(|caller| caller.right + ROUNDING < one.right);
            let near = callers[first..]
                .iter_mut()
                .take(32)
                .take_while(|caller| caller.left - ROUNDING <= one.left);
            let fit = |caller: &FrameBox| {
                (one.left - caller.left).min(0.0) + (caller.right - one.right).min(0.0)
            };
            let caller = near
                .filter(|caller| is_signed || caller.own + 1e-6 >= one.total)
                .min_by(|a, b| fit(b).total_cmp(&fit(a)));
            if let Some(FrameBox { stack: Some(stack), own, .. }) = caller {
                *own -= one.total;
                one.stack = Some(sums.call(*stack, one.name.clone(), || Frame::named(&one.name))?);
            }
        }
        callers = row;
    }
    Ok(())
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let value = tag.try_get_attribute(name).ok()??.value;
    Some(unescape(str::from_utf8(&value).ok()?).ok()?.into_owned())
}

fn number(tag: &BytesStart<'_>, name: &str) -> Option<f64> {
    attribute(tag, name)?
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// The name, the total and its unit, from `parse (1,234 samples, 5.60%)`.
fn of_title(title: &str) -> Option<(&str, f64, &str)> {
    let (name, figures) = title.trim().rsplit_once('(')?;
    let (total, unit) =
        figures.rsplit_once(", ")?.0.split_once(' ').filter(|(_, unit)| !unit.contains(','))?;
    Some((name.trim_end(), total.replace(',', "").parse().ok()?, unit))
}

impl Picture {
    fn read(text: &str) -> Result<Self, FileError> {
        if !text.contains("</svg>") {
            return Err(FileError::Incomplete("its SVG image has no end".to_owned()));
        }
        let (mut reader, mut picture, mut title) =
            (quick_xml::Reader::from_str(text), Self::default(), String::new());
        loop {
            let tag = match reader.read_event().map_err(|error| damaged(FORMAT, error))? {
                Event::Start(tag) | Event::Empty(tag) => tag,
                Event::Eof => return Ok(picture),
                _ => continue,
            };
            match tag.name().as_ref() {
                b"svg" if picture.measure.is_none() => picture.measure = measure(&tag),
                b"title" => {
                    let text =
                        reader.read_text(tag.name()).map_err(|error| damaged(FORMAT, error))?;
                    title = unescape(&text).map_err(|error| damaged(FORMAT, error))?.into_owned();
                }
                b"rect" => {
                    // The first versions of flamegraph.pl have only a script's call: `s('title')`.
                    let script = attribute(&tag, "onmouseover").unwrap_or_default();
                    picture.add(
                        script.strip_prefix("s('").unwrap_or(&std::mem::take(&mut title)),
                        &tag,
                    );
                }
                _ => {}
            }
            within(picture.boxes.len(), MAX_ENTRIES, "frames")?;
        }
    }

    /// Other rectangles are the background.
    fn add(&mut self, title: &str, rect: &BytesStart<'_>) {
        let ours = number(rect, "data-total")
            .map(|total| (title.rsplitn(3, '\n').last().unwrap_or(title), total, ""));
        let Some((name, total, unit)) = ours.or_else(|| of_title(title)) else { return };
        // inferno's own attributes are exact, and its others are in hundredths of the width.
        let exact = number(rect, "fg:x").zip(number(rect, "fg:w"));
        let scale = if attribute(rect, "x").is_some_and(|x| x.ends_with('%')) { 12.0 } else { 1.0 };
        let drawn = number(rect, "x")
            .zip(number(rect, "width"))
            .map(|(x, width)| (x * scale, width * scale));
        if let Some(((left, width), y)) = exact.or(drawn).zip(number(rect, "y")) {
            unit.clone_into(&mut self.unit);
            self.boxes.push(FrameBox {
                name: name.to_owned(),
                total,
                left,
                right: left + width,
                y,
                stack: None,
                own: total,
            });
        }
    }
}

fn measure(svg: &BytesStart<'_>) -> Option<(Measure, f64)> {
    let kind = [Kind::Delta, Kind::Gauge, Kind::Cumulative]
        .into_iter()
        .find(|kind| attribute(svg, "data-kind").is_some_and(|own| own == kind.as_str()))?;
    Some((
        Measure::new(&attribute(svg, "data-type")?, &attribute(svg, "data-unit")?, kind),
        number(svg, "data-seconds").unwrap_or(0.0),
    ))
}
