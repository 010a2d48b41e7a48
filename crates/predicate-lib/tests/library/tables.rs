use predicate_lib::{Distance, Entry, Library, ShapeError, Solution, Table};
use proptest::prelude::*;

use crate::{AXES, Kernel, Sizes, kernel, seeded, sizes};

fn entries(most: usize) -> impl Strategy<Value = Vec<Entry<Kernel>>> {
    let entry =
        |(key, number, speed): (Sizes, _, u32)| Entry::new(&key, kernel(number), speed.into());
    prop::collection::vec((sizes(), 1..64u32, 0..4u32).prop_map(entry), 0..most)
}

fn library(distance: Distance, entries: &[Entry<Kernel>]) -> Library<Kernel> {
    Library::Table(Table::new(AXES, distance, entries.to_vec()).unwrap())
}

fn gaps(problem: &Sizes, entry: &Entry<Kernel>) -> [u64; 3] {
    std::array::from_fn(|axis| problem[axis].abs_diff(entry.key[axis]))
}

/// Tensile's rule, in whole numbers: up and then down from the key, each until M alone is as far
/// off as the best so far.
fn by_scan<'a>(
    sorted: &'a [Entry<Kernel>],
    problem: &Sizes,
    power: u32,
) -> Option<&'a Entry<Kernel>> {
    let (below, above): (Vec<_>, Vec<_>) = sorted.iter().partition(|it| it.key[..] < problem[..]);
    let mut best: Option<(u64, &Entry<Kernel>)> = None;
    for direction in [above, below.into_iter().rev().collect()] {
        for entry in direction {
            let parts = gaps(problem, entry).map(|gap| gap.pow(power));
            let distance = parts.iter().sum();
            if best.is_some_and(|(least, _)| parts[0] >= least && distance > 0) {
                break;
            }
            let wins = best.is_none_or(|(least, it)| (distance, it.speed) < (least, entry.speed));
            if wins && entry.solution.is_usable(problem) {
                best = Some((distance, entry));
            }
        }
    }
    best.map(|(_, entry)| entry)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn nearest_entries_and_their_ties_follow_tensile(
        entries in entries(400),
        problems in prop::collection::vec(sizes(), 40),
    ) {
        for (distance, power) in [(Distance::Euclidean, 2), (Distance::Manhattan, 1)] {
            let library = library(distance, &entries);
            let Library::Table(table) = &library else { unreachable!() };
            for problem in &problems {
                let found = library.best_match(problem).and_then(|it| it.tuned).map(|(_, it)| it);
                prop_assert_eq!(found, by_scan(table.entries(), problem, power));
            }
        }
    }

    #[test]
    fn best_top_all_and_explain_agree(entries in entries(60), problem in sizes()) {
        use Distance::*;
        for distance in [Euclidean, Manhattan, Ratio, JensenShannon, Random, Grid] {
            let library = library(distance, &entries);
            let (best, all) = (library.best(&problem), library.all(&problem));
            let mut usable: Vec<_> = entries.iter().map(|it| &it.solution).filter(|it| it.is_usable(&problem)).collect();
            usable.sort();
            usable.dedup();
            prop_assert_eq!(&all, &usable);
            prop_assert_eq!(best.is_some(), !all.is_empty());
            prop_assert_eq!(library.top(&problem, 1).pop(), best);
            let top = library.top(&problem, 3);
            prop_assert!(top.len() <= 3 && top.iter().all(|it| all.contains(it)));
            prop_assert!(distance == Grid || top.len() == all.len().min(3));
            let explanation = library.explain(&problem);
            prop_assert_eq!(explanation.chosen(), best);
            prop_assert!(explanation.rejections().all(|(it, by)| it.ruled_out_by(&problem) == Some(by)));
        }
    }
}

fn pick(distance: Distance, keys: &[Sizes], problem: Sizes) -> Option<Sizes> {
    let entries: Vec<_> = keys.iter().map(|key| Entry::new(key, kernel(0), 1.0)).collect();
    let library = library(distance, &entries);
    library.best_match(&problem)?.tuned?.1.key[..].try_into().ok()
}

#[test]
fn each_distance_has_its_own_idea_of_near() {
    let keys = [[20, 20, 20], [100, 100, 160], [140, 140, 100], [400, 400, 400]];
    assert_eq!(pick(Distance::Euclidean, &keys, [100; 3]), Some([140, 140, 100]));
    assert_eq!(pick(Distance::Manhattan, &keys, [100; 3]), Some([100, 100, 160]));
    assert_eq!(pick(Distance::Ratio, &[[10; 3], [400; 3]], [100; 3]), Some([400; 3]));
    assert_eq!(
        pick(Distance::JensenShannon, &[[90, 100, 110], [9000; 3]], [100; 3]),
        Some([9000; 3])
    );
    let grid = [[64, 64, 64], [128, 64, 64], [128, 128, 32], [128, 128, 512], [256, 128, 64]];
    assert_eq!(pick(Distance::Grid, &grid, [65, 65, 400]), Some([128, 128, 512]));
    assert_eq!(pick(Distance::Grid, &grid, [999, 999, 1]), Some([256, 128, 64]));
}

#[test]
fn equality_tries_only_the_fastest_entry_and_exact_tries_all() {
    let entries = [Entry::new(&[3; 3], kernel(0), 1.0), Entry::new(&[3; 3], kernel(1), 2.0)];
    assert_eq!(library(Distance::Exact, &entries).best(&[3; 3]), Some(&kernel(0)));
    assert_eq!(library(Distance::Equality, &entries).best(&[3; 3]), None);
    assert_eq!(library(Distance::Exact, &entries).best(&[4; 3]), None);
}

#[test]
fn keys_must_fit_the_properties() {
    let short = Table::new(AXES, Distance::Euclidean, [Entry::new(&[1], kernel(0), 0.0)]);
    assert_eq!(short.unwrap_err(), ShapeError::KeyLength { expected: 3, found: 1 });
}
