"""The `otgnet` command as a user meets it."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from otgnet_jax.config import Config
from otgnet_jax.errors import InputError
from otgnet_jax.runs import footprint
from otgnet_jax.runs.loop import check
from tests import small


def test_each_run_gets_its_own_folder(data, tmp_path):
    for number in (1, 2):
        done = small.otgnet("run", data, "--tasks", 1, *small.FLAGS, cwd=tmp_path)
        assert f"runs/graph-otgnet-{number}" in done.stdout
        assert "Class-incremental" in done.stdout and "Task-incremental" in done.stdout
        assert "task 1:" in done.stderr


def test_the_files_of_a_run(reference):
    result = json.loads((reference.folder / "result.json").read_text())
    assert {"format", "method", "seed", "config", "versions", "device", "data_hash"} <= set(result)
    for score in ("class_incremental", "task_incremental"):
        assert [len(row) for row in result[score]["matrix"]] == [1, 2, 3]
        assert result[score]["ap"] == pytest.approx(sum(result[score]["matrix"][-1]) / 3)
    assert {"train_epoch", "validate_epoch", "select"} <= set(result["seconds"]["tasks"][2])

    table = pd.read_csv(reference.folder / "predictions.csv", dtype={"node": str})
    assert list(table) == ["node", "predicted", "confidence", "split"]
    nodes = small.frames()[1].query("split != 'train'").set_index("node")
    assert sorted(table.node) == sorted(nodes.index)
    tested = table.query("split == 'test'").join(nodes.label, on="node")
    task = tested.label.map(dict(zip(result["classes"], result["class_task"], strict=True)))
    accuracy = 100 * (tested.predicted == tested.label).groupby(task).mean()
    assert accuracy.tolist() == pytest.approx(result["class_incremental"]["matrix"][-1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "nowhere"], "nowhere"),
        (["run", "--method", "otgnt"], "try 'otgnet'"),
        (["run", "--epochs", "0"], "epochs must be above zero"),
        (["run", "--resume"], "needs the run's folder"),
        (["run", "--device", "tpu"], "no tpu device"),
        (["run", "--set", "width=9000000000"], "GB of memory"),
        (["predict", ".", "demo", "--out", "p.csv"], "checkpoint.npz: no such file"),
        (["predict", ".", "demo", "--out", "p.parquet"], "end the name in .csv"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause, tmp_path):
    done = small.otgnet(*arguments, cwd=tmp_path, JAX_PLATFORMS="cpu")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_written_stops_nothing(data, tmp_path):
    (tmp_path / "file").touch()
    arguments = "run", data, "--method", "ridge", "--out", tmp_path / "run"
    assert small.otgnet(*arguments, OTGNET_CACHE_DIR=str(tmp_path / "file/cache")).returncode == 0


def test_help_imports_nothing_heavy():
    code = "import sys, otgnet_jax.cli; print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_settings_override_a_file_which_overrides_a_preset(tmp_path):
    (file := tmp_path / "settings.toml").write_text("epochs = 7\nrho = 1\n")
    config = Config.create("taobao", file, epochs=9)
    assert (config.epochs, config.rho, config.batch_size) == (9, 1, 600)
    for text, cause in (("epoch = 1", "try 'epochs'"), ("rho = nan", "rho"), ("seed = '1'", "int")):
        file.write_text(text)
        with pytest.raises(InputError, match=f"settings.toml: .*{cause}"):
            Config.create(file=file)


def test_a_run_too_large_for_the_accelerator_is_refused(monkeypatch):
    card = SimpleNamespace(
        platform="cpu", device_kind="the card", memory_stats=lambda: {"bytes_limit": 2e8}
    )
    monkeypatch.setattr(footprint, "default_device", lambda: card)
    check(small.graph(), small.CONFIG)
    with pytest.raises(InputError, match=r"about 0\.7 GB of memory, and the card has 0\.2 GB"):
        check(small.graph(), small.CONFIG.with_settings(width=1000), seeds=100)
