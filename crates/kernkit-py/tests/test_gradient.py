"""Gradients, against PyTorch's own of the same formulas in float64."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from support import assert_equal, integers
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import kernkit

SHAPES = {
    "x": [2, 3, 8],
    "w": [5, 8],
    "w2": [5, 8],
    "narrow": [4, 8],
    "ws": [3, 1, 8, 5],
    "v": [8],
    "square": [8, 8],
    "t": [3, 4],
    "up": [4, 5],
    "bias": [5],
    "rows": [2, 1, 3],
    "c": [3, 5],
    "ct": [2, 5, 3],
    "s": [],
    "g": [8],
    "none": [0, 8],
}

# `P` is `x@w.T`, and `alpha` the number 1.5.
CASES: dict[str, Callable[..., Any]] = {
    "P + bias[n] - c[m,n]": lambda x, w, bias, c: x @ w.T + bias - c,
    "P * rows[m] * s + alpha * ct[n,m]": lambda x, w, rows, s, ct: (
        x @ w.T * rows.mT * s + 1.5 * ct.mT
    ),
    "relu(P) + gelu(P) * 2 - gelu_erf(P)": lambda x, w: (
        F.relu(p := x @ w.T) + F.gelu(p, approximate="tanh") * 2 - F.gelu(p)
    ),
    "gelu(P + bias[n])": lambda x, w, bias: F.gelu(x @ w.T + bias, approximate="tanh"),
    "silu(P) * (x@w2.T)": lambda x, w, w2: F.silu(x @ w.T) * (x @ w2.T),
    "sigmoid(P) * tanh(-P) + erf(P)": lambda x, w: (p := x @ w.T).sigmoid() * (-p).tanh() + p.erf(),
    "log(abs(P)) / exp(c[m,n]) + sqrt(P**2 + 1) * rsqrt(s**2 + 1)": lambda x, w, c, s: (
        (p := x @ w.T).abs().log() / c.exp() + (p**2 + 1).sqrt() * (s**2 + 1).rsqrt()
    ),
    "abs(P)**bias[n] + abs(P)**alpha": lambda x, w, bias: (p := (x @ w.T).abs()) ** bias + p**1.5,
    "clamp(P, -0.5, alpha) + max(P, c[m,n]) * min(s, P)": lambda x, w, c, s: (
        (p := x @ w.T).clamp(-0.5, 1.5) + p.maximum(c) * p.minimum(s)
    ),
    "where(P > c[m,n], P * c[m,n], (P <= 0) * s)": lambda x, w, c, s: torch.where(
        (p := x @ w.T) > c, p * c, (p <= 0) * s
    ),
    "P + t@up * alpha": lambda x, w, t, up: x @ w.T + t @ up * 1.5,
    "tanh(x@ws)": lambda x, ws: (x @ ws).tanh(),
    "tanh(w@x.T)": lambda x, w: (w @ x.mT).tanh(),
    "tanh(square.T@square) + square[m,n]": lambda square: (square.T @ square).tanh() + square,
    "tanh(x@v)": lambda x, v: (x @ v).tanh(),
    "tanh(v@ws + bias[n])": lambda v, ws, bias: (v @ ws + bias).tanh(),
    "tanh(v@v)": lambda v: (v @ v).tanh(),
    "tanh(none@w.T + bias[n])": lambda none, w, bias: (none @ w.T + bias).tanh(),
    "P * s, tanh(x@narrow.T * s)": lambda x, w, narrow, s: (x @ w.T * s, (x @ narrow.T * s).tanh()),
    "h = P + c[m,n], sum_n(h**2), sum_m(h), sum(h)": lambda x, w, c: (
        (h := x @ w.T + c),
        (h**2).sum(-1),
        h.sum(-2),
        h.sum((-2, -1)),
    ),
    "max(abs(P)), min_n(P), max_m(relu(P))": lambda x, w: (
        (p := x @ w.T).abs().amax((-2, -1)),
        p.amin(-1),
        p.relu().amax(-2),
    ),
    "tanh(rmsnorm(x,g,0.1)@w.T), rmsnorm(x,alpha)@narrow.T + x@narrow.T": lambda x, g, w, narrow: (
        (F.rms_norm(x, [8], g, 0.1) @ w.T).tanh(),
        (F.rms_norm(x, [8], None, 1.5) + x) @ narrow.T,
    ),
}


def both_ways(case: str, device: str) -> list[tuple[list[torch.Tensor], list[torch.Tensor]]]:
    """Our results and operands, and PyTorch's."""
    code = CASES[case].__code__
    names = code.co_varnames[: code.co_argcount]
    ours = {it: (torch.randn(SHAPES[it]) * 0.7).to(device).requires_grad_() for it in names}
    theirs = {name: it.detach().double().requires_grad_() for name, it in ours.items()}
    numbers = {"alpha": 1.5} if "alpha" in case else {}
    results = kernkit.gemm(case.replace("P", "(x@w.T)"), **ours, **numbers), CASES[case](**theirs)
    return [
        (list(result) if isinstance(result, tuple) else [result], list(operands.values()))
        for result, operands in zip(results, (ours, theirs), strict=True)
    ]


