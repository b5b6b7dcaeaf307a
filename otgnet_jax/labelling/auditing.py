"""Labels that the rest of the data speaks against."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.labelling.fitted import on_every_label
from otgnet_jax.runs.loop import Run, open_checkpoint


def audit(run: Run) -> pd.DataFrame:
    """`node`, `label`, `suggested` and `score` for all labelled nodes, the most doubtful first.

    The score is the probability of the other classes, from a fit without the node's own label.
    """
    checkpoint = open_checkpoint(run)
    _, history, memory = on_every_label(checkpoint)
    nodes = np.flatnonzero(history.label != NO_LABEL)
    label, names = history.label[nodes], np.array(checkpoint.catalogue.class_names, object)
    probabilities = softmax(memory["logits"][nodes].astype(float), axis=1)
    table = pd.DataFrame(
        {
            "node": checkpoint.catalogue.ids[nodes],
            "label": names[label],
            "suggested": names[probabilities.argmax(axis=1)],
            "score": 1 - probabilities[np.arange(len(nodes)), label],
        }
    )
    return table.sort_values(["score", "node"], ascending=[False, True], ignore_index=True)
