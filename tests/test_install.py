"""The package works away from the checkout, beside a user's own `data_utils.py`."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import small

ROOT = Path(__file__).parents[1]


def pip(*words):
    command = [sys.executable, "-m", "pip", *map(str, words), "--no-deps", "--no-build-isolation"]
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
        folders = {name.split("/")[0] for name in zipfile.ZipFile(package).namelist()}
        assert {name for name in folders if not name.endswith(".dist-info")} == {"otgnet_jax"}
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    pip("install", package, "--target", site)
    (tmp_path / "data_utils.py").write_text("raise SystemExit('the wrong data_utils')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{tmp_path}"}}

    where = [sys.executable, "-c", "import otgnet_jax; print(otgnet_jax.__file__)"]
    assert subprocess.check_output(where, text=True, **options).startswith(str(site))
    flags = "--method", "otgnet-no-triad", "--tasks", "1", *small.FLAGS
    subprocess.run([site / "bin" / "otgnet", "run", *flags], check=True, **options)
    assert (tmp_path / "runs/demo-otgnet-no-triad-1/report.html").exists()
