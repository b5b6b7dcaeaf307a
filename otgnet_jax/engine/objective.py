"""What a compiled step shows a strategy, and the losses that it asks for in return."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Bool, Int, PyTree

from otgnet_jax.graph.queries import Values
from otgnet_jax.models.backbone import Output


class Step(NamedTuple):
    """One batch, or one part of the replayed rows, as the network saw it."""

    params: PyTree
    output: Output
    scored: Bool[Values, " rows"]  # false for padding and for nodes that add no loss
    class_task: Int[Values, " classes"]
    rerun: Callable[[PyTree], Output]  # the same rows under other parameters, without dropout

    @property
    def label(self) -> Int[Values, " rows"]:
        return self.output.label


class StepLoss(Protocol):
    def batch_loss(self, step: Step, constants: Any) -> Array: ...

    def replay_loss(self, step: Step, targets: Any, constants: Any) -> Array: ...
