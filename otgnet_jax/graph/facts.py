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
    names_tasks: bool = False  # the data or the settings group the classes into tasks
    gives_split: bool = False  # the data marks some node as train, val or test

    @property
    def own_features(self) -> np.ndarray:
        """The features that say more than the texts' words: embeddings and the user's columns."""
        return self.features[:, self.hashed_width :]
