"""The pass that Inductor runs on each forward and backward graph."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, Node

from kernkit import ops

from .attention import is_attention, rewrite_attention
from .calls import plan
from .devices import is_served
from .launches import chain_launches
from .nodes import (
    aten,
    function,
    has_effects,
    hint,
    is_generated,
    is_reshape,
    is_tensor,
    source,
    value,
)
from .norms import Norm
from .products import Product
from .quantised import rewrite_grouped_or_scaled
from .regions import Surroundings
from .reshaping import halves, multiply_elements

_PASS = "post_grad_custom_post_pass"


def inductor_settings(given: Mapping[str, Any], simulate: bool) -> dict[str, Any]:
    """Inductor's options with our pass, which follows any that the user has."""
    if any(given.get(name, getattr(config, name, False)) for name in ("cpp_wrapper", "fx_wrapper")):
        # Only Inductor's Python wrapper can make our calls.
        return dict(given)
    chain_launches()
    earlier = given.get(_PASS, getattr(config, _PASS)) or []
    passes = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
    ours = Rewrite(passes, simulate, chains_launches=given.get("triton.enable_pdl", True))
    # We read unaligned operands where they lie, so padding them only costs a copy.
    return {"shape_padding": False, **given, _PASS: ours}


@dataclass(eq=False)
class Rewrite(CustomGraphPass):
    """Runs the earlier passes, and then puts our calls into the graph."""

    earlier: list[Any]
    simulate: bool
    chains_launches: bool

    def uuid(self) -> Any:
        """What Inductor's and AOTAutograd's caches know the pass by, or None to bypass them."""
        others = [
            each.uuid() if isinstance(each, CustomGraphPass) else None for each in self.earlier
        ]
        if None in others:
            return None
        files = [*sorted(Path(__file__).parent.glob("*.py")), Path(ops.__file__)]
        sources = b"".join(map(Path.read_bytes, files))
        return hashlib.sha256(sources).hexdigest(), self.simulate, self.chains_launches, *others

    def __call__(self, graph: Graph) -> None:
        for each in self.earlier:
            each(graph)
        products = [product for product in map(Product.of, graph.nodes) if product]
        products = [product for product in products if self._serves(product.node)]
        ours = list(filter(Product.is_faster, products))
        for product in filter(Product.is_outer, products):
            multiply_elements(product)
        _rewrite_products(graph, [half for product in ours for half in halves(product)])
        for node in list(graph.nodes):
            if is_attention(node) and self._serves(node.all_input_nodes[0]):
                rewrite_attention(node)
            elif (
                function(node) in (aten.sin, aten.cos) and self._serves(node) and _is_repeated(node)
            ):
                # Inductor would compute a rotary embedding's table again for each head.
                node.meta["inductor_realize_to_strides"] = True
            elif self._serves(node):
                rewrite_grouped_or_scaled(node)

    def _serves(self, node: Node) -> bool:
        return is_tensor(node) and is_served(value(node).device, self.simulate)


def _rewrite_products(graph: Graph, products: list[Product]) -> None:
    pending = dict.fromkeys(products)
    norms = filter(None, map(Norm.before, products))
    around = Surroundings(
        pending,
        {source(norm.x, is_reshape) for norm in norms if norm.serves_only(pending)},
        [node for node in graph.nodes if node.op == "call_function" and has_effects(node)],
    )
    for product in products:
        if product not in pending:
            continue
        call = plan(product, around, fuses=not config.emulate_precision_casts)
        for done in call.products if call else [product]:
            del pending[done]
        if call:
            call.put_in_graph()


def _is_repeated(node: Node) -> bool:
    """Whether the kernels that Inductor fuses it into are several times its size."""
    least, near = 4 * hint(value(node).numel()), [node]
    for step in near:
        if hint(value(step).numel()) >= least:
            return True
        if len(near) < 16:
            near += [user for user in step.users if is_generated(user) and is_tensor(user)]
    return False
