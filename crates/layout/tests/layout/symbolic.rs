use core_types::Expr;
use layout::{Swizzle, SwizzledLayout, fragment::nvidia};
use proptest::prelude::*;

use crate::support::{any_layout, for_all, offset};

#[test]
fn an_index_expression_gives_the_offset() {
    let inputs = (any_layout(4), (0..4i64, 0..3i64, 0..3i64), any::<bool>(), 0..9i64, 0..4096i64);
    for_all(300, inputs, |(layout, (bits, low, gap), up, base, pick)| {
        let (index, distance) = (pick % layout.size(), bits + gap);
        let swizzle = Swizzle::new(bits, low, if up { -distance } else { distance })?;
        let (from, to) = if up { (low, low + distance) } else { (low + distance, low) };
        let plain = base + offset(&layout, index);
        let expected =
            (0..bits).fold(plain, |sum, bit| sum ^ (plain >> (from + bit) & 1) << (to + bit));

        let swizzled = SwizzledLayout { swizzle, base, layout };
        assert_eq!(swizzled.offset(index), Ok(expected));
        assert_eq!(swizzled.index_expr(&[Expr::symbol("i")])?.eval(|_| Some(index)), Ok(expected));
        let coord: Vec<Expr> = layout
            .modes()
            .scan(Expr::symbol("i"), |rest, mode| {
                Some(std::mem::replace(rest, rest.clone() / mode.size()) % mode.size())
            })
            .collect();
        assert_eq!(swizzled.index_expr(&coord)?.eval(|_| Some(index)), Ok(expected));
        Ok(())
    });
}

#[test]
fn symbolic_positions_match_numeric_ones() {
    for fragment in [nvidia::wgmma_accumulator(24), nvidia::wgmma_a(8), nvidia::ldmatrix_trans(4)] {
        let fragment = fragment.unwrap();
        for value in 0..fragment.values() {
            let position = fragment.position_expr(Expr::symbol("thread"), value);
            for thread in 0..fragment.threads() {
                let found = position.each_ref().map(|axis| axis.eval(|_| Some(thread)).unwrap());
                assert_eq!(Ok(found), fragment.position(thread, value));
            }
        }
    }
}

#[test]
fn hardware_swizzles_xor_the_line_number_into_the_chunk() {
    for (span, chunks) in [(16, 1), (32, 2), (64, 4), (128, 8)] {
        let swizzle = Swizzle::spanning(span).unwrap();
        let of_halves = swizzle.for_elements(2).unwrap();
        for byte in (0..4096).step_by(2) {
            assert_eq!(swizzle.apply(byte), byte ^ (byte / 128 % chunks * 16));
            assert_eq!(2 * of_halves.apply(byte / 2), swizzle.apply(byte));
        }
    }
    assert!(Swizzle::spanning(256).is_err() && Swizzle::BYTES_128.for_elements(32).is_err());
}
