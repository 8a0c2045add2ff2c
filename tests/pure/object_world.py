"""One cluster in memory, with objects in it, around the real loader, reconciler, inspector and change set.

It does what the applier, helm and Kubernetes would: a Namespace or CRD takes its contents along. `object_oracle.py`
judges each write and each deletion.
"""

import functools
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

from gitsync.base.errors import GitsyncError
from gitsync.base.threads import AnswerCache
from gitsync.engine.inspector import Inspector
from gitsync.engine.publisher import SnapshotChange
from gitsync.fleet.loader import Loader
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import Access, ClusterState, Record
from gitsync.model.ledger_entry import Pruning
from gitsync.model.release_input import Chart
from gitsync.model.snapshot import Key, SourceState
from gitsync.objects import parsing
from gitsync.release.reader import Reader, Revision
from gitsync.rules import backoff, deploy, revisions
from gitsync.rules.changes import Fate
from gitsync.rules.situation import Mode
from gitsync.rules.steps import Deploy, Finish, Rollback, Uninstall
from tests.pure.object_oracle import BY_HAND, CRD, PARTS, RELEASES, ObjectOracle, contents_of, refs_of
from tests.pure.simulated_daemon import SimulatedDaemon
from tests.pure.simulation import DEPLOYED, FAILED, Files, Release

KEYS = [Key("c", *name.split("/")) for name in (*RELEASES, BY_HAND)]


@functools.cache
def render(parts):
    text = "\n---\n".join(json.dumps(PARTS[part]) for part in parts if part != "crd in crds/")
    return replace(parsing.of_render(text, "n"), crds={CRD: PARTS["crd in crds/"]} if "crd in crds/" in parts else {})


class WorldReader(Reader):
    def __init__(self, world):
        self.world = world

    def revision(self, s, record):
        made_from = self.world.releases[s.key].values[record.version]
        return Revision(made_from["chart"], render(tuple(made_from["parts"])))

    def rendered(self, s, again=False):
        return render(tuple(s.input.layers[0].values["parts"]))

    def live(self, s, objects, metadata_only=False):
        return {ref: self.world.objects[ref] for ref in objects if ref in self.world.objects}

    def instances(self, s, crd, version):
        return [self.world.objects[ref] for ref in contents_of(CRD, self.world.objects)]


