import pytest

import otgnet_jax as otg
from tests import small


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "graph"
    otg.save(small.graph(), folder)
    return folder


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """An unbroken run on the small graph. Tests must leave it as it is."""
    return otg.run(small.graph(), small.CONFIG, out=tmp_path_factory.mktemp("run") / "reference")
