//! A matrix of bits: who is sure to know of the latest time that each thing happened.

use std::{ops::Range, rc::Rc};

/// A holder of knowledge: some lanes, a queue or a barrier.
pub(super) type Row = usize;

/// The row of the reads whose bytes some write has reached. Nothing is forgotten there.
pub(super) const WRITTEN: Row = 0;

/// Something that can happen again and again. What never has is known to all.
#[derive(Clone, Copy, Default)]
pub(super) struct Column(pub(super) usize);

impl Column {
    pub(super) fn word(self) -> usize {
        self.0 / 64
    }

    pub(super) fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

/// By word of 64 columns, and then by row. Copies share the words that neither changes.
#[derive(Clone)]
pub(super) struct Knowledge(Vec<Rc<[u64]>>);

impl Knowledge {
    pub(super) fn new(words: usize, rows: usize) -> Self {
        Self(vec![(0..rows).map(|row| if row == WRITTEN { 0 } else { u64::MAX }).collect(); words])
    }

    /// What any of some rows knows.
    #[inline]
    pub(super) fn known(&self, word: usize, rows: &[Row]) -> u64 {
        let column = &self.0[word];
        rows.iter().fold(0, |known, &row| known | column[row])
    }

    pub(super) fn knows(&self, column: Column, rows: &[Row]) -> bool {
        self.known(column.word(), rows) & column.bit() != 0
    }

    #[inline]
    pub(super) fn learn(&mut self, word: usize, row: Row, bits: u64) {
        if bits & !self.0[word][row] != 0 {
            Rc::make_mut(&mut self.0[word])[row] |= bits;
        }
    }

    pub(super) fn forget(&mut self, word: usize, row: Row, bits: u64) {
        if bits & self.0[word][row] != 0 {
            Rc::make_mut(&mut self.0[word])[row] &= !bits;
        }
    }

    /// It happens again, and only these rows know.
    pub(super) fn renew(&mut self, column: Column, rows: impl IntoIterator<Item = Row>) {
        let word = Rc::make_mut(&mut self.0[column.word()]);
        word[WRITTEN + 1..].iter_mut().for_each(|known| *known &= !column.bit());
        rows.into_iter().for_each(|row| word[row] |= column.bit());
    }

    pub(super) fn pass_on(&mut self, words: Range<usize>, from: Row, to: Row) {
        for column in &mut self.0[words] {
            let known = column[from];
            if known & !column[to] != 0 {
                Rc::make_mut(column)[to] |= known;
            }
        }
    }

    /// Passes on what row `from` knows, and that of row `own` which is in `mask`.
    pub(super) fn release(
        &mut self,
        words: Range<usize>,
        [from, own]: [Row; 2],
        mask: &[u64],
        to: Row,
    ) {
        for (column, mask) in self.0[words.clone()].iter_mut().zip(&mask[words]) {
            let known = column[from] | column[own] & mask;
            if known & !column[to] != 0 {
                Rc::make_mut(column)[to] |= known;
            }
        }
    }

    pub(super) fn save(&self, rows: Range<Row>) -> Vec<u64> {
        self.0.iter().flat_map(|column| &column[rows.clone()]).copied().collect()
    }

    pub(super) fn restore(&mut self, rows: Range<Row>, saved: &[u64]) {
        for (column, saved) in self.0.iter_mut().zip(saved.chunks(rows.len())) {
            if column[rows.clone()] != *saved {
                Rc::make_mut(column)[rows.clone()].copy_from_slice(saved);
            }
        }
    }

    /// Leaves some rows, and what was saved of them, with what both know. Says if the saved lost any.
    pub(super) fn intersect_saved(&mut self, rows: Range<Row>, saved: &mut [u64]) -> bool {
        let mut lost = false;
        for (word, saved) in saved.chunks_mut(rows.len()).enumerate() {
            for (row, saved) in rows.clone().zip(saved) {
                self.forget(word, row, !*saved);
                lost |= std::mem::replace(saved, self.0[word][row]) != self.0[word][row];
            }
        }
        lost
    }

    /// Keeps what the other knows too. Returns how many words it compared, and whether any lost a bit.
    pub(super) fn intersect(&mut self, other: &Self) -> (usize, bool) {
        let (mut compared, mut lost) = (0, false);
        for (own, other) in
            self.0.iter_mut().zip(&other.0).filter(|(own, other)| !Rc::ptr_eq(own, other))
        {
            compared += own.len();
            if own.iter().zip(other.iter()).fold(0, |extra, (own, other)| extra | own & !other) != 0
            {
                Rc::make_mut(own)
                    .iter_mut()
                    .zip(other.iter())
                    .for_each(|(own, other)| *own &= other);
                lost = true;
            }
        }
        (compared, lost)
    }
}
