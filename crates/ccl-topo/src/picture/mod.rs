//! SVG pictures of a network, and of messages over time.
//!
//! ```
//! use ccl_topo::{network::*, picture, topology::Topology};
//!
//! let speed = Speed { gbytes_per_s: 50.0, latency_us: 0.5 };
//! let svg = picture::network(&Network::from_topology(&Topology::Ring, 6, speed)?)?;
//! assert_eq!(svg.matches("<circle").count(), 6);
//! # Ok::<(), ccl_topo::Error>(())
//! ```

mod graph;
mod placement;
mod time;

pub use graph::network;
use svg::{
    Document,
    node::element::{Rectangle, Text, Title},
};
pub use time::messages;

/// Tableau's palette of ten.
const COLOURS: [&str; 10] = [
    "#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#edc948", "#b07aa1", "#ff9da7",
    "#9c755f", "#bab0ac",
];

fn page(width: f64, height: f64) -> Document {
    let (width, height) = (width.ceil(), height.ceil());
    Document::new()
        .set("viewBox", (0.0, 0.0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "sans-serif")
        .set("font-size", 11)
        .add(rectangle([0.0, 0.0], [width, height]).set("fill", "white"))
}

fn rectangle([x, y]: [f64; 2], [width, height]: [f64; 2]) -> Rectangle {
    Rectangle::new()
        .set("x", short(x))
        .set("y", short(y))
        .set("width", short(width))
        .set("height", short(height))
}

fn label([x, y]: [f64; 2], anchor: &str, text: &str) -> Text {
    Text::new(printable(text)).set("x", short(x)).set("y", short(y)).set("text-anchor", anchor)
}

fn tooltip(text: &str) -> Title {
    Title::new(printable(text))
}

/// XML cannot hold most control characters, even escaped.
fn printable(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

/// To two decimals.
fn short(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// To four significant digits.
fn figure(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
