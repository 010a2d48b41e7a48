//! An epilogue that adds up tokens' rows. No wave waits for another workgroup.
//!
//! Each token has a counter for each tile's width of columns. Whoever stores its last row there adds
//! them all, in the order of its choices, and clears the counter.

use kgraph::{Op, Type};
use ktile::Value;

use super::{
    Declarations, Slot,
    rows::{CombineSpec, SORTED_ROWS, Segment, TO, TOKENS, VECTOR},
    tiles::Position,
};
use crate::Config;

/// The product's own result, which other workgroups read.
pub(crate) const SORTED: Slot = Slot::Partials;
/// The choices that a lane looks at at once.
const CHOICES_IN_FLIGHT: u32 = 8;

/// All of a tile's waves call it once they have stored their parts.
pub(super) fn arrive<'k>(
    declared: &Declarations<'k>,
    (spec, config): (&CombineSpec, &Config),
    position: Position<'k>,
) {
    let (k, down, waves) = (declared.k, usize::from(config.swap), config.tile_waves());
    let (lanes, width, first_column) =
        (k.target().lanes, config.tile[1 - down], position.origin[1 - down]);
    let end = position.group_end.unwrap_or(position.extent[down]);
    // Waves take rows in turn, and so many lanes add up one token.
    let sharers = (width / VECTOR).next_power_of_two().min(lanes);
    k.sync_waves(waves);
    k.for_range(position.origin[down] + k.wave() % waves, end, waves * lanes, |first| {
        let row = first + k.lane() * waves;
        let token = (declared.buffer(TOKENS) + row.wide() * 4).load_if(row.lt(end), Type::I32, 4);
        let token = k.keep("token", k.value(token.first).max(0).min(declared.size(TO, 0) - 1));
        let (expected, finished) = (known_choices(declared, token), k.var("finished", -1));
        k.when(row.lt(end), || {
            let index = token.wide() * declared.size(TO, 1).div_ceil(width) + first_column / width;
            let (counter, earlier) =
                (declared.buffer(Slot::Counters) + index * 4, k.var("earlier", 0));
            k.push(Op::AtomicAdd { dest: earlier, at: counter.address(), value: k.value(1).id() });
            let is_last = (k.value(earlier) + 1).equals(expected);
            counter.store_if(is_last, &[k.value(0)], 4);
            k.set(finished, is_last.select(token, -1));
        });
        k.push(Op::WaveBarrier);
        k.for_range(0, (end - first).div_ceil(waves).min(lanes), lanes / sharers, |holder| {
            let token = k.shuffle(finished, holder + k.lane() / sharers);
            let own = k.lane() % sharers * VECTOR;
            let (exists, all) =
                (k.value(0).le(token) & own.lt(width), waves * config.ping_pong_consumers);
            k.when(exists, || {
                let (at, transposed) = ([token, first_column + own], config.swap.then_some(SORTED));
                Segment::of_lane(declared, all, at, transposed).combine(spec, SORTED);
            });
        });
    });
}

/// How many of a token's choices have a row.
fn known_choices<'k>(declared: &Declarations<'k>, token: Value<'k>) -> Value<'k> {
    let (k, choices) = (declared.k, declared.size(SORTED_ROWS, 1));
    let (count, place) =
        (k.var("known", 0), declared.buffer(SORTED_ROWS) + declared.stride(SORTED_ROWS, 0) * token);
    k.for_range(0, choices, CHOICES_IN_FLIGHT, |first| {
        let is_known = |ahead: u32| {
            let exists = (first + ahead).lt(choices);
            let row = (place + (first + ahead).wide() * 4).load_if(exists, Type::I32, 4);
            (exists & k.value(0).le(row.first)).select(1, 0)
        };
        let each: Vec<_> = (0..CHOICES_IN_FLIGHT).map(is_known).collect();
        k.set(count, each.into_iter().fold(k.value(count), |sum, it| sum + it));
    });
    k.value(count)
}