class ObjectWorld:
    def __init__(self):
        self.now = 1000.0
        self.commits, self.head = {}, None  # each commit's parent and content
        self.objects, self.entries, self.releases = {}, {}, {key: Release() for key in KEYS}
        self.last_commit, self.lease, self.made = None, SimpleNamespace(held=True, stood_by=False), itertools.count()
        self.files, self.loader, self.snapshot = Files(), Loader(), None
        self.oracle, self.log = ObjectOracle(self), []
        self.daemon = SimulatedDaemon(self, ["c"], Mode())

    def time(self):
        return self.now

    # Git

    @property
    def content(self):
        return self.commits[self.head][1]

    def push(self, **changes):
        commit = f"{len(self.commits):040x}"
        self.commits[commit] = self.head, (self.content if self.head else {}) | changes
        self.check_out(commit)

    def check_out(self, commit):
        self.head, content = commit, self.commits[commit][1]
        self.log.append(f"commit {commit[-2:]} after {str(self.commits[commit][0])[-2:]}: {content}")
        approvals = [{"release": "*", "objects": content["approved"]}] if content["approved"] else []
        fleet = {"protect": content["protect"], "allowDelete": approvals}
        releases = [
            dict(zip(("namespace", "name"), name.split("/"), strict=True))
            | {"chart": spec["chart"], "takeOwnership": spec["takes"], "previously": spec.get("previously")}
            | {"values": {"parts": spec["parts"], "fails": spec["fails"]}}
            for name, spec in content["releases"].items()
        ]
        slip = content["slip"]
        files = {
            "fleet.yaml": {"apiVersion": "gitsync.dev/v1", "name": "us"} | fleet,
            "clusters/c.yaml": {
                "labels": {"env": {"label": "other", "typo": "prd"}.get(slip, "prod")},
                "deleting": slip == "deleting",
            },
            "profiles/main.yaml" + ".bak" * (slip == "ending"): {"selector": "env=prod", "releases": releases},
            "profiles/idle.yaml": {"selector": "env!=other", "releases": []},
        }
        loaded = self.loader.load(self.files.tree(files, commit), "root", self)
        always_fresh = {"root": SourceState(float("inf"))}
        self.snapshot = SnapshotChange.between(self.snapshot, replace(loaded, sources=always_fresh)).snapshot

    def ancestors(self, commit):
        while commit := self.commits[commit][0]:
            yield commit

    def is_ancestor(self, older, newer):
        return older in self.ancestors(newer)

    def chart(self, spec, home):
        if spec.path == "typo":
            raise GitsyncError("no such chart")
        return Chart(spec.path.ljust(40, "0"), spec.path, "1.0.0", bytes)

    # What the observer reads

    def connect(self, names):
        pass

    def state(self, name):
        histories = {key.release: tuple(release.history) for key, release in self.releases.items() if release.history}
        entries = {key.release: entry for key, entry in self.entries.items()}
        access = Access(writing_since=1)
        return ClusterState(
            histories, entries, access=access, last_commit=self.last_commit, stood_by=self.lease.stood_by
        )

    state_if_connected = state

    def inspector(self, observer):
        return Inspector(WorldReader(self), observer, AnswerCache())

    def note_commit(self, last):
        self.last_commit = last

    # The daemon

    def work(self, key):
        self.now += 1
        if (step := self.daemon.look(key)) and not step.acts:
            self.decided(step)
        return step

    def decided(self, step):
        self.log.append(f"    {step.action} {step.key}: {step.reason}")
        self.oracle.decided(step)

    def apply(self, work):
        s, step, release = work.s, work.step, self.releases[work.s.key]
        self.decided(step)
        for change in step.changes.having(Fate.PASSED_ON):
            self.objects[change.ref] = manifests.with_marks(self.objects[change.ref], change.heir.release, "us/main")
        if isinstance(step, Deploy | Rollback):  # as with the relay, these delete nothing
            going = (change.live.uid for change in step.changes.having(Fate.DELETED))
            work.remember(lambda entry: entry.but(pruning=Pruning.of(s.observed.next_version, going)))
        else:
            self.delete(step, set(step.changes.deleted))
            work.remember(lambda entry: entry.but(pruning=None))
        if isinstance(step, Uninstall):
            self.releases[s.key] = Release()
        elif isinstance(step, Rollback):
            good = release.history[s.rollback_target - 1]
            release.add(replace(good, version=len(release.history) + 1), release.values[good.version])
            self.write(step, render(tuple(release.running["parts"])).objects)
            release.set_status(DEPLOYED)
        elif isinstance(step, Deploy):
            self.deploy(s, step)
        elif isinstance(step, Finish):
            self.mark(s.key)

    def deploy(self, s, step):
        release, values = self.releases[s.key], s.input.layers[0].values
        good = max((record.version for record in s.history if record.status is DEPLOYED), default=None)
        after, version = render(tuple(values["parts"])), len(release.history) + 1
        labels = {"fleet": "us", "profile": "main", "digest": s.desired.digest, "revision": version}
        labels["previous"] = revisions.previous_label(s.history, upgrade=s.observed.upgrades)
        release.add(Record(version, FAILED, self.now, **labels), values | {"chart": s.input.chart.name})
        for ref in (crd.ref for crd in step.changes.crds if crd.fate is not Fate.KEPT):
            self.oracle.check_write(step, ref, after.crds[ref], from_crds_folder=True)
            self.objects[ref] = after.crds[ref] | {"metadata": self.metadata(ref, after.crds[ref])}
        if not step.no_hooks:
            self.delete(step, after.hooks_replaced_on("install", "upgrade").keys())
        self.write(step, after.objects)
        if values["fails"]:
            facts = {"good": good, "took_ownership": deploy.may_have_older_objects(s, step)}
            self.entries[s.key] = backoff.after_failure(
                self.entries[s.key], s.desired.attempt, "no", self.now, version, **facts
            )
            return
        release.set_status(DEPLOYED)
        if not step.leaves_work:
            self.mark(s.key)

    def metadata(self, ref, obj):
        """What the object has, or gets as a new one."""
        return (
            self.objects[ref]["metadata"] if ref in self.objects else obj["metadata"] | {"uid": f"{next(self.made):08}"}
        )

    def mark(self, key):
        records = self.releases[key].history
        records[-1] = replace(records[-1], revision=records[-1].version, marked=records[-1].version)
        for ref in refs_of(self.releases[key].running["parts"]) & self.objects.keys():
            if manifests.holder(self.objects[ref]) == key.release:
                self.objects[ref] = manifests.with_marks(self.objects[ref], key.release, "us/main")

    def write(self, step, objects):
        for ref, obj in objects.items():
            self.oracle.check_write(step, ref, obj)
            # As helm leaves it: gitsync's own mark comes with a takeover, or once a revision has succeeded.
            was = manifests.annotations(self.objects.get(ref, {})).get(marks.OWNER)
            obj = obj | {"metadata": obj["metadata"] | {"uid": self.metadata(ref, obj).get("uid", "by hand")}}
            is_taken = step.changes.objects[ref].is_taken_over
            self.objects[ref] = manifests.with_marks(obj, step.key.release, "us/main" if is_taken else was)

    def delete(self, step, refs):
        doomed = sorted(refs & self.objects.keys())
        for ref in doomed:
            self.oracle.check_deletion(step, ref)
        for ref in doomed:
            for gone in (ref, *contents_of(ref, self.objects)):
                self.objects.pop(gone, None)

    def install_by_hand(self, key, part):
        if not self.releases[key].history and not refs_of([part]) & self.objects.keys():
            self.log.append(f"by hand: {part}")
            self.releases[key].add(Record(1, DEPLOYED), {"chart": "app", "parts": [part]})
            for ref, obj in render((part,)).objects.items():
                self.objects[ref] = manifests.with_marks(obj, key.release, "")
