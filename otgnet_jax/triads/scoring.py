"""How much each training node, and so each triad, helps a task."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from otgnet_jax import influence
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.seeds import to_devices
from otgnet_jax.engine.snapshot import EXAMPLES, Readouts, Snapshot
from otgnet_jax.errors import TrainingError
from otgnet_jax.graph.history import Task
from otgnet_jax.influence.solution import raise_on_failure
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.triads.finding import Triads

# Damping follows from these: the least with which LiSSA reaches `tol` in `max_steps` products.
SOLVE: dict[str, Any] = {
    "solver": "lissa",
    "tol": 0.02,
    "max_steps": 30,
    "spectrum_steps": 10,
    "retries": 6,
}


class Influence(NamedTuple):
    values: np.ndarray  # [nodes]; zero but for the task's fresh nodes. Positive helps.
    scaled: np.ndarray  # the same, brought to [0, 1] within each class
    solve: dict[str, float]  # the solve's damping, residual and steps


def node_influence(model: Snapshot, task: Task, rng: np.random.Generator | int = 0) -> Influence:
    """∇L(task)ᵀ (H + damping·I)⁻¹ ∇loss(node). H is taken on a sample of nodes that `rng` draws."""
    network, history = model.network, task.history
    loss, context = _FlatLoss(network), to_devices((model.params, model.class_task))
    on_validation = network.config.influence_target == "val" and len(task.validation) > 0
    if on_validation:
        targets = model.examples(task.validation, training=False, labels=history.val_label)
    else:
        targets = model.examples(task.fresh)
    gradient = np.asarray(reduce(jnp.add, (_gradient(loss, context, rows) for rows in targets)))
    gradient = gradient / np.float32(len(task.validation if on_validation else task.fresh))

    sample = next(model.examples(np.random.default_rng(rng).permutation(task.fresh)[:EXAMPLES]))
    solution = influence.Solution(**_solve(loss, context, sample, gradient))
    try:
        raise_on_failure(solution)
    except influence.SolveError as error:
        raise TrainingError(f"task {task.index + 1}, influence: {error}") from None

    slopes = [_slopes(loss, context, rows, solution.value) for rows in model.examples(task.fresh)]
    values, scaled = np.zeros((2, len(history.label)))
    values[task.fresh] = np.concatenate(slopes)[: len(task.fresh)]
    scaled[task.fresh] = _within_classes(values[task.fresh], history.label[task.fresh])
    notes = {name: getattr(solution, name).item() for name in ("damping", "residual", "steps")}
    return Influence(values, scaled, notes)


def warm_up(model: Snapshot) -> None:
    """Compiles what `node_influence` runs. With no real example, the solve has nothing to do."""
    loss, context = _FlatLoss(model.network), to_devices((model.params, model.class_task))
    rows = next(model.examples(np.zeros(0, np.int32)))
    nothing = np.asarray(_gradient(loss, context, rows))
    _slopes(loss, context, rows, _solve(loss, context, rows, nothing)["value"])


def score(found: Triads, node_scores: np.ndarray) -> np.ndarray:
    """R(g): the mean score of each triad's three nodes."""
    return node_scores[found.nodes].mean(axis=1)


def _within_classes(values: np.ndarray, label: np.ndarray) -> np.ndarray:
    low, high = np.full((2, label.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(low, label, values)
    np.maximum.at(high, label, values)
    return (values - low[label]) / np.where(high > low, high - low, 1)[label]


@dataclass(frozen=True)
class _FlatLoss:
    """Each readout's loss, over all but the side networks. A flat vector compiles sooner."""

    network: Backbone

    def ravel(self, params: PyTree) -> tuple[Array, Any]:
        return ravel_pytree(
            {k: v for k, v in params.items() if k not in self.network.side_networks}
        )

    def __call__(self, flat: Array, rows: Readouts, context: tuple) -> Array:
        params, class_task = context
        return Snapshot.losses(self.network, params | self.ravel(params)[1](flat), class_task, rows)


@compiled(static=1, runs="seldom", stored=True)
def _gradient(loss: _FlatLoss, context: tuple, rows: Readouts) -> Array:
    return jax.grad(lambda flat: loss(flat, rows, context).sum())(loss.ravel(context[0])[0])


@compiled(static=1, runs="seldom", stored=True)
def _solve(loss: _FlatLoss, context: tuple, rows: Readouts, vector: Array) -> dict[str, Array]:
    options = SOLVE | _options(context) | {"weights": jnp.float32(rows.label >= 0), "throw": False}
    return influence.inverse_hvp(loss, loss.ravel(context[0])[0], rows, vector, **options)._asdict()


@compiled(static=1, runs="seldom", stored=True)
def _slopes(loss: _FlatLoss, context: tuple, rows: Readouts, direction: Array) -> Array:
    flat = loss.ravel(context[0])[0]
    return influence.scores_along(loss, flat, rows, direction, **_options(context))


def _options(context: tuple) -> dict[str, Any]:
    return {"context": context, "batch_size": EXAMPLES, "check": False}
