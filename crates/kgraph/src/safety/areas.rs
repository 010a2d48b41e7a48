//! The exact bytes that accesses may touch, and which of those sets overlap.
//!
//! A kernel comes back to the same few shapes in every stage and wave, so each is laid out once.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{
    interner::Interner,
    term::{Mask, Pattern, Terms, bits},
};
use crate::{id::define_id, signature::Swizzle};

/// A lane with more places than this is taken to reach all the bytes between them.
const MOST_PLACES: i64 = 2048;

define_id! {
    /// Names some bytes, counted from a start.
    #[expect(unreachable_pub)]
    Shape
}

/// Some bytes of a workgroup's shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Area {
    pub(super) shape: Shape,
    pub(super) start: i64,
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
}

/// What one instruction reaches, from some offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Footprint {
    /// `bytes` at the address of each of `lanes`, to which some unknown amount may be added.
    Lanes { pattern: Pattern, lanes: Mask, bytes: u32, holder: Holder, spread: Spread },
    /// `lines` of `bytes` each, in groups of 8, in panels as wide as the swizzle.
    Operand { lines: u32, bytes: u32, swizzle: Swizzle, group_stride: u32, panel_stride: u32 },
}

/// A multiple of `stride` from 0 to `most`, such that the address is from `first` to `last`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Spread {
    pub(super) stride: i64,
    pub(super) most: i64,
    pub(super) first: i64,
    pub(super) last: i64,
}

impl Spread {
    pub(super) const NONE: Self = Self { stride: 1, most: 0, first: -1 << 40, last: 1 << 40 };
}

/// Who counts as the owner of a lane's bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owners {
    Lanes,
    /// The lanes in which a pattern is equal, as one.
    Classes(Pattern),
    /// The lane, with no spread, and with each of those classes in a memory of its own.
    LanesOfClass(Pattern),
}

/// The one owner of some bytes, if they have just one.
type Owner = Option<(Holder, u8)>;

#[derive(Clone, Copy)]
struct Piece {
    start: i64,
    end: i64,
    owner: Owner,
}

pub(super) struct Layout {
    /// In order, and without overlaps.
    pieces: Vec<Piece>,
    /// From the first byte of each footprint to its last.
    pub(super) hulls: Vec<Range<i64>>,
}

/// Footprints, each at an offset.
type Members = Vec<(i64, Footprint)>;

#[derive(Default)]
pub(super) struct Shapes {
    shapes: Interner<Shape, (Members, Owners), Layout>,
    overlaps: FxHashMap<(Shape, Shape, i64), Option<bool>>,
}

impl Shapes {
    /// All that some footprints reach. Each is at an address in the workgroup's memory.
    pub(super) fn area(
        &mut self,
        terms: &mut Terms,
        members: &[(i64, Footprint)],
        owners: Owners,
    ) -> Area {
        let start = match members.first() {
            // The swizzle repeats with this period.
            Some(&(at, Footprint::Operand { .. })) => {
                at & -i64::from(crate::signature::SHARED_ALIGN)
            }
            first => first.map_or(0, |member| member.0),
        };
        let key = (
            members.iter().map(|&(at, footprint)| (at - start, footprint)).collect::<Members>(),
            owners,
        );
        terms.work += members.len() as u64;
        let shape = self.shapes.find(&key).unwrap_or_else(|| {
            let (mut pieces, mut hulls) = (Vec::new(), Vec::new());
            for &(at, footprint) in &key.0 {
                let before = pieces.len();
                footprint.add_pieces(at, owners, terms, &mut pieces);
                let own = pieces[before..].iter().map(|piece| piece.start..piece.end);
                hulls.extend(own.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)));
            }
            terms.work += pieces.len() as u64;
            self.shapes.insert(key, Layout { pieces: flatten(pieces), hulls })
        });
        Area { shape, start }
    }

    pub(super) fn layout(&self, area: Area) -> &Layout {
        self.shapes.derived(area.shape)
    }

    /// From its first byte to its last.
    pub(super) fn hull(&self, area: Area) -> Range<i64> {
        let pieces = &self.layout(area).pieces;
        let ends = pieces.first().zip(pieces.last());
        ends.map_or(0..0, |(first, last)| area.start + first.start..area.start + last.end)
    }

    /// Whether some byte has several owners.
    pub(super) fn collides(&self, area: Area) -> bool {
        self.layout(area).pieces.iter().any(|piece| piece.owner.is_none())
    }

    /// Whether it has one of some bytes.
    pub(super) fn reaches(&self, area: Area, bytes: Range<i64>) -> bool {
        let pieces = &self.layout(area).pieces;
        let next = pieces.partition_point(|piece| area.start + piece.end <= bytes.start);
        pieces.get(next).is_some_and(|piece| area.start + piece.start < bytes.end)
    }

    /// Whether different owners share a byte, or `None` if no byte is shared.
    pub(super) fn overlap(&mut self, a: Area, b: Area, work: &mut u64) -> Option<bool> {
        let (shapes, shift) = (&self.shapes, a.start - b.start);
        *work += 1;
        *self.overlaps.entry((a.shape, b.shape, shift)).or_insert_with(|| {
            let [own, mut rest] = [a, b].map(|area| &shapes.derived(area.shape).pieces[..]);
            *work += (own.len() + rest.len()) as u64 / 8;
            let mut overlap = None;
            for piece in own {
                while rest.first().is_some_and(|other| other.end <= piece.start + shift) {
                    rest = &rest[1..];
                }
                for other in rest.iter().take_while(|other| other.start < piece.end + shift) {
                    if other.owner != piece.owner || piece.owner.is_none() {
                        return Some(true);
                    }
                    overlap = Some(false);
                }
            }
            overlap
        })
    }
}

