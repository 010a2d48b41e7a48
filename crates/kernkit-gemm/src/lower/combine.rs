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

/// The tokens of one tile's rows. Waves take rows in turn, and then lanes do.
pub(super) struct Arrivals<'a, 'k> {
    declared: &'a Declarations<'k>,
    config: &'a Config,
    first_column: Value<'k>,
    /// For each round of rows: the wave's rows from that round on, and this lane's token.
    rounds: Vec<[Value<'k>; 2]>,
}

impl<'a, 'k> Arrivals<'a, 'k> {
    /// Starts loading them.
    pub(super) fn start(
        declared: &'a Declarations<'k>,
        config: &'a Config,
        position: Position<'k>,
    ) -> Self {
        let (k, down, waves) = (declared.k, usize::from(config.swap), config.tile_waves());
        let end = position.group_end.unwrap_or(position.extent[down]);
        let round = |ahead: u32| {
            let first = position.origin[down] + k.wave() % waves + ahead;
            let count = (end - first).max(0).div_ceil(waves);
            let place = declared.buffer(TOKENS) + (first + k.lane() * waves).wide() * 4;
            [count, k.value(place.load_if(k.lane().lt(count), Type::I32, 4).first)]
        };
        let rounds = (0..config.tile[down]).step_by((waves * k.target().lanes) as usize).map(round);
        Self { declared, config, first_column: position.origin[1 - down], rounds: rounds.collect() }
    }

    /// All of a tile's waves call it once they have stored their parts.
    pub(super) fn finish(&self, spec: &CombineSpec) {
        let Self { declared, config, first_column, ref rounds } = *self;
        let (k, width) = (declared.k, config.tile[usize::from(!config.swap)]);
        let (lanes, waves) = (k.target().lanes, config.tile_waves() * config.ping_pong_consumers);
        // So many lanes add up one token.
        let sharers = (width / VECTOR).next_power_of_two().min(lanes);
        let with_expected = |&[count, token]: &[Value<'k>; 2]| {
            let token = k.keep("token", token.max(0).min(declared.size(TO, 0) - 1));
            [count, token, known_choices(declared, token)]
        };
        let rounds: Vec<_> = rounds.iter().map(with_expected).collect();
        k.sync_waves(config.tile_waves());
        for [count, token, expected] in rounds {
            let finished = k.var("finished", -1);
            k.when(k.lane().lt(count), || {
                let index =
                    token.wide() * declared.size(TO, 1).div_ceil(width) + first_column / width;
                let (counter, earlier) =
                    (declared.buffer(Slot::Counters) + index * 4, k.var("earlier", 0));
                k.push(Op::AtomicAdd {
                    dest: earlier,
                    at: counter.address(),
                    value: k.value(1).id(),
                });
                let is_last = (k.value(earlier) + 1).equals(expected);
                counter.store_if(is_last, &[k.value(0)], 4);
                k.set(finished, is_last.select(token, -1));
            });
            k.push(Op::WaveBarrier);
            k.for_range(0, count.min(lanes), lanes / sharers, |holder| {
                let token = k.shuffle(finished, holder + k.lane() / sharers);
                let own = k.lane() % sharers * VECTOR;
                k.when(k.value(0).le(token) & own.lt(width), || {
                    let (at, transposed) =
                        ([token, first_column + own], config.swap.then_some(SORTED));
                    Segment::of_lane(declared, waves, at, transposed).combine(spec, SORTED);
                });
            });
        }
    }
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
