"""`python -m experiments.departures DATA`: the effect of each departure of the authors' code.

Each is a plug-in, and none is given a hidden label.
"""

import statistics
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
from otgnet_jax import triads
from otgnet_jax.cli.exits import run_app
from otgnet_jax.data.graph import TEST
from otgnet_jax.engine.snapshot import Snapshot
from otgnet_jax.graph.history import History, Task
from otgnet_jax.learners.temporal import Start, TemporalLearner
from otgnet_jax.methods.learner import Learned, Logits, Memory, Method, Recorder
from otgnet_jax.methods.triad_replay import TriadReplay
from otgnet_jax.models import OTGNet
from otgnet_jax.models.layers import dropout
from otgnet_jax.runs import scoring


class FrozenHeads(OTGNet):
    """The last layer keeps its random start."""

    def setup(self) -> None:
        super().setup()
        spread = nn.initializers.normal((2 / (self.config.head_width + 3)) ** 0.5)  # Glorot's
        self.frozen = self.param("frozen", spread, (self.config.head_width, self.classes))

    def classify(self, embedding: Array, features: Array, key: PRNGKeyArray | None) -> Array:
        hidden = nn.relu(self.head_state(embedding) + self.head_features(features))
        return dropout(key, 0, hidden, self.config.dropout) @ jax.lax.stop_gradient(self.frozen)


@dataclass(frozen=True)
class WrongInfluence(TriadReplay):
    """A node's score is minus the product of its gradient with the task's."""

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
    """Only stored nodes carry a state into a task. A node is scored on its own period's states."""

    def start(self, memory: Memory | None, task: Task, record: Recorder) -> Start:
        if memory:
            stored = np.isin(np.arange(len(memory["state"])), memory["strategy"]["buffer"]["nodes"])
            memory = memory | {"state": memory["state"] * stored[:, None]}
        return super().start(memory, task, record)

    def remember(self, memory: Memory, before: Memory | None, task: Task) -> None:
        memory["saved"] = (before or {}).get("saved", {}) | {f"{task.index:04}": memory["state"]}

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        found = super().score(memory, history, nodes)
        for _, state in sorted(memory["saved"].items(), reverse=True):
            arrived = nodes < len(state)  # rows are in order of arrival
            then = super().score(memory | {"state": state}, history, nodes[arrived])
            found.logits[arrived] = then.logits
        return found


PLAIN = Method(OTGNet, TriadReplay, learner=Logged)
DEPARTURES = {
    "none": PLAIN,
    "heads that are never trained": replace(PLAIN, backbone=FrozenHeads),
    "states reset, and saved per task": replace(PLAIN, learner=SavedStates),
    "influence without Hessian, and with the wrong sign": replace(PLAIN, strategy=WrongInfluence),
    "all three": Method(FrozenHeads, WrongInfluence, learner=SavedStates),
}


def misfiled(ends: np.ndarray, asked: np.ndarray, right: np.ndarray, batch_size: int) -> float:
    """The accuracy when a batch's k-th test result is filed under the node of its k-th event.

    `ends` is [events, 2]; `asked` and `right` are masks over nodes.
    """
    ends = ends[asked[ends].any(axis=1)]
    event, side = np.nonzero(asked[ends])
    table = pd.DataFrame(
        {"batch": event // batch_size, "side": side, "right": right[ends[event, side]]}
    )
    place = table.batch * batch_size + table.groupby(["batch", "side"]).cumcount()
    table["node"] = ends[place, side]
    last = table.sort_values(["batch", "side"], kind="stable").drop_duplicates("node", keep="last")
    return 100 * float(last.right.mean())


def misfiled_summary(result: otg.Result) -> scoring.Summary:
    last, matrix = result.checkpoint, []
    catalogue, events, bounds = last.catalogue, last.history.facts.events, [0]
    ends, own_task = np.c_[events.src, events.dst], catalogue.class_task[catalogue.truth]
    for notes in (entry["notes"] for entry in last.log):
        logits, right = np.array(notes["logits"]), np.zeros(len(own_task), bool)
        nodes = np.flatnonzero(last.history.held_out)[: len(logits)]
        truth = np.minimum(catalogue.truth[nodes], logits.shape[1] - 1)
        right[nodes] = (
            scoring.within_task(logits, truth, catalogue.class_task[: logits.shape[1]]) == truth
        )
        bounds.append(notes["events"])
        asked = [(catalogue.split == TEST) & (own_task == task) for task in range(len(bounds) - 1)]
        periods, size = np.split(ends, bounds[1:]), last.config.batch_size
        matrix.append([misfiled(*pair, right, size) for pair in zip(periods, asked, strict=False)])
    return scoring.summarise(matrix)  # type: ignore[arg-type]


def main(
    data: Path,
    preset: str = "yelp",
    epochs: int = 15,
    seeds: Annotated[int, typer.Option(min=2, help="Each also draws its own split.")] = 3,
) -> None:
    """Print task-incremental AP and AF with each departure, scored rightly and misfiled."""
    otg.use_compilation_cache()
    config = otg.Config.create(preset, epochs=epochs)
    graph = otg.load(data, classes_per_task=config.classes_per_task)
    print("| Departure | AP | AF | AP, misfiled | AF, misfiled |\n|---|--:|--:|--:|--:|")
    for name, method in DEPARTURES.items():
        otg.register(name, method)
        configs = (config.with_settings(method=name, seed=s, split_seed=s) for s in range(seeds))
        results = [otg.run(graph, each) for each in configs]
        rows = [(*r.task_incremental[:2], *misfiled_summary(r)[:2]) for r in results]
        cells = (
            f"{statistics.mean(c):.1f} ± {statistics.stdev(c):.1f}" for c in zip(*rows, strict=True)
        )
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    run_app(lambda: typer.run(main))
