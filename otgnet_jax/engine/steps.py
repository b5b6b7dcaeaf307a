"""The compiled loops of a temporal backbone: one training epoch, and one pass without training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from otgnet_jax.engine.compiler import compiled
from otgnet_jax.engine.fitting import Rates, Trainee, Validation, descend, tally
from otgnet_jax.engine.workspace import TABLE_BLOCK, Workspace
from otgnet_jax.graph.batches import Batch
from otgnet_jax.methods.strategy import Step, Strategy
from otgnet_jax.models.backbone import Backbone, Nodes, NodesAt
from otgnet_jax.models.layers import rows
from otgnet_jax.models.precision import in_bfloat16

MOST_PROJECTIONS = 2**18  # rows of a table whose projected features `advance` keeps


@jax.tree_util.register_static
@dataclass(frozen=True)
class _TheState:
    """Stands for a code that is the node's state itself, which needs no second table."""


@compiled(static=2)
def train_epoch(
    network: Backbone,
    strategy: Strategy,
    space: Workspace,
    constants: Any,
    trainee: Trainee,
    rates: Rates,
    key: PRNGKeyArray,
) -> tuple[Trainee, dict[str, Array]]:
    """Walks the training batches from the period's first states. Gives each term's mean."""
    train, replay = space.work.train, space.work.replay
    assert train is not None
    # Drawn here, since splitting a key inside the loop costs as much as a small layer.
    keys = jax.random.split(key, len(train.stack.size))

    def see(params: Any, state: Array, batch: Batch, key: PRNGKeyArray, auxiliary: bool) -> Step:
        nodes = NodesAt(space.nodes._replace(state=state), batch.nodes)

        def run(params: Any, key: PRNGKeyArray | None = None, auxiliary: bool = False) -> Any:
            return _with(network, params)(nodes, batch, space.class_task, key, auxiliary)

        label, scored = nodes.take(batch.queries.centre).label, batch.queries.scored
        return Step(params, run(params, key, auxiliary), label, scored, space.class_task, run)

    def batch_loss(params: Any, state: Array, batch: Batch, key: PRNGKeyArray) -> tuple:
        step = see(params, state, batch, key, auxiliary=True)
        terms, loss = dict(step.output.terms), strategy.batch_loss(step, constants)
        auxiliary = terms.pop("loss", jnp.zeros(()))
        return loss + auxiliary, (step.output.state, terms | {"loss": loss, "auxiliary": auxiliary})

    def add_replay(params: Any, state: Array, key: PRNGKeyArray, totals: tuple) -> tuple:
        if replay is None:
            return totals

        def add_part(part: Array, totals: tuple) -> tuple:
            batch, targets = replay.at(part)
            own_key = jax.random.wrap_key_data(jax.random.key_data(key) ^ (part + 1).astype("u4"))

            def loss(params: Any) -> Array:
                step = see(params, state, batch, own_key, auxiliary=False)
                return strategy.replay_loss(step, targets, constants)

            return jax.tree.map(jnp.add, totals, jax.value_and_grad(loss)(params))

        return lax.fori_loop(0, replay.count, add_part, totals)

    # Called twice, to learn the names of the curves and in the loop, but traced once.
    batch_gradient = jax.jit(jax.grad(batch_loss, has_aux=True), inline=True)

    def step(index: Array, carry: tuple) -> tuple:
        trainee, state, pending, totals = carry
        state = _write(state, *pending)
        batch, key = train.at(index), keys[index]
        grads, (updates, terms) = batch_gradient(trainee.params, state, batch, key)
        replayed, grads = add_replay(trainee.params, state, key, (jnp.zeros(()), grads))
        terms["loss"] += replayed
        written = _targets(rows(batch.nodes, batch.queries.centre), batch.queries.writes, state)
        trainee = descend(trainee, grads, rates, network.side_networks)
        return trainee, state, (written, updates), jax.tree.map(jnp.add, totals, terms)

    # A batch's updates are written as the next batch starts. Written after its own reads, they
    # would make XLA copy the whole table in every step.
    state, centres = space.nodes.state, train.stack.queries.centre[0]
    pending = jnp.full_like(centres, len(state)), rows(state, centres)
    _, (_, terms) = jax.eval_shape(batch_gradient, trainee.params, state, train.at(0), keys[0])
    start = trainee, state, pending, jax.tree.map(jnp.zeros_like, terms)
    trainee, _, _, totals = lax.fori_loop(0, train.count, step, start)
    return trainee, {name: total / jnp.maximum(train.count, 1) for name, total in totals.items()}


