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
from otgnet_jax.influence.compiling import compiled, from_shapes
from otgnet_jax.influence.objective import Objective

_ACTIVATION_BYTES = 2**27
_MAX_BATCH_SIZE = 8192


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chunk:
    """Rows of arrays. With a `sharding`, code under `on_devices` sees one device's rows."""

    data: PyTree
    weights: Float[Array, " rows"] | None
    batch_size: int | None = dataclasses.field(metadata={"static": True})
    sharding: NamedSharding | None = dataclasses.field(metadata={"static": True})
    all_real: bool = dataclasses.field(default=False, metadata={"static": True})  # even padding

    @property
    def rows(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    @property
    def axis(self) -> Any:
        return self.sharding.spec[0] if self.sharding else None

    @property
    def plan(self) -> tuple[int, int]:
        """The number and size of batches, once `batch_size` is settled."""
        return trees.balanced(self.rows, self.batch_size or self.rows)

    def with_data(self, data: PyTree) -> "Chunk":
        return dataclasses.replace(self, data=data)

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
        if self.weights is not None and not self.all_real:
            real = trees.take(self.data, jnp.argmax(self.weights))
            data = jax.vmap(lambda weight, row: tree.where(weight > 0, row, real))(weights, data)
        return data, weights

    def draw(self, key: Array, size: int) -> PyTree:
        """Rows drawn with replacement, in proportion to their weights."""
        return trees.take(self.data, jax.random.choice(key, self.rows, (size,), p=self.weights))


def on_devices(*static_names: str, **options: Any) -> Callable[[Callable], Callable]:
    """Compile `function(chunk, *arrays, **static)`, to run on each device's share of the rows.

    The function must return the same value on every device. `options` go to `compiled`.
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

        return compiled(static_argnames=static_names, **options)(run)

    return decorate


def batch_limit(model: Objective, row_bytes: int) -> int:
    """The most rows in a batch. A large model gets more memory, to be worth reading its weights."""
    weights = sum(x.size * x.dtype.itemsize for x in (*model.free, *model.frozen))
    room = max(_ACTIVATION_BYTES, 4 * weights)
    return min(max(room // max(row_bytes, 1), 1), _MAX_BATCH_SIZE)


def batching(chunk: Chunk, model: Objective, copies: int = 1) -> tuple[int, int]:
    """The number and size of batches. `copies` vectors go through the model at once."""
    limit = chunk.batch_size or batch_limit(model, copies * activation_bytes(model, chunk.data))
    return trees.balanced(chunk.rows, limit)


def activation_bytes(model: Objective, data: PyTree) -> int:
    """What one more row adds to the arrays that are kept for the backward pass."""
    one, two = (_kept_bytes(model, trees.shapes(data, rows)) for rows in (1, 2))
    return two - one


@from_shapes
def _kept_bytes(model: Objective, batch: PyTree) -> int:
    pull = jax.vjp(lambda free: model.losses(free, batch), model.free)[1]
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(pull) if hasattr(x, "dtype"))


def sum_batches(
    chunk: Chunk, plan: tuple[int, int], term: Callable[[PyTree, Array], PyTree], total: PyTree
) -> PyTree:
    """`total` + Σ term(batch, weights) over all batches and devices. Each row counts once."""
    count, size = plan

    def add(index: Any, total: PyTree) -> PyTree:
        start = jnp.minimum(index * size, chunk.rows - size)  # the last batch overlaps
        batch, weights = chunk.batch(start, size)
        fresh = start + jnp.arange(size) >= index * size
        return tree.add(total, term(batch, weights * fresh))

    def added_to(start: PyTree) -> PyTree:
        return add(0, start) if count == 1 else jax.lax.fori_loop(0, count, add, start)

    if not chunk.sharding:
        return added_to(total)
    return tree.add(total, chunk.summed_over_devices(added_to(tree.zeros_like(total))))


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
