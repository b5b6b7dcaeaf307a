"""Every function that a run compiles also lowers for CUDA and TPU."""

import sys

import jax
import pytest

import otgnet_jax as otg
from tests import small

METHODS = ["otgnet", "tgn-ewc", "trend-bic", "twc-gat", "continual-gnn"]


@pytest.mark.parametrize("method", METHODS)
def test_lowers_for_cuda_and_tpu(method, monkeypatch):
    compiled, calls = type(jax.jit(abs)), {}

    def spy(function):
        def call(*arguments, **options):
            if not any(
                isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((arguments, options))
            ):
                calls.setdefault(function, (arguments, options))
            return function(*arguments, **options)

        return call

    graph = otg.synthesize(nodes=60, events=200, tasks=1, features=8)
    run = otg.run  # imports every method
    for name, module in list(sys.modules.items()):
        if name.startswith("otgnet_jax."):
            for attribute, value in list(vars(module).items()):
                if isinstance(value, compiled):
                    monkeypatch.setattr(module, attribute, spy(value))
    run(graph, small.CONFIG.with_settings(method=method, epochs=1))
    monkeypatch.undo()

    assert calls
    for function, (arguments, options) in calls.items():
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments, **options)
        assert exported.platforms == ("cuda", "tpu")
