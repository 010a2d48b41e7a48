"""Element-wise ATen operators as terms of our notation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from .nodes import FLOATS, Size, arguments, aten, function, is_conversion, is_tensor, value
from .products import Product

ADD, SUB, MUL, DIV = (f"({{}} {symbol} {{}})" for symbol in "+-*/")


@dataclass(frozen=True)
class Operand:
    """A tensor that the epilogue reads, as `shape`."""

    node: Node
    axes: str
    shape: tuple[Size, ...] = field(compare=False)


@dataclass(frozen=True)
class Term:
    """A form with a place for each argument, or else a leaf."""

    form: str = ""
    args: tuple[Term, ...] = ()
    leaf: float | Operand | Product | None = None

    @cached_property
    def size(self) -> int:
        """Its operators and leaves when it is written out."""
        return 1 + sum(arg.size for arg in self.args)

    @cached_property
    def products(self) -> frozenset[Product]:
        own = [self.leaf] if isinstance(self.leaf, Product) else []
        return frozenset(own).union(*(arg.products for arg in self.args))

    def is_join(self) -> bool:
        """Whether products meet here that have not met before."""
        return bool(self.args) and all(arg.products < self.products for arg in self.args)

    def is_sum(self) -> bool:
        """Whether its products are only added."""
        adds = self.form == ADD and all(arg.is_sum() for arg in self.args)
        return adds or not self.args or not self.products

    def is_costly(self) -> bool:
        return any(part.form in _COSTLY for part in self.parts())

    def parts(self) -> Iterator[Term]:
        yield self
        for arg in self.args:
            yield from arg.parts()

    def operands(self) -> list[Operand]:
        return [part.leaf for part in self.parts() if isinstance(part.leaf, Operand)]

    def matrices(self) -> set[Node]:
        return {operand.node for operand in self.operands() if operand.axes == "[m,n]"}

    def text(self, name: Callable[[Operand | Product], str]) -> str:
        if self.leaf is None:
            return self.form.format(*(arg.text(name) for arg in self.args))
        if isinstance(self.leaf, float):
            return repr(self.leaf) if self.leaf >= 0 else f"({self.leaf!r})"
        return name(self.leaf)


_FORMS = {
    aten.add: ADD,
    aten.sub: SUB,
    aten.mul: MUL,
    aten.div: DIV,
    aten.neg: "(-{})",
    aten.reciprocal: "(1 / {})",
    aten.maximum: "max({}, {})",
    aten.clamp_min: "max({}, {})",
    aten.minimum: "min({}, {})",
    aten.clamp_max: "min({}, {})",
    aten.where: "where({}, {}, {})",
    aten.pow: MUL,
} | {
    getattr(aten, name): name + "({})"
    for name in ("relu", "sigmoid", "tanh", "exp", "abs", "sqrt", "rsqrt", "log", "erf")
}
# Only with a number: a tensor may hold the rounded value of what we keep unrounded.
_COMPARISONS: dict[Any, str] = {
    aten.lt.Scalar: "({} < {})",
    aten.le.Scalar: "({} <= {})",
    aten.gt.Scalar: "({} > {})",
    aten.ge.Scalar: "({} >= {})",
}
_COSTLY = {
    name + "({})" for name in ("sigmoid", "tanh", "exp", "log", "erf", "silu", "gelu", "gelu_erf")
}
_MOST_SIZE = 100


def is_elementwise(node: Node) -> bool:
    """Whether the notation has this operator, on these types."""
    if node.target in _COMPARISONS or is_conversion(node):
        return True
    return function(node) in _FORMS and is_tensor(node) and value(node).dtype in FLOATS


def number(constant: object) -> Term | None:
    """A Python number, or a tensor that is filled with one, unless it is beyond f32."""
    if isinstance(constant, Node) and function(constant) is aten.full:
        if value(constant).dtype not in FLOATS:
            return None
        constant = constant.args[1]
    if isinstance(constant, int | float) and abs(constant) <= torch.finfo(torch.float32).max:
        return Term(leaf=float(constant))
    return None


def translate(node: Node, term_of: Callable[[Any], Term | None]) -> Term | None:
    """An element-wise node's term, from those of its arguments, or None if it has none."""
    if is_conversion(node):
        # As in Inductor's kernels, values stay in f32 until they are stored.
        return term_of(node.args[0])
    form = _COMPARISONS.get(node.target) or _FORMS[function(node)]
    named = arguments(node)
    args = [term_of(arg) for arg in list(named.values())[: form.count("{}")]]
    if named.get("alpha", 1) != 1:
        args[1] = apply(MUL, number(named["alpha"]), args[1])
    if named.get("rounding_mode") is not None:
        return None
    if function(node) is aten.pow:
        square = apply(MUL, args[0], args[0])
        return {2: square, 3: apply(MUL, square, args[0])}.get(named["exponent"])
    return apply(form, *args)


def apply(form: str, *args: Term | None) -> Term | None:
    """The form of these arguments, or None if one is missing or the term is too large."""
    known = tuple(arg for arg in args if arg is not None)
    # The notation's 0 * NaN is 0.
    if len(known) < len(args) or (form == MUL and any(arg.leaf == 0 for arg in known)):
        return None
    term = Term(form, known)
    if term.size > _MOST_SIZE:
        return None
    return _as_activation(term) if form in (MUL, DIV) else term


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "sigmoid({})": _sigmoid,
    "silu({})": lambda x: x * _sigmoid(x),
    "gelu({})": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "gelu_erf({})": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}
# Analytic functions that agree at scattered points are the same. `min` and `abs` are none.
_ANALYTIC: dict[str, Callable[..., float]] = _ACTIVATIONS | {
    ADD: operator.add,
    SUB: operator.sub,
    MUL: operator.mul,
    DIV: operator.truediv,
    "(-{})": operator.neg,
    "(1 / {})": lambda x: 1 / x,
    "exp({})": math.exp,
    "tanh({})": math.tanh,
    "erf({})": math.erf,
}
_POINTS = (-11.3, -3.7, -1.9, -0.61, 0.013, 0.83, 2.3, 5.9, 17.1)


def _as_activation(term: Term) -> Term:
    """Puts a decomposed activation together again, however it was written: ours are faster."""

    def evaluate(part: Term, x: Term, point: float) -> float:
        if part == x:
            return point
        if isinstance(part.leaf, float):
            return part.leaf
        return _ANALYTIC[part.form](*(evaluate(arg, x, point) for arg in part.args))

    for x in dict.fromkeys(term.parts()):
        try:
            values = [evaluate(term, x, point) for point in _POINTS]
        except (KeyError, ArithmeticError):
            continue
        for form, activation in _ACTIVATIONS.items():
            pairs = zip(values, map(activation, _POINTS), strict=True)
            if all(math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-8) for a, b in pairs):
                return Term(form, (x,))
    return term
