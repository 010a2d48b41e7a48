"""Attention, against PyTorch's in float32."""

from typing import Any

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import kernkit


def operands(device: str) -> list[torch.Tensor]:
    """By position and then head, as projections give them."""
    sizes = [(5, 4), (9, 2), (9, 2)]
    return [torch.randn(1, *size, 64).to(device, torch.half).transpose(1, 2) for size in sizes]


def check(found: torch.Tensor, qkv: list[torch.Tensor], **options: Any) -> None:
    exact = scaled_dot_product_attention(*(it.float() for it in qkv), enable_gqa=True, **options)
    torch.testing.assert_close(found, exact.half(), atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize(("causal", "scale"), [(False, None), (True, 0.3)])
def test_tensors_and_arrays(device: str, causal: bool, scale: float | None) -> None:
    qkv = operands(device)
    found = kernkit.attention(*qkv, causal=causal, scale=scale)
    check(found, qkv, is_causal=causal, scale=scale)
    assert found.stride()[1:] == qkv[0].stride()[1:]
    array = kernkit.attention(*(it.cpu().numpy() for it in qkv), causal=causal, scale=scale)
    check(torch.from_numpy(array).to(device), qkv, is_causal=causal, scale=scale)


def test_strides_that_need_a_workspace(device: str) -> None:
    q, k, v = operands(device)
    qkv = [q.mT.contiguous().mT, k[:, :1].expand_as(k), v]
    check(kernkit.attention(*qkv), qkv)
    assert kernkit.attention(q[:, :, :0], k, v).shape == (1, 4, 0, 64)


def test_autocast(device: str) -> None:
    qkv = operands(device)
    with torch.autocast(device, torch.half):
        found = kernkit.attention(*(it.float() for it in qkv))
    check(found, qkv)


def test_it_compiles_whole(device: str) -> None:
    qkv = operands(device)
    compiled = torch.compile(kernkit.attention, backend="aot_eager", fullgraph=True, dynamic=True)
    check(compiled(*qkv, causal=True), qkv, is_causal=True)


def test_opcheck(device: str) -> None:

    results = torch.library.opcheck(torch.ops.kernkit.attention, (*operands(device), True, None))
    assert set(results.values()) == {"SUCCESS"}


def test_it_says_that_it_has_no_gradient() -> None:
    q, k, v = operands("cpu")
    result = kernkit.attention(q.requires_grad_(), k, v)
    with pytest.raises(NotImplementedError, match="attention has no gradient"):
        result.sum().backward()


def test_errors_name_the_operand() -> None:
    q, k, v = operands("cpu")
    with pytest.raises(TypeError, match="`v` is bf16, but `q` is f16"):
        kernkit.attention(q, k, v.bfloat16())
    with pytest.raises(TypeError, match="`k` is a ndarray"):
        kernkit.attention(q, k.numpy(), v)
    with pytest.raises(ValueError, match="`v` has the shape"):
        kernkit.attention(q, k, v[:, :, 1:])
