import numpy as np
import pytest


@pytest.fixture
def folder(tmp_path_factory):
    """Writes a data folder from the text of its files."""

    def write(edges="src,dst,time\na,b,1\n", nodes="node,label\na,x\nb,y\n", features=None):
        path = tmp_path_factory.mktemp("data")
        for name, text in (("edges.csv", edges), ("nodes.csv", nodes)):
            if text is not None:
                (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        if features is not None:
            np.save(path / "features.npy", features)
        return path

    return write


@pytest.fixture
def events():
    """A graph's events as (src id, dst id, time)."""

    def listed(graph):
        ids = graph.node_ids
        return list(zip(ids[graph.src], ids[graph.dst], graph.time.tolist(), strict=True))

    return listed


@pytest.fixture
def labels():
    """A graph's class name, or None, by node id."""

    def named(graph):
        names = [*graph.class_names, None]
        return {node: names[at] for node, at in zip(graph.node_ids, graph.labels, strict=True)}

    return named
