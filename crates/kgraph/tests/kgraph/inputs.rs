//! The control graphs and queries on which node order is measured, shared with the benchmarks and
//! the conformance example.

use kgraph::{
    ControlEdge::{Contains, Sequence},
    ControlTag, KernelGraph, Op, Region, Target, Type,
    expr::Var,
};
use rand_xoshiro::{
    SplitMix64,
    rand_core::{Rng, SeedableRng},
};

/// A graph, and the random stream after it, from which queries are drawn.
pub(crate) struct Input {
    pub(crate) graph: KernelGraph,
    random: SplitMix64,
}

impl Input {
    fn kernel() -> Self {
        let mut graph = KernelGraph::new("order", Target::SM_80);
        graph.control.add(Op::Kernel);
        Self { graph, random: SplitMix64::seed_from_u64(1) }
    }

    fn below(&mut self, end: usize) -> usize {
        (self.random.next_u64() % end as u64) as usize
    }

    /// Sets a new register from that of a node before `tag`, so that a check must compare the two.
    fn assignment(&mut self, tag: ControlTag) -> Op {
        let KernelGraph { control, vars, exprs, .. } = &mut self.graph;
        let value = match control.incoming(tag).find_map(|(_, from)| control[from].written()) {
            Some(source) => exprs.var(source.first, Type::I32),
            None => exprs.int(Type::I32, 0),
        };
        Op::Assign { dest: vars.push(Var { name: "x".into(), ty: Type::I32 }), value }
    }

    /// Each node follows the one before it.
    pub(crate) fn chain(nodes: u32) -> Self {
        let mut input = Self::kernel();
        for last in 1..nodes {
            let edge = if last == 1 { Contains(Region::Body) } else { Sequence };
            let tag = input.graph.control.add(Op::Nop);
            input.graph.control.connect(ControlTag::new(last), edge, tag);
            input.graph.control[tag] = input.assignment(tag);
        }
        input
    }

    /// Loops and conditionals whose regions are random partial orders.
    pub(crate) fn nested(nodes: u32) -> Self {
        let mut input = Self::kernel();
        let condition = input.graph.exprs.int(Type::Bool, 0);
        let (mut regions, mut current) = (vec![(ControlTag::new(1), Region::Body, Vec::new())], 0);
        for _ in 1..nodes {
            if input.below(4) == 0 {
                current = input.below(regions.len());
            }
            let tag = input.graph.control.add(Op::Nop);
            let (owner, region, members) = &mut regions[current];
            if members.is_empty() || input.below(8) == 0 {
                input.graph.control.connect(*owner, Contains(*region), tag);
            } else {
                let mut picks = Vec::from([(); 2].map(|()| input.below(members.len().min(4))));
                picks.dedup();
                for back in picks {
                    input.graph.control.connect(members[members.len() - 1 - back], Sequence, tag);
                }
            }
            members.push(tag);
            let op = match input.below(32) {
                0 => Op::ForLoop { condition },
                1 => Op::Conditional { condition },
                _ => input.assignment(tag),
            };
            regions.extend(op.regions().iter().map(|&region| (tag, region, Vec::new())));
            input.graph.control[tag] = op;
        }
        input
    }

    /// 100,000 pairs of different nodes.
    pub(crate) fn queries(&mut self) -> Vec<[ControlTag; 2]> {
        let nodes = self.graph.control.nodes().count();
        let pair = |_| {
            let a = self.below(nodes);
            [a, (a + 1 + self.below(nodes - 1)) % nodes]
                .map(|index| ControlTag::new(index as u32 + 1))
        };
        (0..100_000).map(pair).collect()
    }
}
