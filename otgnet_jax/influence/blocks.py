"""The parameters as matrices, one for each layer, and one example's gradient in that form."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from otgnet_jax.influence.parameters import Vector
from otgnet_jax.influence.terms import Outer, Term, Whole, values_of
from otgnet_jax.influence.views import Shape, View, same_order, unviewed, viewed

MAX_WIDTH = 8192  # a wider side, such as a vocabulary, keeps its own axes as its basis

Matrix = Float[Array, "stack rows columns"]
Bases = tuple[Array | None, Array | None]  # eigenvectors of each side; None for the identity


@dataclasses.dataclass(frozen=True)
class Block:
    """One parameter as a stack of matrices, with its layer's bias as a last row.

    A parameter that belongs to no layer is one row with neither side rotated: a diagonal.
    """

    weight: int
    bias: int | None
    weight_shape: Shape
    view: View
    rotated: tuple[bool, bool]

    @property
    def shape(self) -> Shape:
        stack, rows, columns = self.weight_shape
        return stack, rows + (self.bias is not None), columns

    def joined(self, weight: Array, bias: Any) -> Matrix:
        matrix = viewed(weight, self.view, self.weight_shape)
        if self.bias is None:
            return matrix
        return jnp.concatenate([matrix, bias.reshape(len(matrix), 1, -1)], axis=1)

    def matrix(self, vector: Vector) -> Matrix:
        return self.joined(vector[self.weight], None if self.bias is None else vector[self.bias])

    def parts(self, matrix: Matrix, like: Vector) -> dict[int, Array]:
        weight = unviewed(matrix[:, : self.weight_shape[1]], self.view, like[self.weight].shape)
        bias = (
            {} if self.bias is None else {self.bias: matrix[:, -1].reshape(like[self.bias].shape)}
        )
        return {self.weight: weight} | bias


class Gradient(NamedTuple):
    """Σ over positions of left ⊗ right, plus `rest`. Either part may be None.

    A `left` of whole numbers names rows, each at most once, in place of one-hot vectors.
    """

    left: Any  # [stack, positions, rows], or [1, positions]
    right: Any  # [stack, positions, columns]
    rest: Any = None  # [stack, rows, columns]

    @property
    def is_lookup(self) -> bool:
        return self.left.ndim < self.right.ndim

    @property
    def is_thin(self) -> bool:
        """Whether no two positions reach one entry, so that the matrix need never be formed."""
        return self.left is not None and (self.is_lookup or self.right.shape[-2] == 1)

    def in_bases(self, bases: Bases) -> "Gradient":
        left, right = (
            side if side is None or basis is None else side @ basis
            for side, basis in zip(self[:2], bases, strict=True)
        )
        return Gradient(left, right, None if self.rest is None else rotate(self.rest, bases))

    def squared(self) -> "Gradient":
        """The entries' squares, for a thin gradient without a rest."""
        return Gradient(self.left if self.is_lookup else self.left**2, self.right**2, None)

    def formed(self, shape: Shape) -> Matrix:
        if self.left is None:
            return self.rest
        if self.is_lookup:
            rows = jnp.zeros(shape, self.right.dtype)
            product = rows.at[0, self.left[0]].add(self.right[0], mode="drop")
        else:
            product = jnp.einsum("spr,spc->src", self.left, self.right)
        return product if self.rest is None else product + self.rest

    def thin_dot(self, matrix: Matrix) -> Array:
        """The inner product with `matrix`, leaving the rest out."""
        if self.is_lookup:
            return (matrix[0].at[self.left[0]].get(mode="fill", fill_value=0) * self.right[0]).sum()
        if matrix.shape[1] < matrix.shape[2]:  # the wider side goes first
            return (jnp.einsum("spc,src->spr", self.right, matrix) * self.left).sum()
        return (jnp.einsum("spr,src->spc", self.left, matrix) * self.right).sum()

    def weighted_square(self, weights: Matrix) -> Array:
        if not self.is_thin:
            return (self.formed(weights.shape) ** 2 * weights).sum()
        total = self.squared().thin_dot(weights)
        if self.rest is None:
            return total
        return total + 2 * self.thin_dot(weights * self.rest) + (self.rest**2 * weights).sum()


def rotate(matrix: Matrix, bases: Bases, back: bool = False) -> Matrix:
    left, right = bases
    if left is not None:
        matrix = (left if back else left.mT) @ matrix
    return matrix if right is None else matrix @ (right.mT if back else right)


