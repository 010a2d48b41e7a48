//! Starts clusters, and gives their waves turns in a seeded order.

use kgraph::{
    expr::{Hardware, Scalar},
    signature::Usage,
};
use rustc_hash::FxHashSet;

use crate::{
    Fault, FaultKind, Global, Options, Report, Written,
    cluster::{Cluster, Status},
    fault::MAX_SITES,
    globals::Tracked,
    lanes, mfma,
    order::Shadow,
    product::Product,
    program::Program,
    registers::{self, Registers},
    turn::{Block, Turn},
};

/// A sum over a long dimension writes nothing until its end.
const PATIENCE_PER_BYTE: u64 = 8;

const MAX_RESIDENT_SLOTS: usize = 1 << 26;
const MAX_RESIDENT_WAVES: usize = 1 << 16;

/// All that the resident clusters have in common. Their waves are numbered through.
pub(crate) struct Machine<'a, const LANES: usize> {
    pub program: &'a Program<'a>,
    pub patience: u64,
    pub registers: Registers<'a, LANES>,
    pub globals: Vec<Tracked<'a>>,
    /// Counts the changes to global memory.
    pub memory_version: u64,
    pub product: Product,
    pub mfma: mfma::Product,
    /// Kept from one operand to the next for its memory.
    pub blocks: Vec<Block>,
    /// The waves that can run, but for the one that does.
    pub ready: Vec<usize>,
    /// The waves that wait for global memory to change.
    pub polling: Vec<usize>,
    elected: usize,
}

