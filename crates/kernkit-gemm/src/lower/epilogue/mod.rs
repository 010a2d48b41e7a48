//! From finished sums to the stored result: addends, the formula and one of three ways out.

mod addends;
mod bulk;
mod math;
mod shifted;
mod split;

use kgraph::{Place, Value};

use self::addends::Addends;
pub(super) use self::bulk::{Deliveries, parcel_map, prefetch_maps};
use super::{
    Argument, Context, Slot,
    accumulators::{Accumulators, FRAGMENT_COLS, Pair, lane_position},
    fixup,
    spec::Access,
    work::Segment,
};
use crate::{Cluster, Store, expression::Node};

/// Pairs whose addends are loaded before any of them is stored.
const PAIRS_IN_FLIGHT: usize = 8;

/// The epilogue of one tile.
pub(super) struct Epilogue<'c, 'b> {
    context: &'c Context<'b>,
    segment: Segment<'b>,
    addends: Addends<'b>,
}

/// A pair's place in the tile: the lane's own part, plus a constant.
#[derive(Clone, Copy)]
struct Spot<'b> {
    base: [Value<'b>; 2],
    offset: [u32; 2],
}

impl<'c, 'b> Epilogue<'c, 'b> {
    /// Starts loading scalars and vectors, which then arrive while the tile is multiplied.
    pub(super) fn begin(context: &'c Context<'b>, segment: Segment<'b>) -> Self {
        Self { context, segment, addends: Addends::fetch(context, segment) }
    }

    pub(super) fn finish(self, acc: &Accumulators<'b>, deliveries: Option<Deliveries<'_, 'b>>) {
        let Context { k, config, .. } = self.context;
        self.addends.publish(self.context);
        if let Cluster::Split(parts) = config.cluster {
            return self.reduce_and_store(acc, parts);
        }
        let is_finished = if config.stream {
            fixup::gather(self.context, self.segment, acc)
        } else {
            k.value(true)
        };
        k.when(is_finished, || match config.store {
            Store::Direct => self.store_direct(acc),
            Store::Shifted => self.store_shifted(acc),
            Store::Bulk(buffers) => self.store_bulk(acc, buffers, deliveries),
        });
    }

    fn store_direct(&self, acc: &Accumulators<'b>) {
        let cols = (0..acc.cols).step_by(FRAGMENT_COLS as usize);
        let places: Vec<_> = cols
            .flat_map(|col| (0..2 * acc.blocks).map(move |half| (half / 2, half % 2, col)))
            .collect();
        for places in places.chunks(PAIRS_IN_FLIGHT) {
            let results: Vec<_> = places
                .iter()
                .map(|&(block, half, col)| self.result(acc, block, half, col, &[]))
                .collect();
            results.into_iter().for_each(|(spot, words)| self.store_pair(spot, &words));
        }
    }

    /// The packed result of one of the lane's own pairs.
    fn result(
        &self,
        acc: &Accumulators<'b>,
        block: u32,
        half: u32,
        col: u32,
        delivered: &[(usize, Value<'b>)],
    ) -> (Spot<'b>, Vec<Value<'b>>) {
        let spot = Spot { base: self.lane_base(acc.origin), offset: [acc.row(block, half), col] };
        (spot, self.evaluate(spot, &acc.pairs(block, half, col), delivered))
    }

    fn lane_base(&self, wave_origin: [Value<'b>; 2]) -> [Value<'b>; 2] {
        let lane = lane_position(self.context.k);
        [0, 1].map(|axis| wave_origin[axis] + lane[axis])
    }

    /// `delivered` has the packed pairs of those addends that came through the pipeline.
    fn evaluate(
        &self,
        spot: Spot<'b>,
        products: &[Pair<'b>],
        delivered: &[(usize, Value<'b>)],
    ) -> Vec<Value<'b>> {
        let Context { k, spec, .. } = self.context;
        let addend = |(index, access): (usize, &Access)| match delivered
            .iter()
            .find(|(addend, _)| *addend == index)
        {
            Some(&(_, word)) => math::unpack_pair(access.element, &[word]),
            None if access.varies == [true; 2] => self.load_pair(Slot::Addend(index), access, spot),
            None => self.addends.pair(self.context, index, spot),
        };
        let addends: Vec<_> = spec.addends.iter().enumerate().map(addend).collect();
        let pair = [0, 1].map(|side| {
            math::evaluate(k, &spec.formula, |leaf| match leaf {
                Node::Product(index) => products[index][side],
                Node::Addend(index) => addends[index][side],
                _ => k.value(0.0),
            })
        });
        math::pack_pair(spec.output.element, pair)
    }

    fn load_pair(&self, slot: Slot, access: &Access, spot: Spot<'b>) -> Pair<'b> {
        let (k, element) = (self.context.k, access.element);
        let load = |side, bytes| {
            let (place, exists) = self.element(slot, access, spot, side);
            k.values(place.load_if(exists, kgraph::Type::I32, bytes))
        };
        if access.is_paired {
            math::unpack_pair(element, &load(0, 2 * element.bytes()))
        } else {
            [0, 1].map(|side| math::unpack(element, load(side, element.bytes())[0]))
        }
    }

    fn store_pair(&self, spot: Spot<'b>, words: &[Value<'b>]) {
        let access = &self.context.spec.output;
        write_pair(access, words, |side| self.element(Slot::Output, access, spot, side));
    }

    /// Where one element of a pair is in a global matrix, and whether it is inside.
    fn element(
        &self,
        slot: Slot,
        access: &Access,
        spot: Spot<'b>,
        side: u32,
    ) -> (Place<'b>, Value<'b>) {
        let offset = [spot.offset[0], spot.offset[1] + side];
        let [has_row, has_col] = [0, 1].map(|axis| {
            self.context.k.value(offset[axis]).lt(self.remaining(axis, spot.base[axis]))
        });
        (
            self.context.declared.buffer(slot)
                + self.global_offset(slot, access, spot.base, offset),
            has_row & has_col,
        )
    }

    /// The result's rows or columns from a place in the tile on; not positive past the edge.
    fn remaining(&self, axis: usize, from: Value<'b>) -> Value<'b> {
        self.segment.extent[axis] - self.segment.origin[axis] - from
    }

    fn global_offset(
        &self,
        slot: Slot,
        access: &Access,
        base: [Value<'b>; 2],
        offset: [u32; 2],
    ) -> Value<'b> {
        let Context { k, declared, .. } = self.context;
        let along = if access.is_contiguous {
            k.value(access.element.bytes()).wide()
        } else {
            declared.stride(slot, 1)
        };
        let (down, [row, col]) =
            (declared.stride(slot, 0), [0, 1].map(|axis| self.segment.origin[axis] + base[axis]));
        let skew =
            if access.is_aligned { k.value(0) } else { declared.argument(Argument::Skew(slot)) };
        declared.stride(slot, 2) * self.segment.batch
            + skew
            + down * row
            + along * col
            + down * offset[0]
            + along * offset[1]
    }
}

/// Stores a packed pair at once if it is aligned, and otherwise each side where `target` puts it.
fn write_pair<'b>(
    access: &Access,
    words: &[Value<'b>],
    target: impl Fn(u32) -> (Place<'b>, Value<'b>),
) {
    let bytes = access.element.bytes();
    if access.is_paired {
        let (place, exists) = target(0);
        return place.store_if(exists, words, 2 * bytes);
    }
    for (side, bits) in (0..).zip(math::split(access.element, words)) {
        let (place, exists) = target(side);
        place.store_if(exists, &[bits], bytes);
    }
}
