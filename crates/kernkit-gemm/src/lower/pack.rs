//! Copies factors with odd strides or addresses into aligned lines, which bulk copies can address.

use kgraph::{Builder, Feature, Op, Place, Target, Type, Value, expr::Ternary};

use super::{Argument, Declarations, Interface, Pack, Slot};

const THREADS: u32 = 256;
/// Enough loads in flight to cover the latency of device memory.
const OCCUPANCY: u32 = 4;
/// Vectors that each thread has in flight when it shifts.
const SHIFTED_VECTORS: u32 = 4;
/// Vectors that each thread gathers: one sector of the cache.
const GATHERED_VECTORS: u32 = 2;

/// One launch serves all factors, each with its own run of workgroups.
pub(super) fn lower(name: &str, target: Target, packs: &[Pack]) -> (Builder, Interface) {
    let k = Builder::new(name, target, THREADS);
    k.edit(|graph| graph.signature.occupancy = OCCUPANCY);
    let declared = Declarations::new(&k);
    if target.has(Feature::EarlyLaunch) {
        k.push(Op::ReleaseLaunches);
        k.push(Op::AwaitLaunches);
    }
    let mut start = k.value(0);
    for (index, pack) in packs.iter().enumerate() {
        let copy = Copy::new(&declared, index, pack.element_bytes);
        let (pieces, each) = if pack.is_contiguous {
            (copy.vectors(1), SHIFTED_VECTORS)
        } else {
            (copy.vectors(GATHERED_VECTORS), 1)
        };
        let (own, count) = (
            k.workgroup() - start,
            (pieces * copy.sizes[0] * copy.sizes[2]).div_ceil(THREADS * each),
        );
        k.when(k.value(0).le(own) & own.lt(count), || {
            let first = own * (THREADS * each) + k.thread();
            if pack.is_contiguous { copy.shift(first) } else { copy.gather(first) }
        });
        start = start + count;
    }
    k.set_workgroups(start);
    let interface = declared.interface();
    (k, interface)
}

struct Copy<'b> {
    declared: &'b Declarations<'b>,
    from: Slot,
    to: Slot,
    element_bytes: u32,
    /// Lines, elements in each, and matrices.
    sizes: [Value<'b>; 3],
}

impl<'b> Copy<'b> {
    fn new(declared: &'b Declarations<'b>, index: usize, element_bytes: u32) -> Self {
        let from = Slot::Unpacked(index);
        Self {
            declared,
            from,
            to: Slot::Packed(index),
            element_bytes,
            sizes: [0, 1, 2].map(|axis| declared.size(from, axis)),
        }
    }

    fn per_vector(&self) -> u32 {
        16 / self.element_bytes
    }

    /// How many runs of `together` vectors a line has.
    fn vectors(&self, together: u32) -> Value<'b> {
        self.sizes[1].div_ceil(self.per_vector() * together)
    }

    /// Reads the two aligned vectors round each one that it writes, and shifts them.
    fn shift(&self, first: Value<'b>) {
        let (k, [lines, length, batch]) = (self.declared.k, self.sizes);
        let skew = self.declared.argument(Argument::Skew(self.from)).wide();
        let end =
            self.line(self.from, lines - 1, batch - 1) + skew + length.wide() * self.element_bytes;
        let locate = |piece: Value<'b>| {
            let (line, vector) = (piece / self.vectors(1), piece % self.vectors(1));
            let at = [line % lines, vector, line / lines];
            let offset = self.line(self.from, at[0], at[2]) + skew + vector.wide() * 16;
            (at, offset, at[2].lt(batch), skew.le(offset & -16) & ((offset & -16) + 32).le(end))
        };
        let mut has_edge = k.value(false);
        let loaded: Vec<_> = (0..SHIFTED_VECTORS)
            .map(|trip| {
                let (at, offset, exists, fits) = locate(first + trip * THREADS);
                let window = self.declared.buffer(self.from) + (offset & -16);
                has_edge = has_edge | (exists & !fits);
                (
                    at,
                    offset.cast(Type::I32),
                    exists & fits,
                    [0, 16].map(|half| (window + half).load_if(exists & fits, Type::I32, 16)),
                )
            })
            .collect();
        for (at, offset, is_inside, halves) in loaded {
            let mut words: Vec<_> =
                halves.into_iter().flat_map(|half| half.iter()).map(|var| k.value(var)).collect();
            for skip in [2, 1] {
                let skips = (offset & (4 * skip as i32)).differs(0);
                words = (0..words.len() - skip)
                    .map(|index| skips.select(words[index + skip], words[index]))
                    .collect();
            }
            let shifted: Vec<_> = words
                .windows(2)
                .map(|pair| pair[0].ternary(Ternary::FunnelShift, pair[1], (offset & 3) * 8))
                .collect();
            self.destination(at).store_if(is_inside, &shifted, 16);
        }
        // At the tensor's two ends the window would reach outside it.
        k.when(has_edge, || {
            k.for_range(first, first + SHIFTED_VECTORS * THREADS, THREADS, |piece| {
                let (at, _, exists, fits) = locate(piece);
                k.when(exists & !fits, || {
                    self.destination(at).store_if(true, &self.elements(at), 16)
                });
            });
        });
    }

    /// Neighbouring threads take neighbouring lines, which are neighbours in a transposed source.
    fn gather(&self, piece: Value<'b>) {
        let (k, [lines, _, batch]) = (self.declared.k, self.sizes);
        let (line, rest, runs) = (piece % lines, piece / lines, self.vectors(GATHERED_VECTORS));
        k.when((rest / runs).lt(batch), || {
            let places = (0..GATHERED_VECTORS)
                .map(|index| [line, rest % runs * GATHERED_VECTORS + index, rest / runs]);
            let gathered: Vec<_> = places.map(|at| (at, self.elements(at))).collect();
            gathered
                .into_iter()
                .for_each(|(at, words)| self.destination(at).store_if(true, &words, 16));
        });
    }

    /// One vector, an element at a time, with zeros past the line's end.
    fn elements(&self, [line, vector, batch]: [Value<'b>; 3]) -> Vec<Value<'b>> {
        let (k, stride, first) =
            (self.declared.k, self.declared.stride(self.from, 1), vector * self.per_vector());
        let start =
            self.line(self.from, line, batch) + self.declared.argument(Argument::Skew(self.from));
        let mut words = vec![k.value(0); 4];
        for index in 0..self.per_vector() {
            let at = self.declared.buffer(self.from) + start + stride * (first + index);
            let bits = k.value(
                at.load_if((first + index).lt(self.sizes[1]), Type::I32, self.element_bytes).first,
            );
            let byte = index * self.element_bytes;
            words[byte as usize / 4] = words[byte as usize / 4] | (bits << (byte % 4 * 8));
        }
        words
    }

    fn line(&self, slot: Slot, line: Value<'b>, batch: Value<'b>) -> Value<'b> {
        self.declared.stride(slot, 0) * line + self.declared.stride(slot, 2) * batch
    }

    fn destination(&self, [line, vector, batch]: [Value<'b>; 3]) -> Place<'b> {
        self.declared.buffer(self.to) + self.line(self.to, line, batch) + vector.wide() * 16
    }
}
