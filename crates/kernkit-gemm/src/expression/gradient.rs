//! Reverse-mode derivatives of an expression, written in its own notation.

use kgraph::Id;

use super::{
    Arithmetic, Axis, Expression, Function, Node, NodeId, Output, ParseError, Role,
    position_or_push,
};

/// How to get the adjoints of an [`Expression`]'s products and epilogue operands: the derivatives of
/// a loss by each element of the m x n matrices that they give to the formula.
///
/// Its expressions call operand `i` `x{i}`, in the shape of its [`Role`] and not transposed. `g{j}` is
/// the adjoint of what result `j` holds or reduces. `e0` and `e1` are empty: m x 0 and 0 x n.
///
/// ```
/// let layer: kernkit_gemm::Expression = "exp(x@w.T) + res[m,n]".parse()?;
/// let gradient = layer.gradient(&[true; 3], &[true])?;
/// assert_eq!(gradient.steps[0].text, "_0=x0@x1,_1=exp(_0),_4=g0[m,n],_5=_4*_1,d5=_5");
/// assert_eq!(gradient.products[0].adjoint.as_deref(), Some("d5"));
/// assert_eq!(gradient.operands[2], ["g0"]);
/// # Ok::<(), kernkit_gemm::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Gradient {
    /// One for each result.
    pub results: Vec<GradientSeed>,
    /// What computes the adjoints that are not those of results.
    pub steps: Vec<GradientStep>,
    /// One for each product.
    pub products: Vec<ProductGradient>,
    /// For each epilogue operand, the adjoints whose sums along the axes that it lacks add up to its
    /// gradient.
    pub operands: Vec<Vec<String>>,
}

/// What is needed to spread a result's adjoint over the matrix that it reduces.
#[derive(Clone, Debug, PartialEq)]
pub struct GradientSeed {
    /// A product that has that matrix's shape.
    pub product: usize,
    /// If only its largest (`true`) or smallest elements count, what computes it.
    pub extreme: Option<(bool, GradientStep)>,
}

/// An expression of the backward pass.
#[derive(Clone, Debug, PartialEq)]
pub struct GradientStep {
    /// In the notation of [`Expression::with_numbers`].
    pub text: String,
    /// The names of its tensors.
    pub reads: Vec<String>,
    /// Its named numbers.
    pub numbers: Vec<(String, f32)>,
    /// The names of its results, which are matrices.
    pub results: Vec<String>,
    /// A product that has their shape.
    pub product: usize,
}

/// A product, whose operands' gradients are `adjoint @ right.T` and `left.T @ adjoint`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProductGradient {
    /// The positions of its left and right operands.
    pub operands: [usize; 2],
    /// The position of the weight and the epsilon, if `rmsnorm` is applied to the left one.
    pub norm: Option<(Option<usize>, f32)>,
    /// `None` if it is zero or not wanted.
    pub adjoint: Option<String>,
}

/// A value `_{position}` of the backward pass.
#[derive(PartialEq)]
struct Term {
    text: String,
    /// Earlier ones.
    reads: Vec<usize>,
    has_product: bool,
}

struct Tape<'e> {
    expression: &'e Expression,
    terms: Vec<Term>,
}

