"""Node classification on open temporal graphs, where new classes keep appearing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otgnet_jax.config import Config
    from otgnet_jax.data.build import build
    from otgnet_jax.data.folder import save
    from otgnet_jax.data.graph import TemporalGraph
    from otgnet_jax.data.load import load
    from otgnet_jax.data.synth import synthesize
    from otgnet_jax.engine.cache import use_compilation_cache
    from otgnet_jax.errors import InputError, InputWarning, TrainingError
    from otgnet_jax.labelling.auditing import audit
    from otgnet_jax.labelling.explaining import Explanation, explain
    from otgnet_jax.labelling.suggesting import suggest
    from otgnet_jax.registry import register
    from otgnet_jax.runs.loop import predict, run, run_seeds, update
    from otgnet_jax.runs.prediction import Prediction
    from otgnet_jax.runs.result import Result

# Imported on first use, so that `otgnet --help` and `influence` load only what they need.
_HOMES = {
    "Config": "config",
    "Explanation": "labelling.explaining",
    "InputError": "errors",
    "InputWarning": "errors",
    "Prediction": "runs.prediction",
    "Result": "runs.result",
    "TemporalGraph": "data.graph",
    "TrainingError": "errors",
    "audit": "labelling.auditing",
    "build": "data.build",
    "explain": "labelling.explaining",
    "load": "data.load",
    "predict": "runs.loop",
    "register": "registry",
    "run": "runs.loop",
    "run_seeds": "runs.loop",
    "save": "data.folder",
    "suggest": "labelling.suggesting",
    "synthesize": "data.synth",
    "update": "runs.loop",
    "use_compilation_cache": "engine.cache",
}
__all__ = [
    "Config",
    "Explanation",
    "InputError",
    "InputWarning",
    "Prediction",
    "Result",
    "TemporalGraph",
    "TrainingError",
    "audit",
    "build",
    "explain",
    "load",
    "predict",
    "register",
    "run",
    "run_seeds",
    "save",
    "suggest",
    "synthesize",
    "update",
    "use_compilation_cache",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
