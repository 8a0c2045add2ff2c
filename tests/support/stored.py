"""Fleets as released versions of gitsync left them, in tests/stored. `recorder.py` makes these, and tests load them."""

import contextlib
import hmac
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

from tests.support import servers
from tests.support.cluster import Cluster
from tests.support.planes import Storage
from tests.support.repo import Repo
from tests.support.tools import program
from tests.support.waiting import eventually

STORED = Path(__file__).parents[1] / "stored"
FLEET_NAME = "stored"
# Commits hold these addresses, so they cannot have a port that differs from run to run. A proxy on loopback answers.
GIT, CHARTS, REGISTRY = "http://git.test", "http://charts.test", "registry.test"
FLEET_URL = f"{GIT}/fleet.git"
ARCHIVE = "app-1.0.0.tgz"
SYNC = ("sync", "--repo", FLEET_URL)
# Asked with an edit of the chart in the working tree.
QUESTIONS = (
    ("status", "--repo", FLEET_URL),
    ("status", "--repo", FLEET_URL, "dev/*/local", "--wait"),
    ("plan",),
    ("plan", "--drift", "--exit-code", "--repo", FLEET_URL),
    ("plan", "--base", "HEAD~2"),
    ("validate",),
    ("explain", f"dev/{FLEET_NAME}/sops"),
)
WRONG_COMMAND_LINES = (("sync",), ("plan", "--workers=0"), ("explain", "x"), ("validate", "/none"))


@contextlib.contextmanager
def sources_served(fleet, archive):
    """Serves the repositories in the fleet's folder, and the chart from a Helm repository and from a registry."""
    index = fleet.folder / "index"
    index.mkdir()
    for folder in (index, fleet.folder):
        shutil.copy(archive, folder)
    servers.run(fleet.real_helm, "repo", "index", index)
    shutil.copy(index / "index.yaml", fleet.folder)
    with servers.registry() as host, servers.web(fleet.folder, registry=f"http://{host}") as proxy:
        servers.run(fleet.real_helm, "push", archive, f"oci://{host}/charts", "--plain-http", env=fleet.env)
        fleet.env |= {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        yield


@contextlib.contextmanager
def loaded(commit, fleet, planes):
    """Puts all that this commit left back in place, and gitsync's clock to that time. Yields the clusters by name."""
    home = STORED / commit
    shutil.rmtree(fleet.work / "charts")
    for export in home.glob("*.git-export"):
        repo = fleet if export.stem == "fleet" else Repo(fleet.folder / export.stem)
        subprocess.run(["git", "fast-import", "--quiet"], cwd=repo.work, input=export.read_bytes(), check=True)
        repo.git("reset", "-q", "--hard", "main")
        repo.git("push", "-q", repo.url, "main")
    clusters = {}
    for number, name in enumerate(("dev", "prod")):
        fleet.connect(name, planes(number).context)
        clusters[name] = Cluster(planes(number), FLEET_NAME, fleet.real_helm)
        for line in (home / f"{name}.jsonl").read_text().splitlines():
            _restore(clusters[name], json.loads(line))
    eventually(lambda: _runs_its_pod_again(clusters["dev"]))
    fleet.env |= {"SOPS_AGE_KEY_FILE": str(home / "age.key"), "PATH": f"{fleet.env['PATH']}:{program('sops').parent}"}
    fleet.conditions.clock_ahead = answers_of(commit)["time"] - time.time()
    with sources_served(fleet, home / ARCHIVE):
        yield clusters


def _restore(cluster, obj):
    place = filter(None, (f"{obj['kind'].lower()}s", obj["metadata"].get("namespace"), obj["metadata"]["name"]))
    Storage(cluster.plane).restore("/".join(("/registry", *place)), obj)


def _runs_its_pod_again(cluster):
    pods = cluster.api.list(cluster.path("pods"), "")[0]
    return (
        pods
        and pods[0]["status"]["phase"] == "Running"
        and cluster.get("local", "deployments")["status"].get("availableReplicas")
    )


def answers_of(commit):
    return json.loads((STORED / commit / "answers.json").read_text())


def edit_chart(fleet):
    fleet.write("charts/app/values.yaml", "greeting: edited")


def what_a_daemon_serves(fleet, unsettled, program=None):
    (secret := fleet.folder / "hook-secret").write_text("hush")
    daemon = fleet.daemon("--repo", FLEET_URL, "--webhook-secret-file", secret, repo=False, program=program)
    daemon.settles(states=unsettled)
    daemon.until(lambda: {event["code"] for event in daemon.status()["events"]} >= {*unsettled.values()})
    proof = {"X-Gitea-Signature": hmac.new(b"hush", b"", "sha256").hexdigest()}
    answers = {path: daemon.http(path) for path in ("/", "/api/v1/status", "/healthz", "/readyz", "/metrics", "/hook")}
    answers["POST /hook"] = daemon.http("/hook", "POST", headers=proof)
    metrics = answers["/metrics"].data.decode()
    status = daemon.status()
    served = {
        "routes": {path: [answer.status, answer.headers["Content-Type"]] for path, answer in answers.items()},
        "status": status | {"events": [event for event in status["events"] if event["code"] in unsettled.values()]},
        "metric types": re.findall(r"# TYPE (.*)", metrics),
        "series": re.findall(r"^(\w\S*) ", metrics, re.MULTILINE),
        "states": re.findall(r"^gitsync_(?:releases|rollout|cluster_up|lease_held|fleet_errors).*", metrics, re.M),
    }
    assert daemon.stop() == 0
    return served


def what_is_offered(run):
    """Each command's flags, the fields of a fleet's files, and the exit codes of wrong command lines."""
    commands = re.findall(r"^  (\w+) ", run("--help").out.partition("Commands:")[2], re.MULTILINE)
    return {
        "flags": {name: sorted({*re.findall(r"(?<!\S)--?\w[-\w]*", run(name, "-h").out)}) for name in commands},
        "fields": sorted({*re.findall(r'"(\w+)": {', run("schema").out)}),
        "exit codes": {" ".join(wrong): run(*wrong).code for wrong in WRONG_COMMAND_LINES},
    }


def unsettled_in(sync):
    return {f"{step['cluster']}/{step['name']}": step["code"] for step in sync["steps"]}
