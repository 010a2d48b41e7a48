//! Tensor copies: where each byte lands, what lies outside the tensor, and how tf32 is rounded.

use kgraph::{
    Builder, DataType, Feature, Op, Place, Target, Type,
    op::{Fence, MemoryScope, Queue, Swizzle, Tile},
    signature::TensorMap,
};

use crate::{
    case::{Case, agree, noise},
    expressions::near_ties,
    operations::{buffers, drain, sync_cluster},
};

#[test]
#[ignore = "needs a GPU"]
fn agree_with_the_simulator() {
    agree(cases);
}

/// A dense tensor, and one tile of it.
#[derive(Debug)]
struct Cut {
    element: DataType,
    swizzle: Swizzle,
    sizes: Vec<u32>,
    tile: Vec<u32>,
    origin: Vec<i32>,
}

pub(crate) fn cases(target: Target) -> Vec<Case> {
    if !target.has(Feature::TensorCopy) {
        return Vec::new();
    }
    let mut cases = Vec::new();
    let swizzles = [Swizzle::None, Swizzle::B32, Swizzle::B64, Swizzle::B128];
    let elements = [DataType::E4m3, DataType::Bf16, DataType::F32, DataType::Tf32];
    for (index, swizzle) in swizzles.into_iter().enumerate() {
        for (turn, element) in elements.into_iter().enumerate() {
            let (rank, piece) = ((index + turn) % 5 + 1, 16 / element.bytes());
            let line = swizzle.width() / element.bytes();
            let cut = |origin: [i32; 5]| Cut {
                element,
                swizzle,
                sizes: [line + piece, 13, 3, 2, 3][..rank].into(),
                tile: [line, 16, 2, 2, 2][..rank].into(),
                origin: origin[..rank].into(),
            };
            let (early, late) =
                (cut([-(piece as i32), -2, 0, -1, 1]), cut([piece as i32, 1, 2, 0, 1]));
            let data = noise(early.bytes(&early.sizes));
            cases.extend([load(target, &early, &data, 1), load(target, &late, &data, 2)]);
            cases.push(store(target, &late, &noise(late.bytes(&late.tile))));
        }
    }
    let mut floats = near_ties(DataType::Tf32);
    floats.extend(
        [0, 1, 0x7f80_0000, 0x7f80_0001, 0x7fc0_0000].iter().flat_map(|x| [*x, x | 1 << 31]),
    );
    floats.resize(128 * 64, !0);
    let (element, swizzle, all) = (DataType::Tf32, Swizzle::None, vec![128, 64]);
    let ties = Cut { element, swizzle, sizes: all.clone(), tile: all, origin: vec![0; 2] };
    let floats = bytemuck::cast_slice(&floats);
    cases.extend([load(target, &ties, floats, 1), store(target, &ties, floats)]);
    cases
}

impl Cut {
    fn bytes(&self, sizes: &[u32]) -> u32 {
        self.element.bytes() * sizes.iter().product::<u32>()
    }

    fn tile(&self, buffer: Place<'_>) -> Tile {
        let k = buffer.builder();
        let strides = (1..self.sizes.len()).map(|axis| self.bytes(&self.sizes[..axis]));
        let map = TensorMap {
            buffer: buffer.buffer(),
            element: self.element,
            sizes: self.sizes.iter().map(|&size| k.value(size).id()).collect(),
            strides: strides.map(|stride| k.value(stride).id()).collect(),
            tile: self.tile.clone(),
            swizzle: self.swizzle,
            evict_first: Some(k.value(true).id()),
        };
        let map = k.edit(|graph| graph.signature.tensor_maps.push(map));
        Tile { map, origin: self.origin.iter().map(|&at| k.value(at).id()).collect() }
    }
}

/// The first workgroup loads the tile for all `ranks`, and each writes out its shared bytes.
fn load(target: Target, cut: &Cut, data: &[u8], ranks: u32) -> Case {
    let k = &Builder::clustered(&format!("load for {ranks} of {cut:?}"), target, 32, ranks);
    k.set_workgroups(ranks);
    let ([out, input], bytes) = (buffers(k), cut.bytes(&cut.tile));
    let (staging, barrier) = (k.shared("staging", bytes, 1024), k.shared("full", 8, 8).address());
    let from = cut.tile(input);
    let scope = if ranks > 1 { MemoryScope::Cluster } else { MemoryScope::Workgroup };
    k.when(k.elected(), || {
        k.push(Op::PrefetchMap(from.map));
        k.push(Op::PrefetchTile(from.clone()));
        k.push(Op::PhaseInit { barrier, arrivals: 1 });
        k.push(Op::PhaseArrive { barrier, expect_bytes: Some(k.value(bytes).id()), scope });
    });
    sync_cluster(k, true);
    k.when(k.elected() & k.rank().equals(0), || {
        let multicast = (ranks > 1).then(|| k.value((1 << ranks) - 1).id());
        k.push(Op::TensorLoad { to: staging.address(), from, barrier, multicast });
    });
    k.push(Op::PhaseWait { barrier, parity: k.value(0).id(), scope });
    copy(out + k.rank() * bytes, staging, bytes);
    sync_cluster(k, false);
    Case::new(k, ranks * bytes, &[data])
}

fn store(target: Target, cut: &Cut, data: &[u8]) -> Case {
    let k = &Builder::new(&format!("store of {cut:?}"), target, 32);
    let ([out, input], bytes) = (buffers(k), cut.bytes(&cut.tile));
    let staging = k.shared("staging", bytes, 1024);
    copy(staging, input, bytes);
    k.push(Op::Fence(Fence::AsyncProxy));
    k.barrier();
    k.when(k.elected(), || {
        k.push(Op::TensorStore { to: cut.tile(out), from: staging.address() });
        drain(k, Queue::TensorStore);
    });
    Case::new(k, cut.bytes(&cut.sizes), &[data])
}

/// All the workgroup's threads copy, 16 bytes at a time.
pub(crate) fn copy<'b>(to: Place<'b>, from: Place<'b>, bytes: u32) {
    let k = to.builder();
    k.for_range(k.thread() * 16, bytes, k.edit(|graph| graph.signature.threads) * 16, |at| {
        (to + at).store_if(true, &k.values((from + at).load_if(true, Type::I32, 16)), 16);
    });
}

#[test]
fn the_simulator_loads_tf32_as_an_h100_did() {
    let given = [0x3f80_1000_u32, 0x3f80_3000, 0x7f7f_f000, 0xff80_0001];
    let loaded = [0x3f80_0000_u32, 0x3f80_4000, 0x7f80_0000, 0x7fff_e000];
    let (element, swizzle) = (DataType::Tf32, Swizzle::None);
    let cut = Cut { element, swizzle, sizes: vec![4], tile: vec![4], origin: vec![0] };
    let case = load(Target::SM_90A, &cut, bytemuck::cast_slice(&given), 1);
    assert_eq!(case.simulate().unwrap(), bytemuck::cast_slice::<u32, u8>(&loaded));
}
