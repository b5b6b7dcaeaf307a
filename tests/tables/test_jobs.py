import os
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from experiments.tables import identity, local, slurm, worker
from experiments.tables.command import tables
from experiments.tables.planning import Planner, jobs_for
from experiments.tables.slurm import Allocation
from otgnet_jax import Config, InputError
from otgnet_jax.runs import loop

COMMAND = "data --plugin plugin.py --out out --seeds 2"


def learned():
    log = Path("learned.log")
    return [line.split(",") for line in log.read_text().splitlines()] if log.exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def runs(method="mine", seeds=1, **settings):
    planner = Planner(["data"], Path("out"), [Path("plugin.py")])
    return planner.runs("data", Config(method=method, **settings), seeds)


def test_failures_lose_nothing_and_are_tried_again(call, request):
    faults = [Path("raise mine 0 1"), Path("crash other 1 1")]
    for fault in faults:
        fault.touch()
    first = call(tables, f"{COMMAND} --methods mine,other --jobs 2")
    assert first.exit_code == 1
    assert "data, mine, seed 0: TrainingError: the loss is not finite" in first.stdout
    assert "data, other, seed 1: its process died" in Path("out/tables.md").read_text()
    assert list(pd.read_csv("out/table2.csv").seeds) == ["1 (1 failed)"] * 2
    assert len({(step.split()[0], process) for step, process, _ in learned()}) == 2
    if hasattr(os, "sched_getaffinity"):
        assert max(int(cores) for *_, cores in learned()) == -(-len(os.sched_getaffinity(0)) // 2)

    for fault in faults:
        fault.unlink()
    request.getfixturevalue("in_process")
    assert call(tables, f"{COMMAND} --methods mine,other").exit_code == 0
    assert sorted(step for step, *_ in learned()[8:]) == ["mine 0 1", "other 1 1"]
    assert not list(Path("out").rglob("*.error.txt"))


def test_a_killed_command_leaves_no_worker_and_goes_on(call, in_process):
    (hang := Path("hang mine 1 1")).touch()
    words = f"{COMMAND} --methods mine"
    with subprocess.Popen([sys.executable, "-m", "experiments.tables", *words.split()]) as command:
        try:
            wait_for(lambda: len(learned()) == 4 or command.poll() is not None)
            orphan = psutil.Process(int(learned()[3][1]))
        finally:
            command.kill()

    def gone():
        try:
            return orphan.status() == psutil.STATUS_ZOMBIE and orphan.num_threads() <= 1
        except psutil.NoSuchProcess:
            return True

    wait_for(gone)
    hang.unlink()
    assert "1 of 2 runs are finished" in call(tables, words).stderr
    assert [step for step, *_ in learned()[4:]] == ["mine 1 1"]
    assert list(pd.read_csv("out/table2.csv").seeds) == [2]


def test_a_requeued_allocation_takes_only_what_is_left(here, monkeypatch):
    pytest.importorskip("submitit")
    job, started = runs(seeds=2), []
    worker.perform_next([job[0]])
    monkeypatch.setattr("experiments.tables.slurm.run_locally", lambda *call: started.append(call))
    pickle.loads(pickle.dumps(Allocation([job]).checkpoint())).result()
    assert started[0][:2] == ([[job[1]]], 1)


def test_other_settings_or_data_get_another_folder(here):
    folder = runs()[0].folder
    assert runs(learning_rate=0.001, gamma=200)[0].folder == folder
    assert runs(gamma=2)[0].folder != folder
    np.save("data/features.npy", np.load("data/features.npy") + 1)
    assert runs()[0].folder != folder


def test_a_plugin_and_its_imports_count_only_for_its_own_methods(here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    Path("my_helper.py").write_text("")
    before, built_in = runs()[0].folder, runs("otgnet")[0].folder
    with Path("plugin.py").open("a") as plugin:
        plugin.write("def later():\n    import my_helper\n")
    edited = runs()[0].folder
    Path("my_helper.py").write_text("RATE = 2")
    assert len({before, edited, runs()[0].folder}) == 3
    assert runs("otgnet")[0].folder == built_in


@pytest.mark.parametrize(
    ("file", "counts"),
    [("models/otgnet.py", True), ("data/load.py", True), ("report/page.py", False)],
)
def test_the_code_hash_covers_what_can_affect_a_score(tmp_path, monkeypatch, file, counts):
    copy = shutil.copytree(identity.PACKAGE, tmp_path / "package")
    monkeypatch.setattr(identity, "PACKAGE", copy)
    before = identity.code_hash()
    (copy / file).write_text("")
    assert (identity.code_hash() != before) == counts


def test_a_worker_refuses_code_or_data_that_changed_since_the_plan(here):
    (run,) = runs()
    worker.perform_next([replace(run, code_hash="other")])
    assert "the code changed" in run.cause()
    worker.perform_next([replace(run, source=replace(run.source, data_hash="other"))])
    assert "the data changed" in run.cause()
    assert not run.finished


def test_the_longest_job_comes_first(here):
    short, long = runs("mine", 2, epochs=1), runs("other", 2, epochs=9)
    assert jobs_for([*short, *long, *short]) == [long, short]


@pytest.mark.parametrize(
    ("workers", "cores", "gpus", "shared"),
    [
        (1, [()], [()], [False]),
        (2, [[2], [3, 5]], [["4"], ["6", "7"]], [False, False]),
        (4, [[2], [2], [3], [5]], [["4"], ["4"], ["6"], ["7"]], [True, True, False, False]),
    ],
)
def test_cores_and_gpus_are_shared_out(monkeypatch, workers, cores, gpus, shared):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 5}, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert local.machine_shares(workers) == list(zip(cores, gpus, shared, strict=True))


def test_an_accelerator_takes_seeds_and_rates_as_one_stack(here, monkeypatch, stacking):
    stacks, together = [], loop.run_together

    def spy(graph, configs, *rest, **options):
        stacks.append(len(configs))
        return together(graph, configs, *rest, **options)

    monkeypatch.setattr(loop, "run_together", spy)
    alike, other = runs(seeds=2) + runs(seeds=2, learning_rate=0.5), runs(noise=1.0)
    troubled = runs("other", 2)
    assert worker.perform_next([alike[0], *other, *alike[1:]]) == alike
    assert stacks == [4]
    stored = [run.result()["config"] for run in alike]
    assert [(c["seed"], c["learning_rate"]) for c in stored] == [
        (0, 0.001),
        (1, 0.001),
        (0, 0.5),
        (1, 0.5),
    ]

    Path("raise other 0 1").touch()
    failing, sound = worker.perform_next(troubled)
    assert "not finite" in failing.cause() and sound.finished


@pytest.mark.parametrize(("state", "ended"), [("SUSPENDED", False), ("FAILED", True)])
def test_a_suspended_slurm_job_has_not_ended(tmp_path, monkeypatch, state, ended):
    job = pytest.importorskip("submitit").SlurmJob(tmp_path, "7")
    monkeypatch.setattr(type(job.watcher), "get_info", lambda *_, **__: {"State": state})
    assert job.done() and slurm._has_ended(job) == ended


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--methods nine", "unknown method 'nine'; try 'mine'"),
        ("--sweep gama=1,2", "unknown setting 'gama'"),
        ("--sweep M=1,x", "triads must be of type int"),
        ("--sweep M", "expected NAME=VALUE"),
        ("--sweep seed=1,2", "use --seeds"),
        ("--tuned tuned.toml", "per_task_heads cannot be set for one method"),
        ("--seeds-for mine", "takes NAME,NAME=N"),
        ("--seeds-for date:mine=2", "'date' is none of data"),
        ("--score both", "class or task"),
        ("--outside data", "there is no result.json"),
        ("--outside plugin.py", "is not a result of `otgnet score`"),
        ("--out data", "holds something other than experiments"),
        ("missing", "no such folder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(call, words, message):
    Path("tuned.toml").write_text("[mine]\nper_task_heads = true")
    with pytest.raises(InputError, match=message):
        call(tables, f"{COMMAND} {words}")
    assert not Path("out").exists()


def test_the_slurm_options_reach_the_batch_script(here, monkeypatch):
    for name, body in (("srun", ""), ("sbatch", 'cp "$1" submitted.sh; exit 1')):
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    words = "--partition big --account lab --time 30 --jobs 2 --cpus 3 --gpus 1 --memory 8"
    command = [sys.executable, "-m", "experiments.tables", *f"{COMMAND} {words}".split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "could not be submitted" in done.stderr
    asked = Path("submitted.sh").read_text()
    for option in ("partition=big", "account=lab", "time=30", "cpus-per-task=6", "gres=gpu:1"):
        assert f"#SBATCH --{option}\n" in asked
    assert "#SBATCH --mem=8G" in asked
    assert "--cpus-per-task=6" in next(
        line for line in asked.splitlines() if line.startswith("srun")
    )
