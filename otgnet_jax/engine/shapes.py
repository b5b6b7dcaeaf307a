"""The array sizes that compiled code depends on, chosen so that it is seldom compiled again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.graph.batches import Layout
from otgnet_jax.graph.padding import LONGEST_STEP, room

GROUP = 3  # replayed rows that never part: a triad
HEADROOM = 0.2
TILE = 128  # a GPU pads a product's rows to a multiple of this, in kernels of their own


def most_rows(batch_size: int) -> int:
    """Of a step, unless every end is scored. All steps are padded to the size of the largest."""
    return 2 * -(-batch_size // 3)


class Shapes(NamedTuple):
    """From task to task they only grow, unless the step must be compiled again anyway."""

    rows: int = 0  # queries of a training batch
    nodes: int = 0  # distinct nodes of a training batch
    stream_rows: int = 0
    replay_parts: int = 0
    replay_groups: int = 0  # of a part
    replay_nodes: int = 0
    table: int = 0
    edges: int = 0

    def holding(self, needed: "Shapes", batch_size: int) -> "Shapes":
        """A first size allows for later tasks: twice the need or more, up to what is usual.

        A size that is outgrown once is likely to grow on, so it too gets room to spare.
        """
        usual = Shapes(most_rows(batch_size), batch_size * 17 // 10, batch_size * 13 // 12)

        def size(name: str, old: int, new: int, usual: int) -> int:
            if new <= old:
                return old
            if name.startswith("replay"):  # a buffer outgrows any headroom with each task
                return room(new, steps_per_doubling=8)
            spare = min(new * HEADROOM, LONGEST_STEP)
            wanted = new + spare if old else max(new, min(room(2 * new, least=1024), usual))
            return room(int(wanted), steps_per_doubling=16)

        outgrown = needed.replay_groups > self.replay_groups
        kept = self._replace(rows=0, nodes=0) if outgrown else self
        return Shapes._make(map(size, self._fields, kept, needed, usual))

    def of_batch(self) -> tuple[int, int]:
        """Its rows and nodes. Replay makes any size uneven, so the batch fills up to the tile."""
        if not self.replay_groups:
            return self.rows, self.nodes
        rows, nodes = self.rows + GROUP * self.replay_groups, self.nodes + self.replay_nodes
        return self.rows + -rows % TILE, self.nodes + -nodes % TILE


def for_replay(config: Config, layouts: Sequence[Layout], reads: int) -> dict[str, int]:
    """The sizes that all seeds' replayed rows need, if each row `reads` that many nodes."""
    rows, nodes = np.max([(0, 0), *(layout.most() for layout in layouts)], axis=0)
    if layouts and config.replay_batch:  # the most that any later task can need
        rows = -(-config.replay_batch // GROUP) * GROUP
        nodes = rows * reads
    parts = room(max((layout.batches for layout in layouts), default=0), least=32)
    return {"replay_parts": parts, "replay_groups": -(-rows // GROUP), "replay_nodes": nodes}
