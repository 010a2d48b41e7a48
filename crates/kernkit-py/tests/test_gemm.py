"""Eager calls on tensors, against PyTorch's own results."""

import random
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import pytest
import torch
from support import assert_equal, integers

import kernkit


@pytest.fixture(params=["direct", "dispatched"])
def route(request: pytest.FixtureRequest) -> Iterator[None]:
    """A mode sends calls through the operator."""
    with torch.device("cpu") if request.param == "dispatched" else nullcontext():
        yield


def scattered(shape: list[int], draw: random.Random, device: str) -> torch.Tensor:
    """With its axes in any order, with gaps and at any offset."""
    order = draw.sample(range(len(shape)), len(shape))
    strides, span = [0] * len(shape), draw.choice([1, 1, 1, 2])
    for axis in order:
        strides[axis], span = span, span * max(shape[axis], 1) + draw.choice([0, 0, 3])
    return integers(span + 3, device=device).as_strided(shape, strides, draw.choice([0, 3]))


@pytest.mark.parametrize("seed", range(12))
def test_any_strides_and_broadcast_batches(device: str, seed: int) -> None:
    draw = random.Random(seed)
    batch, (m, n, k) = [2, 3, 2][: seed % 4], (draw.choice([1, 5, 16]) for _ in range(3))

    def operand(*matrix: int) -> torch.Tensor:
        own = [draw.choice([1, size, size]) for size in batch][draw.choice([0, 0, 1]) :]
        return scattered([*own, *matrix], draw, device)

    a, b, c, s = operand(m, k), operand(n, k), operand(m, n), operand(m, 1)
    expected = a @ b.mT * s + c
    assert_equal(kernkit.gemm("a@b.T * s[m] + c[m,n]", a=a, b=b, c=c, s=s), expected)
    out = scattered(list(expected.shape), draw, device)
    kernkit.gemm("a@b.T * s[m] + c[m,n]", a=a, b=b, c=c, s=s, out=out)
    assert_equal(out, expected)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([8], [8]),
        ([8], [8, 5]),
        ([3, 8], [8]),
        ([2, 3, 8], [8]),
        ([8], [2, 8, 5]),
        ([2, 3, 4, 8], [2, 1, 8, 5]),
        ([2, 3, 1, 8], [2, 1, 8, 5]),
        ([0, 8], [8, 5]),
        ([3, 8], [8, 0]),
        ([3, 0], [0, 5]),
        ([2, 3, 0], [2, 0, 5]),
        ([0, 3, 8], [8, 5]),
    ],
    ids=str,
)
def test_shapes_are_those_of_matmul(
    device: str, route: None, left: list[int], right: list[int]
) -> None:
    a, b = integers(*left, device=device), integers(*right, device=device)
    assert_equal(kernkit.gemm("a@b", a=a, b=b), a @ b)


def test_expanded_and_negated_views(device: str) -> None:
    a, b = integers(1, 8, device=device).expand(4, 8), integers(8, 5, device=device)
    c = integers(1, device=device).expand(4, 5)
    assert_equal(kernkit.gemm("a@b + c[m,n]", a=a, b=b, c=c), a @ b + c)
    negated = torch.complex(b.float(), b.float()).conj().imag
    assert_equal(kernkit.gemm("a@b", a=a.float(), b=negated), -(a @ b).float())


@pytest.mark.parametrize("number", [2, -0.5, True, 0.0])
def test_numbers_and_tensors_as_scalars(device: str, route: None, number: float) -> None:
    a, b = integers(3, 8, device=device), integers(8, 5, device=device)
    for scalar in (number, torch.tensor(float(number), device=device)):
        assert_equal(kernkit.gemm("a@b * s + 1", a=a, b=b, s=scalar), a @ b * number + 1)


@pytest.mark.parametrize(
    ("dtype", "asked", "given"),
    [
        (torch.float16, None, torch.float16),
        (torch.float32, None, torch.float32),
        (torch.float8_e4m3fn, None, torch.bfloat16),
        (torch.float8_e5m2, torch.float16, torch.float16),
        (torch.bfloat16, torch.float32, torch.float32),
    ],
    ids=str,
)
def test_types(device: str, route: None, dtype: Any, asked: Any, given: Any) -> None:
    a, b = integers(3, 16, device=device, dtype=dtype), integers(5, 16, device=device, dtype=dtype)
    expected = (a.float() @ b.float().T).to(given)
    assert_equal(kernkit.gemm("a@b.T", a=a, b=b, out_dtype=asked), expected)
    assert_equal(kernkit.gemm("a@b.T", a=a, b=b, out=torch.empty_like(expected)), expected)


def test_tf32_follows_pytorch(device: str, route: None) -> None:
    a, b = torch.tensor([1000.2, 1000], device=device), torch.tensor([1.0, -1], device=device)
    assert kernkit.gemm("a@b", a=a, b=b) == a[0] - a[1]
    torch.set_float32_matmul_precision("high")
    try:
        assert kernkit.gemm("a@b", a=a, b=b) == 0
    finally:
        torch.set_float32_matmul_precision("highest")


