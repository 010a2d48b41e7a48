"""Calls on NumPy's arrays."""

from collections.abc import Sequence
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from kernkit import _native
from kernkit._layers import Weights, moe_call

_NUMPY = _native.Framework.numpy(np)
FLOAT32 = np.float32


def gemm(
    expr: str, operands: dict[str, Any], out: Sequence[Any] | None, out_dtype: Any
) -> Sequence[Any]:
    for array in out or ():
        if not isinstance(array, np.ndarray):
            raise TypeError(f"`out` is a {type(array).__name__}, but the operands are NumPy's")
        if not array.flags.writeable:
            raise ValueError("`out` is read-only")
    written = out and [_addressable("out", array) for array in out]
    results = _native.gemm(_NUMPY, expr, _operands(operands), written, _dtype(out_dtype), False)
    for array, result in zip(out or (), results, strict=False):
        if result is not array:
            array[...] = result
    return out or results


def warm(expr: str, rows: list[int], operands: dict[str, Any], out_dtype: Any) -> int:
    return _native.warm(_NUMPY, expr, rows, _operands(operands), _dtype(out_dtype), False)


def attention(q: Any, k: Any, v: Any, causal: bool, scale: float | None) -> Any:
    q, k, v = _addressable("q", q), _addressable("k", k), _addressable("v", v)
    out = np.zeros_like(q, subok=False)
    _native.attention(_NUMPY, q, k, v, out, causal, scale)
    return out


def moe(x: Any, gate_up: Weights, down: Weights, experts: Any, weights: Any) -> Any:
    experts = _addressable("experts", experts)
    if experts.dtype == np.int64:
        # As its low and high words.
        experts = experts[..., None].view(np.int32)
    return _layer(*moe_call(x, gate_up, down, experts, weights))[0]


def prepack(expr: str, operands: dict[str, Any]) -> tuple[str, Sequence[Any]]:
    arrays = {name: _addressable(name, array) for name, array in operands.items()}
    return _native.prepack(_NUMPY, expr, arrays)


def quantize(x: Any, block: int) -> Sequence[Any]:
    # It gives NumPy the type of the codes.
    import_module("ml_dtypes")
    return _layer(f"quantize(x, {block:d})", {"x": x})


def _layer(expr: str, operands: dict[str, Any]) -> Sequence[Any]:
    arrays = {name: _addressable(name, array) for name, array in operands.items()}
    return _native.layer(_NUMPY, expr, arrays)


def _dtype(dtype: Any) -> Any:
    return None if dtype is None else np.dtype(dtype)


def _operands(operands: dict[str, Any]) -> dict[str, Any]:
    return {
        name: float(value) if isinstance(value, Real) else _addressable(name, value)
        for name, value in operands.items()
    }


def _addressable(name: str, array: Any) -> Any:
    """The array, or a copy if it runs backwards or its elements are unaligned or byte-swapped."""
    if isinstance(array, np.generic):
        array = np.asarray(array)
    if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"`{name}` is a {type(array).__name__}, not a tensor, an array or a number")
    steps_forward = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if steps_forward and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype)
