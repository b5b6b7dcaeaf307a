"""Examples held on the devices, and compiled loops over them in batches of bounded size."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PyTree
from optax import tree

from otgnet_jax.influence import trees
from otgnet_jax.influence.objective import Objective

_ACTIVATION_BYTES = 2**27
_MAX_BATCH_SIZE = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chunk:
    """Rows of arrays. With a `sharding`, code under `on_devices` sees one device's rows."""

    data: PyTree
    weights: Float[Array, " rows"] | None
    batch_size: int | None = dataclasses.field(metadata={"static": True})
    sharding: NamedSharding | None = dataclasses.field(metadata={"static": True})

    @property
    def rows(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    @property
    def axis(self) -> Any:
        return self.sharding.spec[0] if self.sharding else None

    def row_weights(self) -> Float[Array, " rows"]:
        return jnp.ones(self.rows) if self.weights is None else self.weights

    def summed_over_devices(self, value: PyTree) -> PyTree:
        return jax.lax.psum(value, self.axis) if self.sharding else value

    def total_weight(self) -> Array:
        return self.summed_over_devices(self.row_weights().sum())

    def batch(self, start: Any, size: int) -> tuple[PyTree, Float[Array, " size"]]:
        """Some rows and their weights. Padding, which may hold NaN, is replaced by a real row."""
        data, weights = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), (self.data, self.row_weights())
        )
        if self.weights is not None:
            real = trees.take(self.data, jnp.argmax(self.weights))
            data = jax.vmap(lambda weight, row: tree.where(weight > 0, row, real))(weights, data)
        return data, weights

    def draw(self, key: Array, size: int) -> PyTree:
        """Rows drawn with replacement, in proportion to their weights."""
        return trees.take(self.data, jax.random.choice(key, self.rows, (size,), p=self.weights))


def on_devices(*static_names: str) -> Callable[[Callable], Callable]:
    """Compile `function(chunk, *arrays, **static)`, to run on each device's share of the rows.

    The function must return the same value on every device.
    """

    def decorate(function: Callable) -> Callable:
        @functools.wraps(function)
        def run(chunk: Chunk, *arrays: PyTree, **constants: Any) -> PyTree:
            local = functools.partial(function, **constants)
            if chunk.sharding:
                local = jax.shard_map(
                    local,
                    mesh=chunk.sharding.mesh,
                    in_specs=(chunk.sharding.spec, *[PartitionSpec()] * len(arrays)),
                    out_specs=PartitionSpec(),
                    axis_names=set(jax.tree.leaves(chunk.axis)),  # others may shard parameters
                    check_vma=False,  # so that gradients stay local until they are summed
                )
            return local(chunk, *arrays)

        return jax.jit(run, static_argnames=static_names)

    return decorate


def batching(chunk: Chunk, model: Objective, copies: int = 1) -> tuple[int, int]:
    """The number and size of batches. `copies` vectors go through the model at once."""
    limit = chunk.batch_size
    if limit is None:
        per_row = max(_activation_bytes(chunk, model, 2) - _activation_bytes(chunk, model, 1), 1)
        limit = min(max(_ACTIVATION_BYTES // (per_row * copies), 1), _MAX_BATCH_SIZE)
    count = -(-chunk.rows // limit)
    return count, -(-chunk.rows // count)


def _activation_bytes(chunk: Chunk, model: Objective, rows: int) -> int:
    def saved_for_backward(chunk: Chunk, model: Objective) -> PyTree:
        batch = trees.take(chunk.data, jnp.zeros(rows, int))
        return jax.vjp(lambda free: model.losses(free, batch), model.free)[1]

    saved = jax.tree.leaves(jax.eval_shape(saved_for_backward, chunk, model))
    return sum(x.size * x.dtype.itemsize for x in saved)


def sum_batches(
    chunk: Chunk, plan: tuple[int, int], term: Callable[[PyTree, Array], PyTree], like: PyTree
) -> PyTree:
    """Σ term(batch, weights) over all batches and devices, with every row counted once."""
    count, size = plan

    def add(index: Array, total: PyTree) -> PyTree:
        start = jnp.minimum(index * size, chunk.rows - size)  # the last batch overlaps
        batch, weights = chunk.batch(start, size)
        fresh = start + jnp.arange(size) >= index * size
        return tree.add(total, term(batch, weights * fresh))

    return chunk.summed_over_devices(jax.lax.fori_loop(0, count, add, tree.zeros_like(like)))


def map_batches(chunk: Chunk, plan: tuple[int, int], function: Callable[[PyTree], Array]) -> Array:
    """function(batch) for all rows of all devices, along the first axis. Padding gives 0."""
    count, size = plan

    def one(start: Any) -> Array:
        batch, weights = chunk.batch(start, size)
        return jax.vmap(jnp.multiply)(jnp.sign(weights), function(batch))

    if count == 1:
        values = one(0)
    else:
        parts = jax.lax.map(one, jnp.minimum(jnp.arange(count) * size, chunk.rows - size))
        whole = parts[:-1].reshape(-1, *parts.shape[2:])
        values = jnp.concatenate([whole, parts[-1, count * size - chunk.rows :]])
    return jax.lax.all_gather(values, chunk.axis, tiled=True) if chunk.sharding else values
