"""Triads: find them in events, score them by influence, and select a few diverse ones."""

from otgnet_jax.triads.finding import Triads, find, of_task
from otgnet_jax.triads.scoring import Influence, node_influence, score
from otgnet_jax.triads.selection import Picks, embed, select

__all__ = [
    "Influence",
    "Picks",
    "Triads",
    "embed",
    "find",
    "node_influence",
    "of_task",
    "score",
    "select",
]
