//! The grammar that C++ and Python share. From the loosest: `over`, `o`, `:`, sums, products, then
//! members, calls and brackets.

use alloc::{borrow::ToOwned, collections::BTreeMap, format, string::String, vec, vec::Vec};

use super::{
    arguments::Arguments,
    atom,
    cursor::{Cursor, is_word},
    functions::{self, Function},
    term::Term,
};
use crate::{
    Arch, Error, MAX_DEPTH, SwizzleUnit, eval_error::EvalError, notation::Scanner, tensor::Spelling,
};

/// The most values in one list, those of nested lists included.
const MAX_TERMS: usize = 1024;
pub(super) const MAX_DEFINITIONS: usize = 4096;

/// What holds from one text to the next.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub(super) definitions: BTreeMap<String, Term>,
    pub(super) arch: Option<Arch>,
    /// The width of the elements, if the DSL's swizzles act on bytes.
    pub(super) swizzled_bytes: Option<i64>,
}

pub(super) struct Parser<'a> {
    pub(super) cursor: Cursor<'a>,
    pub(super) scope: &'a mut Scope,
    /// The brackets that are open.
    depth: usize,
}

impl<'a> Parser<'a> {
    pub(super) const fn new(text: &'a str, scope: &'a mut Scope) -> Self {
        Self { cursor: Cursor::new(text), scope, depth: 0 }
    }

    pub(super) fn statements(&mut self) -> Result<Term, EvalError> {
        loop {
            self.cursor.eat(">>>");
            let name = self.head();
            let term = self.expression();
            let name = name.or_else(|| self.declared());
            if let Some(name) = name {
                self.define(name, term.as_ref().ok())?;
            }
            let term = term?;
            // A line cut from a list ends in a comma, and `print_tensor`'s first line in a colon.
            let closed = [";", ",", ":"].into_iter().any(|end| self.cursor.eat(end));
            let rest = self.cursor.ahead();
            if rest.is_empty() {
                return Ok(term);
            }
            let space = self.cursor.adjacent();
            if name.is_none() || !(closed || space[..space.len() - rest.len()].contains('\n')) {
                return Err(term.unknown().unwrap_or_else(|| self.cursor.expected("the end")));
            }
        }
    }

