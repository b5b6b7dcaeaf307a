"""Checkpoints that released versions wrote must open in every later one.

Never rewrite a folder under `fixtures`; add one for a new format. Each holds a run on the first two
tasks of the small synthetic graph.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.runs import checkpoint

FIXTURES = sorted((Path(__file__).parent / "fixtures").iterdir())


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_a_stored_run_opens_whole_and_goes_on(folder):
    result = otg.Result(checkpoint.load(folder), {})
    for name, table in (("predictions", result.predictions), ("triads", result.triads)):
        text = dict.fromkeys(("node", "s", "p", "q"), str)
        stored = pd.read_csv(folder / f"{name}.csv", dtype=text, keep_default_na=False)
        pd.testing.assert_frame_equal(table, stored, check_dtype=False, atol=1e-2)
    stored = json.loads((folder / "result.json").read_text())
    assert result.class_incremental[:3] == tuple(stored["class_incremental"].values())[:3]
    assert sum(result.class_incremental.counts[-1]) == sum(map(sum, stored["confusion"]))

    later = otg.TemporalGraph.from_arrays(
        ["a"], ["b"], [10**9], ["new", None], [[1.0] * 8] * 2, node_ids=["a", "b"], partial=True
    )
    assert "b" in set(otg.predict(folder, later).table.node)
    assert otg.update(folder, later, epochs=1).hidden.classes[-1] == "new"


def test_names_that_format_1_held_as_floats_match_later_data(tmp_path):
    with np.load(FIXTURES[0] / "checkpoint.npz") as stored:
        members = dict(stored)
    manifest = json.loads(members["manifest"].tobytes())
    ids = manifest["ids"]
    manifest["ids"] = [f"{node}.0" for node in ids]
    manifest["class_names"][:3] = ["1.0", "1", "2.0"]
    members["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(tmp_path / "checkpoint.npz", **members)
    catalogue = checkpoint.load(tmp_path).catalogue
    assert (catalogue.ids.tolist(), catalogue.class_names[:3]) == (ids, ("1.0", "1", "2"))
