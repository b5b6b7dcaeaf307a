"""The user's parameters as two flat lists: the free ones, which influence varies, and the rest."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from otgnet_jax.influence.arrays import as_array, path_name

Select = Any  # a test on a parameter's path, an NNX variable type, a pytree of booleans, or None
Vector = list[Array]  # one array for each free parameter

_NOT_FITTED = {"batch_stats", "cache", "constants", "intermediates", "perturbations"}  # in linen


@dataclasses.dataclass(frozen=True)
class Slots:
    """Where each leaf of the user's pytree comes from. Tied leaves come from one array."""

    structure: Any
    sources: tuple[tuple[str, Any], ...]  # ("free", index), ("frozen", index) or ("fixed", value)
    paths: tuple[tuple[str, ...], ...]  # of each free parameter
    dtypes: tuple[Any, ...]  # and its type as it was given

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(paths[0] for paths in self.paths)

    def params(self, free: Vector, frozen: list[Array]) -> PyTree:
        lists = {"free": free, "frozen": frozen}
        leaves = (x if kind == "fixed" else lists[kind][x] for kind, x in self.sources)
        return self.structure.unflatten(leaves)

    def shaped(self, vector: Vector) -> PyTree:
        """`vector` in the structure of the parameters, with None for those that are not free."""
        leaves = (vector[x] if kind == "free" else None for kind, x in self.sources)
        return self.structure.unflatten(leaves)

    def vector(self, name: str, given: PyTree, like: Vector) -> Vector:
        """Leaves are matched by path, so an NNX module's gradient, which is a `State`, fits."""
        leaves = {
            path_name(path).removesuffix("/value"): leaf
            for path, leaf in jax.tree.leaves_with_path(given)
        }

        def part(paths: tuple[str, ...], param: Array) -> Array:
            keys = [path.removesuffix("/value") for path in paths]
            found = [as_array(name, leaves[key]) for key in keys if key in leaves]
            if {x.shape for x in found} != {param.shape}:
                raise ValueError(
                    f"{name} must have the structure of params: found shape "
                    f"{found[0].shape if found else None} for {paths[0]!r} of shape {param.shape}"
                )
            if len(found) == 1:
                return _typed(found[0], param.dtype)
            # Under a tied parameter's names, jax.grad puts parts to be summed; others put copies.
            stack = jnp.stack(found).astype(param.dtype)
            return jnp.where((stack == stack[0]).all(), stack[0], stack.sum(axis=0))

        return list(map(part, self.paths, like))


def take_apart(params: PyTree, select: Select) -> tuple[Vector, list[Array], Slots]:
    """The free parameters get one type, float32 or wider."""
    leaves = list(_leaves(params))
    wanted = _wanted(params, select, leaves)
    tied: dict[Any, list[int]] = {}
    for index, (_, variable, leaf) in enumerate(leaves):
        tied.setdefault(index if variable is None else (id(variable), id(leaf)), []).append(index)

    free: list[Any] = []
    frozen: list[Any] = []
    paths = []
    sources: list[Any] = [None] * len(leaves)
    for indices in tied.values():
        names, leaf = tuple(path_name(leaves[i][0]) for i in indices), leaves[indices[0]][2]
        source: tuple[str, Any] = ("fixed", leaf)
        if hasattr(leaf, "shape") or isinstance(leaf, float | complex):
            array = as_array(f"params/{names[0]}".rstrip("/"), leaf)
            if not any(wanted[i] for i in indices) or not jnp.issubdtype(array.dtype, jnp.inexact):
                source = "frozen", len(frozen)
                frozen.append(array)
            elif jnp.iscomplexobj(array):
                raise ValueError(
                    f"The parameter {names[0]!r} is complex. Store its real and imaginary parts "
                    "as two arrays, or leave it out with select=."
                )
            else:
                source = "free", len(free)
                free.append(array)
                paths.append(names)
        for index in indices:
            sources[index] = source
    if not free:
        raise ValueError("No floating-point parameter is selected. Check params and select.")
    dtype = jnp.result_type(*{jnp.promote_types(x.dtype, jnp.float32) for x in free})
    given = tuple(x.dtype for x in free)
    slots = Slots(jax.tree.structure(params), tuple(sources), tuple(paths), given)
    return [_typed(x, dtype) for x in free], frozen, slots


def _leaves(params: PyTree) -> Iterator[tuple[tuple, Any, Any]]:
    """Each leaf's path, the NNX variable that holds it or None, and the leaf."""
    variable = getattr(sys.modules.get("flax.nnx"), "Variable", ())  # importing NNX is slow
    for path, node in jax.tree.leaves_with_path(params, lambda x: isinstance(x, variable)):
        for rest, leaf in jax.tree.leaves_with_path(node):
            yield (*path, *rest), node if isinstance(node, variable) else None, leaf


def _wanted(params: PyTree, select: Select, leaves: list[tuple]) -> list[bool]:
    if isinstance(select, type):
        return [isinstance(variable, select) for _, variable, _ in leaves]
    structure: Any = jax.tree.structure(params)
    if select is not None and structure == jax.tree.structure(select):
        flags = jax.tree.leaves(select)  # a module of booleans is callable too
        if not callable(flags[0]):
            return flags
    if select is not None and not callable(select):
        return jax.tree.leaves(jax.tree.broadcast(select, params))
    param = getattr(sys.modules.get("flax.nnx"), "Param", ())
    has_params = any(isinstance(variable, param) for _, variable, _ in leaves)
    is_linen = isinstance(params, Mapping) and "params" in params

    def is_fitted(path: tuple, variable: Any) -> bool:
        if variable is not None and has_params:
            return isinstance(variable, param)
        keys = path_name(path).split("/")
        return "batch_stats" not in keys and not (is_linen and keys[0] in _NOT_FITTED)

    return [
        is_fitted(path, variable) and (select is None or bool(select(path_name(path))))
        for path, variable, _ in leaves
    ]


def _typed(array: Array, dtype: Any) -> Array:
    return array if array.dtype == dtype and not array.weak_type else jnp.asarray(array, dtype)
