"""Rewrites of products into other ATen operators, which fuse better."""

from __future__ import annotations

from typing import Any

from torch._inductor.virtualized import V
from torch.fx import Node, map_arg

from .lowering import erase_unused
from .nodes import arguments, aten, function, same, value
from .products import Product
from .terms import is_elementwise


def multiply_elements(outer: Product) -> None:
    """An outer product needs no launch, since Inductor can fuse it into its users."""
    outer.node.replace_all_uses_with(_insert(outer.node, aten.mul.Tensor, outer.left, outer.right))
    erase_unused([outer.node])


def halves(product: Product) -> list[Product]:
    """Makes two products of one that is only cut in two, as a joint gate and up projection is."""
    n, whole = product.shape[-1], product.node
    if len(whole.users) == 1 and function(next(iter(whole.users))) is aten.reshape:
        (whole,) = whole.users
    if len(whole.users) != 1 or not isinstance(n, int) or n % 16 or not value(whole).dim():
        return [product]
    (split,) = whole.users
    addend = product.addend()
    if (
        split.target is not aten.split.Tensor
        or not same(value(whole).shape[-1], n)
        or split.args[1] != n // 2
        or arguments(split)["dim"] not in (-1, value(whole).dim() - 1)
        or not all(is_elementwise(user) for half in split.users for user in half.users)
        or (addend and not (value(addend[0]).dim() and same(value(addend[0]).shape[-1], n)))
    ):
        return [product]

    def half_of(node: Node, index: int) -> Node:
        return _insert(split, aten.slice.Tensor, node, -1, index * n // 2, (index + 1) * n // 2)

    found, used = [], list(split.users)
    for half in used:
        index: Any = half.args[1]
        args = [half_of(addend[0], index)] if addend else []
        args += [product.left, half_of(product.right, index)]
        node = _insert(split, product.node.target, *args, **product.node.kwargs)
        found.append(Product(node))
        if whole is not product.node:
            node = _insert(split, whole.target, node, [*arguments(whole)["shape"][:-1], n // 2])
        half.replace_all_uses_with(node)
    erase_unused(used)
    return found


def _insert(before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    with before.graph.inserting_before(before), V.fake_mode:
        node = before.graph.call_function(target, args, kwargs)
        node.meta["val"] = target(*map_arg(args, lambda arg: arg.meta["val"]), **kwargs)
    return node
