//! Speed-ups as bars to either side of 1, on a logarithmic axis.

use svg::{
    Document,
    node::element::{Line, Rectangle, Text},
};

const ROW: f64 = 15.0;
const TOP: f64 = 56.0;
const NAMES: f64 = 230.0;
const PLOT: f64 = 520.0;

pub(super) struct Bar<'a> {
    pub(super) name: &'a str,
    pub(super) group: Option<&'a str>,
    pub(super) speedup: f64,
}

pub(super) fn geometric_mean(bars: &[Bar<'_>]) -> f64 {
    (bars.iter().map(|bar| bar.speedup.ln()).sum::<f64>() / bars.len() as f64).exp()
}

pub(super) fn draw(card: &str, bars: &[Bar<'_>]) -> String {
    let octaves = |bar: &Bar<'_>| bar.speedup.log2().clamp(-8.0, 8.0);
    let low = bars.iter().map(octaves).fold(-1.0, f64::min).floor();
    let high = bars.iter().map(octaves).fold(1.0, f64::max).ceil();
    let x = |octave: f64| (NAMES + PLOT * (octave - low) / (high - low)).round();
    let groups: Vec<_> = bars.chunk_by(|a, b| a.group == b.group).collect();
    let (width, height) = (NAMES + PLOT + 60.0, TOP + ROW * (bars.len() + 2 * groups.len()) as f64);
    let label = |text: &str, x: f64, y: f64| {
        Text::new(text.replace(char::is_control, " ")).set("x", x).set("y", y)
    };

    let mut picture = Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("font-family", "sans-serif")
        .set("font-size", 11)
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
        .add(
            label(&format!("Speed relative to cuBLASLt on {card}"), 10.0, 20.0)
                .set("font-size", 14),
        );
    for octave in (low as i32..=high as i32).map(f64::from) {
        let line = Line::new()
            .set("x1", x(octave))
            .set("x2", x(octave))
            .set("y1", TOP - 8.0)
            .set("y2", height);
        picture = picture.add(line.set("stroke", if octave == 0.0 { "#333" } else { "#ddd" })).add(
            label(&format!("{}x", octave.exp2()), x(octave), TOP - 14.0)
                .set("text-anchor", "middle"),
        );
    }
    let mut y = TOP;
    for group in groups {
        let title = format!(
            "{}: geometric mean {:.2}x",
            group[0].group.unwrap_or("all"),
            geometric_mean(group)
        );
        picture = picture.add(label(&title, 10.0, y + ROW - 4.0).set("font-weight", "bold"));
        for bar in group {
            y += ROW;
            let (from, to) = (x(octaves(bar).min(0.0)), x(octaves(bar).max(0.0)));
            let shape = Rectangle::new()
                .set("x", from)
                .set("y", y + 2.0)
                .set("width", to - from)
                .set("height", ROW - 4.0);
            picture = picture
                .add(label(bar.name, 20.0, y + ROW - 4.0))
                .add(shape.set("fill", if bar.speedup < 1.0 { "#d55e00" } else { "#0072b2" }))
                .add(label(&format!("{:.2}", bar.speedup), to + 4.0, y + ROW - 4.0));
        }
        y += 2.0 * ROW;
    }
    picture.to_string()
}
