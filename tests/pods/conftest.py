"""These tests need the real node. `make test-pods` starts it, and they all share it."""

import contextlib
import os

import pytest

from gitsync.base.errors import GitsyncError
from tests.support.real_node import FOLDER_VARIABLE, NodeAccess


@pytest.fixture(scope="session")
def node():
    assert FOLDER_VARIABLE in os.environ, "run these with `make test-pods`"
    return NodeAccess(os.environ[FOLDER_VARIABLE])


@pytest.fixture
def real(fleet, node):
    """The cluster "dev", on the real node, in a fleet with the default `settle`."""
    fleet.settings(defaults={"settle": "10s"})
    yield fleet.cluster("dev", node, labels={"env": "dev"})
    fleet.stop_daemons()
    with contextlib.suppress(GitsyncError):
        node.api.request("DELETE", f"/api/v1/namespaces/{fleet.name}")