pub(crate) fn run(
    program: &Program<'_>,
    globals: &mut [Global<'_>],
    options: &Options,
) -> Result<Report, Fault> {
    match program.graph.target.lanes {
        32 => run_waves_of::<32>(program, globals, options),
        64 => run_waves_of::<64>(program, globals, options),
        other => {
            let cause = format!("the simulator runs waves of 32 or 64 lanes, not {other}");
            Err(Fault::new(FaultKind::Malformed, cause))
        }
    }
}

fn run_waves_of<const LANES: usize>(
    program: &Program<'_>,
    globals: &mut [Global<'_>],
    options: &Options,
) -> Result<Report, Fault> {
    let grid = &program.grid;
    let count = count_clusters(program, options)?;
    let mut waiting =
        (0..count).map(|n| options.clusters.as_ref().map_or(n, |all| all[n as usize]));
    let (resident, waves) = (options.resident.min(count) as usize, grid.cluster_waves());
    if resident * waves > MAX_RESIDENT_WAVES.min(MAX_RESIDENT_SLOTS / program.slots.own.max(1)) {
        let cause = "the resident clusters have over 2^16 waves or 2^26 registers";
        return Err(Fault::new(FaultKind::Launch, cause));
    }
    let mut random = fastrand::Rng::with_seed(options.seed);
    let bytes = globals.iter().map(|global| global.bytes().len() as u64).sum::<u64>();
    let mut machine = Machine::<LANES> {
        program,
        patience: options.patience.saturating_add(PATIENCE_PER_BYTE * bytes),
        registers: Registers::new(&program.slots.types, program.slots.own, resident * waves),
        globals: Tracked::all(program, globals)?,
        memory_version: 0,
        product: Product::default(),
        mfma: mfma::Product::default(),
        blocks: Vec::new(),
        ready: Vec::new(),
        polling: Vec::new(),
        elected: random.u32(..LANES as u32) as usize,
    };
    for &(slot, value) in &program.slots.constants {
        machine.registers.set_uniform(slot, value);
    }
    let mut clusters: Vec<_> = (waiting.by_ref().take(resident).enumerate())
        .map(|(seat, index)| machine.start(seat, index, vec![0; grid.ranks * grid.shared_stride]))
        .collect();

    while !machine.ready.is_empty() {
        let wave = machine.ready.swap_remove(random.u32(..machine.ready.len() as u32) as usize);
        let cluster = &mut clusters[wave / waves];
        let length = 1 << random.u32(..10);
        Turn::new(&mut machine, cluster, wave).run(length)?;
        if cluster.live == 0
            && let Some(index) = waiting.next()
        {
            *cluster = machine.start(wave / waves, index, std::mem::take(&mut cluster.shared));
        }
    }
    if clusters.iter().any(|cluster| cluster.live > 0) {
        return Err(deadlock(program, &clusters, waiting.len()));
    }

    let written = |global: &Tracked<'_>| global.shadow.as_ref().map(Shadow::written);
    let written: Vec<_> = machine.globals.iter().map(|g| written(g).unwrap_or_default()).collect();
    if count == grid.clusters {
        machine.check_zeroed(&written)?;
    }
    let ranks = grid.ranks as u32;
    Ok(Report { workgroups_run: count * ranks, workgroups: grid.clusters * ranks, written })
}

fn count_clusters(program: &Program<'_>, options: &Options) -> Result<u32, Fault> {
    let refuse = |cause: String| Err(Fault::new(FaultKind::Launch, cause));
    let all = program.grid.clusters;
    if options.resident == 0 {
        return refuse("at least one cluster must be resident".into());
    }
    let Some(chosen) = &options.clusters else { return Ok(all) };
    let mut seen = FxHashSet::default();
    match chosen.iter().find(|&&index| index >= all || !seen.insert(index)) {
        Some(index) => refuse(format!("cluster {index} is chosen twice, or is not below {all}")),
        None => Ok(chosen.len() as u32),
    }
}

impl<const LANES: usize> Machine<'_, LANES> {
    /// Makes cluster `index` of the launch the `seat`th resident one.
    fn start(&mut self, seat: usize, index: u32, shared: Vec<u8>) -> Cluster {
        let (grid, slots) = (&self.program.grid, &self.program.slots);
        for wave in 0..grid.cluster_waves() {
            let number = seat * grid.cluster_waves() + wave;
            let (rank, registers) = (wave / grid.waves, &mut self.registers);
            registers.select(number);
            registers.clear();
            for &(slot, which) in &slots.hardware {
                let uniform = match which {
                    Hardware::Wave => wave % grid.waves,
                    Hardware::Workgroup => index as usize * grid.ranks + rank,
                    Hardware::Rank => rank,
                    Hardware::Lane | Hardware::Elected => {
                        let value = |lane| match which {
                            Hardware::Lane => lane as u32,
                            _ => (lane == self.elected).into(),
                        };
                        registers.set_row(slot, lanes::below(LANES), &std::array::from_fn(value));
                        continue;
                    }
                };
                registers.set_uniform(slot, Scalar::I32(uniform as i32));
            }
            registers::evaluate(registers, &slots.prologue);
            self.ready.push(number);
        }
        Cluster::new(self.program, index, shared)
    }

    /// Wakes the waves that poll.
    pub(crate) fn memory_changed(&mut self) {
        self.memory_version += 1;
        self.ready.append(&mut self.polling);
    }

    fn check_zeroed(&self, written: &[Written]) -> Result<(), Fault> {
        for (((name, usage), global), written) in
            self.program.globals().zip(&self.globals).zip(written)
        {
            if usage == Usage::ZeroedScratch
                && let Some(byte) = written.ranges().flatten().find(|&at| global.bytes()[at] != 0)
            {
                let cause = format!("byte {byte} of `{name}` is not zero when the launch ends");
                let writer = global.shadow.as_ref().and_then(|shadow| shadow.last_change(byte));
                let sites = writer.iter().map(|stamp| self.program.site_of(stamp));
                return Err(sites.fold(Fault::new(FaultKind::DirtyScratch, cause), Fault::at));
            }
        }
        Ok(())
    }
}

fn deadlock(program: &Program<'_>, clusters: &[Cluster], unstarted: usize) -> Fault {
    let (mut causes, mut sites, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
    for cluster in clusters {
        for (index, wave) in cluster.waves.iter().enumerate() {
            let workgroup = &cluster.workgroups[index / program.grid.waves];
            let awaited = match wave.status {
                Status::Ready | Status::Ended => continue,
                _ if sites.len() == MAX_SITES || !seen.insert(wave.pc) => continue,
                Status::Barrier(id) => {
                    let barrier = &workgroup.barriers[&id];
                    let (arrived, expected) = (barrier.arrivals.len(), barrier.expected);
                    format!("barrier {id}, which {arrived} of {expected} waves have reached")
                }
                Status::Phase(barrier) => {
                    let barrier = &cluster.phase_barriers[barrier];
                    let state = if barrier.bytes < 0 { "too many" } else { "to come" };
                    format!(
                        "phase {} of the barrier at shared byte {}, which lacks {} arrivals and has {} bytes {state}",
                        barrier.time,
                        barrier.address % program.grid.shared_stride,
                        barrier.pending,
                        barrier.bytes.abs()
                    )
                }
                Status::Cluster => {
                    format!("{} more waves of its cluster", cluster.live - cluster.barrier.arrived)
                }
                Status::Product(_) => "the rest of its warpgroup".into(),
                Status::Polling if unstarted == 0 => "global memory to change".into(),
                Status::Polling => {
                    format!("global memory to change, while {unstarted} clusters cannot start")
                }
            };
            let site = program.site(wave.pc, cluster.index, index);
            causes.push(format!("node {} waits for {awaited}", site.node));
            sites.push(site);
        }
    }
    sites.into_iter().fold(Fault::new(FaultKind::Deadlock, causes.join("; ")), Fault::at)
}