def test_several_results(device: str, route: None) -> None:
    x, wq, wk = (integers(*shape, device=device) for shape in ([2, 3, 8], [16, 8], [8, 8]))
    expr = "q = x@wq.T, k = x@wk.T, rows = sum_n(q), columns = max_m(k), all = sum(k)"
    q, k = x @ wq.T, x @ wk.T
    expected = (q, k, q.float().sum(-1), k.float().amax(-2), k.float().sum((-2, -1)))
    assert_equal(kernkit.gemm(expr, x=x, wq=wq, wk=wk), expected)
    both = x.new_zeros(2, 3, 24)
    kernkit.gemm("x@wq.T, x@wk.T", x=x, wq=wq, wk=wk, out=both.split([16, 8], -1))
    assert_equal(both, torch.cat([q, k], -1))


@pytest.mark.parametrize("target", ["a", "b", "c", "c transposed", "c shifted"])
def test_out_may_overlap_an_operand(device: str, route: None, target: str) -> None:
    size = 1024 if device == "cuda" else 16
    a, b, rows = (integers(size + more, size, device=device) for more in (0, 0, 1))
    c = rows[:-1]
    expected = (a.float() @ b.float() + c).bfloat16()
    out = {"a": a, "b": b, "c": c, "c transposed": c.T, "c shifted": rows[1:]}[target]
    assert kernkit.gemm("a@b + c[m,n]", a=a, b=b, c=c, out=out) is out
    assert_equal(out, expected)


def test_out_invalidates_what_autograd_saved(device: str, route: None) -> None:
    a, out = integers(8, 8, device=device), integers(8, 8, device=device)
    loss = (a.clone().requires_grad_() * out).sum()
    kernkit.gemm("a@a", a=a, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(device: str) -> None:
    with torch.inference_mode():
        a, out = integers(8, 8, device=device), integers(8, 8, device=device)
        assert_equal(kernkit.gemm("a@a", a=a, out=out), a @ a)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"w": None}, TypeError, "uses `w`, which was not given"),
        ({"bais": integers(5)}, TypeError, "`bais` was given, but"),
        ({"scale": 2.0}, TypeError, "`scale` was given, but"),
        ({"w": 2.0}, (TypeError, ValueError), "`w`"),
        ({"w": [[1.0]]}, TypeError, "`w` is a list"),
        ({"w": integers(5, 8).float().numpy()}, TypeError, "`w` is a ndarray"),
        ({"w": integers(5, 8).double()}, TypeError, "`w` is torch.float64"),
        ({"w": integers(5, 8).half()}, TypeError, "`w` is f16, but `x` is bf16"),
        ({"w": integers(8, 5)}, ValueError, r"`w` has the shape \[8, 5\]"),
        ({"w": integers(5, 8, device="meta")}, ValueError, "`w` is on meta, but `x` is on cpu"),
        ({"w": integers(5, 8).to_sparse()}, TypeError, "`w` is not a strided tensor"),
        ({"bias": integers(3)}, ValueError, r"`bias` has the shape \[3\], but its use needs \[5\]"),
        ({"x": integers(2, 3, 8), "w": integers(4, 5, 8)}, ValueError, "`w` has the batch axes"),
        ({"s": 1e300}, ValueError, "`s` is 1e300"),
        ({"out": integers(5, 3)}, ValueError, r"`out` has the shape \[5, 3\]"),
        ({"out": (integers(3, 5),) * 2}, ValueError, "`out` has 2"),
        ({"out": integers(5).expand(3, 5)}, (ValueError, RuntimeError), "overlap|single memory"),
        ({"out": 1.0}, TypeError, "`out` is a float"),
        ({"out": integers(3, 5), "out_dtype": torch.half}, TypeError, "`out` is"),
        ({"out": integers(3, 5).requires_grad_()}, RuntimeError, "`out` requires"),
        ({"out_dtype": torch.float64}, TypeError, "`out_dtype` is torch.float64"),
    ],
)
def test_errors_name_the_operand(
    route: None, changes: dict[str, Any], error: Any, message: str
) -> None:
    operands = {"x": integers(3, 8), "w": integers(5, 8), "bias": integers(5), "s": 2} | changes
    with pytest.raises(error, match=message):
        kernkit.gemm("x@w.T * s + bias[n]", **{k: v for k, v in operands.items() if v is not None})


def test_a_malformed_expression_says_where() -> None:
    with pytest.raises(ValueError, match=r"at character \d+ .* `gleu`"):
        kernkit.gemm("gleu(a@a)", a=integers(8, 8))


def test_a_tensor_without_memory_is_refused() -> None:
    a = integers(8, 8)
    a.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="`a` has no memory"):
        kernkit.gemm("a@a", a=a)


def test_warming_casts_as_autocast_will() -> None:
    x, w = torch.ones(1, 8, dtype=torch.bfloat16), torch.ones(5, 8, dtype=torch.float32)
    with pytest.raises(TypeError):
        kernkit.warm("x@w.T", [1], x=x, w=w)
    with torch.autocast("cpu", torch.bfloat16):
        assert kernkit.warm("x@w.T", [1], x=x, w=w) == 0


def test_warming_checks_its_example() -> None:
    x, w = integers(1, 8), integers(5, 8)
    assert kernkit.warm("x@w.T", range(1, 9), x=x, w=w) == 0
    with pytest.raises(ValueError, match="`x` has no axis for m"):
        kernkit.warm("x@w.T", range(1, 9), x=x[0], w=w)
    with pytest.raises(ValueError, match="`m` has more than the limit"):
        kernkit.warm("x@w.T", range(1, 10**12), x=x, w=w)
