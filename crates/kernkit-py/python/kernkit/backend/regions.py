"""What fuses into the epilogue of a product.

A region grows from a product over the element-wise nodes that follow it, and takes in other
products where it meets them. It is cut at the values that have to be in memory anyway. What lies
beyond them Inductor does inside its next kernel, for nothing and without another rounding.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .nodes import (
    FLOATS,
    Size,
    ancestors,
    arguments,
    aten,
    first,
    function,
    is_conversion,
    is_reshape,
    is_stored,
    is_tensor,
    is_widening,
    same,
    same_count,
    source,
    value,
)
from .products import Product
from .terms import ADD, MUL, Operand, Term, apply, is_elementwise, number, translate

MOST_PRODUCTS = 4
# Each takes shared memory from the main loop.
_MOST_MATRICES = 3
_MOST_NODES = 128


@dataclass(frozen=True)
class Surroundings:
    """What regions need to know of the rest of the graph."""

    products: Collection[Product]
    """Those that are ours and in no call yet."""
    norm_inputs: Collection[Node]
    barriers: Sequence[Node]
    """The nodes with side effects, which nothing may move across."""

    def can_precede(self, nodes: Collection[Node], products: Collection[Product]) -> bool:
        """Whether these nodes can be computed before the first of the products."""
        start = min(product.node for product in products)
        moved = ancestors(nodes, start)
        if any(product.node in moved for product in products):
            return False
        end = max([*moved, *(product.node for product in products)])
        return not any(start < barrier <= end for barrier in self.barriers)


class Region:
    """Products with one shape of result, and the terms of the nodes that can follow them."""

    def __init__(self, product: Product, around: Surroundings, *, grows: bool = True) -> None:
        self.products = [product]
        self._around = around
        self._terms: dict[Node, Term] = {}
        self._start()
        while grows and (partner := self._grow()):
            self.products.append(partner)
            self._start()
        self.results = self._cut() if self._terms else {}
        """The nodes to replace, in order. There are none if the product cannot be ours."""

    def _start(self) -> None:
        terms = {product.node: self._product(product) for product in self.products}
        self._terms = {node: term for node, term in terms.items() if term}

    def _product(self, product: Product) -> Term | None:
        def scaled(factor: float, term: Term | None) -> Term | None:
            return term if factor == 1 else apply(MUL, number(factor), term)

        if (addend := product.addend()) is None:
            return Term(leaf=product)
        added, beta, alpha = addend
        term = scaled(alpha, Term(leaf=product))
        if beta == 0:
            return term
        return apply(ADD, term, scaled(beta, self._outside(added, product.shape)))

    def _grow(self) -> Product | None:
        """Takes in nodes in the graph's order, until it meets a product that can join."""
        seen = {user for node in self._terms for user in node.users} - self._terms.keys()
        pending = sorted(seen)
        while pending and len(self._terms) < _MOST_NODES:
            node = heapq.heappop(pending)
            if is_reshape(node):
                term = self._terms.get(first(node))
            elif not is_elementwise(node):
                continue
            elif partner := self._partner(node):
                return partner
            else:
                term = translate(node, self._argument_of(node))
            if term and len(term.matrices()) <= _MOST_MATRICES:
                self._terms[node] = term
                for user in node.users.keys() - seen - self._terms.keys():
                    seen.add(user)
                    heapq.heappush(pending, user)
        return None

    def _argument_of(self, node: Node) -> Callable[[Any], Term | None]:
        def term(argument: Any) -> Term | None:
            if isinstance(argument, Node) and argument in self._terms:
                return self._terms[argument] if same_count(argument, node) else None
            if isinstance(argument, Node) and not self._around.can_precede(
                [argument], self.products
            ):
                return None
            return self._outside(argument, value(node).shape)

        return term

    def _partner(self, node: Node) -> Product | None:
        """Another product that `node` combines with ours, and that one launch does well with them.

        That is one more with the same left operand, or any that is only added to ours.
        """
        ours = self.products[0]
        if len(self.products) == MOST_PRODUCTS or not same_count(node, ours.node):
            return None
        terms = [self._terms[each] for each in node.all_input_nodes if each in self._terms]
        pending = [(node, all(term.is_sum() for term in terms))]
        for step, is_added in pending:
            other = Product(step)
            if other in self._around.products and other.has_result_like(ours):
                term, group = self._product(other), [*self.products, other]
                is_pair = len(group) == 2 and other.has_left_of(ours)
                inputs = [side for product in group for side in product.node.all_input_nodes]
                fits = term and (is_pair or (is_added and term.is_sum()))
                if fits and self._around.can_precede(inputs, group):
                    return other
            elif (is_reshape(step) or is_elementwise(step)) and len(pending) < _MOST_NODES:
                is_plain = is_reshape(step) or is_conversion(step) or _is_addition(step)
                pending += [
                    (each, is_added and is_plain)
                    for each in step.all_input_nodes
                    if each not in self._terms and is_tensor(each) and same_count(each, node)
                ]
        return None

    def _outside(self, node: Any, shape: Sequence[Size], depth: int = 0) -> Term | None:
        """The term of a value that is known before the products, when broadcast to `shape`."""
        if (constant := number(node)) or not is_tensor(node):
            return constant
        if function(node) is aten.expand or is_widening(node):
            return self._outside(first(node), shape, depth)
        operand = _operand(node, shape, self.products[0])
        is_matrix = same_count(node, self.products[0].node)
        if is_matrix and is_reshape(node):
            return self._outside(first(node), value(first(node)).shape, depth)
        # Inductor would store it only for us.
        is_inlined = is_elementwise(node) and (is_matrix or function(node) in (aten.add, aten.mul))
        if is_inlined and depth < 10 and not is_stored(node):
            term = translate(node, lambda argument: self._outside(argument, shape, depth + 1))
            # An activation's derivative, say, is slower in an epilogue than in a kernel.
            if term is None or term.is_costly():
                return None
            if len(term.matrices()) < _MOST_MATRICES:
                return term
        return operand

    def _cut(self) -> dict[Node, Term]:
        stored = {
            source(node, is_reshape)
            for node in self._terms
            if is_stored(node) or node in self._around.norm_inputs
        }
        # A call's results have one type. Any will do if no product is needed as it is.
        types, own = {value(node).dtype for node in stored}, self.products[0].dtype
        dtype = next(iter(types)) if len(types) == 1 and types <= set(FLOATS) else own
        if dtype == own or self._completed(set(stored), own) != stored:
            stored = self._completed({node for node in stored if value(node).dtype == own}, own)
        return {node: self._terms[node] for node in sorted(stored)}

    def _completed(self, results: set[Node], dtype: torch.dtype) -> set[Node]:
        """With the results that are needed so that no other node still uses a product."""
        pending = [node for node in self._terms if node.users.keys() - self._terms.keys()]
        seen = set(results)
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            is_join = self._terms[node].is_join() and value(node).dtype == dtype
            if Product(node) in self.products or (is_join and not is_reshape(node)):
                results.add(node)
            else:
                pending += [
                    argument for argument in node.all_input_nodes if argument in self._terms
                ]
        return results


