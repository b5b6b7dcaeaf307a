"""Methods that see the stream as one static graph."""

from otgnet_jax.methods.static.continual_gnn import ContinualGNN
from otgnet_jax.methods.static.experience_replay import ExperienceReplay
from otgnet_jax.methods.static.learner import StaticLearner
from otgnet_jax.methods.static.strategy import StaticStrategy
from otgnet_jax.methods.static.topology_preserving import TopologyPreserving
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
