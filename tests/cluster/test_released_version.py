"""The released program runs a fleet, and today's code takes it over. Nothing that it stored or offered may break."""

import hmac
import json
import re
import subprocess

import pytest

from tests.support import servers
from tests.support.cluster import REFUSED, volume
from tests.support.commands import Result
from tests.support.tools import released_gitsync

WAVES = [{"selector": "env=dev", "soak": "1h"}, {"selector": "env=prod", "maxParallel": "50%"}]
UNSETTLED = {
    "dev/failing": "backoff",
    "dev/one-of-many": "too-many-uninstalls",
    "dev/stores": "protected-objects",
    "dev/delayed": "uninstall-delay",
    "prod/staged": "soak",
}
# Text for people may be reworded, and these times are those of the run itself.
MAY_DIFFER = {"reason", "message", "after", "notes", "description", "title", "fetchedAt", "time"}


@pytest.fixture
def released(fleet):
    def run(*arguments):
        command = [released_gitsync(), *map(str, arguments)]
        done = subprocess.run(command, env=fleet.env, cwd=fleet.work, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def running_fleet(fleet, dev, planes, encrypt, released):
    """Every kind of input and of unfinished business, as the released program leaves them. Yields the clusters."""
    prod, publisher = fleet.cluster("prod", planes(1), labels={"env": "prod"}), servers.Publisher(fleet)
    charts = fleet.other_repo("charts")
    charts.push()
    encrypt("greeting: from sops")
    dev.create("secrets", "private", stringData={"values.yaml": "greeting: from the cluster"})

    def sync(*releases, expect):
        fleet.profile(*lasting, *releases, selector="env=dev")
        fleet.push()
        result = released("sync", "--repo", fleet.url)
        assert result.code == expect, result.out + result.err

    with servers.registry() as host, servers.web(publisher.folder) as repository:
        publisher.push(host, "1.0.0")
        lasting = [
            fleet.release("local", "${cluster.name}", timeout="1m"),
            fleet.release("git", chart={"git": charts.url, "path": "charts/app"}, dependsOn=[f"{fleet.name}/local"]),
            fleet.release("repo", chart={"repo": repository.url, "name": "app", "version": "1.x"}),
            fleet.release("oci", chart={"oci": f"oci://{host}/charts/app", "version": "1.0.0", "plainHttp": True}),
            fleet.release("sops", valuesFiles=["secret.yaml"]),
            fleet.release("from", valuesFrom=[{"secret": "private"}]),
        ]
        fleet.profile(fleet.release("staged"), name="staged", rollout=WAVES)
        fleet.settings(maxUninstalls=1, uninstallDelay="1h")
        delayed, good = fleet.release("delayed"), fleet.release("failing")
        stores = fleet.release("stores", values={"objects": [volume()]})
        sync(good, delayed, stores, fleet.release("one-of-many"), expect=3)
        sync(good, delayed, expect=3)
        fleet.settings(maxUninstalls=9, uninstallDelay="1h")  # from now on only the ledger knows of that hold
        sync(fleet.release("failing", values={"objects": [REFUSED]}), expect=1)
        dev.prolong_backoff("failing")
        fleet.helm_calls()
        yield dev, prod


def lost(old, new, path=""):
    """The paths of all that the old JSON has and the new one lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}.{name}" for name in old if name not in new]
        shared = old.keys() & new.keys() - MAY_DIFFER
        return missing + [found for name in shared for found in lost(old[name], new[name], f"{path}.{name}")]
    if isinstance(old, list) and isinstance(new, list):
        return [f"{path}: {item}" for item in old if all(lost(item, other) for other in new)]
    return [] if old in (new, None) else [f"{path}: {old!r} became {new!r}"]


def stored(clusters):
    """The version of each record and object."""
    return [
        {o["metadata"]["name"]: o["metadata"]["resourceVersion"] for o in cluster.api.list(cluster.path(kind), "")[0]}
        for cluster in clusters
        for kind in ("secrets", "configmaps")
    ]


def ledgers(clusters):
    """Each field of each entry. A takeover may add to them."""
    return {
        (number, name, field, json.dumps(value))
        for number, cluster in enumerate(clusters)
        for name, text in cluster.ledger().items()
        for field, value in (json.loads(text) if "." in name else {name: text}).items()
    }


def changing_helm_calls(fleet):
    """A version range is resolved at each start, which takes `helm repo list` and `helm pull`."""
    return [call for call in fleet.helm_calls() if call.split()[0] not in ("repo", "pull")]


def what_it_serves(daemon):
    daemon.settles(states=UNSETTLED)
    daemon.until(lambda: len(daemon.status()["events"]) >= len(UNSETTLED))
    proof = {"X-Gitea-Signature": hmac.new(b"hush", b"", "sha256").hexdigest()}
    answers = {path: daemon.http(path) for path in ("/", "/api/v1/status", "/healthz", "/readyz", "/metrics", "/hook")}
    answers["POST /hook"] = daemon.http("/hook", "POST", headers=proof)
    metrics = answers["/metrics"].data.decode()
    status = daemon.status()
    served = {
        "routes": {path: [answer.status, answer.headers["Content-Type"]] for path, answer in answers.items()},
        "status": status | {"events": [event for event in status["events"] if event["code"] in UNSETTLED.values()]},
        "metric types": re.findall(r"# TYPE (.*)", metrics),
        "series": re.findall(r"^(\w\S*) ", metrics, re.MULTILINE),
        "states": re.findall(r"^gitsync_(?:releases|rollout|cluster_up|lease_held|fleet_errors).*", metrics, re.M),
    }
    assert daemon.stop() == 0
    return served


def test_takeover_changes_nothing_and_every_answer_stays(fleet, running_fleet, released):
    before, remembered = stored(running_fleet), ledgers(running_fleet)
    sync = ("sync", "--repo", fleet.url, "-o", "json")
    old = released(*sync)
    new = fleet.gitsync(*sync, expect=old.code)
    assert {f"{step['cluster']}/{step['name']}": step["code"] for step in new.json["steps"]} == UNSETTLED
    assert (lost(old.json, new.json), changing_helm_calls(fleet)) == ([], [])

    (secret := fleet.folder / "hook-secret").write_text("hush")
    flags = ("--webhook-secret-file", secret)
    old, new = (what_it_serves(fleet.daemon(*flags, program=program)) for program in (released_gitsync(), None))
    assert (lost(old, new), changing_helm_calls(fleet)) == ([], [])
    assert stored(running_fleet) == before and ledgers(running_fleet) >= remembered

    fleet.write("charts/app/values.yaml", "greeting: edited")
    for command in (
        ("status", "--repo", fleet.url),
        ("status", "--repo", fleet.url, "dev/*/local", "--wait"),
        ("plan",),
        ("plan", "--drift", "--exit-code", "--repo", fleet.url),
        ("plan", "--base", "HEAD~2"),
        ("validate",),
        ("explain", fleet.key("sops")),
    ):
        old = released(*command, "-o", "json")
        new = fleet.gitsync(*command, "-o", "json", expect=old.code)
        expected = old.json
        if "--base" in command:  # with no ledger to read, each run counts the delay from its own start
            expected["steps"] = [step | {"until": None} if "until" in step else step for step in expected["steps"]]
            for change in (change for step in expected["steps"] for change in step["changes"]):
                # Nothing is decrypted, so the value that it hid may be shown.
                change["fields"] = [
                    {"path": field["path"]} if "hidden" in field else field for field in change["fields"]
                ]
        assert lost(expected, new.json) == [], command


def test_every_command_flag_and_field_is_still_offered(fleet, released):
    commands = re.findall(r"^  (\w+) ", released("--help").out.partition("Commands:")[2], re.MULTILINE)
    assert {"run", "sync", "plan"} < set(commands)
    for command in commands:
        old, new = (set(re.findall(r"(?<!\S)--?\w[-\w]*", run(command, "-h").out)) for run in (released, fleet.gitsync))
        assert old - new == set(), command
    old, new = (set(re.findall(r'"(\w+)": {', run("schema").out)) for run in (released, fleet.gitsync))
    assert old - new == set()
    for wrong in (("sync",), ("plan", "--workers=0"), ("explain", "x"), ("validate", "/none")):
        assert fleet.gitsync(*wrong, expect=released(*wrong).code).code in (1, 2)
