import contextlib
import re
import subprocess

import pytest

from gitsync.sandbox.controlplane import ControlPlane
from tests.support.browser import firefox
from tests.support.fleet import Fleet
from tests.support.old_tools import OldRepo
from tests.support.planes import SharedPlanes
from tests.support.tools import program


@pytest.fixture(scope="session")
def shared_planes():
    with SharedPlanes() as shared:
        yield shared


@pytest.fixture
def planes(shared_planes, fleet):
    """Control planes by number, with nothing in them of any other test."""
    yield shared_planes.get
    fleet.stop_daemons()
    shared_planes.clean()


@pytest.fixture
def own_plane():
    """For tests that stop or freeze it."""
    with ControlPlane(flags=["--watch-cache=false", "--etcd-compaction-interval=1s"]) as plane:
        yield plane


@pytest.fixture
def fleet_name():
    """None for a new one."""
    return


@pytest.fixture
def fleet(tmp_path, fleet_name):
    with contextlib.closing(Fleet(tmp_path, name=fleet_name)) as made:
        yield made


@pytest.fixture
def dev(fleet, planes):
    return fleet.cluster("dev", planes(0), labels={"env": "dev"})


@pytest.fixture
def two(fleet, planes):
    return [fleet.cluster(name, planes(n), labels={"env": name}) for n, name in enumerate(("staging", "prod"))]


@pytest.fixture
def browser():
    with firefox() as made:
        yield made


@pytest.fixture
def old(fleet):
    """The repository of the tool that is being left, with the test chart."""
    repo = OldRepo(fleet)
    repo.chart()
    return repo


@pytest.fixture
def kustomize(fleet):
    """Puts the real program on the fleet's PATH. Returns a function that counts its runs since it was last asked."""
    wrapper, runs = fleet.folder / "bin/kustomize", fleet.folder / "kustomize-runs"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho >> "{runs}"\nexec "{program("kustomize")}" "$@"\n')
    wrapper.chmod(0o755)
    runs.touch()
    fleet.env["PATH"] += f":{wrapper.parent}"

    def count():
        found = len(runs.read_text())
        runs.write_text("")
        return found

    return count


@pytest.fixture
def encrypt(fleet):
    """Writes text to a file of the fleet, encrypted with a key that gitsync is given."""
    key = fleet.folder / "age.key"
    subprocess.run([program("age-keygen"), "-o", key], check=True, capture_output=True)
    recipient = re.search(r"age1\w+", key.read_text())[0]
    fleet.env |= {"SOPS_AGE_KEY_FILE": str(key), "PATH": f"{fleet.env['PATH']}:{program('sops').parent}"}

    def write(text, path="secret.yaml", *flags):
        fleet.write(path, text)
        subprocess.run([program("sops"), "-e", "-i", "--age", recipient, *flags, path], cwd=fleet.work, check=True)

    return write
