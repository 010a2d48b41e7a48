"""`torch._grouped_mm` and `torch._scaled_mm` on our kernels."""

from __future__ import annotations

from torch import float8_e4m3fn, float8_e5m2, float32
from torch.fx import Node

from .lowering import Argument, Gemm, replace
from .nodes import FLOATS, Size, arguments, aten, function, hint, same, same_shape, value

# The side of PyTorch's blocks of scales.
_BLOCK = 128


def rewrite_grouped_or_scaled(node: Node) -> None:
    """Replaces it if it is one of those products, in a form that we have."""
    describe = {aten._grouped_mm: _grouped, aten._scaled_mm: _scaled}.get(function(node))
    described = describe(node) if describe and value(node).dtype in FLOATS else None
    if described is None or hint(value(node).numel()) < 1 or not value(node).is_contiguous():
        return
    gemm = Gemm(*described, value(node).dtype, tf32=False)
    if gemm.is_valid():
        replace([node], gemm.lower, [argument.node for argument in gemm.arguments], node)


def _whole(name: str, node: Node) -> Argument:
    return Argument(name, node, tuple(value(node).shape))


def _grouped(node: Node) -> tuple[str, list[Argument]] | None:
    """Only rows in groups. A weight's gradient has its groups along k."""
    named = arguments(node)
    a, b, ends = named["self"], named["mat2"], named["offs"]
    if (value(a).dim(), value(b).dim()) != (2, 3) or ends is None or named["bias"] is not None:
        return None
    return "grouped(a, ends)@b", [_whole("a", a), _whole("ends", ends), _whole("b", b)]


def _scaled(node: Node) -> tuple[str, list[Argument]] | None:
    """With a scale for each tensor, for each row and column, or for each block."""
    named = arguments(node)
    a, b, left, right = (named[name] for name in ("self", "mat2", "scale_a", "scale_b"))
    (m, k), n = value(a).shape, value(b).shape[1]
    if (
        named["scale_result"] is not None
        or any(value(it).dtype not in (float8_e4m3fn, float8_e5m2) for it in (a, b))
        or any(value(it).dtype != float32 for it in (left, right))
    ):
        return None

    def has_shape(scales: Node, *shapes: tuple[Size, ...]) -> bool:
        return any(same_shape(value(scales).shape, shape) for shape in shapes)

    blocks, across = (k + _BLOCK - 1) // _BLOCK, (n + _BLOCK - 1) // _BLOCK
    if all(same(value(it).numel(), 1) for it in (left, right)):
        text, scales = "a@b * sa * sb", [Argument("sa", left, ()), Argument("sb", right, ())]
    elif has_shape(left, (m, 1)) and has_shape(right, (1, n)):
        text, scales = "a@b * sa[m] * sb[n]", [_whole("sa", left), _whole("sb", right)]
    elif has_shape(left, (m, blocks)) and has_shape(right, (blocks, across), (blocks, n)):
        text, scales = "scaled(a, sa)@scaled(b, sb)", [_whole("sa", left), _whole("sb", right)]
    else:
        return None
    operands = [_whole("a", a), _whole("b", b), *scales]
    if named["bias"] is None:
        return text, operands
    return f"{text} + bias[n]", [*operands, Argument("bias", named["bias"], (n,))]
