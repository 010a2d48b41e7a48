//! The simulator faults on an access that leaves a tensor's axis, even inside its buffer.

use kgraph::signature::Usage;
use ktile::{
    Alignment, DataType::F32, Distribution, Global, Kernel, Lifetime, SharedLayout, StoreMethod,
    Target, Type, View, sim,
};

/// The fault of some accesses to 2 x 5 x 31 elements, which have memory all round each row.
fn fault(access: impl for<'k> Fn(&'k Kernel, Global<'k, 3>)) -> Option<String> {
    let k = Kernel::new("bounds", Target::SM_80, 1);
    let whole = k.tensor("x", F32, [4, 8, 32].map(|size| k.value(size)), Usage::InPlace, true);
    let x = Global {
        place: whole.place + whole.strides[0],
        shape: [2, 5, 31].map(|size| k.value(size)),
        alignment: Alignment { rows: true, vector: 1 },
        ..whole
    };
    access(&k, x);
    let memories = &mut [sim::Global::Writable(&mut [0; 4096])];
    let result = k.finish().unwrap().simulate(&[View::dense([4, 8, 32])], &[], memories);
    result.err().map(|fault| fault.to_string())
}

#[test]
fn column_31_of_31_faults() {
    let load = |at: [i32; 3]| fault(|k, x| _ = x.element(at.map(|at| k.value(at))).load(Type::F32));
    assert_eq!(load([1, 4, 30]), None);
    for (axis, at) in [[2, 0, 0], [0, 5, 0], [0, 0, 31]].into_iter().enumerate() {
        assert!(load(at).unwrap().contains(&format!("outside axis {axis}")), "{at:?}");
    }
    // A false promise of pairs takes a masked load there too.
    let pairs = fault(|k, x| {
        let x = Global { alignment: Alignment { rows: true, vector: 2 }, ..x };
        Distribution::rows(k, [1, 64], 2).load(&x.at([k.value(0); 3]));
    });
    assert!(pairs.unwrap().contains("pass the end of its tensor's contiguous axis"));
}

#[test]
fn every_access_of_a_tile_faults_where_no_mask_covers_it() {
    type Access = for<'k> fn(&'k Kernel, Global<'k, 3>, [ktile::Value<'k>; 3]);
    let accesses: [Access; 6] = [
        |k, x, at| _ = Distribution::rows(k, [8, 64], 2).load(&x.at(at)),
        |k, x, at| {
            let spread = Distribution::rows(k, [8, 64], 2);
            (spread.row_indices() + spread.column_indices()).store(&x.at(at));
        },
        |k, x, at| _ = x.at(at).load_one([k.value(0); 2], true),
        |_, x, at| _ = x.at(at).load_vector(),
        |k, x, at| {
            k.shared_tile("tile", SharedLayout::new(F32, 8, 64)).copy(&x.at(at));
            k.finish_copies();
        },
        |k, x, at| {
            let staging = k.staging_for(StoreMethod::Shifted, 256, Lifetime::Kernel);
            staging.store(&Distribution::accumulator(k, [16, 64]).row_indices(), &x.at(at));
        },
    ];
    for (index, access) in accesses.into_iter().enumerate() {
        let at = |at: [i32; 3]| fault(|k, x| access(k, x, at.map(|at| k.value(at))));
        assert_eq!(at([1, 3, 28]), None, "{index}");
        for (axis, origin) in [[2, 0, 0], [0, -1, 0], [0, 0, -4]].into_iter().enumerate() {
            assert!(at(origin).unwrap().contains(&format!("outside axis {axis}")), "{index}");
        }
    }
}
