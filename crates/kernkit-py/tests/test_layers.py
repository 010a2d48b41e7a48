"""Expert layers and quantising."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import kernkit


def operands(device: str, dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
    matrices = torch.randn(9, 64), torch.randn(5, 64, 64) / 8, torch.randn(5, 64, 32) / 6
    experts = torch.randint(5, (9, 2))
    experts[0, 0], experts[1, 1], experts[2, 0] = -1, 5, (1 << 32) + 1
    floats = [it.to(device, dtype) for it in matrices]
    return [*floats, experts.to(device), torch.rand(9, 2, device=device)]


def reference(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    gate, up = torch.einsum("tk,enk->ten", x.double(), gate_up.double()).chunk(2, -1)
    each = torch.einsum("ten,ekn->tek", F.silu(gate) * up, down.double())
    chosen = experts[..., None] == torch.arange(len(down), device=x.device)
    return torch.einsum("tek,te->tk", each, (chosen * weights[..., None].double()).sum(1))


def error(found: Tensor, exact: Tensor) -> float:
    return float((found.double() - exact).norm() / exact.norm())


def test_moe_skips_unknown_experts_and_is_an_operator(device: str) -> None:
    given = operands(device)
    result = kernkit.moe(*given)
    assert result.dtype == torch.bfloat16
    assert error(result, reference(*given)) < 6e-3
    traced = torch.compile(kernkit.moe, backend="aot_eager", fullgraph=True)
    assert torch.equal(traced(*given), result)
    with pytest.raises(NotImplementedError, match="no gradient"):
        kernkit.moe(given[0].requires_grad_(), *given[1:]).sum().backward()


def test_quantize_says_that_it_has_no_gradient(device: str) -> None:
    x = torch.randn(4, 128, device=device, dtype=torch.bfloat16, requires_grad=True)
    _, scales = kernkit.quantize(x)
    with pytest.raises(NotImplementedError, match="quantize has no gradient"):
        scales.sum().backward()


def test_moe_takes_block_scaled_experts_and_numpy(device: str) -> None:
    x, gate_up, down, experts, weights = operands(device, torch.float32)
    arrays = [it.cpu().numpy() for it in (x, gate_up, down, experts, weights)]
    exact = reference(x, gate_up, down, experts, weights)
    np.testing.assert_allclose(kernkit.moe(*arrays), exact.cpu(), atol=1e-5)
    scaled = [kernkit.quantize(it) for it in (gate_up, down)]
    assert error(kernkit.moe(x.bfloat16(), scaled[0], scaled[1], experts, weights), exact) < 0.1
    with pytest.raises(ValueError, match=r"`weights` has the shape \[9, 1\]"):
        kernkit.moe(x, gate_up, down, experts, weights[:, :1])


def test_quantize_agrees_with_pytorch(device: str) -> None:
    x = torch.randint(-7, 8, (2, 3, 256), device=device).bfloat16()
    x[..., 5::64] = 14
    identity = torch.eye(256, device=device, dtype=x.dtype)
    traced = torch.compile(kernkit.quantize, backend="aot_eager", fullgraph=True)
    for codes, scales in traced(x, block=64), kernkit.quantize("x@w", block=64, x=x, w=identity):
        assert torch.equal(scales, torch.full((2, 3, 4), 1 / 32, device=device))
        assert codes.dtype == torch.float8_e4m3fn
        assert torch.equal(codes.float(), x.float() * 32)
