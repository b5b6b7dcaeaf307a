"""What the run loop asks of a method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.engine.compiler import compiled
from otgnet_jax.graph.history import History, Task

# Nested dicts of arrays: all that a method keeps between tasks. Checkpoints store it as it is.
Memory = dict[str, Any]
# Takes one flat record of numbers per epoch.
Recorder = Callable[[dict[str, float]], None]


class Logits(NamedTuple):
    """One row per node."""

    logits: np.ndarray  # over the classes seen so far
    embedding: np.ndarray
    unknown: np.ndarray | None = None  # how likely the node's class is one not yet learned
    baseline: np.ndarray | None = None  # logits from the node's own text and features alone


class Learned(NamedTuple):
    memory: Memory
    notes: dict[str, Any]  # plain values for result.json; "select" is that stage's seconds


@dataclass(frozen=True)
class Method:
    """One row of the table of methods."""

    backbone: Any
    strategy: Any
    summary: str = ""
    learning_rate: float = 1e-3
    learner: type["Learner"] | None = None  # None: `TemporalLearner`
    settings: Mapping[str, Any] = field(default_factory=dict)  # its own, with their defaults
    over_budget: bool = False  # keeps more of earlier tasks than the replay budget; tables mark it


class Turn(NamedTuple):
    """One seed's part in learning a task."""

    learner: "Learner"
    memory: Memory | None
    record: Recorder


class Learner:
    """Stateless: everything it learns goes into the `Memory` that it returns."""

    # Whether it learns own data anew from all the facts: unless the data names tasks, it gets no
    # memory, and a task that holds every event and training node. `predict` then learns too.
    refits = False
    # Whether it scores each labelled node without that node's label. Where the data names neither
    # tasks nor a split, `History.label` then holds every label.
    cross_validates = False
    reads_text = False  # and only raw facts: hashed text and all that `History` derives is left out

    def __init__(self, method: Method, config: Config) -> None:
        self.method = method
        self.config = config

    @property
    def reads_edges(self) -> bool:
        """Whether the events' features can reach the method."""
        return False

    def learn(self, memory: Memory | None, task: Task, record: Recorder) -> Learned:
        """Trains on a task. `memory` is None for the first."""
        raise NotImplementedError

    def learn_together(self, turns: Sequence[Turn], task: Task) -> list[Learned]:
        """`learn` for learners that differ from this one only in seed and learning rate."""
        return [learner.learn(memory, task, record) for learner, memory, record in turns]

    def advance(self, memory: Memory, task: Task) -> Memory:
        """Takes in a period's events without training."""
        raise NotImplementedError

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        raise NotImplementedError

    def buffer(self, memory: Memory) -> Memory | None:
        """The stored nodes, in the columns of `buffer.empty`."""
        return memory.get("strategy", {}).get("buffer")

    def rng(self, task: Task) -> np.random.Generator:
        """For a method that runs on the host, and so should leave the devices alone."""
        return np.random.default_rng([self.config.seed, task.index])

    def keys(self, task: Task) -> tuple[jax.Array, ...]:
        """For initialising, training and selecting. They depend on the seed and the task alone."""
        return _keys(np.uint32(self.config.seed), np.uint32(task.index))


@compiled(runs="briefly")
def _keys(seed: jax.Array, task: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(jax.random.fold_in(jax.random.key(seed), task), 3))


def host_rng(key: jax.Array, *stream: int) -> np.random.Generator:
    """A NumPy generator that follows from a key and, for example, a class."""
    return np.random.default_rng([*np.asarray(jax.random.key_data(key)).tolist(), *stream])


def grow_like(template: Any, tree: Any) -> Any:
    """Pads each array of `tree` with zeros up to the shape in `template`: room for new classes."""

    def grow(like: Any, leaf: Any) -> np.ndarray:
        missing = [(0, max(a - b, 0)) for a, b in zip(like.shape, leaf.shape, strict=True)]
        return np.pad(leaf, missing) if missing else np.asarray(leaf)

    return jax.tree.map(grow, template, tree)
