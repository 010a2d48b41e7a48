"""The backward pass of `gemm`. Rust differentiates the formulas; this lays out their tensors.

An adjoint is the derivative of the loss by an m x n matrix that a formula reads or gives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from kernkit import _native

if TYPE_CHECKING:
    from kernkit._native import _Product, _Seed, _Step, _Use

_gradient = lru_cache(maxsize=1024)(_native.gradient)


def backward(
    expr: str,
    operands: dict[str, Tensor],
    numbers: Iterable[tuple[str, float]],
    tf32: bool,
    wanted: Sequence[str],
    cotangents: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradient of each operand, or None. It is differentiable in turn."""
    used = tuple(cotangent is not None for cotangent in cotangents)
    gradient = _gradient(expr, tuple(numbers), tuple(wanted), used)
    uses = gradient["uses"]
    work = _Pass(uses, gradient["products"], [operands[use["name"]] for use in uses], tf32)
    for position, (seed, cotangent) in enumerate(zip(gradient["seeds"], cotangents, strict=True)):
        if cotangent is not None:
            work.known[f"g{position}"] = work.spread(seed, cotangent)
    for step in gradient["steps"]:
        work.known.update(zip(step["results"], work.run(step, work.type_of(step)), strict=True))

    parts: dict[str, list[Tensor]] = defaultdict(list)
    for position, part in work.gradients([use["name"] in wanted for use in uses]):
        use = uses[position]
        operand, part = operands[use["name"]], part.sum_to_size(work.matrices[position].shape)
        parts[use["name"]].append((part.mT if use["transposed"] else part).reshape(operand.shape))
    return [reduce(torch.add, parts[name]) if name in parts else None for name in operands]


