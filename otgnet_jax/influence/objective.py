"""A per-example loss together with the parameters it is differentiated in."""

import contextlib
import dataclasses
from collections.abc import Callable

import jax
from jaxtyping import Array, Float, PyTree

from otgnet_jax.influence.arrays import as_arrays
from otgnet_jax.influence.parameters import Select, Slots, Vector, take_apart

Loss = Callable[..., Array]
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
    """The loss as a function of the free parameters. It is a pytree, so `jit` takes it."""

    free: Vector
    frozen: list[Array]
    context: PyTree
    loss: Loss = dataclasses.field(metadata={"static": True})
    slots: Slots = dataclasses.field(metadata={"static": True})

    def call(self, function: Callable[..., PyTree], free: Vector, batch: PyTree) -> PyTree:
        params = self.slots.params(free, self.frozen)
        try:
            # The default on GPU and TPU keeps about three digits, too few for curvature.
            with jax.default_matmul_precision("highest"):
                return function(params, batch, *(() if self.context is None else (self.context,)))
        except Exception as error:
            if isinstance(error, TypeError) and self.slots.dtypes != tuple(x.dtype for x in free):
                # A scan or a convolution may insist on the 16 bits that the parameters came in.
                narrow = [x.astype(dtype) for x, dtype in zip(free, self.slots.dtypes, strict=True)]
                return self.call(function, narrow, batch)
            if isinstance(batch, list):  # a valid pytree too, so it cannot be refused earlier
                error.add_note(_LIST_HINT)
            raise

    def losses(self, free: Vector, batch: PyTree) -> Float[Array, " batch"]:
        rows = len(jax.tree.leaves(batch)[0])
        if rows == 1:
            with contextlib.suppress(TypeError, ValueError, IndexError, AssertionError):
                return self._losses(free, batch, 1)
            # A bare squeeze() takes the axis away from a batch of one.
            return self._losses(free, jax.tree.map(lambda x: x.repeat(2, axis=0), batch), 2)[:1]
        return self._losses(free, batch, rows)

    def _losses(self, free: Vector, batch: PyTree, rows: int) -> Float[Array, " batch"]:
        losses = self.call(self.loss, free, batch)
        if getattr(losses, "shape", None) != (rows,):
            raise ValueError(
                f"loss must return one value per example, shape ({rows},), but returned "
                f"{getattr(losses, 'shape', type(losses))}. Leave out the mean over the batch."
                + (f" {_LIST_HINT}" if isinstance(batch, list) else "")
            )
        return losses


def make_objective(loss: Loss, params: PyTree, context: PyTree, select: Select) -> Objective:
    free, frozen, slots = take_apart(params, select)
    return Objective(free, frozen, as_arrays("context", context), loss, slots)
