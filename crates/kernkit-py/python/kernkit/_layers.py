"""What `moe` asks of Rust, for either framework."""

from collections.abc import Sequence
from typing import Any

Weights = tuple[str, Sequence[Any]]
"""A format, which is empty for plain weights, and its tensors."""


def stored(weights: Any) -> Weights:
    """From a tensor, from ``(codes, scales)``, or from a format's name and its tensors."""
    if not isinstance(weights, (tuple, list)):
        return "", [weights]
    if weights and isinstance(weights[0], str):
        return weights[0], list(weights[1:])
    return "scaled", list(weights)


def moe_call(
    x: Any, gate_up: Weights, down: Weights, experts: Any, weights: Any
) -> tuple[str, dict[str, Any]]:
    """The layer's text and its operands."""
    operands, sides = {"x": x}, []
    for name, (form, tensors) in (("gate_up", gate_up), ("down", down)):
        names = [f"{name}_{at}" if at else name for at in range(len(tensors))]
        operands.update(zip(names, tensors, strict=True))
        sides.append(f"{form}({', '.join(names)})" if form else name)
    operands.update(experts=experts, weights=weights)
    return f"moe(x, {sides[0]}, {sides[1]}, experts, weights)", operands
