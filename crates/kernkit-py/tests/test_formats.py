"""Quantised operands, against their values worked out in PyTorch."""

import pytest
import torch
from support import assert_equal, integers

import kernkit


def words(nibbles: torch.Tensor, order: list[int]) -> torch.Tensor:
    """Each eight columns as an int32, from the lowest nibble in this order."""
    ordered = nibbles.unflatten(1, (-1, 8))[..., order].to(torch.uint8)
    return (ordered[..., ::2] | ordered[..., 1::2] << 4).flatten(1).view(torch.int32)


def test_block_scales_of_any_strides(device: str) -> None:
    a, b = (integers(rows, 300, device=device, dtype=torch.float8_e4m3fn) for rows in (7, 200))
    sa = integers(3, 7, device=device, dtype=torch.float32).T
    sb = integers(2, 3, device=device, dtype=torch.float32)
    x = a.float() * sa.repeat_interleave(128, 1)[:, :300]
    w = b.float() * sb.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :300]
    found = kernkit.gemm("scaled(a, sa) @ scaled(b, sb).T", a=a, sa=sa, b=b, sb=sb)
    assert_equal(found, (x @ w.T).bfloat16())
    with pytest.raises(ValueError, match=r"`sb` has the shape \[2, 4\], but .* needs \[2, 3\]"):
        kernkit.gemm("a @ scaled(b, sb).T", a=a, b=b, sb=sb.new_ones(2, 4))


def test_int8_sums_are_exact(device: str) -> None:
    a, b = (torch.randint(100, 128, (rows, 1500), dtype=torch.int8) for rows in (5, 9))
    found = kernkit.gemm("a @ b.T", a=a.to(device), b=b.to(device), out_dtype=torch.int32)
    assert_equal(found.cpu(), a.int() @ b.int().T)


def test_four_bits_eagerly_and_as_an_operator(device: str) -> None:
    codes, zeros = torch.randint(16, (64, 24)), torch.randint(16, (2, 24))
    a, s = integers(2, 3, 64, dtype=torch.half), integers(2, 24, dtype=torch.half)
    q, z = (words(it, [0, 2, 4, 6, 1, 3, 5, 7]).to(device) for it in (codes, zeros))
    w = (codes - zeros.repeat_interleave(32, 0)) * s.float().repeat_interleave(32, 0)

    def linear(a: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = kernkit.gemm("a @ awq(q, z, s)", a=a, q=q, z=z, s=s.to(device))
        return result

    for call in (linear, torch.compile(linear, backend="aot_eager", fullgraph=True)):
        assert_equal(call(a.to(device)).cpu(), (a.float() @ w).half())
