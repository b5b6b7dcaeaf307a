"""A checked temporal graph on the host, in an order that no file's row order affects."""

from dataclasses import dataclass

import numpy as np

NO_LABEL = -1
TRAIN, VAL, TEST, UNLABELLED, UNASSIGNED = range(5)
SPLIT_NAMES = ("train", "val", "test", "unlabelled")


@dataclass(frozen=True, eq=False)
class TemporalGraph:
    """Events are sorted by time, then by the ids of their ends as text.

    Nodes are numbered in order of first event; those with none come last, sorted by id.
    """

    node_ids: np.ndarray  # object [nodes]: the user's ids, as text
    src: np.ndarray  # int32 [events]
    dst: np.ndarray  # int32 [events]
    time: np.ndarray  # int64 or float64 [events]; nanoseconds since 1970 if `dated`
    features: np.ndarray  # float32 [nodes, width]; the width may be 0
    labels: np.ndarray  # int32 [nodes]: index into `class_names`, or NO_LABEL
    class_names: tuple[str, ...]  # sorted
    split: np.ndarray  # int8 [nodes]: UNASSIGNED for a labelled node that the data does not place
    class_task: np.ndarray | None = None  # int32 [classes], numbered from 0, if the data gives it
    dated: bool = False
    feature_recipe: str | None = None  # how `otgnet build` made the features
    listed: np.ndarray | None = None  # bool [nodes] in partial data: has a row in the node table
