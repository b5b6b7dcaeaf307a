"""Checks the annotated shapes, in a process that imports the models with jaxtyping's hook."""

import subprocess
import sys
from pathlib import Path

CHECK = """
import jax, jaxtyping, numpy as np
from beartype.door import is_bearable
jaxtyping.install_import_hook(["otgnet_jax.models"], "beartype.beartype")
import otgnet_jax as otg
from otgnet_jax import models, stream
from otgnet_jax.models.gbk import GBK
from tests import small

def check_fields(value):
    if hasattr(value, "_fields"):
        with jaxtyping.jaxtyped("context"):
            for name, kind in type(value).__annotations__.items():
                if "jaxtyping" in str(kind) and getattr(value, name) is not None:
                    assert is_bearable(getattr(value, name), kind), (type(value), name)
    if isinstance(value, tuple):
        for part in value:
            check_fields(part)

events = np.c_[np.arange(20) % 7, np.arange(20) % 5, np.arange(20)]
task = small.task_of(events, [0, 1, -1] * 3, edge_features=np.ones((20, 2)))
for backbone in (models.OTGNet, GBK, models.TGN, models.TGAT, models.TREND):
    model, key = backbone(small.CONFIG.with_settings(layers=2), 4, 2), jax.random.key(0)
    graph, (batch,) = stream.start(model, task), stream.batches(model, task)
    check_fields((graph, batch))
    jax.eval_shape(lambda *x: check_fields(model.init_with_output(*x)[0]), key, graph, batch, key)
"""


def test_the_annotated_shapes_hold():
    subprocess.run([sys.executable, "-B", "-c", CHECK], cwd=Path(__file__).parents[2], check=True)