impl Expression {
    /// `is_wanted` says of each operand whether its gradient is, and `is_used` of each result whether
    /// the loss depends on it. It fails if one adjoint is past the limits of an expression, and for
    /// forms and `grouped`.
    pub fn gradient(&self, is_wanted: &[bool], is_used: &[bool]) -> Result<Gradient, ParseError> {
        if !self.forms.is_empty() || self.ends.is_some() {
            return Err(ParseError { position: 1, cause: "quantised or grouped operands".into() });
        }
        let mut tape = Tape { expression: self, terms: Vec::new() };
        let (mut results, mut adjoints) = (Vec::new(), Vec::new());
        for (position, result) in self.results.iter().enumerate() {
            let (product, mut extreme) = (self.product_with(result.n), None);
            if is_used.get(position) == Some(&true) {
                let value = tape.differentiate(position, result, product, &mut adjoints);
                if let Some(op @ (Arithmetic::Max | Arithmetic::Min)) = result.reduction {
                    extreme = Some((op == Arithmetic::Max, tape.step(&[value], product)?));
                }
            }
            results.push(GradientSeed { product, extreme });
        }

        let products = self.products.iter().map(|product| ProductGradient {
            operands: product.operands,
            norm: product.norm.map(|norm| (norm.weight, f32::from_bits(norm.epsilon))),
            adjoint: None,
        });
        let mut products: Vec<_> = products.collect();
        let (mut operands, mut needed) = (vec![Vec::new(); self.operands.len()], Vec::new());
        let is_wanted = |operand: usize| is_wanted.get(operand) == Some(&true);
        for ((leaf, shape), term) in adjoints {
            let seed = tape.terms[term].text.strip_suffix("[m,n]").filter(|it| it.starts_with('g'));
            let name = seed.map_or_else(|| format!("d{term}"), str::to_owned);
            let feeds_wanted = |it: &ProductGradient| {
                it.operands.into_iter().chain(it.norm.and_then(|(weight, _)| weight)).any(is_wanted)
            };
            match leaf {
                Node::Product(at) if feeds_wanted(&products[at]) => {
                    products[at].adjoint = Some(name)
                }
                Node::EpilogueOperand(at) if is_wanted(at) => operands[at].push(name),
                _ => continue,
            }
            if seed.is_none() {
                position_or_push(&mut needed, (shape, tape.terms[term].has_product, term));
            }
        }

        needed.sort_unstable();
        let mut steps = Vec::new();
        for alike in needed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let terms: Vec<_> = alike.iter().map(|&(.., term)| term).collect();
            tape.steps(&terms, alike[0].0, &mut steps)?;
        }
        Ok(Gradient { results, steps, products, operands })
    }

    fn product_with(&self, n: Axis) -> usize {
        self.products.iter().position(|it| self.axes[it.operands[1]][1] == Some(n)).unwrap_or(0)
    }
}

