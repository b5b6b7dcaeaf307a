"""The table of methods. Each is a learner, a backbone and a strategy."""

import difflib

from otgnet_jax.config import Config
from otgnet_jax.errors import InputError
from otgnet_jax.methods import triad_replay
from otgnet_jax.methods.learner import Learner, Method
from otgnet_jax.methods.strategy import Strategy
from otgnet_jax.methods.temporal import TemporalLearner
from otgnet_jax.methods.triad_replay import TriadReplay
from otgnet_jax.models import otgnet


def _otgnet(summary: str, backbone: type = otgnet.OTGNet, strategy: type = TriadReplay) -> Method:
    return Method(backbone, strategy, summary, learning_rate=1e-3)


METHODS: dict[str, Method] = {
    "otgnet": _otgnet("the paper's method: bottleneck messages and triad replay"),
    "otgnet-no-ib": _otgnet("every neighbour sends its whole embedding", otgnet.Ungated),
    "otgnet-no-prop": _otgnet("neighbours of another class send nothing", otgnet.SameClassOnly),
    "otgnet-no-triad": _otgnet("no replay", strategy=Strategy),
    "otgnet-random": _otgnet("triads drawn at random", strategy=triad_replay.RandomTriads),
    "otgnet-no-diversity": _otgnet(
        "triads chosen by influence alone", strategy=triad_replay.WithoutDiversity
    ),
    "otgnet-no-pattern": _otgnet("no link loss", strategy=triad_replay.WithoutPattern),
}
BUILT_IN = frozenset(METHODS)


def register(name: str, method: Method) -> None:
    """Adds a method of your own to the table, for this process."""
    if name in BUILT_IN:
        raise InputError(f"the method name {name!r} is taken; choose another")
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


def with_method_defaults(config: Config) -> Config:
    rate = find_method(config.method).learning_rate
    return config.with_settings(learning_rate=config.learning_rate or rate)


def make_learner(config: Config) -> Learner:
    method = find_method(config.method)
    return (method.learner or TemporalLearner)(method, with_method_defaults(config))
