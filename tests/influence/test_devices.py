import re

import jax
import numpy as np
import pytest

from otgnet_jax import influence
from tests.influence import problems
from tests.influence.problems import DAMPING, DATA, PARAMS, TARGET, assert_close, loss
from tests.processes import run_workers


def test_four_devices_equal_one():
    (result,) = run_workers("tests.influence.sharded_worker", 1)
    assert result["rows_per_device"] == [3] * 4
    assert_close(result["values"], np.append(np.diag(problems.score_matrix(DATA)), [0, 0]))


def test_two_processes_with_unequal_shares_equal_one_device():
    one = influence.scores(loss, PARAMS, DATA, TARGET, damping=DAMPING, tol=1e-5, batch_size=3)
    for result in run_workers("tests.influence.sharded_worker", 2):
        assert result["rows_per_device"] == [3] * 2
        assert_close(result["values"], np.append(one.values, [0, 0]))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "cg", "batch_size": 3},
        {"solver": "lissa", "curvature": "gauss_newton", "per_target": True},
        {"solver": "stochastic_lissa"},
        {"solver": "exact"},
        {"solver": "ekfac", "per_target": True, "draws": 1},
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