    /// Takes a declaration up to its `=` and gives the name, or takes a label such as `sA: `.
    fn head(&mut self) -> Option<&'a str> {
        let rest = self.cursor.ahead();
        if !rest.starts_with(|first: char| first.is_ascii_alphabetic() || "#%".contains(first)) {
            return None;
        }
        let (head, after) =
            rest.split_at(rest.find(|letter| !is_word(letter) && !" \t#%:.,&".contains(letter))?);
        if let Some(value) = after.strip_prefix('=') {
            self.cursor.skip_to(value);
            let declared = head.split_once(": ").map_or(head, |(name, _type)| name).trim_end();
            return declared.rsplit([' ', '\t', ',', '&', '.']).next();
        }
        let (label, _) = head.split_once(':')?;
        let value = &rest[label.len() + 1..];
        let is_label = value.starts_with([' ', '\t', '\n']) && !label.contains('%');
        if is_label && !matches!(self.scope.definitions.get(label.trim()), Some(Term::Integer(_))) {
            self.cursor.skip_to(value);
        }
        None
    }

    /// Takes the name that follows a type, as in `Layout<_8> tile{};`.
    fn declared(&mut self) -> Option<&'a str> {
        let mut ahead = self.cursor;
        let name = ahead.word();
        ahead.eat("{}");
        (!name.is_empty() && ahead.on_line().starts_with(';')).then(|| {
            self.cursor = ahead;
            name
        })
    }

    /// A name whose definition failed loses its earlier value.
    fn define(&mut self, name: &str, term: Option<&Term>) -> Result<(), EvalError> {
        let definitions = &mut self.scope.definitions;
        definitions.remove(name);
        let Some(term) = term.filter(|_| !name.starts_with('%')) else { return Ok(()) };
        if term.depth() > MAX_DEPTH {
            return Err(Error::TooDeep.into());
        }
        if definitions.len() == MAX_DEFINITIONS {
            return Err(EvalError::new(format!("more than {MAX_DEFINITIONS} names")));
        }
        definitions.insert(name.to_owned(), term.clone());
        Ok(())
    }

    pub(super) fn expression(&mut self) -> Result<Term, EvalError> {
        let mut term = self.layout()?;
        if self.eat_composition() {
            let mut chain = vec![term, self.layout()?];
            while self.eat_composition() {
                if chain.len() > MAX_TERMS {
                    return Err(Error::TooDeep.into());
                }
                chain.push(self.layout()?);
            }
            term = Term::composed(chain)?;
        }
        if let (Term::Tensor(tensor), Some(bits)) = (&mut term, self.scope.swizzled_bytes)
            && tensor.is_ambiguous()
        {
            tensor.layout.swizzle = tensor.layout.swizzle.for_element_bits(bits)?;
            (tensor.element_bits, tensor.spelling) =
                (Some(bits), Spelling::Settled(SwizzleUnit::Bytes));
        }
        if self.cursor.eat_word("over") {
            term = term.over(&self.layout()?.extents()?)?;
        }
        Ok(term)
    }

    /// CuTe prints a swizzled pointer as `Sw<3,4,3>_smem_ptr[..]`.
    fn eat_composition(&mut self) -> bool {
        self.cursor.eat_word("o") || self.cursor.eat("∘") || self.cursor.eat_adjacent("_")
    }

    /// `shape:stride`, or only a sum.
    fn layout(&mut self) -> Result<Term, EvalError> {
        // Most layouts are plain literals, which the scanner reads without allocating.
        let rest = self.cursor.ahead();
        if rest.starts_with(|first: char| first.is_ascii_digit() || "(_".contains(first)) {
            let mut scanner = Scanner::new(rest);
            if let Ok(layout) = scanner.layout()
                && let after = &rest[scanner.position()..]
                && !after.starts_with(|next| is_word(next) || "@{.".contains(next))
                && !after.trim_start().starts_with(['+', '-', '*', '%', '/'])
            {
                self.cursor.skip_to(after);
                return Ok(layout.into());
            }
        }
        let shape = self.sum()?;
        let mut ahead = self.cursor;
        let is_shape = matches!(shape, Term::Integer(_) | Term::Tuple(_) | Term::Name(_));
        if !is_shape || !ahead.eat(":") {
            return Ok(shape);
        }
        self.cursor = ahead;
        Term::layout(&shape, &self.sum()?)
    }

    fn sum(&mut self) -> Result<Term, EvalError> {
        self.operations(&["+", "-"], Self::product)
    }

    fn product(&mut self) -> Result<Term, EvalError> {
        self.operations(&["*", "//", "/", "%"], Self::postfix)
    }

    fn operations(
        &mut self,
        operators: &[&str],
        operand: fn(&mut Self) -> Result<Term, EvalError>,
    ) -> Result<Term, EvalError> {
        let mut left = operand(self)?;
        if self.cursor.adjacent().starts_with([',', ')', '>']) {
            return Ok(left);
        }
        // After anything but a number, `//` starts a comment.
        while left.is_number()
            && !self.cursor.on_line().starts_with("/*")
            && let Some(operator) =
                operators.iter().find(|operator| self.cursor.eat_on_line(operator))
        {
            left = left.arithmetic(operator, operand(self)?)?;
        }
        Ok(left)
    }

    fn postfix(&mut self) -> Result<Term, EvalError> {
        let mut term = self.primary()?;
        loop {
            let next = self.cursor.adjacent().as_bytes();
            term = match next {
                [b'{', b'}', ..] => {
                    self.cursor.eat("{}");
                    term
                }
                [b'@', ..] => {
                    self.cursor.eat("@");
                    term.along(self.cursor.unsigned()?)?
                }
                [b'(' | b'[', ..] if !term.is_number() || next[0] == b'[' => self.indexed(term)?,
                [b'.', first, ..] | [b':', b':', first, ..] if first.is_ascii_alphabetic() => {
                    let _ = self.cursor.eat(".") || self.cursor.eat("::");
                    self.member(term)?
                }
                _ if matches!(term, Term::Atom(_)) && atom::is_member({ self.cursor }.word()) => {
                    self.member(term)?
                }
                _ => return Ok(term),
            };
        }
    }

    /// `layout(1,2)`, `tensor[None,0]` or `shape[1]`.
    fn indexed(&mut self, term: Term) -> Result<Term, EvalError> {
        let closing =
            if self.cursor.eat("(") { "`)`" } else { self.cursor.expect("`[`").map(|()| "`]`")? };
        let mut entries = self.list(closing)?;
        let coord = match entries.len() {
            0 => return Ok(term),
            1 => entries.remove(0),
            _ => Term::Tuple(entries),
        };
        functions::index(term, &coord)
    }

    /// `term.name(arguments)` is `name(term, arguments)`.
    fn member(&mut self, term: Term) -> Result<Term, EvalError> {
        let name = self.cursor.word();
        let function = functions::find(name).ok_or_else(|| functions::unknown(name))?;
        self.call(function, Arguments::new(name, Some(term)))
    }

    fn primary(&mut self) -> Result<Term, EvalError> {
        let rest = self.cursor.ahead();
        let closing = match rest.as_bytes() {
            [b'(', ..] => "`)`",
            [b'[', ..] => "`]`",
            [b'<', ..] => "`>`",
            [b'"', ..] => "`\"`",
            [b'0'..=b'9' | b'-', ..] | [b'_', b'0'..=b'9' | b'-', ..] => return self.number(),
            [b'_', b'm', b'0'..=b'9', ..] => return self.number(),
            [b'?' | b'!' | b'#', ..] => return self.printed(),
            [b'_' | b'a'..=b'z' | b'A'..=b'Z', ..] => return self.named(),
            _ => return Err(self.cursor.expected("a layout, a number, a tuple or a name")),
        };
        self.cursor.skip_to(&rest[1..]);
        if closing != "`\"`" {
            return self.list(closing).map(Term::Tuple);
        }
        let term = self.nested(Self::expression)?;
        self.cursor.expect(closing).map(|()| term)
    }

    /// `8`, `_8`, `-8`, `_m8`, `8u`, or the shape `8x64`.
    fn number(&mut self) -> Result<Term, EvalError> {
        let start = self.cursor;
        self.cursor.eat("_");
        let is_negative = self.cursor.eat("-") || self.cursor.eat_adjacent("m");
        let magnitude = i128::from(self.cursor.unsigned()?);
        let number = i64::try_from(if is_negative { -magnitude } else { magnitude })
            .map_err(|_| start.expected("an integer that fits 64 bits"))?;
        if let [b'x', b'0'..=b'9', ..] = self.cursor.adjacent().as_bytes() {
            self.cursor = start;
            return Ok(Term::of_integers(&self.dimensions()?));
        }
        self.cursor.skip_to(self.cursor.adjacent().trim_start_matches(['u', 'U', 'l', 'L']));
        Ok(Term::Integer(number))
    }

    fn named(&mut self) -> Result<Term, EvalError> {
        let start = self.cursor.ahead();
        let mut name = self.cursor.word();
        if matches!(name, "typename" | "const" | "return") {
            return self.nested(Self::primary);
        }
        if name == "self" && self.cursor.eat_adjacent(".") {
            name = self.cursor.word();
        }
        if let Some(term) = self.scope.definitions.get(name)
            && !self.cursor.adjacent().starts_with('<')
        {
            return Ok(term.clone());
        }
        // Namespaces say nothing more, but the parts of an instruction's name do.
        while let mut ahead = self.cursor
            && (ahead.eat_adjacent("::") || ahead.eat_adjacent("."))
            && ahead.adjacent().starts_with(is_word)
            && let part = ahead.word()
            && (!atom::is_member(part) || ahead.on_line().starts_with('<'))
        {
            if matches!(part.as_bytes(), [b'_', b'0'..=b'9', ..]) {
                self.cursor.eat("::");
                return self.number();
            }
            (self.cursor, name) = (ahead, part);
        }
        if let Some(term) = self.printed_name(name, start)? {
            return Ok(term);
        }
        let has_arguments = self.cursor.on_line().starts_with(['(', '<', '{']);
        match name {
            "_" | "None" | "X" | "Underscore" => return Ok(Term::Wildcard),
            "true" | "True" => return Ok(Term::Bool(true)),
            "false" | "False" => return Ok(Term::Bool(false)),
            _ if has_arguments && let Some(function) = functions::find(name) => {
                return self.call(function, Arguments::new(name, None));
            }
            _ if self.cursor.eat_on_line("<") => self.cursor.skip_brackets("`>`")?,
            _ if self.cursor.eat_adjacent("()") => {}
            _ if self.cursor.adjacent().starts_with('(') => {
                return Err(functions::unknown(name));
            }
            _ => {}
        }
        Term::atom_or_name(self.cursor.since(start).trim_end_matches("()"), self.scope.arch)
    }

    /// Reads template arguments and arguments, either of which may be left out, and makes the call.
    pub(super) fn call(
        &mut self,
        function: Function,
        mut arguments: Arguments<'a>,
    ) -> Result<Term, EvalError> {
        let mut read_and_call = || {
            if self.cursor.eat_on_line("<") {
                arguments.set_template(self.list("`>`")?);
            }
            if self.cursor.eat_on_line("(") {
                self.arguments("`)`", &mut arguments)?;
            } else if self.cursor.eat_on_line("{") {
                self.arguments("`}`", &mut arguments)?;
            }
            arguments.pass_to(function.body)
        };
        read_and_call().map_err(|error| match error.cause {
            // This message names the swizzle itself.
            Error::Swizzle { .. } => error,
            _ => EvalError { function: error.function.or(Some(function.name)), ..error },
        })
    }

    /// Reads values with or without keywords, up to and including the closing bracket.
    pub(super) fn arguments(
        &mut self,
        closing: &'static str,
        arguments: &mut Arguments<'a>,
    ) -> Result<(), EvalError> {
        self.items(closing, |parser| {
            let mut ahead = parser.cursor;
            let keyword = ahead.word();
            let keyword = (!keyword.is_empty() && ahead.eat("=")).then_some(keyword);
            if keyword.is_some() {
                parser.cursor = ahead;
            }
            // What follows `data=` is what the DSL's `print_tensor` found in memory.
            if keyword == Some("data") {
                parser.cursor.skip_to("");
                return Ok(None);
            }
            let term = parser.expression()?;
            let count = term.count();
            arguments.push(keyword, term);
            Ok(Some(count))
        })
    }

    pub(super) fn list(&mut self, closing: &'static str) -> Result<Vec<Term>, EvalError> {
        let mut terms = Vec::new();
        self.items(closing, |parser| {
            terms.push(parser.expression()?);
            Ok(terms.last().map(Term::count))
        })?;
        Ok(terms)
    }

    /// `item` says how many values it has read, or `None` if it has ended the list.
    fn items(
        &mut self,
        closing: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<Option<usize>, EvalError>,
    ) -> Result<(), EvalError> {
        self.nested(|parser| {
            let (bracket, mut total) = (&closing[1..2], 0);
            while !parser.cursor.eat(bracket) {
                let Some(count) = item(parser)? else { break };
                total += count;
                if total > MAX_TERMS {
                    return Err(Error::TooManyLeaves.into());
                }
                // MLIR puts semicolons between the modes of a tile.
                if !(parser.cursor.eat(",") || bracket == "]" && parser.cursor.eat(";")) {
                    let expected = match bracket {
                        ")" => "`,` or `)`",
                        "]" => "`,` or `]`",
                        ">" => "`,` or `>`",
                        _ => "`,` or `}`",
                    };
                    return parser
                        .cursor
                        .expect(closing)
                        .map_err(|_| parser.cursor.expected(expected));
                }
            }
            Ok(())
        })
    }

    pub(super) fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, EvalError>,
    ) -> Result<T, EvalError> {
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep.into());
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }
}
