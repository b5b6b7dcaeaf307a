"""Adam, validation and early stopping, shared by every method that trains."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.config import Config
from otgnet_jax.errors import TrainingError
from otgnet_jax.methods.learner import Recorder
from otgnet_jax.models.layers import cross_entropy, own_head
from otgnet_jax.stopwatch import Stopwatch

_ADAM = optax.scale_by_adam()


class Trainee(NamedTuple):
    params: Any
    moments: Any
    mean: Any  # of the parameters over this epoch's steps
    steps: Any


class Rates(NamedTuple):
    """Traced, so that changing one compiles nothing."""

    main: Any
    side: Any
    decay: Any


class Validation(NamedTuple):
    totals: Array  # the sum of `tally` over the validation nodes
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
    return Trainee(
        params, moments, optax.incremental_update(params, trainee.mean, 1 / count), count
    )


def tally(logits: Array, labels: Array, real: Array, class_task: Array, per_task: bool) -> Array:
    """Rows, right answers and summed loss."""
    logits = own_head(logits, labels, class_task, per_task)
    columns = jnp.ones(len(labels)), logits.argmax(-1) == labels, cross_entropy(logits, labels)
    return jnp.where(real, jnp.stack(columns), 0).sum(-1)


@jax.jit
def new_trainee(params: Any) -> Trainee:
    return Trainee(params, _ADAM.init(params), params, jnp.float32(0))


def fit(
    params: Any,
    train_epoch: Callable[[Trainee, Rates, PRNGKeyArray], tuple[Trainee, dict[str, Array]]],
    validate: Callable[[Any], tuple[Validation, Any]],
    config: Config,
    task: int,
    key: PRNGKeyArray,
    record: Recorder,
) -> tuple[Any, Any]:
    """The parameters of the best epoch, and what `validate` gave along with them.

    The best has the highest validation accuracy, and then the lowest loss. With no validation
    node it is the last.
    """
    assert config.learning_rate is not None
    trainee, best, best_merit, best_epoch = new_trainee(params), (params, None), (-1.0, 0.0), 0
    for epoch in range(config.epochs):
        rate = config.learning_rate * 0.5 ** (epoch // config.halve_rate_every)
        rates = Rates(*np.array([rate, config.bottleneck_rate, config.weight_decay], np.float32))

        watch = Stopwatch()
        trainee = trainee._replace(steps=np.float32(0))
        trainee, means = train_epoch(trainee, rates, jax.random.fold_in(key, epoch))
        terms = {name: float(mean) for name, mean in means.items()}
        seconds = {"train_seconds": watch.working()}

        watch = Stopwatch()
        # Batches come in time order, so the last step's parameters favour the last events.
        params = trainee.mean if config.average_weights else trainee.params
        validation, extra = validate(params)
        count, right, loss = np.asarray(validation.totals).tolist()
        seconds["validate_seconds"] = watch.working()

        if not (validation.finite and math.isfinite(loss + sum(terms.values()))):
            raise TrainingError(
                f"task {task + 1}, epoch {epoch + 1}: a loss or node state is not finite; "
                "try a lower learning_rate"
            )
        if count:
            terms |= {"val_accuracy": 100 * right / count, "val_loss": loss / count}
        record({"task": task, "epoch": epoch} | terms | seconds)
        if (right, -loss) >= best_merit:
            best, best_merit, best_epoch = (params, extra), (right, -loss), epoch
        elif epoch - best_epoch >= config.patience:
            break
    return best
