//! A grouped product in two launches: one makes the table of tiles, and one takes them.

use kgraph::signature::Usage;
use ktile::{
    DataType::*, Distribution, Error, Groups, Kernel, Program, SharedLayout, Target, TileTable,
    View, sim::Global,
};

use crate::{encode, product, values};

const TILE: [u32; 2] = [64, 64];

fn table() -> Result<Program, Error> {
    let k = Kernel::new("table", Target::SM_90A, 2);
    let ends = k.tensor("ends", I32, [k.size("groups")], Usage::Input, false);
    let extent = ["m", "n"].map(|name| k.param(name, ktile::Type::I32, 1..=1 << 16));
    let table = TileTable(k.global("table", Usage::Output, 16));
    Groups { ends, extent, tile: TILE, unit: 8 }.write_tiles(
        table,
        k.value(2),
        [k.wave(), k.value(2)],
    );
    k.finish()
}

/// If `is_swapped`, the groups' rows are the columns of the sums.
fn gemm(is_swapped: bool) -> Result<Program, Error> {
    let k = Kernel::specialized("grouped", Target::SM_90A, 1);
    let [groups, m, n, depth] = ["groups", "m", "n", "k"].map(|name| k.size(name));
    let (a, b) = (k.input("a", Bf16, [m, depth]), k.input("b", Bf16, [groups, n, depth]));
    let (d, table) = (k.output("d", Bf16, [m, n]), TileTable(k.global("table", Usage::Input, 16)));
    let stage = TILE.map(|rows| SharedLayout::new(Bf16, rows, 64));
    let (pipeline, staging) = (k.pipeline("operands", 3, stage), k.staging());
    let schedule = k.grouped(table, k.value(1), k.workers());
    let producer = || {
        let writer = pipeline.writer();
        schedule.for_each_work(|work| {
            let tile = table.locate(work);
            let [row, column] = tile.origin;
            k.for_range(0, depth, 64, |at| {
                writer.load([a.at([row, at]), b.at([tile.group, column, at])])
            });
        });
    };
    let consumer = || {
        let (reader, sums) =
            (pipeline.reader(), Distribution::accumulator(&k, TILE).registers("sums"));
        schedule.for_each_work(|work| {
            let tile = table.locate(work);
            sums.set(0.0);
            k.for_range(0, depth, 64, |_| {
                let [a, b] = reader.wait();
                if is_swapped {
                    sums.mma(b, a.t(), true)
                } else {
                    sums.mma(a, b.t(), true)
                }
                k.wait_products(0);
                reader.release();
            });
            let to = d.at(tile.origin).clipped(0, tile.end_row);
            staging.store(&sums, &if is_swapped { to.t() } else { to });
        });
    };
    k.specialize(producer, consumer);
    k.finish()
}

#[test]
fn any_ends_give_each_row_its_own_group_and_leave_the_rest() {
    let [m, n, k] = [270, 72, 16];
    let many: Vec<_> = (0..300).map(|group| group / 50 * 40).collect();
    let (table, gemms) = (table().unwrap(), [false, true].map(|it| gemm(it).unwrap()));
    for ends in [&[3, 3, 200, 261][..], &[-5, 70, 20, i32::MAX, i32::MIN], &[0], &many] {
        let groups = ends.len() as u64;
        let (a, b) = (values(m * k, 1), values(groups * n * k, 2));
        let (mut expected, mut start) = (Vec::new(), 0);
        for (&end, b) in ends.iter().zip(b.chunks((n * k) as usize)) {
            let end = (end.clamp(0, m as i32) as usize).max(start);
            let size = [end - start, n as usize, k as usize];
            expected.extend(product(&a[start * k as usize..], b, size, [false; 2]));
            start = end;
        }
        expected.resize((m * n) as usize, 0.0);

        let mut tiles =
            vec![0; TileTable::bytes(Groups::most_tiles(groups, [m, n], TILE)) as usize];
        let ends: Vec<_> = ends.iter().flat_map(|end| end.to_le_bytes()).collect();
        let memories = &mut [Global::ReadOnly(&ends), Global::Writable(&mut tiles)];
        let extent = [m, n].map(|size| ktile::Scalar::I32(size as i32));
        table.simulate(&[View::dense([groups])], &extent, memories).unwrap();
        for gemm in &gemms {
            let ([a, b], mut d) =
                ([&a, &b].map(|it| encode(Bf16, it)), vec![0; expected.len() * 2]);
            let views = [View::dense([m, k]), View::dense([groups, n, k]), View::dense([m, n])];
            let [a, b, tiles] = [&a, &b, &tiles].map(|bytes| Global::ReadOnly(bytes));
            gemm.simulate(&views, &[], &mut [a, b, Global::Writable(&mut d), tiles]).unwrap();
            assert!(d == encode(Bf16, &expected), "{groups} groups");
        }
    }
}