@compiled(static=1)
def advance(network: Backbone, space: Workspace, params: Any) -> Array:
    """The states after all of the period's events.

    The parameters are fixed, so a node is encoded again only when its state changes, and in all
    but the largest tables it is projected once.
    """
    nodes, stream = space.nodes, space.work.stream
    if not network.state_width:
        return nodes.state
    apply = _with(network, params)

    def project(part: Nodes) -> Any:
        return apply(part.features, method="project")

    def encode(projected: Any, part: Nodes) -> Any:
        codes = apply(projected, part, method="encode")
        return jax.tree.map(lambda code: _TheState() if code is part.state else code, codes)

    def prepare(start: Any) -> tuple:
        block = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, TABLE_BLOCK), nodes)
        projected = project(block)
        return projected if keeps_projections else None, encode(projected, block)

    def add_block(index: Array, tables: tuple) -> tuple:
        start = index * TABLE_BLOCK
        put = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(put, tables, prepare(start))

    keeps_projections = len(nodes.state) <= MOST_PROJECTIONS
    blank = jax.tree.map(
        lambda block: jnp.zeros((len(nodes.state), *block.shape[1:]), block.dtype),
        jax.eval_shape(prepare, 0),
    )
    projections, codes = lax.fori_loop(0, -(-space.size // TABLE_BLOCK), add_block, blank)

    def step(index: Array, carry: tuple) -> tuple:
        tables, pending = carry
        state, codes = tables = flush(tables, *pending)
        codes = jax.tree.map(lambda x: state if _is_state(x) else x, codes, is_leaf=_is_state)
        queries = stream.at(index)
        _, updates = apply(codes, queries, None, method="propagate")
        updated = nodes.take(queries.centre)._replace(state=updates)
        projected = rows(projections, queries.centre) if keeps_projections else project(updated)
        new = updates, encode(projected, updated)
        return tables, (_targets(queries.centre, queries.writes, nodes.state), new)

    def flush(tables: tuple, targets: Array, new: tuple) -> tuple:
        return jax.tree.map(lambda table, part: _write(table, targets, part), tables, new)

    tables, centres = (nodes.state, codes), stream.stack.centre[0]
    blank = jax.tree.map(lambda table: rows(table, centres), tables)
    start = tables, (jnp.full_like(centres, len(nodes.state)), blank)
    tables, pending = lax.fori_loop(0, stream.count, step, start)
    return flush(tables, *pending)[0]


@compiled(static=1)
def validate(network: Backbone, space: Workspace, params: Any, state: Array) -> Validation:
    """Reads out the task's validation nodes from the states that `advance` gave."""
    batches = space.work.validation
    assert batches is not None

    def add_batch(index: Array, totals: Array) -> Array:
        batch, labels = batches.at(index)
        nodes = NodesAt(space.nodes._replace(state=state), batch.nodes)
        output: Any = _with(network, params)(nodes, batch, space.class_task)
        per_task = network.config.per_task_heads
        return totals + tally(
            output.logits, labels, batch.queries.scored, space.class_task, per_task
        )

    totals = lax.fori_loop(0, batches.count, add_batch, jnp.zeros(3))
    return Validation(totals, jnp.isfinite(state).all())


def _with(network: Backbone, params: Any) -> Callable:
    apply = partial(network.apply, {"params": params})
    return in_bfloat16(apply) if network.config.bfloat16 else apply


def _is_state(code: Any) -> bool:
    return isinstance(code, _TheState)


def _targets(nodes: Array, writes: Array, table: Array) -> Array:
    """Rows that write nothing aim past the table's end, where writes are dropped."""
    return jnp.where(writes, nodes, len(table))


def _write(table: Array, targets: Array, values: Array) -> Array:
    return table.at[targets].set(values, mode="drop", wrap_negative_indices=False)
