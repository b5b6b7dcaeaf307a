"""The networks. The layers take plain arrays; a backbone takes a batch of `otgnet_jax.stream`."""

from otgnet_jax.models.attention import NeighbourAttention
from otgnet_jax.models.backbone import Backbone
from otgnet_jax.models.bottleneck import Bottleneck
from otgnet_jax.models.layers import TimeCode
from otgnet_jax.models.otgnet import OTGNet
from otgnet_jax.models.tgat import TGAT
from otgnet_jax.models.tgn import TGN
from otgnet_jax.models.trend import TREND

__all__ = [
    "TGAT",
    "TGN",
    "TREND",
    "Backbone",
    "Bottleneck",
    "NeighbourAttention",
    "OTGNet",
    "TimeCode",
]
