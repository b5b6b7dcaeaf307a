import os
import subprocess
import sys

import pytest

import otgnet_jax as otg
from otgnet_jax.runs import footprint
from otgnet_jax.runs.catalogue import schedule_for
from otgnet_jax.runs.footprint import Size
from tests.processes import run_workers


def test_a_device_starts_no_other_and_a_missing_one_gives_its_cause():
    code = """
import jax, jax.extend.backend
from otgnet_jax.runs.machine import InputError, select_device
def busy():
    print("started")
    raise RuntimeError("in use by process 7")
jax.extend.backend.register_backend_factory("other", busy, priority=500, fail_quietly=False)
select_device("cpu")
print(jax.numpy.zeros(1).device.platform)
jax.extend.backend.clear_backends()
jax.extend.backend.register_backend_factory("mock", busy)
from otgnet_jax.runs import machine
machine._PLATFORMS["tpu"] = "mock"
try:
    select_device("tpu")
except InputError as error:
    print(error)
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    assert printed.startswith("cpu\nstarted\nno tpu device is available")
    assert "in use by process 7" in printed


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "5000"}),
        ("0::/not/mounted", {"memory.max": "5000"}),
        ("3:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_control_groups_limit_counts(tmp_path, groups, files):
    named = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(footprint._memory_limits(tmp_path)) == (5000, "this container or job")


def test_the_refusal_knows_the_method_and_slurms_limit(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2000")
    graph = otg.synthesize()

    def check(method, seeds=1, **settings):
        config = otg.Config(method=method, **settings)
        footprint.refuse_oversized(Size.of_run(graph, schedule_for(graph, config)), config, seeds)

    for method, other, settings in (
        ("otgnet", "ridge", {"width": 2000, "seeds": 100}),
        ("ridge", "otgnet", {"ridge_features": 10_000}),
        ("tgat", "tgn", {"layers": 2, "neighbours": 100}),
    ):
        check(other, **settings)
        with pytest.raises(otg.InputError, match=r"and this Slurm job has 2\.1 GB"):
            check(method, **settings)


def test_the_estimate_for_plus_grows_with_the_classes():
    nodes = range(4000)
    graph = otg.TemporalGraph.from_arrays(nodes, nodes, nodes, labels=nodes)
    configs = [otg.Config(method=method) for method in ("otgnet-plus", "ridge")]
    size = Size.of_run(graph, schedule_for(graph, configs[0]))
    plus, ridge = (footprint.estimate(size, config, 1).total for config in configs)
    assert plus > 2 * ridge


def test_a_host_that_ends_early_waits_for_the_others():
    assert run_workers("tests.runs.late_worker", 2) == [[0, 2], [1]]
