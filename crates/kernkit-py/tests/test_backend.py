"""The `torch.compile` back end, on the GPU if there is one and else on the simulator."""

import copy
import random
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import run_and_get_code
from torch.utils._pytree import tree_leaves

from kernkit import backend
from kernkit.backend import devices, lowering

HAS_HOPPER = torch.cuda.is_available() and devices.is_served(torch.device("cuda"), simulate=False)
DEVICE = "cuda" if HAS_HOPPER else "cpu"
needs_hopper = pytest.mark.skipif(not HAS_HOPPER, reason="needs a Hopper GPU")
Function = Callable[..., Any]


@pytest.fixture(autouse=True)
def calls(monkeypatch: pytest.MonkeyPatch) -> Iterator[list[str]]:
    """What compiled code has called: our expressions, and the names of the other products."""
    called: list[str] = []

    def record(name: str) -> None:
        original = getattr(extern_kernels, name)

        def recording(*args: Any, **kwargs: Any) -> Any:
            called.append(args[0] if name == "kernkit_gemm" else name)
            return original(*args, **kwargs)

        monkeypatch.setattr(extern_kernels, name, recording)

    for name in ("kernkit_gemm", "kernkit_attention", "mm", "addmm", "bmm", "baddbmm"):
        record(name)
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "kernkit left")
        yield called


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def weight(n: int, k: int) -> Tensor:
    return normal(n, k) / k**0.5


def compiled(function: Function, **arguments: Any) -> Any:
    options = {"kernkit.simulate": True} | arguments.pop("options", {})
    return torch.compile(function, backend=backend.compile, options=options, **arguments)


def widened(tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [it.detach().double() if it.is_floating_point() else it for it in tensors]


def assert_near(actual: Any, exact: Any, error: float = 8e-3) -> None:
    for got, wanted in zip(tree_leaves(actual), tree_leaves(exact), strict=True):
        assert got.shape == wanted.shape
        assert (got.double() - wanted.double()).norm() <= error * wanted.double().norm()


def check(function: Function, *inputs: Tensor, **arguments: Any) -> None:
    """Compares values with eager mode's in f64, and types and strides with eager mode's."""
    exact, eager = function(*widened(inputs)), function(*(it.clone() for it in inputs))
    actual = compiled(function, **arguments)(*inputs)
    assert_near(actual, exact)
    for got, wanted in zip(tree_leaves(actual), tree_leaves(eager), strict=True):
        assert (got.dtype, got.stride()) == (wanted.dtype, wanted.stride())


def gelu_of_gpt2(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3.0))))


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 0.125)).to(x.dtype)


@pytest.mark.parametrize(
    ("activation", "form"),
    [
        (F.silu, "silu({})"),
        (lambda y: y * y.sigmoid(), "silu({})"),
        (F.gelu, "gelu_erf({})"),
        (lambda y: F.gelu(y, approximate="tanh"), "gelu({})"),
        (gelu_of_gpt2, "gelu({})"),
        (lambda y: y * (1.702 * y).sigmoid(), "({0} * sigmoid(({0} * 1.702)))"),
        (lambda y: F.silu(y.clamp(max=50)), "silu(min({}, 50.0))"),
        (F.leaky_relu, "where(({0} > 0.0), {0}, ({0} * 0.01))"),
    ],
)
def test_bias_and_activation(calls: list[str], activation: Function, form: str) -> None:
    check(lambda *it: activation(F.linear(*it)), normal(2, 5, 32), weight(24, 32), normal(24))
    assert calls == [form.format("(a0@b1.T + v2[n])")]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 5, 24), "[m,n]"), ((24,), "[n]"), ((2, 5, 1), "[m]"), ((), "[n]"), ((2, 1, 24), None)],
)
def test_broadcast_operands(calls: list[str], shape: tuple[int, ...], axes: str | None) -> None:
    check(lambda x, w, c: (x @ w.T) * c, normal(2, 5, 32), weight(24, 32), normal(*shape))
    assert calls[0].endswith(f"{axes})") if axes else calls == ["a0@b1.T"]


def test_a_factor_of_zero_hides_no_nan() -> None:
    x, zero = normal(16, 16) * torch.nan, normal() * 0
    results = compiled(lambda: (zero * (x @ x.T), (x.T @ x) * 0.0))()
    assert all(result.isnan().all() for result in results)


