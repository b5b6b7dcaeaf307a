"""An epoch's batches of nodes, and the compiled step on one of them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, Trainee, descend, tally
from otgnet_jax.engine.objective import Step, StepLoss
from otgnet_jax.engine.static_snapshot import Drawable, Exact
from otgnet_jax.graph.batches import lay_out, unstacked
from otgnet_jax.graph.queries import Values
from otgnet_jax.methods.strategy import Plan
from otgnet_jax.models.speed import step_key
from otgnet_jax.models.static import StaticBackbone

MAX_ROWS = 128  # nodes in a batch
MIN_STEPS = 16  # in an epoch, so that a small task converges in as many epochs as a large one


class NodeBatch(NamedTuple):
    """One batch. If any node is replayed, such nodes fill its first half."""

    nodes: Int[Values, "*steps rows"]
    replayed: Bool[Values, "*steps rows"]
    targets: PyTree  # zero for the other rows
    scale: Float[Values, "*steps"]  # all replayed nodes, over those in the batch


def shuffle(plan: Plan, batch_size: int, rng: np.random.Generator) -> list[NodeBatch]:
    """A row per node or more. Each kind fills its share by cycling through a random order."""
    rows, stored = min(batch_size + batch_size % 2, MAX_ROWS), len(plan.replayed)
    steps, half = max(-(-(len(plan.trained) + stored) // rows), MIN_STEPS), rows // 2 * (stored > 0)
    picks = np.resize(rng.permutation(stored), (steps, half))
    trained = np.resize(rng.permutation(plan.trained), (steps, rows - half))
    targets = jax.tree.map(lambda column: column[picks.ravel()], plan.targets)
    draws = NodeBatch(
        np.hstack([plan.replayed[picks], trained], dtype=np.int32),
        np.tile(np.arange(rows) < half, (steps, 1)),
        lay_out(targets, np.arange(steps).repeat(half), (steps, rows)),
        np.full(steps, stored / max(half, 1), np.float32),
    )
    return unstacked(draws)


@compiled(static=2, donate=2, stored=True)
def train_step(
    network: StaticBackbone,
    objective: StepLoss,
    trainee: Trainee,
    draw: NodeBatch,
    graph: Drawable,
    constants: Any,
    rates: Rates,
) -> Trainee:
    key = step_key(trainee.key, trainee.steps)

    def losses(params: PyTree) -> Array:
        output = graph.output(network, params, draw.nodes, key, noisy=True)
        rerun = lambda params: graph.output(network, params, draw.nodes, key, False)  # noqa: E731
        step = Step(params, output, ~draw.replayed, graph.class_task, rerun)
        loss = objective.batch_loss(step, constants)
        if draw.targets is None:
            return loss
        step = step._replace(scored=draw.replayed)
        return loss + draw.scale * objective.replay_loss(step, draw.targets, constants)

    loss, grads = jax.value_and_grad(losses)(trainee.params)
    return descend(trainee, grads, {"loss": loss}, rates, ())


@compiled(static=1, stored=True)
def validate(network: StaticBackbone, nodes: Exact, params: PyTree) -> Array:
    logits, per_task = nodes.output(network, params).logits, network.config.per_task_heads
    return tally(logits, nodes.labels, nodes.labels >= 0, nodes.class_task, per_task)