impl Footprint {
    fn add_pieces(self, at: i64, owners: Owners, terms: &Terms, pieces: &mut Vec<Piece>) {
        let steps = |pattern| terms.patterns.steps(pattern);
        match self {
            Self::Lanes { pattern, lanes, bytes, holder, spread } => {
                for lane in bits(lanes) {
                    let class = |classes| {
                        steps(classes)
                            .iter()
                            .position(|&step| step == steps(classes)[lane])
                            .unwrap_or(0)
                    };
                    let (at, owner, Spread { stride, most, first, last }) = match owners {
                        Owners::Lanes => (at, lane, spread),
                        Owners::Classes(classes) => (at, class(classes), spread),
                        Owners::LanesOfClass(classes) => {
                            (at + ((class(classes) as i64) << 32), lane, Spread::NONE)
                        }
                    };
                    let (own, bytes) = (steps(pattern)[lane], i64::from(bytes.max(1)));
                    let least = -(own - first).min(0).div_euclid(stride);
                    let places = (last - own).min(most).div_euclid(stride) + 1 - least;
                    let owner = Some((holder, owner as u8));
                    let piece = |place: i64, count: i64| {
                        let start = at + own + (least + place) * stride;
                        Piece { start, end: start + (count - 1) * stride + bytes, owner }
                    };
                    match places {
                        ..=0 => {}
                        _ if stride <= bytes || places > MOST_PLACES => {
                            pieces.push(piece(0, places))
                        }
                        _ => pieces.extend((0..places).map(|place| piece(place, 1))),
                    }
                }
            }
            Self::Operand { lines, bytes, swizzle, group_stride, panel_stride } => {
                let [width, group_stride, panel_stride] =
                    [swizzle.width(), group_stride, panel_stride].map(i64::from);
                for line in 0..i64::from(lines.max(1)) {
                    pieces.extend((0..bytes.max(1).into()).step_by(16).map(|byte: i64| {
                        let line = line / 8 * group_stride + line % 8 * width;
                        let plain = at + line + byte / width * panel_stride + byte % width;
                        let start = (plain >> 32 << 32) + i64::from(swizzle.apply(plain as u32));
                        Piece { start, end: start + 16, owner: None }
                    }));
                }
            }
        }
    }
}

/// The same bytes, each in one piece.
fn flatten(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.sort_unstable_by_key(|piece| piece.start);
    pieces.push(Piece { start: i64::MAX, end: i64::MAX, owner: None });
    let mut flat = Vec::<Piece>::new();
    // The piece that reaches furthest, and how far one of another owner does.
    let (mut furthest, mut shared_until) =
        (Piece { start: i64::MIN, end: i64::MIN, owner: None }, i64::MIN);
    for piece in pieces {
        for (until, owner) in [(shared_until, None), (furthest.end, furthest.owner)] {
            let (start, end) = (furthest.start, until.min(piece.start));
            match flat.last_mut() {
                _ if end <= start => continue,
                Some(last) if (last.end, last.owner) == (start, owner) => last.end = end,
                _ => flat.push(Piece { start, end, owner }),
            }
            furthest.start = end;
        }
        if piece.owner != furthest.owner {
            shared_until = shared_until.max(piece.end.min(furthest.end));
        }
        furthest =
            if piece.end > furthest.end { piece } else { Piece { start: piece.start, ..furthest } };
    }
    flat
}