def test_a_transformer_layer_is_five_calls(calls: list[str]) -> None:
    def layer(x: Tensor, gain: Tensor, *weights: Tensor) -> Tensor:
        *qkv, out, gate, up, down = weights
        normed = rms_norm(x, gain)
        heads = [F.linear(normed, w).unflatten(-1, (-1, 64)).transpose(1, 2) for w in qkv]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), out)
        normed = F.rms_norm(x, [128], gain, 0.125)
        return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)

    sizes = [(128, 128), (64, 128), (64, 128), (128, 128), (40, 128), (40, 128), (128, 40)]
    check(layer, normal(2, 9, 128), 1 + normal(128) / 8, *(weight(*size) for size in sizes))
    left = "rmsnorm(a0, g1, 0.125)"
    assert calls == [
        f"{left}@b2.T, {left}@b3.T, {left}@b4.T",
        "kernkit_attention",
        "(c0[m,n] + a1@b2.T)",
        f"(silu({left}@b2.T) * {left}@b3.T)",
        "(c0[m,n] + a1@b2.T)",
    ]


def test_a_norm_with_another_user_is_computed_once(calls: list[str]) -> None:
    def function(x: Tensor, gain: Tensor, w: Tensor) -> Any:
        normed = rms_norm(x, gain)
        return normed, normed @ w.T

    check(function, normal(8, 32), normal(32), weight(16, 32))
    assert calls == ["a0@b1.T"]


def test_a_sum_that_only_a_norm_reads_is_not_rounded(calls: list[str]) -> None:
    check(lambda x, w: F.layer_norm(x + x @ w.T, [32]), normal(2, 4, 32), weight(32, 32))
    assert calls == ["a0@b1.T"]


def test_a_joint_gate_and_up_projection(calls: list[str]) -> None:
    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        gate, up = F.linear(x, w, bias).chunk(2, -1)
        return F.silu(gate) * up

    check(function, normal(2, 5, 32), weight(48, 32), normal(48))
    assert calls == ["(silu((a0@b1 + v2[n])) * (a0@b3 + v4[n]))"]


@pytest.mark.parametrize(
    ("scale", "rest"),
    [
        (lambda y: y, ["(a0@b1.T + a2@b3.T)"]),
        (lambda y: 2 * y, ["a0@b1.T", "(a0@b1.T + (c2[m,n] * 2.0))"]),
    ],
)
def test_lora(calls: list[str], scale: Function, rest: list[str]) -> None:
    inputs = normal(2, 5, 32), weight(24, 32), weight(16, 32), weight(24, 16)
    check(lambda x, w, a, b: x @ w.T + scale(x @ a.T @ b.T), *inputs)
    assert calls == ["a0@b1.T", *rest]


def test_products_that_depend_on_each_other_stay_apart(calls: list[str]) -> None:
    def function(x: Tensor, w: Tensor) -> Tensor:
        y = x @ w
        return y + x @ (y.T @ y / 16)

    check(function, normal(16, 16), weight(16, 16))
    assert [call.count("@") for call in calls] == [1, 1, 1]


def test_batches_and_factors(calls: list[str]) -> None:
    inputs = normal(3, 1, 24), normal(3, 16, 32), normal(3, 32, 24)
    check(lambda c, a, b: torch.baddbmm(c, a, b, beta=-2, alpha=0.25).relu(), *inputs)
    assert calls == ["relu(((0.25 * a0@b1) + ((-2.0) * v2[n])))"]


def test_strides_and_mutation() -> None:
    def function(x: Tensor, w: Tensor, c: Tensor) -> Any:
        y = x[:, ::2] @ w
        x.add_(1)
        return c.T + y, (x[:, 1::2] @ w).relu().T, y.float(), x.as_strided([2], [3]) * 1

    check(lambda *it: function(*it)[:2], normal(8, 32), weight(16, 24), normal(24, 8))
    check(function, normal(8, 32), weight(16, 24), normal(24, 8))


