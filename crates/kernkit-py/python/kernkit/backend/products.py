"""The matrix products of a graph, and which of them our kernels do faster than PyTorch's."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.fx import Node

from .nodes import FLOATS, Size, arguments, aten, hint, is_reshape, same, same_shape, source, value

_PLAIN = (aten.mm.default, aten.bmm.default)
_WITH_ADDEND = (aten.addmm.default, aten.baddbmm.default)


@dataclass(frozen=True)
class Product:
    """A node that multiplies matrices. Its arguments may be replaced while this is held."""

    node: Node

    @staticmethod
    def of(node: Node) -> Product | None:
        return Product(node) if node.target in _PLAIN + _WITH_ADDEND else None

    @property
    def left(self) -> Node:
        return self._side(-2)

    @property
    def right(self) -> Node:
        return self._side(-1)

    def _side(self, position: int) -> Node:
        side = self.node.args[position]
        assert isinstance(side, Node)
        return side

    @property
    def dtype(self) -> torch.dtype:
        return value(self.node).dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        """The batch if it has one, m and n."""
        return tuple(value(self.node).shape)

    @property
    def k(self) -> Size:
        return value(self.left).shape[-1]

    def addend(self) -> tuple[Node, float, float] | None:
        """What `addmm` adds, its factor and the product's."""
        if self.node.target in _PLAIN:
            return None
        named = arguments(self.node)
        return named["self"], named["beta"], named["alpha"]

    def has_result_like(self, other: Product) -> bool:
        return self.dtype == other.dtype and same_shape(self.shape, other.shape)

    def has_left_of(self, other: Product) -> bool:
        is_same = source(self.left, is_reshape) is source(other.left, is_reshape)
        return is_same and same_shape(value(self.left).shape, value(other.left).shape)

    def is_outer(self) -> bool:
        return self.node.target in _PLAIN and self.dtype in FLOATS and same(self.k, 1)

    def is_faster(self) -> bool:
        """Whether we beat PyTorch, at the sizes of the call that is being compiled."""
        batch, m, n = [1, *map(hint, self.shape)][-3:]
        k = hint(self.k)
        if self.dtype not in FLOATS or min(batch, m) < 1 or n < 8 or k < 16:
            return False
        if self.dtype == torch.float32:
            # We first copy f32 operands, which only a large product pays for. With tf32 we copy
            # only those that are not contiguous along k, but cuBLAS is much faster too.
            strides = value(self.left).stride(-1), value(self.right).stride(-2)
            is_copied_tf32 = allows_tf32() and not same_shape(strides, [1, 1])
            return min(m, n, k) >= (768 if is_copied_tf32 else 256)
        is_thin = (m < 8 and k < 64 and n > 16384) or (max(m, n) <= 128 and k > 32768)
        is_many_tiny = batch > 64 and min(m, n) < 64
        return not is_thin and not is_many_tiny


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
