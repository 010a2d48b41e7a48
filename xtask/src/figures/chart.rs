//! The README's chart: a panel for each run and method, with a bar for each group's mean and a mark
//! for its worst row, on one logarithmic scale.

use svg::{
    Document, Node,
    node::element::{Circle, Group, Rectangle, Text},
};

use super::results::{Results, mean_and_worst};

const ROW: f64 = 20.0;
const TOP: f64 = 44.0;
const NAMES: f64 = 84.0;
const PLOT: f64 = 130.0;
const PANEL: f64 = NAMES + PLOT + 100.0;

pub(super) fn draw(sources: &[Results]) -> String {
    let mut panels = Vec::new();
    for results in sources {
        for (index, &method) in results.methods.iter().enumerate() {
            let groups = results.groups().into_iter();
            let bars = groups.map(|(name, rows)| (name, mean_and_worst(&rows, index)));
            panels.push((&results.label, method, bars.collect::<Vec<_>>()));
        }
    }
    let all = || panels.iter().flat_map(|(.., bars)| bars).flat_map(|&(_, speedups)| speedups);
    let (low, high) = (all().fold(0.9, f64::min).ln(), all().fold(1.1, f64::max).ln());
    let x = |speedup: f64| (NAMES + PLOT * (speedup.ln() - low) / (high - low)).round();
    let rows = panels.iter().map(|(.., bars)| bars.len()).max().unwrap_or(0) as f64;
    let (width, height) = (PANEL * panels.len() as f64, TOP + ROW * (rows + 1.5));

    let key = "Bars are geometric means, from 1x. A dot, and the figure in brackets, is the worst row. \
        Apart, a small kernel follows each launch.";
    let mut picture = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(rectangle([0.0, width], 0.0, height, "white"))
        .add(text(key, 8.0, height - 8.0).set("fill", "#555"));
    for (index, (title, method, bars)) in panels.iter().enumerate() {
        let mut panel = Group::new()
            .set("transform", format!("translate({})", PANEL * index as f64))
            .add(text(title, 8.0, 18.0).set("font-weight", "bold"))
            .add(text(method, 8.0, 34.0))
            .add(rectangle([x(1.0), x(1.0) + 1.0], TOP, ROW * bars.len() as f64, "#333"));
        for (row, &(name, [mean, worst])) in bars.iter().enumerate() {
            let y = TOP + ROW * row as f64;
            let colour = |speedup| if speedup < 1.0 { "#d55e00" } else { "#0072b2" };
            let dot = Circle::new().set("cx", x(worst)).set("cy", y + 10.0).set("r", 3.5);
            let weight = if row + 1 == bars.len() { "bold" } else { "normal" };
            let figures = format!("{mean:.2}x ({worst:.2}x)");
            panel.append(rectangle(
                [x(mean.min(1.0)), x(mean.max(1.0))],
                y + 3.0,
                14.0,
                colour(mean),
            ));
            panel.append(dot.set("fill", "white").set("stroke", colour(worst)));
            panel.append(text(name, 8.0, y + 14.0).set("font-weight", weight));
            panel.append(
                text(&figures, x(mean.max(1.0)) + 6.0, y + 14.0).set("font-weight", weight),
            );
        }
        picture.append(panel);
    }
    picture.to_string() + "\n"
}

fn text(text: &str, x: f64, y: f64) -> Text {
    Text::new(text).set("x", x).set("y", y)
}

fn rectangle([left, right]: [f64; 2], y: f64, height: f64, fill: &str) -> Rectangle {
    let shape = Rectangle::new().set("x", left).set("width", right - left);
    shape.set("y", y).set("height", height).set("fill", fill)
}