def test_sizes_stay_symbolic(calls: list[str]) -> None:
    def function(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return x + F.gelu(F.linear(rms_norm(x, bias), w, bias))

    run, weights = compiled(function, dynamic=True), (weight(32, 32), normal(32))
    for count, shape in enumerate([(2, 5), (3, 70), (7, 2)]):
        x = normal(*shape, 32)
        with torch.compiler.set_stance("fail_on_recompile" if count else "default"):
            assert_near(run(x, *weights), function(*widened((x, *weights))))
    assert calls == ["(c0[m,n] + gelu_erf((rmsnorm(a1, g2, 0.125)@b3.T + v4[n])))"] * 3


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_training(calls: list[str], autocast: bool, dynamic: bool) -> None:
    def function(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, bias: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, autocast):
            return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down, bias)

    inputs = normal(2, 8, 32), weight(40, 32), weight(40, 32), weight(24, 40), normal(24)
    ours = [(it.float() if autocast else it).requires_grad_() for it in inputs]
    exact, cotangent = [it.requires_grad_() for it in widened(inputs)], normal(2, 8, 24)
    assert_near(
        torch.autograd.grad(compiled(function, dynamic=dynamic)(*ours), ours, cotangent),
        torch.autograd.grad(function(*exact), exact, cotangent.double()),
    )
    # Two calls forward; backward, one for each weight, one for gate and up, and one for x.
    assert len(calls) == 7
    assert all("@" in call for call in calls)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_compute_each_product_once(calls: list[str], seed: int) -> None:
    steps: list[Function] = [
        lambda a, b: a @ b.T / 4,
        lambda a, b: torch.addmm(b[0], a, b, alpha=0.25),
        lambda a, b: a + b,
        lambda a, b: a.sub(b, alpha=0.5),
        lambda a, b: a.tanh() * b,
        lambda a, b: F.silu(a) + b[:, :1],
        lambda a, b: a - b.mean(0),
        lambda a, b: torch.where(a > 100, b, a).T,
        lambda a, b: (a.view(4, 4, 16) if a.is_contiguous() else a).abs().reshape(16, 16),
    ]
    choose = random.Random(seed)
    program = [
        (choose.choice([0, 0, *range(len(steps))]), choose.randrange(i), choose.randrange(i))
        for i in range(3, 24)
    ]
    kept = choose.sample(range(12, 24), 6)

    def function(*inputs: Tensor) -> list[Tensor]:
        values = list(inputs)
        for step, a, b in program:
            values.append(steps[step](values[a], values[b]))
        return [values[index] for index in kept]

    inputs = tuple(normal(16, 16, dtype=torch.float16) for _ in range(3))
    assert_near(torch.compile(function)(*inputs), function(*widened(inputs)))
    most = len(calls)
    calls.clear()
    check(function, *inputs)
    assert all("@" in call for call in calls)
    assert sum(len(set(re.findall(r"[\w.]+@[\w.]+", call))) for call in calls) <= most


def test_grouped_heads_of_a_decode_step(calls: list[str]) -> None:
    def function(q: Tensor, *kv: Tensor) -> Tensor:
        k, v = (it[:, :, None].expand(-1, -1, 3, -1, -1).reshape(2, 6, -1, 64) for it in kv)
        return F.scaled_dot_product_attention(q, k, v, scale=0.2).flatten()

    check(function, normal(2, 6, 1, 64), normal(2, 2, 50, 64), normal(2, 2, 50, 64))
    assert calls == ["kernkit_attention"]


def test_attention_with_a_mask_or_a_gradient_stays_with_pytorch(calls: list[str]) -> None:
    q = normal(1, 2, 16, 64)
    check(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), q, normal(16, 16))
    compiled(lambda q: F.scaled_dot_product_attention(q, q, q))(q.requires_grad_()).sum().backward()
    assert calls == []


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((16, 16), (16, 16), torch.float64),
        ((16, 16), (16, 16), torch.float32),
        ((4096, 16), (16, 3), torch.bfloat16),
        ((500, 16, 16), (500, 16, 16), torch.bfloat16),
    ],
)
def test_slower_products_stay_with_pytorch(
    calls: list[str], left: tuple[int, ...], right: tuple[int, ...], dtype: torch.dtype
) -> None:
    check(lambda a, b: a @ b, normal(*left, dtype=dtype), normal(*right, dtype=dtype))
    assert calls in (["mm"], ["bmm"])


def test_the_cpu_stays_with_pytorch(calls: list[str]) -> None:
    x = normal(16, 16).cpu()
    check(lambda x: x @ x, x, options={"kernkit.simulate": False})
    assert calls == ["mm"]


def test_the_tf32_setting_is_followed(calls: list[str]) -> None:
    x = normal(256, 256, dtype=torch.float32)
    run, exact, errors = compiled(lambda x: x @ x.T), x.double() @ x.double().T, []
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        errors.append((run(x) - exact).norm() / exact.norm())
    assert calls == ["a0@b1.T"] * 2
    assert errors[1] < 1e-6 < 1e-5 < errors[0] < 1e-3


def test_caches_keep_the_back_ends_apart(calls: list[str]) -> None:
    layer, x = nn.Linear(16, 16, bias=False).to(DEVICE, torch.bfloat16), normal(16, 16)
    for compiler in [compiled, torch.compile] * 2:
        torch.compiler.reset()
        compiler(lambda x: layer(x))(x).sum().backward()
    assert ["@" in call for call in calls] == [True, True, False, False] * 2


def test_options_are_inductors(calls: list[str]) -> None:
    seen, x = [], normal(16, 16)
    options = {"post_grad_custom_post_pass": seen.append, "emulate_precision_casts": True}
    check(lambda x: (rms_norm(x, x[0]) @ x).relu(), x, options=options)
    assert (len(seen), calls) == (1, ["a0@b1"])
    with pytest.raises(Exception, match="no_such_option"):
        compiled(lambda x: x @ x.T, options={"no_such_option": 1})(x)


