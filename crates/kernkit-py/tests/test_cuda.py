"""Streams, graphs and memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_equal, integers, run_python
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import kernkit

pytestmark = pytest.mark.gpu

# Plain tiles; a long k that is split; and rows so unaligned that they are copied to the workspace.
SIZES = [(512, 512, 512), (8, 256, 16384), (300, 301, 1001)]


def operands(m: int, n: int, k: int) -> dict[str, Tensor]:
    return {"a": integers(m, k, device="cuda"), "b": integers(k, n, device="cuda")}


def product(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() @ b.float()).bfloat16()


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_each_thread_works_on_its_current_stream(size: tuple[int, int, int]) -> None:
    def work(given: dict[str, Tensor]) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(10):
                torch.cuda._sleep(2_000_000)
                given["a"].neg_()
                assert_equal(kernkit.gemm("a@b", **given), product(**given))

    jobs = [operands(*size) for _ in range(4)]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, jobs))


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_graph_captures_even_a_kernels_first_call(size: tuple[int, int, int]) -> None:
    given, graph = operands(*size), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [kernkit.gemm("a@b * 4", **given) for _ in range(3)]
    for _ in range(3):
        given["a"].copy_(integers(*given["a"].shape))
        graph.replay()
        assert_equal(results, [product(**given) * 4] * 3)


def test_a_graph_captures_a_processs_first_calls() -> None:
    printed = run_python("""
        import kernkit, torch
        q, graph = torch.ones(1, 1, 64, 64, device="cuda").half(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = kernkit.gemm("a@a", a=kernkit.attention(q, q, q))
        graph.replay()
        print(result.unique().tolist())
    """)
    assert printed.strip() == "[64.0]"


def test_a_call_on_views_is_one_kernel_and_allocates_only_its_result() -> None:
    a = integers(4, 512, 512, device="cuda")[:, 8:264, 64:320].mT
    kernkit.gemm("a@a", a=a)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        kernkit.gemm("a@a", a=a)
        torch.cuda.synchronize()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations + 1
    assert [it.device_type.name for it in profiled.events()].count("CUDA") == 1


def test_the_workspace_is_pytorchs() -> None:
    given, out = operands(*SIZES[2]), integers(*SIZES[2][:2], device="cuda")
    held = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kernkit.gemm("a@b", **given, out=out)
    assert torch.cuda.max_memory_allocated() > held == torch.cuda.memory_allocated()


def test_tensors_run_on_their_own_device() -> None:
    last = f"cuda:{torch.cuda.device_count() - 1}"
    a = integers(64, 64, device=last)
    assert_equal(kernkit.gemm("a@a", a=a), a @ a)
    with pytest.raises(ValueError, match=f"`b` is on cpu, but `a` is on {last}"):
        kernkit.gemm("a@b", a=a, b=a.cpu())
    with pytest.raises(ValueError, match="`out` is on cpu"):
        kernkit.gemm("a@a", a=a, out=a.cpu())


def test_warming_counts_the_kernels_of_a_range() -> None:
    given = operands(1, 1024, 1024)
    assert 1 < kernkit.warm("a@b", range(1, 257), **given) < 64
    assert kernkit.warm("a@b", [1], **given) == 1
    given = operands(77, 1024, 1024)
    assert_equal(kernkit.gemm("a@b", **given), product(**given))


def test_numpy_uses_the_gpu() -> None:
    a = np.ones((2048, 2048), np.float16)
    assert kernkit.warm("a@b", [2048], a=a, b=a) > 0
    assert (kernkit.gemm("a@a", a=a) == 2048).all()


@pytest.mark.parametrize("rows", [(4, 300), (1, 7)], ids=str)
def test_a_layers_gradients_are_as_exact_as_pytorchs(rows: tuple[int, int]) -> None:
    def ours(x: Tensor, gate: Tensor, up: Tensor, s: Tensor) -> Tensor:
        return kernkit.gemm("silu(x@gate.T) * (x@up.T) * s[n]", x=x, gate=gate, up=up, s=s)

    def theirs(x: Tensor, gate: Tensor, up: Tensor, s: Tensor) -> Tensor:
        return torch.nn.functional.silu(x @ gate.T) * (x @ up.T) * s

    def gradients(layer: Callable[..., Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
        leaves = [it.to(dtype, copy=True).requires_grad_() for it in given]
        return torch.autograd.grad(layer(*leaves), leaves, cotangent.to(dtype))

    shapes = [(*rows, 768), (1000, 768), (1000, 768), (1000,), (*rows, 1000)]
    *given, cotangent = (torch.randn(it, device="cuda").bfloat16() / 4 for it in shapes)
    found = gradients(ours, torch.bfloat16), gradients(theirs, torch.bfloat16)
    for own, peers, exact in zip(*found, gradients(theirs, torch.float32), strict=True):
        assert (own - exact).norm() < 1.25 * (peers - exact).norm()


def test_inductor_calls_it() -> None:
    given = operands(*SIZES[0])
    compiled = torch.compile(lambda a, b: kernkit.gemm("a@b", a=a.T, b=b), fullgraph=True)
    assert_equal(compiled(**given), product(given["a"].T, given["b"]))
