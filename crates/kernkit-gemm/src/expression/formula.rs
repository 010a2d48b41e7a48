//! The element-wise part of an expression, as a list in which operands precede their users.

use kgraph::Id;

/// A node's position in its [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(u32);

impl Id for NodeId {
    fn from_index(index: usize) -> Self {
        Self(index as u32)
    }
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The bits of an `f32`.
    Number(u32),
    /// A number that each launch gives.
    Parameter(usize),
    Product(usize),
    /// An epilogue operand.
    EpilogueOperand(usize),
    Function(Function, NodeId),
    Arithmetic(Arithmetic, NodeId, NodeId),
    /// The last where the first is 0, and else the second.
    Where(NodeId, NodeId, NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Neg,
    Relu,
    Gelu,
    GeluErf,
    Silu,
    Sigmoid,
    Tanh,
    Exp,
    Abs,
    Sqrt,
    Rsqrt,
    Log,
    Erf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    /// The second, which is a term with the first as a scalar factor: zero if that is, even beside a NaN.
    Silence,
    Div,
    Min,
    Max,
    Pow,
    /// Comparisons give 1 or 0. Only `NotEqual` holds of a NaN.
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
}

/// Its value is that of its last node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula(Vec<Node>);

impl Arithmetic {
    /// What a reduction by `Min`, `Max` or else `Add` makes of no elements.
    pub(crate) fn identity(self) -> f32 {
        match self {
            Self::Min => f32::INFINITY,
            Self::Max => f32::NEG_INFINITY,
            _ => 0.0,
        }
    }
}

impl Node {
    pub(crate) const ZERO: Self = Self::Number(0);

    pub(super) fn operands(self) -> impl Iterator<Item = NodeId> {
        let operands = match self {
            Self::Function(_, a) => [Some(a), None, None],
            Self::Arithmetic(_, a, b) => [Some(a), Some(b), None],
            Self::Where(a, b, c) => [a, b, c].map(Some),
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

impl Formula {
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.0
    }

    /// Adds a node, unless an equal one exists or a literal factor of 0 or 1 decides it.
    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        use Arithmetic::{Add, Mul, Silence, Sub};
        let is = |id: NodeId, value: f32| self.literal(id) == Some(value);
        match node {
            Node::Function(Function::Neg, a) if let Node::Number(bits) = self.0[a.index()] => {
                self.push(Node::Number((-f32::from_bits(bits)).to_bits()))
            }
            Node::Arithmetic(Mul | Silence, a, b) if is(a, 0.0) || is(b, 0.0) => {
                self.push(Node::ZERO)
            }
            Node::Arithmetic(Mul, a, b) if is(a, 1.0) => b,
            Node::Arithmetic(Mul, a, b) if is(b, 1.0) => a,
            Node::Arithmetic(Silence, a, b) if matches!(self.0[a.index()], Node::Number(_)) => b,
            Node::Arithmetic(Add, a, b) if is(a, 0.0) => b,
            Node::Arithmetic(Add | Sub, a, b) if is(b, 0.0) => a,
            _ => self.intern(node),
        }
    }

    fn intern(&mut self, node: Node) -> NodeId {
        NodeId::from_index(super::position_or_push(&mut self.0, node))
    }

    pub(crate) fn literal(&self, id: NodeId) -> Option<f32> {
        if let Node::Number(bits) = self.0[id.index()] { Some(f32::from_bits(bits)) } else { None }
    }

    /// The reciprocal of a literal, where multiplying by that is as good as dividing.
    pub(crate) fn reciprocal(&self, id: NodeId) -> Option<f32> {
        self.literal(id).map(f32::recip).filter(|reciprocal| reciprocal.is_normal())
    }

    /// The products that it uses, each once.
    pub(crate) fn products(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|node| if let Node::Product(at) = *node { Some(at) } else { None })
    }

