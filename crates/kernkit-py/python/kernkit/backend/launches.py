"""Programmatic dependent launch for the kernels that Inductor writes between ours.

Inductor's own code loads before it waits unless the node just before wrote what it loads, which
misses all but the last result of a call. It also lets the next kernel start only after its loads.
In our graphs each kernel instead lets the next one start at once, so that a product fetches its
weights meanwhile, and then waits before it touches memory.
"""

from __future__ import annotations

import functools
from typing import Any

from torch._inductor.codegen.triton import TritonKernel
from torch._inductor.virtualized import V

from .lowering import is_ours


@functools.cache
def chain_launches() -> None:
    """From now on, in graphs that have a call of ours and `triton.enable_pdl`."""
    kernels: Any = TritonKernel
    filtered, opening = kernels._filter_pdl, [kernels.GDC_LAUNCH, kernels.GDC_WAIT]
    is_enabled = kernels._enable_pdl_codegen

    def reordered(kernel: Any, code: Any) -> None:
        filtered(kernel, code)
        if is_enabled() and any(map(is_ours, V.graph.graph.nodes)):
            rest = (line for line in code._lines if str(line).strip() not in opening)
            code._lines = [*opening, *rest]

    kernels._filter_pdl = reordered