impl Tape<'_> {
    /// Adds what one result gives to the adjoint of each leaf of that `shape`, and returns its value.
    fn differentiate(
        &mut self,
        position: usize,
        Output { formula, .. }: &Output,
        shape: usize,
        of_leaves: &mut Vec<((Node, usize), usize)>,
    ) -> usize {
        let mut values = Vec::new();
        let root = formula.evaluate(&mut values, |node, values| self.value(node, values));
        let mut adjoints = vec![None; values.len()];
        adjoints[formula.root().index()] = Some(self.leaf(format!("g{position}[m,n]"), false));
        for (index, &node) in formula.nodes().iter().enumerate().rev() {
            let Some(adjoint) = adjoints[index] else { continue };
            if let Node::Product(_) | Node::EpilogueOperand(_) = node {
                match of_leaves.iter_mut().find(|(leaf, _)| *leaf == (node, shape)) {
                    Some((_, sum)) => *sum = self.add(Some(*sum), adjoint),
                    None => of_leaves.push(((node, shape), adjoint)),
                }
            }
            let is_number = |id: NodeId| {
                matches!(formula.nodes()[id.index()], Node::Number(_) | Node::Parameter(_))
            };
            let arguments =
                ['a', 'b', 'c'].into_iter().zip(node.operands().map(|it| values[it.index()]));
            let named: Vec<_> = arguments.chain([('g', adjoint), ('y', values[index])]).collect();
            for (operand, rule) in node.operands().zip(derivatives(node, is_number)) {
                if !rule.is_empty() {
                    let part = self.term(rule, &named);
                    adjoints[operand.index()] = Some(self.add(adjoints[operand.index()], part));
                }
            }
        }
        root
    }

    fn value(&mut self, node: Node, values: &[usize]) -> usize {
        let arguments =
            ['a', 'b', 'c'].into_iter().zip(node.operands().map(|it| values[it.index()]));
        let named: Vec<_> = arguments.collect();
        match node {
            Node::Number(bits) => self.leaf(format!("{:e}", f32::from_bits(bits)), false),
            Node::Parameter(at) => self.leaf(format!("p{at}"), false),
            Node::EpilogueOperand(at) => {
                let axes = match self.expression.operands[at].role {
                    Role::PerRow => "[m]",
                    Role::PerColumn => "[n]",
                    Role::Matrix => "[m,n]",
                    _ => "",
                };
                self.leaf(format!("x{at}{axes}"), false)
            }
            Node::Product(at) => {
                let product = self.expression.products[at];
                let [left, right] = product.operands.map(|at| format!("x{at}"));
                let left = product.norm.map_or(left.clone(), |norm| {
                    let weight = norm.weight.map(|at| format!("x{at},")).unwrap_or_default();
                    format!("rmsnorm({left},{weight}{:e})", f32::from_bits(norm.epsilon))
                });
                self.leaf(format!("{left}@{right}"), true)
            }
            Node::Function(function, _) => self.term(&format!("{}($a)", function.name()), &named),
            Node::Arithmetic(op, ..) => self.term(notation(op), &named),
            Node::Where(..) => self.term("where($a,$b,$c)", &named),
        }
    }

    fn leaf(&mut self, text: String, has_product: bool) -> usize {
        position_or_push(&mut self.terms, Term { text, reads: Vec::new(), has_product })
    }

    /// `template`, with terms in place of `$` and their letters.
    fn term(&mut self, template: &str, named: &[(char, usize)]) -> usize {
        let (mut text, mut reads) = (template.replace(char::is_whitespace, ""), Vec::new());
        for &(letter, term) in named {
            let placeholder = format!("${letter}");
            if text == placeholder {
                return term;
            } else if text.contains(&placeholder) {
                text = text.replace(&placeholder, &format!("_{term}"));
                reads.push(term);
            }
        }
        let has_product = reads.iter().any(|&term| self.terms[term].has_product);
        position_or_push(&mut self.terms, Term { text, reads, has_product })
    }

    fn add(&mut self, sum: Option<usize>, part: usize) -> usize {
        sum.map_or(part, |sum| self.term("$a + $b", &[('a', sum), ('b', part)]))
    }

    /// As few steps as the limits of an expression allow.
    fn steps(
        &self,
        results: &[usize],
        product: usize,
        steps: &mut Vec<GradientStep>,
    ) -> Result<(), ParseError> {
        match self.step(results, product) {
            Err(_) if results.len() > 1 => results
                .chunks(results.len().div_ceil(2))
                .try_for_each(|half| self.steps(half, product, steps)),
            step => step.map(|step| steps.push(step)),
        }
    }

    fn step(&self, results: &[usize], product: usize) -> Result<GradientStep, ParseError> {
        let mut is_needed = vec![false; self.terms.len()];
        results.iter().for_each(|&term| is_needed[term] = true);
        for (at, term) in self.terms.iter().enumerate().rev() {
            if is_needed[at] {
                term.reads.iter().for_each(|&read| is_needed[read] = true);
            }
        }
        let needed = || self.terms.iter().enumerate().filter(|&(at, _)| is_needed[at]);
        // Every result must use a product, and an empty one costs nothing.
        let result = |&at: &usize| {
            format!("d{at}=_{at}{}", if self.terms[at].has_product { "" } else { "+e0@e1" })
        };
        let values = needed().map(|(at, term)| format!("_{at}={}", term.text));
        let text = values.chain(results.iter().map(result)).collect::<Vec<_>>().join(",");

        let numbers = self.expression.parameters.iter().enumerate();
        let numbers: Vec<_> = numbers
            .map(|(at, &bits)| (format!("p{at}"), f32::from_bits(bits)))
            .filter(|(name, _)| needed().any(|(_, term)| term.text == *name))
            .collect();
        let number = |name: &str| numbers.iter().find(|it| it.0 == name).map(|it| it.1);
        let parsed = Expression::with_numbers(&text, number)?;
        let reads = parsed.operands.into_iter().map(|operand| operand.name).collect();
        let results = parsed.results.into_iter().map(|result| result.name).collect();
        Ok(GradientStep { text, reads, numbers, results, product })
    }
}