def test_other_internals_fall_back_to_inductor(
    calls: list[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delattr(lowering, "convert_shape_to_inductor")
    with pytest.warns(UserWarning, match="kernkit left a graph to Inductor"):
        check(lambda x: x @ x, normal(16, 16), options={"fx_graph_cache": False})
    assert calls == ["mm"]


def test_branches_and_sizes_that_depend_on_data(calls: list[str]) -> None:
    def function(x: Tensor, w: Tensor) -> Any:
        y = torch.cond(x[0, 0] > 0, lambda: (x @ w).relu(), lambda: (x @ w).tanh())
        return y, x[x[:, 0] > 0] @ w

    x, w = normal(16, 32), weight(32, 32)
    run = compiled(function, fullgraph=True)
    for signed in x, -x:
        assert_near(run(signed, w), function(*widened((signed, w))))
    assert sorted(calls) == ["mm", "mm", "relu(a0@b1)", "tanh(a0@b1)"]


def test_a_model_of_transformers(calls: list[str]) -> None:
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 96, "vocab_size": 100}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    narrow, tokens = copy.deepcopy(model).bfloat16(), torch.randint(100, (2, 11), device=DEVICE)
    with torch.no_grad():
        logits = compiled(narrow)(tokens, use_cache=False).logits
        assert_near(logits, model(tokens).logits, 2e-2)
    assert sum(call.count("@") for call in calls) == 2 * 7 + 1
    assert not {"mm", "bmm"} & set(calls)


@needs_hopper
def test_only_our_graphs_chain_their_kernels() -> None:
    def code(function: Function, **arguments: Any) -> str:
        return "".join(run_and_get_code(compiled(function, **arguments), normal(64, 64))[1])

    ours = code(lambda x: (x @ x).softmax(-1))
    assert "'launch_pdl': True" in ours
    assert ours.index("gdc_wait") < ours.index("tl.load")
    assert "gdc_" not in code(lambda x: x.softmax(-1))
    assert "gdc_" not in code(lambda x: (x @ x).softmax(0), options={"triton.enable_pdl": False})


@needs_hopper
def test_reduce_overhead(calls: list[str]) -> None:
    def function(x: Tensor, gain: Tensor, w: Tensor) -> Tensor:
        return (rms_norm(x, gain) @ w.T).softmax(-1) @ w

    run = torch.compile(function, backend=backend.compile, mode="reduce-overhead")
    weights = normal(4096), weight(1536, 4096)
    for _ in range(5):
        x = normal(300, 4096)
        assert_near(run(x, *weights), function(*widened((x, *weights))), 2e-2)
    # One run to warm up and one to record; the others are replays.
    assert len(calls) == 4


def test_grouped_and_scaled_products_are_taken_over(calls: list[str]) -> None:
    def products(x: Tensor, w: Tensor, ends: Tensor, a: Tensor, b: Tensor, *rest: Tensor) -> Any:
        whole, rows, columns, bias = rest
        return (
            torch._grouped_mm(x, w.mT, ends),
            torch._scaled_mm(a, b.T, whole, whole, bias, out_dtype=torch.bfloat16),
            torch._scaled_mm(a, b.T, rows, columns, out_dtype=torch.bfloat16),
        )

    x, w, bias = normal(48, 64), normal(3, 32, 64), normal(32)
    ends = torch.tensor([5, 5, 48], dtype=torch.int32, device=DEVICE)
    a, b = x.to(torch.float8_e4m3fn), w[0].to(torch.float8_e4m3fn)
    whole, rows, columns = (normal(*it, dtype=torch.float32) for it in [(), (48, 1), (1, 32)])
    sums = a.double() @ b.double().T
    grouped = torch.cat([x[:5].double() @ w[0].double().T, x[5:].double() @ w[2].double().T])
    actual = compiled(products)(x, w, ends, a, b, whole, rows, columns, bias)
    assert_near(actual, (grouped, sums * whole * whole + bias, sums * rows * columns))
    assert sorted(calls) == ["a@b * sa * sb + bias[n]", "a@b * sa[m] * sb[n]", "grouped(a, ends)@b"]


def test_an_amd_card_is_left_to_pytorch(monkeypatch: pytest.MonkeyPatch) -> None:
    # An MI200 has the capability of a Hopper card.
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert devices.is_served(torch.device("cuda"), simulate=True)
    monkeypatch.setattr(torch.version, "hip", "7.1")
    assert not devices.is_served(torch.device("cuda"), simulate=True)
