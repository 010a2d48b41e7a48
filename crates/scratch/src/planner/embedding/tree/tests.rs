//! The tree against a plain list of every order that it should allow.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::Tree;
use crate::planner::embedding::history::{Step, stacking_order};

type Orders = BTreeSet<Vec<u32>>;

fn permutations(items: &[u32]) -> Orders {
    items.iter().fold(Orders::from([Vec::new()]), |orders, &item| {
        let with = |order: &[u32], at| [&order[..at], &[item], &order[at..]].concat();
        orders.iter().flat_map(|order| (0..=order.len()).map(|at| with(order, at))).collect()
    })
}

/// Where `items` begin in `order`, if they are side by side.
fn place(order: &[u32], items: &[u32]) -> Option<usize> {
    order.windows(items.len()).position(|window| window.iter().all(|item| items.contains(item)))
}

fn replaced(orders: &Orders, ending: &[u32], starting: &[u32]) -> Orders {
    let (mut next, insides) = (Orders::new(), permutations(starting));
    for order in orders {
        if let Some(at) = place(order, ending) {
            let (below, above) = (&order[..at], &order[at + ending.len()..]);
            next.extend(insides.iter().map(|inside| [below, inside, above].concat()));
        }
    }
    next
}

#[test]
fn the_tree_allows_what_brute_force_does_and_plays_back_to_such_an_order() {
    let mut refusals = 0;
    for seed in 0..300 {
        let (mut rng, mut tree) = (Rng::with_seed(seed), Tree::new(100));
        let mut live: Vec<u32> = (0..5).collect();
        let (mut orders, mut items) = (permutations(&live), 5);
        tree.add(&live);
        let (mut steps, mut groups) = (vec![Step::Added(live.clone())], Vec::new());
        for _ in 0..25 {
            rng.shuffle(&mut live);
            let (ending, rest) = live.split_at(rng.usize(1..=live.len().min(4)));
            let fewest = if rest.len() < 4 { 2 } else { u32::from(ending.len() > 1) };
            let starting: Vec<_> =
                (items..items + rng.u32(fewest..=3.min(7 - rest.len() as u32))).collect();
            let next = replaced(&orders, ending, &starting);
            let runs = tree.runs(ending);
            for run in runs.chunk_by(|a, b| a.1 == b.1) {
                let run: Vec<_> = run.iter().map(|&(item, _)| item).collect();
                assert!(orders.iter().all(|order| place(order, &run).is_some()), "seed {seed}");
            }
            let clusters = tree.clusters(ending);
            assert!(next.is_empty() || clusters.iter().all(|&c| c == clusters[0]), "seed {seed}");

            let splice = match starting[..] {
                [] => Some(tree.remove(ending[0])),
                _ => tree.replace(ending, &starting),
            };
            assert_eq!(splice.is_none(), next.is_empty(), "seed {seed}");
            let Some(splice) = splice else {
                refusals += 1;
                continue;
            };
            steps.push(Step::Left(splice));
            groups.push((live.clone(), ending.to_vec(), starting.clone()));
            (orders, items) = (next, items + starting.len() as u32);
            live = [rest, &starting].concat();
            assert!(orders.contains(&tree.frontier()), "seed {seed}");
        }
        let order = stacking_order(items as usize, &steps, &tree.frontier());
        for (live, ending, starting) in groups {
            let near = |item: &u32| live.contains(item) || starting.contains(item);
            let order: Vec<_> = order.iter().copied().filter(near).collect();
            assert!(place(&order, &[&ending[..], &starting].concat()).is_some(), "seed {seed}");
        }
    }
    assert!(refusals > 300, "{refusals}");
}
