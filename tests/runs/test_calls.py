"""A CPU and an accelerator group their work differently, and must compute the same."""

import threading

import jax
import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax.engine import calls, seeds
from otgnet_jax.engine.shapes import Shapes
from otgnet_jax.engine.threads import second_thread
from otgnet_jax.learners.temporal import TemporalLearner
from tests import small


def run(**settings):
    config = small.CONFIG.with_settings(tasks=2, epochs=2, **settings)
    last = otg.run(small.graph(), config).checkpoint
    return last.memory["params"], last.memory["state"], [entry["curves"] for entry in last.log]


@pytest.mark.parametrize("method", ["otgnet", "tgn"])
def test_counted_calls_and_blocks_equal_single_steps(method, monkeypatch):
    monkeypatch.setattr(calls, "MOST_COUNTED", 3)
    monkeypatch.setattr(calls, "BLOCK", 75)
    counted = run(method=method)
    monkeypatch.setattr(calls, "counts_freely", lambda: False)
    single = run(method=method)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), counted, single)


@pytest.mark.parametrize("rows", [1, 1024, 1025, 3072, 12288, 49153])
def test_the_blocks_cover_every_used_row(rows):
    for used in {1, rows // 3, rows - 1, rows}:
        blocks = calls.in_blocks(rows, used)
        size = -(-rows // len(blocks.batches))
        assert used <= blocks.used * size < used + 2 * calls.BLOCK
        assert blocks.used <= len(blocks.batches)


def test_validating_beside_the_next_epoch_changes_nothing(monkeypatch):
    beside = run()
    monkeypatch.setattr(TemporalLearner, "validates_in_turn", True)
    jax.tree.map(np.testing.assert_array_equal, beside, run())


def test_the_second_thread_has_the_callers_device_and_precision():
    def settings():
        return jax.default_device.value, jax.default_matmul_precision.value

    device = seeds.default_device()
    with jax.default_device(device), jax.default_matmul_precision("high"), second_thread() as start:
        assert start(settings).result() == (device, "high")
    with jax.disable_jit(), second_thread() as start:
        assert not start(jax.jit(lambda x: isinstance(x, jax.core.Tracer)), 1.0).result()


def test_a_failure_does_not_wait_for_the_second_thread():
    release = threading.Event()
    with pytest.raises(KeyboardInterrupt), second_thread() as start:
        waiting = start(release.wait, 20)
        raise KeyboardInterrupt
    assert waiting.cancelled() or not waiting.done()
    release.set()


def test_large_batches_are_not_padded_to_a_long_call():
    (call,) = calls.in_calls(np.zeros((1, calls.MOST_BYTES // 2), np.int8), 1)
    assert (len(call.batches), call.used) == (2, 1)


def test_a_step_shrinks_only_if_the_buffer_has_outgrown_it():
    old, small_batches = Shapes(608, 1408, replay_groups=80), Shapes(600, 500, replay_groups=80)
    assert old.holding(small_batches, 300) == old
    assert old.holding(small_batches._replace(replay_groups=144), 300).nodes == 512
