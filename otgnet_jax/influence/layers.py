"""The two factors of the gradient of a dense layer, a convolution or an embedding."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from otgnet_jax.influence.program import Operation, Value
from otgnet_jax.influence.terms import Outer, origin_of, outer
from otgnet_jax.influence.views import View


def _side(value: Value, stack: Sequence[int], width: Sequence[int], over: Sequence[int]) -> Value:
    shape = [math.prod(value.shape[axis] for axis in axes) for axes in (stack, over, width)]
    return value.then(lambda x: x.transpose(*stack, *over, *width).reshape(shape), shape)


def dense(step: Operation, view: View) -> Outer:
    sides, sums = [], []
    for value, over, stack in zip(step.inputs, *step.params["dimension_numbers"], strict=True):
        width = [axis for axis in range(len(value.shape)) if axis not in (*over, *stack)]
        sides.append(_side(value, stack, width, over))
        sums.append(origin_of(value, [*stack, *width]))
    return outer(sides[0], sides[1], view, tuple(sums))


def convolution(step: Operation, view: View) -> Outer | None:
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
    return outer(left, right, view, (None, origin_of(slope, slope_axes[:1])))


def embedding(step: Operation, view: View) -> Outer | None:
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
