"""A fleet that is installed already, on clusters for which `standin.py` answers."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.fleets import CHART
from gitsync.kube.config import write_kubeconfig
from gitsync.model import marks
from gitsync.model.candidate import Trial
from gitsync.model.ledger_entry import NO_ENTRY
from gitsync.objects import parsing
from gitsync.release.helm import Helm
from gitsync.rules.ledger import needed_later
from gitsync.settings import load_settings
from gitsync.sources.sources import Sources


@contextlib.contextmanager
def installed(tools, repo, behind=(), controls=()):
    """For a fleet named "wide", in which each release has a namespace of its name.

    The clusters in `behind` run older versions. Each cluster has all the `controls`.
    """
    folder = Path(tempfile.mkdtemp(dir=tools.folder))
    settings = load_settings(None, {"repo": repo.url, "cache_dir": folder / "snapshots"})
    with contextlib.closing(Sources(settings, Helm("false").run)) as sources:
        snapshot = sources.load_when_fetched()
    assert not snapshot.problems, snapshot.problems[:3]
    records = {
        name: [_record(snapshot, key, name in behind) for key in snapshot.keys(name)] for name in snapshot.clusters
    }
    manifest = tools.run(tools.helm, "template", "placeholder", CHART).replace("placeholder", "NAME")
    described = {"records": records, "manifest": manifest, "objects": list(parsing.parse(manifest, "").values())}
    described["ledgers"] = {name: _ledger(snapshot, name, name in behind) for name in snapshot.clusters}
    described["controls"] = {f"{one.kind}.{number}": one.encode() for number, one in enumerate(controls)}
    (folder / "records.json").write_text(json.dumps(described))
    command = [sys.executable, "-m", "benchmarks.standin", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]) as server:
        try:
            url, ca = f"https://127.0.0.1:{int(server.stdout.readline())}", str(folder / "server.crt")
            contexts = {
                name: {"cluster": {"server": f"{url}/{name}", "certificate-authority": ca}, "user": {"token": "any"}}
                for name in snapshot.clusters
            }
            write_kubeconfig(Path(tools.env["KUBECONFIG"]), contexts)
            yield
        finally:
            server.terminate()


def _digest(wanted, age):
    return f"v1-{age}{wanted.candidate_digest[-5:]}"


def _record(snapshot, key, is_behind):
    (wanted,) = snapshot.claims(key)
    labels = {"owner": "helm", "name": key.name, "version": "1", "status": "deployed"}
    labels |= {marks.FLEET: "wide", marks.PROFILE: wanted.profile, marks.REVISION: "1", marks.MARKED: "1"}
    labels |= {
        marks.DIGEST: _digest(wanted, "older") if is_behind else wanted.input.digest,
        marks.CHART: wanted.input.chart.id,
    }
    labels |= {marks.VALUES: wanted.input.values_id, marks.VERSION: "1.0.0", marks.COMMIT: snapshot.commit}
    notes = {marks.SINCE: str(int(time.time()))}
    return {
        "name": f"sh.helm.release.v1.{key.name}.v1",
        "namespace": key.namespace,
        "labels": labels,
        "annotations": notes,
    }


def _entry(snapshot, key, is_behind):
    """It has had two earlier candidates, which differ from cluster to cluster as its values do."""
    (wanted,), newest = snapshot.claims(key), snapshot.candidate(key.release)
    done = {"deployed": True, "ran": True, "passed": True}
    trials = [
        Trial(candidate=newest.model_copy(update={"content": age, "seen": seen}), digest=_digest(wanted, age), **done)
        for seen, age in enumerate(("first", "older"), 1)
    ]
    if not is_behind:
        candidate = newest.model_copy(update={"seen": 3})
        trials.append(Trial(candidate=candidate, digest=wanted.candidate_digest, deployed=True, ran=True))
    return NO_ENTRY.but(**needed_later(snapshot, key, wanted), trials=tuple(trials))


def _ledger(snapshot, cluster, is_behind):
    """As the daemon that installed the fleet has left it."""
    keys = snapshot.keys(cluster)
    entries = {key: _entry(snapshot, key, is_behind) for key in keys}
    data = {".".join(key.release): entry.encode() for key, entry in entries.items() if entry.rollout}
    return {"metadata": {}, "data": data | {"version": "1", "cluster": cluster}}
