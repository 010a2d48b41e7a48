//! The cost model.

use super::{Candidate, catalog, needs::Request};
use crate::{Cluster, Config, Grid, Store, lower::Geometry};

/// What a launch is expected to take, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// All of it.
    pub total_us: f64,
    /// The busiest multiprocessor's steps along k.
    pub multiply_us: f64,
    /// Moving each byte once through device memory, which overlaps the rest.
    pub memory_us: f64,
    /// Storing tiles and adding partial sums, where that is not hidden.
    pub finish_us: f64,
}

pub(super) fn candidates(request: &Request) -> impl Iterator<Item = Candidate> {
    let legal = catalog::of(request).all(request).into_iter();
    legal.map(|solution| Candidate {
        config: solution.value,
        estimate: estimate(request, solution.value),
    })
}

fn estimate(request: &Request, config: Config) -> Estimate {
    let (spec, command, hardware) =
        (request.spec(config.swap), request.staged.command(config.swap), &request.hardware);
    let geometry = Geometry::new(spec, &config);
    let grid = Grid::new(hardware, &config, &geometry, command);
    let (tiles, steps, workers) = (
        config.tiles(command.output.sizes) as f64,
        geometry.steps(command.depth) as f64,
        f64::from(grid.workers),
    );
    let [rows, cols] = config.tile.map(f64::from);
    let (products, lines) = (spec.products.len() as f64, f64::from(config.lines));
    let (own_steps, own_tiles) = match config.cluster {
        Cluster::Split(parts) => ((steps / f64::from(parts)).ceil(), 1.0),
        _ if config.stream => ((tiles * steps / workers).ceil(), (tiles / workers).ceil()),
        _ => ((tiles / workers).ceil() * steps, (tiles / workers).ceil()),
    };
    let size = f64::from(config.cluster.size());
    let usable = f64::from(hardware.multiprocessors) * if size > 2.0 { 0.91 } else { 1.0 };
    let rounds = (workers / (usable / size).floor().max(1.0)).ceil();
    let tensor = rows * cols * products * lines / 32.0;
    let shared = rows / 64.0 * (64.0 + cols * products) * lines;
    let [down, across] = config.cluster.tiles().map(f64::from);
    let loads = (rows / across + cols * products / down) * lines * 128.0 / 40.0;
    let step = tensor.max(shared).max(loads).max(150.0) + 0.05 * loads;
    let multiply_us = rounds * own_steps * step / 1650.0;
    let views = command
        .factors
        .iter()
        .flatten()
        .chain(command.addends.iter().map(|(_, view)| view))
        .chain([&command.output]);
    let memory_us =
        1e6 * views.map(|view| view.dense_bytes() as f64).sum::<f64>() / hardware.bandwidth as f64;
    let per_element = match config.store {
        Store::Bulk(_) => 0.04,
        Store::Shifted => 0.08,
        Store::Direct => 0.2,
    };
    let store = rows * cols * per_element / 1650.0;
    let finish_us = if config.occupancy > 1 { -0.3 } else { 0.0 }
        + match config.cluster {
            Cluster::Split(parts) => 0.6 + store / f64::from(parts),
            _ if config.teams > 1 => store,
            _ => {
                store * own_tiles
                    + if config.stream {
                        1.5 + rows * cols * 4.0 / 60e3 * (workers / tiles).max(1.0)
                    } else {
                        0.0
                    }
            }
        };
    Estimate {
        total_us: 2.0
            + multiply_us.hypot(memory_us * 0.3).max(memory_us + 0.1 * multiply_us)
            + finish_us,
        multiply_us,
        memory_us,
        finish_us,
    }
}
