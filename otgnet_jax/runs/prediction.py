"""Classes, confidences and embeddings for nodes, under the user's own names."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from otgnet_jax.data.graph import SPLIT_NAMES
from otgnet_jax.registry import make_learner
from otgnet_jax.runs.checkpoint import Checkpoint


class Prediction(NamedTuple):
    """The arrays have one row per row of `table`."""

    table: pd.DataFrame  # node, predicted, confidence, split; `unknown` if the method gives it
    probabilities: np.ndarray  # one column per entry of `classes`
    embeddings: np.ndarray
    classes: tuple[str, ...]
    skipped_events: int = 0  # already covered by the checkpoint


def classify(checkpoint: Checkpoint, nodes: np.ndarray) -> Prediction:
    catalogue = checkpoint.catalogue
    scores = make_learner(checkpoint.config).score(checkpoint.memory, checkpoint.history, nodes)
    probabilities = softmax(scores.logits, axis=1)
    classes = catalogue.class_names[: len(catalogue.class_task)]
    table = pd.DataFrame(
        {
            "node": catalogue.ids[nodes],
            "predicted": np.array(classes, object)[probabilities.argmax(axis=1)],
            "confidence": probabilities.max(axis=1).astype(float).round(6),
            "split": np.array(SPLIT_NAMES, object)[catalogue.split[nodes]],
        }
    )
    if scores.unknown is not None:
        table["unknown"] = scores.unknown.astype(float).round(6)
    return Prediction(table, probabilities, scores.embedding, classes)
