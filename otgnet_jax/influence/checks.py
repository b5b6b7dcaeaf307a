"""Refuse a loss that is random or couples its examples: its scores would be silently wrong."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool
from optax import tree

from otgnet_jax.influence import program, trees
from otgnet_jax.influence.chunks import Chunk, on_devices
from otgnet_jax.influence.objective import Objective

_PROBE_ROWS = 8

_RANDOM = (
    "The loss is random: it changes between calls or with an example's place in the batch. Turn "
    "dropout and noise off (linen: deterministic=True; NNX: model.eval()), and put any BatchNorm "
    "in evaluation mode too."
)
_COUPLED = (
    "The loss couples examples: one example's loss depends on the rest of its batch. Use "
    "BatchNorm's running statistics (linen: use_running_average=True; NNX: model.eval()), and do "
    "not average, normalise or compare across the batch."
)


def checked(chunk: Chunk, model: Objective) -> Chunk:
    """Raise if the loss is unfit. Under `jit`, where that cannot be done, results become NaN."""
    faults = _probe(chunk, model)
    if trees.is_traced(faults):
        weights = jnp.where(faults.any(), jnp.nan, chunk.row_weights())
        return dataclasses.replace(chunk, weights=weights)
    found = [
        text for text, fault in zip((_RANDOM, _COUPLED), np.asarray(faults), strict=True) if fault
    ]
    if found:
        raise ValueError(" ".join([*found, "check=False skips this test."]))
    return chunk


@on_devices(runs="briefly")
def _probe(chunk: Chunk, model: Objective) -> Bool[Array, "2"]:
    """Whether the loss is random, and whether it is coupled, on rows spread over the data."""
    real_so_far = jnp.cumsum(chunk.row_weights() > 0)
    ranks = (jnp.linspace(0, 1, _PROBE_ROWS) * (real_so_far[-1] - 1)).astype(int)
    rows = jnp.searchsorted(real_so_far, ranks + 1, method="compare_all")
    # At a perfect fit every loss is about zero, with or without dropout. Halfway there it is not.
    params = tree.scale(0.5, model.free)

    def losses(rows: Array) -> Array:
        return model.losses(params, trees.take(chunk.data, rows))

    places, result = program.record(losses, rows)
    together = program.evaluate(result, places, rows)
    moved = losses(rows[::-1])[::-1]
    in_pairs = jax.vmap(losses)(jnp.stack([rows, rows], axis=1))[:, 0]
    allowed = jnp.sqrt(jnp.finfo(together.dtype).eps) * jnp.abs(together).max()
    random = (jnp.abs(moved - together) > allowed).any()
    # Batches of another shape round differently, which shows where a model computes in 16 bits.
    types = {x.dtype for step in program.needed([result]) for x in step.outputs}
    eps = max((jnp.finfo(x).eps for x in types if jnp.issubdtype(x, jnp.floating)), default=0)
    allowed = jnp.maximum(allowed, 2 * float(eps) * jnp.abs(together).max())
    # A coupled loss may be undefined on copies of one row, as a standardised input is.
    differs = ~(jnp.abs(in_pairs - together) <= allowed).all() & jnp.isfinite(together).all()
    return chunk.summed_over_devices(jnp.stack([random, differs & ~random]).astype(int)) > 0
