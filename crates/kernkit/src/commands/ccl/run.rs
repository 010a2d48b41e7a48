//! `kernkit ccl run`.

use std::{path::PathBuf, time::Instant};

use anyhow::Result;
use ccl_topo::{
    Rank,
    execute::{Executor, Reference},
    program::Program,
};

use super::inputs::{bytes, read_program};
use crate::{
    Verdict,
    files::InFile,
    progress,
    report::{Format, Report, rounded, row},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// MSCCL XML. It is proved first, then sums 32-bit integers
    file: PathBuf,
    /// The size of the larger buffer, rounded up to whole chunks
    #[arg(long, default_value = "1MiB", value_parser = bytes)]
    bytes: u64,
    /// Be one rank of a job started by mpirun
    #[arg(long)]
    mpi: bool,
}

/// Runs a proved program on all ranks' inputs, and tells whether the outputs are right.
type Engine<'a> = &'a dyn Fn(Executor, &[Vec<u32>], &Reference<u32>) -> Result<bool>;

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Verdict> {
        let program = read_program(&self.file)?;
        if self.mpi {
            return self.run_under_mpi(&program, format);
        }
        let spinner = progress::spinner("running");
        let (report, verdict) = self.each_placement(&program, &|executor, inputs, reference| {
            let outputs = executor.run(inputs, u32::wrapping_add)?;
            Ok((0..).map(Rank).zip(outputs).all(|(rank, output)| reference.accepts(rank, &output)))
        })?;
        drop(spinner);
        report.print(format)?;
        Ok(verdict)
    }

    #[cfg(feature = "mpi")]
    fn run_under_mpi(&self, program: &Program, format: Format) -> Result<Verdict> {
        use ccl_topo::execute::mpi::{self, collective::SystemOperation, traits::*};
        let universe = anyhow::Context::context(mpi::initialize(), "MPI is already running")?;
        let world = universe.world();
        let (report, verdict) = self.each_placement(program, &|executor, inputs, reference| {
            let rank = Rank(world.rank() as u32);
            let input = inputs.get(rank.index()).map_or(&[][..], Vec::as_slice);
            let is_right =
                reference.accepts(rank, &executor.run_mpi(&world, input, u32::wrapping_add)?);
            let mut all_are_right = false;
            world.all_reduce_into(&is_right, &mut all_are_right, SystemOperation::logical_and());
            Ok(all_are_right)
        })?;
        if world.rank() == 0 {
            report.print(format)?;
        }
        Ok(verdict)
    }

    #[cfg(not(feature = "mpi"))]
    fn run_under_mpi(&self, _: &Program, _: Format) -> Result<Verdict> {
        anyhow::bail!("this kernkit was built without MPI; build it with `--features mpi`")
    }

    fn each_placement(&self, program: &Program, engine: Engine) -> Result<(Report, Verdict)> {
        let shape = program.header().shape;
        let chunk = self.bytes.div_ceil(4 * u64::from(shape.buffer_chunks())).max(1);
        let length = chunk.saturating_mul(shape.input_chunks().into());
        let mut report = Report::new(&["placement", "ranks", "bytes", "status", "wall_ms"]);
        let mut passed = true;
        for &placement in &program.header().placements {
            let executor = Executor::new(program, placement).in_file(&self.file)?;
            executor.check_memory(length.saturating_mul(4))?;
            let mut random = fastrand::Rng::with_seed(0);
            let input = |_| (0..length).map(|_| random.u32(..)).collect();
            let inputs: Vec<Vec<u32>> = Rank::all(shape.ranks()).map(input).collect();
            let reference = Reference::new(shape.collective(), &inputs, u32::wrapping_add);
            let start = Instant::now();
            let is_right = engine(executor, &inputs, &reference)?;
            passed &= is_right;
            report.push(row![
                placement.to_string(),
                shape.ranks(),
                4 * chunk * u64::from(shape.buffer_chunks()),
                if is_right { "ok" } else { "wrong" },
                rounded(start.elapsed().as_secs_f64() * 1e3, 3),
            ]);
        }
        Ok((report, Verdict::passed_if(passed)))
    }
}
