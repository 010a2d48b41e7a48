//! Sorts the pairs of a token and a chosen expert by expert: a counting sort.
//!
//! Each expert's workgroup reads all the ids twice, first to count and then to hand out rows. So no
//! workgroup waits for another, and the order is the same on every run.

use std::ops::Add;

use kgraph::{Place, Type};
use ktile::{Alignment, DataType, Global, Groups, Target, TileTable, Value, Workgroup};

use super::{Argument, Declarations, Slot, rows::await_previous_launch};

const THREADS: u32 = 1024;
/// The ids that a thread has in flight.
const IN_FLIGHT: u32 = 8;
/// The row of a pair whose id is out of range.
const SKIPPED: i32 = -1;

/// `I32` ids, with axes (token, choice, word). An id of 64 bits has two words.
pub(crate) const IDS: Slot = Slot::Unpacked(0);
/// Dense `I32` results: the row after each expert's last, and each pair's row.
pub(crate) const ENDS: Slot = Slot::Packed(0);
pub(crate) const ROWS: Slot = Slot::Packed(1);
/// Each sorted row's token.
pub(crate) const TOKENS: Slot = Slot::Packed(2);
/// The layer's result, with axes (token, column).
pub(crate) const RESULT: Slot = Slot::Packed(3);
/// The bytes of the counters of each table.
pub(crate) const COUNTER_BYTES: u32 = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct RouteSpec {
    pub(crate) id_words: u32,
    /// The ids are aligned and row-major, without gaps.
    pub(crate) is_dense: bool,
    pub(crate) writes_tokens: bool,
    /// Of each product whose table it writes: a cluster's tile, with the grouped axis first, and its
    /// [unit](super::GemmSpec::group_unit).
    pub(crate) tables: Vec<([u32; 2], u32)>,
    /// The type of the result, if it zeroes the tokens that no product would reach.
    pub(crate) clears: Option<DataType>,
}

pub(crate) fn table(index: usize) -> Slot {
    Slot::Packed(4 + index)
}

pub(super) fn workgroup(target: &Target) -> Workgroup {
    Workgroup::new(THREADS / target.lanes)
}

pub(super) fn lower<'k>(declared: &Declarations<'k>, spec: &RouteSpec) {
    let (k, lanes) = (declared.k, declared.k.target().lanes);
    let (choices, experts) = (declared.size(IDS, 1), declared.size(ENDS, 1));
    let (pairs, waves) = (declared.size(IDS, 0) * choices, THREADS / lanes);
    // One more workgroup takes the ids that are out of range.
    k.set_workgroups(experts + 1);
    let own = k.workgroup();
    await_previous_launch(k);

    // `visit` gets each of this thread's pairs with its expert, which is after all others past the end.
    let for_each_pair = |visit: &dyn Fn(Value<'k>, Value<'k>)| {
        k.for_range(k.thread(), pairs, THREADS * IN_FLIGHT, |first| {
            let load = |ahead: u32| {
                let pair = first + ahead * THREADS;
                let exists = pair.lt(pairs);
                let expert = expert_of(declared, spec, pair, exists);
                (pair, exists.select(expert, experts + 1))
            };
            let loaded: Vec<_> = (0..IN_FLIGHT).map(load).collect();
            loaded.into_iter().for_each(|(pair, expert)| visit(pair, expert));
        });
    };
    let count = |counter, holds: Value<'k>| k.set(counter, k.value(counter) + holds.select(1, 0));

    let (earlier, mine) = (k.var("earlier", 0), k.var("mine", 0));
    for_each_pair(&|_, expert| {
        count(earlier, expert.lt(own));
        count(mine, expert.equals(own));
    });
    let through_lane = k.scan_lanes(k.value(mine), Add::add);
    let of_wave = [k.reduce_lanes(k.value(earlier), Add::add), through_lane];
    let counts = k.shared("counts", 8 * waves, 8);
    (counts + k.wave() * 8).store_if(k.lane().equals(lanes - 1), &of_wave, 8);
    k.barrier();
    let of_waves =
        k.values((counts + k.lane() % waves * 8).load_if(k.lane().lt(waves), Type::I32, 8));
    let before_wave = |wave: Value<'k>| {
        k.reduce_lanes(of_waves[0] + k.lane().lt(wave).select(of_waves[1], 0), Add::add)
    };
    let (end, is_expert) = (before_wave(k.value(waves)), own.lt(experts));
    (declared.buffer(ENDS) + own.wide() * 4).store_if(is_expert & k.thread().equals(0), &[end], 4);

    let row = k.var("row", before_wave(k.wave()) + through_lane - mine);
    for_each_pair(&|pair, expert| {
        k.when(expert.equals(own), || {
            (declared.buffer(ROWS) + pair.wide() * 4).store(is_expert.select(row, SKIPPED));
            if spec.writes_tokens {
                (declared.buffer(TOKENS) + k.value(row).wide() * 4).store(pair / choices);
            }
            k.set(row, k.value(row) + 1);
        });
    });

    for (index, &(tile, unit)) in spec.tables.iter().enumerate() {
        // The last waves have the fewest pairs.
        k.when(is_expert & k.wave().equals(waves - 1 - index as u32), || {
            let ends = Global {
                k,
                place: declared.buffer(ENDS),
                element: DataType::I32,
                shape: [experts],
                strides: [k.value(4).wide()],
                alignment: Alignment { rows: false, vector: 1 },
                prefetches_maps: false,
            };
            let extent = [pairs, declared.argument(Argument::TableColumns(index))];
            Groups { ends, extent, tile, unit }.append_tiles(
                TileTable(declared.buffer(table(index))),
                declared.argument(Argument::TableRasterGroup(index)),
                (own, before_wave(k.value(0))..end),
                declared.buffer(Slot::Counters) + index as u32 * COUNTER_BYTES,
            );
        });
    }
    if let Some(element) = spec.clears {
        clear_skipped_tokens(declared, spec, element);
    }
}

