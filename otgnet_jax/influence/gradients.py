"""One example's gradient as its layers' factors: of the loss, or along a root of its curvature."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from otgnet_jax.influence import program, trees
from otgnet_jax.influence.blocks import Block, Gradient, block_gradient
from otgnet_jax.influence.compiling import from_shapes
from otgnet_jax.influence.decomposition import decompose
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.parameters import Vector
from otgnet_jax.influence.splitting import split_loss
from otgnet_jax.influence.terms import Outer, Term, values_of

FEW_OUTPUTS = 32  # up to here, the criterion's Hessian is formed


class Draw(NamedTuple):
    """Which vector with the criterion's Hessian as its covariance to send back."""

    column: Array  # of the Hessian's root, where all columns are taken in turn
    key: Array | None  # for a random mix of the columns


@jax.jit
def pulled_back(model: Objective, row: PyTree, draw: Draw | None) -> Vector:
    """The row's gradient or, with a `draw`, Jᵀ s: its squares sum to the Gauss-Newton matrix."""
    batch = trees.take(row, None)
    if draw is None:
        return jax.grad(lambda free: model.losses(free, batch)[0])(model.free)
    parts = split_loss(model, batch)
    outputs, pull = jax.vjp(parts.outputs, model.free)
    if parts.empirical:
        return pull(jnp.ones_like(outputs))[0]
    slope = jax.grad(lambda outputs: parts.criterion(outputs, model.free)[0])
    bend = jax.vjp(slope, outputs)[1]
    few = sum(x.size for x in jax.tree.leaves(outputs)) <= FEW_OUTPUTS
    return pull((_from_root if few else _from_pattern)(lambda x: bend(x)[0], outputs, draw))[0]


def _from_root(bend: Callable, outputs: PyTree, draw: Draw) -> PyTree:
    flat, unravel = ravel_pytree(outputs)
    units = jnp.eye(flat.size, dtype=flat.dtype)
    hessian = jax.vmap(lambda unit: ravel_pytree(bend(unravel(unit)))[0])(units)
    values, vectors = jnp.linalg.eigh(hessian.astype(jnp.promote_types(flat.dtype, jnp.float32)))
    root = vectors * jnp.sqrt(jnp.maximum(values, 0))
    if draw.key is None:
        return unravel(root[:, draw.column].astype(flat.dtype))
    # The symmetric root, since the eigenvectors' signs change with rounding.
    signs = jax.random.rademacher(draw.key, flat.shape, root.dtype)
    return unravel((root @ (signs @ vectors)).astype(flat.dtype))


def _from_pattern(bend: Callable, outputs: PyTree, draw: Draw) -> PyTree:
    """One product shows, row by row, whether the criterion is a softmax's, and with what weight.

    Any other is taken as diagonal, which is exact for a criterion that sums over the outputs.
    """
    assert draw.key is not None
    leaves, structure = jax.tree.flatten(outputs)

    def noise(key: Array, like: Array) -> tuple[Array, ...]:
        # Signs for rows times signs for columns are uncorrelated too, and far fewer to draw.
        rows, columns = math.prod(like.shape[:-1]), math.prod(like.shape[-1:])
        numbers = jax.random.uniform(key, (2 * rows + 2 * columns,), like.dtype, -1, 1)
        signs = jnp.where(numbers < 0, -1, 1).astype(like.dtype)
        probes, half = numbers + signs, rows + columns
        return tuple(
            jnp.outer(x[:rows], x[rows:]).reshape(like.shape) for x in (probes[:half], signs[half:])
        )

    def sample(logits: Array, probe: Array, product: Array, signs: Array) -> Array:
        total = functools.partial(jnp.sum, axis=-1, keepdims=True)
        shares = jax.nn.softmax(logits)
        pattern = shares * (probe - total(shares * probe))
        weight = total(product * pattern) / total(pattern**2)
        rounding = max(1e-6, 64 * float(jnp.finfo(logits.dtype).eps) ** 2)
        is_softmax = total((product - weight * pattern) ** 2) < rounding * total(product**2)
        spread = jnp.sqrt(shares) * signs
        return jnp.where(
            is_softmax,
            jnp.sqrt(jnp.maximum(weight, 0)) * (spread - shares * total(spread)),
            jnp.sqrt(jnp.maximum(product / probe, 0)) * signs,
        )

    probes, signs = zip(*map(noise, jax.random.split(draw.key, len(leaves)), leaves), strict=True)
    products = jax.tree.leaves(bend(jax.tree.unflatten(structure, probes)))
    return jax.tree.unflatten(structure, map(sample, leaves, probes, products, signs))


class Recording:
    """`pulled_back` for rows like those of `data`, read once and then run for any row."""

    def __init__(self, model: Objective, data: PyTree, draw: Draw | None = None) -> None:
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), data)
        self.model = model
        self.inputs, gradients = program.record(pulled_back, model, row, draw)
        self.terms: list[list[Term]] = decompose(gradients)

    def run(self, wanted: PyTree, row: PyTree, draw: Draw | None = None) -> PyTree:
        return program.evaluate(wanted, self.inputs, (self.model, row, draw))

    def by_block(self, blocks: tuple[Block, ...]) -> Callable[..., list[Gradient]]:
        """A function from a row and a draw to each block's gradient."""
        plans = [block_gradient(block, self.terms, self.model.free) for block in blocks]

        def gradients(row: PyTree, draw: Draw | None = None) -> list[Gradient]:
            arrays = self.run([values for values, _ in plans], row, draw)
            return [make(*found) for (_, make), found in zip(plans, arrays, strict=True)]

        return gradients


def row_bytes(model: Objective, data: PyTree) -> int:
    """About the memory that one row's gradient needs, in the form of its layers' factors."""
    return _row_bytes(model, trees.shapes(data, rows=1))


@from_shapes
def _row_bytes(model: Objective, batch: PyTree) -> int:
    recording = Recording(model, batch)
    terms = [term for own in recording.terms for term in own]
    wanted = jax.tree.leaves(list(map(values_of, terms)))
    own = program.depending_on(jax.tree.leaves(recording.inputs[1]), program.needed(wanted))
    # Few of the other results are ever stored: the compiler fuses them.
    kept = {"dot_general", "conv_general_dilated", "scan", "input"}
    stored = sum(math.prod(x.shape) for x in own if x.made_by in kept or x in wanted)
    formed = (math.prod(x.shape) for x in terms if isinstance(x, Outer) and not x.is_thin)
    return 8 * stored + 4 * max(formed, default=0)
