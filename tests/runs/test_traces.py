"""Commands keep their traces, and never use one that other code or settings made."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from otgnet_jax.engine import traces
from otgnet_jax.engine.compiler import compiled
from tests import small

ONES = np.ones(3, np.float32)
traced = []


def scale(factor, x):
    traced.append(factor)
    return {"scaled": factor * x}


def as_a_new_process(*arguments):
    """The result, and whether the function had to be traced for it."""
    traced.clear()
    return compiled(static=1, stored=True)(scale)(*arguments)["scaled"].tolist(), bool(traced)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_store", None)
    traces.keep_traces(tmp_path)
    assert as_a_new_process(2, ONES) == ([2, 2, 2], True)
    return tmp_path


def test_a_trace_serves_only_its_own_settings_and_shapes(store, monkeypatch):
    assert as_a_new_process(2, 3 * ONES) == ([6, 6, 6], False)
    assert as_a_new_process(5, ONES) == ([5, 5, 5], True)
    assert as_a_new_process(2, ONES[:2]) == ([2, 2], True)
    with jax.default_matmul_precision("highest"):
        assert as_a_new_process(2, ONES) == ([2, 2, 2], True)
    monkeypatch.setenv("FLAX_FIX_RNG_SEPARATOR", "1")
    assert as_a_new_process(2, ONES) == ([2, 2, 2], True)


def test_a_damaged_trace_is_replaced(store):
    (entry,) = store.iterdir()
    entry.write_bytes(entry.read_bytes()[:-5])
    assert [as_a_new_process(2, ONES) for _ in range(2)] == [([2, 2, 2], new) for new in (1, 0)]


def test_edited_code_is_traced_again_and_stores_nothing_under_the_old_name(store, monkeypatch):
    monkeypatch.setattr(traces, "_fingerprint", lambda: "edited")
    assert as_a_new_process(5, ONES)[1] and len([*store.iterdir()]) == 1
    traces.keep_traces(store)
    assert as_a_new_process(2, ONES)[1]


def test_a_second_command_traces_nothing_and_one_with_a_plugin_keeps_none(data, tmp_path):
    def run(name, *more):
        words = "run", data, "--out", tmp_path / name, *small.FLAGS, "--tasks=2", *more
        done = small.otgnet(*words, OTGNET_CACHE_DIR=str(tmp_path / "cache"))
        assert done.returncode == 0, done.stderr
        entries = {entry: entry.stat().st_mtime for entry in tmp_path.glob("cache/*-trace-cache")}
        return entries, (tmp_path / name / "curves.jsonl").read_text()

    first = run("first")
    assert first[0] and run("second") == first
    plugin = tmp_path / "plugin.py"
    plugin.write_text("from otgnet_jax.models import bottleneck\nbottleneck.CRITIC_RANGE = 3.0")
    entries, curves = run("changed", "--plugin", plugin)
    assert entries == first[0] and curves != first[1]


def test_a_users_script_is_not_the_command_wherever_it_lies(tmp_path):
    script = tmp_path / "otgnet_jax" / "mine.py"
    script.parent.mkdir()
    script.write_text("from otgnet_jax.cli.exits import is_own_process as own\nprint(own())")
    assert subprocess.check_output([sys.executable, script], text=True) == "False\n"
