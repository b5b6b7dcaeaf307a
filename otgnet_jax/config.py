"""Every setting of a run, checked once and stored with its results."""

import difflib
import math
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otgnet_jax.errors import InputError

# Each registered method's own settings, with their defaults.
DECLARED: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True, init=False)
class Config:
    """The defaults measured best on validation nodes. `docs/settings.md` explains each.

    A setting that a plug-in has declared is given and read like any other.
    """

    method: str = "otgnet"
    seed: int = 0

    # Protocol
    split_seed: int = 0
    classes_per_task: int | None = None
    periods: str | None = None
    tasks: int | None = None

    # Training
    epochs: int = 24
    patience: int = 8
    batch_size: int = 600
    score_every_end: bool | None = None  # None: the method's own
    replay_batch: int | None = None  # None: the method's own
    learning_rate: float | None = None  # None: the method's own
    halve_rate_every: int = 100
    weight_decay: float = 0.3
    average_weights: bool = True
    bfloat16: bool = False

    # Network
    width: int = 48
    neighbours: int = 6
    time_width: int = 5
    head_width: int = 256
    dropout: float = 0.5
    feature_noise: float = 0.6
    state_dropout: float = 0.7
    per_task_heads: bool = False
    both_ends: bool = False
    filter_messages: bool = False
    gate_sees_own_label: bool = False

    # Bottleneck
    beta: float = 0.3
    bottleneck_rate: float = 0.005

    # Replay
    triads: int = 10
    candidates: int = 1000
    gamma: float = 200.0
    radius_percentile: float = 10.0
    rho: float = 0.1
    influence_target: str = "val"
    calibrate: bool = True
    buffer_nodes: int | None = None  # None: as many as `triads` of both kinds hold

    # Comparison methods
    layers: int = 1
    attention_heads: int = 2
    gate_weight: float = 1.0
    ewc_weight: float = 1000.0
    derpp_alpha: float = 0.1
    derpp_beta: float = 0.5
    er_selection: str = "mean"
    er_radius: float = 0.5
    twp_weight: float = 1e4
    twp_beta: float = 0.0
    consolidation_weight: float = 10.0
    ridge_features: int = 1024

    declared: tuple[tuple[str, Any], ...] = ()  # the plug-ins' settings that were given

    def __init__(self, method: str = "otgnet", *, declared: Any = (), **settings: Any) -> None:
        settings = {"method": method, **dict(declared), **settings}
        kinds = _kinds(method)
        for name, value in settings.items():
            if name not in kinds:
                close = difflib.get_close_matches(name, kinds, 1)
                hint = f"; try {close[0]!r}" if close else ""
                raise InputError(f"unknown setting {name!r}{hint}")
            value = value.item() if getattr(value, "ndim", None) == 0 else value  # from NumPy
            _check(name, value, kinds[name])
            vars(self)[name] = value
        own = sorted(settings.keys() - _KINDS.keys())
        vars(self)["declared"] = tuple((name, vars(self)[name]) for name in own)

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in DECLARED.get(self.method, {}):
                raise AttributeError(f"method {self.method!r} has no setting {name!r}")
            return DECLARED[self.method][name]

    @classmethod
    def create(
        cls, preset: str | None = None, file: str | Path | None = None, **settings: Any
    ) -> "Config":
        """A preset, overridden by a TOML file, overridden by the settings given."""
        if preset is not None and preset.lower() not in PRESETS:
            raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
        config = cls(**PRESETS[preset.lower()]) if preset else cls()
        if file is not None:
            try:
                config = config.with_settings(**tomllib.loads(Path(file).read_text("utf-8-sig")))
            except (OSError, ValueError) as error:
                raise InputError(f"{file}: {error}") from None
        return config.with_settings(**settings)

    def with_settings(self, **settings: Any) -> "Config":
        return Config(**vars(self) | settings)

    def to_dict(self) -> dict[str, Any]:
        """Every setting that the method can read."""
        return {name: getattr(self, name) for name in (*_KINDS, *DECLARED.get(self.method, ()))}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Config":
        """The settings of a stored run, without those that no longer exist."""
        kinds = _kinds(stored["method"])
        return cls(**_PAPERS_FORM | {name: stored[name] for name in stored if name in kinds})

    @property
    def nodes_per_class(self) -> int:
        """The replay budget that every method shares."""
        return 6 * self.triads if self.buffer_nodes is None else self.buffer_nodes

    def for_part(self, part: type) -> "Config":
        """What a backbone or a strategy is given. It is part of their compiled code.

        The package's own read no setting of the loop, so all seeds and rates share that code.
        """
        if not part.__module__.startswith("otgnet_jax."):
            return self
        return Config(**{name: getattr(self, name) for name in _KINDS.keys() - _LOOP_SETTINGS})


