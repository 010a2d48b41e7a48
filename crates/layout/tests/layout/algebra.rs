use layout::{Coord, Error, TileLayout, Tiler, evaluate, layout};

use crate::support::{any_layout, for_all, is_injective, nested, offset, offsets, sorted};

fn pair(a: TileLayout, b: TileLayout) -> TileLayout {
    TileLayout::tuple(&[a, b]).unwrap()
}

fn composed(outer: &TileLayout, inner: &TileLayout) -> Vec<i64> {
    offsets(inner).into_iter().map(|index| offset(outer, index)).collect()
}

/// Whether some layout has exactly these offsets.
fn is_layout(table: &[i64]) -> bool {
    let starts_with_leaf = |extent: usize| {
        let rest: Vec<i64> = table.iter().copied().step_by(extent).collect();
        let expected = |at: usize| rest[at / extent] + (at % extent) as i64 * table[1];
        (0..table.len()).all(|at| table[at] == expected(at)) && is_layout(&rest)
    };
    table.len() == 1
        || (2..=table.len())
            .filter(|&extent| table.len().is_multiple_of(extent))
            .any(starts_with_leaf)
}

#[test]
fn evaluation_and_bounds_match_the_table() {
    for_all(2000, any_layout(4), |layout| {
        let table = offsets(&layout);
        assert_eq!(layout.size(), table.len() as i64);
        assert_eq!(layout.cosize(), table.iter().max().unwrap() + 1);
        assert_eq!(layout.min_offset(), *table.iter().min().unwrap());
        let sizes: Vec<i64> = layout.modes().map(|mode| mode.size()).collect();
        for (index, &expected) in (0..).zip(&table) {
            let coord: Vec<i64> = sizes
                .iter()
                .scan(index, |rest, size| Some(std::mem::replace(rest, *rest / size) % size))
                .collect();
            assert_eq!(layout.at(&coord), Ok(expected));
            assert_eq!(layout.eval(&Coord::index(index)), Ok(expected));
        }
        assert!(layout.offset(-1).is_err() && layout.offset(layout.size()).is_err());
        Ok(())
    });
}

#[test]
fn a_slice_is_the_rest_of_a_coordinate() {
    let inputs = (any_layout(2), any_layout(2), any_layout(2), 0..64i64);
    for_all(2000, inputs, |(a, b, c, pick)| {
        let (layout, fixed) = (pair(a, pair(b, c)), pick % b.size());
        let (slice, base) = layout.slice(&format!("(_,({fixed},_))").parse().unwrap()).unwrap();
        assert_eq!((slice, base), (pair(a, c), offset(&b, fixed)));
        let [i, k] = [pick % a.size(), pick % c.size()];
        let whole = layout.eval(&format!("({i},({fixed},{k}))").parse().unwrap());
        assert_eq!(whole, Ok(base + offset(&a, i) + offset(&c, k)));
        Ok(())
    });
}

#[test]
fn coalescing_keeps_offsets_and_leaves_nothing_to_merge() {
    for_all(2000, any_layout(5), |layout| {
        let flat = layout.coalesce();
        assert_eq!(offsets(&flat), offsets(&layout));
        assert_eq!(flat.to_string().parse(), Ok(flat));
        assert_eq!(flat.rank(), flat.leaves().len());
        assert!(flat.leaves().is_sorted_by(|a, b| a.extent * a.stride != b.stride));
        assert!(flat == layout!("1:0") || flat.leaves().iter().all(|leaf| leaf.extent > 1));
        Ok(())
    });
}

