from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal, TypedDict, final

__all__ = [
    "VERSION",
    "Framework",
    "after_fork_in_child",
    "after_fork_in_parent",
    "attention",
    "before_fork",
    "gemm",
    "gradient",
    "layer",
    "prepack",
    "product_operands",
    "results",
    "warm",
]

VERSION: str

@final
class Framework:
    @staticmethod
    def torch(torch: ModuleType, current_stream: Callable[[int], int] | None) -> Framework: ...
    @staticmethod
    def numpy(numpy: ModuleType) -> Framework: ...

class _Use(TypedDict):
    name: str
    role: Literal["matrix", "right", "row", "column"]
    transposed: bool
    adjoints: list[str]

class _Step(TypedDict):
    text: str
    reads: list[str]
    numbers: list[tuple[str, float]]
    results: list[str]
    product: int

class _Seed(TypedDict):
    product: int
    reduced: list[int]
    extreme: tuple[bool, _Step] | None

class _Product(TypedDict):
    left: int
    right: int
    norm: tuple[int | None, float] | None
    adjoint: str | None

class _Gradient(TypedDict):
    uses: list[_Use]
    seeds: list[_Seed]
    steps: list[_Step]
    products: list[_Product]

def gradient(
    expr: str, numbers: Sequence[tuple[str, float]], wanted: Sequence[str], used: Sequence[bool]
) -> _Gradient: ...
def gemm(
    framework: Framework,
    expr: str,
    operands: dict[str, Any],
    out: Sequence[Any] | None,
    out_dtype: Any,
    tf32: bool,
) -> list[Any]: ...
def layer(framework: Framework, expr: str, operands: dict[str, Any]) -> list[Any]: ...
def warm(
    framework: Framework,
    expr: str,
    rows: Sequence[int],
    operands: dict[str, Any],
    out_dtype: Any,
    tf32: bool,
) -> int: ...
def results(
    framework: Framework,
    expr: str,
    operands: Sequence[tuple[str, Any, Sequence[int]]],
    number_names: Sequence[str],
    out_dtype: Any,
) -> list[tuple[Any, list[tuple[int, int, int]]]]: ...
def prepack(framework: Framework, expr: str, operands: dict[str, Any]) -> tuple[str, list[Any]]: ...
def product_operands(expr: str, number_names: Sequence[str]) -> list[str]: ...
def attention(
    framework: Framework, q: Any, k: Any, v: Any, out: Any, causal: bool, scale: float | None
) -> None: ...
def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
