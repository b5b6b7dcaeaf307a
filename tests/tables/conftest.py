import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import otgnet_jax as otg
from otgnet_jax import registry
from otgnet_jax.cli.options import with_groups
from otgnet_jax.data.folder import save


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory with a graph in `data`, and `plugin.py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    save(otg.synthesize(nodes=240, events=1200, tasks=2), tmp_path / "data")
    shutil.copy(Path(__file__).with_name("plugin.py"), tmp_path)
    return tmp_path


@pytest.fixture
def call(here):
    def call(command, words):
        app = typer.Typer()
        app.command()(with_groups(command))
        return CliRunner().invoke(app, words.split(), catch_exceptions=False)

    return call


@pytest.fixture
def in_process(monkeypatch):
    """Saves the start of a worker process, where a test is not about it."""
    from experiments.tables import launch, worker

    def run_here(jobs, workers, ended):
        for job in jobs:
            while job := [run for run in job if not (run.finished or run.error_file.exists())]:
                for run in worker.perform_next(job):
                    ended(run)

    monkeypatch.setattr(launch, "run_locally", run_here)
