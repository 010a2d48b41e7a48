"""Programmatic dependent launch for the kernels that Inductor writes between ours.

Each lets the next kernel start at once, so that a product sets up and fetches weights meanwhile,
and then waits before it touches memory. `triton.enable_pdl` alone would not do: its kernels load
before they wait unless the node just before wrote what they load, which misses all but the last
result of a call.
"""

from __future__ import annotations

import functools
from typing import Any

from torch._inductor import config
from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.virtualized import V

from .devices import is_served
from .lowering import is_ours

_OPENING = ["tl.extra.cuda.gdc_launch_dependents()", "tl.extra.cuda.gdc_wait()"]


@functools.cache
def chain_launches() -> None:
    """Hooks Inductor's last step on a kernel's body. Graphs with no call of ours are left alone."""
    kernels: Any = TritonKernel
    if not hasattr(kernels, "_filter_pdl"):
        return
    finish = kernels._filter_pdl

    def finish_and_chain(kernel: Any, body: Any) -> None:
        finish(kernel, body)
        if _is_chained():
            rest = (line for line in body._lines if str(line).strip() not in _OPENING)
            body._lines = [*_OPENING, *rest]
            # A part of a combo kernel has no launch of its own.
            if getattr(kernel, "triton_meta", None):
                kernel.triton_meta["launch_pdl"] = True

    kernels._filter_pdl = finish_and_chain


def _is_chained() -> bool:
    return (
        getattr(config.post_grad_custom_post_pass, "chains_launches", False)
        and is_served(V.graph.get_current_device_or_throw(), simulate=False)
        and any(map(is_ours, V.graph.graph.nodes))
    )
