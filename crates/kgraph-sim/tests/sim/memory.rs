//! Bounds, alignment, and what memory holds.

use kgraph::{Op, Type, signature::Usage};
use kgraph_sim::{FaultKind::*, Global, Options, simulate};

use crate::{BYTES, kernel, kernels::copy, needs, output, passes};

#[test]
fn a_copy_of_any_width_moves_every_byte() {
    for bytes in [1, 2, 4, 8, 16] {
        let from: Vec<u8> = (0..1000 * bytes).map(|at| (at % 251) as u8).collect();
        let mut to = vec![0; from.len() + 5];
        let globals = &mut [Global::ReadOnly(&from), Global::Writable(&mut to)];
        let report = simulate(&copy(1000, bytes), &[], globals, &Options::default()).unwrap();
        assert!(from == to[..from.len()]);
        assert_eq!(
            report.written.iter().map(|set| set.bytes()).collect::<Vec<_>>(),
            [0, from.len()]
        );
    }
}

#[test]
fn an_access_stays_inside_its_own_buffer() {
    for offset in [-4, BYTES as i64, 1 << 32, i64::MAX - 3] {
        needs(&[OutOfBounds], 1, 1, |b, right| {
            let input = b.global("in", Usage::Input, 4);
            (input + b.keep("at", offset)).load_if(b.lane().equals(9) & !right, Type::I32, 4);
        });
    }
    let fault = needs(&[OutOfBounds], 1, 1, |b, right| {
        let first = b.shared("first", if right { 128 } else { 126 }, 4);
        b.shared("second", 128, 4);
        (first + b.lane() * 4).store(1);
    });
    assert_eq!(&*fault.cause, "4 bytes at offset 124 of `first`, which has 126");
}

#[test]
fn an_access_is_aligned_only_as_far_as_its_buffer() {
    needs(&[Misaligned], 1, 1, |b, right| {
        b.global("in", Usage::Input, if right { 16 } else { 8 }).load_if(true, Type::I32, 16);
    });
    needs(&[Misaligned], 1, 1, |b, right| {
        b.shared("padding", if right { 4 } else { 2 }, 2);
        (b.shared("data", 128, 2) + b.lane() * 4).store(1);
    });
}

#[test]
fn every_byte_that_is_read_was_written() {
    for usage in [None, Some(Usage::Output), Some(Usage::Scratch)] {
        needs(&[Uninitialised], 1, 1, |b, right| {
            let place = usage.map_or_else(|| b.shared("data", 128, 4), |u| b.global("data", u, 4));
            let mine = place + b.lane() * 4;
            mine.store_if(true, &[b.lane()], 2);
            (mine + 2).store_if(true, &[b.lane()], 1);
            (mine + 3).store_if(b.lane().differs(20) | right, &[b.lane()], 1);
            mine.load(Type::I32);
        });
    }
}

#[test]
fn an_input_is_never_written() {
    let fault = needs(&[Malformed], 1, 1, |b, right| {
        (b.global("data", if right { Usage::Output } else { Usage::Input }, 4) + b.lane() * 4)
            .store(1);
    });
    assert!(fault.cause.contains("is an input"), "{fault}");
}

#[test]
fn a_guarded_load_gives_zeros_and_a_narrow_one_is_zero_extended() {
    let words = passes(&kernel(1, 1, |b| {
        let mine = output(b) + b.lane() * 4;
        mine.store(-1);
        mine.store(mine.load_if(b.lane().lt(2), Type::I32, 2).first);
    }));
    assert_eq!(words[..3], [0xffff, 0xffff, 0]);
}

#[test]
fn matrices_move_between_rows_and_fragments() {
    // Element `c` of the `r`th of 32 rows is `8r + c`.
    for [load, store] in [[false, false], [true, false], [false, true], [true, true]] {
        let words = passes(&kernel(1, 1, |b| {
            let (out, lane) = (output(b), b.lane());
            let [from, to] = ["from", "to"].map(|name| b.shared(name, 512, 16) + lane * 16);
            let pairs = [0, 2, 4, 6].map(|c| (lane * 8 + c) | (lane * 8 + c + 1) << 16);
            from.store_if(true, &pairs, 16);
            b.push(Op::WaveBarrier);
            let dest = b.vars("fragment", Type::I32, 4);
            b.push(Op::LoadMatrix { dest, from: from.address(), transpose: load });
            let values: Vec<_> = dest.iter().map(|var| b.value(var)).collect();
            (out + lane * 16).store_if(true, &values, 16);
            let values = values.iter().map(|value| value.id()).collect();
            b.push(Op::StoreMatrix { to: to.address(), values, transpose: store });
            b.push(Op::WaveBarrier);
            let row: Vec<_> = to.load_if(true, Type::I32, 16).iter().map(|v| b.value(v)).collect();
            (out + 512 + lane * 16).store_if(true, &row, 16);
        }));
        let pair = |transposed, matrix: i32, row: i32, column: i32| {
            let element = |c| 64 * matrix + if transposed { 8 * c + row } else { 8 * row + c };
            element(column) | element(column + 1) << 16
        };
        for (lane, i) in (0..32).flat_map(|lane| (0..4).map(move |i| (lane, i))) {
            let at = (4 * lane + i) as usize;
            assert_eq!(words[at], pair(load, i, lane / 4, lane % 4 * 2));
            assert_eq!(words[128 + at], pair(load != store, lane / 8, lane % 8, 2 * i));
        }
    }
}

#[test]
fn offsets_pass_four_gibibytes_on_untouched_pages() {
    const FAR: usize = 5 << 30;
    let graph = kernel(1, 1, |b| (output(b) + FAR as i64 + b.lane() * 4).store(b.lane()));
    let mut memory = vec![0; FAR + 128];
    let report = simulate(&graph, &[], &mut [Global::Writable(&mut memory)], &Options::default());
    let written = &report.unwrap().written[0];
    assert!(written.contains(FAR..FAR + 128) && !written.contains(FAR - 1..FAR + 1));
    assert!(written.overlaps(0..FAR + 1) && !written.overlaps(0..FAR));
    assert_eq!(memory[FAR + 124], 31);
}
