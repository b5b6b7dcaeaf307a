"""Adam, validation and early stopping, shared by every method that trains."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.engine import seeds
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.errors import TrainingError
from otgnet_jax.methods.learner import Recorder
from otgnet_jax.models.layers import cross_entropy, own_head

_ADAM = optax.scale_by_adam()


class Trainee(NamedTuple):
    params: Any
    moments: Any
    mean: Any  # of the parameters over this epoch's steps; None if they are not averaged
    steps: Any


class Rates(NamedTuple):
    """Traced, so that changing one compiles nothing."""

    main: Any
    side: Any
    decay: Any


class Best(NamedTuple):
    params: Any
    right: Any  # answers on the validation nodes
    loss: Any


class Stopping(NamedTuple):
    best: Best
    lowest_loss: Any
    waited: Any  # epochs since the last that was the best or had the lowest loss
    stopped: Any


class Validation(NamedTuple):
    totals: Any  # the sum of `tally` over the validation nodes
    finite: Any = True


def descend(trainee: Trainee, grads: Any, rates: Rates, side_networks: tuple[str, ...]) -> Trainee:
    """One step of Adam with decoupled weight decay. Side networks have their own rate."""
    steps, moments = _ADAM.update(grads, trainee.moments)

    def move(path: tuple, param: Array, step: Array) -> Array:
        if path[0].key in side_networks:
            return param - rates.side * step
        decay = rates.decay * param if param.ndim > 1 else 0
        return param - rates.main * (step + decay)

    params, count = jax.tree.map_with_path(move, trainee.params, steps), trainee.steps + 1
    mean = trainee.mean and optax.incremental_update(params, trainee.mean, 1 / count)
    return Trainee(params, moments, mean, count)


def tally(logits: Array, labels: Array, real: Array, class_task: Array, per_task: bool) -> Array:
    """Rows, right answers and summed loss."""
    logits = own_head(logits, labels, class_task, per_task)
    columns = jnp.ones(len(labels)), logits.argmax(-1) == labels, cross_entropy(logits, labels)
    return jnp.where(real, jnp.stack(columns), 0).sum(-1)


@compiled(static=1, brief=True)
def begin(averaged: bool, params: Any) -> tuple[Trainee, Stopping]:
    trainee = Trainee(params, _ADAM.init(params), params if averaged else None, jnp.float32(0))
    best = Best(params, jnp.float32(-1), jnp.float32(0))
    return trainee, Stopping(best, jnp.float32(jnp.inf), jnp.int32(0), jnp.bool(False))


@compiled(brief=True)
def judge(stopping: Stopping, params: Any, validation: Validation, patience: Any) -> Stopping:
    """The best epoch has the most right answers, then the lowest loss. Ties go to the later.

    A new lowest loss also renews the patience: accuracy often rests on an early plateau, and a
    network that stops there is too little trained to keep anything through later tasks.
    """
    best, lowest_loss, waited, stopped = stopping
    _, right, loss = validation.totals
    better = ~stopped & ((right > best.right) | (right == best.right) & (loss <= best.loss))
    best = lax.cond(better, lambda: Best(params, right, loss), lambda: best)
    waited = jnp.where(better | (loss < lowest_loss), 0, waited + 1)
    return Stopping(best, jnp.minimum(loss, lowest_loss), waited, stopped | (waited >= patience))


_fold_in = compiled(brief=True)(jax.random.fold_in)


def fit(
    params: Any,
    train_epoch: Callable[[Trainee, Rates, PRNGKeyArray], tuple[Trainee, dict[str, Array]]],
    validate: Callable[[Any], Validation],
    config: Config,
    task: int,
    key: PRNGKeyArray,
    records: Sequence[Recorder],
) -> Any:
    """The parameters of the best epoch. With no validation node, that is the last.

    `params` and `key` may be stacks of seeds, with one recorder each. Parameters never leave the
    device: the host reads only each epoch's curves, and whether its seed has stopped.
    """
    assert config.learning_rate is not None
    trainee, stopping = begin(config.average_weights, params)
    running = dict(enumerate(records))
    patience = np.int32(min(config.patience, config.epochs, np.iinfo(np.int32).max))
    for epoch in range(config.epochs):
        rate = config.learning_rate * 0.5 ** (epoch // config.halve_rate_every)
        rates = Rates(*np.array([rate, config.bottleneck_rate, config.weight_decay], np.float32))

        watch = Stopwatch()
        trainee = trainee._replace(steps=np.float32(0))
        trainee, means = train_epoch(trainee, rates, _fold_in(key, np.int32(epoch)))
        jax.block_until_ready(means)
        seconds = {"train_seconds": watch.working()}

        watch = Stopwatch()
        # Batches come in time order, so the last step's parameters favour the last events.
        params = trainee.mean if config.average_weights else trainee.params
        validation = validate(params)
        stopping = judge(stopping, params, validation, patience)
        reports = seeds.unstack((means, validation, stopping.stopped))
        seconds["validate_seconds"] = watch.working()

        for seed, record in list(running.items()):
            *outcome, stopped = reports[seed]
            record(_curves(task, epoch, *outcome) | seconds)
            if stopped:
                del running[seed]
        if not running:
            break
    return stopping.best.params


def _curves(task: int, epoch: int, means: dict, validation: Validation) -> dict[str, float]:
    terms = {name: float(mean) for name, mean in means.items()}
    count, right, loss = validation.totals.tolist()
    if not (validation.finite and math.isfinite(loss + sum(terms.values()))):
        raise TrainingError(
            f"task {task + 1}, epoch {epoch + 1}: a loss or node state is not finite; "
            "try a lower learning_rate"
        )
    if count:
        terms |= {"val_accuracy": 100 * right / count, "val_loss": loss / count}
    return {"task": task, "epoch": epoch} | terms