def find_blocks(terms: list[list[Term]], like: Vector) -> tuple[Block, ...]:
    """A block for each weight that has a product among its terms, then one for each of the rest."""
    blocks, spare = [], {i for i, own in enumerate(terms) if not _products(own)}
    for index, own in enumerate(terms):
        if not _products(own):
            continue
        first = max(_products(own), key=lambda term: term.lookup)
        form, bias = _with_bias(first, own, {i: terms[i] for i in sorted(spare)}, like)
        spare.discard(bias)
        _, rows, columns = form.shape
        rotated = not form.lookup and rows <= MAX_WIDTH, columns <= MAX_WIDTH
        blocks.append(Block(index, bias, form.shape, form.view, rotated))
    return (
        *blocks,
        *(Block(i, None, (1, 1, like[i].size), (), (False, False)) for i in sorted(spare)),
    )


def _products(terms: list[Term]) -> list[Outer]:
    return [term for term in terms if isinstance(term, Outer)]


def _with_bias(first: Outer, own: list[Term], spare: dict, like: Vector) -> tuple[Outer, Any]:
    """The first product, turned so that the layer's bias lies along its right side."""
    for form in (first, first.swapped()):
        aligned = (_aligned(term, form.view, form.shape) for term in _products(own))
        sums = {term.sums[1] for term in aligned if term} - {None}
        for index, terms in spare.items():
            fits = like[index].size == form.shape[0] * form.shape[2]
            if fits and any(term.origin in sums and not term.view for term in terms):
                return form, index
    return first, None


def _aligned(term: Outer, view: View, shape: Shape) -> Outer | None:
    """The product as it is or swapped, whichever has its entries where `view` puts them."""
    for form in (term, term.swapped()):
        if form.shape == shape and same_order(form.view, view, math.prod(shape)):
            return form
    return None


def block_gradient(block: Block, terms: list[list[Term]], like: Vector) -> tuple[list, Any]:
    """The values that the block's gradient needs, and the function that makes it from them."""
    dtype, stack = like[0].dtype, block.shape[0]
    products: list[Any] = []
    rests: dict[Any, list[Term]] = {block.weight: [], block.bias: []}
    for term in terms[block.weight]:
        form = isinstance(term, Outer) and _aligned(term, block.view, block.weight_shape)
        (products if form else rests[block.weight]).append(form or term)
    # A bias is a weight whose input is 1, in each product whose right side it sums.
    has_bias = [False] * len(products)
    for term in () if block.bias is None else terms[block.bias]:
        origin = term.origin if isinstance(term, Whole) and not term.view else None
        hosts = [i for i, x in enumerate(products) if x.sums[1] == origin and not has_bias[i]]
        if origin and hosts:
            has_bias[hosts[0]] = True
        else:
            rests[block.bias].append(term)
    by_rows = all(x.lookup for x in products) and block.bias is None and not block.rotated[0]

    def left_side(term: Outer, left: Array, one: bool) -> Array:
        if by_rows:
            return left
        if term.lookup:
            left = left[..., None] == jnp.arange(term.shape[1])
        left = left.astype(dtype)
        if block.bias is None:
            return left
        return jnp.concatenate([left, jnp.full((stack, left.shape[1], 1), one, dtype)], axis=2)

    def whole(index: Any, arrays: Sequence) -> Any:
        if index is None:
            return None
        total = jnp.zeros_like(like[index])
        for term, array in zip(rests[index], arrays, strict=True):
            if isinstance(term, Outer):
                array = Gradient(*array).formed(term.shape)
            total += unviewed(array, term.view, total.shape).astype(dtype)
        return total

    def make(sides: Sequence, weight_rest: Sequence, bias_rest: Sequence) -> Gradient:
        rest = None
        if weight_rest or bias_rest or not sides:
            rest = block.joined(whole(block.weight, weight_rest), whole(block.bias, bias_rest))
        if not sides:
            return Gradient(None, None, rest)
        lefts, rights = zip(*sides, strict=True)
        left = jnp.concatenate(list(map(left_side, products, lefts, has_bias)), axis=1)
        right = jnp.concatenate(rights, axis=1).astype(dtype)
        return Gradient(left, _merged(left[0], right) if by_rows else right, rest)

    groups = products, rests[block.weight], rests[block.bias]
    return [[values_of(term) for term in group] for group in groups], make


def _merged(rows: Array, right: Array) -> Array:
    """Moves all that is added to one row to that row's first position."""
    first = (rows[:, None] == rows).argmax(axis=1)
    return jnp.zeros_like(right).at[:, first].add(right)
