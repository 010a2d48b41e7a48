//! Shows that a launch which is too large to simulate takes each step of each tile once.

use kgraph_sim::{Global, Options};

use crate::{
    Config, Error, Step,
    lower::{GemmSpec, RECORD_WORDS, Resources, lower_schedule},
    verify::{Mismatch, zeroed},
};

type Record = [u32; RECORD_WORDS];

/// Runs the kernel's schedule, with no copies or products, on every workgroup of the launch.
pub(super) fn check(step: &Step, spec: &GemmSpec, config: &Config) -> Result<(), Error> {
    let (kernel, (sizes, k)) = (lower_schedule(spec, config)?, step.extents());
    let workers = u64::from(step.grid.workers);
    // A share of streamed steps may begin and end inside tiles.
    let rounds = config.tiles(sizes).div_ceil(workers) + if config.stream { 3 } else { 0 };
    let consumers = workers * u64::from(config.cluster.size() * config.ping_pong_consumers);
    let mut bytes = zeroed(rounds * consumers * size_of::<Record>() as u64)?;
    let globals = &mut [Global::Writable(&mut bytes)];
    kgraph_sim::simulate(&kernel.graph, &step.arguments(&kernel), globals, &Options::default())?;
    let steps = Resources::new(spec, config).steps(k);
    Ok(covers(bytemuck::pod_collect_to_vec(&bytes), sizes, config.tile, steps)?)
}

fn covers(
    mut records: Vec<Record>,
    sizes: [u64; 3],
    tile: [u32; 2],
    steps: u64,
) -> Result<(), Mismatch> {
    let [rows, cols, matrices] = sizes.map(|size| size as u32);
    // A cluster's second workgroup may lie past the edge.
    records.retain(|&[_, row, col, _, end]| end > 0 && row < rows && col < cols);
    records.sort_unstable();
    let mut tiles = records.chunk_by(|a, b| a[..3] == b[..3]);
    let fault =
        |[matrix, row, col]: [u32; 3]| Mismatch::Schedule([row, col, matrix].map(u64::from));
    for (matrix, down, across) in ndarray::indices(
        [matrices, rows.div_ceil(tile[0]), cols.div_ceil(tile[1])].map(|count| count as usize),
    ) {
        let place = [matrix as u32, down as u32 * tile[0], across as u32 * tile[1]];
        let follow = |next, record: &Record| {
            (record[..3] == place && record[3] == next).then_some(record[4])
        };
        let end = tiles.next().and_then(|segments| segments.iter().try_fold(0, follow));
        // Steps past the end of k add zeros.
        if end.is_none_or(|end| u64::from(end) < steps) {
            return Err(fault(place));
        }
    }
    tiles.next().map_or(Ok(()), |extra| Err(fault([extra[0][0], extra[0][1], extra[0][2]])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_a_repeat_or_a_stray_tile_is_a_fault() {
        let sound = [[0, 0, 0, 0, 3], [0, 0, 0, 3, 8], [0, 64, 0, 0, 8], [0, 128, 0, 0, 8], [0; 5]];
        let check = |records: &[Record]| covers(records.into(), [100, 16, 1], [64, 16], 8);
        assert_eq!(check(&sound), Ok(()));
        for (index, &[matrix, row, col, ..]) in sound[..3].iter().enumerate() {
            let fault = Err(Mismatch::Schedule([row, col, matrix].map(u64::from)));
            assert_eq!(check(&[&sound[..index], &sound[index + 1..]].concat()), fault);
            assert_eq!(check(&[&sound, &sound[index..=index]].concat()), fault);
        }
        assert_eq!(
            check(&[&sound[..], &[[1, 0, 0, 0, 8]]].concat()),
            Err(Mismatch::Schedule([0, 0, 1]))
        );
    }
}
