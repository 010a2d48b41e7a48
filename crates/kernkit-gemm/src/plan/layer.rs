//! The plans of a layer's stages, which share tensors that no problem has.

use ktile::{Groups, TileTable};
use scratch::ScratchPolicy;

use super::{Plan, Step};
use crate::{
    DataType,
    command::{Source, View},
    lower::{Argument, Slot, Spec, combine, route, rows},
};

/// The table of tiles that a grouped product takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    /// A cluster's, with the grouped axis first, and its [unit](crate::lower::GemmSpec::group_unit).
    tile: [u32; 2],
    unit: u32,
    columns: u64,
    raster_group: u32,
    pub(crate) bytes: u64,
}

impl Plan {
    /// Of one launch, of whose tensors so many are inputs.
    pub(crate) fn of_step(step: Step, inputs: usize) -> Self {
        Self { steps: vec![step], inputs, ..Self::default() }
    }

    /// Drops the launch that writes its product's table, and says what another must write.
    pub(crate) fn take_table(&mut self) -> Option<Table> {
        let at = self.steps.iter().position(|it| matches!(it.spec, Spec::Groups(..)))?;
        let step = self.steps.remove(at);
        let Spec::Groups(spec, tile, unit) = &step.spec else { return None };
        let ([rows, columns, _], _) = step.extents();
        let extent = spec.grouped_first([rows, columns]);
        let bytes =
            TileTable::bytes(Groups::most_tiles(step.view(Slot::Ends).sizes[1], extent, *tile));
        let (tile, unit, raster_group) = (*tile, *unit, step.grid.raster_group);
        Some(Table { tile, unit, columns: extent[1], raster_group, bytes })
    }

    /// Gives its last launch these tensors too, or in place of its own, and so any that writes its
    /// table. So many are then inputs.
    pub(crate) fn with_views(mut self, views: Vec<(Slot, View)>, inputs: usize) -> Self {
        let Some((step, earlier)) = self.steps.split_last_mut() else { return self };
        let tables = earlier.iter_mut().filter(|it| matches!(it.spec, Spec::Groups(..)));
        tables.for_each(|it| it.views.extend(&views));
        step.views.splice(0..0, views);
        self.inputs = inputs;
        let Spec::Gemm(spec, config) = &step.spec else { return self };
        if spec.fusion.combines.is_none() {
            return self;
        }
        let [tokens, columns, _] = step.view(rows::TO).sizes;
        let across = columns.div_ceil(config.tile[usize::from(!config.swap)].into());
        step.views.push((combine::SORTED, *step.view(Slot::Output(0))));
        self.with_counters(4 * tokens * across)
    }

    /// Lets its routing kernel write these tables.
    pub(crate) fn with_tables(mut self, tables: &[Table]) -> Self {
        let Some(Step { spec: Spec::Route(_, spec), arguments, .. }) = self.steps.last_mut() else {
            return self;
        };
        for (index, table) in tables.iter().enumerate() {
            spec.tables.push((table.tile, table.unit));
            arguments.push((Argument::TableColumns(index), table.columns));
            arguments.push((Argument::TableRasterGroup(index), table.raster_group.into()));
        }
        self.with_counters(tables.len() as u64 * u64::from(route::COUNTER_BYTES))
    }

    /// For its last launch, which has none yet.
    fn with_counters(mut self, bytes: u64) -> Self {
        let (source, element) = (Source::Zeroed(0), DataType::I32);
        let view = View { source, element, sizes: [1; 3], strides: [0; 3], misalignment: 0 };
        self.steps.last_mut().into_iter().for_each(|step| step.views.push((Slot::Counters, view)));
        self.scratch_bytes[ScratchPolicy::ZeroedBeforeAndAfter as usize] = bytes;
        self
    }
}
