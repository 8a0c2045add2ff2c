"""A fleet in memory around the real loader and planner, with an oracle that shares none of their logic."""

import hashlib
import json
from dataclasses import dataclass, field, replace

from gitsync.base.errors import GitsyncError
from gitsync.fleet.loader import Loader
from gitsync.fleet.snapshot import Chart, Key, SourceState
from gitsync.git.tree import FOLDER, Entry, Tree
from gitsync.objects.manifests import Ref
from gitsync.observe.inspector import decide
from gitsync.rules.ledger_entry import NO_ENTRY
from gitsync.rules.remember import remember
from gitsync.rules.situation import Access, Inspection, LiveObject, Observed, Preview, Record, Situation, Trouble
from gitsync.rules.steps import Action, Code, Need

CLUSTERS, NAMES = ("c0", "c1", "c2"), ("x", "y")
KEYS = [Key(cluster, "n", name) for cluster in CLUSTERS for name in NAMES]
ROOT, TEAM = "/root", "/team"
HOMES = {"p0": ROOT, "p1": ROOT, "p2": TEAM}
DELAY, SOAK, STALE, MAX_UNINSTALLS = 60, 100, 900, 4
MAP, VOLUME = Ref("", "ConfigMap", "n", "map"), Ref("", "PersistentVolumeClaim", "n", "data")


@dataclass
class Release:
    """One Helm release in a cluster."""

    history: list = field(default_factory=list)
    annotation: str | None = None
    values: dict = field(default_factory=dict)
    lock_is_live: bool = False
    by_hand_only: bool = False  # gitsync has never finished adopting it


class Files:
    """Stands in for Git's object store."""

    def __init__(self):
        self.blobs = {}

    def read(self, blob, name):
        return self.blobs[blob]

    def tree(self, files):
        entries = {"profiles": Entry(FOLDER, "p"), "clusters": Entry(FOLDER, "c")}
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else json.dumps(content).encode()
            entries[path] = Entry("100644", blob := hashlib.sha1(data).hexdigest())
            self.blobs[blob] = data
        return Tree(self, entries, "commit")


