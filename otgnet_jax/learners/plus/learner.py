"""`otgnet-plus` as the run loop sees it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import History, Task
from otgnet_jax.methods.learner import Learned, Learner, Logits, Memory, Recorder
from otgnet_jax.tables.columns import invert

if TYPE_CHECKING:
    from otgnet_jax.learners.plus.committee import Committee

NO_ENDS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Parts:
    """What an ablation may leave out."""

    without: frozenset[str] = frozenset()  # of text, features, users, links, time and rhythm
    rounds: int = 2  # of learning from unlabelled nodes


class PlusLearner(Learner):
    """Its memory holds every node's scores. All else follows from the facts and the labels."""

    refits = cross_validates = reads_text = True

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        return Learned(self.advance(memory or {}, task), {})

    def advance(self, memory: Memory, task: Task) -> Memory:
        times, ends = task.history.facts.events.time, memory.get("ends", NO_ENDS)
        if task.history.facts.names_tasks and len(times):
            ends = np.union1d(ends, times.max())
        return self.solve(task.history, ends)

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        memory = self.solved(memory, history)
        logits = memory["logits"][nodes]
        return Logits(logits, logits, memory["unknown"][nodes], memory["baseline"][nodes])

    def solved(self, memory: Memory, history: History) -> Memory:
        """Older checkpoints held less, and those of format 1 only running sums."""
        return memory if "trust" in memory else self.solve(history, memory.get("ends", NO_ENDS))

    def solve(self, history: History, ends: np.ndarray) -> Memory:
        from otgnet_jax.learners.plus.novelty import unknown

        committee = self.committee(history, ends)
        verdict = committee.judge(self.method.strategy.rounds)
        row, column = invert(committee.sources.order), class_columns(history)
        return {
            "logits": verdict.logits[np.ix_(row, column)],
            "baseline": verdict.baseline[np.ix_(row, column)],
            "unknown": unknown(committee.sources, committee.known.nodes, verdict)[row],
            "weights": {str(round): own for round, own in enumerate(verdict.weights)},
            "sharpness": verdict.sharpness[row],
            "trust": verdict.trust,
            "ends": ends,
        }

    def committee(self, history: History, ends: np.ndarray) -> "Committee":
        # SciPy's solvers take a quarter of a second to import, which other methods should not pay.
        from otgnet_jax.learners.plus.committee import Committee
        from otgnet_jax.learners.plus.labels import Labels
        from otgnet_jax.learners.plus.sources import prepare

        labelled, column = history.label != NO_LABEL, class_columns(history)
        sources = prepare(history.facts, int(labelled.sum()), ends, self.method.strategy.without)
        nodes = np.flatnonzero(labelled[sources.order])
        return Committee(
            sources, Labels(nodes, column[history.label[sources.order[nodes]]], len(column))
        )


def class_columns(history: History) -> np.ndarray:
    """Each class's place in the committee, which orders them by key."""
    return invert(np.argsort(history.facts.class_keys))
