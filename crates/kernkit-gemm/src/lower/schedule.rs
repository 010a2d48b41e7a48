//! A kernel that only writes down its work, so that all of a large launch can be simulated.

use kgraph::passes::Pipeline as Passes;
use ktile::Workgroup;

use super::{GemmSpec, Resources, Slot, build, tiles::Tiles};
use crate::{Config, Error, Kernel};

/// A record has the matrix, first row, first column, first k-block and end k-block of some work.
pub(crate) const RECORD_WORDS: usize = 5;

/// A wave stands for each ping-pong consumer. Its `n`-th record is in the `n`-th round of one record
/// for every wave of the launch.
pub(crate) fn lower_schedule(spec: &GemmSpec, config: &Config) -> Result<Kernel, Error> {
    const RECORD_BYTES: u32 = 4 * RECORD_WORDS as u32;
    let workgroup =
        Workgroup { cluster: config.cluster.size(), ..Workgroup::new(config.ping_pong_consumers) };
    build("schedule", spec.target, workgroup, |declared| {
        let (k, tiles) =
            (declared.k, Tiles::new(declared, spec, config, &Resources::new(spec, config)));
        let waves =
            k.value(k.edit(|graph| graph.signature.workgroups)).wide() * config.ping_pong_consumers;
        let record =
            k.var("record", (k.workgroup() * config.ping_pong_consumers + k.wave()).wide());
        tiles.schedule.every(config.ping_pong_consumers, k.wave()).for_each_work(|work| {
            let position = tiles.locate(work);
            let [row, column] =
                [0, 1].map(|axis| position.piece_origin[axis] + position.origin[axis]);
            let words: [_; RECORD_WORDS] =
                [position.batch, row, column, work.first_block, work.end_block];
            let place = declared.buffer(Slot::Output(0)) + k.value(record) * RECORD_BYTES;
            for (index, word) in (0..).zip(words) {
                (place + 4 * index).store_if(k.lane().equals(0), &[word], 4);
            }
            k.set(record, k.value(record) + waves);
        });
        Passes::new()
    })
}
