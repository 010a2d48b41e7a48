//! The notation of expressions.

mod sides;

use winnow::{
    Parser,
    ascii::{float, multispace0},
    combinator::{delimited, not, opt},
    error::EmptyError,
    token::take_while,
};

use self::sides::SIDES;
use super::{
    Arithmetic, Axis, Expression, Form, Formula, Function, MAX_EPILOGUE_OPERANDS, MAX_PRODUCTS,
    MAX_RESULTS, Node, NodeId, Operand, Output, Product, Role, Unit, axes,
    calls::{self, Called},
    forms,
};

/// The longest expression.
pub const MAX_EXPRESSION_BYTES: usize = 4096;
/// The deepest nesting of parentheses, calls and signs.
pub const MAX_NESTING: usize = 64;

const REDUCTIONS: &str = "a reduction must be a whole result; arithmetic on one is unsupported";

/// Why a text is not an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at character {position} of the expression: {cause}")]
pub struct ParseError {
    /// Counted from 1.
    pub position: usize,
    /// What is wrong there.
    pub cause: String,
}

type Parsed<T> = Result<T, String>;

pub(super) fn parse(
    text: &str,
    number: &dyn Fn(&str) -> Option<f32>,
) -> Result<Expression, ParseError> {
    let mut reader = Reader {
        rest: text,
        number,
        depth: 0,
        operands: Vec::new(),
        products: Vec::new(),
        forms: Vec::new(),
        ends: None,
        parameters: Vec::new(),
        formula: Formula::default(),
        values: Vec::new(),
        with_n: Vec::new(),
        reduction: None,
    };
    reader.whole().map_err(|cause| {
        let position = text[..text.len() - reader.rest.len()].chars().count() + 1;
        ParseError { position, cause }
    })
}

struct Reader<'t> {
    rest: &'t str,
    number: &'t dyn Fn(&str) -> Option<f32>,
    depth: usize,
    operands: Vec<Operand>,
    products: Vec<Product>,
    forms: Vec<Form>,
    ends: Option<usize>,
    parameters: Vec<(&'t str, u32)>,
    formula: Formula,
    /// Those before the last comma.
    values: Vec<Value<'t>>,
    /// Of the value that is being read, as in [`Value`].
    with_n: Vec<usize>,
    reduction: Option<(Arithmetic, Role)>,
}

/// What stands between two commas.
struct Value<'t> {
    name: Option<&'t str>,
    root: NodeId,
    /// Its operands that have an n.
    with_n: Vec<usize>,
    reduction: Option<(Arithmetic, Role)>,
}

