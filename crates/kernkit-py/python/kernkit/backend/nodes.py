"""Questions about the nodes of an ATen graph. None of them adds a guard on a symbolic size."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch._inductor import config
from torch._inductor.lowering import fallbacks, needs_realized_inputs
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten, prims = torch.ops.aten, torch.ops.prims

Size: TypeAlias = int | torch.SymInt

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
_RESHAPES = (aten.reshape, aten._unsafe_view, aten.unsqueeze, aten.squeeze, aten.alias)


def value(node: Node) -> torch.Tensor:
    """The fake tensor that a node gives."""
    tensor: torch.Tensor = node.meta["val"]
    return tensor


def is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def function(node: object) -> Any:
    """The operator that a node calls, whichever its overload, or None."""
    target = getattr(node, "target", None)
    return target.overloadpacket if isinstance(target, OpOverload) else None


def first(node: Node) -> Node:
    """The tensor that an operator is applied to."""
    argument = node.args[0]
    assert isinstance(argument, Node)
    return argument


def arguments(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, with the defaults."""
    assert isinstance(node.target, OpOverload)
    declared = node.target._schema.arguments
    named = {argument.name: argument.default_value for argument in declared}
    return named | dict(zip(named, node.args, strict=False)) | dict(node.kwargs)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal for every input."""
    return statically_known_true(a == b)


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def same_count(a: Node, b: Node) -> bool:
    return same(math.prod(value(a).shape), math.prod(value(b).shape))


def hint(size: Size) -> int:
    """The size in the call that is being compiled, or 0 if it depends on data."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def is_reshape(node: Node) -> bool:
    """Whether it has its argument's elements, in the same order."""
    if function(node) is aten.expand:
        return same_count(node, first(node))
    return function(node) in _RESHAPES or node.target is aten.view.default


def is_conversion(node: Node) -> bool:
    return function(node) is prims.convert_element_type and all(
        value(end).dtype in FLOATS for end in (node, first(node))
    )


def is_widening(node: Node) -> bool:
    return is_conversion(node) and value(node).dtype == torch.float32


def source(node: Node, *kinds: Callable[[Node], bool]) -> Node:
    """What a node is made from by operators of these kinds alone."""
    while any(is_kind(node) for is_kind in kinds):
        node = first(node)
    return node


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(first(node))
    return isinstance(node.target, OpOverload) and node.target.is_view


def readers(node: Node) -> Iterator[Node]:
    """The users of a node or of its views that are no views themselves."""
    for user in node.users:
        yield from readers(user) if is_view(user) else (user,)


def is_generated(node: Node) -> bool:
    """Whether Inductor writes the node's code, and so can fuse it with its neighbours'."""
    if node.target is operator.getitem:
        return is_generated(first(node))
    return (
        isinstance(node.target, OpOverload)
        and node.target.namespace in ("aten", "prims")
        and node.target not in fallbacks
        and node.target not in needs_realized_inputs
        and function(node) not in (aten.addmm, aten.baddbmm)
    )


def is_stored(node: Node) -> bool:
    """Whether the value has to be in memory, however Inductor fuses."""
    return not all(map(is_generated, readers(node)))


def has_effects(node: Node) -> bool:
    """Whether it must keep its place. Random numbers must only to equal eager mode's."""
    return node.is_impure(impure_random=config.fallback_random)


def ancestors(nodes: Iterable[Node], start: Node) -> set[Node]:
    """These nodes and all that they depend on, from `start` on in the graph's order."""
    found: set[Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in found and not node < start:
            found.add(node)
            pending += node.all_input_nodes
    return found
