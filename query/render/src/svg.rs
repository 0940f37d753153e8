//! A flame graph as one SVG picture, root at the top. It holds no script; details are tooltips.
//!
//! inferno would take only folded text, which loses `;` in names, signs and units.

use std::fmt::Write;

use flamelake_model::Kind;
use xxhash_rust::xxh3::xxh3_64;

use crate::{DiffFlameGraph, FlameGraph, FlameNode, units};

const WIDTH: f64 = 1400.0;
const MARGIN: f64 = 8.0;
const ROW: f64 = 18.0;
/// Of the 12 px monospace font.
const CHARACTER: f64 = 7.3;
const NARROWEST: f64 = 0.2;
const GREY: &str = "#d9d9d9";

/// For XML or HTML text and attributes. Characters that XML forbids become U+FFFD.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            '\n' | '\t' => escaped.push(character),
            '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => escaped.push('\u{fffd}'),
            _ => escaped.push(character),
        }
    }
    escaped
}

impl FlameGraph {
    pub fn svg(&self) -> String {
        let Self { summary, nodes, .. } = self;
        let size = nodes.first().map_or(1.0, |root| root.width.max(1.0));
        let amount = |value: i64| units::amount(value as f64, &summary.unit);
        let describe = |node: &FlameNode| {
            let share = units::percent(node.total as f64 / size);
            let rate = summary
                .rate_factor()
                .map(|factor| units::rate(node.total as f64 * factor, &summary.rate_unit));
            let rate = rate.map(|rate| format!(", {rate}")).unwrap_or_default();
            let details =
                format!("total {} ({share}{rate})\nself {}", amount(node.total), amount(node.own));
            (details, if node.total < 0 { change_colour(-0.6) } else { package_colour(node) })
        };
        // With these and each box's total, the picture can be imported again.
        let meaning = format!(
            r#" data-type="{}" data-unit="{}" data-kind="{}" data-seconds="{}""#,
            escape(&summary.type_name),
            escape(&summary.unit),
            summary.kind.unwrap_or(Kind::Delta).as_str(),
            summary.rate_seconds.unwrap_or(0.0),
        );
        draw(&summary.lines(), &meaning, nodes, describe)
    }
}

impl DiffFlameGraph {
    pub fn svg(&self) -> String {
        let Self { base, summary, basis, nodes, .. } = self;
        let amount = |value: i64| units::amount(value as f64, &summary.unit);
        let describe = |node: &FlameNode| {
            let line = |what: &str, before: Option<i64>, after: i64| {
                let before = before.unwrap_or(0);
                let change = basis.change(before as f64, after as f64);
                let shown = units::change(change, &basis.unit);
                (format!("{what} {shown} ({} to {})", amount(before), amount(after)), change)
            };
            let (total, change) = line("total", node.base_total, node.total);
            let (own, _) = line("self", node.base_self, node.own);
            (format!("{total}\n{own}"), change_colour(change / node.width))
        };
        let measure = if basis.rates { "total rate" } else { "total" };
        let legend = format!(
            "Coloured by the change in {measure}: orange grew, blue shrank. Widths add both sides."
        );
        let heading = [summary.lines_against(base), vec![legend]].concat();
        draw(&heading, "", nodes, describe)
    }
}

/// Functions of one package share a warm hue.
fn package_colour(node: &FlameNode) -> String {
    if node.other || node.level == 0 {
        return GREY.to_owned();
    }
    let name = node.name.trim_start_matches('<');
    let head = name.split(['(', '[', '<', ' ', '+']).next().unwrap_or(name);
    let last_part = head.rfind('/').unwrap_or(0);
    let end = head[last_part..].find(['.', ':']).map_or(head.len(), |at| last_part + at);
    let [green, blue, ..] = xxh3_64(&head.as_bytes()[..end]).to_le_bytes();
    format!("#f5{:02x}{:02x}", 150 + green / 3, 90 + blue / 4)
}

/// From blue at -1 through grey to orange at 1: a pair that colour-blind readers tell apart.
fn change_colour(change: f64) -> String {
    let change = if change.is_finite() { change.clamp(-1.0, 1.0) } else { 0.0 };
    let far = if change > 0.0 { [240.0, 130.0, 40.0] } else { [90.0, 155.0, 220.0] };
    let [red, green, blue] =
        far.map(|far: f64| (228.0 + (far - 228.0) * change.abs().sqrt()) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// The end of a name tells it from its neighbours, so the start gives way.
fn fitted(name: &str, width: f64) -> String {
    let (room, length) = (((width - 6.0) / CHARACTER) as usize, name.chars().count());
    match room {
        _ if length <= room => name.to_owned(),
        0..3 => String::new(),
        _ => std::iter::once('…').chain(name.chars().skip(length - room + 1)).collect(),
    }
}

/// A line of a heading, in a picture of this width.
pub(crate) fn wrapped(line: &str, width: f64) -> Vec<String> {
    let room = ((width - 2.0 * MARGIN) / CHARACTER) as usize;
    let mut lines: Vec<String> = Vec::new();
    for word in line.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < room) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// `meaning` is attributes for the picture. `describe` gives a node's details and its colour.
fn draw(
    heading: &[String],
    meaning: &str,
    nodes: &[FlameNode],
    describe: impl Fn(&FlameNode) -> (String, String),
) -> String {
    let mut body = String::new();
    let mut top = MARGIN;
    for line in heading.iter().flat_map(|line| wrapped(line, WIDTH)) {
        top += ROW;
        let _ = writeln!(body, r#"<text x="{MARGIN}" y="{}">{}</text>"#, top - 5.0, escape(&line));
    }
    top += MARGIN;
    let mut bottom = top;
    let scale = nodes.first().map_or(0.0, |root| (WIDTH - 2.0 * MARGIN) / root.width);
    // For each open level, where its next node starts.
    let mut next_x = vec![MARGIN];
    for node in nodes.iter().filter(|_| scale.is_finite()) {
        next_x.truncate(node.level as usize + 1);
        let Some(next) = next_x.last_mut() else { break };
        let (x, y, width) = (*next, top + f64::from(node.level) * ROW, node.width * scale);
        *next += width;
        next_x.push(x);
        if width < NARROWEST {
            continue;
        }
        bottom = bottom.max(y + ROW);
        let (details, colour) = describe(node);
        let total = if meaning.is_empty() {
            String::new()
        } else {
            format!(r#" data-total="{}""#, node.total)
        };
        let _ = write!(
            body,
            r#"<g><title>{}</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="{}" fill="{colour}"{total}/>"#,
            escape(&format!("{}\n{details}", node.name)),
            ROW - 1.0,
        );
        let text = fitted(&node.name, width);
        if !text.is_empty() {
            let _ = write!(
                body,
                r#"<text x="{:.2}" y="{}">{}</text>"#,
                x + 3.0,
                y + 13.0,
                escape(&text)
            );
        }
        body.push_str("</g>\n");
    }
    let height = bottom + MARGIN;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12"{meaning}>
<style>g rect{{stroke:#fff;stroke-width:.3}}g:hover rect{{stroke:#000;stroke-width:1}}g text{{pointer-events:none}}</style>
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
    )
}