class _Pass:
    def __init__(
        self, uses: list[_Use], products: list[_Product], operands: list[Tensor], tf32: bool
    ) -> None:
        self.uses, self.products, self.tf32 = uses, products, tf32
        self.matrices = list(map(_as_matrix, operands, uses))
        self.known = {f"x{position}": matrix for position, matrix in enumerate(self.matrices)}
        self.batch = torch.Size()
        # Adjoints need more than 8 bits.
        dtype = self.matrices[products[0]["left"]].dtype
        self.dtype = torch.bfloat16 if dtype.itemsize == 1 else dtype

    def shape(self, product: int) -> list[int]:
        left, right = self.products[product]["left"], self.products[product]["right"]
        return [self.matrices[left].shape[-2], self.matrices[right].shape[-1]]

    def spread(self, seed: _Seed, cotangent: Tensor) -> Tensor:
        """The adjoint of the matrix that a result holds or reduces."""
        self.batch = batch = cotangent.shape[: max(it.dim() for it in self.matrices) - 2]
        if cotangent.dim() == len(batch) + 2:
            return cotangent
        shape, reduced = self.shape(seed["product"]), seed["reduced"]
        kept = [1 if axis in reduced else shape[axis] for axis in (-2, -1)]
        adjoint = cotangent.reshape(*batch, *kept).expand(*batch, *shape)
        if seed["extreme"] is None or 0 in shape:
            return adjoint
        is_max, step = seed["extreme"]
        (values,) = self.run(step, torch.float32)
        is_extreme = values == (values.amax if is_max else values.amin)(reduced, keepdim=True)
        return adjoint * is_extreme / is_extreme.sum(reduced, keepdim=True)

    def type_of(self, step: _Step) -> torch.dtype:
        """The products' type, unless an adjoint is only for an operand of another type."""
        own = set(step["results"]) - {product["adjoint"] for product in self.products}
        pairs = zip(self.uses, self.matrices, strict=True)
        dtypes = {matrix.dtype for use, matrix in pairs if own.intersection(use["adjoints"])}
        return self.dtype if dtypes <= {self.dtype} else torch.float32

    def run(self, step: _Step, dtype: torch.dtype) -> list[Tensor]:
        if "e0" in step["reads"]:
            (m, n), like = self.shape(step["product"]), self.matrices[0]
            self.known["e0"] = like.new_empty((m, 0), dtype=torch.bfloat16)
            self.known["e1"] = like.new_empty((0, n), dtype=torch.bfloat16)
        tensors = {name: self.known[name] for name in step["reads"]}
        return self.gemm(step["text"], tensors, dict(step["numbers"]), dtype)

    def gemm(
        self, expr: str, tensors: dict[str, Tensor], numbers: dict[str, float], dtype: torch.dtype
    ) -> list[Tensor]:
        named = (",".join(tensors), [*tensors.values()], ",".join(numbers), [*numbers.values()])
        return list(torch.ops.kernkit.gemm.default(expr, *named, dtype, self.tf32))

    def gradients(self, is_wanted: list[bool]) -> Iterable[tuple[int, Tensor]]:
        """Parts of the gradient of each use's matrix, not yet summed over the axes it lacks."""
        for position, use in enumerate(self.uses):
            yield from ((position, self.known[adjoint]) for adjoint in use["adjoints"])
        lefts, rights = defaultdict(list), defaultdict(list)
        for product in self.products:
            if product["adjoint"] is not None:
                adjoint = self.known[product["adjoint"]].to(self.dtype)
                left, right, norm = product["left"], product["right"], product["norm"]
                lefts[left, norm].append((adjoint.mT, self.matrices[right].mT))
                rights[right].append((left, norm, adjoint))
        factors = {}
        for (left, norm), pairs in lefts.items():
            factors[left, norm] = x = self.matrices[left]
            if norm is None:
                if is_wanted[left]:
                    yield left, self.sum_of_products(pairs, left)
                continue
            (at, epsilon), wide = norm, x.float()
            scale = (wide.square().mean(-1, keepdim=True) + epsilon).rsqrt()
            unit, weight = wide * scale, 1.0 if at is None else self.matrices[at].float()
            factors[left, norm] = (unit * weight).to(x.dtype)
            if is_wanted[left] or (at is not None and is_wanted[at]):
                of_factor = self.sum_of_products(pairs, None).float()
                of_unit = of_factor * weight
                yield left, scale * (of_unit - unit * (of_unit * unit).mean(-1, keepdim=True))
                if at is not None:
                    yield at, of_factor * unit
        for right, terms in rights.items():
            if is_wanted[right]:
                pairs = [(factors[left, norm], adjoint) for left, norm, adjoint in terms]
                yield right, self.sum_of_products(pairs, right)

    def sum_of_products(self, pairs: list[tuple[Tensor, Tensor]], position: int | None) -> Tensor:
        """The sum of each `a.T @ b`, in one call, and stored as the operand at `position` is."""
        is_transposed = position is not None and self.uses[position]["transposed"]
        is_shared = position is not None and self.matrices[position].dim() == 2
        tensors = {}
        for index, pair in enumerate(pairs):
            for side, matrix in zip("ba" if is_transposed else "ab", pair, strict=True):
                if is_shared and self.batch:
                    # The batch joins k, so that no matrix is written for each of its members.
                    matrix = matrix.expand(*self.batch, -1, -1).flatten(0, -2)
                tensors[f"{side}{index}"] = matrix.to(self.dtype)
        expr = "+".join(f"a{index}.T@b{index}" for index in range(len(pairs)))
        (total,) = self.gemm(expr, tensors, {}, self.dtype)
        return total.mT if is_transposed else total


def _as_matrix(operand: Tensor, use: _Use) -> Tensor:
    """A view with the rows and columns that the expression sees."""
    role = use["role"]
    if role in ("matrix", "right") and operand.dim() >= 2:
        return operand.mT if use["transposed"] else operand
    vector = operand.flatten(max(operand.dim() - 2, 0))
    return vector.unsqueeze(-1 if role in ("right", "column") else -2)
