//! Loads by the copy engine (TMA), and the tensor maps that they go through.

use kgraph::{
    Op, Place, Value,
    op::{Swizzle, Tile},
    signature::TensorMap,
};

use crate::{GlobalTile, Shared, SharedLayout};

/// The tallest box of a load whose rows are [unmasked](GlobalTile::unmasked).
/// A row of zeros costs TMA about 7 cycles, and a box about 30.
const UNMASKED_ROWS: u32 = 32;

/// Which workgroups of a cluster get a load.
#[derive(Clone, Copy)]
pub enum Multicast<'k> {
    /// This one.
    None,
    /// So many want the same tile, and each loads a share of its rows for all.
    Shared(u32),
    /// This one loads it all, for the ranks whose bits are set.
    To(Value<'k>),
}

impl<'k> Shared<'k> {
    /// The loads that fill it, and count their bytes on `barrier`.
    #[track_caller]
    pub(crate) fn tma_loads(
        self,
        from: &GlobalTile<'k>,
        multicast: Multicast<'k>,
        barrier: Place<'k>,
    ) -> Vec<Op> {
        let (k, element) = (self.k, self.layout.element);
        k.require(from.element == element, || {
            format!("a tile of {} cannot fill one of {element}", from.element)
        });
        let multicast_to = match multicast {
            Multicast::Shared(sharers @ 2..=16) => Some(k.value((1 << sharers) - 1).id()),
            Multicast::To(ranks) => Some(ranks.id()),
            Multicast::None | Multicast::Shared(_) => None,
        };
        let load = |(offset, from)| Op::TensorLoad {
            to: (self.place + offset).address(),
            from,
            barrier: barrier.address(),
            multicast: multicast_to,
        };
        from.panels(self.layout, multicast).into_iter().map(load).collect()
    }
}

impl<'k> GlobalTile<'k> {
    /// One lane asks the L2 cache for what it would load into a tile of this layout. This may come
    /// before the previous launch has ended. It does nothing unless TMA would load the tile.
    #[track_caller]
    pub fn prefetch(&self, layout: SharedLayout, multicast: Multicast<'k>) {
        if !self.suits_tma() {
            return;
        }
        for (_, tile) in self.panels(layout.checked(self.k), multicast) {
            self.k.push(Op::PrefetchTile(tile));
        }
    }

    /// This workgroup's share of each panel, with its offset in the shared tile.
    #[track_caller]
    fn panels(&self, layout: SharedLayout, multicast: Multicast<'k>) -> Vec<(Value<'k>, Tile)> {
        let (k, [rows, columns], swizzle) = (self.k, layout.shape, layout.swizzle());
        let sharers = if let Multicast::Shared(sharers) = multicast { sharers } else { 1 };
        let divides =
            (1..=k.workgroup.cluster).contains(&sharers) && rows.is_multiple_of(8 * sharers);
        if !k.require(divides, || {
            format!("{sharers} workgroups of this cluster cannot share {rows} rows in eights")
        }) {
            return Vec::new();
        }
        // The smaller a box, the fewer of its rows can hang over the edge.
        let (share, mut panels) = (rows / sharers, Vec::new());
        let tallest = if self.unmasked_axis == Some(0) { UNMASKED_ROWS } else { share };
        for column in (0..columns).step_by(layout.panel_columns() as usize) {
            for below in (0..share).step_by(tallest as usize) {
                let shape = [tallest.min(share - below), layout.panel_columns()];
                let mut at = [k.rank() % sharers * share + below, k.value(column)];
                let offset = at[0] * swizzle.width() + column / shape[1] * rows * swizzle.width();
                if let Some(axis) = self.unmasked_axis {
                    let is_inside = k.value(0).lt(self.remaining(axis, at[axis]));
                    at[axis] = is_inside.select(at[axis], -self.matrix_axes()[axis].first);
                }
                panels.push((offset, self.tma(at, shape, swizzle)));
            }
        }
        panels
    }

    /// The part of this shape at `offset`, as TMA names it.
    #[track_caller]
    pub(crate) fn tma(&self, offset: [Value<'k>; 2], shape: [u32; 2], swizzle: Swizzle) -> Tile {
        let k = self.k;
        k.require(self.suits_tma(), || {
            "TMA needs a target that has it, and an aligned tensor at the start of its buffer"
                .into()
        });
        let fastest_first = || self.axes.iter().rev();
        let map = TensorMap {
            buffer: self.place.buffer(),
            element: self.element,
            sizes: fastest_first().map(|axis| axis.whole.id()).collect(),
            // An axis of size 1 may have a stride of 0, which a map may not.
            strides: fastest_first().skip(1).map(|axis| axis.stride.max(16).id()).collect(),
            tile: [shape[1], shape[0]]
                .into_iter()
                .chain(std::iter::repeat(1))
                .take(self.axes.len())
                .collect(),
            swizzle,
            evict_first: self.evict_first.map(Value::id),
        };
        let map = k.edit(|graph| {
            let maps = &mut graph.signature.tensor_maps;
            let known = maps.iter().find(|(_, known)| **known == map).map(|(id, _)| id);
            known.unwrap_or_else(|| maps.push(map))
        });
        if self.prefetches_maps {
            k.maps.borrow_mut().insert(map);
        }
        let offsets = [offset[1], offset[0]].into_iter().chain(std::iter::repeat(k.value(0)));
        Tile {
            map,
            origin: fastest_first()
                .zip(offsets)
                .map(|(axis, offset)| (axis.first + offset).id())
                .collect(),
        }
    }
}