def loss(results: list[torch.Tensor]) -> torch.Tensor:
    """It weighs every element differently."""
    weights = (torch.arange(it.numel(), device=it.device).cos().view(it.shape) for it in results)
    return sum((it * weight).sum() for it, weight in zip(results, weights, strict=True))


def assert_close(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, rtol=2e-4, atol=5e-5, check_dtype=False)


@pytest.mark.parametrize("case", CASES)
def test_gradients(device: str, case: str) -> None:
    sides = both_ways(case, device)
    assert_close(*(results for results, _ in sides))
    assert_close(*(torch.autograd.grad(loss(results), operands) for results, operands in sides))


@pytest.mark.parametrize("case", ["gelu(P + bias[n])", "silu(P) * (x@w2.T)", "tanh(x@v)"])
def test_gradients_of_gradients(device: str, case: str) -> None:
    def second(results: list[torch.Tensor], operands: list[torch.Tensor]) -> Any:
        first = torch.autograd.grad(loss(results), operands, create_graph=True)
        return torch.autograd.grad(loss(list(first)), operands)

    assert_close(*(second(*side) for side in both_ways(case, device)))


def test_ties_are_split_as_in_pytorch(device: str) -> None:
    x, w, c = (integers(8, 8, device=device).float().requires_grad_() for _ in range(3))
    found = kernkit.gemm(
        "clamp(x@w, -1, 2) + max(x@w, c[m,n]) + relu(x@w) + abs(x@w)", x=x, w=w, c=c
    )
    expected = (p := x @ w).clamp(-1, 2) + p.maximum(c) + p.relu() + p.abs()
    assert_equal(*(torch.autograd.grad(it.sum(), (x, w, c)) for it in (found, expected)))


def test_only_what_is_needed_is_computed_and_every_product_is_ours() -> None:
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            seen.append(str(op))
            return op(*args, **kwargs or {})

    x, (w, unused) = integers(2, 3, 8), (integers(5, 8).requires_grad_() for _ in range(2))
    result, _ = kernkit.gemm("x@w.T, x@unused.T", x=x, w=w, unused=unused)
    with Watching():
        result.sum().backward()
    assert [op for op in seen if "mm" in op] == ["kernkit.gemm.default"]
    assert unused.grad is None
    assert_equal(w.grad, x.sum((0, 1)).expand(5, 8))


def test_each_gradient_has_its_operands_type(device: str) -> None:
    a = integers(3, 16, device=device, dtype=torch.float8_e4m3fn).requires_grad_()
    b = integers(5, 16, device=device, dtype=torch.float8_e4m3fn)
    s = torch.full([5], 0.5, device=device, requires_grad=True)
    kernkit.gemm("a@b.T * s[n]", a=a, b=b, s=s).sum().backward()
    assert_equal(s.grad, (a.float() @ b.float().T).sum(0))
    assert a.grad.dtype == a.dtype
    assert_equal(a.grad.float(), (b.float().sum(0) / 2).expand(3, 16))


def test_a_compiled_backward_pass(device: str) -> None:
    def layer(x: torch.Tensor, w: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
        return kernkit.gemm("max_n(tanh(rmsnorm(x, g, 0.1)@w.T))", x=x, w=w, g=g)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for m in (3, 7):
        shapes = ([2, m, 8], [5, 8], [8])
        given = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
        assert_close(*(torch.autograd.grad(it(*given).sum(), given) for it in (compiled, layer)))


def test_what_has_no_gradient_says_so() -> None:
    def square(a: torch.Tensor) -> torch.Tensor:
        return kernkit.gemm("a@a", a=a)

    a = torch.ones(8)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        square(forward_ad.make_dual(a, a))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(square, (a,), (a,))
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(square)(a)
    with pytest.raises(RuntimeError, match="kernkit"):
        torch.func.vmap(square)(a[None])
    with pytest.raises(RuntimeError, match="`a` requires"):
        kernkit.gemm("a@a", a=a.requires_grad_(), out=torch.ones(()))
