"""Most examples that a classifier fits well add almost no curvature. A few can stand for them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from otgnet_jax.influence import trees
from otgnet_jax.influence.chunks import Chunk, activation_bytes, map_batches, on_devices
from otgnet_jax.influence.examples import Examples
from otgnet_jax.influence.gradients import FEW_OUTPUTS
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.splitting import split_loss

_FLAT_SHARE = 0.03  # of the criterion's curvature
_ONE_IN = 16


def thinned(examples: Examples, model: Objective) -> Examples:
    """The examples with one in 16 of the flattest, weighted up, or all if that saves little."""
    whole = examples.whole
    assert whole
    weights = np.ones(whole.rows) if whole.weights is None else np.array(whole.weights)
    batches = examples.batches("curvatures", model, lambda data: activation_bytes(model, data))
    bends = np.concatenate([np.asarray(_bends(x, model))[: len(ids)] for x, ids in batches])
    order = np.flatnonzero(weights)
    order = order[np.argsort((weights * bends)[order])]
    running = np.cumsum((weights * bends)[order])
    flat = order[running < _FLAT_SHARE * running[-1]]
    if len(flat) < max(len(order) / 4, _ONE_IN):
        return examples
    kept = flat[_ONE_IN // 2 :: _ONE_IN]
    weights[kept] *= weights[flat].sum() / weights[kept].sum()
    rows = np.sort(np.r_[kept, order[len(flat) :]])
    data = trees.take(jax.device_get(whole.data), rows)
    return Examples(
        examples.name, data, weights[rows], examples.batch_size, examples.shows_progress
    )


@on_devices(runs="briefly")
def _bends(chunk: Chunk, model: Objective) -> Array:
    """The trace of each row's criterion's Hessian, or 1 where it has too many outputs to tell."""

    def of_row(row: PyTree) -> Array:
        parts = split_loss(model, trees.take(row, None))
        flat, unravel = ravel_pytree(parts.outputs(model.free))
        if flat.size > FEW_OUTPUTS:
            return jnp.ones(())
        slope = jax.grad(lambda flat: parts.criterion(unravel(flat), model.free)[0])
        return jnp.abs(jnp.diag(jax.jacrev(slope)(flat))).sum()

    return map_batches(chunk, chunk.plan, jax.vmap(of_row))