fn notation(op: Arithmetic) -> &'static str {
    match op {
        Arithmetic::Add => "$a + $b",
        Arithmetic::Sub => "$a - $b",
        Arithmetic::Mul => "$a * $b",
        // Parsing silences the term again.
        Arithmetic::Silence => "$b",
        Arithmetic::Div => "$a / $b",
        Arithmetic::Min => "min($a, $b)",
        Arithmetic::Max => "max($a, $b)",
        Arithmetic::Pow => "$a ** $b",
        Arithmetic::Less => "$a < $b",
        Arithmetic::LessOrEqual => "$a <= $b",
        Arithmetic::Equal => "$a == $b",
        Arithmetic::NotEqual => "$a != $b",
    }
}

/// What a node with the value `y` and the adjoint `g` adds to the adjoints of its operands `a`, `b`
/// and `c`; an empty text for nothing. At a kink it is what PyTorch gives.
fn derivatives(node: Node, is_number: impl Fn(NodeId) -> bool) -> Vec<&'static str> {
    use Arithmetic::*;
    match node {
        Node::Function(function, _) => vec![derivative(function)],
        Node::Where(..) => vec!["", "where($a, $g, 0)", "where($a, 0, $g)"],
        Node::Arithmetic(op, a, b) => Vec::from(match op {
            Add => ["$g", "$g"],
            Sub => ["$g", "-$g"],
            Mul => ["$g * $b", "$g * $a"],
            Silence => ["", "$g"],
            Div => ["$g / $b", "-$g * $y / $b"],
            // A clamp passes all at its bound, where two tensors that tie get half each.
            Min | Max if is_number(a) || is_number(b) => {
                ["where($a == $y, $g, 0)", "where($b == $y, $g, 0)"]
            }
            Min | Max => [
                "where($a == $y, where($a == $b, $g / 2, $g), 0)",
                "where($b == $y, where($a == $b, $g / 2, $g), 0)",
            ],
            Pow => [
                "where($b == 0, 0, $g * $b * $a ** ($b - 1))",
                "where(($a == 0) * ($b >= 0), 0, $g * $y * log($a))",
            ],
            Less | LessOrEqual | Equal | NotEqual => ["", ""],
        }),
        Node::Number(_) | Node::Parameter(_) | Node::Product(_) | Node::EpilogueOperand(_) => {
            Vec::new()
        }
    }
}

fn derivative(function: Function) -> &'static str {
    match function {
        Function::Neg => "-$g",
        Function::Relu => "where($a <= 0, 0, $g)",
        // It is a * sigmoid(u), with u = sqrt(8 / pi) * (a + 0.044715 * a**3).
        Function::Gelu => {
            "$g * sigmoid($a * (1.5957691 + 0.07135481 * $a**2))
                * (1 + $a * (1 - sigmoid($a * (1.5957691 + 0.07135481 * $a**2)))
                    * (1.5957691 + 0.21406445 * $a**2))"
        }
        Function::GeluErf => {
            "$g * (0.5 + 0.5 * erf(0.70710677 * $a) + 0.3989423 * $a * exp(-0.5 * $a**2))"
        }
        Function::Silu => "$g * sigmoid($a) * (1 + $a * (1 - sigmoid($a)))",
        Function::Sigmoid => "$g * $y * (1 - $y)",
        Function::Tanh => "$g * (1 - $y**2)",
        Function::Exp => "$g * $y",
        Function::Abs => "$g * (($a > 0) - ($a < 0))",
        Function::Sqrt => "$g / (2 * $y)",
        Function::Rsqrt => "-0.5 * $g * $y**3",
        Function::Log => "$g / $a",
        Function::Erf => "1.1283792 * $g * exp(-$a**2)",
    }
}
