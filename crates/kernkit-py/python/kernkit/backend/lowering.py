"""Our calls in Inductor's graph and in its intermediate form.

A `tensor` here is in that form, but a fake tensor when Inductor runs or traces a subgraph again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.utils._pytree import tree_any_only

from kernkit import ops

from .nodes import Size, ancestors, has_effects, same, value

# Compiled code calls these, since the dispatcher would take longer than the launch.
vars(extern_kernels).update(kernkit_gemm=ops._gemm, kernkit_attention=ops._attention)

Lower = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class Argument:
    """A node's elements in another shape, or its one element repeated."""

    name: str
    node: Node
    shape: tuple[Size, ...]

    def lower(self, tensor: Any) -> Any:
        if not same(math.prod(value(self.node).shape), 1):
            return reshaped(tensor, self.shape)
        if isinstance(tensor, torch.Tensor):
            return tensor.reshape([]).expand(self.shape)
        return lowering.expand(reshaped(tensor, []), convert_shape_to_inductor(self.shape))


@dataclass(frozen=True)
class Gemm:
    """The arguments of `kernkit::gemm`."""

    expression: str
    arguments: list[Argument]
    dtype: torch.dtype
    tf32: bool

    def _with(self, operands: list[Any]) -> tuple[Any, ...]:
        names = ",".join(argument.name for argument in self.arguments)
        return self.expression, names, operands, "", [], self.dtype, self.tf32

    def is_valid(self) -> bool:
        """Whether the operator takes it: the notation has limits of length and of operands."""
        with V.fake_mode:
            operands = [value(each.node).new_empty(each.shape) for each in self.arguments]
            try:
                torch.ops.kernkit.gemm.default(*self._with(operands))
            except ValueError:
                return False
        return True

    def lower(self, tensors: list[Any]) -> list[Any]:
        operands = list(map(Argument.lower, self.arguments, tensors))
        return list(extern(torch.ops.kernkit.gemm.default, *self._with(operands)))


def extern(op: Any, *args: Any) -> Any:
    """Calls one of our operators from the compiled code."""
    if tree_any_only(torch.Tensor, lambda _: True, args):
        return op(*args)
    results = lowering.fallback_handler(op, add_to_fallback_set=False)(*args)
    call = next(it for it in reversed(V.graph.operations) if isinstance(it, ir.FallbackKernel))
    call.python_kernel_name = f"extern_kernels.kernkit_{op.overloadpacket.__name__}"
    return results


def reshaped(tensor: Any, shape: Sequence[Size]) -> Any:
    if isinstance(tensor, torch.Tensor):
        return tensor.reshape(shape)
    return lowering.view(tensor, convert_shape_to_inductor(shape))


def laid_out_as(tensor: Any, example: torch.Tensor) -> Any:
    """Has Inductor store a tensor that it computes with the axes in the example's order."""
    if isinstance(tensor, torch.Tensor):
        return tensor
    order = ir.get_stride_order(example.stride(), V.graph.sizevars.shape_env)
    return ir.ExternKernel.require_stride_order(tensor, order)


def replace(results: list[Node], lower: Lower, inputs: list[Node], start: Node) -> None:
    """Computes `results` by `lower` of `inputs`, before `start`, which no input may depend on."""
    graph, values = start.graph, [value(result) for result in results]

    # Reshaping here and not in the graph needs no nodes for symbolic sizes.
    def kernkit_call(*tensors: Any) -> list[Any]:
        lowered = zip(lower(list(tensors)), values, strict=True)
        return [reshaped(tensor, example.shape) for tensor, example in lowered]

    kernkit_call._inductor_lowering_function = True  # type: ignore[attr-defined]
    for node in sorted(ancestors(inputs, start)):
        start.prepend(node)
    with graph.inserting_before(start):
        call = graph.call_function(kernkit_call, tuple(inputs))
        call.meta["val"] = values
        for index, result in enumerate(results):
            item = graph.call_function(operator.getitem, (call, index))
            item.meta["val"] = values[index]
            result.replace_all_uses_with(item)
    erase_unused(results)


def erase_unused(nodes: list[Node]) -> None:
    """Erases those that nothing uses, and then what only they used."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not node._erased and not node.users and not has_effects(node):
            pending += node.all_input_nodes
            node.graph.erase_node(node)


def is_ours(node: Node) -> bool:
    return getattr(node.target, "__module__", None) == __name__
