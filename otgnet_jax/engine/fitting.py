"""Adam, validation and early stopping, shared by every method that trains."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from otgnet_jax.config import Config
from otgnet_jax.engine import heap, seeds
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.engine.threads import second_thread
from otgnet_jax.errors import TrainingError
from otgnet_jax.graph.queries import Values
from otgnet_jax.models.layers import cross_entropy, own_head

_ADAM = optax.scale_by_adam()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trainee:
    """Parameters as one flat vector, so that Adam is one kernel and a step has few arguments."""

    values: Float[Array, " size"]
    moments: optax.OptState
    mean: Float[Array, " size"]  # of `values` over this epoch's steps
    steps: Int[Array, ""]  # in this epoch
    totals: Float[Array, " curves"]  # in this epoch
    key: PRNGKeyArray  # of this epoch
    curves: tuple[str, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})

    def tree(self, values: Array) -> PyTree:
        parts = jnp.split(
            values, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int)
        )
        return self.structure.unflatten(map(jnp.reshape, parts, self.shapes))

    @property
    def params(self) -> PyTree:
        return self.tree(self.values)


class Rates(NamedTuple):
    """Traced, so that changing one compiles nothing."""

    main: Float[Values, ""]
    side: Float[Values, ""]
    decay: Float[Values, ""]


class Stopping(NamedTuple):
    params: PyTree  # of the best epoch
    right: Float[Array, ""]  # its answers on the validation nodes
    loss: Float[Array, ""]
    lowest_loss: Float[Array, ""]
    waited: Int[Array, ""]  # epochs since the last that was the best or had the lowest loss
    stopped: Bool[Array, ""]


def descend(
    trainee: Trainee, grads: PyTree, terms: dict[str, Array], rates: Rates, side: tuple[str, ...]
) -> Trainee:
    """One step of Adam with decoupled decay of matrices. `side` networks have their own rate."""
    steps, moments = _ADAM.update(_flat(grads), trainee.moments)
    is_side, is_matrix = np.repeat(
        np.transpose(
            [(path[0].key in side, x.ndim > 1) for path, x in jax.tree.leaves_with_path(grads)]
        ),
        [math.prod(shape) for shape in trainee.shapes],
        axis=1,
    )
    main = rates.main * (steps + rates.decay * is_matrix * trainee.values)
    values, count = trainee.values - jnp.where(is_side, rates.side * steps, main), trainee.steps + 1
    mean = trainee.mean + (values - trainee.mean) / count.astype(values.dtype)
    totals = trainee.totals + jnp.array([terms[name] for name in trainee.curves], jnp.float32)
    return replace(trainee, values=values, moments=moments, mean=mean, steps=count, totals=totals)


def tally(logits: Array, labels: Values, real: Values, class_task: Values, per_task: bool) -> Array:
    """Rows, right answers and summed loss."""
    logits = own_head(logits, labels, class_task, per_task)
    columns = real, logits.argmax(-1) == labels, cross_entropy(logits, labels)
    return jnp.where(real, jnp.stack(columns, dtype=jnp.float32), 0).sum(-1)


@compiled(static=1, runs="briefly")
def begin(curves: tuple[str, ...], params: PyTree, key: PRNGKeyArray) -> tuple[Trainee, Stopping]:
    (leaves, structure), values, zero = jax.tree.flatten(params), _flat(params), jnp.float32(0)
    totals, shapes = jnp.zeros(len(curves), jnp.float32), tuple(leaf.shape for leaf in leaves)
    moments, none = _ADAM.init(values), jnp.int32(0)
    trainee = Trainee(values, moments, values, none, totals, key, curves, structure, shapes)
    return trainee, Stopping(params, zero - 1, zero, zero + jnp.inf, none, jnp.bool(False))


@compiled(static=1, runs="briefly")
def close_epoch(averaged: bool, trainee: Trainee) -> tuple[Trainee, PyTree, dict[str, Array]]:
    """The trainee for the next epoch, this one's parameters, and each term's mean.

    Batches come in time order, so the last step's parameters would favour the last events.
    """
    params = trainee.tree(trainee.mean if averaged else trainee.values)
    means = dict(zip(trainee.curves, trainee.totals / jnp.maximum(trainee.steps, 1), strict=True))
    steps, totals = jax.tree.map(jnp.zeros_like, (trainee.steps, trainee.totals))
    key = jax.random.fold_in(trainee.key, 1)
    return replace(trainee, steps=steps, totals=totals, key=key), params, means


@compiled(donate=0, runs="briefly", stored=True)
def judge(old: Stopping, params: PyTree, totals: Array, patience: Values) -> Stopping:
    """The best epoch has the most right answers, then the lowest loss. Ties go to the later.

    A new lowest loss also renews the patience: accuracy often rests on an early plateau, and a
    network that stops there is too little trained to keep anything through later tasks.
    """
    _, right, loss = totals
    better = ~old.stopped & ((right > old.right) | (right == old.right) & (loss <= old.loss))
    params, right, best_loss = optax.tree.where(better, (params, right, loss), old[:3])
    waited = jnp.where(better | (loss < old.lowest_loss), 0, old.waited + 1)
    lowest = jnp.minimum(loss, old.lowest_loss)
    return Stopping(params, right, best_loss, lowest, waited, old.stopped | (waited >= patience))


class Entrant(NamedTuple):
    """One of the networks that are trained together. They differ in seed and learning rate."""

    params: PyTree
    key: PRNGKeyArray
    config: Config
    record: Callable[[dict[str, float]], None]


def fit(
    entrants: Sequence[Entrant],
    train_epoch: Callable[[Trainee, Rates], Trainee],
    validate: Callable[[PyTree], Array],
    curves: tuple[str, ...],
    task: int,
    in_turn: bool = False,
) -> PyTree:
    """The parameters of the best epoch, stacked. With no validation node, that is the last.

    `validate` gives the sum of `tally`. Unless they must go `in_turn`, it runs beside the next
    epoch's training. Parameters never leave the device: the host reads only each epoch's curves,
    and whether its entrant has stopped.
    """
    config, running = entrants[0].config, dict(enumerate(entrants))
    trainee, stopping = begin(curves, *seeds.to_devices(seeds.stack([e[:2] for e in entrants])))
    patience = np.int32(min(config.patience, config.epochs, np.iinfo(np.int32).max))

    @cache
    def rates_from(epoch: int) -> Rates:
        return seeds.to_devices(seeds.stack([rates_at(e.config, epoch) for e in entrants]))

    def train(epoch: int, trainee: Trainee) -> tuple[Trainee, PyTree, dict, float]:
        with Stopwatch() as watch:
            rates = rates_from(epoch - epoch % config.halve_rate_every)
            closed = close_epoch(config.average_weights, train_epoch(trainee, rates))
            trainee, params, means = jax.block_until_ready(closed)
            return trainee, params, means, watch.working()

    def check(stopping: Stopping, params: PyTree, means: dict) -> tuple[Stopping, list, float]:
        with Stopwatch() as watch:
            totals = validate(params)
            stopping = judge(stopping, params, totals, patience)
            reports = seeds.unstack((means, totals, stopping.stopped, stopping.waited))
            return stopping, reports, watch.working()

    ahead, least_waited = None, 0
    with second_thread() as start:
        for epoch in range(config.epochs):
            trainee, params, means, training = ahead or train(epoch, trainee)
            checking = start(check, stopping, params, means)
            goes_on = epoch + 1 < config.epochs and least_waited + 1 < patience  # for certain
            ahead = train(epoch + 1, trainee) if goes_on and not in_turn else None
            stopping, reports, validating = checking.result()
            seconds = {"train_seconds": training}
            if not ahead:  # beside training, much of its time is a wait for a free core
                seconds["validate_seconds"] = validating
            if epoch == 0:
                heap.trim()
            for index, entrant in list(running.items()):
                *outcome, stopped, _ = reports[index]
                entrant.record(_curves(task, epoch, *outcome) | seconds)
                if stopped:
                    del running[index]
            if not running:
                break
            least_waited = min(reports[index][-1] for index in running)
    return stopping.params


def rates_at(config: Config, epoch: int) -> Rates:
    assert config.learning_rate is not None
    rate = config.learning_rate * 0.5 ** (epoch // config.halve_rate_every)
    return Rates(*(np.array(x, "f4") for x in (rate, config.bottleneck_rate, config.weight_decay)))


def _flat(tree: PyTree) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def _curves(task: int, epoch: int, means: dict, totals: np.ndarray) -> dict[str, float]:
    terms = {name: float(mean) for name, mean in means.items()}
    count, right, loss = totals.tolist()
    if not math.isfinite(loss + sum(terms.values())):
        raise TrainingError(
            f"task {task + 1}, epoch {epoch + 1}: a loss or node state is not finite; "
            "try a lower learning_rate"
        )
    if count:
        terms |= {"val_accuracy": 100 * right / count, "val_loss": loss / count}
    return {"task": task, "epoch": epoch} | terms
