//! Masked copies between registers and global or shared memory.

use kgraph::{Op, Place, Type};

use crate::{Distribution, GlobalTile, Kernel, Shared, Tile, element, global::moved};

/// The widest access.
pub(crate) const VECTOR_BYTES: u32 = 16;

impl<'k> Distribution<'k> {
    /// Reads a tile, of `F32` or of `I32`. A tensor of one axis gives one row, which broadcasts.
    #[track_caller]
    pub fn load(&self, from: &GlobalTile<'k>) -> Tile<'k> {
        let (k, [rows, columns]) = (self.0.k, &self.0.offsets);
        let (run, mut values) = (self.vector_length(from), Vec::new());
        let (origin, rows) = match from.is_vector {
            true => ([k.value(0), self.origin()[1]], &[0][..]),
            false => (self.origin(), &rows[..]),
        };
        for &row in rows {
            for &column in columns.iter().step_by(run as usize) {
                let (place, exists) =
                    (from.place_of(origin, [row, column]), from.has(origin, [row, column]));
                let words = from.read(
                    place,
                    moved(origin, [row, column]),
                    exists,
                    run * from.element.bytes(),
                );
                values.extend((0..run).map(|index| element::unpack(from.element, &words, index)));
            }
        }
        Tile { distribution: self.clone(), varies: [!from.is_vector, true], values }
    }

    /// How many of a thread's neighbouring columns one access moves.
    #[track_caller]
    pub(crate) fn vector_length(&self, tile: &GlobalTile<'k>) -> u32 {
        tile.require_held();
        self.neighbours()
            .min(1 << tile.alignment.vector.max(1).ilog2())
            .min(VECTOR_BYTES / tile.element.bytes())
    }
}

impl<'k> Tile<'k> {
    /// Writes it, rounded to the nearest of the tensor's type, so integers saturate. A value for each
    /// row goes to one column. A value for each column goes to a tensor of one axis, or else to
    /// every row.
    #[track_caller]
    pub fn store(&self, to: &GlobalTile<'k>) {
        let (spread, origin) = (&self.distribution.0, self.distribution.origin());
        let run = self.distribution.vector_length(to).min(if self.varies[1] { u32::MAX } else { 1 })
            as usize;
        let [(rows, holds_row), (columns, holds_column)] =
            [0, 1].map(|axis| match self.varies[axis] || axis == 0 && !to.is_vector {
                true => (&spread.offsets[axis][..], spread.k.value(true)),
                false => (&[0][..], origin[axis].equals(0)),
            });
        let is_holder = holds_row & holds_column;
        let row = |row| (0..columns.len()).map(|column| self.at([row, column])).collect();
        let values: Vec<Vec<_>> = (0..rows.len()).map(row).collect();
        // Neighbours in a row are stored one after the other.
        let together = run.max(2);
        for start in (0..columns.len()).step_by(together) {
            for (values, &down) in values.iter().zip(rows) {
                for first in (start..columns.len().min(start + together)).step_by(run) {
                    let (place, exists) = (
                        to.place_of(origin, [down, columns[first]]),
                        to.has(origin, [down, columns[first]]),
                    );
                    let words = element::pack_run(to.element, values, first, run);
                    to.write(
                        place,
                        moved(origin, [down, columns[first]]),
                        exists & is_holder,
                        &words,
                        run as u32 * to.element.bytes(),
                    );
                }
            }
        }
    }
}

impl<'k> Shared<'k> {
    /// Reads it into registers, by `ldmatrix` where that can serve. Of part of a distribution, this tile
    /// has all the rows, and the columns from the part's first. Only `ldmatrix` reads a transposed tile.
    #[track_caller]
    pub fn load(&self, part: &Distribution<'k>) -> Tile<'k> {
        let (k, element, spread) = (self.k, self.layout.element, &part.0);
        let (columns, mut values) = (part.columns(), Vec::new());
        let is_by_matrices = spread.blocks.is_some_and(|blocks| !blocks.is_mfma)
            && spread.offsets[0].len() % 2 == 0
            && spread.waves[1] == 1
            && element.bytes() == 2;
        if !self.holds(part, is_by_matrices) {
            return part.row_indices();
        }
        k.has_lane_reads.set(true);
        if !is_by_matrices {
            let (run, places) = self.runs(part);
            for place in places {
                let words = k.values(place.load_if(true, Type::I32, run * element.bytes()));
                values.extend((0..run).map(|index| element::unpack(element, &words, index)));
            }
            return Tile { distribution: part.clone(), varies: [true; 2], values };
        }
        for row in part.block_rows() {
            for column in (0..columns).step_by(16) {
                let end = columns.min(column + 16);
                let dest = k.vars("loaded", Type::I32, (end - column) / 4);
                let from = self.matrix_row(spread.wave[0] + row, column..end).address();
                k.push(Op::LoadMatrix { dest, from, transpose: self.is_transposed });
                values.extend(
                    (0..2 * dest.len).map(|index| element::unpack(element, &k.values(dest), index)),
                );
            }
        }
        part.of_registers(&values)
    }

    /// Writes a tile here, rounded as by [`Tile::store`], where [`load`](Self::load) would read it. It is
    /// there after [`Kernel::finish_copies`].
    #[track_caller]
    pub fn store(&self, tile: &Tile<'k>) {
        let (element, part) = (self.layout.element, &tile.distribution);
        if !self.holds(part, false) {
            return;
        }
        let (values, (run, places)) =
            (part.tile([true; 2], |at| tile.at(at)).values, self.runs(part));
        for (place, values) in places.into_iter().zip(values.chunks(run as usize)) {
            place.store_if(true, &element::pack(element, values), run * element.bytes());
        }
    }

    #[track_caller]
    fn holds(&self, part: &Distribution<'k>, may_be_transposed: bool) -> bool {
        let (element, shape) = (self.layout.element, self.shape());
        let wanted = [part.shape()[0], part.columns()];
        let fits = wanted[0] <= shape[0] && wanted[1] <= shape[1] && self.tiles == 1;
        self.k.require(fits && element::is_held(element) && (may_be_transposed || !self.is_transposed), || {
            format!(
                "registers for {wanted:?} need a shared tile that large, of at most 32 bits and not transposed, unlike this {:?} of {element}",
                self.shape()
            )
        })
    }

    /// How many of a thread's neighbouring columns one access moves, and where each such run is, row by row.
    fn runs(&self, part: &Distribution<'k>) -> (u32, Vec<Place<'k>>) {
        let run = part.neighbours().min(VECTOR_BYTES / self.layout.element.bytes());
        let ([rows, columns], origin, zero) = (&part.0.offsets, part.origin(), self.k.value(0));
        let row = |&row: &u32| {
            columns.iter().step_by(run as usize).map(move |&column| {
                let column = origin[1] + (column - part.first_column());
                self.place_of([zero, column], [origin[0] + row, zero])
            })
        };
        (run, rows.iter().flat_map(row).collect())
    }
}

impl Kernel {
    /// A barrier of the consumers in groups of so many waves.
    #[track_caller]
    pub fn sync_waves(&self, waves: u32) {
        // Groups must not share a number with all consumers, who may be at the next barrier.
        let id = match waves == self.workgroup.consumers {
            true => self.value(u32::from(self.target().barriers > 1)),
            false => self.wave() / waves + 2,
        };
        self.push(Op::Barrier { id: id.id(), waves });
    }

    /// Appends a node for the caller of a function that has handed a closure on.
    pub(crate) fn push_at(&self, op: Op, at: kgraph::Source) {
        let node = self.push(op);
        self.edit(|graph| graph.control.set_source(node, Some(at)));
    }
}
