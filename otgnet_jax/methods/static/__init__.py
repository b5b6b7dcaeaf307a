"""Methods that see the stream as one static graph."""

from otgnet_jax.learners.static import StaticLearner
from otgnet_jax.methods.static.continual_gnn import ContinualGNN
from otgnet_jax.methods.static.experience_replay import ExperienceReplay
from otgnet_jax.methods.static.topology_preserving import TopologyPreserving
from otgnet_jax.methods.strategy import Strategy as StaticStrategy
from otgnet_jax.models.static import GAT, GraphSAGE

__all__ = [
    "GAT",
    "ContinualGNN",
    "ExperienceReplay",
    "GraphSAGE",
    "StaticLearner",
    "StaticStrategy",
    "TopologyPreserving",
]
