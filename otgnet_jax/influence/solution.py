"""What a solve is asked for, and what it hands back."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from otgnet_jax.influence import trees

DEFAULT_STEPS = {"cg": 1_000, "lissa": 5_000, "stochastic_lissa": 20_000, "exact": 5, "ekfac": 6}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolverSettings:
    """The solver's options. Changing a number that is not static compiles nothing.

    Attributes:
        solver: "cg", "lissa", "stochastic_lissa", "exact" or "ekfac".
        damping: λ in (H + λI) x = v. None takes the least that makes the system positive definite
            and solvable within `max_steps` and `max_condition`, and raises it if a solve fails.
        tol: the relative residual ‖v − (H + λI) x‖ / ‖v‖ to reach.
        max_steps: the most products in one attempt. None takes the solver's default.
        max_condition: the largest condition number that automatic damping leaves. None takes
            the largest at which rounding still allows `tol`.
        scale: LiSSA's divisor. None derives it from the spectrum.
        spectrum_steps: Lanczos products spent on the spectrum, when it is needed.
        retries: how many times automatic damping may be raised.
    """

    solver: str = dataclasses.field(default="cg", metadata={"static": True})
    damping: Any = None
    tol: Any = 1e-3
    max_steps: Any = None
    max_condition: Any = None
    scale: Any = None
    spectrum_steps: int = dataclasses.field(default=16, metadata={"static": True})
    retries: int = dataclasses.field(default=4, metadata={"static": True})

    @classmethod
    def from_options(cls, options: dict[str, Any], others: Iterable[str]) -> "SolverSettings":
        """`others` are the caller's own options, for the message about an unknown one."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - names:
            valid = ", ".join(sorted([*names, *others]))
            raise TypeError(f"There is no option {name!r}. The options are: {valid}.")
        return cls(**options).checked()

    @property
    def step_limit(self) -> Any:
        return DEFAULT_STEPS[self.solver] if self.max_steps is None else self.max_steps

    @property
    def needs_spectrum(self) -> bool:
        needs_scale = self.solver.endswith("lissa") and self.scale is None
        return self.damping is None or needs_scale or self.solver == "exact"

    def checked(self) -> "SolverSettings":
        if self.solver not in DEFAULT_STEPS:
            raise ValueError(f"solver must be one of {list(DEFAULT_STEPS)}, not {self.solver!r}.")
        least = {"damping": 0, "tol": 0, "retries": 0, "max_steps": 1, "spectrum_steps": 1}
        for name, bound in (least | {"max_condition": 2, "scale": 1e-30}).items():
            value = getattr(self, name)
            if value is not None and not trees.is_traced(value) and not bound <= value < np.inf:
                raise ValueError(f"{name} must be finite and at least {bound}, not {value}.")
        return self


class Status(enum.IntEnum):
    APPROXIMATE = -1  # EK-FAC's answer, which was not meant to reach the tolerance
    CONVERGED = 0
    TOLERANCE_MISSED = 1
    DIVERGED = 2
    NOT_FINITE = 3


class Solution(NamedTuple):
    """x with (H + damping·I) x = v. `residual` is ‖v − (H + damping·I) x‖ / ‖v‖ for this very x.

    From EK-FAC it is NaN, unless it was measured, as `residual=True` ensures.
    `steps` counts the solver's steps over all attempts, without those spent on the spectrum.
    """

    value: PyTree
    residual: Array
    steps: Array
    converged: Array
    damping: Array
    status: Array

    @property
    def approximate(self) -> Array:
        return self.status == Status.APPROXIMATE


def approximation(value: PyTree, damping: Array) -> Solution:
    """An answer straight from EK-FAC's factors."""
    numbers = (
        np.full((), np.nan, damping.dtype),
        np.int32(0),
        np.False_,
        np.int32(Status.APPROXIMATE),
    )
    residual, steps, converged, status = jax.device_put(numbers)
    return Solution(value, residual, steps, converged, damping, status)


def unmeasured(solution: Solution) -> Solution:
    """A solution of a stand-in for the system, whose residual says nothing of the true one."""
    residual, status = np.asarray(solution.residual), np.asarray(solution.status)
    status = np.where(status == Status.CONVERGED, np.int32(Status.APPROXIMATE), status)
    fields = {
        "residual": residual * np.nan,
        "converged": status == Status.CONVERGED,
        "status": status,
    }
    return solution._replace(**jax.device_put(fields))


class SolveError(RuntimeError):
    """A solve missed its tolerance. The message names a remedy."""


_REMEDIES = {
    Status.TOLERANCE_MISSED: (
        "did not converge",
        "Raise max_steps, tol or damping, or leave damping and scale out to have them chosen. "
        "A tol near float32's rounding needs jax_enable_x64, and a model in 16 bits a larger tol.",
    ),
    Status.DIVERGED: (
        "diverged",
        "The damped curvature is not positive definite, or LiSSA's scale is too small. Raise "
        "damping or scale, leave them out to have them chosen, or use curvature='gauss_newton'.",
    ),
    Status.NOT_FINITE: (
        "met NaN or infinity",
        "Check the vector, the parameters, the data and the loss's derivatives.",
    ),
}


def raise_on_failure(solution: Solution) -> None:
    if trees.is_traced(solution):
        raise ValueError(
            "A failed solve cannot raise under jit or vmap. Pass throw=False and read `converged`."
        )
    solution = jax.device_get(solution._replace(value=None))
    status = Status(int(np.max(solution.status)))
    if status in _REMEDIES:
        outcome, remedy = _REMEDIES[status]
        raise SolveError(
            f"The solve {outcome}: residual {np.max(solution.residual):.3g} after "
            f"{np.max(solution.steps)} steps with damping {float(solution.damping):.3g}. {remedy}"
        )
