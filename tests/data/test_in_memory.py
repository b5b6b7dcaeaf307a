from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otgnet_jax.data.graph import TemporalGraph
from otgnet_jax.errors import InputError, InputWarning

SRC, DST, TIME = np.array([2, 0]), np.array([1, 1]), np.array([20, 10])
LABELS, FEATURES = np.array([5, -1, 7]), np.array([[1.0, 2], [3, 4], [5, 6]])
EXPECTED = TemporalGraph.from_arrays(SRC, DST, TIME, LABELS, FEATURES)


class Tensor:
    def __init__(self, values):
        self.numpy = lambda: values
        self.detach = self.cpu = lambda: self

    def __len__(self):
        return len(self.numpy())


def test_arrays(events, labels):
    assert events(EXPECTED) == [("0", "1", 10), ("2", "1", 20)]
    assert labels(EXPECTED) == {"0": "5", "1": None, "2": "7"}


@pytest.mark.parametrize(
    "label", [[5, np.nan, 7], ["5", None, 7], pd.Categorical([5, None, 7]), pd.array([5, None, 7])]
)
def test_frames_of_any_column_type(label):
    edges = pd.DataFrame({"Src": SRC.astype(float), "dst": DST.astype(str), "time": TIME}, [8, 3])
    nodes = pd.DataFrame({"label": label, "p": FEATURES[:, 0], "q": [2, 4, 6]}).rename_axis("node")
    for graph in (
        TemporalGraph.from_frames(edges, nodes, ["p", "q"]),
        TemporalGraph.from_frames(pa.Table.from_pandas(edges), nodes.reset_index(), FEATURES),
    ):
        assert graph.fingerprint() == EXPECTED.fingerprint()


def test_masked_arrays_and_arrow_columns():
    time = pa.chunked_array([["20"], ["10"]], pa.string_view())
    graph = TemporalGraph.from_arrays(SRC, DST, time, np.ma.masked_equal([5, 6, 7], 6), FEATURES)
    assert graph.fingerprint() == EXPECTED.fingerprint()


def test_times_with_a_zone_become_utc():
    time = pd.to_datetime(["1970-01-01 01:00:02", "1970-01-01 01:00:01"]).tz_localize("+01:00")
    graph = TemporalGraph.from_arrays(SRC, DST, time, LABELS)
    assert (graph.dated, graph.time.tolist()) == (True, [10**9, 2 * 10**9])


def test_shifted_and_scaled_times_keep_exact_gaps():
    time = np.array([1, 2, 7])
    for changed, unit in (
        (time + 17 * 10**17, 1),
        (time * 2.0**-30, 2.0**-30),
        (time << 40, 2**40),
    ):
        graph = TemporalGraph.from_arrays([0, 0, 0], [1, 1, 1], changed, ["x", "y"])
        assert (np.diff(graph.time) / unit).tolist() == [1, 5]


def test_temporal_data():
    data = SimpleNamespace(src=Tensor(SRC), dst=Tensor(DST), t=Tensor(TIME), x=Tensor(FEATURES))
    assert TemporalGraph.from_pyg(data, Tensor(LABELS)).fingerprint() == EXPECTED.fingerprint()
    data.y = Tensor(LABELS)
    assert TemporalGraph.from_pyg(data).fingerprint() == EXPECTED.fingerprint()
    data.y = Tensor(LABELS[:2])
    with pytest.raises(InputError, match="which end it labels"):
        TemporalGraph.from_pyg(data)
    data.msg = Tensor(FEATURES[:2])
    assert TemporalGraph.from_pyg(data, LABELS).edge_features.tolist() == [[3, 4], [1, 2]]


def test_data_with_node_years_as_in_ogbn_arxiv():
    held = {"edge_index": np.array([SRC, DST]), "node_year": np.array([[3], [10], [20]])}
    held |= {"x": FEATURES, "y": LABELS[:, None], "pos": FEATURES}
    data = SimpleNamespace(**{name: Tensor(value) for name, value in held.items()}, keys=held.keys)
    with pytest.warns(InputWarning, match="the attribute 'pos' is not used"):
        assert TemporalGraph.from_pyg(data).fingerprint() == EXPECTED.fingerprint()


@pytest.mark.filterwarnings("error")
def test_columns_of_a_frame_as_edge_features():
    edges = pd.DataFrame({"src": SRC, "dst": DST, "time": TIME, "w": [0.5, 2]})
    graph = TemporalGraph.from_frames(
        edges, {"node": [0, 1, 2], "label": LABELS}, edge_features=["w"]
    )
    assert graph.edge_features.tolist() == [[2], [0.5]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"src": [0]}, "src has 1, dst has 2"),
        ({"src": [0, -1]}, "row 1: src '-1' has no row"),
        ({"src": np.array([0, 2.0**60])}, "row 1: .*lost digits"),
        ({"time": [1, None]}, "row 1: time '' is empty"),
        ({"time": np.array([1, np.inf])}, "row 1: .*not a finite number"),
        ({"time": np.array(["2020-01-01", "NaT"], "M8[s]")}, "row 1: time '' is empty"),
        ({"labels": np.eye(3)}, "label must hold one value per row"),
        ({"labels": {0: "x", 1: "y", 2: "x"}}, "label must hold one value per row"),
        ({"time": None}, "time must hold one value per row"),
        ({"labels": [[0], [1], [2]]}, "label holds list"),
        ({"labels": [-1, 1, 1]}, "If -1 is a class"),
        ({"features": [[1], [2, 3], [4]]}, "no array of numbers"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        TemporalGraph.from_arrays(
            **{"src": SRC, "dst": DST, "time": TIME, "labels": LABELS} | change
        )
