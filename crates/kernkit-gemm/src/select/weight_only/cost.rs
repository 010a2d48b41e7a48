//! What a configuration of the weight-only main loop is expected to take.
//!
//! A step leans on the tensor cores, on the schedulers that issue the unpacking, and on the bytes that
//! a multiprocessor receives. All steps together lean on device memory and on the power limit.

use crate::{
    Cluster, Code, Config, Estimate, Grid, Rates, Store,
    command::{Command, Encoding, View},
    lower::{GemmSpec, Resources, StageLayout, Weight},
    select::cost::CLOCK,
};

/// How often a launch that leaves room for the next has two of its own workgroups on a multiprocessor,
/// which then takes twice as long. It depends on the launches before, so single timings cannot fit it.
const CROWDING_CHANCE: f64 = 0.1;

/// The cycles that one stage takes, if nothing else limits it.
struct Step {
    /// Of the multiprocessor, which its other workgroups cannot use.
    busy: f64,
    /// Of the workgroup alone, whose waves wait for their own results and for their loads.
    latency: f64,
    bytes: f64,
    /// In cycles of the tensor cores that would use as much.
    energy: f64,
}

pub(in crate::select) fn estimate(command: &Command, config: &Config) -> Estimate {
    let (hardware, spec, rates) = (&command.hardware, command.spec(), &command.hardware.rates);
    let (resources, (sizes, k)) = (Resources::new(spec, config), command.extents(config));
    let (grid, size) = (Grid::new(hardware, config, &resources, command), config.cluster.size());
    let (tiles, steps) = (config.tiles(sizes) as f64, resources.steps(k) as f64);
    let [slots, places] = [1, config.occupancy].map(|it| f64::from(hardware.slots(size, it)));
    let (workers, streamed) = (f64::from(grid.workers).min(places), f64::from(grid.streamed_tiles));
    let (step, parts) = (Step::new(rates, spec, config, &resources), f64::from(size));

    // With room for the next launch, that starts beside this one, and may then crowd its own workgroups.
    let has_room = config.occupancy > 1 && workers <= slots && spec.is_asynchronous();
    let crowding = if has_room && size > 2 { rates.weight_cluster_crowding } else { 0.0 };
    let sharing = |clusters: f64| (clusters / slots).ceil();
    let (full, rest) = (((tiles - streamed) / workers).floor(), (tiles - streamed) % workers);
    let whole_steps = (steps / parts).ceil();
    let rounds = [
        (workers, full * whole_steps + (streamed * steps / workers).ceil()),
        (rest, rest.min(1.0) * whole_steps),
    ];

    let memory_us =
        rates.weight_memory_share * device_bytes(command) * 1e6 / hardware.bandwidth as f64;
    let is_uneven = !grid.workers.is_multiple_of(grid.streamed_tiles.max(1));
    let drift = 1.0 + if is_uneven { rates.weight_drift_share * streamed / tiles } else { 0.0 };
    let power_us = drift * tiles * steps * step.energy
        / f64::from(hardware.multiprocessors)
        / rates.weight_power_cycles;
    let (mut multiply_us, mut busy_us) = (0.0, 0.0);
    for (clusters, own_steps) in rounds {
        let busy = step.busy * (sharing(clusters) + crowding);
        let own_us = own_steps * near_largest([busy, step.latency]) / CLOCK;
        let share = clusters * own_steps / (tiles * whole_steps);
        multiply_us += own_us;
        busy_us += near_largest([own_us, share * memory_us, share * power_us]);
    }

    let sums = f64::from(config.tile[0] * config.tile[1]) * sharing(workers) / CLOCK;
    let each = match config.store {
        Store::Direct => rates.weight_direct_store_cycles,
        _ => rates.weight_staged_store_cycles,
    };
    let (store_us, sums) = (each * sums * config.stored_share(), sums * spec.products.len() as f64);
    let reduction_us = match config.cluster {
        Cluster::Split(_) => {
            let received = f64::from(resources.received_bytes) * sharing(workers);
            rates.weight_split_us + received / rates.weight_split_bytes / CLOCK
        }
        _ if streamed == 0.0 => 0.0,
        _ => {
            let contributors = 1.0 + (workers / streamed).ceil();
            let uneven_us = if is_uneven { rates.weight_uneven_us } else { 0.0 };
            rates.weight_stream_us
                + uneven_us
                + rates.weight_stream_sum_cycles * sums * contributors
        }
    };
    // A cluster that splits k has one tile, so later ones start afresh.
    let later = full + rest.min(1.0) + (streamed / workers).ceil() - 1.0;
    let restart_us = if size > 1 { rates.weight_launch_us / 2.0 + reduction_us } else { 0.0 };
    let filling_us =
        rates.weight_filling_share * step.bytes * workers * parts * 1e6 / hardware.bandwidth as f64;
    let start_us = rates.weight_launch_us
        + filling_us
        + if has_room { CROWDING_CHANCE * multiply_us } else { rates.weight_handover_us };
    let finish_us = store_us + reduction_us;
    let total_us = start_us + busy_us + later * (store_us + restart_us) + finish_us;
    Estimate { total_us, multiply_us, memory_us, finish_us }
}

