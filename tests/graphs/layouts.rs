//! Offsets that `layout` computes in a kernel's own values, against those that it computes in numbers.

use kgraph::{Builder, Target, signature::Usage};
use layout::{Swizzle, layout};

#[test]
fn each_thread_finds_its_swizzled_offset() {
    let (tile, swizzle) =
        (layout!("((4,3,8),(2,2)):((2,512,64),(1,8))"), Swizzle::spanning(128).unwrap());
    let b = Builder::new("offsets", Target::SM_80, 96);
    b.global("unused", Usage::Input, 4);
    let offset = tile.index_expr(&[b.thread(), b.value(3)]).unwrap();
    (b.global("y", Usage::Output, 4) + b.thread() * 4).store(swizzle.apply_expr(offset));

    let expected = (0..96).map(|thread| swizzle.apply(tile.at(&[thread, 3]).unwrap()) as u32);
    assert_eq!(crate::run(&b.finish(), &[], &[], 96), expected.collect::<Vec<_>>());
}
