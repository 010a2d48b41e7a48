"""RMSNorm in front of a product, as Inductor decomposes it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from .nodes import (
    FLOATS,
    arguments,
    aten,
    function,
    is_conversion,
    is_generated,
    is_reshape,
    is_tensor,
    is_widening,
    same,
    same_count,
    same_shape,
    source,
    value,
)
from .products import Product


@dataclass(frozen=True)
class Norm:
    x: Node
    weight: Node | None
    epsilon: float
    steps: frozenset[Node]
    """The nodes from x to the product."""

    @staticmethod
    def before(product: Product) -> Norm | None:
        """The norm that a product's left operand is, if it is one."""
        steps: set[Node] = set()

        def step(node: Any, *functions: Any) -> bool:
            if function(node) in functions:
                steps.add(node)
            return function(node) in functions

        def factors(node: Any) -> list[Any]:
            if not is_tensor(node):
                return [node]
            if is_conversion(node) and function(source(node, is_conversion)) is aten.mul:
                steps.add(node)
                return factors(node.args[0])
            if len(steps) < 16 and step(node, aten.mul):
                return factors(node.args[0]) + factors(node.args[1])
            return [source(node, is_widening)]

        normed = product.left
        while is_reshape(normed):
            steps.add(normed)
            normed = normed.all_input_nodes[0]
        found = factors(normed)
        scales = [factor for factor in found if step(factor, aten.rsqrt)]
        if len(scales) != 1 or not step(total := scales[0].args[0], aten.add):
            return None
        mean, epsilon = total.args[:2]
        is_sum = arguments(total)["alpha"] == 1 and isinstance(epsilon, float) and 0 <= epsilon < 1
        if not is_sum or not step(mean, aten.mean) or not step(mean.args[0], aten.pow, aten.mul):
            return None
        base, other = mean.args[0].args
        if not is_tensor(base) or other != (2 if function(mean.args[0]) is aten.pow else base):
            return None
        x = source(base, is_widening)
        shape, named = value(x).shape, arguments(mean)
        is_by_rows = named.get("keepdim") and named["dim"] in ([-1], [len(shape) - 1])
        if not is_by_rows or not shape or not same(shape[-1], product.k) or x not in found:
            return None
        found.remove(scales[0])
        found.remove(x)
        if value(x).dtype != product.dtype or not same_count(x, normed) or len(found) > 1:
            return None
        weight = found[0] if found else None
        if weight is not None and not _is_weight(weight, product):
            return None
        return Norm(x, weight, epsilon, frozenset(steps))

    def serves_only(self, products: Collection[Product]) -> bool:
        """Whether nothing is left of it once these products have it inside."""

        def is_inside(step: Node, user: Node) -> bool:
            if is_reshape(user):
                return all(is_inside(user, further) for further in user.users)
            is_left = Product(user) in products and Product(user).left is step
            return user in self.steps or (is_left and user.args.count(step) == 1)

        return all(is_inside(step, user) for step in self.steps for user in step.users)


def _is_weight(node: Any, product: Product) -> bool:
    return (
        is_tensor(node)
        and value(node).dtype in FLOATS
        and same_shape(value(node).shape, [product.k])
        # Computing it would take a launch, where Inductor's norm takes none.
        and not is_generated(node)
    )