impl Step {
    fn new(rates: &Rates, spec: &GemmSpec, config: &Config, resources: &Resources) -> Self {
        let (layout, [rows, columns]) =
            (StageLayout::new(spec, config), config.tile.map(f64::from));
        let (warpgroups, products) =
            (f64::from(config.tile_waves()) / 4.0, spec.products.len() as f64);
        // Each of a scheduler's fragments has 16 columns of the weight, and 16 of k.
        let fragments = rows / 64.0 * f64::from(resources.step) / 16.0;
        let matrix = products
            * match spec.is_asynchronous() {
                true => columns / 2.0,
                // Each wave loads all the activations, which takes shared memory as long as the products.
                false => columns * (1.0 + 0.3 * 64.0 * warpgroups / rows),
            };
        let scaling = match layout.scaled_sums {
            Some(it) => rates.weight_sum_cycles * products * 8.0 * columns / f64::from(it.rows),
            None => {
                rates.weight_scale_cycles
                    * spec.weights().filter(|it| it.group.is_some()).count() as f64
            }
        };
        let unpacking: f64 = spec.weights().map(unpacking_instructions).sum();
        let issue = rates.weight_instruction_cycles * unpacking
            + scaling
            + rates.weight_product_cycles * products;
        let fragment = near_largest([matrix, issue + rates.weight_exclusive_share * matrix]);
        let bytes = f64::from(layout.bytes);
        let receiving = bytes / rates.weight_received_bytes;
        let busy = fragments * fragment + rates.weight_stage_cycles * (1.0 + warpgroups);

        let energy = fragments * (matrix + rates.weight_issue_energy * issue)
            + rates.weight_load_energy * bytes / 128.0;

        let partials = layout.scaled_sums.map_or(1, |it| it.partials);
        let draining = rates.weight_drain_share * matrix / f64::from(partials);
        let own = fragments / warpgroups * (fragment + rates.weight_lone_share * issue + draining);
        let round_trip =
            rates.weight_latency_cycles + receiving + rates.weight_holding_share * busy;
        let latency =
            [own + rates.weight_lone_stage_cycles, round_trip / f64::from(resources.stages)];
        Self {
            busy: near_largest([busy, receiving]),
            latency: near_largest(latency),
            bytes,
            energy,
        }
    }
}

/// For a lane's eight weights of one fragment, as the assembler's output has them.
fn unpacking_instructions(Weight { code, group }: Weight) -> f64 {
    let codes = match code {
        Code::Int4 => 9.0,
        Code::Mxfp4 => 20.0,
        Code::Int8 => 14.0,
        Code::E4m3 | Code::E5m2 => 22.0,
    };
    codes + group.map_or(7.0, |rows| 160.0 / f64::from(rows))
}

/// Each tensor once, but for the weights of experts that get no rows.
fn device_bytes(command: &Command) -> f64 {
    let bytes = |view: &View| view.dense_bytes() as f64;
    let scales = command.encodings[0].iter().flat_map(Encoding::views);
    let weights: f64 = command.operands[0].iter().copied().chain(scales).map(|it| bytes(&it)).sum();
    let experts = command.ends.map_or(1, |ends| ends.sizes[1]) as f64;
    let others = command.operands[1].iter().chain(command.matrices());
    weights * command.expected_experts() / experts + others.map(bytes).sum::<f64>()
}

fn near_largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value.powi(16)).sum::<f64>().sqrt().sqrt().sqrt().sqrt()
}
