import os
from importlib.metadata import version
from pathlib import Path

import pytest

import otgnet_jax as otg

# Tests and their subprocesses share compiled code with each other, but not with the user's runs.
os.environ["OTGNET_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "compiled")
otg.use_compilation_cache()

# The graphs are tiny, so compiling is most of the time, and these flags halve it. XLA aborts on a
# flag that it does not know.
if version("jaxlib").startswith("0.10."):
    QUICK = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] = f"{QUICK} {os.environ.get('XLA_FLAGS', '')}"


@pytest.fixture
def stacking(monkeypatch):
    """Seeds train as one stack, as they do on an accelerator."""
    monkeypatch.setattr("otgnet_jax.engine.seeds.gain_from_stacks", lambda: True)
