"""Prepacked weights as operands."""

from typing import Any

_PARTS = ("codes", "scales", "header", "rows")


def expanded(expr: str, operands: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The expression with each prepacked weight as its form, and the operands with its arrays."""
    for name, value in operands.items():
        if type(value) is tuple:
            return expanded(*_with_form(expr, operands, name, value))
    return expr, operands


def _with_form(
    expr: str, operands: dict[str, Any], name: str, weight: tuple[Any, ...]
) -> tuple[str, dict[str, Any]]:
    if not (len(weight) in (4, 5) and isinstance(weight[0], str)):
        raise TypeError(f"`{name}` is a tuple, but not one that `prepack` gave")
    arrays = {f"{name}_{_PARTS[at]}": array for at, array in enumerate(weight[1:])}
    others = {other: value for other, value in operands.items() if other != name}
    for taken in arrays:
        if taken in others:
            raise TypeError(f"`{taken}` was given, but is the name of a part of `{name}`")
    form, pieces = f"{weight[0]}({', '.join(arrays)})", expr.split("@")
    text = "@".join([pieces[0], *(_replaced(piece, name, form) for piece in pieces[1:])])
    if text == expr:
        raise TypeError(f"`{name}` is prepacked, but does not stand on the right of `@`")
    return text, {**others, **arrays}


def _replaced(text: str, name: str, form: str) -> str:
    """With the form in place of the name, if it starts with that."""
    rest = text.lstrip()[len(name) :]
    is_name = text.lstrip().startswith(name) and not (rest[:1].isalnum() or rest[:1] in ("_", "("))
    return form + rest if is_name else text
