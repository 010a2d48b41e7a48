//! Reads a graph, a line at a time.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::{
    EDGES, FREE_IDS, ParseError, Parsed, Text, VERSION,
    scan::{Name, Scanner},
};
use crate::{
    ControlEdge, ControlTag, CoordinateTag, ExprId, Id, KernelGraph, Op, Source, Target,
    coordinates::Element,
    expr::{Var, VarId},
    signature::{Buffer, BufferId, Param, ParamId},
};

impl FromStr for KernelGraph {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::read(text, None)
    }
}

impl KernelGraph {
    /// Reads the text of a file. A node that names no [`Source`] gets its own line there.
    ///
    /// ```
    /// use kgraph::{ControlTag, KernelGraph};
    ///
    /// let text = "kgraph 1\ntarget sm_80\nkernel name=\"idle\", threads=32\n1 root: Kernel";
    /// let graph = KernelGraph::parse_file(text, "idle.kgraph")?;
    /// assert_eq!(graph.control.source(ControlTag::new(1)).unwrap().to_string(), "idle.kgraph:4");
    /// # Ok::<(), kgraph::text::ParseError>(())
    /// ```
    pub fn parse_file(text: &str, file: &str) -> Result<Self, ParseError> {
        Self::read(text, Some(file))
    }

    fn read<'t>(text: &'t str, file: Option<&'t str>) -> Result<Self, ParseError> {
        let mut parser = Parser {
            file,
            graph: Self::new("", Target::SM_80),
            line: Scanner::default(),
            named: FxHashMap::default(),
            params: FxHashMap::default(),
            buffers: FxHashMap::default(),
            edges: Vec::new(),
            previous: None,
            max_ids: (text.len() / 8).max(FREE_IDS),
        };
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let lines = lines.map(Scanner::new).zip(1..);
        let mut lines = lines.filter(|(line, _)| line.peek().is_some());
        let mut last = 1;
        for read in [Parser::version, Parser::target, Parser::kernel] {
            let (line, number) = lines.next().unwrap_or((Scanner::default(), last));
            parser.whole_line(line, number, read)?;
            last = number;
        }
        for (line, number) in lines {
            parser.whole_line(line, number, |parser| parser.statement(number))?;
        }
        let mut graph = parser.graph;
        for (line, from, edge, to) in parser.edges {
            if !graph.control.contains(from) {
                return Err(ParseError { line, cause: format!("there is no node {from}") });
            }
            graph.control.connect(from, edge, to);
        }
        Ok(graph)
    }
}

pub(super) struct Parser<'t> {
    pub(super) graph: KernelGraph,
    file: Option<&'t str>,
    pub(super) line: Scanner<'t>,
    pub(super) named: FxHashMap<u32, ExprId>,
    params: FxHashMap<Name<'t>, ParamId>,
    buffers: FxHashMap<Name<'t>, BufferId>,
    /// Each with its line. They wait for the end, as a source may come later.
    edges: Vec<(usize, ControlTag, ControlEdge, ControlTag)>,
    previous: Option<ControlTag>,
    max_ids: usize,
}

impl<'t> Parser<'t> {
    fn whole_line(
        &mut self,
        line: Scanner<'t>,
        number: usize,
        read: impl FnOnce(&mut Self) -> Parsed<()>,
    ) -> Result<(), ParseError> {
        self.line = line;
        let ended = read(self).and_then(|()| match self.line.peek() {
            Some(_) => self.line.expected("the end of the line"),
            None => Ok(()),
        });
        ended.map_err(|cause| ParseError { line: number, cause })
    }

    fn keyword(&mut self, word: &str) -> Parsed<()> {
        if self.line.eat_word(word) { Ok(()) } else { self.line.expected(&format!("`{word}`")) }
    }

    fn version(&mut self) -> Parsed<()> {
        self.keyword("kgraph")?;
        match self.line.integer()? {
            1..=VERSION => Ok(()),
            other => Err(format!("the text has version {other}, but 1 to {VERSION} can be read")),
        }
    }

    fn target(&mut self) -> Parsed<()> {
        self.keyword("target")?;
        self.graph.target = Text::parse(self)?;
        Ok(())
    }

    fn kernel(&mut self) -> Parsed<()> {
        self.keyword("kernel")?;
        self.graph.signature.name = self.field("name", None)?;
        self.graph.signature.threads = self.field("threads", None)?;
        self.graph.signature.cluster = self.field("cluster", Some(1))?;
        self.graph.signature.occupancy = self.field("occupancy", Some(1))?;
        Ok(())
    }

