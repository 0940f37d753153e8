//! The call graph as one SVG picture, callers at the top. It holds no script; details are tooltips.

use std::fmt::Write;

use flamelake_model::frame::base_name;
use unicode_width::UnicodeWidthStr;

use super::{CallEdge, CallGraph, CallNode, names};
use crate::layout::{Arrow, Point, Rect, Route, Size, layout};
use crate::svg::wrapped;
use crate::{Merged, escape, units};

/// The most functions in a picture, whatever is asked for.
pub const MAX_DRAWN_NODES: usize = 200;
/// The most calls in a picture. The smallest give way.
pub const MAX_DRAWN_EDGES: usize = 400;

const MARGIN: f64 = 8.0;
const NARROWEST: f64 = 760.0;
const HEADING_ROW: f64 = 18.0;
/// A monospace character's width and a line's height, in font sizes.
const CHARACTER: f64 = 0.61;
const LINE: f64 = 1.2;
const SMALL_FONT: f64 = 10.0;
const LARGEST_FONT: f64 = 24.0;
const PADDING: f64 = 6.0;
const PLACE_CHARACTERS: usize = 28;
/// Of a name in a call's tooltip. Every call repeats two names, and a name has no limit.
const CALL_CHARACTERS: usize = 1000;

const LEGEND: &str = "Larger text is more self; stronger colour is more total. A dashed call goes \
                      through functions that are left out.";

/// A line of text in a box.
struct Line {
    text: String,
    font: f64,
}

impl Merged {
    /// Draws the `max_nodes` functions with the largest totals, up to [`MAX_DRAWN_NODES`].
    pub fn call_graph_svg(&self, max_nodes: usize) -> String {
        let mut graph = self.call_graph(max_nodes.min(MAX_DRAWN_NODES));
        graph.edges.truncate(MAX_DRAWN_EDGES);
        graph.svg()
    }
}

