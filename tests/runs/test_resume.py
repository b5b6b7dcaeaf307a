"""A run's folder survives kills, full disks and mistakes."""

import errno
import json
import shlex
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import otgnet_jax as otg
from otgnet_jax.runs import checkpoint
from otgnet_jax.runs.folder import claimed
from tests import small


def assert_same_files(folder, reference):
    for name in ("predictions.csv", "triads.csv", "curves.jsonl"):
        assert (folder / name).read_bytes() == (reference.folder / name).read_bytes()
    ours, theirs = (json.loads((f / "result.json").read_text()) for f in (folder, reference.folder))
    assert ours | {"seconds": None} == theirs | {"seconds": None}


def test_stopping_after_a_task_and_resuming(reference, tmp_path):
    otg.run(small.graph(), small.CONFIG.with_settings(tasks=1), out=tmp_path, resume=True)
    otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert_same_files(tmp_path, reference)


@pytest.mark.parametrize(
    ("stop", "once"),
    [
        (signal.SIGKILL, "checkpoint.npz"),
        (signal.SIGTERM, "curves.jsonl"),
        (signal.SIGINT, "curves.jsonl"),
    ],
)
def test_a_killed_run_resumes(data, reference, tmp_path, stop, once):
    arguments = "run", data, "--out", tmp_path, *small.FLAGS
    # CI may ignore SIGINT, and a child inherits that, though not a handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(small.command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, inherited)
        while not (tmp_path / once).exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        message = process.communicate()[1]
    assert process.returncode != 0 and "Traceback" not in message
    if stop != signal.SIGKILL:
        assert shlex.join(["otgnet", *map(str, arguments), "--resume"]) in message
    otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert_same_files(tmp_path, reference)


def test_a_full_disk_keeps_the_last_checkpoint(reference, tmp_path, monkeypatch):
    def fill_up(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    otg.run(small.graph(), small.CONFIG.with_settings(tasks=1), out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(np, "savez", fill_up)
        otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert len(checkpoint.load(tmp_path).log) == 1
    otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert_same_files(tmp_path, reference)


@pytest.fixture
def copy(reference, tmp_path):
    return shutil.copytree(reference.folder, tmp_path / "copy")


def test_a_checkpoint_with_any_damage_is_refused_or_whole(copy, reference):
    path = copy / "checkpoint.npz"
    whole, refused = path.read_bytes(), 0
    spots = [
        *np.random.default_rng(0).integers(0, len(whole), 30),
        *range(len(whole) - 200, len(whole), 3),
    ]
    flipped = [whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in spots]
    for content in (b"", b"text", whole[:1000], *flipped):
        path.write_bytes(content)
        try:
            loaded = checkpoint.load(copy)
        except otg.InputError as error:
            assert "checkpoint.npz: the checkpoint is damaged" in str(error)
            refused += 1
        else:  # a byte that no reader looks at
            np.testing.assert_equal(loaded.memory, reference.checkpoint.memory)
    assert refused > 30


def test_a_mismatched_checkpoint_is_refused_by_name(copy, monkeypatch):
    with pytest.raises(otg.InputError, match=r"checkpoint.npz: was made with seed = 0, not 1"):
        otg.run(small.graph(), small.CONFIG.with_settings(seed=1), out=copy, resume=True)
    with pytest.raises(otg.InputError, match=r"checkpoint.npz: was made from other data"):
        otg.run(otg.load("demo"), small.CONFIG, out=copy, resume=True)
    monkeypatch.setattr(checkpoint, "FORMAT", 0)
    with pytest.raises(otg.InputError, match=r"checkpoint.npz: the checkpoint has format 2"):
        checkpoint.load(copy)


def test_nothing_is_overwritten(copy, tmp_path):
    with pytest.raises(otg.InputError, match="holds a run"):
        otg.run(small.graph(), small.CONFIG, out=copy)
    with pytest.raises(otg.InputError, match=r"is not empty \(it holds copy\)"):
        otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_two_runs_cannot_share_a_folder(data, tmp_path):
    with claimed(tmp_path, resume=False):
        done = small.otgnet("run", data, "--out", tmp_path, "--resume")
    assert done.returncode == 2 and "another run is using this folder" in done.stderr


def test_curves_are_replaced_only_where_a_run_left_them(tmp_path):
    own, left = tmp_path / "own", tmp_path / "left"
    own.mkdir()
    (own / "curves.jsonl").write_text("mine")
    with pytest.raises(otg.InputError, match=r"holds curves\.jsonl"), claimed(own, resume=True):
        pass
    assert [path.read_text() for path in own.iterdir()] == ["mine"]
    for resume in (False, True):
        with claimed(left, resume):
            (left / "curves.jsonl").write_text('{"task": 0, "epoch": 0}\n' * resume)
        (left / ".lock").unlink()  # as on Windows
    with claimed(left, resume=True):
        pass


def test_a_callback_hears_each_epoch_and_may_end_the_run(reference, tmp_path):
    class Pruned(Exception):
        pass

    def listen(point):
        heard.append(point)
        if point["task"] == 1:
            raise Pruned

    heard = []
    with pytest.raises(Pruned):
        otg.run(small.graph(), small.CONFIG, out=tmp_path, on_epoch=listen)
    curves = [point for entry in reference.checkpoint.log for point in entry["curves"]]
    assert heard == [point | {"seed": 0} for point in curves[: len(heard)]] and heard[1:]
    for go_on in (otg.predict, otg.update):
        with pytest.raises(otg.InputError, match=r"not finished.* --resume"):
            go_on(tmp_path, small.graph())
        (tmp_path / "curves.jsonl").unlink(missing_ok=True)  # the checkpoint alone tells it too
    otg.run(small.graph(), small.CONFIG, out=tmp_path, resume=True)
    assert_same_files(tmp_path, reference)