    fn statement(&mut self, line: usize) -> Parsed<()> {
        if self.line.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return self.node(line);
        }
        let statements: [(_, fn(&mut Self) -> _); _] = [
            ("var", Self::declare_vars),
            ("mapping", Self::mapping),
            ("param", Self::declare_param),
            ("buffer", Self::declare_buffer),
            ("tensor_map", Self::tensor_map),
            ("workgroups", |p| Text::parse(p).map(|count| p.graph.signature.workgroups = count)),
            ("coordinate", Self::coordinate),
            ("coordinate_tags", |p| {
                p.tag().map(|count| p.graph.coordinates.reserve_tags(count as usize))
            }),
            ("control_tags", |p| p.tag().map(|count| p.graph.control.reserve_tags(count as usize))),
        ];
        match self.line.lookup(&statements) {
            Some(read) => read(self),
            None if self.line.eat("#") => {
                let (number, value) = (self.line.integer()?, self.after("=")?);
                unique(self.named.insert(number, value), "this name")
            }
            None => self.line.expected("a declaration or a node"),
        }
    }

    fn node(&mut self, line: usize) -> Parsed<()> {
        let tag = ControlTag::parse(self)?;
        let before = self.edges.len();
        if !self.line.eat_word("root") {
            while let Some(edge) = self.line.lookup(&EDGES) {
                let from = Text::parse(self)?;
                self.edges.push((line, from, edge, tag));
            }
            if self.edges.len() == before {
                let from = self.previous.ok_or("the first node needs `root` or its edges")?;
                self.edges.push((line, from, ControlEdge::Sequence, tag));
            }
        }
        self.line.expect(":")?;
        let op = self.version1_op()?.map_or_else(|| Op::parse(self), Ok)?;
        self.previous = Some(tag);
        unique(self.graph.control.put(tag, op), "this node")?;
        let source = match self.line.eat_word("source") {
            true => Some(Source::parse(self)?),
            false => {
                self.file.map(|file| Source { file: file.to_owned().into(), line: line as u32 })
            }
        };
        self.graph.control.set_source(tag, source);
        Ok(())
    }

    fn declare_param(&mut self) -> Parsed<()> {
        self.line.expect("$")?;
        let key = self.line.name()?;
        let param =
            Param { name: key.0.to_string(), ty: Text::parse(self)?, range: Text::parse(self)? };
        unique(self.params.insert(key, self.graph.signature.params.push(param)), "this parameter")
    }

    fn declare_buffer(&mut self) -> Parsed<()> {
        self.line.expect("@")?;
        let key = self.line.name()?;
        let buffer = Buffer { name: key.0.to_string(), memory: Text::parse(self)? };
        unique(self.buffers.insert(key, self.graph.signature.buffers.push(buffer)), "this buffer")
    }

    fn declare_vars(&mut self) -> Parsed<()> {
        let (name, number) = self.line.name()?;
        let (len, next) = (self.count()? as usize, self.graph.vars.len());
        in_order(number, next, "register")?;
        self.within_limit(next + len)?;
        let var = Var { name: name.as_ref().into(), ty: Text::parse(self)? };
        (0..len).for_each(|_| _ = self.graph.vars.push(var.clone()));
        Ok(())
    }

    fn tensor_map(&mut self) -> Parsed<()> {
        in_order(Some(self.line.integer()?), self.graph.signature.tensor_maps.len(), "tensor map")?;
        Text::parse(self).map(|map| _ = self.graph.signature.tensor_maps.push(map))
    }

    fn coordinate(&mut self) -> Parsed<()> {
        let index = CoordinateTag::parse(self)?.index();
        if index < self.graph.coordinates.tag_count() {
            return Err("coordinates must be in the order of their tags".into());
        }
        self.graph.coordinates.reserve_tags(index);
        match Text::parse(self)? {
            Element::Dimension(dimension) => _ = self.graph.coordinates.add(dimension),
            Element::Edge { inputs, transform, outputs } => {
                let edge = self.graph.coordinates.connect(&inputs, transform, &outputs);
                edge.map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }

    fn mapping(&mut self) -> Parsed<()> {
        let (node, coordinate) = (Text::parse(self)?, self.after("->")?);
        Text::parse(self).map(|connection| self.graph.mapper.connect(node, coordinate, connection))
    }

    /// `name=value` after an optional comma, or `default` if another field comes next.
    pub(super) fn field<T: Text>(&mut self, name: &str, default: Option<T>) -> Parsed<T> {
        let mut ahead = self.line;
        ahead.eat(",");
        if ahead.eat_word(name) {
            self.line = ahead;
            return self.after("=");
        }
        default.map_or_else(|| ahead.expected(&format!("`{name}=`")), Ok)
    }

    pub(super) fn after<T: Text>(&mut self, symbol: &str) -> Parsed<T> {
        self.line.expect(symbol)?;
        T::parse(self)
    }

    /// How many registers: `:n`, or one.
    pub(super) fn count(&mut self) -> Parsed<u32> {
        if self.line.eat(":") { self.line.integer() } else { Ok(1) }
    }

    pub(super) fn tag(&mut self) -> Parsed<u32> {
        match self.line.integer()? {
            0 => Err("tags count from 1".into()),
            number => self.within_limit(number as usize).map(|()| number),
        }
    }

    fn within_limit(&self, count: usize) -> Parsed<()> {
        if count > self.max_ids {
            return Err(format!(
                "{count} is over the limit of {} for a text this long",
                self.max_ids
            ));
        }
        Ok(())
    }

    pub(super) fn var(&mut self) -> Parsed<VarId> {
        let start = self.line;
        let (name, number) = self.line.name()?;
        let declared = |&index: &usize| {
            self.graph.vars.values().get(index).is_some_and(|var| *var.name == *name)
        };
        let id = number.filter(declared).map(VarId::from_index);
        id.map_or_else(|| start.expected("a declared register"), Ok)
    }

    pub(super) fn param(&mut self) -> Parsed<ParamId> {
        let start = self.line;
        let id = self.params.get(&self.line.name()?).copied();
        id.map_or_else(|| start.expected("a declared parameter"), Ok)
    }

    pub(super) fn buffer(&mut self) -> Parsed<BufferId> {
        let start = self.line;
        self.line.expect("@")?;
        let id = self.buffers.get(&self.line.name()?).copied();
        id.map_or_else(|| start.expected("a declared buffer"), Ok)
    }
}

fn unique<T>(replaced: Option<T>, what: &str) -> Parsed<()> {
    replaced.map_or(Ok(()), |_| Err(format!("{what} is defined twice")))
}

fn in_order(number: Option<usize>, next: usize, what: &str) -> Parsed<()> {
    if number == Some(next) {
        Ok(())
    } else {
        Err(format!("the next {what} must have number {next}"))
    }
}
