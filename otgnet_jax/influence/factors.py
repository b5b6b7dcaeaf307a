"""EK-FAC's factors: each layer's curvature as a diagonal in the eigenbases of its two sides."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from otgnet_jax.influence import trees
from otgnet_jax.influence.blocks import Bases, Block, Matrix, rotate
from otgnet_jax.influence.compiling import compiled
from otgnet_jax.influence.objective import Objective
from otgnet_jax.influence.parameters import Vector
from otgnet_jax.influence.views import Shape

_FORMAT = 1


@jax.tree_util.register_static
class Names(tuple[str, ...]):
    """Paths of parameters, in a form that a function under `jit` may return."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factors:
    """What `fit_factors` finds. `scores` and the other calls take it as `factors=`.

    Attributes:
        damping: the damping that ranks well with these factors, and the default.
        refined_damping: the same for `refine=True`.
        empirical: True if the loss has no outputs to be found, so that the factors stand for the
            empirical Fisher and not for the Gauss-Newton matrix.
    """

    bases: list[Bases]
    eigenvalues: list[Matrix]
    damping: Array
    refined_damping: Array
    fingerprint: Array
    blocks: tuple[Block, ...] = dataclasses.field(metadata={"static": True})
    parameters: tuple[tuple[str, Shape], ...] = dataclasses.field(metadata={"static": True})
    empirical: bool = dataclasses.field(metadata={"static": True})

    @property
    def diagonal(self) -> Names:
        """The parameters that belong to no layer, and so have only a diagonal."""
        return Names(self.parameters[x.weight][0] for x in self.blocks if not any(x.rotated))

    def solve(self, vector: Vector, damping: ArrayLike, power: float = 1) -> Vector:
        """(curvature + damping·I) to the minus `power`, times `vector`."""
        with jax.default_matmul_precision("highest"):
            rotated = map(rotate, (block.matrix(vector) for block in self.blocks), self.bases)
            return self.solve_rotated(list(rotated), vector, damping, power)

    def solve_rotated(
        self, matrices: list[Matrix], like: Vector, damping: ArrayLike, power: float = 1
    ) -> Vector:
        """The same for a vector that is given as blocks in their eigenbases."""
        parts: dict[int, Array] = {}
        for index, block in enumerate(self.blocks):
            scaled = matrices[index] / (self.eigenvalues[index] + damping) ** power
            parts |= block.parts(rotate(scaled, self.bases[index], back=True), like)
        return [parts[index].astype(x.dtype) for index, x in enumerate(like)]

    def check_against(self, model: Objective, same_values: bool) -> None:
        if self.parameters != describe(model):
            name, shape = min(set(self.parameters) ^ set(describe(model)) or self.parameters)
            raise ValueError(
                f"The factors were fitted for other parameters: {name!r} of shape {shape} is not "
                "in both. Pass the params and select that they were fitted with."
            )
        found = fingerprint(model) if same_values else self.fingerprint
        if trees.is_traced((found, self)):
            return
        if found.shape != self.fingerprint.shape or not np.allclose(found, self.fingerprint, 1e-4):
            raise ValueError("The parameters changed after the factors were fitted. Fit again.")

    def save(self, path: str | os.PathLike) -> None:
        """Write one file in NumPy's `.npz` format. An earlier file survives a failed write."""
        about = {
            "format": _FORMAT,
            "blocks": list(map(dataclasses.astuple, self.blocks)),
            "parameters": self.parameters,
            "empirical": self.empirical,
        }
        partial = Path(f"{os.fspath(path)}.partial")
        with partial.open("wb") as file:
            np.savez(file, *jax.tree.leaves(self), about=json.dumps(about))
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Factors":
        try:
            with np.load(path) as file:
                about = json.loads(str(file["about"]))
                if about["format"] != _FORMAT:
                    raise ValueError(f"its format is {about['format']}, not {_FORMAT}")
                blocks = tuple(Block(*fields) for fields in _tuples(about["blocks"]))
                bases: Any = [tuple(0 if side else None for side in x.rotated) for x in blocks]
                static = blocks, _tuples(about["parameters"]), about["empirical"]
                blank: Any = 0
                outline: Any = jax.tree.structure(
                    cls(bases, [blank] * len(blocks), blank, blank, blank, *static)
                )
                return outline.unflatten(
                    jax.device_put(file[f"arr_{i}"]) for i in range(outline.num_leaves)
                )
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a whole file from Factors.save: {error}") from None


def describe(model: Objective) -> tuple[tuple[str, Shape], ...]:
    return tuple(zip(model.slots.names, (x.shape for x in model.free), strict=True))


@compiled(runs="briefly")
def fingerprint(model: Objective) -> Array:
    """A few entries of each parameter, frozen ones too."""
    arrays = (x for x in (*model.free, *model.frozen) if jnp.issubdtype(x.dtype, jnp.floating))
    return jnp.concatenate([x.ravel()[:: 1 + x.size // 64].astype(jnp.float32) for x in arrays])


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
