//! The accesses that a later one to the same bytes must follow.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Class, Stamp};
use crate::Written;

const PAGE_BITS: u32 = 10;
const PAGE: usize = 1 << PAGE_BITS;

/// How many of a cell's newest readers a new one tries to replace, so that a cell which the whole
/// grid reads costs no quadratic time.
const RECENT_READERS: usize = 32;

/// Why an access is wrong, and at which byte.
pub(crate) enum Conflict {
    /// It reads what holds no data.
    Unwritten(usize),
    /// It is not ordered after this one.
    Unordered(usize, Stamp),
}

/// The history of one memory. Only touched pages cost anything, and each has cells as large as its
/// accesses allow.
pub(crate) struct Shadow {
    /// One more than each page's position in `pages`, or zero.
    table: Vec<u32>,
    pages: Vec<Page>,
    /// Whether bytes have a value before their first write.
    defined: bool,
    /// How many cells have been written for the first time.
    pub fresh: u64,
}

struct Page {
    number: usize,
    cell_bits: u32,
    /// Each cell's last write.
    writes: Vec<Stamp>,
    /// Each cell's other accesses since; empty until the page has one.
    readers: Vec<SmallVec<[Stamp; 2]>>,
    /// A bit for each class that `readers` may hold.
    classes: u16,
}

impl Shadow {
    pub(crate) fn new(bytes: usize, defined: bool) -> Self {
        Self { table: vec![0; bytes.div_ceil(PAGE)], pages: Vec::new(), defined, fresh: 0 }
    }

    /// Records `access`, which must be `ordered` after all that it conflicts with.
    #[inline(always)]
    pub(crate) fn access(
        &mut self,
        bytes: Range<usize>,
        access: &Stamp,
        mut ordered: impl FnMut(&Stamp) -> bool,
    ) -> Result<(), Conflict> {
        let mut start = bytes.start;
        while start < bytes.end {
            let number = start >> PAGE_BITS;
            let base = number << PAGE_BITS;
            let end = bytes.end.min(base + PAGE);
            let needed_bits = (start | end | PAGE).trailing_zeros();
            if self.table[number] == 0 {
                self.add_page(number, needed_bits);
            }
            let page = &mut self.pages[self.table[number] as usize - 1];
            if needed_bits < page.cell_bits {
                page.refine(needed_bits);
            }
            let has_rivals = page.classes & access.class.rivals() != 0;
            for cell in (start - base) >> page.cell_bits..(end - base) >> page.cell_bits {
                let byte = base + (cell << page.cell_bits);
                let write = &page.writes[cell];
                if !holds_data_for(write.class, access.class, self.defined) {
                    return Err(Conflict::Unwritten(byte));
                }
                if write.class != Class::None && !ordered(write) {
                    return Err(Conflict::Unordered(byte, *write));
                }
                if has_rivals {
                    let is_rival = |other: &&Stamp| other.class.bit() & access.class.rivals() != 0;
                    let mut rivals = page.readers[cell].iter().filter(is_rival);
                    if let Some(rival) = rivals.find(|rival| !ordered(rival)) {
                        return Err(Conflict::Unordered(byte, *rival));
                    }
                }
                if access.class.overwrites() {
                    self.fresh += u64::from(write.class == Class::None);
                    page.writes[cell] = *access;
                    if has_rivals {
                        page.readers[cell].clear();
                    }
                } else {
                    page.add_reader(cell, access);
                }
            }
            start = end;
        }
        Ok(())
    }

    #[inline(never)]
    fn add_page(&mut self, number: usize, cell_bits: u32) {
        let writes = vec![Stamp::default(); PAGE >> cell_bits];
        self.pages.push(Page { number, cell_bits, writes, readers: Vec::new(), classes: 0 });
        self.table[number] = self.pages.len() as u32;
    }

    /// The newest access that changed `byte`.
    pub(crate) fn last_change(&self, byte: usize) -> Option<Stamp> {
        let page = self.pages.get((self.table[byte >> PAGE_BITS] as usize).checked_sub(1)?)?;
        page.last_change((byte % PAGE) >> page.cell_bits).copied()
    }

    pub(crate) fn written(&self) -> Written {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_unstable_by_key(|page| page.number);
        let mut written = Written::default();
        for page in pages {
            for cell in (0..page.writes.len()).filter(|&cell| page.last_change(cell).is_some()) {
                let start = page.number * PAGE + (cell << page.cell_bits);
                written.push(start..start + (1 << page.cell_bits));
            }
        }
        written
    }
}

/// Whether what an access of class `last` left is of use to one of class `next`.
#[inline(always)]
fn holds_data_for(last: Class, next: Class, defined: bool) -> bool {
    match last {
        _ if next.overwrites() => true,
        _ if next == Class::Phase => last == Class::Init,
        Class::None => defined,
        _ => last != Class::Init,
    }
}

impl Page {
    #[inline(never)]
    fn refine(&mut self, cell_bits: u32) {
        fn repeated<T: Clone>(cells: &[T], bits: u32) -> Vec<T> {
            (0..cells.len() << bits).map(|cell| cells[cell >> bits].clone()).collect()
        }
        self.writes = repeated(&self.writes, self.cell_bits - cell_bits);
        self.readers = repeated(&self.readers, self.cell_bits - cell_bits);
        self.cell_bits = cell_bits;
    }

    #[inline(always)]
    fn add_reader(&mut self, cell: usize, access: &Stamp) {
        if self.classes == 0 {
            self.readers.resize_with(self.writes.len(), SmallVec::new);
        }
        self.classes |= access.class.bit();
        let readers = &mut self.readers[cell];
        let key = |stamp: &Stamp| (stamp.actor, stamp.class, stamp.cluster);
        for old in readers.iter_mut().rev().take(RECENT_READERS) {
            if key(old) != key(access) {
                continue;
            }
            if old.lanes & !access.lanes == 0 {
                return *old = *access;
            }
            if (old.time, old.pc) == (access.time, access.pc) {
                return old.lanes |= access.lanes;
            }
            old.lanes &= !access.lanes;
        }
        readers.push(*access);
    }

    fn last_change(&self, cell: usize) -> Option<&Stamp> {
        let readers = self.readers.get(cell).filter(|_| self.classes & Class::Add.bit() != 0);
        let addition = readers.and_then(|all| all.iter().rfind(|stamp| stamp.class == Class::Add));
        addition.or(Some(&self.writes[cell]).filter(|write| write.class != Class::None))
    }
}
