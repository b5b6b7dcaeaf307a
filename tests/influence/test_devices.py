import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from otgnet_jax import influence
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, TARGET, assert_close, loss


def run_workers(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.influence.sharded_worker", str(n), str(count), address],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "no_grpc_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for n in range(count)
    ]
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * count
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_four_devices_equal_one():
    (result,) = run_workers(1)
    assert result["rows_per_device"] == [3] * 4
    assert_close(result["values"], np.append(np.diag(problems.score_matrix(DATA)), [0, 0]))


def test_two_processes_with_unequal_shares_equal_one_device():
    one = influence.scores(loss, PARAMS, DATA, TARGET, damping=DAMPING, tol=1e-5, batch_size=3)
    for result in run_workers(2):
        assert result["rows_per_device"] == [3] * 2
        assert_close(result["values"], np.append(one.values, [0, 0]))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "cg", "batch_size": 3},
        {"solver": "lissa", "curvature": "gauss_newton", "per_target": True},
        {"solver": "stochastic_lissa"},
        {"solver": "exact"},
    ],
    ids=lambda options: options["solver"],
)
def test_lowers_for_accelerators_with_every_product_at_full_precision(options):
    def scores(params, data):
        return influence.scores(loss, params, data, data, throw=False, **options).values

    exported = jax.export.export(jax.jit(scores), platforms=["cuda", "tpu"])(PARAMS, DATA)
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []
