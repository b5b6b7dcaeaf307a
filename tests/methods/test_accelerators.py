"""Every function that a run compiles also lowers for CUDA and TPU."""

import jax
import pytest

import otgnet_jax as otg
from otgnet_jax import xla
from otgnet_jax.engine import compiler
from tests import small

CASES = {
    "otgnet": ({}, 1),
    "five seeds in bfloat16": ({"bfloat16": True}, 5),
    **{name: ({"method": name}, 1) for name in ("tgn-ewc", "trend-bic", "tgat-icarl", "joint")},
    **{name: ({"method": name}, 1) for name in ("twc-gat", "continual-gnn")},
}


def shape_of(leaf):
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if isinstance(leaf, jax.Array) else leaf


@pytest.mark.parametrize("case", CASES)
def test_lowers_for_cuda_and_tpu(case, monkeypatch, stacking):
    calls, call = {}, compiler.Compiled.__call__

    def spy(function, *arguments):
        if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments)):
            calls.setdefault(function, jax.tree.map(shape_of, arguments))  # some are donated
        return call(function, *arguments)

    settings, seeds = CASES[case]
    graph = otg.synthesize(nodes=60, events=200, tasks=2, features=8)
    monkeypatch.setattr(compiler.Compiled, "__call__", spy)
    monkeypatch.setattr("otgnet_jax.engine.calls.counts_freely", lambda: False)
    otg.run_seeds(graph, small.CONFIG.with_settings(epochs=1, **settings), seeds)
    monkeypatch.undo()

    modules = {}
    for function, arguments in calls.items():
        exported = jax.export.export(function.jitted, platforms=["cuda", "tpu"])(*arguments)
        assert exported.platforms == ("cuda", "tpu")
        modules[exported.fun_name] = exported.mlir_module()
    (step,) = (modules[name] for name in ("train_call", "train_step") if name in modules)
    assert ("xbf16>" in step) == ("bfloat16" in settings)


def test_a_gpu_repeats_its_results_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    options = xla.options_for("gpu", "briefly", {})
    assert options == {"xla_gpu_deterministic_ops": True}
    assert jax.jit(abs, compiler_options=options)(-1) == 1  # XLA refuses names it does not know
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert xla.options_for("gpu", "briefly", {}) == {}


def test_an_option_that_xla_lacks_is_left_out():
    wanted = xla.options_for("cpu", "hot", {})
    assert wanted and xla.options_for("cpu", "hot", {"xla_cpu_of_another_release": 1}) == wanted
