//! Scaling each group's sums instead of its weights, which is less work while a tile has few columns.

use ktile::{Distribution, Registers, Value};

/// One product's sums over the latest groups of rows.
pub(super) struct GroupSums<'k> {
    /// A stage's groups take them in turn.
    partials: Vec<Registers<'k>>,
    /// Those of the group that has not been added yet.
    scales: Registers<'k>,
}

impl<'k> GroupSums<'k> {
    pub(super) fn new(spread: &Distribution<'k>, partials: u32) -> Self {
        let partials = (0..partials).map(|_| spread.registers("partial")).collect();
        Self { partials, scales: spread.row_registers("scales") }
    }

    /// Where one of a stage's groups is summed. Their count is a multiple of that of the partials.
    pub(super) fn partial(&self, group: u32) -> &Registers<'k> {
        &self.partials[group as usize % self.partials.len()]
    }

    fn before(&self, group: u32) -> &Registers<'k> {
        self.partial(group + self.partials.len() as u32 - 1)
    }

    /// So that the first group can add the one before it, as any other does.
    pub(super) fn clear(&self) {
        self.before(0).set(0.0);
        self.scales.set(0.0);
    }

    /// Adds the group before this one, whose products have ended.
    pub(super) fn add_before(&self, group: u32, sums: &Registers<'k>) {
        sums.set(self.before(group).fma(&self.scales, sums));
    }

    /// From one for each of the lane's rows, in rising order.
    pub(super) fn set_scales(&self, mut scales: impl Iterator<Item = Value<'k>>) {
        self.scales.set(self.scales.map(|old| scales.next().unwrap_or(old)));
    }
}
