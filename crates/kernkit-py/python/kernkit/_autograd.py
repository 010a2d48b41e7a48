"""The operators' gradients."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kernkit._backward import backward


def gemm(expr: str, names: str, operands: list[Tensor], *rest: Any) -> Any:
    if _needs_gradient("gemm", operands):
        return list(_Gemm.apply((expr, names, *rest), *operands))
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.kernkit.gemm.default(expr, names, operands, *rest)


def attention(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
    if _needs_gradient("attention", (q, k, v)):
        return _Attention.apply(q, k, v, *rest)
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.kernkit.attention.default(q, k, v, *rest)


def moe(
    x: Tensor,
    gate_up_format: str,
    gate_up: list[Tensor],
    down_format: str,
    down: list[Tensor],
    experts: Tensor,
    weights: Tensor,
) -> Any:
    arguments = x, gate_up_format, gate_up, down_format, down, experts, weights
    tensors = x, *gate_up, *down, weights
    needs_gradient = _needs_gradient("moe", tensors)
    with torch._C._AutoDispatchBelowAutograd():
        result = torch.ops.kernkit.moe.default(*arguments)
    return _WithoutGradient.apply(("moe", result), *tensors) if needs_gradient else result


def quantize(x: Tensor, block: int) -> Any:
    needs_gradient = _needs_gradient("quantize", (x,))
    with torch._C._AutoDispatchBelowAutograd():
        codes, scales = torch.ops.kernkit.quantize.default(x, block)
    return codes, _WithoutGradient.apply(("quantize", scales), x) if needs_gradient else scales


def _needs_gradient(operator: str, tensors: Sequence[Tensor]) -> bool:
    # PyTorch would take a missing tangent for zero.
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        raise NotImplementedError(f"kernkit.{operator} has no forward-mode gradient")
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if needs_gradient and torch._C._are_functorch_transforms_active():
        raise NotImplementedError(f"kernkit.{operator} has no gradient under torch.func")
    return needs_gradient


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: tuple[Any, ...], *operands: Tensor) -> tuple[Tensor, ...]:
        expr, names, *rest = arguments
        ctx.arguments = arguments
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        return tuple(gemm(expr, names, list(operands), *rest))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        expr, names, number_names, numbers, _, tf32 = ctx.arguments
        operands = dict(zip(names.split(","), ctx.saved_tensors, strict=True))
        wanted = list(compress(operands, ctx.needs_input_grad[1:]))
        named = zip(number_names.split(","), numbers, strict=False)
        return None, *backward(expr, operands, named, tf32, wanted, cotangents)


class _WithoutGradient(torch.autograd.Function):
    """Ties a result to its operands, so that asking for their gradients is an error and not 0."""

    @staticmethod
    def forward(ctx: Any, call: tuple[str, Tensor], *operands: Tensor) -> Tensor:
        ctx.operator, result = call
        return result

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> NoReturn:
        raise NotImplementedError(f"kernkit.{ctx.operator} has no gradient")


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
        return attention(q, k, v, *rest)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> NoReturn:
        raise NotImplementedError(
            "kernkit.attention has no gradient; train with scaled_dot_product_attention"
        )
