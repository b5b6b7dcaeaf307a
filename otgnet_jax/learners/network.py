"""What the learners that train a network have in common."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from otgnet_jax.config import Config
from otgnet_jax.engine.stopwatch import Stopwatch
from otgnet_jax.errors import InputError
from otgnet_jax.graph.history import History, Task
from otgnet_jax.graph.padding import room
from otgnet_jax.methods.calibration import calibrated
from otgnet_jax.methods.learner import Learned, Learner, Logits, Memory, Method, grow_like
from otgnet_jax.methods.strategy import Strategy

LEAST_CLASSES = 24  # room for this many from the start, as more room means compiling again
FIRST_TASKS = 3  # and, where the data names tasks, for this many like the first


class NetworkLearner(Learner):
    """Its memory holds the `params`, their room for `classes`, and the `strategy`'s own memory."""

    def __init__(self, method: Method, config: Config) -> None:
        super().__init__(method, config)
        self.strategy: Strategy = method.strategy(config.for_part(method.strategy))

    @property
    def reads_edges(self) -> bool:
        return self.method.backbone.reads_edges

    def class_room(self, memory: Memory | None, history: History) -> int:
        """Never less than the memory's: format 1 reserved room by another rule."""
        tasks = FIRST_TASKS if history.facts.names_tasks and not memory else 1
        needed = LEAST_CLASSES * room(-(-tasks * len(history.class_task) // LEAST_CLASSES), 1, 2)
        return max(needed, stored_room(memory)) if memory else needed

    def network(self, history: History, classes: int) -> Any:
        backbone = self.method.backbone
        edges = {"edge_width": history.edge_features.shape[1]} if self.reads_edges else {}
        return backbone(self.config.for_part(backbone), classes, **edges)

    def snapshot(self, memory: Memory, history: History) -> Any:
        raise NotImplementedError

    def restored(self, memory: Memory | None, blank: PyTree, classes: int) -> tuple[PyTree, Memory]:
        """The parameters and the strategy's memory, with room for the task's classes."""
        kept = self.strategy.init(blank, classes)
        if not memory:
            return blank, kept
        stored = {name: memory["strategy"].get(name, kept[name]) for name in kept}
        params, grown = grow_like((blank, kept), (memory["params"], stored))
        return params, memory["strategy"] | grown

    def finished(
        self, model: Any, kept: Memory, task: Task, key: PRNGKeyArray, **own: Any
    ) -> Learned:
        with Stopwatch() as watch:
            kept, notes = self.strategy.end_task(kept, model, task, key)
        classes = np.asarray(model.network.classes)
        memory = {"params": model.params, "classes": classes, "strategy": kept, **own}
        return Learned(memory, notes | {"select": watch.working()})

    def score(self, memory: Memory, history: History, nodes: np.ndarray) -> Logits:
        output = self.snapshot(memory, history).read(nodes, training=False)
        logits = self.strategy.logits(memory["strategy"], output)[:, : len(history.class_task)]
        if fitted := memory["strategy"].get("calibration"):
            logits = calibrated(logits, fitted, history, nodes)
        return Logits(logits, output.embedding)


def stored_room(memory: Memory) -> int:
    """A static network of format 1 stored no `classes`."""
    return int(memory["classes"]) if "classes" in memory else len(memory["params"]["head"]["bias"])


def only_params(network: Any, variables: Any) -> PyTree:
    if others := sorted(variables.keys() - {"params"}):
        raise InputError(
            f"{type(network).__name__} keeps {', '.join(others)} beside its parameters, as "
            "BatchNorm does. A batch's statistics would count its padding and make a node's class "
            "depend on which others are scored with it; use LayerNorm"
        )
    return variables["params"]
