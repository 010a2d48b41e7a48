//! The control graph as an indented list of boxes.
//!
//! Nesting shows what contains what, and a short arrow that a node follows the one above it. Every
//! other edge is an arc in the left margin.

use svg::{
    Document, Node,
    node::element::{Definitions, Group, Marker, Path, Rectangle, Text},
};

use super::{FAULT_COLOUR, Picture, Row};
use crate::{ControlEdge, Region};

const PITCH: usize = 27;
const BOX_HEIGHT: usize = 18;
const LINE: usize = 16;
const INDENT: usize = 44;
/// Deeper rows are indented no further.
const MAX_DEPTH: usize = 24;
/// Room for the arcs.
const MARGIN: usize = 60;
const GREY: &str = "#667";

/// The width of `text` in a 12-pixel monospace font, rounded up.
fn width(text: &str) -> usize {
    (text.chars().count() * 29).div_ceil(4) + 12
}

fn left(row: &Row) -> usize {
    MARGIN + row.depth.min(MAX_DEPTH) * INDENT
}

fn text(content: &str, x: usize, y: usize) -> Text {
    Text::new(content).set("x", x).set("y", y)
}

fn line(data: String) -> Path {
    Path::new().set("d", data)
}

impl Picture<'_> {
    /// An SVG document.
    pub fn svg(&self) -> String {
        let heading = Vec::from_iter(self.heading());
        let top = (heading.len() + 1) * LINE;
        let (mut right, mut content) = (0, Group::new());
        for (index, line) in heading.iter().enumerate() {
            let style = if index == 0 { ("font-weight", "bold") } else { ("fill", FAULT_COLOUR) };
            content.append(text(line, 8, (index + 1) * LINE).set(style.0, style.1));
            right = right.max(8 + width(line));
        }
        content.append(self.lines(top));
        for (index, row) in self.rows.iter().enumerate() {
            let (label, x, y) = (row.text(), left(row), top + index * PITCH);
            let frame = Rectangle::new().set("x", x).set("y", y).set("rx", 3);
            let frame = frame.set("width", width(&label)).set("height", BOX_HEIGHT);
            let pen = if row.faults.is_empty() { "#aab" } else { FAULT_COLOUR };
            content.append(frame.set("fill", row.colour()).set("stroke", pen));
            content.append(text(&label, x + 6, y + 13));
            if let Some(name) = row.region.and_then(region_name) {
                content.append(text(name, x - 30, y + 12).set("fill", GREY).set("font-size", 10));
            }
            right = right.max(x + width(&label) + 8);
        }
        let bottom = top + self.rows.len() * PITCH;
        let arrow =
            Marker::new().set("id", "arrow").set("orient", "auto").set("overflow", "visible");
        let arrow = arrow.add(line("M0 0L-5 -3V3Z".into()).set("fill", GREY));
        let document = Document::new()
            .set("viewBox", (0, 0, right, bottom))
            .set("width", right)
            .set("height", bottom)
            .set("font-family", "monospace")
            .set("font-size", 12)
            .add(Definitions::new().add(arrow))
            .add(Rectangle::new().set("width", right).set("height", bottom).set("fill", "white"))
            .add(content);
        document.to_string() + "\n"
    }

    /// The edges, and a bracket beside each node's contents.
    fn lines(&self, top: usize) -> Group {
        let mut group = Group::new().set("fill", "none").set("stroke", GREY);
        let (rows, y) = (&self.rows, |row: usize| top + row * PITCH);
        // For each row, the first row after its contents.
        let mut ends = Vec::from_iter(1..=rows.len());
        for row in (0..rows.len()).rev() {
            while rows.get(ends[row]).is_some_and(|next| next.depth > rows[row].depth) {
                ends[row] = ends[ends[row]];
            }
            if ends[row] > row + 1 {
                let (x, from, to) = (left(&rows[row]) + 8, y(row), y(ends[row] - 1));
                let bracket = format!("M{x} {}V{}h6", from + BOX_HEIGHT, to + BOX_HEIGHT);
                group.append(line(bracket).set("stroke", "#c4c8d4").set("stroke-width", 3));
            }
        }
        for &(from, edge, to) in &self.edges {
            let (x, to_x) = (left(&rows[from]), left(&rows[to]));
            let path = match edge {
                ControlEdge::Contains(_) if rows[to].region.is_some() => continue,
                ControlEdge::Sequence if ends[from] == to => {
                    line(format!("M{} {}V{}", x + 8, y(from) + BOX_HEIGHT, y(to)))
                }
                _ => {
                    let bend = x.min(to_x) - (20 + 6 * from.abs_diff(to)).min(MARGIN);
                    let (start, end) = (y(from) + 13, y(to) + 5);
                    let arc =
                        line(format!("M{x} {start}C{bend} {start} {bend} {end} {to_x} {end}"));
                    if edge == ControlEdge::Sequence {
                        arc
                    } else {
                        arc.set("stroke-dasharray", "3")
                    }
                }
            };
            group.append(path.set("marker-end", "url(#arrow)"));
        }
        group
    }
}

fn region_name(region: Region) -> Option<&'static str> {
    (region != Region::Body).then(|| crate::text::edge_word(ControlEdge::Contains(region)))
}
