"""The table of methods. Each is a backbone, a strategy and the learner that trains them."""

import difflib

from otgnet_jax.config import Config, declare
from otgnet_jax.errors import InputError
from otgnet_jax.learners import plus
from otgnet_jax.learners.joint import JointLearner
from otgnet_jax.learners.network import NetworkLearner
from otgnet_jax.learners.ridge import RidgeLearner
from otgnet_jax.learners.temporal import TemporalLearner
from otgnet_jax.methods.bic import BiC
from otgnet_jax.methods.derpp import DERPP
from otgnet_jax.methods.ewc import EWC
from otgnet_jax.methods.icarl import ICaRL
from otgnet_jax.methods.learner import Learner, Method
from otgnet_jax.methods.static import (
    GAT,
    ContinualGNN,
    ExperienceReplay,
    GraphSAGE,
    StaticLearner,
    TopologyPreserving,
)
from otgnet_jax.methods.strategy import Strategy
from otgnet_jax.methods.triad_replay import (
    RandomTriads,
    TriadReplay,
    WithoutDiversity,
    WithoutPattern,
)
from otgnet_jax.models.gbk import GBK
from otgnet_jax.models.otgnet import OTGNet, SameClassOnly, Ungated
from otgnet_jax.models.tgat import TGAT
from otgnet_jax.models.tgn import TGN
from otgnet_jax.models.trend import TREND

# Each learning rate was chosen on validation nodes. OTGNet and its ablations share one rate, so
# that they differ in one thing only.
METHODS: dict[str, Method] = {
    "otgnet": Method(OTGNet, TriadReplay, "the paper's method", 3e-3),
    "otgnet-plus": plus.METHOD,
    "otgnet-no-ib": Method(Ungated, TriadReplay, "no bottleneck", 3e-3),
    "otgnet-no-prop": Method(SameClassOnly, TriadReplay, "no messages across classes", 3e-3),
    "otgnet-gbk": Method(GBK, TriadReplay, "gated bi-kernel messages", 3e-3),
    "otgnet-no-triad": Method(OTGNet, Strategy, "no replay", 3e-3),
    "otgnet-random": Method(OTGNet, RandomTriads, "triads drawn at random", 3e-3),
    "otgnet-no-diversity": Method(OTGNet, WithoutDiversity, "triads by influence alone", 3e-3),
    "otgnet-no-pattern": Method(OTGNet, WithoutPattern, "no link loss", 3e-3),
    "tgat": Method(TGAT, Strategy, "TGAT, fine-tuned", 3e-3),
    "tgat-ewc": Method(TGAT, EWC, "TGAT with EWC", 9e-3),
    "tgat-icarl": Method(TGAT, ICaRL, "TGAT with iCaRL", 9e-4),
    "tgat-bic": Method(TGAT, BiC, "TGAT with BiC", 9e-4),
    "tgn": Method(TGN, Strategy, "TGN, fine-tuned", 9e-4),
    "tgn-ewc": Method(TGN, EWC, "TGN with EWC", 9e-3),
    "tgn-icarl": Method(TGN, ICaRL, "TGN with iCaRL", 3e-3),
    "tgn-bic": Method(TGN, BiC, "TGN with BiC", 9e-3),
    "trend": Method(TREND, Strategy, "TREND, fine-tuned", 9e-4),
    "trend-ewc": Method(TREND, EWC, "TREND with EWC", 9e-4),
    "trend-icarl": Method(TREND, ICaRL, "TREND with iCaRL", 9e-3),
    "trend-bic": Method(TREND, BiC, "TREND with BiC", 9e-4),
    "er-gat": Method(GAT, ExperienceReplay, "static GAT with replay", 5e-3, StaticLearner),
    "twc-gat": Method(GAT, TopologyPreserving, "static GAT with TWP", 1.5e-3, StaticLearner),
    "continual-gnn": Method(GraphSAGE, ContinualGNN, "static GraphSAGE", 5e-3, StaticLearner),
    "derpp": Method(OTGNet, DERPP, "OTGNet's network with DER++", 3e-3),
    "ridge": Method(
        None, None, "closed form on propagated features", learner=RidgeLearner, over_budget=True
    ),
    "joint": Method(
        OTGNet, Strategy, "trained on all tasks at once", 9e-3, JointLearner, over_budget=True
    ),
}
BUILT_IN = frozenset(METHODS)
REPLAY_BATCH = 96
_READERS: dict[type, str] = {
    NetworkLearner: "epochs patience batch_size learning_rate halve_rate_every weight_decay "
    "average_weights width neighbours",
    TemporalLearner: "score_every_end replay_batch bfloat16 dropout feature_noise",
    Ungated: "time_width head_width state_dropout both_ends",
    OTGNet: "filter_messages gate_sees_own_label beta bottleneck_rate",
    SameClassOnly: "gate_sees_own_label",
    GBK: "gate_weight",
    TGAT: "time_width attention_heads layers",
    TGN: "time_width attention_heads",
    TREND: "layers",
    GAT: "dropout",
    GraphSAGE: "feature_noise",
    TriadReplay: "candidates gamma radius_percentile rho influence_target calibrate",
    EWC: "ewc_weight",
    DERPP: "derpp_alpha derpp_beta",
    ExperienceReplay: "er_selection er_radius",
    TopologyPreserving: "twp_weight twp_beta",
    ContinualGNN: "consolidation_weight",
    RidgeLearner: "ridge_features",
}


def register(name: str, method: Method) -> None:
    """Adds a method of your own to the table, for this process."""
    if name in BUILT_IN:
        raise InputError(f"the method name {name!r} is taken; choose another")
    declare(name, method.settings)
    METHODS[name] = method


def find_method(name: str) -> Method:
    if name not in METHODS:
        close = difflib.get_close_matches(name.lower(), METHODS, 1)
        hint = (
            f"try {close[0]!r}"
            if close
            else "`otgnet methods` lists them, and --plugin adds your own"
        )
        raise InputError(f"unknown method {name!r}; {hint}")
    return METHODS[name]


def settings_read(name: str) -> frozenset[str]:
    """The settings that can change a method's result. A plug-in's own parts may read any."""
    method = find_method(name)
    parts = method.backbone, method.strategy, method.learner or TemporalLearner
    classes = [part for part in parts if isinstance(part, type)]
    every = frozenset(Config(method=name).to_dict())
    if not all(part.__module__.startswith("otgnet_jax.") for part in classes):
        return every
    read = {
        setting
        for reader, settings in _READERS.items()
        if any(issubclass(part, reader) for part in classes)
        for setting in settings.split()
    }
    return every - (set(" ".join(_READERS.values()).split()) - read)


def with_method_defaults(config: Config) -> Config:
    # The two shortcuts were measured on the built-in methods, so a plug-in has to ask for them.
    quick = config.method in BUILT_IN
    own = {
        "learning_rate": find_method(config.method).learning_rate,
        "score_every_end": not quick,
        "replay_batch": REPLAY_BATCH * quick,
    }
    return config.with_settings(**{k: v for k, v in own.items() if getattr(config, k) is None})


def make_learner(config: Config) -> Learner:
    method = find_method(config.method)
    return (method.learner or TemporalLearner)(method, with_method_defaults(config))
