"""Calls on PyTorch's tensors: straight to Rust if nothing watches them, else by the operators."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from kernkit import _native
from kernkit._layers import Weights
from kernkit.ops import FRAMEWORK, _attention, _autocast_products, _moe, _quantize

_PLAIN = (Tensor, torch.nn.Parameter)
_NUMBERS = (float, int)
_C = torch._C
FLOAT32 = torch.float32


def gemm(
    expr: str, operands: dict[str, Any], out: Sequence[Any] | None, out_dtype: torch.dtype | None
) -> Sequence[Tensor]:
    if not is_dynamo_compiling() and _is_unwatched():
        if out is None:
            if _are_plain(operands.values()):
                return _native.gemm(FRAMEWORK, expr, operands, None, out_dtype, _is_tf32())
        elif _are_plain(operands.values()) and _are_plain(out, numbers=()):
            _native.gemm(FRAMEWORK, expr, operands, out, out_dtype, _is_tf32())
            _C._increment_version(out)
            return out
    tensors, numbers = _split(operands)
    if out is not None:
        out_dtype = _check_out(out, tensors, out_dtype)
    results: list[Tensor] = torch.ops.kernkit.gemm.default(
        expr,
        ",".join(tensors),
        list(tensors.values()),
        ",".join(numbers),
        list(numbers.values()),
        out_dtype,
        _is_tf32(),
    )
    return results if out is None else _copy(results, out)


def warm(
    expr: str, rows: list[int], operands: dict[str, Any], out_dtype: torch.dtype | None
) -> int:
    tensors, numbers = _split(operands)
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        tensors = _autocast_products(expr, tensors, list(numbers), device)
    return _native.warm(FRAMEWORK, expr, rows, tensors | numbers, out_dtype, _is_tf32())


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Any:
    if not is_dynamo_compiling() and _is_unwatched() and _are_plain((q, k, v), numbers=()):
        return _attention(q, k, v, causal, scale)
    for name, value in (("q", q), ("k", k), ("v", v)):
        _check_is_tensor(name, value)
    return torch.ops.kernkit.attention.default(q, k, v, causal, scale)


def moe(x: Tensor, gate_up: Weights, down: Weights, experts: Tensor, weights: Tensor) -> Any:
    tensors = (x, *gate_up[1], *down[1], experts, weights)
    if not is_dynamo_compiling() and _is_unwatched() and _are_plain(tensors, numbers=()):
        return _moe(x, *gate_up, *down, experts, weights)
    named = {"x": [x], "gate_up": gate_up[1], "down": down[1], "experts": [experts]}
    for name, values in (named | {"weights": [weights]}).items():
        for value in values:
            _check_is_tensor(name, value)
    return torch.ops.kernkit.moe.default(x, *gate_up, *down, experts, weights)


def prepack(expr: str, operands: dict[str, Any]) -> tuple[str, Sequence[Any]]:
    for name, value in operands.items():
        _check_is_tensor(name, value)
    tensors = {name: tensor.detach().resolve_neg() for name, tensor in operands.items()}
    return _native.prepack(FRAMEWORK, expr, tensors)


def quantize(x: Tensor, block: int) -> Any:
    if not is_dynamo_compiling() and _is_unwatched() and _are_plain((x,), numbers=()):
        return _quantize(x, block)
    return torch.ops.kernkit.quantize.default(x, block)


def _is_tf32() -> bool:
    return bool(_C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


# `assume_constant_result`, without its import of Dynamo, which takes a second. Dynamo recompiles
# when the setting changes.
_is_tf32._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_unwatched() -> bool:
    """Whether no mode, transform, tracer or autocast waits in the dispatcher."""
    return not (
        _C._is_any_autocast_enabled()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _are_plain(values: Iterable[Any], numbers: tuple[type, ...] = _NUMBERS) -> bool:
    """Whether each is a number, or a tensor whose memory is all there is to it."""
    for value in values:
        if type(value) in _PLAIN:
            if value.is_meta or value.is_neg() or (value.requires_grad and _C.is_grad_enabled()):
                return False
        elif type(value) not in numbers:
            return False
    return True


def _split(operands: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, numbers = {}, {}
    for name, value in operands.items():
        if isinstance(value, (float, int, Real, torch.SymFloat, torch.SymInt)):
            numbers[name] = float(value)
        else:
            _check_is_tensor(name, value)
            tensors[name] = value
    return tensors, numbers


def _check_is_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"`{name}` is a {type(value).__name__}, but other operands are tensors")


def _check_out(
    out: Sequence[Tensor], tensors: dict[str, Tensor], out_dtype: torch.dtype | None
) -> torch.dtype | None:
    """Returns the type of the first result with the most axes, which is a matrix if any is."""
    for tensor in out:
        _check_is_tensor("out", tensor)
    for name, tensor in [*tensors.items(), *(("out", tensor) for tensor in out)]:
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(f"a call with `out` has no gradient, but `{name}` requires one")
    for tensor in out:
        if all(tensor.dim() >= other.dim() for other in out):
            if out_dtype is not None and out_dtype != tensor.dtype:
                raise TypeError(f"`out` is {tensor.dtype}, but `out_dtype` is {out_dtype}")
            return tensor.dtype
    return out_dtype


def _copy(results: list[Tensor], out: Sequence[Tensor]) -> Sequence[Tensor]:
    if len(out) != len(results):
        raise ValueError(f"the expression has {len(results)} results, but `out` has {len(out)}")
    for tensor, result in zip(out, results, strict=True):
        if tensor.shape != result.shape or tensor.device != result.device:
            raise ValueError(
                f"`out` has the shape {list(tensor.shape)} on {tensor.device}, "
                f"but the result has {list(result.shape)} on {result.device}"
            )
    return [tensor.copy_(result) for tensor, result in zip(out, results, strict=True)]
