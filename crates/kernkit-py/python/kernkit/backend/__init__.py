"""``torch.compile(model, backend="kernkit")``: Inductor, with our products and attention."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.registry import lookup_backend

from .devices import is_served

__all__ = ["compile"]


def compile(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured.

    ``mode`` and ``options`` are Inductor's. The one further option, ``"kernkit.simulate": True``,
    sends the products of CPU tensors to the simulator, to test a model without a GPU.
    """
    from torch._inductor import list_mode_options

    given = {**list_mode_options(mode or "default"), **(options or {})}
    simulate = bool(given.pop("kernkit.simulate", False))

    def inductor(settings: Mapping[str, Any]) -> Callable[..., Any]:
        # As `backend="inductor"` does, which checks the options too.
        compiler: Any = torch._TorchCompileInductorWrapper
        compiled: Callable[..., Any] = compiler(None, settings, None)(graph, inputs)
        return compiled

    devices = {tensor.device for tensor in inputs if isinstance(tensor, torch.Tensor)}
    if not any(is_served(device, simulate) for device in devices):
        return inductor(given)
    try:
        from torch._inductor.exc import InductorError

        from .rewrite import inductor_settings

        settings = inductor_settings(given, simulate)
    except (ImportError, AttributeError) as error:
        cause: Exception = error
    else:
        try:
            return inductor(settings)
        except InductorError as error:
            cause = error
    compiled = inductor(given)
    warnings.warn(
        f"kernkit left a graph to Inductor on PyTorch {torch.__version__}: {cause}", stacklevel=2
    )
    return compiled


def _reset() -> None:
    """Frees the CUDA graphs of ``mode="reduce-overhead"`` at ``torch.compiler.reset()``."""
    lookup_backend("cudagraphs").reset()  # type: ignore[attr-defined]


compile.reset = _reset  # type: ignore[attr-defined]
