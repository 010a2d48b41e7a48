//! Writes out the values of a quantised operand that no main loop takes, K-major in scratch memory.

use kgraph::{Feature, Op, Type, expr::Unary};
use ktile::{Alignment, Distribution, Global, Value, Workgroup};

use super::{
    Argument, Declarations, DecodeSpec, EncodingSpec, Slot,
    prepack::{awq_nibble, nibble},
};
use crate::{DataType, Format, command::VECTOR_BYTES, expression::NIBBLES};

const WAVES: u32 = 8;
/// The values along k that each thread writes at a time.
const RUN: u32 = 8;

pub(super) const WORKGROUP: Workgroup = Workgroup { occupancy: 2, ..Workgroup::new(WAVES) };

pub(super) fn lower<'k>(declared: &Declarations<'k>, spec: &DecodeSpec) {
    let (k, to, encoding) = (declared.k, Slot::Packed(0), &spec.encoding);
    let [rows, length, matrices] = [0, 1, 2].map(|axis| declared.size(to, axis));
    let tile = Distribution::rows(k, [WAVES, k.target().lanes * RUN], RUN);
    let [down, across] = [rows.div_ceil(WAVES), length.div_ceil(tile.shape()[1])];
    k.set_workgroups(down * across * matrices);
    let matrix = k.workgroup() / down / across;
    let origin = [k.workgroup() % down * WAVES, k.workgroup() / down % across * tile.shape()[1]];
    if k.target().has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.push(Op::AwaitLaunches);
    }

    // Neighbours in a run that share an element load it once.
    let (row, first) = (origin[0] + k.wave(), origin[1] + k.lane() * RUN);
    let loader = |slot, element, units: [u32; 2], groups: Option<Vec<Value<'k>>>| {
        let (tensor, zero) = (declared.strided(slot, element), k.value(0));
        let (tile, mut loaded) = (tensor.at([matrix, zero, zero]), Vec::<Value<'k>>::new());
        for step in 0..RUN {
            let mut at = [block_of(row, units[0]), block_of(first + step, units[1])];
            if let Some(groups) = &groups {
                let last = tensor.shape[1 + encoding.group_axis()] - 1;
                at[encoding.group_axis()] = groups[step as usize].min(last).max(0);
            }
            let is_shared = groups.is_none() && (units[1] == 0 || step % units[1] != 0);
            let known = loaded.last().copied().filter(|_| is_shared);
            loaded.push(known.unwrap_or_else(|| tile.load_one(at, true)));
        }
        loaded
    };
    let along_groups = |own: u32, other: u32| match encoding.group_axis() {
        0 => [own, other],
        _ => [other, own],
    };
    let codes = loader(Slot::Operand(0, 0), spec.codes, encoding.packing, None);
    let groups = encoding
        .has_group_index
        .then(|| loader(Slot::GroupIndex(0, 0), DataType::I32, along_groups(1, 0), None));
    let scales =
        encoding.scales.map(|it| loader(Slot::Scales(0, 0), it, encoding.block, groups.clone()));
    let zeros = matches!(encoding.format, Format::Gptq | Format::Awq).then(|| {
        let units = along_groups(encoding.block[encoding.group_axis()], NIBBLES as u32);
        loader(Slot::Zeros(0, 0), DataType::I32, units, groups.clone())
    });

    let mut steps = 0..RUN;
    let values = tile.column_indices().map(|_| {
        let step = steps.next().unwrap_or(0);
        let [scale, zeros] = [&scales, &zeros].map(|it| it.as_ref().map(|it| it[step as usize]));
        value(encoding, [row, first + step], codes[step as usize], scale, zeros)
    });
    let vector = VECTOR_BYTES as u32 / spec.values.bytes();
    let copy = Global {
        k,
        place: declared.buffer(to),
        element: spec.values,
        // Rows have room for whole vectors.
        shape: [matrices, rows, length.div_ceil(vector) * vector],
        strides: [
            declared.stride(to, 2),
            declared.stride(to, 0),
            k.value(spec.values.bytes()).wide(),
        ],
        alignment: Alignment { rows: true, vector },
        prefetches_maps: false,
    };
    values.store(&copy.at([matrix, origin[0], origin[1]]));
}

/// Of an index, among blocks with this side. 0 is the whole axis.
pub(super) fn block_of(index: Value<'_>, side: u32) -> Value<'_> {
    if side == 0 { index.builder().value(0) } else { index / side }
}

/// The value at these indices, from the elements that hold its code, scale and zero point.
fn value<'k>(
    encoding: &EncodingSpec,
    at: [Value<'k>; 2],
    code: Value<'k>,
    scale: Option<Value<'k>>,
    zeros: Option<Value<'k>>,
) -> Value<'k> {
    let (Some(scale), axis) = (scale, encoding.group_axis()) else { return code.cast(Type::F32) };
    let [along, across] = [at[axis] % 8, at[1 - axis] % 8];
    let level = match (encoding.format, zeros) {
        (Format::Gptq, Some(zeros)) => nibble(code, along) - nibble(zeros, across) - 1,
        (Format::Awq, Some(zeros)) => awq_nibble(code, across) - awq_nibble(zeros, across),
        (Format::Mxfp4, _) => {
            let code = nibble(code, along % 2);
            let power = |biased: Value<'k>| (biased << 23).unary(Unary::Bitcast);
            let normal = (((code & 7) << 22) + (126 << 23)).unary(Unary::Bitcast);
            let size = (code & 7).lt(2).select((code & 1).cast(Type::F32) * 0.5, normal);
            // `f32` has no normal number for the least or the greatest scale, but has for their halves.
            let half = scale >> 1;
            return code.lt(8).select(size, -size) * power(half + 64) * power(scale - half + 63);
        }
        _ => code,
    };
    level.cast(Type::F32) * scale
}

impl<'k> Declarations<'k> {
    /// A slot's tensor with any strides and alignment, and its matrices as the first axis.
    pub(super) fn strided(&self, slot: Slot, element: DataType) -> Global<'k, 3> {
        Global {
            k: self.k,
            place: self.buffer(slot) + self.argument(Argument::Misalignment(slot)),
            element,
            shape: [2, 0, 1].map(|axis| self.size(slot, axis)),
            strides: [2, 0, 1].map(|axis| self.stride(slot, axis)),
            alignment: Alignment { rows: false, vector: 1 },
            prefetches_maps: false,
        }
    }
}
