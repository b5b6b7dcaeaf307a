"""Find the layers of any model, by reading how its gradient is computed.

The gradient of a layer's weights ends in a sum, over positions such as tokens or pixels, of outer
products: the layer's input times the gradient at its output. Going back from each parameter's
gradient to that last product gives both factors, whichever library wrote the model.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from otgnet_jax.influence.program import OpenScan, Operation, Value

Shape = tuple[int, ...]
View = tuple[tuple[Shape, Shape], ...]  # turns of reshaping and then transposing a parameter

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
    sums: tuple[Any, Any] = (None, None)  # what `_origin` says of each side's sum over positions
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


class _Columns(NamedTuple):
    """Some columns of what `origin` names, where layers' weights are joined side by side."""

    origin: Any
    start: int
    stop: int


def viewed(array: Array, view: View, shape: Shape) -> Array:
    for sizes, axes in view:
        array = array.reshape(sizes).transpose(axes)
    return array.reshape(shape)


def unviewed(array: Array, view: View, shape: Shape) -> Array:
    for sizes, axes in reversed(view):
        array = array.reshape([sizes[axis] for axis in axes]).transpose(np.argsort(axes))
    return array.reshape(shape)


def same_order(first: View, second: View, size: int) -> bool:
    """Whether two views put entries in the same places, judged by a few hundred of them."""

    def places(view: View) -> np.ndarray:
        flat: Any = np.random.default_rng(0).integers(size, size=256)
        for sizes, axes in view:
            index = np.unravel_index(flat, sizes)
            flat = np.ravel_multi_index([index[a] for a in axes], [sizes[a] for a in axes])
        return flat

    return first == second or np.array_equal(places(first), places(second))


def decompose(gradients: Sequence[Value]) -> list[list[Term]]:
    """The terms that add up to each gradient."""
    scans: dict[Operation, tuple[OpenScan, list[list[Term]]]] = {}

    def terms(value: Value, view: View, sums: set) -> Iterator[Term]:
        step, whole = value.maker, Whole(value, view, _origin(value))
        if step is None or whole.origin in sums or not math.prod(value.shape):
            yield whole
        elif _keeps_order(value):
            yield from terms(step.inputs[0], view, sums)
        elif step.name == "transpose":
            back = tuple(np.argsort(step.params["permutation"]).tolist())
            yield from terms(step.inputs[0], (*view, (value.shape, back)), sums)
        elif step.name == "add_any":
            for part in step.inputs:
                yield from terms(part, view, sums)
        elif step.name == "mul" and (scalars := [x for x in step.inputs if not x.shape]):
            rest = step.inputs[step.inputs[0] is scalars[0]]
            yield from (_scaled(term, scalars[0]) for term in terms(rest, view, set()))
        elif step.name == "scan" and "num_carry" in step.params:
            yield from through_scan(step, value, view, sums) or [whole]
        elif step.name == "split" and step.params["axis"] == len(value.shape) - 1:
            start = int(sum(step.params["sizes"][: step.outputs.index(value)]))
            joined = terms(step.inputs[0], (), sums)
            parts: Any = [_columns(x, step.inputs[0], start, value, view) for x in joined]
            yield from parts if all(parts) else [whole]
        elif step.name == "scatter-add" and (lookup := _lookup(step, view)):
            yield from (*terms(step.inputs[0], view, sums), lookup)
        elif not _is_zero(value):
            read = {"dot_general": _dense, "conv_general_dilated": _convolution}.get(step.name)
            yield (read and read(step, view)) or whole

    def through_scan(step: Operation, value: Value, view: View, sums: set) -> list[Term]:
        if step not in scans:
            scan = OpenScan(step)
            scans[step] = scan, decompose(scan.outputs)
        (scan, inside), index = scans[step], step.outputs.index(value)
        if index >= scan.carried:  # layers with weights of their own
            return [_stacked(term, scan, view) for term in inside[index]]
        carry = scan.inputs[scan.constants + index]
        added = [x for x in inside[index] if not (isinstance(x, Whole) and x.value is carry)]
        if len(added) != len(inside[index]) - 1:
            return []
        start = terms(step.inputs[scan.constants + index], view, sums)
        return [*start, *(_repeated(term, scan, view) for term in added)]

    # A bias's gradient is the sum of a product's side, so the products are found first.
    found = (term for gradient in gradients for term in terms(gradient, (), set()))
    sums = {x for term in found if isinstance(term, Outer) for x in term.sums} - {None}
    sums |= {x.origin for x in sums if isinstance(x, _Columns)}
    return [list(terms(gradient, (), sums)) for gradient in gradients]


