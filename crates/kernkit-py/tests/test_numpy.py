"""Calls on NumPy's arrays, on the GPU if there is one."""

from typing import Any

import numpy as np
import pytest

import kernkit


def integers(*shape: int, dtype: Any = np.float16) -> np.ndarray:
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def assert_equal(found: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_array_equal(found, expected, strict=True)


def packed_field(array: np.ndarray) -> np.ndarray:
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def at_an_odd_address(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(6, 8)


LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "gaps": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "backwards": lambda a: a[::-1, ::-1],
    "swapped bytes": lambda a: a.astype(a.dtype.newbyteorder()),
    "a record's field": packed_field,
    "odd address": at_an_odd_address,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout: str) -> None:
    a, b, out = LAYOUTS[layout](integers(6, 8)), integers(8, 8), LAYOUTS[layout](integers(6, 8))
    assert_equal(kernkit.gemm("a@b", a=a, b=b), a @ b)
    assert kernkit.gemm("a@b", a=a, b=b, out=out) is out
    np.testing.assert_array_equal(out, a @ b)


def test_batches_vectors_and_empty_arrays() -> None:
    for left, right in [((2, 1, 3, 8), (3, 8, 5)), ((8,), (8,)), ((3, 0), (0, 5)), ((0, 8), (8,))]:
        a, b = integers(*left), integers(*right)
        assert_equal(kernkit.gemm("a@b", a=a, b=b), a @ b)
    shared = np.broadcast_to(integers(8), (4, 8))
    assert_equal(kernkit.gemm("a@a.T", a=shared), shared @ shared.T)


def test_scalars_and_result_types() -> None:
    a = integers(8, 8)
    for s in (2, 2.0, np.float32(2), np.int64(2), np.array(2, np.float32)):
        result = kernkit.gemm("a@a * s", a=a, s=s, out_dtype="float32")
        assert_equal(result, (a @ a * 2).astype(np.float32))


def test_out_may_be_an_operand_and_keeps_its_gaps() -> None:
    wide = integers(8, 16)
    a, expected = wide[:, ::2], wide.copy()
    expected[:, ::2] = a @ a
    kernkit.gemm("a@a", a=a, out=a)
    assert_equal(wide, expected)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_types_of_ml_dtypes(name: str) -> None:
    ml_dtypes = pytest.importorskip("ml_dtypes")
    a = integers(5, 16, dtype=getattr(ml_dtypes, name))[::-1]
    expected = a.astype(np.float32) @ a.astype(np.float32).T
    assert_equal(kernkit.gemm("a@a.T", a=a), expected.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": np.ones((8, 8))}, TypeError, "`b` is float64"),
        ({"b": [[1.0]]}, TypeError, "`b` is a list"),
        ({"b": np.ma.masked_equal(integers(8, 8), 0)}, TypeError, "`b` is a MaskedArray"),
        ({"out": np.broadcast_to(np.float16(0), (8, 8))}, ValueError, "`out` is read-only"),
        ({"out": ()}, ValueError, "`out` has 0"),
        ({"a": 1.0, "b": 2.0}, (TypeError, ValueError), "`a`"),
    ],
)
def test_errors_name_the_operand(changes: dict[str, Any], error: Any, message: str) -> None:
    with pytest.raises(error, match=message):
        kernkit.gemm("a@b", **{"a": integers(8, 8), "b": integers(8, 8)} | changes)
