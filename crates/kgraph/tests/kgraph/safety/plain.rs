//! Kernels with ordinary loads, stores and barriers.

use kgraph::{
    Builder, KernelGraph, Op, Type,
    op::Queue,
    safety::Rule,
    signature::{Memory, Usage},
};

use super::{breaks, kernel, passes};

/// Each trip writes a row and reads it backwards, with or without each of its barriers.
fn reversals(after_write: bool, after_read: bool) -> KernelGraph {
    kernel(128, 1, |b| {
        let row = b.shared("row", 512, 4);
        b.for_range(0, b.param("k", Type::I32, 1..=1 << 30), 64, |_| {
            (row + b.thread() * 4).store(1);
            after_write.then(|| b.barrier());
            (row + (-b.thread() + 127) * 4).load(Type::I32);
            after_read.then(|| b.barrier());
        });
    })
}

#[test]
fn a_barrier_is_needed_on_the_way_forward_and_on_the_way_back() {
    passes(&reversals(true, true));
    breaks(&reversals(false, true), Rule::NoRaces, "has no barrier between it and a read");
    breaks(&reversals(true, false), Rule::NoRaces, "when k = ");
}

#[test]
fn lanes_of_one_wave_race_but_a_lane_does_not_race_with_itself() {
    let staged = |shift: i32, barrier: bool| {
        kernel(64, 1, |b| {
            let row = b.shared("row", 256, 4) + b.wave() * 128;
            (row + b.lane() * 4).store(1);
            barrier.then(|| b.push(Op::WaveBarrier));
            (row + (b.lane() ^ shift) * 4).load(Type::I32);
        })
    };
    passes(&staged(0, false));
    passes(&staged(1, true));
    breaks(&staged(1, false), Rule::NoRaces, "another of its lanes");
}

#[test]
fn interleaved_bytes_do_not_conflict_and_overlapping_buffers_do() {
    let columns = |second_offset: u32| {
        kernel(64, 1, |b| {
            let first = b.buffer("first", Memory::Shared { offset: 0, bytes: 256 });
            let second = b.buffer("second", Memory::Shared { offset: second_offset, bytes: 256 });
            b.role(0..1, None, || (first + b.lane() * 8).store(1));
            b.role(1..2, None, || (second + b.lane() * 8).store(2));
        })
    };
    passes(&columns(4));
    breaks(&columns(8), Rule::NoRaces, "in `second`");
}

#[test]
fn neighbouring_stores_are_told_apart() {
    let pair = |stride: i32, second: i32| {
        kernel(32, 1, |b| {
            let own = b.shared("row", 256, 4) + b.lane() * stride;
            [own, own + second].into_iter().for_each(|place| place.store(1));
        })
    };
    passes(&pair(8, 4));
    passes(&pair(0, 4));
    breaks(&pair(4, 4), Rule::NoRaces, "a write by another of its lanes");
    assert_eq!(
        pair(4, 256).check().explanation,
        format!(
            "Shared Bounds: wave 0 reaches bytes 256..384 of `row`, which has 256 (node 3) at {}:{}",
            file!(),
            line!() - 11
        )
    );
}

#[test]
fn the_sides_of_a_branch_exclude_each_other_only_for_a_whole_wave() {
    let copies = |is_by_lane: bool, is_followed: bool| {
        kernel(32, 1, |b| {
            let (input, row) = (b.global("in", Usage::Input, 16), b.shared("row", 512, 16));
            let copy = |flip: u32| {
                let to = (row + (b.lane() ^ flip) * 16).address();
                b.push(Op::CopyAsync { to, from: input.address(), source_bytes: b.value(16).id() });
            };
            let own = if is_by_lane { b.lane() } else { b.value(7) };
            b.branch(own.lt(b.param("n", Type::I32, 0..=32)), || copy(0), || copy(31));
            b.when(b.param("m", Type::I32, 0..=1).equals(1) & is_followed, || copy(1));
            b.push(Op::Commit(Queue::Copy));
            b.push(Op::Wait { queue: Queue::Copy, pending: 0 });
        })
    };
    passes(&copies(false, false));
    breaks(&copies(true, false), Rule::NoRaces, "asynchronous copy");
    breaks(&copies(false, true), Rule::NoRaces, "asynchronous copy");
}

