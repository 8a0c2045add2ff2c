"""The image, built with buildah on a base that is made here, and run as its own user."""

import json
import signal
import subprocess

import psutil
import pytest
import urllib3

from tests.support import servers
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1800)


def test_daemon_runs_from_the_image_through_a_chart_a_kustomization_and_a_sops_file(fleet, dev, deployed, buildah):
    def run(*arguments):
        return servers.run(*buildah, *arguments).decode().strip()

    image = json.loads(run("inspect", "--type=image", "localhost/gitsync"))["OCIv1"]["config"]
    flags = [f"--volume={deployed.config}:/etc/gitsync:ro", "--env=GITSYNC_CONFIG=/etc/gitsync/gitsync.yaml"]
    flags += ["--env=SOPS_AGE_KEY_FILE=/etc/gitsync/age.key", run("from", "--pull-never", "localhost/gitsync")]
    log = fleet.folder / "container.log"
    with log.open("w") as output:
        command = [*buildah, "run", *flags, *image["Entrypoint"], *image["Cmd"]]
        container = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        eventually(lambda: log.read_text().count("install done") == 2, 120, log.read_text)
        assert (dev.greeting(), dev.greeting("k-built")) == ("from sops", "from kustomize")
        assert urllib3.request("GET", f"{deployed.url}/readyz").status == 200
        (init,) = (child for child in psutil.Process(container.pid).children(recursive=True) if child.name() == "tini")
        assert {process.uids().effective for process in (init, *init.children())} == {65532}

        fleet.profile(fleet.release(greeting="pushed"), fleet.plain("web", name="web"))
        fleet.push()
        eventually(lambda: dev.greeting() == "pushed", 60, log.read_text)
        init.send_signal(signal.SIGTERM)
        assert container.wait(60) == 0 and not dev.lease_holder()
    finally:
        for process in psutil.Process(container.pid).children(recursive=True) if container.poll() is None else ():
            process.kill()
        container.kill()
