"""Runs a released commit on a fleet with every kind of input and of unfinished business, and keeps all that it left.

    python -m tests.support.recorder COMMIT HELM_VERSION

It is run once for each release that changes a stored format. What it has written to tests/stored is never edited.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gitsync.sandbox.controlplane import ControlPlane
from gitsync.sandbox.tools import bundle
from tests.support import servers, stored
from tests.support.cluster import REFUSED, config_map, volume
from tests.support.commands import Result
from tests.support.fleet import Fleet
from tests.support.stored import CHARTS, FLEET_URL, GIT, REGISTRY
from tests.support.tools import program

_KINDS = {
    "/api/v1": ("Namespace", "Secret", "ConfigMap", "PersistentVolumeClaim", "ServiceAccount"),
    "/apis/apps/v1": ("Deployment",),
    "/apis/rbac.authorization.k8s.io/v1": ("Role", "RoleBinding"),
}
_SOAKS = [{"selector": "env=dev", "soak": "1h"}, {"selector": "env=prod", "maxParallel": "50%"}]
_APPROVES = [{"selector": "env=dev"}, {"selector": "env=prod", "approve": True}]


class Recording:
    def __init__(self, commit, fleet, planes):
        self.fleet, self.home = fleet, stored.STORED / commit
        self.program = _install(commit, fleet.folder / "released")
        self.clusters = {
            name: fleet.cluster(name, plane, labels={"env": name})
            for name, plane in zip(("dev", "prod"), planes, strict=True)
        }
        self.repos = [fleet]
        fleet.defaults = {}  # an earlier commit may not know them
        self.settings = {"uninstallDelay": "1h", "maxUninstalls": 1}
        self.home.mkdir(parents=True)

    def run(self, *arguments):
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(command, env=self.fleet.env, cwd=self.fleet.work, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def sync(self, *releases, expect):
        self.fleet.settings(**self.settings)
        self.fleet.profile(*releases, selector="env=dev")
        self.fleet.push()
        result = self.run(*stored.SYNC)
        assert result.code == expect, result.out + result.err

    def order(self, *arguments):
        result = self.run(*arguments, "--repo", FLEET_URL)
        assert result.code in (0, 3), result.out + result.err

    def play(self):
        fleet, dev = self.fleet, self.clusters["dev"]
        self.add_every_kind_of_source()
        fleet.profile(fleet.release("soaking"), name="staged", rollout=_SOAKS)
        if "pause" in self.run("--help").out:
            self.add_controls_and_a_tenant()
        dev.helm("install", "by-hand", fleet.work / "charts/app", "--set=greeting=by hand")
        delayed, good = fleet.release("delayed"), fleet.release("failing")
        self.sync(good, delayed, fleet.release("stores", objects=[volume()]), fleet.release("one-of-many"), expect=3)
        self.sync(good, delayed, expect=3)
        self.settings["maxUninstalls"] = 9  # from now on only the ledger knows of that hold
        self.sync(fleet.release("failing", objects=[REFUSED]), expect=1)
        for name, entry in dev.ledger().items():
            if "retryAt" in entry and not json.loads(entry)["failure"].get("ordered"):
                dev.prolong_backoff(name.partition(".")[2])

    def add_every_kind_of_source(self):
        fleet, key = self.fleet, self.home / "age.key"
        self.repos.append(fleet.other_repo("charts"))
        self.repos[-1].push()
        servers.run(program("age-keygen"), "-o", key)
        fleet.env |= {"SOPS_AGE_KEY_FILE": str(key), "PATH": f"{fleet.env['PATH']}:{program('sops').parent}"}
        fleet.write("secret.yaml", "greeting: from sops")
        recipient = re.search(r"age1\w+", key.read_text())[0]
        servers.run(program("sops"), "-e", "-i", "--age", recipient, "secret.yaml", cwd=fleet.work)
        self.clusters["dev"].create("secrets", "private", stringData={"values.yaml": "greeting: from the cluster"})
        fleet.profile(
            fleet.release("local", "${cluster.name}", values={"image": "web"}, timeout="1m"),
            fleet.release("git", chart={"git": f"{GIT}/charts.git", "path": "charts/app"}, dependsOn=["stored/local"]),
            fleet.release("repo", chart={"repo": CHARTS, "name": "app", "version": "1.x"}),
            fleet.release("oci", chart={"oci": f"oci://{REGISTRY}/charts/app", "version": "1.0.0", "plainHttp": True}),
            fleet.release("sops", valuesFiles=["secret.yaml"]),
            fleet.release("from", valuesFrom=[{"secret": "private"}]),
            name="sources",
            selector="env=dev",
        )

    def add_controls_and_a_tenant(self):
        fleet, team = self.fleet, self.fleet.team()
        team.on(self.clusters["dev"])
        team.push(team.release("tenants"), selector="env=dev")
        self.repos.append(team.repo)
        self.settings |= {"strict": True, "include": [team.include | {"git": f"{GIT}/shop.git"}]}
        fleet.objects("plain/all.yaml", config_map("plain", a="1"))
        fleet.profile(fleet.release("promoted"), name="approved", rollout=_APPROVES)

        def sync_steered(greeting, *objects, expect):
            fleet.profile(
                fleet.plain("plain", name="plain"),
                fleet.release("paused", greeting),
                fleet.release("rolled-back", greeting),
                fleet.release("retried"),
                fleet.release("given-up", objects=objects, retries=0),
                fleet.release("waits-for-jobs", objects=objects, waitForJobs=True),
                name="steered",
                selector="env=dev",
            )
            self.sync(expect=expect)

        sync_steered("first", expect=3)
        self.order("promote", "prod/stored/promoted")
        self.order("retry", "dev/stored/retried", "--force")
        self.order("pause", "dev/stored/pau*", "--reason", "an incident")
        sync_steered("second", expect=3)
        self.order("rollback", "dev/stored/rolled-back", "--reason", "it is slow")
        sync_steered("second", REFUSED, expect=1)
        self.clusters["dev"].prolong_backoff("waits-for-jobs")

    def keep(self):
        answers = {"time": time.time(), "sync": self.answer(stored.SYNC)}
        unsettled = stored.unsettled_in(answers["sync"]["json"])
        answers["daemon"] = stored.what_a_daemon_serves(self.fleet, unsettled, [self.program])
        for name, cluster in self.clusters.items():
            (self.home / f"{name}.jsonl").write_text("".join(f"{json.dumps(obj)}\n" for obj in _objects(cluster)))
        for repo in self.repos:
            export = servers.run("git", "fast-export", "main", cwd=repo.work)
            (self.home / f"{repo.work.name}.git-export").write_bytes(export)
        stored.edit_chart(self.fleet)
        answers |= {" ".join(question): self.answer(question) for question in stored.QUESTIONS}
        answers["offered"] = stored.what_is_offered(self.run)
        lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
        (self.home / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def answer(self, question):
        result = self.run(*question, "-o", "json")
        return {"code": result.code, "json": result.json}


def _install(commit, home):
    """Installs that commit from this repository's history, with the dependencies that it pinned."""
    with tempfile.TemporaryDirectory() as source:
        servers.run("git", "clone", "--no-checkout", Path(__file__).parents[2], source)
        servers.run("git", "checkout", commit, cwd=source)
        servers.run(sys.executable, "-m", "venv", home)
        servers.run(home / "bin/pip", "install", "--constraint", "constraints.txt", ".", cwd=source)
    return home / "bin/gitsync"


def _objects(cluster):
    """All that is the fleet's, as etcd holds it."""
    for root, kinds in _KINDS.items():
        for kind in kinds:
            for obj in cluster.api.get(f"{root}/{kind.lower()}s")["items"]:
                metadata = obj["metadata"]
                del metadata["resourceVersion"]
                if stored.FLEET_NAME in metadata.get("namespace", "") + metadata["name"]:
                    yield {"apiVersion": root.split("/", 2)[2], "kind": kind} | obj


def record(commit, helm_version):
    helm = bundle(f"helm-{helm_version}", (f"kubernetes-helm={helm_version}",)) / "helm"
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        fleet = running.enter_context(contextlib.closing(Fleet(folder, helm, stored.FLEET_NAME)))
        recording = Recording(commit, fleet, [running.enter_context(ControlPlane()) for _ in range(2)])
        archive = shutil.copy(servers.Publisher(fleet).package("1.0.0"), recording.home)
        with stored.sources_served(fleet, archive):
            recording.play()
            recording.keep()


if __name__ == "__main__":
    record(*sys.argv[1:])