#[test]
fn a_copy_is_read_only_after_its_wait_and_a_barrier() {
    let ring = |pending: u32, barrier: bool, drain: bool| {
        kernel(64, 1, |b| {
            let (input, ring) = (b.global("in", Usage::Input, 16), b.shared("ring", 3072, 16));
            let start = |step: kgraph::Value<'_>| {
                let to = (ring + step.id() + b.thread() * 16).address();
                b.push(Op::CopyAsync { to, from: input.address(), source_bytes: b.value(16).id() });
                b.push(Op::Commit(Queue::Copy));
            };
            (0..2).for_each(|stage| start(b.value(stage * 1024)));
            b.for_range(0, b.param("steps", Type::I32, 1..=1 << 20), 1, |step| {
                b.push(Op::Wait { queue: Queue::Copy, pending });
                barrier.then(|| b.barrier());
                start((step + 2) % 3 * 1024);
                (ring + step % 3 * 1024 + (b.thread() ^ 32) * 16).load(Type::I32);
            });
            drain.then(|| b.push(Op::Wait { queue: Queue::Copy, pending: 0 }));
        })
    };
    passes(&ring(1, true, true));
    breaks(&ring(2, true, true), Rule::NoRaces, "comes before the wait for an asynchronous copy");
    breaks(&ring(1, false, true), Rule::NoRaces, "asynchronous copy");
    breaks(&ring(1, true, false), Rule::FinishedAtExit, "asynchronous copy");
}

#[test]
fn barriers_may_stand_only_where_lanes_agree() {
    let under = |condition: fn(&Builder) -> kgraph::Value<'_>| {
        kernel(64, 1, |b| b.when(condition(b), || _ = b.push(Op::WaveBarrier)))
    };
    fn data(b: &Builder) -> kgraph::Value<'_> {
        (b.global("in", Usage::Input, 4) + b.thread() * 4).load(Type::F32)
    }
    passes(&under(|b| b.thread().lt(32)));
    passes(&under(|b| b.value(0.0).lt(b.shuffle(data(b), 0))));
    passes(&under(|b| {
        let butterfly = [1, 2, 4, 8, 16].into_iter();
        butterfly.fold(data(b), |x, by| b.keep("max", x.max(b.shuffle(x, b.lane() ^ by)))).lt(9.0)
    }));
    breaks(&under(|b| b.thread().lt(48)), Rule::Convergence, "16 of the 32 lanes of wave 1");
    breaks(&under(|b| data(b).lt(7.0)), Rule::Convergence, "divergent");
    breaks(
        &under(|b| b.thread().lt(b.param("n", Type::I32, 64..=64) - 1)),
        Rule::Convergence,
        "31 of",
    );
    breaks(&under(|b| b.thread().lt(b.param("n", Type::I32, 0..=64))), Rule::Convergence, "n = 1");
}

#[test]
fn a_workgroup_barrier_may_depend_on_data_only_if_all_waves_read_the_same() {
    let by_flag = |stride: i32| {
        kernel(64, 1, |b| {
            let flag = (b.global("flags", Usage::Input, 4) + b.wave() * stride).load(Type::I32);
            b.when(flag.differs(0), || b.barrier());
        })
    };
    passes(&by_flag(0));
    breaks(&by_flag(4), Rule::NoDeadlock, "only 1 of its 2 waves");
}

#[test]
fn lanes_may_leave_a_loop_apart_if_they_meet_after_it() {
    let strided = |inside: bool| {
        kernel(64, 1, |b| {
            let row = b.shared("row", 4000, 4);
            b.for_range(b.thread(), b.param("n", Type::I32, 1..=1000), 64, |i| {
                (row + i * 4).store(1);
                inside.then(|| b.barrier());
            });
            b.barrier();
            row.load(Type::I32);
        })
    };
    passes(&strided(false));
    breaks(&strided(true), Rule::Convergence, "divergent");
}

#[test]
fn bounds_hold_for_every_lane_trip_and_argument() {
    type Write = for<'b> fn(&'b Builder, kgraph::Place<'b>);
    let sized = |bytes: u32, write: Write| kernel(32, 1, |b| write(b, b.shared("row", bytes, 4)));
    let cases: [(u32, Write); 3] = [
        (128, |b, row| (row + b.lane() * 4).store(0)),
        (4000, |b, row| (row + b.param("at", Type::I32, 0..=999) * 4).store(0)),
        (4000, |b, row| {
            let end = b.param("n", Type::I32, 0..=1000);
            b.for_range(0, end, 1, |i| (row + i * 4).store(0));
        }),
    ];
    for (bytes, write) in cases {
        passes(&sized(bytes, write));
        breaks(&sized(bytes - 4, write), Rule::SharedBounds, &format!("..{bytes} of `row`"));
    }
    passes(&sized(4, |b, row| (row + b.lane() * 4).store_if(b.lane().lt(1), &[b.lane()], 4)));
}

#[test]
fn a_read_needs_an_earlier_write() {
    let from = |offset: i32| {
        kernel(32, 1, |b| {
            let own = b.shared("rows", 256, 4) + b.lane() * 4;
            own.store(1);
            (own + offset).load(Type::I32);
        })
    };
    passes(&from(0));
    breaks(&from(128), Rule::WrittenBeforeRead, "`rows`");
}

