//! The exact bytes that accesses touch, and which of those sets overlap.
//!
//! A kernel comes back to the same few sets in every trip, workgroup and launch, so each is
//! compared with the others once.

use std::{ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use super::lanes::{Mask, Pattern, Patterns, bits};
use crate::{Id, IdVec, id::define_id, op::Swizzle};

define_id! {
    /// Names some bytes of shared memory, as read or as written.
    #[expect(unreachable_pub)]
    AreaId
}

/// Whose the bytes at a lane's address are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    /// That lane's.
    Lane,
    /// Several lanes', as a row of a matrix.
    Row,
    /// Several lanes', as a column of a matrix.
    Column,
    /// No lane's.
    Product,
}

/// Bytes relative to a start.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    /// `bytes` at the address of each of `lanes`, of which the first is the start, repeated at
    /// one of the program's lists of offsets.
    Lanes { pattern: Pattern, lanes: Mask, bytes: u32, holder: Holder, repeats: u32 },
    /// `lines` of `bytes` each, in groups of 8, in panels as wide as the swizzle.
    Operand {
        lines: u32,
        bytes: u32,
        swizzle: Swizzle,
        group_stride: u32,
        panel_stride: u32,
        phase: u32,
    },
}

#[derive(Clone, Copy)]
struct Piece {
    start: i64,
    end: i64,
    holder: (Holder, u8),
}

pub(super) struct Area {
    /// From its first byte to its last.
    pub(super) hull: Range<i64>,
    /// The areas that it conflicts with, and whether between different lanes.
    pub(super) conflicts: Vec<(AreaId, bool)>,
    /// Whether two of its own lanes share a byte.
    pub(super) collides: bool,
    start: i64,
    /// In the order of their starts, and of their ends.
    pieces: Rc<[Piece]>,
}

#[derive(Default)]
pub(super) struct Areas {
    pub(super) areas: IdVec<AreaId, Area>,
    ids: FxHashMap<(Shape, i64, bool), AreaId>,
    shapes: FxHashMap<Shape, (Rc<[Piece]>, bool)>,
    /// For reads and for writes, by the bit length of the hull's size: sorted starts of hulls.
    index: [Vec<Vec<(i64, AreaId)>>; 2],
}

impl Areas {
    pub(super) fn intern(
        &mut self,
        shape: Shape,
        start: i64,
        writes: bool,
        patterns: &Patterns,
        offsets: &[Vec<i64>],
        work: &mut u64,
    ) -> AreaId {
        let fresh = AreaId::from_index(self.areas.len());
        let id = *self.ids.entry((shape, start, writes)).or_insert(fresh);
        if id != fresh {
            return id;
        }
        let (pieces, collides) = self.shapes.entry(shape).or_insert_with(|| {
            let pieces = shape.pieces(patterns, offsets);
            *work += pieces.len() as u64;
            let collides = pieces.windows(2).any(|pair| pair[1].start < pair[0].end);
            (pieces.into(), collides)
        });
        let hull = start + pieces[0].start..start + pieces[pieces.len() - 1].end;
        let classes = &mut self.index[usize::from(writes)];
        let class = (hull.end - hull.start).ilog2() as usize + 1;
        classes.resize(classes.len().max(class + 1), Vec::new());
        let at = classes[class].partition_point(|&(other, _)| other <= hull.start);
        *work += 16 + (classes[class].len() - at) as u64 / 32;
        classes[class].insert(at, (hull.start, id));
        self.areas.push(Area {
            hull: hull.clone(),
            conflicts: Vec::new(),
            collides: *collides,
            start,
            pieces: pieces.clone(),
        });

        let rivals = self.index[usize::from(!writes)..]
            .iter()
            .flat_map(|classes| classes.iter().enumerate());
        for (class, starts) in rivals {
            let first = starts.partition_point(|&(other, _)| other + (1 << class) <= hull.start);
            for &(_, other) in starts[first..].iter().take_while(|&&(other, _)| other < hull.end) {
                if let Some(crosses) = self.areas[id].overlap(&self.areas[other], work) {
                    self.areas[id].conflicts.push((other, crosses));
                    self.areas[other].conflicts.extend((other != id).then_some((id, crosses)));
                }
            }
        }
        id
    }
}

impl Area {
    /// Whether different lanes share a byte, or `None` if no byte is shared.
    fn overlap(&self, other: &Self, work: &mut u64) -> Option<bool> {
        *work += 1;
        if other.hull.end <= self.hull.start {
            return None;
        }
        if other.pieces.len() < self.pieces.len() {
            return other.overlap(self, work);
        }
        *work += self.pieces.len() as u64 / 8;
        let shift = self.start - other.start;
        let (mut rest, mut overlap) = (&other.pieces[..], None);
        for piece in self.pieces.iter() {
            let is_passed = |other: &Piece| other.end <= piece.start + shift;
            if rest.first().is_some_and(is_passed) {
                // The next piece to look at is mostly near, so gallop to it.
                let reach = (0..)
                    .map(|log| 2 << log)
                    .find(|&at| !rest.get(at).is_some_and(is_passed))
                    .unwrap_or(0);
                rest = &rest[rest[..rest.len().min(reach)].partition_point(is_passed)..];
            }
            for other in rest.iter().take_while(|other| other.start < piece.end + shift) {
                if other.holder != piece.holder {
                    return Some(true);
                }
                overlap = Some(false);
            }
        }
        overlap
    }
}

impl Shape {
    fn pieces(self, patterns: &Patterns, offsets: &[Vec<i64>]) -> Vec<Piece> {
        let piece = |start, bytes: u32, holder| Piece {
            start,
            end: start + i64::from(bytes.max(1)),
            holder,
        };
        let mut pieces: Vec<_> = match self {
            Self::Lanes { pattern, lanes, bytes, holder, repeats } => {
                let first = patterns.step(pattern, lanes.trailing_zeros() as usize);
                let start =
                    |lane| i64::from(patterns.step(pattern, lane).wrapping_sub(first) as i32);
                let repeated = |lane| {
                    let (start, holder) = (start(lane), (holder, lane as u8));
                    offsets[repeats as usize]
                        .iter()
                        .map(move |offset| piece(start + offset, bytes, holder))
                };
                bits(lanes).flat_map(repeated).collect()
            }
            Self::Operand { lines, bytes, swizzle, group_stride, panel_stride, phase } => {
                let [width, group_stride, panel_stride, phase] =
                    [swizzle.width(), group_stride, panel_stride, phase].map(i64::from);
                let start = |line: i64, byte: i64| {
                    let line = line / 8 * group_stride + line % 8 * width;
                    let plain = phase + line + byte / width * panel_stride + byte % width;
                    (plain >> 32 << 32) + i64::from(swizzle.apply(plain as u32)) - phase
                };
                let line =
                    |line| (0..bytes.max(1).into()).step_by(16).map(move |byte| start(line, byte));
                (0..lines.max(1).into())
                    .flat_map(line)
                    .map(|start| piece(start, 16, (Holder::Product, 0)))
                    .collect()
            }
        };
        pieces.sort_unstable_by_key(|piece| piece.start);
        pieces.dedup_by(|next, piece| {
            let joins = next.holder == piece.holder && next.start <= piece.end;
            piece.end = if joins { next.end } else { piece.end };
            joins
        });
        pieces
    }
}
