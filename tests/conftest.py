import contextlib
import functools

import pytest

from gitsync.sandbox.controlplane import ControlPlane
from tests.support.fleet import Fleet


@pytest.fixture(scope="session")
def planes():
    """Control planes by number, started when first asked for. Tests share them, each with a fleet of its own."""
    with contextlib.ExitStack() as running:
        yield functools.cache(lambda number: running.enter_context(ControlPlane()))


@pytest.fixture
def own_plane():
    """For tests that stop or freeze it."""
    with ControlPlane(flags=["--watch-cache=false", "--etcd-compaction-interval=1s"]) as plane:
        yield plane


@pytest.fixture
def helm_version():
    return "helm4"


@pytest.fixture
def fleet(tmp_path, helm_version):
    with contextlib.closing(Fleet(tmp_path, helm_version)) as made:
        yield made


@pytest.fixture
def dev(fleet, planes):
    return fleet.cluster("dev", planes(0), labels={"env": "dev"})
