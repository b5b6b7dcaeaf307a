"""A checked temporal graph on the host, in an order that no file's row order affects."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otgnet_jax.data.assemble import Origins, assemble
from otgnet_jax.data.codes import NO_LABEL, SPLIT_NAMES, TEST, TRAIN, UNASSIGNED, UNLABELLED, VAL
from otgnet_jax.data.in_memory import array_tables, as_features, frame_tables, pyg_arrays

__all__ = ["NO_LABEL", "SPLIT_NAMES", "TEST", "TRAIN", "UNASSIGNED", "UNLABELLED", "VAL"]
__all__ += ["Build", "Origins", "TemporalGraph"]


class Build(NamedTuple):
    """A folder's place in a chain of `otgnet build --previous`."""

    folder: str
    id: str
    parent: str | None
    parent_name: str | None


class Touches(NamedTuple):
    """Who touched what, and when."""

    user: np.ndarray  # uint64: a hash of the user's id
    item: np.ndarray  # int32
    time: np.ndarray

    def take(self, rows: np.ndarray) -> "Touches":
        return Touches(self.user[rows], self.item[rows], self.time[rows])


class Removals(NamedTuple):
    """What the user has taken back, as hashes of ids."""

    users: np.ndarray = np.zeros(0, np.uint64)
    items: np.ndarray = np.zeros(0, np.uint64)
    labels: np.ndarray = np.zeros(0, np.uint64)  # the items that lose theirs


class Log(NamedTuple):
    """All touches so far behind a folder from `otgnet build`, and how they become events."""

    ids: np.ndarray  # object: every item so far, sorted; `touches.item` indexes it
    touches: Touches
    links: int
    window: int | float | None
    removals: Removals


_UNNAMED = Origins()


@dataclass(frozen=True, eq=False)
class TemporalGraph:
    """Events are sorted by time, then by the ids of their ends as text, then by their features.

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
    sources: Origins = _UNNAMED
    build: Build | None = None
    edge_features: np.ndarray | None = None  # float32 [events, width]
    texts: np.ndarray | None = None  # object [nodes], from `otgnet build`; "" for none
    log: Log | None = None

    @staticmethod
    def from_arrays(
        src: Any,
        dst: Any,
        time: Any,
        labels: Any,
        features: Any = None,
        *,
        node_ids: Any = None,
        tasks: Any = None,
        split: Any = None,
        edge_features: Any = None,
        partial: bool = False,
    ) -> "TemporalGraph":
        """`src`, `dst`, `time` and `edge_features` have one entry per event, the others per node.

        Without `node_ids`, the nodes are 0, 1, 2 and so on. A label of None, NaN, "" or the
        number -1 marks a node to predict.
        """
        tables = array_tables(src, dst, time, labels, node_ids, tasks, split)
        arrays = as_features("features", features), as_features("edge_features", edge_features)
        return TemporalGraph(**assemble(*tables, *arrays, partial=partial))

    @staticmethod
    def from_frames(
        edges: Any,
        nodes: Any,
        features: Any = None,
        *,
        edge_features: Any = None,
        partial: bool = False,
    ) -> "TemporalGraph":
        """Data frames with the columns of `edges.csv` and `nodes.csv`.

        `features` is an array with one row per row of `nodes`, or a list of its column names.
        `edge_features` is the same for `edges`.
        """
        tables = frame_tables(edges, nodes, features, edge_features)
        return TemporalGraph(**assemble(*tables, partial=partial))

    @staticmethod
    def from_pyg(
        data: Any, labels: Any = None, features: Any = None, **options: Any
    ) -> "TemporalGraph":
        """PyG's `TemporalData`, or a `Data` with `edge_index` and times of its edges or nodes.

        `labels` and `features` are per node, and default to `data.y` and `data.x`. The options
        are those of `from_arrays`; `edge_features` defaults to `data.msg` or `data.edge_attr`.
        """
        given = {"labels": labels, "features": features, **options}
        return TemporalGraph.from_arrays(**pyg_arrays(data, given))

    def event_features(self, events: np.ndarray) -> np.ndarray:
        """Rows of `edge_features`, of width 0 if there are none."""
        none = np.zeros((len(self.time), 0), np.float32)
        return (none if self.edge_features is None else self.edge_features)[events]

    def fingerprint(self) -> str:
        """A hash of the content, equal for equal graphs however they were stored."""
        names = [self.node_ids.tolist(), self.class_names, self.dated, self.feature_recipe]
        digest = hashlib.sha256(json.dumps(names).encode())
        events = (self.src, self.dst, self.time)
        for array in (
            *events,
            self.features,
            self.labels,
            self.split,
            self.class_task,
            self.listed,
            *([] if self.edge_features is None else [self.edge_features]),
        ):
            digest.update(b"none" if array is None else f"{array.dtype}{array.shape}".encode())
            if array is not None:
                digest.update(np.ascontiguousarray(array).ravel().data)
        if self.log is not None and self.build is not None:
            digest.update(self.build.id.encode())  # which covers the texts and the touches
        elif self.texts is not None:
            digest.update(json.dumps(self.texts.tolist()).encode())
        return digest.hexdigest()[:32]

    def __repr__(self) -> str:
        return (
            f"TemporalGraph({len(self.node_ids):,} nodes, {len(self.src):,} events, "
            f"{len(self.class_names):,} classes, {self.features.shape[1]:,} features)"
        )