#[test]
fn a_composition_is_right_or_none_exists() {
    for_all(2000, (any_layout(4), any_layout(3)), |(outer, inner)| {
        if inner.min_offset() < 0 {
            assert!(outer.compose(&inner).is_err());
            return Ok(());
        }
        let table = composed(&outer, &inner);
        if let Ok(result) = outer.compose(&inner) {
            assert_eq!(offsets(&result), table);
            let sizes =
                |layout: &TileLayout| layout.modes().map(|mode| mode.size()).collect::<Vec<_>>();
            assert!(inner.rank() == 1 || sizes(&result) == sizes(&inner));
        } else if outer.coalesce().leaves().len()
            + usize::from(outer.leaves().last().unwrap().extent == 1)
            <= 2
        {
            // With more leaves, two carries can cancel and give a layout by chance.
            assert!(
                !is_layout(&table)
                    || inner.leaves().iter().any(|leaf| {
                        !is_layout(&composed(
                            &outer,
                            &TileLayout::leaf(leaf.extent, leaf.stride).unwrap(),
                        ))
                    })
            );
        }
        Ok(())
    });
}

#[test]
fn a_complement_fills_the_gaps_exactly() {
    for_all(2000, (any_layout(4), 1..300i64), |(layout, size)| {
        let moving = layout.leaves().iter().filter(|leaf| leaf.extent > 1 && leaf.stride != 0);
        let span = moving.map(|leaf| leaf.extent * leaf.stride).max().unwrap_or(1);
        if let Ok(rest) = layout.complement(size) {
            let mut reached = sorted(offsets(&layout));
            reached.dedup();
            let gaps = offsets(&rest);
            let all = gaps.iter().flat_map(|gap| reached.iter().map(move |offset| offset + gap));
            assert!(gaps.is_sorted());
            assert_eq!(
                sorted(all.collect()),
                (0..(size + span - 1) / span * span).collect::<Vec<_>>()
            );
        }
        Ok(())
    });
}

#[test]
fn nested_layouts_have_complements_and_left_inverses() {
    for_all(2000, nested(5), |layout| {
        assert!(layout.complement(1).is_ok() && layout.left_inverse().is_ok());
        Ok(())
    });
}

#[test]
fn inverses_undo_the_layout() {
    for_all(2000, any_layout(4), |layout| {
        let right = layout.right_inverse();
        assert!(right.cosize() <= layout.size());
        assert_eq!(composed(&layout, &right), (0..right.size()).collect::<Vec<_>>());
        if is_injective(&layout) && layout.min_offset() == 0 {
            assert!(!offsets(&layout).contains(&right.size()));
        }
        if let Ok(left) = layout.left_inverse() {
            assert!(left.size() >= layout.cosize());
            assert_eq!(composed(&left, &layout), (0..layout.size()).collect::<Vec<_>>());
        }
        Ok(())
    });
}

#[test]
fn a_divide_composes_with_the_tile_and_its_complement() {
    for_all(2000, (any_layout(4), nested(2)), |(layout, tile)| {
        let both = pair(tile, tile.complement(layout.size()).unwrap());
        let divided = layout.logical_divide(&tile);
        assert_eq!(divided, layout.compose(&both));
        if let Ok(divided) = divided {
            assert_eq!(offsets(&divided), composed(&layout, &both));
        }
        Ok(())
    });
}

#[test]
fn a_product_places_copies_in_the_gaps() {
    for_all(2000, (nested(2), nested(2)), |(tile, pattern)| {
        let places = tile.complement(tile.size() * pattern.cosize()).unwrap();
        let Ok(product) = tile.logical_product(&pattern) else {
            assert!(places.compose(&pattern).is_err());
            return Ok(());
        };
        let starts = composed(&places, &pattern);
        let copies =
            starts.iter().flat_map(|start| offsets(&tile).into_iter().map(move |at| start + at));
        assert_eq!(offsets(&product), copies.collect::<Vec<_>>());
        assert!(is_injective(&product));
        for regrouped in [tile.blocked_product(&pattern), tile.raked_product(&pattern)] {
            assert_eq!(sorted(offsets(&regrouped.unwrap())), sorted(offsets(&product)));
        }
        Ok(())
    });
}

