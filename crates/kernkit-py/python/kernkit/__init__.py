"""Fused matrix products and attention for PyTorch and NumPy.

CUDA tensors run on their device and its current stream. NumPy arrays run on the first GPU or, like
CPU tensors, on a simulator that is meant for tests. Importing this imports neither framework.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from kernkit import _layers, _native, _prepacked

if TYPE_CHECKING:
    import numpy.typing
    import torch

    _Array = TypeVar("_Array", torch.Tensor, numpy.typing.NDArray[Any])

__all__ = ["attention", "gemm", "moe", "prepack", "quantize", "warm"]
__version__ = _native.VERSION

_MOST_WARMED = 1 << 18


def gemm(expr: str, /, *, out: Any = None, out_dtype: Any = None, **operands: Any) -> Any:
    """Computes an expression of matrix products in float32, and rounds each result once.

    For example, ``gemm("gelu(x@w.T + bias[n]) * scale", x=x, w=w, bias=bias, scale=0.5)``.

    Args:
        expr: What to compute. Commas separate several results.
        out: Where to write the result, or a tuple with an array for each. It may be an operand.
        out_dtype: The type of the results. By default it is that of `out`, or else the
            products', but bfloat16 for 8-bit products and float32 for a reduction.
        **operands: A tensor, an array or a number for each name in `expr`. They may have any
            strides. Axes before the last two are a batch, and broadcast as in NumPy.

    Returns:
        The result, or a tuple of several. They are contiguous unless `out` is given.

    Raises:
        TypeError: An operand is missing, is not used or has an unsuitable type.
        ValueError: `expr` is malformed, or an operand's shape or device does not suit it.
        RuntimeError: The driver or the GPU failed.
    """
    if out is not None:
        out = out if isinstance(out, (tuple, list)) else (out,)
    expr, operands = _prepacked.expanded(expr, operands)
    results = _framework(operands.values()).gemm(expr, operands, out, out_dtype)
    return results[0] if len(results) == 1 else tuple(results)


def attention(
    q: _Array, k: _Array, v: _Array, *, causal: bool = False, scale: float | None = None
) -> _Array:
    """Computes ``softmax(scale * q @ k.T) @ v`` for each head, on a Hopper GPU. It has no gradient.

    This is PyTorch's ``scaled_dot_product_attention`` with ``enable_gqa``.

    Args:
        q: The queries by batch, head, position and head size, which is 64 or 128. They are
            bfloat16 or float16, with any strides.
        k: The keys. Their heads divide those of `q`.
        v: The values, in the shape of `k`.
        causal: Whether query i sees only the keys up to i.
        scale: By default, one over the square root of the head size.

    Returns:
        An array with the shape, type and order of strides of `q`.
    """
    result: _Array = _framework((q, k, v)).attention(q, k, v, causal, scale)
    return result


def moe(x: _Array, gate_up: Any, down: Any, experts: _Array, weights: _Array) -> _Array:
    """Computes a SwiGLU expert layer, with the same bits on every run. It has no gradient.

    A token gets the weighted sum of its experts' ``(silu(x @ gate.T) * (x @ up.T)) @ down.T``.

    Args:
        x: The tokens, ``[tokens, k]``, in bfloat16, float16 or float32.
        gate_up: ``[E, 2n, k]``, with the gate's rows first. Block-scaled weights are a pair
            ``(codes, scales)``, and other formats a tuple such as ``("gptq", q, z, s)``, or what
            `prepack` gives.
        down: ``[E, k, n]``, or quantised as `gate_up` may be.
        experts: Each token's chosen experts, ``[tokens, topk]``, in int32 or int64. An id that is
            negative, or E or more, is skipped.
        weights: The weight of each of those.

    Returns:
        A contiguous array with the shape and type of `x`.
    """
    stored = _layers.stored(gate_up), _layers.stored(down)
    result: _Array = _framework((x, experts, weights)).moe(x, *stored, experts, weights)
    return result


def prepack(expr: str, /, **operands: Any) -> tuple[Any, ...]:
    """Rearranges a quantised k x n weight once, for products with 16-bit activations.

    For example, ``gemm("x @ w", x=x, w=prepack("gptq(q, z, s)", q=q, z=z, s=s))``.

    Args:
        expr: The weight, as it would stand on the right of ``@``.
        **operands: Its arrays, as the checkpoint has them. They may have a leading axis of
            experts. A ``g_idx`` is read on the host, which waits for the device.

    Returns:
        The name of a form, and then its int32 arrays. `gemm`, `warm` and `moe` take this tuple as
        an operand. It holds none of `operands`.
    """
    form, arrays = _framework(operands.values()).prepack(expr, operands)
    return (form, *arrays)


def quantize(x: Any, /, *, block: int = 128, **operands: Any) -> tuple[Any, Any]:
    """Rounds activations to float8_e4m3fn, with a float32 scale for each block of a row.

    Args:
        x: An array, or an expression of `operands` as `gemm` takes it.
        block: The columns that share a scale: a power of two, and at least 8.
        **operands: As in `gemm`.

    Returns:
        The codes and the scales, as ``scaled(codes, scales)`` takes them. They have no gradient.
    """
    if isinstance(x, str):
        x = gemm(x, out_dtype=_framework(operands.values()).FLOAT32, **operands)
    elif operands:
        raise TypeError(f"`{next(iter(operands))}` was given, but `x` is no expression")
    codes, scales = _framework((x,)).quantize(x, block)
    return codes, scales


def warm(expr: str, m: Iterable[int], /, *, out_dtype: Any = None, **operands: Any) -> int:
    """Compiles and loads, on all cores, every kernel that `gemm` needs for some numbers of rows.

    For example, ``warm("x@w.T", range(1, 513), x=x, w=w)``.

    Args:
        expr: As in `gemm`.
        m: The numbers of rows that later calls may have: at most 262,144 of them.
        out_dtype: As in `gemm`.
        **operands: Those of one such call, with any number of rows and any values.

    Returns:
        How many kernels those calls use on the GPU; 0 on the simulator.
    """
    rows = list(islice(m, _MOST_WARMED + 1))
    if len(rows) > _MOST_WARMED:
        raise ValueError(f"`m` has more than the limit of {_MOST_WARMED} values")
    expr, operands = _prepacked.expanded(expr, operands)
    kernels: int = _framework(operands.values()).warm(expr, rows, operands, out_dtype)
    return kernels


def _framework(operands: Iterable[object]) -> Any:
    """The module that serves these operands."""
    loaded_torch = sys.modules.get("torch")
    if loaded_torch is not None:
        for operand in operands:
            if isinstance(operand, loaded_torch.Tensor):
                import kernkit._torch

                return kernkit._torch
    import kernkit._numpy

    return kernkit._numpy


if sys.platform != "win32":
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork_in_parent,
        after_in_child=_native.after_fork_in_child,
    )

if sys.modules.get("torch") is not None:
    import kernkit.ops  # noqa: F401