#[test]
fn an_outer_loop_is_followed_after_short_inner_loops_too() {
    let tiles = |barrier: bool| {
        kernel(64, 1, |b| {
            let (ring, mirrored) = (b.shared("ring", 512, 4), (b.thread() ^ 32) * 4);
            let [tiles, steps] = ["tiles", "steps"].map(|name| b.param(name, Type::I32, 1..=1000));
            b.for_range(0, tiles, 1, |_| {
                b.for_range(0, steps, 1, |step| {
                    let stage = ring + step.differs(0).select(256, 0);
                    (stage + b.thread() * 4).store(1);
                    b.barrier();
                    (stage + mirrored).load(Type::I32);
                    b.when(step.differs(0) | barrier, || b.barrier());
                });
            });
        })
    };
    passes(&tiles(true));
    breaks(&tiles(false), Rule::NoRaces, "steps = 1");
}

#[test]
fn shared_memory_fits_the_target() {
    let sized = |bytes| kernel(32, 1, |b| _ = b.shared("all", bytes, 4));
    passes(&sized(227 << 10));
    breaks(&sized((227 << 10) + 4), Rule::SharedLimit, "232452 bytes");
}

#[test]
fn the_last_arriver_is_explored_and_resets_its_counter() {
    let reduce = |barrier: bool, reset: bool| {
        kernel(64, 1, |b| {
            let counter = b.global("counter", Usage::ZeroedScratch, 4) + b.wave() * 4;
            let row = b.shared("row", 256, 4) + b.wave() * 128;
            let ticket = b.var("ticket", 0);
            b.when(b.elected(), || {
                b.push(Op::AtomicAdd {
                    dest: ticket,
                    at: counter.address(),
                    value: b.value(1).id(),
                });
            });
            let last = b.param("splits", Type::I32, 2..=64) * 11 - 1;
            b.when(b.shuffle(ticket, 0).equals(last), || {
                reset.then(|| counter.store_if(b.elected(), &[b.value(0)], 4));
                (row + b.lane() * 4).store(1);
                barrier.then(|| b.push(Op::WaveBarrier));
                row.load(Type::I32);
            });
        })
    };
    passes(&reduce(true, true));
    breaks(&reduce(false, true), Rule::NoRaces, "data = ");
    breaks(&reduce(true, false), Rule::ScratchReset, "`counter`");
}

#[test]
fn a_count_passed_through_shared_memory_keeps_the_waves_in_step() {
    passes(&kernel(64, 1, |b| {
        let (cell, n) = (b.shared("count", 4, 4), b.param("n", Type::I32, 1..=100));
        cell.store_if(b.thread().equals(0), &[n], 4);
        b.barrier();
        b.role(0..1, None, || _ = b.for_range(0, n, 1, |_| b.barrier()));
        b.role(1..2, None, || _ = b.for_range(0, cell.load(Type::I32), 1, |_| b.barrier()));
    }));
}

#[test]
fn global_memory_waits_for_earlier_launches() {
    let early = |barrier: bool| {
        kernel(64, 1, |b| {
            b.role(0..1, None, || _ = b.push(Op::AwaitLaunches));
            barrier.then(|| b.barrier());
            b.global("out", Usage::Output, 4).store(0);
        })
    };
    passes(&early(true));
    breaks(&early(false), Rule::AwaitLaunches, "wave 1");
}

#[test]
fn launches_that_an_assertion_rules_out_do_not_count() {
    passes(&kernel(32, 1, |b| {
        let [rows, at] = ["rows", "at"].map(|name| b.param(name, Type::I32, 0..=1 << 20));
        b.push(Op::Assert { condition: (at.lt(rows) & rows.le(8)).id() });
        (b.shared("row", 32, 4) + at * 4).store(0);
    }));
}

#[test]
fn every_fault_is_reported_once_with_all_its_nodes() {
    let graph = kernel(64, 1, |b| {
        let (tile, small) = (b.shared("tile", 4096, 4), b.shared("small", 4, 4));
        (0..16).for_each(|row| (tile + row * 256 + b.thread() * 4).store(1));
        (0..16).for_each(|row| _ = (tile + row * 256 + (b.thread() ^ 32) * 4).load(Type::I32));
        (small + 4).load(Type::I32);
        b.when(b.elected(), || _ = b.push(Op::WaveBarrier));
    });
    let violations = graph.check().violations;
    let found: Vec<_> =
        violations.iter().map(|found| (found.constraint, found.nodes.len())).collect();
    assert_eq!(found, [("Shared Bounds", 1), ("Convergence", 1), ("No Shared Races", 32)]);
}

#[test]
fn any_lane_may_be_elected() {
    let after_lane = |writer: Option<i32>| {
        kernel(32, 1, |b| {
            let cell = b.shared("cell", 4, 4);
            b.when(writer.map_or(b.elected(), |lane| b.lane().equals(lane)), || cell.store(1));
            b.when(b.elected(), || _ = cell.load(Type::I32));
        })
    };
    passes(&after_lane(None));
    breaks(&after_lane(Some(0)), Rule::NoRaces, "elected lane = 1");
    breaks(&after_lane(Some(19)), Rule::NoRaces, "another of its lanes");
}
