"""Values far from zero, such as Unix times, would lose their differences in float32."""

from typing import Any

import jax
import numpy as np


def without_offset(values: Any, valid: Any) -> tuple[Any, Any]:
    """64-bit host values less an offset per column, and that offset.

    It is zero for a column that lies within its own range of zero, and for any other input.
    """
    if values is None or isinstance(values, jax.Array):
        return values, 0.0
    values = np.asarray(values)
    if values.dtype.kind not in "iuf" or values.itemsize < 8 or not values.ndim:
        return values, 0.0
    usable = np.isfinite(values)
    if not isinstance(valid, jax.core.Tracer) and np.shape(valid) == values.shape[:1]:
        usable = (usable.T & np.asarray(valid, bool)).T
    if not usable.any(axis=0).all() or not values.size:
        return values, 0.0
    values = values.astype(np.float64, copy=False)
    low = values.min(axis=0, where=usable, initial=np.inf)
    span = values.max(axis=0, where=usable, initial=-np.inf) - low
    offset = np.where(np.abs(low) > span, low, 0.0)
    return values - offset, offset
