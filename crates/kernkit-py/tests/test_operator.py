"""`kernkit.gemm` among PyTorch's tracers and modes."""

import io
from typing import Any

import pytest
import torch
from support import assert_equal, integers
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import kernkit


@pytest.fixture(autouse=True)
def _fresh_compiler() -> None:
    torch.compiler.reset()


def layer(x: torch.Tensor, w: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    return kernkit.gemm("relu(x@w.T) * scale", x=x, w=w, scale=scale)


@pytest.mark.parametrize(
    ("expr", "shapes", "out_dtype"),
    [
        ("gelu(a@b.T * s + c[n])", {"a": [2, 3, 8], "b": [5, 8], "c": [5]}, None),
        ("h = a@b * s, sum_n(h)", {"a": [3, 8], "b": [8, 5]}, torch.float32),
        ("a@b + s", {"a": [8], "b": [2, 8, 5]}, None),
    ],
)
def test_opcheck(device: str, expr: str, shapes: dict[str, list[int]], out_dtype: Any) -> None:
    operands = [integers(*shape, device=device).requires_grad_() for shape in shapes.values()]
    arguments = (expr, ",".join(shapes), operands, "s", [0.5], out_dtype, False)
    assert set(torch.library.opcheck(torch.ops.kernkit.gemm, arguments).values()) == {"SUCCESS"}


def test_one_graph_serves_every_size(device: str) -> None:
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch, m, n in [(2, 3, 5), (3, 8, 8), (4, 4, 16)]:
        x, w = integers(batch, m, 8, device=device), integers(n, 8, device=device)
        with torch.compiler.set_stance("default" if batch == 2 else "fail_on_recompile"):
            assert_equal(compiled(x, w), (x @ w.T).relu() * 2)


def test_a_compiled_call_follows_its_numbers_and_tf32(device: str) -> None:
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    x, w = torch.tensor([[1000.2, 1000]], device=device), torch.tensor([[1.0, -1]], device=device)
    for scale in (2.0, 0.5, 0.25, 4, 8):
        assert compiled(x, w, scale) == (x[0, 0] - x[0, 1]) * scale
    torch.set_float32_matmul_precision("high")
    try:
        assert compiled(x, w, 8) == 0
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_compiled_call_writes_out(device: str) -> None:
    @torch.compile(backend="aot_eager", fullgraph=True)
    def accumulate(a: torch.Tensor, c: torch.Tensor) -> None:
        kernkit.gemm("a@a + c[m,n]", a=a, c=c, out=c)

    a, c = integers(8, 8, device=device), integers(8, 8, device=device, dtype=torch.float32)
    expected = a @ a + c
    accumulate(a, c)
    assert_equal(c, expected)


def test_fake_and_meta_tensors() -> None:
    result = layer(integers(7, 3, 8, device="meta"), integers(5, 8, device="meta"))
    assert (result.shape, result.dtype, result.is_meta) == ((7, 3, 5), torch.bfloat16, True)
    with FakeTensorMode(shape_env=(shapes := ShapeEnv())):
        rows = shapes.create_unbacked_symint()
        torch._check(rows >= 0)
        x, w = torch.empty(rows, 8), torch.empty(5, 8)
        assert str(layer(x, w).shape[0]) == str(rows)
        with pytest.raises(ValueError, match="`w` has the shape"):
            layer(x, w.T)


def test_an_exported_program_is_saved_and_loaded() -> None:
    class Layer(torch.nn.Module):
        def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            return layer(x, w)

    x, w, file = integers(3, 8), integers(5, 8), io.BytesIO()
    torch.export.save(torch.export.export(Layer(), (x, w)), file)
    file.seek(0)
    assert_equal(torch.export.load(file).module()(-x, w), (-x @ w.T).relu() * 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast_is_that_of_linear(device: str, dtype: torch.dtype, is_compiled: bool) -> None:
    def linear(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return kernkit.gemm("x@w.T + bias[n]", x=x, w=w, bias=bias)

    ours = torch.compile(linear, backend="aot_eager", fullgraph=True) if is_compiled else linear
    shapes = ([3, 8], [5, 8], [5])
    operands = [integers(*it, device=device, dtype=torch.float32).requires_grad_() for it in shapes]
    with torch.autocast(device, dtype):
        found, expected = ours(*operands), torch.nn.functional.linear(*operands)
    assert_equal(found, expected)
    assert_equal(*(torch.autograd.grad(it.sum(), operands) for it in (found, expected)))


def test_a_subclass_sees_the_operator() -> None:
    seen = []

    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function: Any, *rest: Any, **options: Any) -> Any:
            seen.append(function)
            return super().__torch_function__(function, *rest, **options)

    layer(integers(3, 8).as_subclass(Watching), integers(5, 8))
    assert torch.ops.kernkit.gemm.default in seen