    /// Whether its products are used only as terms of one sum, each once.
    pub(crate) fn only_adds_products(&self) -> bool {
        let mut users = vec![Vec::new(); self.0.len()];
        for (index, node) in self.0.iter().enumerate() {
            node.operands().for_each(|operand| users[operand.index()].push(index));
        }
        let sum_of = |mut index: usize| {
            while let [user] = users[index][..]
                && let Node::Arithmetic(Arithmetic::Add, ..) = self.0[user]
            {
                index = user;
            }
            index
        };
        let products = (0..self.0.len()).filter(|&at| matches!(self.0[at], Node::Product(_)));
        products.map(sum_of).collect::<Vec<_>>().windows(2).all(|pair| pair[0] == pair[1])
    }

    /// `term`, silenced by each of its factors that is one number for the whole matrix.
    pub(super) fn silenced(&mut self, term: NodeId, is_scalar: impl Fn(usize) -> bool) -> NodeId {
        let mut is_uniform = Vec::new();
        self.evaluate(&mut is_uniform, |node, known: &[bool]| match node {
            Node::Product(_) => false,
            Node::EpilogueOperand(position) => is_scalar(position),
            _ => node.operands().all(|operand| known[operand.index()]),
        });
        let (mut pending, mut factors) = (vec![term], Vec::new());
        let mut is_seen = vec![false; self.0.len()];
        while let Some(id) = pending.pop() {
            match self.0[id.index()] {
                _ if std::mem::replace(&mut is_seen[id.index()], true) => {}
                Node::Arithmetic(Arithmetic::Mul, a, b) => pending.extend([a, b]),
                Node::Arithmetic(Arithmetic::Div, a, _)
                | Node::Arithmetic(Arithmetic::Silence, _, a)
                | Node::Function(Function::Neg, a) => pending.push(a),
                _ if is_uniform[id.index()] => _ = super::position_or_push(&mut factors, id),
                _ => {}
            }
        }
        factors.retain(|&factor| factor != term);
        let silence = |term, factor| self.push(Node::Arithmetic(Arithmetic::Silence, factor, term));
        factors.into_iter().fold(term, silence)
    }

    /// The part of this that `root` needs, with each product and epilogue operand replaced by `leaf`.
    /// Nothing is folded: a product that becomes 0 is no literal, so `0 * NaN` stays NaN.
    pub(crate) fn rewrite(&self, root: NodeId, mut leaf: impl FnMut(Node) -> Node) -> Self {
        self.expand(root, |node, _| leaf(node))
    }

    /// As [`rewrite`](Self::rewrite), where `leaf` may first push the operands of what it gives.
    pub(crate) fn expand(
        &self,
        root: NodeId,
        mut leaf: impl FnMut(Node, &mut Self) -> Node,
    ) -> Self {
        let mut needed = vec![false; root.index() + 1];
        needed[root.index()] = true;
        for index in (0..needed.len()).rev() {
            if needed[index] {
                self.0[index].operands().for_each(|operand| needed[operand.index()] = true);
            }
        }
        let (mut rewritten, mut moved) = (Self::default(), vec![root; needed.len()]);
        for (index, &node) in
            self.0.iter().enumerate().take(needed.len()).filter(|&(index, _)| needed[index])
        {
            let node = match node {
                Node::Function(function, a) => Node::Function(function, moved[a.index()]),
                Node::Arithmetic(op, a, b) => {
                    Node::Arithmetic(op, moved[a.index()], moved[b.index()])
                }
                Node::Where(a, b, c) => {
                    Node::Where(moved[a.index()], moved[b.index()], moved[c.index()])
                }
                Node::Number(_) | Node::Parameter(_) => node,
                Node::Product(_) | Node::EpilogueOperand(_) => leaf(node, &mut rewritten),
            };
            moved[index] = rewritten.intern(node);
        }
        rewritten.0.truncate(moved[root.index()].index() + 1);
        rewritten
    }

    pub(crate) fn root(&self) -> NodeId {
        NodeId::from_index(self.0.len() - 1)
    }

    /// Computes each node in turn from the values before it, and returns the last.
    pub(crate) fn evaluate<T: Copy>(
        &self,
        values: &mut Vec<T>,
        mut value: impl FnMut(Node, &[T]) -> T,
    ) -> T {
        values.clear();
        for &node in &self.0 {
            values.push(value(node, values));
        }
        values[self.root().index()]
    }
}
