from itertools import count

import pytest

from tests.cluster.pods import Node
from tests.cluster.tools import control_plane


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.fixture
def start(tmp_path):
    """Starts processes, and ends those that a failed test leaves."""
    nodes, numbers = [], count()

    def start(command, environment):
        nodes.append(Node(command, environment, tmp_path / f"node-{next(numbers)}.log", cwd=tmp_path))
        return nodes[-1]

    yield start
    for node in nodes:
        node.vanish()
