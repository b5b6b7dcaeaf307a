"""The parts of a parameter's gradient, and names that show which of them sum the same values."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from otgnet_jax.influence.program import Value
from otgnet_jax.influence.views import Shape, View

_KEEP_ORDER = {
    *("reshape", "squeeze", "broadcast_in_dim", "reduce_sum", "convert_element_type"),
    *("copy", "sharding_constraint", "reshard"),
}


@dataclasses.dataclass(frozen=True)
class Outer:
    """Σ over positions of left ⊗ right: a part of the gradient, seen through `view`.

    The sides are [stack, positions, width], and `shape` is [stack, left width, right width]. In a
    lookup, `left` holds row numbers in place of one-hot vectors.
    """

    left: Value
    right: Value
    shape: Shape
    view: View
    sums: tuple[Any, Any] = (None, None)  # what `origin_of` says of each side's sum over positions
    lookup: bool = False

    @property
    def is_thin(self) -> bool:
        return self.lookup or self.right.shape[1] == 1

    def swapped(self) -> "Outer":
        stack, rows, columns = self.shape
        left = self.left
        if self.lookup:
            left = left.then(lambda x: jax.nn.one_hot(x, rows), (*left.shape, rows))
        view = (*self.view, (self.shape, (0, 2, 1)))
        return Outer(self.right, left, (stack, columns, rows), view, self.sums[::-1])


@dataclasses.dataclass(frozen=True)
class Whole:
    """A part of the gradient that is no product. A bias's has the origin of its layer's side."""

    value: Value
    view: View
    origin: Any = None


Term = Outer | Whole


def keeps_order(value: Value) -> bool:
    step = value.maker
    if (
        step is None
        or step.name not in _KEEP_ORDER
        or (step.params.get("dimensions", ()) and (step.name == "reshape"))
    ):
        return False
    source = step.inputs[0]
    return math.prod(source.shape) == math.prod(value.shape) and (
        jnp.issubdtype(source.dtype, jnp.floating)
    )


def origin_of(value: Value, kept: Sequence[int] | None = None) -> Any:
    """A name for `value` summed over all axes but `kept`, the same however it was reshaped."""
    wide = [axis for axis, size in enumerate(value.shape) if size > 1]
    kept = wide if kept is None else [axis for axis in kept if axis in wide]
    if value.maker and value.made_by == "transpose":
        order = value.maker.params["permutation"]
        return origin_of(value.maker.inputs[0], [order[axis] for axis in kept])
    if kept == wide:
        while value.maker and keeps_order(value):
            value = value.maker.inputs[0]
        if value.maker is None or value.made_by != "reduce_sum":
            return origin_of(value) if value.made_by == "transpose" else value
        source, summed = value.maker.inputs[0], value.maker.params["axes"]
        return origin_of(source, [axis for axis in range(len(source.shape)) if axis not in summed])
    runs: list[tuple[int, int]] = []  # the stride and size of each run of neighbouring axes
    for axis in kept:
        stride, size = math.prod(value.shape[axis + 1 :]), value.shape[axis]
        if runs and runs[-1][0] == stride * size:
            size *= runs.pop()[1]
        runs.append((stride, size))
    return origin_of(value), *runs


def outer(left: Value, right: Value, view: View, sums: tuple) -> Outer:
    return Outer(left, right, (left.shape[0], left.shape[2], right.shape[2]), view, sums)


def values_of(term: Term) -> Any:
    return (term.left, term.right) if isinstance(term, Outer) else term.value
