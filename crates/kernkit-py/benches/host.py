"""Times what a call costs the host beside PyTorch's, a new m, and a process's first kernels."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.functional import linear, scaled_dot_product_attention

import kernkit


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def microseconds(call: Callable[[], object], repeats: int = 1) -> float:
    """So few calls that the stream's queue never fills, and the host never waits."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) * 1e6 / repeats


def first_calls() -> None:
    """Run this twice: the second process finds the driver's cache filled."""
    x, w = normal(4096, 4096), normal(4096, 4096)
    for m in (1, 64, 512, 4096):
        first = microseconds(lambda m=m: kernkit.gemm("x@w.T", x=x[:m], w=w))
        print(f"first call, m = {m}: {first / 1e3:.1f} ms")
    q = normal(1, 8, 128, 128)
    print(f"first attention: {microseconds(lambda: kernkit.attention(q, q, q)) / 1e3:.1f} ms")
    start = time.perf_counter()
    kernels = kernkit.warm("gelu(x@w.T)", range(1, 1025), x=x, w=w)
    print(f"warming m = 1 to 1024: {kernels} kernels, {(time.perf_counter() - start) * 1e3:.0f} ms")
    out = torch.empty_like(x)
    views = [{"x": x[:m], "out": out[:m]} for m in range(1, 1025)]
    for name in ("a new m", "the same m again"):
        calls = (lambda it=it: kernkit.gemm("gelu(x@w.T)", w=w, **it) for it in views)
        times = sorted(map(microseconds, calls))
        print(f"{name}: median {statistics.median(times):.1f} us, worst {times[-1]:.1f} us")
    calls = (lambda it=it: torch.matmul(it["x"], w, out=it["out"]) for it in views)
    print(f"a new m in torch.matmul: median {statistics.median(map(microseconds, calls)):.1f} us")


def warm_calls(m: int, n: int, k: int) -> None:
    x, w, bias, out = normal(m, k), normal(k, n), normal(n), normal(m, n)
    stored, q = w.T, normal(1, 8, m, 128)
    pairs = {
        "a product": (lambda: kernkit.gemm("x@w", x=x, w=w), lambda: torch.matmul(x, w)),
        "with out": (
            lambda: kernkit.gemm("x@w", x=x, w=w, out=out),
            lambda: torch.matmul(x, w, out=out),
        ),
        "with a bias": (
            lambda: kernkit.gemm("x@w + bias[n]", x=x, w=w, bias=bias),
            lambda: linear(x, stored, bias),
        ),
        "attention": (
            lambda: kernkit.attention(q, q, q),
            lambda: scaled_dot_product_attention(q, q, q),
        ),
    }
    for name, pair in pairs.items():
        rounds = [[microseconds(call, 100) for call in pair] for _ in range(11)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{m} x {n} x {k}, {name}: {ours:.1f} us, PyTorch {theirs:.1f} us")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    first_calls()
    for size in [(128, 128, 128), (8, 4096, 4096), (1024, 1024, 1024)]:
        warm_calls(*size)
