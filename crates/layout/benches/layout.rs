//! One pass of each benchmark is one operation, on tiles of the kind that GEMM kernels use.

use std::hint::black_box;

use criterion::Criterion;
use layout::{
    Arch, Coord, LinearLayout, SwizzledLayout, Tiler,
    banks::{Access, Scope, SharedTile},
    evaluate, layout,
};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    algebra(&mut criterion);
    linear(&mut criterion);
    banks(&mut criterion);
    criterion.final_summary();
}

fn bench<I, O>(criterion: &mut Criterion, name: &str, input: I, operation: impl Fn(&I) -> O) {
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            black_box(&operation(black_box(&input)));
        });
    });
}

fn algebra(criterion: &mut Criterion) {
    let (tile, threads) =
        (layout!("((8,16),(8,8)):((64,512),(1,8))"), layout!("((4,8),2):((256,1),128)"));
    let (tiler, coord): (Tiler, Coord) =
        ("<32,16>".parse().unwrap(), "((3,5),17)".parse().unwrap());
    bench(criterion, "eval", (tile, coord), |(tile, coord)| tile.eval(coord));
    bench(criterion, "coalesce", tile, |tile| tile.coalesce());
    bench(criterion, "composition", (tile, threads), |(tile, threads)| tile.compose(threads));
    bench(criterion, "complement", threads, |threads| threads.complement(8192));
    bench(criterion, "logical_divide", (tile, tiler), |(tile, tiler)| tile.logical_divide(tiler));
    bench(criterion, "zipped_divide", (tile, tiler), |(tile, tiler)| tile.zipped_divide(tiler));
    bench(criterion, "logical_product", (threads, tile), |(threads, tile)| {
        threads.logical_product(tile)
    });
    bench(criterion, "right_inverse", tile, |tile| tile.right_inverse());
    bench(criterion, "left_inverse", tile, |tile| tile.left_inverse());
    bench(criterion, "evaluate", format!("composition({tile}, {threads})"), |text| evaluate(text));
}

fn linear(criterion: &mut Criterion) {
    let tile: SwizzledLayout = "Sw<3,3,3> o (64,64):(64,1)".parse().unwrap();
    let tile = LinearLayout::from_layout(&tile, &["row", "col"], "offset").unwrap();
    bench(criterion, "linear/compose", (&tile, tile.invert().unwrap()), |(a, b)| a.compose(b));
    bench(criterion, "linear/invert", &tile, |tile| tile.invert());
}

fn banks(criterion: &mut Criterion) {
    let tile = SharedTile::new(layout!("(64,64):(64,1)").into(), 2, Arch::Sm(90)).unwrap();
    let accesses: [Access; 3] =
        ["st.b128 (8,4):(512,1)", "ldmatrix.x4 (16,2):(1,512)", "ldmatrix.x1 8:8"]
            .map(|text| text.parse().unwrap());
    bench(criterion, "banks/cost", accesses[1], |access| tile.cost(access));
    bench(criterion, "banks/search", accesses, |accesses| tile.best_swizzle(accesses, Scope::Tile));
}
