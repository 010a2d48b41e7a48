use predicate_lib::{
    Branch, Distance, Entry, Event, Forest, Library, Map, MergeError, ShapeError, Solution, Split,
    Table, Tree,
};
use proptest::prelude::*;

use crate::{AXES, Axis, Kernel, Needs, kernel, seeded, sizes};

fn list(numbers: &[u32]) -> Library<Kernel> {
    numbers.iter().copied().map(kernel).collect()
}

fn numbers(kernels: Vec<&Kernel>) -> Vec<u32> {
    kernels.iter().map(|kernel| kernel.value).collect()
}

fn table(distance: Distance, entries: impl IntoIterator<Item = Entry<Kernel>>) -> Library<Kernel> {
    Library::Table(Table::new(AXES, distance, entries).unwrap())
}

#[test]
fn a_row_that_finds_nothing_leaves_the_problem_to_the_next() {
    let library = Library::rows([
        (Needs::AtLeast(0, 100), list(&[32])),
        (Needs::AtLeast(0, 2), list(&[1, 2])),
        (Needs::Nothing, list(&[4, 0])),
    ]);
    let problem = [3, 1, 9];
    assert_eq!(library.best(&problem), Some(&kernel(4)));
    assert_eq!(numbers(library.top(&problem, 5)), [4, 0]);
    assert_eq!(numbers(library.all(&[4, 3, 9])), [0, 1, 2, 4]);

    let explanation = library.explain(&problem);
    assert!(matches!(explanation.steps[0].event, Event::Row { holds: false, .. }));
    let rejections: Vec<_> =
        explanation.rejections().map(|(it, by)| (it.value, by.clone())).collect();
    assert_eq!(rejections, [(1, Needs::Multiple(0, 2)), (2, Needs::Multiple(1, 3))]);
    assert_eq!(explanation.chosen(), Some(&kernel(4)));
}

#[test]
fn a_map_answers_only_for_its_keys_and_unranked_solutions_only_in_all() {
    let branches = [("1".into(), list(&[0])), ("2".into(), Library::Unranked(vec![kernel(32)]))];
    let library = Library::Map(Map { property: Axis(0), branches: branches.into() });
    assert_eq!([1, 2, 3].map(|m| library.best(&[m, 1, 1]).is_some()), [true, false, false]);
    assert_eq!([1, 2, 3].map(|m| library.all(&[m, 1, 1]).len()), [1, 1, 0]);
}

#[test]
fn a_forest_takes_the_first_usable_yes_and_then_its_fallback() {
    let (no, yes) = (Branch::Answer(false), Branch::Answer(true));
    let above = |threshold, at_most| Split { feature: 0, threshold, at_most, above: yes };
    let tree = |split, number| Tree { splits: vec![split], solution: kernel(number) };
    let trees = vec![tree(above(8.0, no), 1), tree(above(4.0, no), 32)];
    let library = Library::Forest(Forest::new(vec![Axis(0)], trees, Some(kernel(0))).unwrap());
    assert_eq!([10, 9, 8, 4].map(|m| library.best(&[m, 1, 1]).unwrap().value), [1, 32, 32, 0]);

    let circular = Forest::new(vec![Axis(0)], vec![tree(above(1.0, Branch::Split(0)), 0)], None);
    assert_eq!(circular.unwrap_err(), ShapeError::Split { tree: 0, split: 0 });
}

#[test]
fn unlike_nodes_do_not_merge() {
    let [near, exact] = [Distance::Euclidean, Distance::Exact].map(|it| table(it, []));
    assert!(matches!(near.clone().merge(exact), Err(MergeError::Distances(..))));
    assert!(matches!(near.merge(list(&[0])), Err(MergeError::Kinds(..))));
}

/// A row, and in it a table of one entry.
fn small_library() -> impl Strategy<Value = Library<Kernel>> {
    let rows = [Needs::Nothing, Needs::Multiple(0, 2), Needs::AtLeast(1, 6)];
    (prop::sample::select(rows.to_vec()), 1..3u64, 0..8u32, 0..2u32).prop_map(
        |(row, size, number, speed)| {
            let entry = Entry::new(&[size; 3], kernel(number), speed.into());
            table(Distance::Euclidean, [entry]).when(row)
        },
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_merge_ignores_order_and_duplicates(
        (parts, shuffled) in prop::collection::vec(small_library(), 2..12)
            .prop_flat_map(|parts| (Just(parts.clone()), Just([parts.clone(), parts].concat()).prop_shuffle())),
        problem in sizes(),
    ) {
        let one_by_one = parts.iter().cloned().try_fold(Library::default(), Library::merge).unwrap();
        prop_assert_eq!(&Library::merge_all(shuffled).unwrap(), &one_by_one);

        let Library::Rows(rows) = &one_by_one else { panic!("rows merge into rows") };
        prop_assert!(rows.iter().rev().skip(1).all(|row| row.predicate != Needs::Nothing));
        let mut usable: Vec<_> = parts.iter().flat_map(|part| part.all(&problem)).collect();
        usable.sort();
        usable.dedup();
        prop_assert!(usable.iter().all(|kernel| kernel.is_usable(&problem)));
        prop_assert_eq!(one_by_one.all(&problem), usable);
    }
}
