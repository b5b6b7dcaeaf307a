"""A task's arrays on the device. They cover only the nodes and events that the task reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from otgnet_jax.engine import seeds
from otgnet_jax.engine.calls import Call, in_blocks, in_calls
from otgnet_jax.engine.shapes import GROUP, Shapes, for_replay
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.batches import Batch, Layout, in_chunks, lay_out, most_per_batch, unstacked
from otgnet_jax.graph.history import Task
from otgnet_jax.graph.padding import pad_rows, room
from otgnet_jax.graph.queries import Values, readouts, walk
from otgnet_jax.graph.state import GraphState, Nodes, states_of
from otgnet_jax.models.backbone import reach_of

STREAM_BATCHES = 4  # in one call on an accelerator; empty ones change nothing
VALIDATION_ROWS = 256


class Replayed(NamedTuple):
    """One seed's replayed rows, dealt to parts on the host."""

    layout: Layout
    targets: PyTree


class Replay(NamedTuple):
    """The same on the device. Each step takes the next of the first `used` parts."""

    parts: tuple[Batch, PyTree]
    used: Int[Values, ""]

    def part(self, step: Values) -> tuple[Batch, PyTree]:
        return jax.tree.map(lambda column: column[step % self.used], self.parts)


class Workspace(NamedTuple):
    graph: GraphState  # with the states of the period's start
    blocks: Call  # of the node table
    stream: list[Call]  # of queries that index the node table directly
    train: list[Call]
    validation: list[tuple[Batch, Values]]
    replay: Replay | None
    constants: Any
    members: np.ndarray  # on the host: the node that each row of the table stands for
    shapes: Shapes


def deal_replay(
    model: Snapshot, task: Task, nodes: np.ndarray, targets: PyTree, rng: np.random.Generator
) -> Replayed:
    """Parts of at most `replay_batch` rows, each a random share of all classes."""
    groups, most = -(-len(nodes) // GROUP), -(-(model.network.config.replay_batch or 0) // GROUP)
    parts = max(-(-groups // most), 1) if most else 1
    part = np.repeat(rng.permutation(groups) % parts, GROUP)[: len(nodes)]
    order = np.argsort(part, kind="stable")
    unit, reach = task.history.time_unit, reach_of(model.network)
    queries = readouts(task.training.stored, nodes[order], unit, reach)
    return Replayed(
        Layout.of(queries, part[order], parts), jax.tree.map(lambda x: x[order], targets)
    )


def prepare(
    task: Task,
    models: Sequence[Snapshot],
    shapes: Shapes,
    train: Layout | None = None,
    validation: np.ndarray | None = None,
    replays: Sequence[Replayed] = (),
    constants: Sequence[Any] = (None,),
) -> Workspace:
    """One workspace for all seeds, who share all but states, replayed rows and constants."""
    history, network = task.history, models[0].network
    config, reach, none = network.config, reach_of(network), np.zeros(0, np.int32)
    nobody = np.zeros(len(history.label), bool)
    stream, batch = walk(task.stream, nobody, config.batch_size, history.time_unit, reach)
    validation = none if validation is None else validation
    held_out = readouts(history.latest, validation, history.time_unit, reach)
    checks = Layout.in_order(held_out, VALIDATION_ROWS)
    reads = held_out.mentions().shape[1] - 1  # a readout names its own node twice
    layouts = [each for each in (train, checks, *(r.layout for r in replays)) if each is not None]

    read = nobody.copy()
    for named in (stream.mentions(), *(layout.nodes for layout in layouts)):
        read[named] = True
    members, row_of = np.flatnonzero(read), (np.cumsum(read, dtype=np.int32) - 1).__getitem__

    needed = Shapes(
        *(train.most() if train else (0, 0)),
        stream_rows=most_per_batch(batch) or 1,
        table=room(len(members), least=20 * config.batch_size, steps_per_doubling=2),
        edges=room(len(history.edge_features), least=2**16) if reach.edges else 0,
    )
    replayed = for_replay(config, [each.layout for each in replays], reads)
    shapes = shapes.holding(needed._replace(**replayed), config.batch_size)

    def on_device(replayed: Replayed) -> Replay:
        layout, shape = replayed.layout, (replayed.layout.batches, GROUP * shapes.replay_groups)
        parts = layout.stacked(shape[1], shapes.replay_nodes, row_of)
        both = parts, lay_out(replayed.targets, layout.batch, shape)
        slots = shapes.replay_parts if config.replay_batch else 1
        return Replay(jax.tree.map(lambda x: pad_rows(x, slots), both), np.array(shape[0], "i4"))

    padded = pad_rows(members, shapes.table)
    table = Nodes.of(history, models[0].state, padded)
    states = [table.state, *(states_of(model.state, padded) for model in models[1:])]
    edges = pad_rows(history.edge_features, shapes.edges) if reach.edges else None
    graph = GraphState(table._replace(state=seeds.stack(states)), models[0].class_task, edges)
    shape = batch.max(initial=-1) + 1, shapes.stream_rows
    checked = checks.stacked(VALIDATION_ROWS, VALIDATION_ROWS * reads, row_of)
    labels = in_chunks(history.val_label[validation].astype(np.int32), VALIDATION_ROWS)
    arrays = (
        graph,
        in_blocks(shapes.table, len(members)),
        in_calls(lay_out(stream.map_nodes(row_of), batch, shape), STREAM_BATCHES),
        in_calls(train.stacked(*shapes.of_batch(), row_of), 1) if train else [],
        list(zip(unstacked(checked), labels, strict=True)),
        seeds.stack([on_device(each) for each in replays])
        if shapes.replay_groups and replays
        else None,
        seeds.stack(constants),
    )
    return Workspace._make([*seeds.to_devices(arrays), members, shapes])
