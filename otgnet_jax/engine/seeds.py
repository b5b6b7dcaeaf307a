"""Several seeds as one computation: mapped with `vmap`, and split between the devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "seeds"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PerSeed:
    """An array with a leading axis of seeds. Any other array is shared by all of them."""

    values: Any  # the last seed is repeated until every device has as many
    count: int = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})


def default_device() -> Any:
    chosen = jax.default_device.value  # a device, a platform's name or None
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def gain_from_stacks() -> bool:
    """One CPU is faster with the seeds in turn, and then none waits for another to stop."""
    return default_device().platform != "cpu" or jax.local_device_count("cpu") > 1


def stack(trees: Sequence[Any]) -> Any:
    """One pytree from one per seed. A single seed's stays as it is."""
    if len(trees) == 1:
        return trees[0]
    devices = jax.local_devices(backend=default_device().platform)
    each = -(-len(trees) // len(devices))
    mesh = Mesh(devices[: -(-len(trees) // each)], AXIS)
    padded = [*trees, *[trees[-1]] * (each * mesh.size - len(trees))]
    return jax.tree.map(lambda *parts: PerSeed(jnp.stack(parts), len(trees), mesh), *padded)


def is_stack(tree: Any) -> bool:
    return _first_stacked(tree) is not None


def unstack(tree: Any) -> list[Any]:
    """One pytree of NumPy arrays per seed."""
    tree = jax.device_get(tree)
    if (first := _first_stacked(tree)) is None:
        return [tree]
    return [_map(tree, lambda values, i=index: values[i]) for index in range(first.count)]


def to_devices(tree: Any) -> Any:
    """Gives each device its seeds' part, and a copy of what they share."""
    if (first := _first_stacked(tree)) is None:
        return jax.device_put(tree, default_device())  # committed, as a stored trace's results are
    return jax.device_put(tree, jax.tree.map(lambda s: NamedSharding(first.mesh, s), _specs(tree)))


def call(function: Callable, *arguments: Any) -> Any:
    """Calls a function written for one seed. If an argument is stacked, so is every result."""
    if (first := _first_stacked(arguments)) is None:
        return function(*arguments)
    mapped = jax.shard_map(
        jax.vmap(function, _map(arguments, lambda _: 0, lambda _: None)),
        mesh=first.mesh,
        in_specs=_specs(arguments),
        out_specs=PartitionSpec(AXIS),
        check_vma=False,  # seeds exchange nothing
    )
    results = mapped(*_map(arguments, lambda values: values))
    return jax.tree.map(lambda values: PerSeed(values, first.count, first.mesh), results)


def _specs(tree: Any) -> Any:
    return _map(tree, lambda _: PartitionSpec(AXIS), lambda _: PartitionSpec())


def _map(tree: Any, stacked: Callable, shared: Callable = lambda leaf: leaf) -> Any:
    def apply(leaf: Any) -> Any:
        return stacked(leaf.values) if _is_stacked(leaf) else shared(leaf)

    return jax.tree.map(apply, tree, is_leaf=_is_stacked)


def _first_stacked(tree: Any) -> PerSeed | None:
    return next(filter(_is_stacked, jax.tree.leaves(tree, is_leaf=_is_stacked)), None)


def _is_stacked(leaf: Any) -> bool:
    return isinstance(leaf, PerSeed)