def _keeps_order(value: Value) -> bool:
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


def _is_zero(value: Value) -> bool:
    while value.maker and value.made_by == "broadcast_in_dim":
        value = value.maker.inputs[0]
    if value.maker is None or value.made_by != "constant" or value.shape:
        return False
    (number,) = value.maker.run()
    return not isinstance(number, jax.core.Tracer) and bool(number == 0)


def _origin(value: Value, kept: Sequence[int] | None = None) -> Any:
    """A name for `value` summed over all axes but `kept`, the same however it was reshaped."""
    wide = [axis for axis, size in enumerate(value.shape) if size > 1]
    kept = wide if kept is None else [axis for axis in kept if axis in wide]
    if value.maker and value.made_by == "transpose":
        order = value.maker.params["permutation"]
        return _origin(value.maker.inputs[0], [order[axis] for axis in kept])
    if kept == wide:
        while value.maker and _keeps_order(value):
            value = value.maker.inputs[0]
        if value.maker is None or value.made_by != "reduce_sum":
            return _origin(value) if value.made_by == "transpose" else value
        source, summed = value.maker.inputs[0], value.maker.params["axes"]
        return _origin(source, [axis for axis in range(len(source.shape)) if axis not in summed])
    runs: list[tuple[int, int]] = []  # the stride and size of each run of neighbouring axes
    for axis in kept:
        stride, size = math.prod(value.shape[axis + 1 :]), value.shape[axis]
        if runs and runs[-1][0] == stride * size:
            size *= runs.pop()[1]
        runs.append((stride, size))
    return _origin(value), *runs


def _side(value: Value, stack: Sequence[int], width: Sequence[int], over: Sequence[int]) -> Value:
    shape = [math.prod(value.shape[axis] for axis in axes) for axes in (stack, over, width)]
    return value.then(lambda x: x.transpose(*stack, *over, *width).reshape(shape), shape)


def _outer(left: Value, right: Value, view: View, sums: tuple) -> Outer:
    return Outer(left, right, (left.shape[0], left.shape[2], right.shape[2]), view, sums)


def _dense(step: Operation, view: View) -> Outer:
    sides, sums = [], []
    for value, over, stack in zip(step.inputs, *step.params["dimension_numbers"], strict=True):
        width = [axis for axis in range(len(value.shape)) if axis not in (*over, *stack)]
        sides.append(_side(value, stack, width, over))
        sums.append(_origin(value, [*stack, *width]))
    return _outer(sides[0], sides[1], view, tuple(sums))


def _convolution(step: Operation, view: View) -> Outer | None:
    """A kernel's gradient is a convolution of the input with the gradient at the output."""
    (image, slope), params, kernel = step.inputs, step.params, step.outputs[0].shape
    image_axes, slope_axes, kernel_axes = params["dimension_numbers"]
    if params["feature_group_count"] != 1:
        return None
    groups = params["batch_group_count"]
    channels, filters, *taps = (kernel[axis] for axis in kernel_axes)
    extent = [slope.shape[axis] for axis in slope_axes[2:]]
    positions = slope.shape[slope_axes[1]] * math.prod(extent)
    left_shape = groups, positions, math.prod(taps) * channels
    right_shape = groups, positions, filters // groups

    def patches(x: Array) -> Array:
        x = x.transpose(*image_axes[1:], image_axes[0])
        edges = zip(params["padding"], params["lhs_dilation"], strict=True)
        padding = [(0, 0, 0), *((*ends, gap - 1) for ends, gap in edges), (0, 0, 0)]
        x = jax.lax.pad(x, jnp.zeros((), x.dtype), padding)
        x = x.reshape(*x.shape[:-1], groups, channels)
        for axis in reversed(range(len(taps))):
            gap, stride = params["window_strides"][axis], params["rhs_dilation"][axis]
            span = (extent[axis] - 1) * stride + 1
            starts = range(0, taps[axis] * gap, gap)
            shifted = [jax.lax.slice_in_dim(x, at, at + span, stride, axis + 1) for at in starts]
            x = jnp.concatenate(shifted, axis=-1)
        return x.reshape(positions, groups, -1).swapaxes(0, 1)

    def by_group(x: Array) -> Array:
        return (
            x.transpose(*slope_axes[1:], slope_axes[0])
            .reshape(positions, groups, -1)
            .swapaxes(0, 1)
        )

    taps_first = kernel, (*kernel_axes[2:], *kernel_axes[:2])
    groups_first = (left_shape[2], groups, right_shape[2]), (1, 0, 2)
    left, right = image.then(patches, left_shape), slope.then(by_group, right_shape)
    view = (*view, taps_first, groups_first)
    return _outer(left, right, view, (None, _origin(slope, slope_axes[:1])))


