"""`python -m experiments.departures DATA`: the effect of each departure of the authors' code.

Each is a plug-in, and none is given a hidden label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import typer
from jaxtyping import Array, PRNGKeyArray

import otgnet_jax as otg
from experiments.tables.formats import ResultTable
from experiments.tables.rows import spread
from otgnet_jax import triads
from otgnet_jax.cli.exits import run_app
from otgnet_jax.data.graph import TEST, VAL
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.engine.workspace import Workspace
from otgnet_jax.graph.history import History, Task
from otgnet_jax.graph.neighbours import Latest, NeighbourIndex
from otgnet_jax.learners.temporal import Start, TemporalLearner
from otgnet_jax.methods import buffer
from otgnet_jax.methods.buffer import Buffer
from otgnet_jax.methods.learner import Learned, Logits, Memory, Method, Recorder
from otgnet_jax.methods.triad_replay import TriadReplay
from otgnet_jax.models import OTGNet
from otgnet_jax.models.layers import dropout
from otgnet_jax.runs import scoring


class FrozenHeads(OTGNet):
    """The last layer keeps its random start, which the authors draw from one fixed seed."""

    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        hidden = nn.relu(self.head_state(embedding) + self.head_features(features))
        spread = (2 / (self.config.head_width + 3)) ** 0.5  # Glorot's, for three classes
        head = np.random.default_rng(0).normal(0, spread, (self.classes, self.config.head_width))
        return dropout(key, 0, hidden, self.config.dropout) @ np.float32(head.T)


@dataclass(frozen=True)
class WrongInfluence(TriadReplay):
    """A node's score is minus the product of its gradient with the task's.

    The authors run LiSSA at a scale of 10⁹ without damping, which removes the Hessian. They also
    average per tensor in place of a dot product, which is not copied here.
    """

    def scores(
        self, found: triads.Triads, model: Snapshot, task: Task, key: PRNGKeyArray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        fixed, chunks = (
            (model.network, model.params, model.class_task),
            [*model.examples(task.fresh)],
        )
        gradient = jax.tree.map(lambda *parts: sum(parts), *(_gradient(*fixed, c) for c in chunks))
        slopes = np.concatenate([_slopes(*fixed, chunk, gradient) for chunk in chunks])
        own, scores = -slopes[: len(task.fresh)], np.zeros(len(task.history.label))
        scores[task.fresh] = (own - own.min()) / (np.ptp(own) or 1)
        return scores, triads.score(found, scores), {}


@dataclass(frozen=True)
class TriadsOnly(TriadReplay):
    """No single nodes fill the budget where triads share their nodes."""

    def refilled(self, *arguments: Any) -> tuple[Buffer, dict]:  # type: ignore[override]
        stored, notes = super().refilled(*arguments)
        return buffer.take(stored, stored["kind"] != buffer.SINGLE), notes


@dataclass(frozen=True)
class TheirReplay(TriadsOnly, WrongInfluence):
    pass


@partial(jax.jit, static_argnums=0)
def _gradient(network: Any, params: Any, class_task: Array, rows: Any) -> Any:
    return jax.grad(lambda params: Snapshot.losses(network, params, class_task, rows).sum())(params)


@partial(jax.jit, static_argnums=0)
def _slopes(network: Any, params: Any, class_task: Array, rows: Any, direction: Any) -> Array:
    losses = partial(Snapshot.losses, network, class_task=class_task, rows=rows)
    return jax.jvp(losses, (params,), (direction,))[1]


class Logged(TemporalLearner):
    """Notes every hidden node's logits after each task, so that they can be scored in two ways."""

    def __init__(self, method: Method, config: otg.Config) -> None:
        """The parts get only what OTGNet's own do, so that all seeds share compiled code."""
        super().__init__(method, config)
        self.strategy = method.strategy(config.for_part(TriadReplay))

    def network(self, history: History, classes: int) -> Any:
        return super().network(history, classes).clone(config=self.config.for_part(OTGNet))

    def learn_together(self, turns: Any, task: Task) -> list[Learned]:
        learned = super().learn_together(turns, task)
        for turn, (memory, notes) in zip(turns, learned, strict=True):
            self.remember(memory, turn.memory, task)
            hidden = np.flatnonzero(task.history.held_out)
            notes["logits"] = self.score(memory, task.history, hidden).logits.tolist()
            notes["events"] = len(task.history.facts.events.time)
        return learned

    def remember(self, memory: Memory, before: Memory | None, task: Task) -> None:
        pass


class SavedStates(Logged):
    """Only stored nodes carry a state into a task. A node is scored as its own period ended."""

    def start(self, memory: Memory | None, task: Task, record: Recorder) -> Start:
        if memory:
            stored = np.isin(np.arange(len(memory["state"])), memory["strategy"]["buffer"]["nodes"])
            memory = memory | {"state": memory["state"] * stored[:, None]}
        return super().start(memory, task, record)

    def remember(self, memory: Memory, before: Memory | None, task: Task) -> None:
        history = task.history
        now = {"state": memory["state"], "guess": history.guess, "latest": history.latest._asdict()}
        memory["saved"] = (before or {}).get("saved", {}) | {f"{task.index:04}": now}

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        found = super().score(memory, history, nodes)
        for _, saved in sorted(memory["saved"].items(), reverse=True):
            arrived = nodes < len(saved["state"])  # rows are in order of arrival
            then = history._replace(guess=saved["guess"], latest=Latest(**saved["latest"]))
            scored = super().score(memory | {"state": saved["state"]}, then, nodes[arrived])
            found.logits[arrived] = scored.logits
        return found