class World:
    def __init__(self):
        self.now = 1000.0
        # What is in Git.
        self.clusters = {name: {"labels": {"name": name, "tier": "a"}} for name in CLUSTERS}
        self.profiles = {name: {"selector": {}, "releases": []} for name in HOMES}
        self.broken, self.approved, self.team_is_down = set(), False, False
        # What the daemon has.
        self.files, self.loader, self.fetched, self.states = Files(), Loader(), {}, {}
        self.entries, self.releases, self.unreachable = {}, {key: Release() for key in KEYS}, set()
        # What the oracle keeps.
        self.wanting_since, self.unwanted_since = {}, {}
        self.fetch(ROOT, TEAM)

    # Git

    def pushed(self):
        self.now += 1
        wanting = {(name, key) for name in HOMES for key in KEYS if self.wants(self.profiles[name], self.clusters, key)}
        self.wanting_since = {pair: self.wanting_since.get(pair, self.now) for pair in wanting}

    @staticmethod
    def wants(profile, clusters, key):
        matches = profile["selector"] in ({}, f"tier={clusters[key.cluster]['labels']['tier']}")
        return matches and any(release["name"] == key.name for release in profile["releases"])

    def fetch(self, *repos):
        self.now += 1
        for repo in repos:
            if repo == TEAM and self.team_is_down:
                self.states[repo] = replace(self.states.get(repo, SourceState(0)), error="down")
                continue
            files = {f"profiles/{name}.yaml": self.profiles[name] for name, home in HOMES.items() if home == repo}
            if repo == ROOT:
                files |= {f"clusters/{name}.yaml": cluster for name, cluster in self.clusters.items()}
                files["fleet.yaml"] = {
                    "apiVersion": "gitsync.dev/v1",
                    "name": "us",
                    "include": [{"git": TEAM}],
                    "uninstallDelay": f"{DELAY}s",
                    "maxUninstalls": MAX_UNINSTALLS,
                    "allowDelete": [{"release": "*", "objects": [str(VOLUME)]}] * self.approved,
                }
            files |= {path: "[" for path in files if path in self.broken}
            self.fetched[repo], self.states[repo] = self.files.tree(files), SourceState(self.now)
        self.snapshot = replace(self.loader.load(self.fetched[ROOT], ROOT, self), sources=dict(self.states))
        self.now += 1

    def restart(self):
        self.loader = Loader()
        self.fetched.pop(TEAM, None)
        self.fetch(ROOT, TEAM)

    def tree(self, url, ref):
        if url not in self.fetched:
            raise GitsyncError("down")
        return self.fetched[url]

    def chart(self, spec, home):
        return Chart("0" * 40, "app", "1.0.0", bytes)

    # The planner's view

    def observed(self, key):
        if key.cluster in self.unreachable:
            return Observed(trouble=Trouble(Code.CLUSTER_UNREACHABLE, "down"))
        return Observed(tuple(self.releases[key].history), self.entries.get(key, NO_ENTRY))

    def digest(self, key, wanted):
        return wanted.digest

    def installed_dependants(self, key):
        return [other for other in self.entries if other.cluster == key.cluster]

    def uninstalls(self, key):
        return sum(self.is_ours(other) and not self.snapshot.claims(other) for other in KEYS)

    def gather(self, s, need):
        if need is Need.PREVIEW:
            return replace(s, preview=Preview(frozenset(_objects(_values(s.wanted)))))
        release = self.releases[s.key]
        objects = tuple(LiveObject(ref, release.annotation) for ref in _objects(release.values))
        return replace(s, inspection=Inspection("app", objects, objects))

    # The daemon

    def work(self, key, crash=None):
        """One step. `crash` is where the daemon dies: "in helm" or "before marks"."""
        if key.cluster not in self.snapshot.clusters:
            return None
        self.now += 1
        s = Situation(key, self.snapshot, self.observed(key), self, self.now, Access(writing_since=1), STALE)
        s, step = decide(s, self)
        if not s.observed.trouble:
            if self.snapshot.claims(key):
                self.unwanted_since.pop(key, None)
            else:
                self.unwanted_since.setdefault(key, self.now)
        self.entries[key] = remember(s, step)
        if step and step.acts:
            self.check(step, s.wanted)
            self.apply(step, s.wanted, crash)
        return step

    def apply(self, step, wanted, crash):
        release = self.releases[step.key]
        history = release.history
        if step.action is Action.UNINSTALL:
            history[-1] = replace(history[-1], status="uninstalling", changed=self.now)
            if not crash:
                self.releases[step.key] = Release()
            return
        if step.code is Code.ORPHAN:
            release.history = [Record(record.version, record.status, record.changed) for record in history]
            return
        if step.code is Code.STALE_LOCK:
            history[-1], release.lock_is_live = replace(history[-1], status="failed"), False
            return
        if step.action in (Action.INSTALL, Action.UPGRADE):
            version = len(history) + 1
            labels = {"fleet": "us", "profile": wanted.profile, "digest": wanted.digest, "revision": version}
            history.append(Record(version, "pending-upgrade" if crash == "in helm" else "deployed", self.now, **labels))
            release.values = _values(wanted)
            if crash:
                return
        release.annotation, release.by_hand_only = f"us/{wanted.profile}", False
        if history[-1].marked != history[-1].version:
            history[-1] = replace(history[-1], since=self.now)
        history[-1] = replace(history[-1], profile=wanted.profile, marked=history[-1].version)

    def by_hand(self, key, status, fleet=None):
        """As helm does, a later revision inherits the labels of the one before."""
        release = self.releases[key]
        if release.history:
            if not release.history[-1].status.startswith(("pending", "uninstalling")):
                last = release.history[-1]
                release.history.append(replace(last, version=last.version + 1, status=status, changed=self.now))
                release.lock_is_live = status != "deployed"
            return
        labels = {"fleet": fleet, "profile": "theirs", "revision": 1, "marked": 1} if fleet else {}
        record = Record(1, status, self.now, **labels)
        self.releases[key] = Release([record], fleet and f"{fleet}/theirs", {}, status != "deployed", by_hand_only=True)

    # The oracle

    def is_ours(self, key):
        release = self.releases[key]
        return bool(release.history) and not release.by_hand_only and not self.is_foreign(key)

    def is_foreign(self, key):
        return (self.releases[key].annotation or "").startswith("them/")

    def check(self, step, wanted):
        key, release = step.key, self.releases[step.key]
        cluster = self.snapshot.clusters[key.cluster]
        last = release.history[-1] if release.history else None
        assert not cluster.suspend, "changed a suspended cluster"
        assert not self.is_foreign(key), "touched another fleet's release"
        if last and last.status.startswith("pending"):
            assert step.code is Code.STALE_LOCK, "ran helm on a pending release"
            assert not release.lock_is_live or self.now - last.changed > STALE, "unlocked a live helm"
        if step.action is Action.UNINSTALL:
            assert self.is_ours(key), "uninstalled what is not ours"
            if not cluster.deleting:
                self.check_uninstall(key, last)
        loses_volume = step.action is Action.UNINSTALL or (
            step.action is Action.UPGRADE and not _values(wanted)["volume"]
        )
        if release.values.get("volume") and loses_volume and not cluster.deleting:
            assert self.snapshot.fleet.allow_delete, "deleted a volume without approval"
        if step.action in (Action.INSTALL, Action.UPGRADE):
            self.check_order(key, wanted)

    def check_uninstall(self, key, last):
        assert not self.snapshot.claims(key), "uninstalled a wanted release"
        # Nobody can know of a push that came after the delay was over and the repositories had been fetched.
        known_until = self.unwanted_since[key] + DELAY
        wanting = [since for (_, other), since in self.wanting_since.items() if other == key]
        assert all(since > known_until for since in wanting), "uninstalled a release that a sibling wants"
        if not self.snapshot.fleet.allow_delete and last.status != "uninstalling":
            assert self.uninstalls(key) <= MAX_UNINSTALLS, "too many uninstalls went unapproved"

    def check_order(self, key, wanted):
        for name in wanted.depends_on:
            assert self.runs_what_is_wanted(key.sibling(name)), "went before its dependency"
        order = [wave.selector.requirements[0].values[0] for wave in wanted.rollout]
        for name in order[: order.index(key.cluster)] if key.cluster in order else order:
            assert name in self.snapshot.clusters, "went before a canary whose file is broken"
            if name in self.snapshot.members[wanted.profile] and not self.snapshot.clusters[name].deleting:
                assert name not in self.unreachable and self.runs_what_is_wanted(key.on(name)), "skipped a wave"
                assert self.now >= self.releases[key.on(name)].history[-1].since + SOAK, "cut a soak short"

    def runs_what_is_wanted(self, key):
        history = self.releases[key].history
        digests = [claim.digest for claim in self.snapshot.claims(key)]
        return history and history[-1].status == "deployed" and history[-1].digest in digests

    def settle(self):
        """With every input sound and still, it must come to rest in a state that it can justify."""
        self.broken, self.team_is_down, self.unreachable = set(), False, set()
        for _ in range(30):
            self.now += 4000
            self.fetch(ROOT, TEAM)
            steps = [step for key in KEYS if (step := self.work(key))]
            blocked = {step.key for step in steps}
            if all(step.action is not Action.WAIT or step.blocker in blocked for step in steps) and not any(
                s.acts for s in steps
            ):
                break
        else:
            raise AssertionError(f"never settled: {steps}")
        for key in set(KEYS) - blocked:
            if self.snapshot.claims(key) and not self.snapshot.clusters[key.cluster].deleting:
                assert self.runs_what_is_wanted(key), "came to rest without the wanted release"
            else:
                assert not self.is_ours(key), "came to rest with an unwanted release"
        waiting = {step.key: step.blocker for step in steps if step.action is Action.WAIT}
        for key in waiting:
            for _ in KEYS:
                key = waiting.get(key, key)
            assert key not in waiting, "a cycle of waits was not reported"
        return steps


def _values(wanted):
    return wanted.layers[0].values


def _objects(values):
    return [MAP, *[VOLUME] * bool(values.get("volume"))]