def _is_addition(node: Node) -> bool:
    return function(node) is aten.add and arguments(node)["alpha"] == 1


def _operand(node: Node, shape: Sequence[Size], product: Product) -> Term | None:
    """A tensor as an operand, if broadcasting it to `shape` repeats it along whole axes."""
    tensor = value(node)
    if tensor.dtype not in FLOATS or tensor.device != value(product.node).device:
        return None
    if same(math.prod(tensor.shape), math.prod(product.shape)):
        sizes = list(product.shape)
    elif (spread := _sizes_along(tensor.shape, shape, product.shape)) is not None:
        sizes = spread
    else:
        return None
    *batch, m, n = (not same(size, 1) for size in sizes)
    if m and n:
        # Columns far apart would be read an element at a time.
        if not same(tensor.stride(-1), 1) and not same(tensor.shape[-1], 1):
            return None
        return Term(leaf=Operand(node, "[m,n]", tuple(sizes)))
    if not m and not n:
        if any(batch):
            return None
        # One number is repeated as a row, since the notation's scalar 0 would hide a NaN.
        sizes[-1] = product.shape[-1]
    kept = sizes if any(batch) else [sizes[-2] if m else sizes[-1]]
    return Term(leaf=Operand(node, "[m]" if m else "[n]", tuple(kept)))


def _sizes_along(
    own: Sequence[Size], shape: Sequence[Size], result: Sequence[Size]
) -> list[Size] | None:
    """The sizes of `result`, a reshape of `shape`, with 1 for each along which `own` repeats."""
    pairs = list(zip([1] * (len(shape) - len(own)) + list(own), shape, strict=True))
    sizes: list[Size] = []
    for extent in reversed(result):
        covered: Size = 1
        varied: Size = 1
        while pairs and not same(covered, extent):
            size, full = pairs.pop()
            covered, varied = covered * full, varied * size
        if not same(covered, extent) or not (same(varied, 1) or same(varied, extent)):
            return None
        sizes.insert(0, 1 if same(varied, 1) else extent)
    return sizes
