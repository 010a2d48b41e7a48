//! Turns the tree of regions into instructions with jumps, without recursion.

use kgraph::{ControlTag, KernelGraph, Op, Region, Schedule};

use super::{Action, Instruction, Trip};

enum Task {
    Node(ControlTag),
    Region(ControlTag, Region),
    Emit(ControlTag, Action),
    /// Emits a jump forwards, and opens it.
    Jump(ControlTag, Action),
    /// Points the newest open jump at the next instruction.
    Land,
    /// Emits an `Else`, on which the open `If` lands, and opens it.
    Else(ControlTag),
    /// Emits the jump back to the start of the newest loop.
    Repeat(ControlTag),
}

pub(super) fn flatten<'g>(graph: &'g KernelGraph, schedule: &Schedule) -> Vec<Instruction<'g>> {
    let root = schedule.root();
    let instruction = |node, action| {
        let op = &graph.control[node];
        Instruction { node, op, action, steps: 0..0, touched: 0..0, whole_wave: false }
    };
    let (mut code, mut jumps, mut loops) = (Vec::new(), Vec::new(), Vec::new());
    let mut tasks = vec![Task::Emit(root, Action::End), Task::Node(root)];
    while let Some(task) = tasks.pop() {
        let here = code.len();
        match task {
            Task::Node(node) => {
                let start = tasks.len();
                expand(node, &graph.control[node], &mut tasks);
                tasks[start..].reverse();
            }
            Task::Region(owner, region) => {
                tasks.extend(schedule.region(owner, region).iter().rev().copied().map(Task::Node));
            }
            Task::Emit(node, action) => {
                if matches!(action, Action::Loop) {
                    loops.push(here + 1);
                }
                code.push(instruction(node, action));
            }
            Task::Jump(node, action) => {
                jumps.push(here);
                code.push(instruction(node, action));
            }
            Task::Land => land(&mut code, jumps.pop()),
            Task::Else(node) => {
                land(&mut code, jumps.pop());
                tasks.push(Task::Jump(node, Action::Else(0)));
            }
            Task::Repeat(node) => {
                code.extend(
                    loops.pop().map(|top| instruction(node, Action::Repeat(top, Trip::Anything))),
                );
            }
        }
    }
    code
}

/// Appends a node's tasks, in the order in which they are done.
fn expand(node: ControlTag, op: &Op, tasks: &mut Vec<Task>) {
    let region = |region| Task::Region(node, region);
    let emit = |action| Task::Emit(node, action);
    let jump = |action| Task::Jump(node, action);
    let body = region(Region::Body);
    match op {
        Op::Kernel | Op::Scope(_) | Op::SetCoordinate { .. } => tasks.push(body),
        Op::Nop => {}
        Op::Role { .. } => tasks.extend([jump(Action::Role(0)), body, Task::Land]),
        Op::Conditional { .. } => {
            tasks.extend([jump(Action::If(0)), body, Task::Else(node), region(Region::Else)]);
            tasks.extend([Task::Land, emit(Action::Join)]);
        }
        Op::ForLoop { .. } => {
            tasks.extend([region(Region::Initialize), emit(Action::Loop), jump(Action::Test(0))]);
            tasks.extend([body, region(Region::ForLoopIncrement), Task::Repeat(node)]);
            tasks.extend([Task::Land, emit(Action::Join)]);
        }
        Op::DoWhile { .. } => {
            tasks.extend([emit(Action::Loop), body, jump(Action::Test(0)), Task::Repeat(node)]);
            tasks.extend([Task::Land, emit(Action::Join)]);
        }
        _ => tasks.push(emit(Action::Run)),
    }
}

fn land(code: &mut [Instruction<'_>], jump: Option<usize>) {
    let here = code.len();
    if let Some(Action::Role(to) | Action::If(to) | Action::Else(to) | Action::Test(to)) =
        jump.map(|jump| &mut code[jump].action)
    {
        *to = here;
    }
}
