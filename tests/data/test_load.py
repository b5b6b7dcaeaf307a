import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otgnet_jax.data.folder import save
from otgnet_jax.data.graph import TEST, TRAIN, UNASSIGNED, UNLABELLED, VAL, TemporalGraph
from otgnet_jax.data.load import load
from otgnet_jax.data.synth import synthesize
from otgnet_jax.errors import InputError, InputWarning

SHARED = Path(__file__).parents[3] / "shared" / "data"
IDS = ["10", "9", "007", "7", "NA", "é", "Z", "1234567890123456789", "1234567890123456788"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.sampled_from(IDS)] * 2, st.integers(-2, 2)), min_size=1),
    st.permutations(IDS),
)
def test_order_equals_sorting_by_hand(rows, listed):
    features = [[IDS.index(node)] for node in listed]
    graph = TemporalGraph.from_arrays(*zip(*rows, strict=True), listed, features, node_ids=listed)
    expected = sorted((time, src, dst) for src, dst, time in rows)
    ids = graph.node_ids
    assert list(zip(graph.time, ids[graph.src], ids[graph.dst], strict=True)) == expected
    arrivals = [node for _, *ends in expected for node in ends]
    assert ids.tolist() == list(dict.fromkeys(arrivals + sorted(IDS)))
    assert [IDS[int(row)] for row in graph.features[:, 0]] == ids.tolist()
    assert [graph.class_names[label] for label in graph.labels] == ids.tolist()


def test_ids_and_classes_stay_as_typed(folder, events, labels):
    big = 1_700_000_000_000_000_000
    edges = f"src,dst,time\n007,7,{big + 2}\nNA,{big + 1},{big + 1}\n"
    graph = load(folder(edges, f"node,label\n7,None\n007,NA\nNA,\n{big + 1},01\n"))
    assert events(graph) == [("NA", str(big + 1), big + 1), ("007", "7", big + 2)]
    assert labels(graph) == {"7": "None", "007": "NA", "NA": None, str(big + 1): "01"}
    assert (graph.class_task, graph.listed, graph.features.shape) == (None, None, (4, 0))


def test_loops_repeats_and_nodes_without_events_are_kept(folder, events):
    graph = load(folder("src,dst,time\nb,b,1\nb,c,2\nb,c,2\n", "node,label\na,x\nb,x\nc,y\nb,x\n"))
    assert events(graph) == [("b", "b", 1), ("b", "c", 2), ("b", "c", 2)]
    assert graph.node_ids.tolist() == ["b", "c", "a"]


def test_a_node_named_total_is_real_if_it_has_an_event(folder):
    assert len(load(folder("src,dst,time\na,total,1\n", "node,label\na,x\ntotal,\n")).src) == 1


