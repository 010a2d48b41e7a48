"""Registers ``torch.ops.kernkit``: ``gemm``, ``attention``, ``moe`` and ``quantize``.

The first call on a tensor imports this. Import it yourself before loading an exported program.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernkit import _autograd, _native
from kernkit._layers import moe_call

FRAMEWORK = _native.Framework.torch(torch, getattr(torch._C, "_cuda_getCurrentRawStream", None))

# A size that depends on data has no example, so this stands in while shapes are checked.
_UNKNOWN_SIZE = 251
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)

_LIBRARY = torch.library.Library("kernkit", "DEF")
_LIBRARY.define(
    "gemm(str expr, str names, Tensor[] operands, str number_names, float[] numbers,"
    " ScalarType? out_dtype, bool tf32) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_LIBRARY.define(
    "attention(Tensor q, Tensor k, Tensor v, bool causal, float? scale) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_LIBRARY.define(
    "moe(Tensor x, str gate_up_format, Tensor[] gate_up, str down_format, Tensor[] down,"
    " Tensor experts, Tensor weights) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_LIBRARY.define(
    "quantize(Tensor x, int block) -> (Tensor, Tensor)", tags=(torch.Tag.pt2_compliant_tag,)
)


def _named(names: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(",") if names else (), values, strict=True))


def _gemm(
    expr: str,
    names: str,
    operands: list[Tensor],
    number_names: str,
    numbers: list[float],
    out_dtype: torch.dtype | None,
    tf32: bool,
) -> list[Tensor]:
    named = _named(names, operands) | _named(number_names, numbers)
    return _native.gemm(FRAMEWORK, expr, named, None, out_dtype, tf32)


def _fake_gemm(
    expr: str,
    names: str,
    operands: list[Tensor],
    number_names: str,
    numbers: list[float],
    out_dtype: torch.dtype | None,
    tf32: bool,
) -> list[Tensor]:
    named = _named(names, operands)
    first, device = next(iter(named)), operands[0].device
    for name, tensor in named.items():
        if tensor.device != device:
            raise ValueError(f"`{name}` is on {tensor.device}, but `{first}` is on {device}")
    examples = [(name, it.dtype, list(map(_example, it.shape))) for name, it in named.items()]
    results = _native.results(
        FRAMEWORK, expr, examples, list(_named(number_names, numbers)), out_dtype
    )
    return [
        operands[0].new_empty(
            [operands[at].shape[axis] * factor for at, axis, factor in origins], dtype=dtype
        )
        for dtype, origins in results
    ]


def _example(size: int | torch.SymInt) -> int:
    """A value of the size, read without a guard: the real call checks its shapes again."""
    hint = size if isinstance(size, int) else size.node.hint
    return _UNKNOWN_SIZE if hint is None else int(hint)


def _attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Tensor:
    out = torch.empty_like(q)
    _native.attention(FRAMEWORK, q, k, v, out, causal, scale)
    return out


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Tensor:
    return torch.empty_like(q)


def _moe(
    x: Tensor,
    gate_up_format: str,
    gate_up: Sequence[Tensor],
    down_format: str,
    down: Sequence[Tensor],
    experts: Tensor,
    weights: Tensor,
) -> Tensor:
    if experts.dtype == torch.int64:
        # As its low and high words.
        experts = experts.unsqueeze(-1).view(torch.int32)
    call = moe_call(x, (gate_up_format, gate_up), (down_format, down), experts, weights)
    result: Tensor = _native.layer(FRAMEWORK, *call)[0]
    return result


def _fake_moe(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _quantize(x: Tensor, block: int) -> tuple[Tensor, Tensor]:
    codes, scales = _native.layer(FRAMEWORK, f"quantize(x, {block:d})", {"x": x})
    return codes, scales


def _fake_quantize(x: Tensor, block: int) -> tuple[Tensor, Tensor]:
    blocks = (x.shape[-1] + block - 1) // block
    scales = x.new_empty([*x.shape[:-1], blocks], dtype=torch.float32)
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn), scales


def _autocast(tensor: Tensor, device: str) -> Tensor:
    is_eligible = tensor.device.type == device and tensor.dtype in _AUTOCAST_TYPES
    return tensor.to(torch.get_autocast_dtype(device)) if is_eligible else tensor


def _autocast_products(
    expr: str, tensors: dict[str, Tensor], number_names: list[str], device: str
) -> dict[str, Tensor]:
    """Casts what is multiplied. The other operands are read as they are, which loses nothing."""
    multiplied = _native.product_operands(expr, number_names)
    return {key: _autocast(it, device) if key in multiplied else it for key, it in tensors.items()}


def _register_autocast(device: str, key: str) -> None:
    def gemm(expr: str, names: str, operands: list[Tensor], number_names: str, *rest: Any) -> Any:
        with torch.autocast(device, enabled=False, dtype=torch.get_autocast_dtype(device)):
            cast = _autocast_products(
                expr, _named(names, operands), number_names.split(","), device
            )
            operands = list(cast.values())
            return torch.ops.kernkit.gemm.default(expr, names, operands, number_names, *rest)

    def attention(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
        with torch.autocast(device, enabled=False, dtype=torch.get_autocast_dtype(device)):
            cast = (_autocast(it, device) for it in (q, k, v))
            return torch.ops.kernkit.attention.default(*cast, *rest)

    _LIBRARY.impl("gemm", gemm, key)
    _LIBRARY.impl("attention", attention, key)


_LIBRARY.impl("gemm", _gemm, "CompositeExplicitAutograd")
_LIBRARY.impl("attention", _attention, "CompositeExplicitAutograd")
_LIBRARY.impl("moe", _moe, "CompositeExplicitAutograd")
_LIBRARY.impl("quantize", _quantize, "CompositeExplicitAutograd")
_register_autocast("cpu", "AutocastCPU")
_register_autocast("cuda", "AutocastCUDA")
torch.library.register_fake("kernkit::gemm", _fake_gemm, lib=_LIBRARY)
torch.library.register_fake("kernkit::attention", _fake_attention, lib=_LIBRARY)
torch.library.register_fake("kernkit::moe", _fake_moe, lib=_LIBRARY)
torch.library.register_fake("kernkit::quantize", _fake_quantize, lib=_LIBRARY)
_LIBRARY.impl("moe", _autograd.moe, "Autograd")
_LIBRARY.impl("quantize", _autograd.quantize, "Autograd")
_LIBRARY.impl("gemm", _autograd.gemm, "Autograd")
_LIBRARY.impl("attention", _autograd.attention, "Autograd")