/// A pair's expert, or the one after the last if its id is out of range.
fn expert_of<'k>(
    declared: &Declarations<'k>,
    spec: &RouteSpec,
    pair: Value<'k>,
    exists: Value<'k>,
) -> Value<'k> {
    let (k, experts) = (declared.k, declared.size(ENDS, 1));
    let load = |place: Place<'k>, bytes| k.values(place.load_if(exists, Type::I32, bytes));
    let words = if spec.is_dense {
        load(declared.buffer(IDS) + pair.wide() * (4 * spec.id_words), 4 * spec.id_words)
    } else {
        let choices = declared.size(IDS, 1);
        let place = declared.buffer(IDS)
            + declared.argument(Argument::Misalignment(IDS))
            + declared.stride(IDS, 0) * (pair / choices)
            + declared.stride(IDS, 1) * (pair % choices);
        (0..spec.id_words)
            .flat_map(|word| load(place + declared.stride(IDS, 2) * word, 4))
            .collect()
    };
    let (id, high) = (words[0], words.get(1).copied().unwrap_or(k.value(0)));
    (high.equals(0) & k.value(0).le(id) & id.lt(experts)).select(id, experts)
}

/// Zeroes the rows of tokens whose ids are all out of range. A wave takes a token.
fn clear_skipped_tokens(declared: &Declarations<'_>, spec: &RouteSpec, element: DataType) {
    let (k, lanes, experts) = (declared.k, declared.k.target().lanes, declared.size(ENDS, 1));
    let (first, step) =
        (k.wave() * (experts + 1) + k.workgroup(), (experts + 1) * (THREADS / lanes));
    k.for_range(first, declared.size(IDS, 0), step, |token| {
        let (least, choices) = (k.var("least", experts), declared.size(IDS, 1));
        k.for_range(k.lane(), choices, lanes, |choice| {
            k.set(
                least,
                expert_of(declared, spec, token * choices + choice, k.value(true)).min(least),
            );
        });
        k.when(k.reduce_lanes(k.value(least), Value::min).equals(experts), || {
            k.for_range(k.lane(), declared.size(RESULT, 1), lanes, |column| {
                let place = declared.buffer(RESULT)
                    + declared.argument(Argument::Misalignment(RESULT))
                    + (declared.stride(RESULT, 0) * token + declared.stride(RESULT, 1) * column);
                place.store_if(true, &[k.value(0)], element.bytes());
            });
        });
    });
}
