from contextlib import closing

import pytest

from tests.nodes import Nodes, Submitter


@pytest.fixture(scope="module")
def two_nodes(s3):
    """A head, and two nodes with a pretend GPU each."""
    with closing(Nodes()) as nodes:
        nodes.add(), nodes.add()
        yield nodes


@pytest.fixture
def submitter(two_nodes, tmp_path, qwen):
    yield (user := Submitter(two_nodes, tmp_path, qwen.checkpoint.path))
    user.stop_all()
