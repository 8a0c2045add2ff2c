"""The unit under a real systemd, which boots in namespaces of its own. It is installed as docs/running.md says."""

import re
import shutil
import signal
import subprocess

import psutil
import pytest
import urllib3

from tests.support import servers
from tests.support.tools import program
from tests.support.waiting import eventually
from tests.system.conftest import CERTIFICATES, ROOT

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def machine(debian, tmp_path):
    """Boots a copy of the Debian folder, and yields a function that runs a script in it."""
    root, log = tmp_path / "root", tmp_path / "console.log"
    servers.run("cp", "-a", debian, root)
    servers.run("git", "clone", "--quiet", ROOT, root / "checkout")
    for name in ("helm", "sops", "kustomize"):
        shutil.copy(program(name), root / "usr/local/bin")
    nspawn = ["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", f"--directory={root}", "--console=pipe"]
    servers.run(*nspawn, "sh", "-c", "apt-get update && apt-get install -y --no-install-recommends systemd git")
    with log.open("w") as console:
        booted = subprocess.Popen([*nspawn, "--boot"], stdin=subprocess.DEVNULL, stdout=console, stderr=console)

    def run(script):
        (init,) = psutil.Process(booted.pid).children()
        shell = ["env", "-i", "PATH=/usr/local/bin:/usr/bin:/usr/sbin", f"PIP_CERT={CERTIFICATES}", "bash", "-ec"]
        return servers.run("nsenter", f"--target={init.pid}", "--all", *shell, script).decode().strip()

    try:
        eventually(lambda: [init.name() for init in psutil.Process(booted.pid).children()] == ["systemd"], 60)
        eventually(lambda: run("systemctl is-active multi-user.target || true") == "active", 60, log.read_text)
        yield root, run
    finally:
        booted.send_signal(signal.SIGTERM)  # an orderly shutdown
        booted.wait(120)
        shutil.rmtree(root)


def test_unit_starts_syncs_reloads_comes_back_after_a_kill_and_stops(fleet, dev, deployed, machine):
    root, run = machine
    steps = re.search(r"(?s)## Under systemd.*?```sh\n(.*?)```", (ROOT / "docs/running.md").read_text())[1]
    *installing, starting = steps.splitlines()
    shutil.copytree(deployed.config, root / "own")
    run("\n".join(["cd /checkout", *installing]).replace("YOUR-KUBECONFIG", "/own/kubeconfig"))
    run("install -m 644 /own/gitsync.yaml /own/ca.crt /etc/gitsync")
    run("install -D /own/age.key /var/lib/gitsync/.config/sops/age/keys.txt && chown -R gitsync: /var/lib/gitsync")
    run(starting.partition("&&")[0])

    def journal():
        return run("journalctl -u gitsync")

    def shown(name):
        return run(f"systemctl show gitsync --value --property={name}")

    eventually(lambda: journal().count("install done") == 2, 120, journal)
    assert (dev.greeting(), dev.greeting("k-built")) == ("from sops", "from kustomize")
    assert urllib3.request("GET", f"{deployed.url}/readyz").status == 200
    fed = shown("WatchdogTimestampMonotonic")
    eventually(lambda: shown("WatchdogTimestampMonotonic") != fed, 90, journal)

    first = shown("MainPID")
    run("sed -i 's/^{/{\"workers\": 2,/' /etc/gitsync/gitsync.yaml; systemctl reload gitsync")
    eventually(lambda: "reloaded" in journal(), 60, journal)
    assert shown("MainPID") == first

    run("systemctl kill --signal=KILL gitsync")
    fleet.profile(fleet.release(greeting="pushed"), fleet.plain("web", name="web"))
    fleet.push()
    eventually(lambda: dev.greeting() == "pushed", 90, journal)
    assert shown("NRestarts") == "1"

    run("systemctl stop gitsync")
    assert (shown("Result"), shown("ExecMainStatus"), dev.lease_holder() or None) == ("success", "0", None)