_KINDS = {
    name: typing.get_args(kind) or (kind,)
    for name, kind in typing.get_type_hints(Config).items()
    if name != "declared"
}
_LOOP_SETTINGS = (
    *("method", "seed", "split_seed", "classes_per_task", "periods", "tasks"),
    *("epochs", "patience", "learning_rate", "halve_rate_every", "bottleneck_rate"),
    *("weight_decay", "average_weights"),
)
_CHOICES = {"influence_target": ("train", "val"), "er_selection": ("mean", "coverage")}
_MAY_BE_ZERO = (
    *("seed", "split_seed", "dropout", "beta", "gamma", "rho", "triads", "buffer_nodes"),
    *("weight_decay", "gate_weight", "ewc_weight", "derpp_alpha", "derpp_beta", "twp_weight"),
    *("feature_noise", "state_dropout"),
    *("twp_beta", "replay_batch", "consolidation_weight", "ridge_features"),
)
_BELOW = {
    "seed": 2**32,
    "split_seed": 2**32,
    "dropout": 1,
    "state_dropout": 1,
    "candidates": 20_001,
    "layers": 3,
    "radius_percentile": 100,
}


def declare(method: str, defaults: Mapping[str, Any]) -> None:
    for name, value in defaults.items():
        if not name.isidentifier() or name.startswith("_") or hasattr(Config, name):
            raise InputError(f"method {method!r} cannot declare a setting named {name!r}")
        if type(value) not in (bool, int, float, str):
            raise InputError(f"the default of setting {name} must be a bool, a number or text")
    DECLARED[method] = dict(defaults)


def _kinds(method: Any) -> dict[str, tuple[type, ...]]:
    """One table of runs shares its settings, so each method accepts those of all others."""
    owners = *DECLARED.values(), DECLARED.get(str(method), {})
    return {name: (type(value),) for own in owners for name, value in own.items()} | _KINDS


def _check(name: str, value: Any, kinds: tuple[type, ...]) -> None:
    if type(value) not in kinds and not (type(value) is int and float in kinds):
        raise InputError(f"setting {name} must be of type {kinds[0].__name__}, not {value!r}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise InputError(f"setting {name} must be {' or '.join(_CHOICES[name])}, not {value!r}")
    if type(value) in (int, float) and name in _KINDS:
        if not (value >= 0 if name in _MAY_BE_ZERO else value > 0):
            least = "zero or more" if name in _MAY_BE_ZERO else "above zero"
            raise InputError(f"setting {name} must be {least}, not {value!r}")
        if value >= (limit := _BELOW.get(name, math.inf)):
            raise InputError(f"setting {name} must be below {limit}, not {value!r}")


# Where the defaults depart from the paper's form. Runs of format 1 had that form too.
_PAPERS_FORM: dict[str, Any] = {
    "score_every_end": True,
    "replay_batch": 0,
    "gate_sees_own_label": True,
    "calibrate": False,
}
_PAPER: dict[str, Any] = _PAPERS_FORM | {
    "width": 100,
    "neighbours": 5,
    "time_width": 5,
    "head_width": 128,
    "dropout": 0.5,
    "feature_noise": 0.0,
    "state_dropout": 0.0,
    "weight_decay": 0.0,
    "average_weights": False,
    "patience": 100,
    "halve_rate_every": 100,
    "bottleneck_rate": 0.005,
    "beta": 0.3,
    "triads": 10,
    "candidates": 1000,
    "gamma": 20.0,
    "radius_percentile": 20.0,
    "rho": 0.5,
    "influence_target": "train",
    "per_task_heads": True,
}
_PER_GRAPH = (
    *("classes_per_task", "batch_size", "learning_rate", "epochs"),
    *("both_ends", "filter_messages"),
)
PRESETS: dict[str, dict[str, Any]] = {
    name: _PAPER | dict(zip(_PER_GRAPH, values, strict=True))
    for name, values in {
        "reddit": (3, 300, 1e-4, 500, True, True),
        "yelp": (3, 300, 5e-3, 500, False, True),
        "taobao": (30, 600, 1e-3, 100, True, False),
    }.items()
}
