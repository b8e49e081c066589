from itertools import count

import pytest

from tests.cluster.pods import Node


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
