"""Regions as calls of `kernkit::gemm`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch._inductor import config
from torch.fx import Node

from .lowering import Argument, Gemm, replace
from .nodes import Size, aten, function, is_generated, is_reshape, source, value
from .norms import Norm
from .products import Product, allows_tf32
from .regions import MOST_PRODUCTS, Region, Surroundings
from .terms import Operand, Term

_PREFIXES = {"[m,n]": "c", "[m]": "u", "[n]": "v"}


@dataclass
class Call:
    """Products, and the nodes that one call computes from them."""

    products: list[Product]
    results: dict[Node, Term]
    gemm: Gemm = field(init=False)

    def __post_init__(self) -> None:
        arguments: dict[tuple[Node, str], Argument] = {}
        norms = {product: self._norm(product) for product in self.products}

        def named(prefix: str, node: Node, shape: tuple[Size, ...]) -> str:
            key = source(node, is_reshape), f"{prefix}{shape}"
            new = Argument(f"{prefix}{len(arguments)}", key[0], shape)
            return arguments.setdefault(key, new).name

        def side(prefix: str, node: Node) -> str:
            is_transposed = function(node) is aten.permute and node.args[1] in ([1, 0], [0, 2, 1])
            stored = node.all_input_nodes[0] if is_transposed else node
            return named(prefix, stored, tuple(value(stored).shape)) + ".T" * is_transposed

        def name(leaf: Operand | Product) -> str:
            if isinstance(leaf, Operand):
                return named(_PREFIXES[leaf.axes], leaf.node, leaf.shape) + leaf.axes
            if norm := norms[leaf]:
                parts = [named("a", norm.x, tuple(value(leaf.left).shape))]
                parts += [named("g", norm.weight, (leaf.k,))] if norm.weight else []
                left = f"rmsnorm({', '.join(parts)}, {norm.epsilon!r})"
            else:
                left = side("a", leaf.left)
            return f"{left}@{side('b', leaf.right)}"

        text = ", ".join(term.text(name) for term in self.results.values())
        dtype = value(next(iter(self.results))).dtype
        tf32 = self.products[0].dtype == torch.float32 and allows_tf32()
        self.gemm = Gemm(text, list(arguments.values()), dtype, tf32)

    def _norm(self, product: Product) -> Norm | None:
        norm = None if config.emulate_precision_casts else Norm.before(product)
        # If Inductor computes x, its kernel does the norm too.
        if (
            norm
            and norm.serves_only(self.products)
            and not is_generated(source(norm.x, is_reshape))
        ):
            return norm
        return None

    def inputs(self) -> list[Node]:
        return [argument.node for argument in self.gemm.arguments]

    def put_in_graph(self) -> None:
        start = min(product.node for product in self.products)
        replace(list(self.results), self.gemm.lower, self.inputs(), start)


def plan(product: Product, around: Surroundings, *, fuses: bool) -> Call | None:
    """The call that does the most with a product, within the notation's limits."""
    for grows in (True, False) if fuses else (False,):
        region = Region(product, around, grows=grows)
        if region.results and (call := Call(region.products, region.results)).gemm.is_valid():
            break
    else:
        return None
    if len(call.products) > 1:
        return call
    for sibling in _siblings(product, around):
        region = Region(sibling, around, grows=fuses)
        types = {value(node).dtype for node in [*region.results, *call.results]}
        if len(region.products) > 1 or not region.results or len(types) > 1:
            continue
        wider = Call([*call.products, sibling], call.results | region.results)
        if around.can_precede(wider.inputs(), wider.products) and wider.gemm.is_valid():
            call = wider
        if len(call.products) == MOST_PRODUCTS:
            break
    return call


def _siblings(product: Product, around: Surroundings) -> Iterator[Product]:
    """The other products with the same left operand, as k and v have q's."""
    views = [source(product.left, is_reshape)]
    for view in views:
        views += filter(is_reshape, view.users)
    for other in map(Product, sorted({user for view in views for user in view.users})):
        if other != product and other in around.products and other.has_left_of(product):
            yield other
