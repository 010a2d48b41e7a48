//! Follows symbolic values through a run, and checks the outputs.

use super::{
    Fault, Mismatch,
    races::Cells,
    trace::Trace,
    values::{Value, Values},
};
use crate::{
    Rank, Shape,
    program::{Buffer, Op, Place, Program},
    step::Site,
};

pub(super) fn check(trace: &Trace, cells: &Cells, shape: Shape) -> Result<(), Fault> {
    let mut values = Values::new(shape);
    let cell_of =
        |rank, buffer, position: u32| cells.at(rank, Place { buffer, offset: position as i32 });
    // Each cell's value, and the event that wrote it.
    let mut memory = vec![(Value::UNWRITTEN, None); cells.len];
    for rank in Rank::all(shape.ranks()) {
        for position in 0..shape.input_chunks() {
            if let Some(cell) = cell_of(rank, Buffer::Input, position) {
                memory[cell].0 = values.input(rank, position);
            }
        }
    }

    let mut in_flight: Vec<Option<Value>> = vec![None; trace.events.len()];
    let mut first_unwritten_read = None;
    for (id, event) in (0u32..).zip(&trace.events) {
        let (step, rank) = (trace.step(event), trace.block(event).rank);
        if step.moves() == 0 {
            continue;
        }
        let locate = |first: Place| {
            let place = first.after(event.part);
            cells
                .at(rank, place)
                .ok_or_else(|| Fault::OutsideBuffer { site: trace.site(event), place })
        };
        let mut result = event.sender.and_then(|sender| in_flight[sender as usize].take());
        if let Some(sender) = event.sender.map(|sender| &trace.events[sender as usize])
            && trace.step(sender).count != step.count
        {
            let (sent, received) = (trace.step(sender).count, step.count);
            let (sender, receiver) = (trace.site(sender), trace.site(event));
            return Err(Fault::CountMismatch { sender, sent, receiver, received });
        }
        let operands = [(step.src, step.op.reads()), (step.dst, step.op == Op::Reduce)];
        for (place, _) in operands.into_iter().filter(|&(_, is_read)| is_read) {
            let operand = memory[locate(place)?].0;
            if operand == Value::UNWRITTEN {
                first_unwritten_read.get_or_insert(id);
            }
            result = Some(result.map_or(operand, |so_far| values.sum(so_far, operand)));
        }
        if step.op.writes() {
            memory[locate(step.dst)?] = (result.unwrap_or_default(), Some(id));
        }
        in_flight[id as usize] = result.filter(|_| step.op.sends());
    }

    let site = |id: u32| trace.site(&trace.events[id as usize]);
    if let Some(id) = in_flight.iter().position(Option::is_some) {
        return Err(Fault::Unreceived { site: site(id as u32) });
    }
    for rank in Rank::all(shape.ranks()) {
        for position in 0..shape.output_chunks() {
            let cell = cell_of(rank, Buffer::Output, position);
            let (value, writer) = cell.map(|cell| memory[cell]).unwrap_or_default();
            values.check(value, rank, position).map_err(|mismatch| {
                let is_unwritten = mismatch == Mismatch::Unwritten && writer.is_some();
                let culprit = if is_unwritten { first_unwritten_read } else { writer };
                Fault::Result { rank, position, mismatch, site: culprit.map(site) }
            })?;
        }
    }
    Ok(())
}

/// The steps were followed one by one, which is right only if fusing them changes nothing.
pub(super) fn check_fusion(program: &Program) -> Result<(), Fault> {
    for (rank, part) in (0..).map(Rank).zip(program.ranks()) {
        for (block, steps) in (0..).zip(&part.blocks) {
            if let Some(step) = steps.misfused_reduction() {
                return Err(Fault::Misfused { site: Site { rank, block, step: step as u32 } });
            }
        }
    }
    Ok(())
}

pub(super) fn writes_input(program: &Program) -> bool {
    let blocks = program.ranks().iter().flat_map(|rank| &rank.blocks);
    let mut steps = blocks.flat_map(|block| &block.steps);
    steps.any(|step| step.moves() > 0 && step.op.writes() && step.dst.buffer == Buffer::Input)
}