impl CallGraph {
    fn svg(&self) -> String {
        let most = self.nodes.iter().map(|node| node.own.abs()).fold(f64::MIN_POSITIVE, f64::max);
        let texts: Vec<_> = self.nodes.iter().map(|node| self.text(node, most)).collect();
        let sizes: Vec<_> = texts.iter().map(|lines| size(lines)).collect();
        let arrows: Vec<_> = self.edges.iter().map(|edge| self.arrow(edge)).collect();
        let layout = layout(&sizes, &arrows);

        let width = (layout.size.width + 2.0 * MARGIN).max(NARROWEST).ceil();
        let (mut body, mut top) = (String::new(), MARGIN);
        for line in self.heading().iter().flat_map(|line| wrapped(line, width)) {
            top += HEADING_ROW;
            let (y, line) = (top - 5.0, escape(&line));
            let _ = writeln!(body, r#"<text x="{MARGIN}" y="{y}" font-size="12">{line}</text>"#);
        }
        top += 2.0 * MARGIN;
        let left = ((width - layout.size.width) / 2.0).round();
        let _ = writeln!(body, r#"<g transform="translate({left} {top})">"#);
        let short = |node: &CallNode| names::tail(&node.label(), CALL_CHARACTERS);
        let names: Vec<_> = self.nodes.iter().map(short).collect();
        // The heaviest come last, and so lie on top.
        for (edge, route) in self.edges.iter().zip(&layout.routes).rev() {
            self.draw_edge(&mut body, edge, &names, route);
        }
        for (edge, Route { label, .. }) in self.edges.iter().zip(&layout.routes) {
            let (x, y, text) = (label.x, label.y + 0.35 * SMALL_FONT, self.amount(edge.value));
            let text = escape(&text);
            let _ = writeln!(body, r#"<text class="value" x="{x:.1}" y="{y:.1}">{text}</text>"#);
        }
        for ((node, lines), rect) in self.nodes.iter().zip(&texts).zip(&layout.boxes) {
            self.draw_node(&mut body, node, lines, rect);
        }
        let height = (top + layout.size.height + MARGIN).ceil();
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="monospace" font-size="{SMALL_FONT}">
<style>.value{{pointer-events:none;stroke:#fff;stroke-width:3;stroke-linejoin:round;paint-order:stroke}}.call:hover path,.function:hover rect{{stroke:#000}}.call:hover polygon{{fill:#000}}</style>
<rect width="100%" height="100%" fill="white"/>
{body}</g>
</svg>
"#
        )
    }

    fn heading(&self) -> Vec<String> {
        let mut lines = self.summary.lines();
        if self.functions == 0 {
            lines.push("There are no functions to draw.".to_owned());
            return lines;
        }
        let own = self.nodes.iter().fold(0.0, |sum, node| sum + node.self_share.abs());
        lines.push(format!(
            "Showing {} of {} ({} of all self values), and {} of {} between them.",
            self.nodes.len(),
            units::counted(self.functions as u64, "function"),
            units::percent(own),
            self.edges.len(),
            units::counted(self.calls as u64, "call"),
        ));
        let negative = self.nodes.iter().any(|node| node.total < 0.0)
            || self.edges.iter().any(|edge| edge.value < 0.0);
        lines.push(format!("{LEGEND}{}", if negative { " Blue is negative." } else { "" }));
        lines
    }

    /// `most` is the largest own value in the graph.
    fn text(&self, node: &CallNode, most: f64) -> Vec<Line> {
        let growth = (node.own.abs() / most).sqrt();
        let font = (SMALL_FONT + 1.0 + (LARGEST_FONT - SMALL_FONT - 1.0) * growth).round();
        let place = node.file.as_deref().map(base_name).map(|file| match node.line {
            Some(line) => names::tail(&format!("{file}:{line}"), PLACE_CHARACTERS),
            None => names::tail(file, PLACE_CHARACTERS),
        });
        let [own, total] = self.costs(node);
        let details = [place, (node.own != 0.0).then_some(own), Some(total)].into_iter().flatten();
        let name = names::lines(&node.function).into_iter().map(|text| Line { text, font });
        let font = (font * 0.7).round().max(SMALL_FONT);
        name.chain(details.map(|text| Line { text, font })).collect()
    }

    fn arrow(&self, edge: &CallEdge) -> Arrow {
        Arrow {
            from: edge.caller,
            to: edge.callee,
            weight: 1 + (30.0 * edge.share.abs().sqrt()) as i64,
            label_width: text_width(&self.amount(edge.value), SMALL_FONT),
            head_length: 6.0 + 1.2 * thickness(edge),
        }
    }

    fn draw_edge(&self, svg: &mut String, edge: &CallEdge, names: &[String], route: &Route) {
        let at = |point: &Point| format!("{:.1},{:.1}", point.x, point.y);
        let Route { start, curves, tip, .. } = route;
        let path: String =
            curves.iter().map(|[a, b, end]| format!("C{} {} {}", at(a), at(b), at(end))).collect();
        let (neck, thickness) = (curves.last().map_or(*start, |curve| curve[2]), thickness(edge));
        let corner = |side: f64| at(&Point { x: neck.x + side * (2.5 + 0.8 * thickness), ..neck });
        let (amount, colour) = (self.amount(edge.value), ink(edge.share));
        let title = format!(
            "{}\n{} {}\n{amount} ({})",
            names[edge.caller],
            if edge.residual { "indirectly calls" } else { "calls" },
            names[edge.callee],
            units::percent(edge.share),
        );
        let _ = writeln!(
            svg,
            r#"<g class="call"><title>{}</title><path d="M{}{path}" fill="none" stroke="{colour}" stroke-width="{thickness:.1}"{}/><polygon points="{} {} {}" fill="{colour}"/></g>"#,
            escape(&title),
            at(start),
            if edge.residual { r#" stroke-dasharray="6 3""# } else { "" },
            corner(-1.0),
            corner(1.0),
            at(tip),
        );
    }

    fn draw_node(&self, svg: &mut String, node: &CallNode, lines: &[Line], rect: &Rect) {
        let Rect { centre, size: Size { width, height } } = rect;
        let top = centre.y - height / 2.0;
        let _ = write!(
            svg,
            r#"<g class="function" text-anchor="middle"><title>{}</title><rect x="{:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="3" fill="{}" stroke="{}"/>"#,
            escape(&format!("{}\n{}", node.label(), self.costs(node).join("\n"))),
            centre.x - width / 2.0,
            fill(node.total_share),
            ink(node.total_share),
        );
        let mut y = top + PADDING;
        for Line { text, font } in lines {
            let (x, baseline, text) = (centre.x, y + 0.92 * font, escape(text));
            let _ = write!(
                svg,
                r#"<text x="{x:.1}" y="{baseline:.1}" font-size="{font}">{text}</text>"#
            );
            y += LINE * font;
        }
        svg.push_str("</g>\n");
    }
}

fn text_width(text: &str, font: f64) -> f64 {
    text.width() as f64 * CHARACTER * font
}

fn size(lines: &[Line]) -> Size {
    let width = lines.iter().map(|line| text_width(&line.text, line.font)).fold(0.0, f64::max);
    let height: f64 = lines.iter().map(|line| LINE * line.font).sum();
    Size { width: width + 2.0 * PADDING, height: height + 2.0 * PADDING }
}

fn thickness(edge: &CallEdge) -> f64 {
    0.8 + 6.0 * edge.share.abs().sqrt()
}

/// Orange, or blue below zero: a pair that colour-blind readers tell apart.
fn fill(share: f64) -> String {
    let strong = if share < 0.0 { [110.0, 170.0, 230.0] } else { [250.0, 140.0, 60.0] };
    blend([250.0, 248.0, 245.0], strong, share.abs().powf(0.7))
}

fn ink(share: f64) -> String {
    let strong = if share < 0.0 { [20.0, 90.0, 180.0] } else { [190.0, 60.0, 0.0] };
    blend([125.0; 3], strong, 1.6 * share.abs().sqrt())
}

fn blend(weak: [f64; 3], strong: [f64; 3], part: f64) -> String {
    let [red, green, blue] =
        [0, 1, 2].map(|at| (weak[at] + (strong[at] - weak[at]) * part.min(1.0)) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