def test_splits_and_tasks_of_any_size(folder):
    rows = "a,x,7,Train\nb,y,10,validation\nc,z,7,TEST\nd,x,,\ne,,3,test\n"
    graph = load(folder(nodes="node,label,task,split\n" + rows))
    assert graph.split.tolist() == [TRAIN, VAL, TEST, UNASSIGNED, UNLABELLED]
    assert graph.class_task.tolist() == [0, 1, 0]
    assert load(folder(nodes="node,label,task\na,x,4\nb,x,4\n")).class_task.tolist() == [0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": "src,dst,time\na,b,1\n\na,c,2\n"}, "edges.csv, row 4: dst 'c' has no row in"),
        ({"edges": "src,dst,time\nA,b,1\n"}, "row 2: src 'A' has no row.*Is it 'a'"),
        ({"edges": "src,dst,time\na,,1\n"}, "row 2: dst '' is empty"),
        ({"edges": "src,dst,time\n"}, "edges.csv: there are no rows"),
        ({"edges": None}, "has no edges.csv"),
        ({"nodes": None}, "has no nodes.csv"),
        ({"nodes": ""}, "nodes.csv: the file is empty"),
        ({"nodes": "node,label\na,\nb,\n"}, "no row has a label"),
        ({"nodes": "node,label\na,x\nb,y\na,y\n"}, "row 4: node 'a' has the label 'y'.*row 2"),
        ({"nodes": "node,label\na,x\nb,x\nc,X\n"}, "row 4: label 'X'.*only in letter case"),
        ({"nodes": "node,label\na,x y\nb,x y\nc,x  y\u200b\n"}, "row 4: .*or spacing"),
        ({"nodes": "node,label\na,x\nb,y\nTotal,2\n"}, "row 4: .*a row of totals"),
        ({"nodes": "```\nnode,label\na,x\nb,y\n```\n"}, "row 5: node '```' looks like"),
        ({"nodes": "node,label\na,x\nnode,label\nb,y\n"}, "row 3: .*repeats the header"),
        ({"nodes": "node,label,task\na,x,0\nb,x,1\n"}, "row 3: label 'x' has the task '1'"),
        ({"nodes": "node,label,task\na,x,0\nb,y,\n"}, "row 3: label 'y' has no task"),
        ({"nodes": "node,label,task\na,x,0\nb,y,two\n"}, "row 3: task 'two' is not a number"),
        ({"nodes": "node,label,split\na,x,train\nb,x,tset\n"}, "row 3: split 'tset'"),
        ({"nodes": "node,label,split\na,x,train\nb,x,\na,x,test\n"}, "row 4: .*the split"),
        ({"features": np.zeros((3, 2))}, "features.npy: has 3 rows, but .*nodes.csv has 2"),
        ({"features": [[0, 1], [2, np.nan]]}, "features.npy, row 1 .*'b'.*feature 1 is nan"),
        ({"features": [[1e300], [0]]}, "row 0 .*not a finite float32"),
        ({"features": np.zeros((2, 2, 2))}, r"shape \(2, 2, 2\)"),
        ({"features": np.array([{}, {}])}, "not a whole .npy array of numbers"),
        ({"features": np.zeros((2, 20_000), bool)}, "past the limit of 16,384"),
        (
            {"nodes": "node,label\na,x\nb,x\na,x\n", "features": [[0], [0], [1]]},
            "row 4: node 'a' is listed twice",
        ),
    ],
)
def test_bad_data_is_named(folder, files, message):
    with pytest.raises(InputError, match=message):
        load(folder(**files))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("edges.tsv", "Keep one"),
        ("features.csv", "Save it as features.npy"),
        ("recipe.json", "dam"),
    ],
)
def test_no_file_is_silently_passed_over(folder, extra, message):
    path = folder()
    (path / extra).touch()
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize("suffix", ["CSV", "csv.gz", "csv.bz2", "tsv", "parquet"])
def test_format_row_order_and_column_order_change_nothing(tmp_path, suffix):
    graph = synthesize(nodes=60, events=300, labelled=0.5)
    save(graph, tmp_path)
    for name in ("edges", "nodes"):
        frame = pd.read_csv(tmp_path / f"{name}.csv").sample(frac=1, random_state=0).iloc[:, ::-1]
        (tmp_path / f"{name}.csv").unlink()
        if suffix == "parquet":
            frame.to_parquet(tmp_path / f"{name}.parquet")
        else:
            frame.to_csv(tmp_path / f"{name}.{suffix}", sep=",\t"[suffix == "tsv"], index=False)
    np.save(tmp_path / "features.npy", np.load(tmp_path / "features.npy")[frame.index])
    assert load(tmp_path).fingerprint() == graph.fingerprint()


@pytest.mark.parametrize(
    "time",
    [
        [0.1, 1 / 3],
        [2**62, 2**62 + 1],
        np.array(["1960-01-01", "2020-01-02"], "M8[D]"),
        np.array(["2020-01-01T01", "2020-01-02"], "M8[s]"),
        np.array([1, 2], "M8[ns]"),
    ],
)
def test_saving_keeps_everything_and_overwrites_nothing(tmp_path, time):
    graph = TemporalGraph.from_arrays(
        ["=1+1", "a,b"],
        ["a,b", "-3"],
        time,
        ['<b>&"', "@x", None],
        np.eye(3),
        node_ids=["=1+1", "a,b", "-3"],
        tasks=[1, 0, None],
        split=["test", None, None],
        edge_features=[[1, 2], [3, 4]],
    )
    save(graph, tmp_path / "out")
    with pytest.raises(InputError, match="already exists"):
        save(synthesize(), tmp_path / "out")
    assert load(tmp_path / "out").fingerprint() == graph.fingerprint()


