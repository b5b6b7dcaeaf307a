"""What users hand in, as JAX arrays that hold the same numbers and that JAX may place freely."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jaxtyping import Array, PyTree

from otgnet_jax.influence import trees

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def path_name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def plain(data: PyTree) -> PyTree:
    """Mappings that JAX does not know, such as a tokenizer's output, become dictionaries."""
    return jax.tree.map(lambda x: plain(dict(x)) if isinstance(x, Mapping) else x, data)


def as_arrays(name: str, data: PyTree, convert: Callable | None = None) -> PyTree:
    def leaf(path: tuple, value: Any) -> Any:
        return (convert or as_array)(f"{name}/{path_name(path)}".rstrip("/"), value)

    return jax.tree.map_with_path(leaf, plain(data))


def as_array(name: str, value: Any) -> Array:
    if not isinstance(value, jax.Array):
        return jax.device_put(on_host(name, value))
    if trees.is_traced(value) or not isinstance(value.sharding, NamedSharding):
        return value
    mesh = automatic(value.sharding.mesh)
    if mesh == value.sharding.mesh:
        return value
    return jax.device_put(value, NamedSharding(mesh, value.sharding.spec))


def on_host(name: str, value: Any) -> np.ndarray:
    """Refuses what JAX cannot hold, and what it would silently change."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them, or pass the mask as an array.")
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool) or (
        array.dtype.kind == "m"
    ):
        raise ValueError(
            f"{name} must be a dense array of numbers, not {type(value).__name__} of "
            f"{array.dtype}. Convert it, or leave it out, as Batches(..., data=) can."
        )
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow != array.dtype and array.size and _changed_by(narrow, array):
        raise ValueError(
            f"{name} holds {array.dtype} values that {narrow} cannot hold or tell apart. Subtract "
            "an offset, rescale or renumber them, or turn on jax_enable_x64."
        )
    return array


def _changed_by(narrow: np.dtype, array: np.ndarray) -> bool:
    if array.dtype.kind in "iu":
        return array.min() < np.iinfo(narrow).min or array.max() > np.iinfo(narrow).max
    if array.dtype.kind != "f":
        return False
    columns, limits = np.atleast_1d(array), np.finfo(narrow)
    high = columns.max(axis=0, where=np.isfinite(columns), initial=-np.inf)
    low = columns.min(axis=0, where=np.isfinite(columns), initial=np.inf)
    size, spread = np.maximum(high, -low), high - low
    # Far from zero, as Unix times are, rounding can be as large as the differences.
    rounding = size * float(limits.eps)
    blurred = (rounding > 1) & (spread > 0) & (spread < 100 * rounding)
    return bool((blurred | (size > float(limits.max))).any())


def automatic(mesh: Any) -> Mesh:
    """The same devices, with sharding left to the compiler and so out of the arrays' types."""
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def on_any_mesh(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Runs `function` with the axes of the mesh from `jax.set_mesh` made automatic."""

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if not jax.sharding.get_abstract_mesh().explicit_axes:
            return function(*arguments, **options)
        if trees.is_traced((arguments, options)):
            raise ValueError(
                "Under jit, influence needs a mesh whose axis_types are Auto. Call it outside "
                "jit, where it compiles itself and takes any mesh."
            )
        with jax.set_mesh(automatic(jax.sharding.get_mesh())):
            return function(*arguments, **options)

    return call