class NoEarlierNeighbours(Logged):
    """Training finds neighbours in its own period alone, so a replayed node has none."""

    def prepare(self, starts: Sequence[Start], task: Task) -> Workspace:
        index = task.training
        own = NeighbourIndex(Latest.empty(*index.stored.nodes.shape), index.events, index.numbers)
        return super().prepare(starts, replace(task, training=own))


class TheirLearner(NoEarlierNeighbours, SavedStates):
    pass


PLAIN = Method(OTGNet, TriadReplay, learner=Logged)
METHODS = {
    "plain": PLAIN,
    "frozen-heads": replace(PLAIN, backbone=FrozenHeads),
    "saved-states": replace(PLAIN, learner=SavedStates),
    "wrong-influence": replace(PLAIN, strategy=WrongInfluence),
    "triads-only": replace(PLAIN, strategy=TriadsOnly),
    "no-earlier-neighbours": replace(PLAIN, learner=NoEarlierNeighbours),
    "all-departures": Method(FrozenHeads, TheirReplay, learner=TheirLearner),
}
# Each row's method, and how it is scored.
ROWS: dict[str, tuple[str, dict[str, bool]]] = {
    "None": ("plain", {}),
    "Heads that are never trained": ("frozen-heads", {}),
    "States reset, and saved per task": ("saved-states", {}),
    "Influence with no Hessian and the wrong sign": ("wrong-influence", {}),
    "Only triads are stored": ("triads-only", {}),
    "Replayed nodes have no neighbours": ("no-earlier-neighbours", {}),
    "Results filed under the wrong nodes": ("plain", {"misfile": True}),
    "No test node that meets a validation node": ("plain", {"narrow": True}),
    "The first five together": ("all-departures", {}),
    "All seven together": ("all-departures", {"misfile": True, "narrow": True}),
}


def misfiled(ends: np.ndarray, asked: np.ndarray, right: np.ndarray, batch_size: int) -> np.ndarray:
    """What is left when a batch's k-th result is filed under the node of its k-th event.

    `ends` is [test events, 2]; `asked` and `right` are masks over nodes.
    """
    event, side = np.nonzero(asked[ends])
    table = pd.DataFrame(
        {"batch": event // batch_size, "side": side, "right": right[ends[event, side]]}
    )
    place = table.batch * batch_size + table.groupby(["batch", "side"]).cumcount()
    table["node"] = ends[place, side]
    last = table.sort_values(["batch", "side"], kind="stable").drop_duplicates("node", keep="last")
    return last.right.to_numpy()


def summary(result: otg.Result, misfile: bool = False, narrow: bool = False) -> scoring.Summary:
    """Task-incremental AP and AF, with either of the two departures in scoring."""
    last = result.checkpoint
    catalogue, events = last.catalogue, last.history.facts.events
    notes = [entry["notes"] for entry in last.log]
    periods = np.split(np.c_[events.src, events.dst], [each["events"] for each in notes[:-1]])
    is_test, own_task = catalogue.split == TEST, catalogue.class_task[catalogue.truth]

    def accuracy(task: int, right: np.ndarray, arrived: int) -> float | None:
        ends, asked = periods[task], is_test & (own_task == task)
        asked[arrived:] = False
        if narrow:
            asked &= np.isin(np.arange(len(asked)), ends)
            asked[ends[(catalogue.split[ends] == VAL).any(axis=1)]] = False
        tested = ends[is_test[ends].any(axis=1)]
        filed = misfiled(tested, asked, right, last.config.batch_size) if misfile else right[asked]
        return 100 * float(filed.mean()) if len(filed) else None

    matrix = []
    for learned, entry in enumerate(last.log, 1):
        logits, right = np.array(entry["notes"]["logits"]), np.zeros(len(own_task), bool)
        nodes = np.flatnonzero(last.history.held_out)[: len(logits)]
        truth = np.minimum(catalogue.truth[nodes], logits.shape[1] - 1)
        known = catalogue.class_task[: logits.shape[1]]
        right[nodes] = scoring.within_task(logits, truth, known) == truth
        matrix.append([accuracy(task, right, entry["nodes"]) for task in range(learned)])
    return scoring.summarise(matrix)


def table(graph: otg.TemporalGraph, preset: str, seeds: int, **settings: Any) -> ResultTable:
    config, results = otg.Config.create(preset, **settings), {}
    for name, method in METHODS.items():
        otg.register(name, method)
        configs = (config.with_settings(method=name, seed=s, split_seed=s) for s in range(seeds))
        results[name] = [otg.run(graph, each) for each in configs]
    rows: list[dict[Any, Any]] = []
    for row, (name, scored) in ROWS.items():
        ap, af, *_ = zip(*(summary(result, **scored) for result in results[name]), strict=True)
        rows.append({"Departure": row, "AP": spread(ap), "AF": spread(af)})
    changes = "; ".join(f"{name} = {value}" for name, value in settings.items())
    caption = (
        f"OTGNet's task-incremental test AP and AF in percent: mean ± standard deviation over "
        f"{seeds} seeds, each with its own split. Settings are the paper's for "
        f"{preset.capitalize()}, except: {changes}."
    )
    return ResultTable("departures", "The departures of the authors' code", caption, rows)


def main(
    data: Path,
    out: Annotated[Path | None, typer.Option(help="A folder for the table's files.")] = None,
    preset: str = "yelp",
    epochs: int = 15,
    seeds: Annotated[int, typer.Option(min=1, help="Each also draws its own split.")] = 3,
) -> None:
    """Print task-incremental AP and AF with each departure, and with all of them."""
    otg.use_compilation_cache()
    graph = otg.load(data, classes_per_task=otg.Config.create(preset).classes_per_task)
    found = table(graph, preset, seeds, epochs=epochs)
    print(found.markdown())
    if out:
        out.mkdir(parents=True, exist_ok=True)
        found.write(out)


if __name__ == "__main__":
    run_app(lambda: typer.run(main))
