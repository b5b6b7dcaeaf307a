import numpy as np
import pytest

from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError

SIX_EVENTS = """u,i,label_u,label_name_u,label_i,label_name_i,ts,idx
1,2,0,Tea,1,Bars,1.0,0
2,3,1,Bars,0,Tea,2.0,1
3,1,0,Tea,0,Tea,3.0,2
4,1,2,Art,0,Tea,4.0,3
4,10,2,Art,1,Bars,5.0,4
2,4,1,Bars,2,Art,6.0,5
"""


def write(tmp_path, text=SIX_EVENTS, rows=11):
    (tmp_path / "shops.csv").write_text(text)
    if rows:
        np.save(tmp_path / "shops_node.npy", np.arange(rows, dtype=float)[:, None])
    return tmp_path / "shops.csv"


def test_each_end_has_its_own_label_and_feature_row(tmp_path, labels):
    graph = load(write(tmp_path), classes_per_task=2)
    assert labels(graph) == {"1": "Tea", "2": "Bars", "3": "Tea", "4": "Art", "10": "Bars"}
    assert graph.class_task.tolist() == [1, 0, 0]
    assert graph.features[:, 0].tolist() == [1, 2, 3, 4, 10]
    assert graph.time.dtype == np.int64


def test_taobao_times_are_decoded(tmp_path):
    text = "u,i,label_u,label_i,ts\n1,2,0,1,20181207235959.0\n1,2,0,1,20181208000000.0\n"
    graph = load(write(tmp_path, text), classes_per_task=1)
    assert graph.dated
    assert np.diff(graph.time).tolist() == [10**9]


def test_the_task_size_must_be_given(tmp_path):
    with pytest.raises(InputError, match=r"--preset.*--classes-per-task"):
        load(write(tmp_path))


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        ("u,i,label,ts\n1,2,0,1\n", 11, "no column named label_u or label_i"),
        (SIX_EVENTS, 0, "shops_node.npy: is missing"),
        (SIX_EVENTS, 10, "row 6: i '10' has no row in"),
        (SIX_EVENTS + "0,1,0,Tea,0,Tea,7,6\n", 11, "row 8: u '0' is not a whole number from 1"),
        (SIX_EVENTS + "1,3,0,Tea,2,Art,7,6\n", 11, "row 8: node '3' has the label '2'.* row 3"),
        (SIX_EVENTS + "1,5,0,Tea,2,Gym,7,6\n", 11, "row 8: label '2' has the name 'Gym'"),
    ],
)
def test_bad_data_is_named(tmp_path, text, rows, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, text, rows), classes_per_task=2)


def test_edge_features_are_read_by_idx_and_zeros_stand_for_none(tmp_path):
    header, *rows = SIX_EVENTS.splitlines(keepends=True)
    path = write(tmp_path, header + "".join(reversed(rows)))
    np.save(tmp_path / "shops.npy", np.arange(6) * 10)
    assert load(path, classes_per_task=2).edge_features[:, 0].tolist() == [0, 10, 20, 30, 40, 50]
    np.save(tmp_path / "shops.npy", np.zeros((6, 5)))
    assert load(path, classes_per_task=2).edge_features is None
