"""The package inside someone else's program: plug-ins, JAX's settings and the cache."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import flax.linen as nn
import pytest

import otgnet_jax as otg
from otgnet_jax import config, registry
from otgnet_jax.engine import cache
from otgnet_jax.methods.learner import Learned, Method
from otgnet_jax.methods.strategy import Strategy
from otgnet_jax.models import TGAT
from otgnet_jax.runs import checkpoint
from tests import small


@dataclass(frozen=True)
class Telling(Strategy):
    def batch_loss(self, step, constants):
        return 0 * super().batch_loss(step, constants) + self.config.seed * self.config.heat

    def end_task(self, memory, model, task, key):
        return Learned(memory, {"epochs": self.config.epochs})


@pytest.fixture
def own_table(monkeypatch):
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    monkeypatch.setattr(config, "DECLARED", {})


def test_a_plug_in_declares_settings_and_reads_true_values(own_table, tmp_path):
    otg.register("mine", Method(TGAT, Telling, settings={"heat": 2.0, "mode": "a"}))
    assert otg.Config(method="mine").heat == 2
    mine = small.CONFIG.with_settings(heat=-3, epochs=1, tasks=1).with_settings(method="mine")
    for result in otg.run_seeds(small.graph(), mine, [7, 1], out=tmp_path):
        stored = checkpoint.load(result.folder)
        assert stored.log[0]["curves"][0]["loss"] == pytest.approx(-3 * stored.config.seed)
        assert stored.log[0]["notes"]["epochs"] == 1
        assert json.loads((result.folder / "result.json").read_text())["config"]["mode"] == "a"
    otg.register("mine", Method(TGAT, Telling, settings={"heat": 2.0, "mode": "b"}))
    assert checkpoint.load(result.folder).config.mode == "a"
    with pytest.raises(otg.InputError, match="was made with heat = -3"):
        otg.run(small.graph(), mine.with_settings(seed=1, heat=1), out=result.folder, resume=True)
    with pytest.raises(otg.InputError, match="heat must be of type float"):
        mine.with_settings(heat="high")
    with pytest.raises(otg.InputError, match="try 'heat'"):
        mine.with_settings(haet=1)
    with pytest.raises(otg.InputError, match="cannot declare a setting named 'width'"):
        otg.register("other", Method(TGAT, Telling, settings={"width": 1}))


def test_stored_settings_open_after_a_setting_is_removed_or_added():
    stored = otg.Config(width=7).to_dict() | {"detect_share": 0.8}
    del stored["calibrate"]
    assert otg.Config.from_dict(stored) == otg.Config(width=7, calibrate=False)


def test_a_backbone_with_batch_norm_is_told_why_not(own_table):
    class Normalised(TGAT):
        def setup(self):
            super().setup()
            self.norm = nn.BatchNorm(use_running_average=False)

        def project(self, features):
            return self.norm(super().project(features))

    otg.register("normalised", Method(Normalised, Strategy))
    with pytest.raises(otg.InputError, match=r"Normalised keeps batch_stats.*use LayerNorm"):
        otg.run(small.graph(), small.CONFIG.with_settings(method="normalised"))


GUEST = """
import jax
from jax._src import monitoring
jax.config.update("jax_enable_x64", True)
before = dict(jax.config.values)
import otgnet_jax as otg
for method in ("otgnet", "tgn-bic", "er-gat"):
    graph = otg.synthesize(nodes=60, events=200, tasks=2, features=4)
    small = {"width": 4, "head_width": 4, "neighbours": 2, "batch_size": 50, "candidates": 20}
    memory = otg.run(graph, otg.Config(method=method, epochs=1, **small)).checkpoint.memory
    assert {leaf.dtype.name for leaf in jax.tree.leaves(memory["params"])} == {"float32"}
assert dict(jax.config.values) == before and not monitoring.get_event_time_span_listeners()
"""


def test_runs_with_64_bits_on_and_leaves_jax_as_it_was():
    own_cache = {
        "JAX_COMPILATION_CACHE_DIR": os.environ[cache.CACHE_VARIABLE],
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run([sys.executable, "-c", GUEST], check=True, env=os.environ | own_cache)


def test_the_cache_replaces_an_entry_that_it_cannot_read(tmp_path):
    def use_cache():
        code = "import jax, otgnet_jax as o; o.use_compilation_cache(); jax.jit(lambda x: -x)(1)"
        place = os.environ | {cache.CACHE_VARIABLE: str(tmp_path)}
        return subprocess.run([sys.executable, "-c", code], env=place, capture_output=True)

    use_cache()
    (entry,) = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert not use_cache().stderr and entry.stat().st_size > 20


def test_the_cache_drops_its_least_used_entries_and_no_other_file(tmp_path, monkeypatch):
    for age, name in enumerate(["jit_c-1-cache", "jit_b-1-cache", "jit_a-1-cache", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    cache._drop_least_used(tmp_path)
    assert sorted(p.name for p in tmp_path.iterdir()) == [
        "jit_b-1-cache",
        "jit_c-1-cache",
        "notes.txt",
    ]


def test_a_stored_network_with_more_room_for_classes_goes_on():
    first, second, _ = small.tasks(small.graph())
    learner = registry.make_learner(small.CONFIG.with_settings(method="tgat", epochs=1))
    memory = learner.learn(None, first, lambda _: None).memory
    head = {name: x[..., [*range(24), *[23] * 8]] for name, x in memory["params"]["head"].items()}
    memory |= {"params": memory["params"] | {"head": head}, "classes": 32}
    assert learner.learn(memory, second, lambda _: None).memory["classes"] == 32
