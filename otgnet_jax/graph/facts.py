"""All that has been delivered so far, as it was given. The rest of a history derives from it."""

from typing import NamedTuple

import numpy as np

from otgnet_jax.data.graph import Touches
from otgnet_jax.graph.neighbours import Events


class Facts(NamedTuple):
    """Nodes are the history's rows. No label is here: `History` holds those a method may see.

    Nodes, classes and events stand in order of arrival, which depends on how the data was
    delivered. To sample or break ties regardless of that, go by the keys.
    """

    events: Events
    edge_features: np.ndarray  # float32 [events, edge width], unscaled; the width may be 0
    features: np.ndarray  # float32 [nodes, width], unscaled
    keys: np.ndarray  # uint64 [nodes]: a hash of each node's id
    class_keys: np.ndarray  # uint64 [classes seen so far]: a hash of each class's name
    texts: np.ndarray | None = None  # object [nodes]: "" for a node without a text
    touches: Touches | None = None  # distinct rows; users are hashes, and items are nodes
    hashed_width: int = 0  # this many leading columns of `features` only restate `texts`
    dropped_width: int = 0  # or this many were left out, for a method that reads the texts
    names_tasks: bool = False  # the data or the settings group the classes into tasks
    gives_split: bool = False  # the data marks some node as train, val or test

    @property
    def own_features(self) -> np.ndarray:
        """The features that say more than the texts' words: embeddings and the user's columns."""
        return self.features[:, self.hashed_width :]

    def with_hashed(self, width: int, drop: bool = False) -> "Facts":
        """Marks or drops the leading columns as hashed text, if every text they hash is here."""
        if (
            self.dropped_width
            or self.texts is None
            or self.features[self.texts == "", :width].any()
        ):
            width = 0
        if drop and width:
            return self._replace(features=self.features[:, width:].copy(), dropped_width=width)
        return self._replace(hashed_width=width)

    def head(self, nodes: int, events: int) -> "Facts":
        """The facts as they stood when only this many nodes and events had arrived."""
        touches = self.touches
        if touches is not None:
            until = self.events.time[:events].max(initial=touches.time.min(initial=0))
            touches = touches.take((touches.item < nodes) & (touches.time <= until))
        return self._replace(
            events=self.events.take(slice(events)),
            edge_features=self.edge_features[:events],
            features=self.features[:nodes],
            keys=self.keys[:nodes],
            texts=None if self.texts is None else self.texts[:nodes],
            touches=touches,
        )
