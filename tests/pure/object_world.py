"""One cluster in memory, with objects in it, around the real loader, fact reader and planner.

It does what helm and Kubernetes would: an upgrade or uninstall deletes whatever its manifest had, whoever needs it, and
a Namespace or CRD takes its contents along. `object_oracle.py` judges each write and each deletion.
"""

import functools
import json
from dataclasses import replace
from functools import partial

from gitsync import planner
from gitsync.base.errors import GitsyncError
from gitsync.base.threads import AnswerCache
from gitsync.engine.fact_reader import FactReader, Revision
from gitsync.engine.observer import Observer
from gitsync.engine.publisher import SnapshotChange
from gitsync.fleet.loader import Loader
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import Access, ClusterState, Record
from gitsync.model.codes import Action, Code
from gitsync.model.release_input import Chart
from gitsync.model.snapshot import Key, SourceState
from gitsync.objects import parsing
from gitsync.rules import backoff, deploy, older_commits
from gitsync.rules.remember import remember
from gitsync.rules.situation import Mode
from tests.pure.object_oracle import BY_HAND, CRD, PARTS, RELEASES, ObjectOracle, contents_of, refs_of
from tests.pure.simulation import DEPLOYED, FAILED, Files, Release

KEYS = [Key("c", *name.split("/")) for name in (*RELEASES, BY_HAND)]


@functools.cache
def render(parts):
    text = "\n---\n".join(json.dumps(PARTS[part]) for part in parts if part != "crd in crds/")
    return replace(parsing.of_render(text, "n"), crds={CRD: PARTS["crd in crds/"]} if "crd in crds/" in parts else {})


class Reader(FactReader):
    def __init__(self, world, observer):
        super().__init__(observer, AnswerCache())
        self.world = world

    def revision(self, s, record):
        made_from = self.world.releases[s.key].values[record.version]
        return Revision(made_from["chart"], render(tuple(made_from["parts"])))

    def rendered(self, s):
        return render(tuple(s.input.layers[0].values["parts"]))

    def live(self, s, ref, like, metadata_only=True):
        return self.world.objects.get(ref)

    def instances(self, s, crd, version):
        return [self.world.objects[ref] for ref in contents_of(CRD, self.world.objects)]


class ObjectWorld:
    def __init__(self):
        self.now = 1000.0
        self.commits, self.head = {}, None  # each commit's parent and content
        self.objects, self.entries, self.releases = {}, {}, {key: Release() for key in KEYS}
        self.last_commit, self.stood_by = None, False
        self.files, self.loader, self.snapshot = Files(), Loader(), None
        self.oracle, self.log = ObjectOracle(self), []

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
        return ClusterState(histories, entries, access=access, last_commit=self.last_commit, stood_by=self.stood_by)

    state_if_connected = state

    # The daemon

    def work(self, key):
        self.now += 1
        observer = Observer(self, lambda: self, Mode(), self)
        observer.use(self.snapshot)
        s, step = observer.ask(planner.plan, observer.situation(key), Reader(self, observer))
        s, self.entries[key] = observer.ask(partial(remember, step=step), s)
        if step:
            self.last_commit = observer.ask(older_commits.to_remember, s)[1]
            self.stood_by &= self.last_commit.commit != self.head
            self.log.append(f"    {step.action} {key}: {step.reason}")
            self.oracle.decided(step)
        if step and step.code is Code.FAILED:
            self.entries[key] = backoff.after_failure(self.entries[key], s.attempt, step.reason, self.now)
        if step and step.acts:
            self.apply(s, step)
        return step

    def apply(self, s, step):
        release = self.releases[s.key]
        for handover in step.gives:
            self.objects[handover.ref] = manifests.with_marks(
                self.objects[handover.ref], handover.to.release, "us/main"
            )
        if step.action is Action.UNINSTALL:
            self.delete(step, refs_of(release.running["parts"]) - set(step.keep) | set(step.deletes))
            self.releases[s.key] = Release()
        elif step.code is Code.ROLLBACK:
            good, failed = release.history[s.rollback_target - 1], release.running
            release.add(replace(good, version=len(release.history) + 1), release.values[good.version])
            self.write(step, render(tuple(release.running["parts"])).objects)
            self.delete(step, refs_of(failed["parts"]) - refs_of(release.running["parts"]) - set(step.keep))
            release.set_status(DEPLOYED)
        elif step.action in (Action.INSTALL, Action.UPGRADE):
            self.deploy(s, step)
        else:
            self.delete(step, set(step.deletes))
            self.mark(s.key)

    def deploy(self, s, step):
        release, values = self.releases[s.key], s.input.layers[0].values
        good = max((record.version for record in s.history if record.status is DEPLOYED), default=None)
        before = render(tuple(release.values[good or s.record.version]["parts"])).objects if s.record else {}
        after, version = render(tuple(values["parts"])), len(release.history) + 1
        labels = {"fleet": "us", "profile": "main", "digest": s.digest, "revision": version}
        release.add(Record(version, FAILED, self.now, **labels), values | {"chart": s.input.chart.name})
        for ref in after.crds.keys() - set(step.spared_crds):
            self.oracle.check_write(step, ref, after.crds[ref], from_crds_folder=True)
            self.objects[ref] = after.crds[ref] | {"metadata": self.objects.get(ref, after.crds[ref])["metadata"]}
        if not step.no_hooks:
            self.delete(step, after.hooks_replaced_on("install", "upgrade").keys())
        self.write(step, after.objects)
        if values["fails"]:
            facts = {"good": good, "took_ownership": deploy.may_have_older_objects(s, step)}
            self.entries[s.key] = backoff.after_failure(
                self.entries[s.key], s.attempt, "no", self.now, version, **facts
            )
            return
        self.delete(step, before.keys() - after.objects.keys() - set(step.keep) | set(step.deletes))
        release.set_status(DEPLOYED)
        self.mark(s.key)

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
            self.objects[ref] = manifests.with_marks(obj, step.key.release, "us/main" if ref in step.takes else was)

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
