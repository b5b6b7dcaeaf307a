"""Reshapings and transpositions that lead from a parameter to its layer's matrix."""

from typing import Any

import numpy as np
from jaxtyping import Array

Shape = tuple[int, ...]
View = tuple[tuple[Shape, Shape], ...]  # turns of reshaping and then transposing a parameter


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
