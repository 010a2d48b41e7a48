use std::collections::BTreeSet;

use layout::{LinearLayout, Swizzle, SwizzledLayout, TileLayout};
use proptest::{collection::vec, prelude::*};

use crate::support::for_all;

/// Two inputs and two outputs, each of 2 and then 3 bits.
fn linear(
    inputs: [&'static str; 2],
    outputs: [&'static str; 2],
) -> impl Strategy<Value = LinearLayout> {
    vec([0..4i64, 0..8i64], 5).prop_map(move |bases| {
        let empty = LinearLayout::with_outputs(&[(outputs[0], 4), (outputs[1], 8)]).unwrap();
        empty.input(inputs[0], &bases[..2]).unwrap().input(inputs[1], &bases[2..]).unwrap()
    })
}

fn points() -> impl Iterator<Item = Vec<i64>> {
    (0..32).map(|index| vec![index % 4, index / 4])
}

fn apply(layout: &LinearLayout, point: &[i64]) -> Vec<i64> {
    layout.apply(point).unwrap().collect()
}

fn image(layout: &LinearLayout) -> BTreeSet<Vec<i64>> {
    points().map(|point| apply(layout, &point)).collect()
}

#[test]
fn outputs_xor() {
    let inputs = (linear(["a", "b"], ["x", "y"]), [0..4i64, 0..8i64]);
    for_all(500, inputs, |(layout, point)| {
        let bases = ["a", "b"].into_iter().zip(point).flat_map(|(name, value)| {
            layout.bases(name).enumerate().filter(move |(bit, _)| value >> bit & 1 == 1)
        });
        let sum =
            bases.fold(vec![0, 0], |sum, (_, basis)| basis.zip(sum).map(|(a, b)| a ^ b).collect());
        assert_eq!(apply(&layout, &point), sum);
        Ok(())
    });
}

#[test]
fn composing_applies_one_after_the_other() {
    let inputs = (linear(["a", "b"], ["x", "y"]), linear(["x", "y"], ["p", "q"]));
    for_all(500, inputs, |(first, second)| {
        let both = first.compose(&second)?;
        assert!(
            points().all(|point| apply(&both, &point) == apply(&second, &apply(&first, &point)))
        );
        assert!(second.compose(&first).is_err());
        Ok(())
    });
}

#[test]
fn rank_and_inverse_follow_the_image() {
    for_all(500, linear(["a", "b"], ["x", "y"]), |layout| {
        let reached = image(&layout).len();
        assert_eq!(1 << layout.rank(), reached);
        assert_eq!(
            [layout.is_injective(), layout.is_surjective(), layout.invert().is_ok()],
            [reached == 32; 3]
        );
        if let Ok(inverse) = layout.invert() {
            assert!(points().all(|point| apply(&inverse, &apply(&layout, &point)) == point));
        }
        Ok(())
    });
}

#[test]
fn converting_finds_the_lowest_holder() {
    let inputs = (linear(["a", "b"], ["x", "y"]), linear(["p", "q"], ["x", "y"]));
    for_all(500, inputs, |(from, to)| {
        let conversion = from.invert_and_compose(&to);
        assert_eq!(conversion.is_ok(), image(&from).is_subset(&image(&to)));
        for (conversion, point) in
            conversion.iter().flat_map(|found| points().map(move |point| (found, point)))
        {
            let holder = points().find(|holder| apply(&to, holder) == apply(&from, &point));
            assert_eq!(Some(apply(conversion, &point)), holder);
        }
        Ok(())
    });
}

#[test]
fn a_product_stacks_shared_dimensions() {
    let inputs = (
        linear(["a", "b"], ["x", "y"]),
        linear(["c", "b"], ["y", "z"]),
        [0..4i64, 0..4i64, 0..64i64],
    );
    for_all(500, inputs, |(low, high, at)| {
        let (ours, theirs) = (apply(&low, &[at[0], at[2] % 8]), apply(&high, &[at[1], at[2] / 8]));
        assert_eq!(apply(&low.product(&high)?, &at), [ours[0], ours[1] + 8 * theirs[0], theirs[1]]);
        Ok(())
    });
}

#[test]
fn a_hierarchical_form_exists_unless_moving_bits_cancel() {
    for_all(500, linear(["a", "b"], ["x", "y"]), |layout| {
        let moving =
            ["a", "b"].into_iter().flat_map(|name| layout.bases(name)).flat_map(Iterator::max);
        let independent = moving.filter(|&largest| largest > 0).count() == layout.rank() as usize;
        assert_eq!(layout.to_layout().is_ok(), independent);
        if let Ok(tile) = layout.to_layout() {
            let index = |output: Vec<i64>| output[0] + 4 * output[1];
            assert!(points().all(|point| tile.at(&point) == Ok(index(apply(&layout, &point)))));
        }
        Ok(())
    });
}

#[test]
fn a_linear_form_exists_if_offsets_xor() {
    let inputs = ([0..12i64, 0..40i64], (0..3i64, 2..4i64));
    for_all(500, inputs, |(strides, (bits, shift))| {
        let tile = TileLayout::strided(&[4, 8], &strides)?.swizzled(Swizzle::new(bits, 1, shift)?);
        let at = |index: i64| tile.offset(index).unwrap();
        let xors = (0..32).all(|a| (0..32).all(|b| at(a ^ b) == at(a) ^ at(b)));
        let linear = LinearLayout::from_layout(&tile, &["a", "b"], "offset");
        assert_eq!(linear.is_ok(), xors);
        if let Ok(linear) = linear {
            assert!(points().all(|point| Ok(apply(&linear, &point)[0]) == tile.at(&point)));
        }
        Ok(())
    });
}

#[test]
fn usual_swizzles_come_back_as_they_were() {
    for text in
        ["Sw<3,3,3> o 0 o (8,64):(64,1)", "Sw<2,0,-3> o 0 o (8,4):(1,8)", "(2,(2,4)):(3,(0,4))"]
    {
        let tile: SwizzledLayout = text.parse().unwrap();
        assert_eq!(
            LinearLayout::from_layout(&tile, &["row", "col"], "offset").unwrap().to_layout(),
            Ok(tile)
        );
    }
}

#[test]
fn bad_dimensions_are_refused() {
    let lanes = LinearLayout::identity(32, "lane", "x").unwrap();
    assert!(lanes.apply(&[32]).is_err() && lanes.apply(&[1, 1]).is_err());
    assert!(lanes.clone().input("lane", &[[1]]).is_err());
    assert!(lanes.clone().input("warp", &[[32]]).is_err());
    assert!(lanes.clone().input("warp", &[[0]; 58]).is_err());
    assert!(lanes.compose(&LinearLayout::identity(16, "x", "y").unwrap()).is_err());
    assert!(LinearLayout::identity(24, "lane", "x").is_err());
    assert!(LinearLayout::identity(2, &"n".repeat(25), "x").is_err());
}