def test_the_fingerprint_sees_each_kind_of_change():
    base = {"src": [0], "dst": [1], "time": [1], "labels": ["x", "y"], "features": [1, 2]}
    changes = [{}, {"src": [1]}, {"time": [2]}, {"labels": ["y", "x"]}, {"labels": ["x", "z"]}]
    changes += [{"features": [1, 3]}, {"tasks": [0, 1]}, {"split": ["val", ""]}]
    changes += [{"edge_features": [0]}, {"edge_features": [1]}]
    prints = {TemporalGraph.from_arrays(**base | change).fingerprint() for change in changes}
    assert len(prints) == len(changes)


def test_the_fingerprint_is_that_of_stored_results():
    assert synthesize().fingerprint() == "94dbfea2519942ad8dddacfd3ec817cf"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.integers(0, 1)] * 5), min_size=1), st.randoms())
def test_edge_features_stay_with_their_events_in_any_row_order(rows, random):
    def graph_of(rows):
        src, dst, time, *features = np.array(rows).T
        return TemporalGraph.from_arrays(src, dst, time, [0, 1], edge_features=np.c_[*features])

    graph, ids = graph_of(rows), graph_of(rows).node_ids.astype(int)
    kept = np.c_[ids[graph.src], ids[graph.dst], graph.time, graph.edge_features]
    assert sorted(map(tuple, kept.tolist())) == sorted(rows)
    assert graph_of(random.sample(rows, len(rows))).fingerprint() == graph.fingerprint()


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, 2], "has 2 rows, but .*edges.csv has 1"), ([np.inf], "row 0 .*is inf")],
)
def test_bad_edge_features_are_named(folder, values, message):
    np.save((path := folder()) / "edge_features.npy", values)
    with pytest.raises(InputError, match=f"edge_features.npy.*{message}"):
        load(path)


def test_what_goes_unused_is_named(folder):
    path = folder(",src,dst,time,weight\n0,a,b,1,5\n", "node,age,label,city\na,1,x,\nb,2,y,\n")
    for name in ("README.md", "edge_feats.npy"):
        (path / name).touch()
    with pytest.warns(InputWarning) as warned:
        load(path)
    assert [str(warning.message).split(": ")[-1] for warning in warned] == [
        "the column 'weight' is not used.",
        "the columns 'age', 'city' are not used.",
        "the file 'edge_feats.npy' is not used.",
    ]


def test_partial_data(folder, labels):
    path = folder("src,dst,time\nnew,old,5\n", "node,label\nnew,x\nfixed,y\n", [[1], [2]])
    graph = load(path, partial=True, known={"old", "fixed"})
    assert labels(graph) == {"new": "x", "old": None, "fixed": "y"}
    assert graph.listed.tolist() == [True, False, True]
    assert graph.features.tolist() == [[1], [0], [2]]
    with pytest.raises(InputError, match=r"edges\.csv, row 2: dst 'old' .* earlier data"):
        load(path, partial=True, known=pd.Index(["fixed"]))
    assert labels(load(folder(nodes=None), partial=True)) == {"a": None, "b": None}
    assert labels(load(folder("src,dst,time\n"), partial=True)) == {"a": "x", "b": "y"}
    assert labels(load(folder("src,dst,time", "node,label"), partial=True)) == {}


def test_loading_imports_no_jax(tmp_path):
    code = (
        "import sys; from otgnet_jax.data.load import load; from otgnet_jax.data.folder import save"
        "\nsave(load('demo'), 'out'); load('out'); print({'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"set()"


@pytest.mark.skipif(not SHARED.exists(), reason="the real graphs are not here")
def test_a_real_graph():
    graph = load(SHARED / "acl_venues")
    assert (graph.features.shape, len(graph.src)) == ((8542, 128), 42_617)
    assert np.mean(graph.labels[graph.src] != graph.labels[graph.dst]) == pytest.approx(0.48, 0.01)
