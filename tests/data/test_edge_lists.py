import numpy as np
import pandas as pd
import pytest

from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::otgnet_jax.errors.InputWarning")


@pytest.fixture
def dyglib(tmp_path):
    events = {"u": [1, 2], "i": [3, 3], "ts": [0.0, 36.0], "label": 0.0, "idx": [1, 2]}
    pd.DataFrame(events).to_csv(tmp_path / "ml_wiki.csv")
    np.save(tmp_path / "ml_wiki.npy", [[0, 0], [1, 2], [3, 4]])
    np.save(tmp_path / "ml_wiki_node.npy", np.zeros((4, 172)))
    return tmp_path / "ml_wiki.csv"


def test_dyglib(dyglib, events, labels):
    with pytest.raises(InputError, match=r"Put a nodes\.csv beside it"):
        load(dyglib)
    dyglib.with_name("nodes.csv").write_text("node,label\n2,y\n1,x\n")
    with pytest.warns(InputWarning, match="ml_wiki.csv: the column 'label' is not used"):
        graph = load(dyglib.parent)
    assert events(graph) == [("1", "3", 0), ("2", "3", 36)]
    assert labels(graph) == {"1": "x", "2": "y", "3": None}
    assert (graph.edge_features.tolist(), graph.features.shape) == ([[1, 2], [3, 4]], (3, 0))
    for given in (pd.DataFrame({"node": [1, 2], "label": ["x", "y"]}), pd.Series({1: "x", 2: "y"})):
        assert load(dyglib, labels=given).fingerprint() == graph.fingerprint()

    np.save(dyglib.with_name("ml_wiki_node.npy"), [[0], [10], [20], [30]])
    graph = load(dyglib, labels=np.array([-1, 5, 6, -1]))
    assert (graph.node_ids.tolist(), graph.features[:, 0].tolist()) == (list("132"), [10, 30, 20])


def test_labels_of_other_nodes_are_refused(dyglib):
    with pytest.raises(InputError, match=r"'a' is not in .*ml_wiki.csv, nor is any"):
        load(dyglib, labels={"node": ["a"], "label": ["x"]})


def test_tgb(tmp_path, events):
    path = tmp_path / "tgbl-flight_edgelist_v2.csv"
    path.write_text("day,src,dst,callsign,w\n2019-01-02,007,B,X1,0.5\n2019-01-01,B,C,X2,2\n")
    with pytest.warns(InputWarning, match="the column 'callsign' is not used"):
        graph = load(path, labels={"node": ["007"], "label": ["x"]})
    assert [event[:2] for event in events(graph)] == [("B", "C"), ("007", "B")]
    assert (graph.dated, graph.edge_features.tolist()) == (True, [[2], [0.5]])


def test_tgbs_wikipedia_numbers_its_pages_after_its_users(tmp_path, events):
    path = tmp_path / "tgbl-wiki_edgelist_v2.csv"
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    path.write_text(header + "0,0,0.0,0,0.5,1\n1,0,36.0,0,2,3\n")
    graph = load(path, labels=["x", "y"])
    assert events(graph) == [("0", "2", 0), ("1", "2", 36)]
    assert graph.edge_features.tolist() == [[0.5, 1], [2, 3]]
