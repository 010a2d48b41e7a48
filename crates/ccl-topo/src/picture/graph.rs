//! A network as nodes and cables.

use svg::{
    Node as _,
    node::element::{Circle, Group, Path},
};

use super::{COLOURS, figure, label, page, placement, rectangle, short, tooltip};
use crate::{
    Error, limits,
    network::{Link, Network},
};

const UNIT: f64 = 76.0;
const MARGIN: f64 = 48.0;

/// Ranks are circles and switches are boxes. A cable's colour gives its bandwidth. A one-way link
/// is dashed, with a dot near its receiver. Ranks that are cut off are red.
pub fn network(network: &Network) -> Result<String, Error> {
    limits::DRAWN_LINKS.check(network.links().len())?;
    let is_layered = network.has_switches();
    let places =
        if is_layered { placement::layered(network) } else { placement::by_distance(network) };
    let least = [0, 1].map(|axis| places.iter().map(|place| place[axis]).fold(f64::MAX, f64::min));
    let on_page =
        |place: &[f64; 2]| [0, 1].map(|axis| short(MARGIN + (place[axis] - least[axis]) * UNIT));
    let places: Vec<_> = places.iter().map(on_page).collect();
    let mut size =
        [0, 1].map(|axis| places.iter().map(|place| place[axis] + MARGIN).fold(0.0, f64::max));

    let mut speeds: Vec<_> =
        network.links().iter().map(|link| figure(link.speed.gbytes_per_s)).collect();
    speeds.sort_by(|a, b| b.total_cmp(a));
    speeds.dedup();
    // With more speeds than colours, a colour stands for a range of them.
    let classes: Vec<_> = speeds.chunks(speeds.len().div_ceil(COLOURS.len()).max(1)).collect();

    let mut cables = Group::new().set("fill", "none").set("stroke-width", 1.8);
    for &Link { src, dst, speed } in network.links() {
        let back = network.link_between(dst, src).map(|back| network.link(back).speed);
        let is_two_way = back == Some(speed);
        if is_two_way && src > dst {
            continue;
        }
        let ([x1, y1], [x2, y2]) = (places[src.index()], places[dst.index()]);
        // A cable within a layer bends round the nodes between its ends.
        let sag =
            if is_layered && y1 == y2 { (24.0 + (x2 - x1).abs() * 0.3).min(400.0) } else { 0.0 };
        let sag = if network.rank(src).is_some() { sag } else { -sag.min(80.0) };
        let [x, y] = [(x1 + x2) / 2.0, (y1 + y2) / 2.0 + sag].map(short);
        size[1] = size[1].max(y1 + sag / 2.0 + MARGIN / 2.0);
        let colour = COLOURS
            [classes.partition_point(|class| class[class.len() - 1] > figure(speed.gbytes_per_s))];
        let (from, to, arrow) =
            (network.name(src), network.name(dst), if is_two_way { "↔" } else { "→" });
        let about = format!(
            "{from} {arrow} {to}: {} GB/s, {} µs",
            figure(speed.gbytes_per_s),
            speed.latency_us
        );
        let mut cable =
            Path::new().set("d", format!("M{x1} {y1}Q{x} {y} {x2} {y2}")).set("stroke", colour);
        if !is_two_way {
            cable = cable.set("stroke-dasharray", "5 3");
            let near_end = |from: f64, by: f64, to: f64| 0.09 * from + 0.42 * by + 0.49 * to;
            cables.append(
                circle([near_end(x1, x, x2), near_end(y1, y, y2)], 3.5).set("fill", colour),
            );
        }
        cables.append(cable.add(tooltip(&about)));
    }

    let mut picture =
        page(size[0].max(MARGIN + 130.0 * classes.len() as f64), size[1] + 24.0).add(cables);
    draw_nodes(&mut picture, network, &places);
    draw_legend(&mut picture, &classes, size[1] + 6.0);
    Ok(picture.to_string())
}

fn draw_nodes(picture: &mut svg::Document, network: &Network, places: &[[f64; 2]]) {
    let cut_off = network.validate().unreachable;
    for (node, &[x, y]) in network.nodes().zip(places) {
        let name = network.name(node);
        if let Some(rank) = network.rank(node) {
            let fill = if cut_off.binary_search(&rank).is_ok() { "#f6b8b8" } else { "#e4edf7" };
            picture.append(circle([x, y], 15.0).set("fill", fill).set("stroke", "#333"));
        } else {
            let frame =
                rectangle([x - 35.0, y - 10.0], [70.0, 20.0]).set("rx", 3).set("stroke", "#333");
            picture.append(frame.set("fill", "#f4f4f4").add(tooltip(&name)));
        }
        let text = label([x, y + 3.5], "middle", &name.chars().take(13).collect::<String>());
        picture.append(text.set("font-size", if name.len() > 8 { 9 } else { 11 }));
    }
}

fn draw_legend(picture: &mut svg::Document, classes: &[&[f64]], y: f64) {
    for ((index, class), colour) in (0u32..).zip(classes).zip(COLOURS) {
        let x = MARGIN / 2.0 + 130.0 * f64::from(index);
        picture.append(rectangle([x, y - 5.0], [18.0, 3.0]).set("fill", colour));
        let text = match class {
            [most, .., least] => format!("{least}–{most} GB/s"),
            _ => format!("{} GB/s", class[0]),
        };
        picture.append(label([x + 24.0, y], "start", &text));
    }
}

fn circle([x, y]: [f64; 2], radius: f64) -> Circle {
    Circle::new().set("cx", short(x)).set("cy", short(y)).set("r", radius)
}
