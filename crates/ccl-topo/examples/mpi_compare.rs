//! Compares every algorithm and collective with MPI's own: `mpirun -np 4 mpi_compare`.

use std::{error::Error, num::NonZeroU32, process::ExitCode};

use ccl_topo::{
    Collective, Rank, Schedule, Shape,
    execute::Executor,
    generate::Algorithm,
    network::{Network, Speed},
    program::{Lowering, Placement},
    synth,
    topology::Topology,
};
use mpi::{collective::SystemOperation, topology::SimpleCommunicator, traits::*};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let universe = mpi::initialize().ok_or("MPI is already running")?;
    let world = universe.world();
    let (rank, ranks) = (Rank(world.rank() as u32), world.size() as u32);
    let mut random = fastrand::Rng::with_seed(rank.0.into());
    let (mut runs, mut misses) = (0, 0);
    for collective in Collective::all(Rank(ranks - 1)) {
        for schedule in schedules(collective, ranks)? {
            // MPI sends the short messages at once, and the long ones only when they are received.
            for (placement, chunk) in [(Placement::OutOfPlace, 1 << 13), (Placement::InPlace, 3)] {
                if (collective, placement) == (Collective::AllToAll, Placement::InPlace) {
                    continue;
                }
                let program = Lowering { placement, ..Lowering::default() }.lower(&schedule)?;
                let length = chunk * schedule.shape().input_chunks();
                let input: Vec<i64> = (0..length).map(|_| random.i32(..).into()).collect();
                let ours =
                    Executor::new(&program, placement)?.run_mpi(&world, &input, |a, b| a + b)?;
                runs += 1;
                if mpi_own(&world, collective, &input).is_some_and(|theirs| theirs != ours) {
                    eprintln!(
                        "rank {rank}: run {runs}, {collective} {placement}, differs from MPI's"
                    );
                    misses += 1;
                }
            }
        }
    }
    println!("rank {rank}: {} of {runs} runs agree with MPI", runs - misses);
    Ok(if misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn schedules(collective: Collective, ranks: u32) -> Result<Vec<Schedule>, ccl_topo::Error> {
    let ring = Network::from_topology(
        &Topology::Ring,
        ranks,
        Speed { gbytes_per_s: 1.0, latency_us: 1.0 },
    )?;
    let found = synth::synthesize(&ring, Shape::per_rank(collective, ranks, 2)?, 1 << 16)?;
    let classic = Algorithm::all(NonZeroU32::MIN.saturating_add(1));
    let classic = classic.into_iter().map(|algorithm| algorithm.generate(collective, ranks, 2));
    classic.chain([Ok(found.timeline.into_schedule())]).collect()
}

/// MPI's result, on the ranks where there is one.
fn mpi_own(world: &SimpleCommunicator, collective: Collective, input: &[i64]) -> Option<Vec<i64>> {
    let (ranks, sum) = (world.size() as usize, SystemOperation::sum());
    let mut output = input.to_vec();
    match collective {
        Collective::AllReduce => world.all_reduce_into(input, &mut output[..], sum),
        Collective::AllGather => {
            output.resize(input.len() * ranks, 0);
            world.all_gather_into(input, &mut output[..]);
        }
        Collective::ReduceScatter => {
            output.truncate(input.len() / ranks);
            world.reduce_scatter_block_into(input, &mut output[..], sum);
        }
        Collective::Broadcast(root) => {
            world.process_at_rank(root.0 as i32).broadcast_into(&mut output[..])
        }
        Collective::Reduce(root) if root.0 as i32 == world.rank() => {
            world.this_process().reduce_into_root(input, &mut output[..], sum);
        }
        Collective::Reduce(root) => {
            world.process_at_rank(root.0 as i32).reduce_into(input, sum);
            return None;
        }
        Collective::AllToAll => world.all_to_all_into(input, &mut output[..]),
    }
    Some(output)
}
