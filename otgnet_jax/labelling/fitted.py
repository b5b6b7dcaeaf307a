"""`otgnet-plus` on all of a run's labels, whichever method made the run."""

from typing import NamedTuple

import numpy as np

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.graph.history import History
from otgnet_jax.learners import plus
from otgnet_jax.learners.plus.learner import NO_ENDS, PlusLearner
from otgnet_jax.methods.learner import Memory
from otgnet_jax.runs.checkpoint import Checkpoint


class Fitted(NamedTuple):
    learner: PlusLearner
    history: History
    memory: Memory


def on_every_label(checkpoint: Checkpoint) -> Fitted:
    """A run's own scores serve if they already rest on every label."""
    truth, history, memory = checkpoint.catalogue.truth, checkpoint.history, checkpoint.memory
    label = np.where(truth < len(history.class_task), truth, NO_LABEL)
    learner = PlusLearner(plus.METHOD, checkpoint.config)
    if "trust" not in memory or not np.array_equal(label, history.label):
        history = history._replace(label=label)
        memory = learner.solve(history, memory.get("ends", NO_ENDS))
    return Fitted(learner, history, memory)
