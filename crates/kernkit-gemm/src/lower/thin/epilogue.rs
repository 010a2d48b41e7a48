//! The epilogue of a tile that one wave holds. It reads its operands where it uses them.

use ktile::{
    Alignment, DataType, Distribution, Global, GlobalTile, IntoTile, Partials, Staging, Tile, Type,
    Value,
};

use crate::{
    expression::{Formula, Node},
    lower::{Argument, Declarations, GemmSpec, Slot, formula, spec::Access},
};

pub(super) struct Epilogue<'a, 'k> {
    pub(super) declared: &'a Declarations<'k>,
    pub(super) spec: &'a GemmSpec,
    /// The tile's matrix, and its first row and column.
    pub(super) matrix: Value<'k>,
    pub(super) origin: [Value<'k>; 2],
}

impl<'k> Epilogue<'_, 'k> {
    /// Stores each result, or what the wave can reduce of it.
    pub(super) fn store(&self, staging: &Staging<'k>, sums: &Tile<'k>) {
        let (&Self { declared, matrix, origin, .. }, spread) = (self, sums.distribution());
        for (index, (output, access)) in self.spec.outputs.iter().enumerate() {
            let slot = Slot::Output(index);
            let fused = |part: &Distribution<'k>| self.result(&output.formula, &sums.part(part));
            let Some((op, reduces)) = output.reduction else {
                staging.store_fused(spread, &self.tile(slot, access), &fused);
                continue;
            };
            let shape = [2, 0, 1].map(|axis| declared.size(slot, axis));
            let to = Global { shape, ..self.global(slot, access) };
            let (extent, identity) = ([0, 1].map(|axis| declared.extent(axis)), op.identity());
            Partials { to, reduces, matrix, origin, extent, identity }.store(
                spread,
                &fused,
                |a, b| formula::reduce(op, a, b),
            );
        }
    }

    /// Stores one element of each result for each thread of so many waves, whose `origin` it is.
    pub(super) fn store_own(&self, sum: Value<'k>, waves: u32) {
        // Each thread sees a tile in which that is its only element.
        let (k, [row, column]) = (self.declared.k, self.origin);
        let product = sum.into_tile(&Distribution::rows(k, [waves, k.target().lanes], 1));
        let own = Self { origin: [row - k.wave(), column - k.lane()], ..*self };
        for (index, (output, access)) in self.spec.outputs.iter().enumerate() {
            own.result(&output.formula, &product).store(&own.tile(Slot::Output(index), access));
        }
    }

    /// A formula's values, from those of the product.
    fn result(&self, formula: &Formula, product: &Tile<'k>) -> Tile<'k> {
        let (declared, part) = (self.declared, product.distribution());
        let leaf = |&node: &Node| match node {
            Node::Product(_) => Some(product.clone()),
            Node::Parameter(at) => Some(declared.argument(Argument::Parameter(at)).into_tile(part)),
            Node::EpilogueOperand(at) => Some(self.operand(at, part)),
            _ => None,
        };
        let leaves: Vec<_> =
            formula.nodes().iter().filter_map(leaf).map(|it| it.cast(Type::F32)).collect();
        part.combine(&leaves, |values| formula::evaluate(declared.k, formula, values))
    }

    fn operand(&self, index: usize, part: &Distribution<'k>) -> Tile<'k> {
        let (slot, access) = (Slot::EpilogueOperand(index), &self.spec.epilogue_operands[index]);
        let Global { k, place, element, shape, strides, alignment, prefetches_maps } =
            self.global(slot, access);
        let (place, shape, strides) = (place + strides[0] * self.matrix, [shape[2]], [strides[2]]);
        let row = Global { k, place, element, shape, strides, alignment, prefetches_maps };
        match access.varies {
            [false, false] => row.at([k.value(0)]).load_one([k.value(0); 2], true).into_tile(part),
            [false, true] => part.load(&row.at([self.origin[1]])),
            [true, _] => part.load(&self.tile(slot, access)),
        }
    }

    fn tile(&self, slot: Slot, access: &Access) -> GlobalTile<'k> {
        self.global(slot, access).at([self.matrix, self.origin[0], self.origin[1]])
    }

    /// As large as the result, with a stride of 0 along an axis that it does not vary along.
    fn global(&self, slot: Slot, access: &Access) -> Global<'k, 3> {
        let (declared, k) = (self.declared, self.declared.k);
        let across = match access.is_contiguous {
            true => k.value(access.element.bytes()).wide(),
            false => declared.stride(slot, 1),
        };
        Global {
            k,
            place: declared.buffer(slot) + declared.argument(Argument::Misalignment(slot)),
            // Outside a product, all 32 bits count.
            element: if access.element == DataType::Tf32 { DataType::F32 } else { access.element },
            shape: [declared.size(slot, 2), declared.extent(0), declared.extent(1)],
            strides: [declared.stride(slot, 2), declared.stride(slot, 0), across],
            alignment: Alignment {
                rows: access.is_aligned,
                vector: 1 + u32::from(access.is_paired),
            },
            prefetches_maps: false,
        }
    }
}
