"""Prepacked weights, against the product of their values."""

from typing import Any

import numpy as np
import pytest
import torch

import kernkit

K, N = 256, 24


def words(nibbles: np.ndarray) -> np.ndarray:
    """Each eight along the last axis, the first lowest."""
    eights = nibbles.reshape(*nibbles.shape[:-1], -1, 8).astype(np.uint32)
    packed: np.ndarray = (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32)
    return packed.view(np.int32)


def gptq(groups: np.ndarray, *experts: int, n: int = N) -> tuple[dict[str, Any], np.ndarray]:
    """A checkpoint's arrays, and their values."""
    random, count = np.random.default_rng(n), groups.max() + 1
    q, z = (random.integers(0, 16, (*experts, rows, n)) for rows in (len(groups), count))
    s = (random.integers(1, 5, z.shape) / 64).astype(np.float16)
    arrays = {"q": words(q.swapaxes(-1, -2)).swapaxes(-1, -2), "z": words(z), "s": s}
    return arrays, (q - z[..., groups, :] - 1) * s[..., groups, :]


def activations(k: int = K) -> np.ndarray:
    return np.random.default_rng(k).integers(-2, 3, (5, k)).astype(np.float16)


@pytest.mark.parametrize(("groups", "arrays"), [(np.arange(K) // 64, 3), (np.arange(K) % 4, 4)])
def test_a_weight_is_reordered_only_if_its_groups_are(groups: np.ndarray, arrays: int) -> None:
    (stored, values), x = gptq(groups), activations()
    w = kernkit.prepack("gptq(q, z, s, g)", g=groups.astype(np.int32), **stored)
    assert len(w) == 1 + arrays
    assert sum(array.nbytes for array in w[1:3]) < K * N
    found = kernkit.gemm("relu(x @ w) - w2", x=x, w=w, w2=1.0, out_dtype=np.float32)
    np.testing.assert_array_equal(found, np.maximum(x @ values, 0) - 1)


def test_tensors_are_prepacked_and_compiled() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (stored, values), x = gptq(np.arange(K) // 128), activations()
    tensors = {name: torch.tensor(array, device=device) for name, array in stored.items()}
    w = kernkit.prepack("gptq(q, z, s)", **tensors)

    def linear(x: torch.Tensor) -> Any:
        return kernkit.gemm("x@w", x=x, w=w, out_dtype=torch.float32)

    for function in linear, torch.compile(linear, backend="eager", fullgraph=True):
        found = function(torch.tensor(x, device=device).bfloat16())
        np.testing.assert_array_equal(found.cpu(), x @ values)


def test_experts_may_be_prepacked() -> None:
    gate_up, down = (gptq(np.arange(k) // 32, 2, n=n)[0] for k, n in ((32, 128), (64, 32)))
    routing = np.array([[0], [1], [1], [0], [1]], np.int32), np.ones((5, 1), np.float16)
    prepacked = (kernkit.prepack("gptq(q, z, s)", **it) for it in (gate_up, down))
    stored = (("gptq", *it.values()) for it in (gate_up, down))
    found, expected = (
        kernkit.moe(activations(32), next(it), next(it), *routing) for it in (prepacked, stored)
    )
    assert found.any()
    np.testing.assert_array_equal(found, expected)


def test_misuse_names_its_cause() -> None:
    stored, _ = gptq(np.arange(K) // 128)
    with pytest.raises(ValueError, match="`g` has the group 2, but there are 2"):
        kernkit.prepack("gptq(q, z, s, g)", g=np.full(K, 2, np.int32), **stored)
    with pytest.raises(TypeError, match="`z`, which was not given"):
        kernkit.prepack("gptq(q, z, s)", q=stored["q"], s=stored["s"])
    w = kernkit.prepack("gptq(q, z, s)", **stored)
    with pytest.raises(TypeError, match="on the right of `@`"):
        kernkit.gemm("w @ x", x=activations(), w=w)
    with pytest.raises(ValueError, match=r"without `\.T`"):
        kernkit.gemm("x @ w.T", x=activations(), w=w)
    for k in K - 8, 2 * K:
        with pytest.raises(ValueError, match=rf"`x` has the shape \[5, {k}\].*needs \[5, {K}\]"):
            kernkit.gemm("x @ w", x=activations(k), w=w)
    with pytest.raises(ValueError, match=r"`w_header` .* version 2, but .* reads version 1"):
        kernkit.gemm("x @ w", x=activations(), w=(*w[:3], np.empty((2, 1, K, 0), np.int32)))
