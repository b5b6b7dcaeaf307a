"""Greedy selection of candidates that score well and cover much, with a bound on the optimum."""

from otgnet_jax.submodular.coverage import Coverage, pack
from otgnet_jax.submodular.embeddings import select
from otgnet_jax.submodular.selection import InputStatus, Selection, greedy

__all__ = ["Coverage", "InputStatus", "Selection", "greedy", "pack", "select"]
