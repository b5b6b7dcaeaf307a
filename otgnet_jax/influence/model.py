"""A per-example loss together with the parameters it is differentiated in."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

Loss = Callable[..., Array]
Select = Any  # a test on a parameter's path, a pytree of booleans, or None
_LIST_HINT = "The loss was given a list. If that is a list of batches, pass Batches(list)."


@dataclasses.dataclass(frozen=True)
class ModelLoss:
    """A loss in two parts, as Gauss-Newton curvature needs it.

    `outputs(params, batch)` runs the network, and `criterion(outputs, batch)`, convex in the
    outputs, gives one loss per example. With `context=`, `outputs` takes it as a third argument.
    """

    outputs: Callable[..., PyTree]
    criterion: Callable[[PyTree, PyTree], Array]

    def __call__(self, params: PyTree, batch: PyTree, *context: PyTree) -> Array:
        return self.criterion(self.outputs(params, batch, *context), batch)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """`free` and `frozen` have the parameters' structure, each with None where the other counts."""

    free: PyTree
    frozen: PyTree
    context: PyTree
    loss: Loss = dataclasses.field(metadata={"static": True})

    def call(self, function: Callable[..., PyTree], free: PyTree, batch: PyTree) -> PyTree:
        params = _map_slots(lambda a, b: b if a is None else a, free, self.frozen)
        try:
            # The default on GPU and TPU keeps about three digits, too few for curvature.
            with jax.default_matmul_precision("highest"):
                return function(params, batch, *(() if self.context is None else (self.context,)))
        except Exception as error:
            if isinstance(batch, list):  # a valid pytree too, so it cannot be refused earlier
                error.add_note(_LIST_HINT)
            raise

    def losses(self, free: PyTree, batch: PyTree) -> Float[Array, " batch"]:
        losses, rows = self.call(self.loss, free, batch), len(jax.tree.leaves(batch)[0])
        if getattr(losses, "shape", None) != (rows,):
            raise ValueError(
                f"loss must return one value per example, shape ({rows},), but returned "
                f"{getattr(losses, 'shape', type(losses))}. Leave out the mean over the batch."
                + (f" {_LIST_HINT}" if isinstance(batch, list) else "")
            )
        return losses

    def tangent(self, vector: PyTree, name: str) -> PyTree:
        """The part of a parameter-shaped `vector` that belongs to the free parameters."""

        def part(param: Any, leaf: Any) -> Array | None:
            if param is None:
                return None
            if leaf is None or jnp.shape(leaf) != param.shape:
                found = None if leaf is None else jnp.shape(leaf)
                raise ValueError(f"found shape {found} for a parameter of shape {param.shape}")
            return _as_array(leaf, param.dtype)

        try:
            return _map_slots(part, self.free, vector)
        except ValueError as error:
            raise ValueError(f"{name} must have the structure of params: {error}") from None


def make_model(loss: Loss, params: PyTree, context: PyTree, select: Select) -> Objective:
    """Split the parameters. The free ones get one type, float32 or wider."""
    chosen = _chosen(params, select)

    def free(leaf: Any, wanted: bool) -> Array | None:
        dtype = jax.typeof(leaf).dtype
        if not wanted or not jnp.issubdtype(dtype, jnp.floating):
            return None
        return _as_array(leaf, jnp.promote_types(dtype, jnp.float32))

    free_params = jax.tree.map(free, params, chosen)
    if not jax.tree.leaves(free_params):
        raise ValueError("No floating-point parameter is selected. Check params and select.")
    dtype = jnp.result_type(*jax.tree.leaves(free_params))
    free_params = jax.tree.map(lambda leaf: _as_array(leaf, dtype), free_params)
    frozen = _map_slots(lambda taken, leaf: leaf if taken is None else None, free_params, params)
    return Objective(free_params, frozen, context, loss)


def _chosen(params: PyTree, select: Select) -> PyTree:
    """One flag per leaf. By default, all but Flax's running statistics, which are not fitted."""

    def is_statistic(node: Any) -> bool:
        return type(node).__name__ == "BatchStat"

    def name(path: tuple) -> str:
        return jax.tree_util.keystr(path, simple=True, separator="/")

    if select is None:
        select = jax.tree.map_with_path(
            lambda path, node: not is_statistic(node) and "batch_stats" not in name(path),
            params,
            is_leaf=is_statistic,
        )
    elif callable(select):
        return jax.tree.map_with_path(lambda path, _: bool(select(name(path))), params)
    return jax.tree.broadcast(select, params)


def _as_array(leaf: Any, dtype: Any) -> Array:
    ready = isinstance(leaf, jax.Array) and leaf.dtype == dtype and not leaf.weak_type
    return leaf if ready else jnp.asarray(leaf, dtype)


def _map_slots(function: Callable[..., Any], *trees: PyTree) -> PyTree:
    return jax.tree.map(function, *trees, is_leaf=lambda node: node is None)