def _lookup(step: Operation, view: View) -> Outer | None:
    """An embedding's gradient is added to the rows that were looked up."""
    (table, index, added), axes = step.inputs, step.params["dimension_numbers"]
    window, rank = axes.update_window_dims, len(added.shape)
    whole_rows = tuple(added.shape[axis] for axis in window) == table.shape[1:]
    by_row = axes.scatter_dims_to_operand_dims == axes.inserted_window_dims == (0,)
    if not (whole_rows and by_row) or axes.operand_batching_dims:
        return None
    right = _side(added, (), window, [axis for axis in range(rank) if axis not in window])
    rows, clips = table.shape[0], step.params["mode"] == jax.lax.GatherScatterMode.CLIP

    def row_numbers(x: Array) -> Array:
        x = x.reshape(1, -1).astype(jnp.int32)
        return x.clip(0, rows - 1) if clips else jnp.where(x < 0, rows, x)  # `rows` is no row

    left = index.then(row_numbers, right.shape[:2])
    return Outer(left, right, (1, rows, right.shape[2]), view, lookup=True)


def _scaled(term: Term, factor: Value) -> Term:
    if isinstance(term, Whole):
        return Whole(term.value.then(jnp.multiply, term.value.shape, factor), term.view)
    right = term.right.then(jnp.multiply, term.right.shape, factor)
    return dataclasses.replace(term, right=right, sums=(term.sums[0], None))


def _columns(term: Term, joined: Value, start: int, part: Value, view: View) -> Term | None:
    """A term of `joined`, cut down to the columns of `part`, if they lie along its right side."""
    size, stop = math.prod(joined.shape), start + part.shape[-1]

    def cut(value: Value) -> Value:
        return value.then(lambda x: x[..., start:stop], (*value.shape[:-1], stop - start))

    if isinstance(term, Whole):
        flat = term.value.then(lambda x: unviewed(x, term.view, joined.shape), joined.shape)
        origin = term.origin and not term.view and _Columns(term.origin, start, stop)
        return Whole(cut(flat), view, origin or None)
    for form in (term, term.swapped()):
        if form.shape[2] == joined.shape[-1] and same_order(form.view, (), size):
            sums = None, _Columns(form.sums[1], start, stop) if form.sums[1] else None
            shape = *form.shape[:2], stop - start
            return Outer(form.left, cut(form.right), shape, view, sums, form.lookup)
    return None


def _stacked(term: Term, scan: OpenScan, view: View) -> Term:
    """A term of a scan's body, for weights that have one slice for each turn."""
    if isinstance(term, Outer) and term.lookup:
        term = term.swapped()
    for sizes, axes in term.view:
        view = (*view, ((scan.length, *sizes), (0, *(axis + 1 for axis in axes))))
    if isinstance(term, Whole):
        return Whole(scan.stacked(term.value), view, term.origin)

    def side(inner: Value) -> Value:
        shape = scan.length * inner.shape[0], *inner.shape[1:]
        return scan.stacked(inner).then(lambda x: x.reshape(shape), shape)

    return _outer(side(term.left), side(term.right), view, term.sums)


def _repeated(term: Term, scan: OpenScan, view: View) -> Term:
    """A term of a scan's body, for weights that all turns share: the turns are more positions."""
    view = (*view, *term.view)
    if isinstance(term, Whole):
        total = scan.stacked(term.value).then(lambda x: x.sum(axis=0), term.value.shape)
        return Whole(total, view, term.origin)

    def side(inner: Value) -> Value:
        shape = inner.shape[0], scan.length * inner.shape[1], *inner.shape[2:]
        return scan.stacked(inner).then(lambda x: x.swapaxes(0, 1).reshape(shape), shape)

    return dataclasses.replace(term, left=side(term.left), right=side(term.right), view=view)