impl<'t> Reader<'t> {
    fn whole(&mut self) -> Parsed<Expression> {
        let text = self.rest.trim();
        if self.rest.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("longer than the limit of {MAX_EXPRESSION_BYTES} bytes"));
        }
        self.value()?;
        while self.eat(",") {
            self.value()?;
        }
        if !self.rest.is_empty() {
            return Err(self.stray(None));
        }
        let together: Vec<_> = self.values.iter().map(|value| value.with_n.clone()).collect();
        let mut axes = axes::of_operands(&self.operands, &self.products, &together);
        let results = self.results(&axes)?;
        axes.extend(results.iter().map(|it| it.role.axes([Axis::M, it.n, Axis::K(0)])));
        let mut units = vec![[Unit::Fixed(1); 2]; axes.len()];
        (0..).zip(&self.forms).for_each(|(at, form)| form.describe(at, &mut axes, &mut units));
        if let Some(ends) = self.ends {
            axes[ends] = [None, Some(Axis::Experts)];
        }

        let n_of = |product: &Product| axes[product.operands[1]][1];
        let alike = |one| self.products.iter().filter(|it| n_of(it) == n_of(one)).count();
        if self.products.iter().any(|product| alike(product) > MAX_PRODUCTS) {
            return Err(format!("more than {MAX_PRODUCTS} products with one n"));
        }
        let others = self.operands.iter().filter(|operand| !operand.role.is_of_product());
        if others.count() + self.parameters.len() > MAX_EPILOGUE_OPERANDS {
            return Err(format!("more than {MAX_EPILOGUE_OPERANDS} operands beside the products"));
        }
        Ok(Expression {
            text: text.into(),
            operands: std::mem::take(&mut self.operands),
            results,
            axes,
            units,
            further_axes: forms::further_axes(&self.forms, self.ends.is_some()),
            forms: std::mem::take(&mut self.forms),
            ends: self.ends,
            products: std::mem::take(&mut self.products),
            parameters: self.parameters.iter().map(|&(_, bits)| bits).collect(),
        })
    }

    fn results(&self, axes: &[[Option<Axis>; 2]]) -> Parsed<Vec<Output>> {
        let mut results = Vec::<Output>::new();
        for value in self.values.iter().filter(|it| !it.name.is_some_and(|it| it.starts_with('_')))
        {
            let name = match (value.name, results.len()) {
                (_, MAX_RESULTS) => return Err(format!("more than {MAX_RESULTS} results")),
                (Some(name), _) => name.into(),
                (None, 0) => "d".into(),
                (None, before) => format!("d{}", before + 1),
            };
            if results.iter().any(|earlier| earlier.name == name) {
                return Err(format!("two results are named `{name}`"));
            }
            let right = value.with_n.iter().find(|&&at| self.operands[at].role == Role::Right);
            let Some(n) = right.and_then(|&at| axes[at][1]) else {
                return Err(match self.values.len() {
                    1 => "there is no product, such as `a@b`".into(),
                    _ => format!("the result `{name}` uses no product, which is unsupported"),
                });
            };
            results.push(Output {
                name,
                role: value.reduction.map_or(Role::Matrix, |(_, role)| role),
                formula: self.formula.rewrite(value.root, |leaf| leaf),
                reduction: value.reduction.map(|(op, _)| op),
                n,
            });
        }
        match results.is_empty() {
            true => Err("there is no result: every name starts with `_`".into()),
            false => Ok(results),
        }
    }

    fn value(&mut self) -> Parsed<()> {
        let start = self.rest;
        let name = match self.name() {
            Ok((name, false)) if self.token(("=", not("="))).is_some() => Some(name),
            _ => {
                self.rest = start;
                None
            }
        };
        if let Some(name) = name.filter(|name| self.earlier(name).is_some()) {
            return Err(format!("two results are named `{name}`"));
        }
        let root = match self.is_one_call() {
            true => self.name().and_then(|(name, _)| self.call(name, true))?,
            false => self.comparison()?,
        };
        let (with_n, reduction) = (std::mem::take(&mut self.with_n), self.reduction.take());
        self.values.push(Value { name, root, with_n, reduction });
        Ok(())
    }

    /// Whether all up to the next comma is one call, which may then be a reduction.
    fn is_one_call(&mut self) -> bool {
        let (start, mut depth) = (self.rest, 1);
        let is_call = self.name().is_ok() && self.eat("(");
        let end = std::mem::replace(&mut self.rest, start).split_once(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        });
        is_call
            && end.is_some_and(|(_, after)| matches!(after.trim().chars().next(), None | Some(',')))
    }

    fn comparison(&mut self) -> Parsed<NodeId> {
        use Arithmetic::{Equal, Less, LessOrEqual, NotEqual};
        let left = self.sum()?;
        let operators = [
            ("<=", LessOrEqual),
            (">=", LessOrEqual),
            ("<", Less),
            (">", Less),
            ("==", Equal),
            ("!=", NotEqual),
        ];
        let Some((symbol, op)) = operators.into_iter().find(|(symbol, _)| self.eat(symbol)) else {
            return Ok(left);
        };
        let right = self.sum()?;
        let [a, b] = if symbol.starts_with('>') { [right, left] } else { [left, right] };
        Ok(self.formula.push(Node::Arithmetic(op, a, b)))
    }

    fn sum(&mut self) -> Parsed<NodeId> {
        self.chain([("+", Arithmetic::Add), ("-", Arithmetic::Sub)], Self::term)
    }

    fn term(&mut self) -> Parsed<NodeId> {
        let term = self.chain([("*", Arithmetic::Mul), ("/", Arithmetic::Div)], Self::signed)?;
        Ok(self.formula.silenced(term, |position| self.operands[position].role == Role::Scalar))
    }

    fn chain(
        &mut self,
        operators: [(&str, Arithmetic); 2],
        operand: fn(&mut Self) -> Parsed<NodeId>,
    ) -> Parsed<NodeId> {
        let mut left = operand(self)?;
        while let Some((_, op)) = operators.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            let right = operand(self)?;
            left = self.formula.push(Node::Arithmetic(op, left, right));
        }
        Ok(left)
    }

    fn signed(&mut self) -> Parsed<NodeId> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("nested deeper than the limit of {MAX_NESTING}"));
        }
        let node = if self.eat("-") {
            self.signed().map(|operand| self.formula.push(Node::Function(Function::Neg, operand)))
        } else if self.eat("+") {
            self.signed()
        } else {
            self.power()
        };
        self.depth -= 1;
        node
    }

    fn power(&mut self) -> Parsed<NodeId> {
        let base = self.atom()?;
        if !self.eat("**") {
            return Ok(base);
        }
        self.signed().map(|exponent| calls::power(&mut self.formula, base, exponent))
    }

    fn atom(&mut self) -> Parsed<NodeId> {
        if self.eat("(") {
            let inner = self.comparison()?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(literal) = self.literal() {
            return Ok(self.formula.push(Node::Number(literal?.to_bits())));
        }
        let (name, transposed) = self.name()?;
        if self.rest.starts_with('(') {
            return self.call(name, false);
        }
        if self.eat("@") {
            let left = self.tensor(name, Role::Left, transposed)?;
            return self.product(left, None, None);
        }
        let (role, swapped) = self.broadcast()?;
        let transposed = role == Role::Matrix && transposed != swapped;
        if let Some(earlier) = self.earlier(name) {
            if earlier.reduction.is_some() {
                return Err(REDUCTIONS.into());
            }
            if transposed || !matches!(role, Role::Scalar | Role::Matrix) {
                return Err(format!("`{name}` is an earlier result, which needs no brackets"));
            }
            let (root, with_n) = (earlier.root, earlier.with_n.clone());
            with_n.into_iter().for_each(|at| _ = position_or_push(&mut self.with_n, at));
            return Ok(root);
        }
        let node = match (self.number)(name) {
            Some(value) if role == Role::Scalar => {
                Node::Parameter(position_or_push(&mut self.parameters, (name, value.to_bits())))
            }
            _ => Node::EpilogueOperand(self.tensor(name, role, transposed)?),
        };
        Ok(self.formula.push(node))
    }

    fn call(&mut self, name: &str, is_whole_value: bool) -> Parsed<NodeId> {
        let name = name.to_ascii_lowercase();
        self.expect("(")?;
        if let Some(product) = self.product_of_call(&name) {
            return product;
        }
        calls::refusal(&name).map_or(Ok(()), Err)?;
        let mut arguments = vec![self.comparison()?];
        while self.eat(",") {
            arguments.push(self.comparison()?);
        }
        self.expect(")")?;
        match calls::call(&mut self.formula, &name, &arguments)? {
            Called::Value(node) => Ok(node),
            Called::Reduction(..) if !is_whole_value => Err(REDUCTIONS.into()),
            Called::Reduction(node, op, role) => {
                self.reduction = Some((op, role));
                Ok(node)
            }
        }
    }

    /// The role that brackets give, and whether they name the axes in the other order.
    fn broadcast(&mut self) -> Parsed<(Role, bool)> {
        if !self.eat("[") {
            return Ok((Role::Scalar, false));
        }
        let axes = self.token(take_while(0.., |c| c != ']')).unwrap_or_default();
        self.expect("]")?;
        Ok(match axes.to_ascii_lowercase().replace(char::is_whitespace, "").as_str() {
            "" | "1" => (Role::Scalar, false),
            "m" | "m,1" => (Role::PerRow, false),
            "n" | "1,n" => (Role::PerColumn, false),
            "m,n" => (Role::Matrix, false),
            "n,m" => (Role::Matrix, true),
            _ => return Err(format!("`[{axes}]` is not `[m]`, `[n]` or `[m,n]`")),
        })
    }

    /// `None` if no number starts here.
    fn literal(&mut self) -> Option<Parsed<f32>> {
        self.rest.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '.').then(|| {
            let number = self.token(float).filter(|number: &f32| number.is_finite());
            Ok(number.ok_or("expected a number that fits f32")?)
        })
    }

    /// A name, which may have dots as in `layers.0.weight`, and whether `.T` follows it.
    fn name(&mut self) -> Parsed<(&'t str, bool)> {
        let name = self.token(take_while(1.., |c: char| c.is_alphanumeric() || "_.".contains(c)));
        let name = name.filter(|name| !name.starts_with(|c: char| c.is_ascii_digit() || c == '.'));
        let name = name.ok_or("expected a tensor's name")?;
        Ok(name.strip_suffix(".T").map_or((name, false), |stored| (stored, true)))
    }

    fn earlier(&self, name: &str) -> Option<&Value<'t>> {
        self.values.iter().find(|value| value.name == Some(name))
    }

    fn check_tensor(&self, name: &str) -> Parsed<()> {
        if self.earlier(name).is_some() {
            return Err(format!("a product of the result `{name}` is unsupported; make two calls"));
        }
        if (self.number)(name).is_some() {
            return Err(format!("`{name}` is a number, but is used as a tensor"));
        }
        Ok(())
    }

    /// The position of an operand outside forms.
    fn tensor(&mut self, name: &str, role: Role, transposed: bool) -> Parsed<usize> {
        self.check_tensor(name)?;
        let operand = Operand { name: name.into(), role, transposed };
        let is_same = |&at: &usize| {
            self.operands[at] == operand && self.forms.iter().all(|it| it.codes != at)
        };
        let position = (0..self.operands.len()).find(is_same).unwrap_or(self.operands.len());
        if position == self.operands.len() {
            self.operands.push(operand);
        }
        if role.has_n() {
            position_or_push(&mut self.with_n, position);
        }
        Ok(position)
    }

    fn token<T>(&mut self, parser: impl Parser<&'t str, T, EmptyError>) -> Option<T> {
        opt(delimited(multispace0, parser, multispace0)).parse_next(&mut self.rest).ok().flatten()
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.token(symbol).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.stray(Some(symbol))) }
    }

    /// What is wrong with the next character.
    fn stray(&self, expected: Option<&str>) -> String {
        match (self.rest.chars().next(), expected) {
            (Some('@'), _) => SIDES.into(),
            (Some('^'), _) => "`^` is unsupported; a power is written `**`".into(),
            (Some(','), _) => "commas separate results only outside parentheses".into(),
            (Some(';'), _) => "`;` is unsupported; commas separate results".into(),
            (Some('<' | '>'), _) => "a chain of comparisons is unsupported; multiply them".into(),
            (Some('&' | '|' | '~'), _) => {
                "logical operators are unsupported; use `min`, `max` and `1 - x`".into()
            }
            (_, Some(symbol)) => format!("expected `{symbol}`"),
            (stray, None) => format!("unexpected `{}`", stray.unwrap_or_default()),
        }
    }
}

/// The position of `item`, which is appended if it is new.
pub(crate) fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