#[test]
fn a_tiler_acts_on_each_mode() {
    let inputs = ([nested(2), nested(2), nested(1)], [nested(1), nested(2)]);
    for_all(2000, inputs, |(modes, tiles)| {
        let (layout, tiler) = (TileLayout::tuple(&modes).unwrap(), Tiler::tuple(tiles).unwrap());
        let (Ok(a), Ok(b)) =
            (modes[0].logical_divide(&tiles[0]), modes[1].logical_divide(&tiles[1]))
        else {
            assert!(layout.zipped_divide(&tiler).is_err());
            return Ok(());
        };
        let [[a0, a1], [b0, b1]] =
            [a, b].map(|halves| [0, 1].map(|half| halves.mode(half).unwrap()));
        let logical = layout.logical_divide(&tiler).unwrap();
        let untouched = logical.mode(2).unwrap();
        assert_eq!(offsets(&untouched), offsets(&modes[2]));
        let tuple = TileLayout::tuple;
        assert_eq!(Ok(logical), tuple(&[a, b, untouched]));
        assert_eq!(
            layout.zipped_divide(&tiler),
            tuple(&[pair(a0, b0), tuple(&[a1, b1, untouched])?])
        );
        assert_eq!(layout.tiled_divide(&tiler), tuple(&[pair(a0, b0), a1, b1, untouched]));
        assert_eq!(layout.flat_divide(&tiler), tuple(&[a0, b0, a1, b1, untouched]));
        Ok(())
    });
}

#[test]
fn layouts_are_built_and_evaluated_at_compile_time() {
    const OFFSET: Result<i64, Error> =
        match TileLayout::tuple(&[layout!("4:8"), layout!("(2,4):(1,2)")]) {
            Ok(tile) => tile.at(&[3, 5]),
            Err(error) => Err(error),
        };
    assert_eq!(OFFSET, Ok(29));
}

#[test]
fn the_32_bit_query_sits_on_the_boundary() {
    assert!(layout!("2:2147483646").fits_in_32_bits());
    assert!(!layout!("2:2147483647").fits_in_32_bits());
    assert!(!layout!("2147483648:0").fits_in_32_bits());
    assert!(!layout!("2:-2147483649").fits_in_32_bits());
}

#[test]
fn results_and_refusals() {
    let expressions = [
        "composition((8,8):(8,1), 8:9)",
        "composition((4,1):(1,100), 8:1)",
        "composition((4,6):(6,1), <2>)",
        "composition(Sw<3,3,3>, (8,64):(64,1))",
        "slice(Sw<3,3,3> o 0 o (8,64):(64,1), (2,_))",
        "zipped_divide(Sw<3,3,3> o 0 o (8,64):(64,1), (4,8))",
        "zipped_product((2,5):(5,1), <3,4>)",
        "tiled_product((2,5):(5,1), <3,4>)",
        "flat_product((2,5):(5,1), <3,4>)",
        "raked_product((2,2):(2,1), (3,4):(1,3))",
        "make_layout(row_major(2,3), mode(flatten(((4,2),3):((1,4),8)), 1))",
        "right_inverse((4,4):(1,2))",
        "left_inverse((3,2,2):(1,3,16))",
        "composition((4,4):(1,10), 6:1)",
        "composition((4,4):(1,10), (2,(1,3)):(2,(0,1)))",
        "composition(8:1, 4:-1)",
        "logical_divide((8,(5,2)):(1,(8,100)), <2,4>)",
        "logical_divide((8,8):(1,8), <2,2,2>)",
        "complement((2,2):(1,3), 12)",
        "complement((4,4):(1,2), 16)",
        "complement(4:1, 0)",
        "left_inverse((4,2):(1,0))",
        "eval((4,8):(8,1), (4,0))",
        "eval((4,8):(8,1), (1,2,3))",
        "eval((4,8):(8,1), (1,_))",
        "size((4294967296,4294967296):(0,0))",
        "composition(4:4611686018427387, 2:4096)",
        "logical_product(Sw<1,0,1> o 4:1, 2)",
    ];
    let line = |expression| match evaluate(expression) {
        Ok(value) => format!("{expression}\n    {value}\n"),
        Err(error) => format!("{expression}\n    error: {error}\n"),
    };
    insta::assert_snapshot!(expressions.map(line).concat());
}
