//! Where the nodes of a network go on the page, in units of one link's length.

use crate::network::{Network, Node};

/// Ranks in a row, and each switch above the middle of the nodes that it joins below.
pub(super) fn layered(network: &Network) -> Vec<[f64; 2]> {
    let around = |node| {
        let neighbours = network.links_out(node).map(|link| link.dst);
        neighbours.chain(network.links_in(node).map(|link| link.src)).map(Node::index)
    };
    let mut places: Vec<Option<[f64; 2]>> = vec![None; network.nodes().len()];
    let mut layer: Vec<(f64, usize)> =
        (0..network.ranks()).map(|r| (f64::from(r), r as usize)).collect();
    let mut y = 0.0;
    while !layer.is_empty() {
        layer.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut free = f64::MIN;
        for &(x, node) in &layer {
            places[node] = Some([x.max(free), y]);
            free = x.max(free) + 1.0;
        }
        let mut above: Vec<_> =
            layer.iter().flat_map(|&(_, node)| around(Node(node as u32))).collect();
        above.retain(|&node| places[node].is_none());
        above.sort_unstable();
        above.dedup();
        let middle = |node: usize| {
            let below: Vec<f64> =
                around(Node(node as u32)).filter_map(|n| Some(places[n]?[0])).collect();
            (below.iter().sum::<f64>() / below.len() as f64, node)
        };
        layer = above.into_iter().map(middle).collect();
        y -= 0.8;
    }
    let mut strays = (0u32..).map(|x| [f64::from(x), y]);
    places.into_iter().filter_map(|place| place.or_else(|| strays.next())).collect()
}

/// Distances on the page follow distances in hops: stress, lowered by stochastic gradient descent.
pub(super) fn by_distance(network: &Network) -> Vec<[f64; 2]> {
    const MOST_PAIRS: usize = 1 << 17;
    const ROUNDS: i32 = 30;
    let nodes = network.nodes().len();
    let mut random = fastrand::Rng::with_seed(0);
    let mut pivots: Vec<_> = network.nodes().collect();
    random.shuffle(&mut pivots);
    pivots.truncate((MOST_PAIRS / nodes).max(16));
    let mut springs: Vec<_> =
        network.links().iter().map(|l| (l.src.index(), l.dst.index(), 1.0)).collect();
    for pivot in pivots {
        let distances = network.distances(pivot, |_| 1).into_iter().enumerate();
        let hops = distances
            .map(|(node, hops)| (node, hops.map_or((nodes as f64).sqrt() + 1.0, |h| h as f64)));
        springs.extend(
            hops.filter(|&(_, hops)| hops > 1.0).map(|(node, hops)| (pivot.index(), node, hops)),
        );
    }
    let longest = springs.iter().map(|spring| spring.2).fold(1.0, f64::max);
    let mut places: Vec<_> = (0..nodes).map(|_| [random.f64(), random.f64()]).collect();
    for round in 0..ROUNDS {
        let stride = longest.powi(2)
            * (0.01 / longest.powi(2)).powf(f64::from(round) / f64::from(ROUNDS - 1));
        random.shuffle(&mut springs);
        for &(a, b, hops) in &springs {
            let apart = [0, 1].map(|axis| places[a][axis] - places[b][axis]);
            let length = apart[0].hypot(apart[1]).max(1e-9);
            let pull = (stride / (hops * hops)).min(1.0) * (length - hops) / (2.0 * length);
            places[a] = [0, 1].map(|axis| places[a][axis] - pull * apart[axis]);
            places[b] = [0, 1].map(|axis| places[b][axis] + pull * apart[axis]);
        }
    }
    // Few hops span a dense network, so it needs more room than they give.
    let room = ((nodes as f64).sqrt() * 1.6 / longest).max(1.0);
    // Turn the picture so that most links lie along the axes.
    let angles = network.links().iter().map(|link| {
        let (a, b) = (places[link.src.index()], places[link.dst.index()]);
        (4.0 * (a[1] - b[1]).atan2(a[0] - b[0])).sin_cos()
    });
    let (sines, cosines) = angles.fold((0.0, 0.0), |sum, next| (sum.0 + next.0, sum.1 + next.1));
    let (sin, cos) = (f64::atan2(sines, cosines) / -4.0).sin_cos();
    places
        .into_iter()
        .map(|[x, y]| [(x * cos - y * sin) * room, (x * sin + y * cos) * room])
        .collect()
}
