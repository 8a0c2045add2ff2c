"""Random histories in which objects are shared and moved, releases are renamed, and commits are out of order.

Plain seeds, since Hypothesis tries many variations of few histories, and these faults need many short ones.
"""

import random

import pytest

from gitsync.model.snapshot import Key
from tests.pure.object_oracle import BY_HAND, RELEASES, ObjectOracle
from tests.pure.object_parts import OWNED_BY_THEM, PARTS, PRECIOUS, ref_of
from tests.pure.object_world import EACH_PART, ROOT, ObjectWorld

KEYS = [Key("c", *name.split("/")) for name in (*RELEASES, BY_HAND)]
STARTS = [
    {"n/a": ["volume", "map", "delete hook"], "n/b": ["stateful set"]},
    {"n/a": ["namespace", "crd"], "n/b": ["widget", "map in the namespace"]},
    {"n/a": ["crd", "map"], "n/b": ["namespace", "widget"], "m/c": ["volume"]},
    {"n/a": ["crd", "generated password"], "n/b": ["database", "map in the namespace", "secret from Git"]},
]
EVENTS = {
    "add_an_object": 6, "drop_or_move_an_object": 5, "rename_or_move_a_release": 3, "remove_a_release": 2,
    "approve": 1, "make_a_slip": 2, "go_to_another_commit": 3, "install_by_hand": 1, "let_every_backoff_end": 2,
    "let_the_operators_work": 2,
}  # fmt: skip


def made_of(*parts):
    return {"chart": "app", "parts": list(parts), "takes": False, "fails": False}


def with_part(release, part):
    """Two forms of one object cannot be in one release."""
    others = [other for other in release["parts"] if ref_of(PARTS[other]) != ref_of(PARTS[part])]
    return release | {"parts": [*others, part]}


def files_of(content):
    approvals = [{"release": "*", "objects": content["approved"]}] if content["approved"] else []
    releases = [
        dict(zip(("namespace", "name"), name.split("/"), strict=True))
        | {"chart": spec["chart"], "takeOwnership": spec["takes"], "previously": spec.get("previously")}
        | {"values": {"parts": spec["parts"], "fails": spec["fails"]}}
        for name, spec in content["releases"].items()
    ]
    slip, files = content["slip"], {}
    for chart in ("app", "other"):
        files |= {f"{chart}/Chart.yaml": {"name": chart, "version": "1.0.0"}, f"{chart}/templates/all.yaml": EACH_PART}
    labels = {"label": {}, "typo": {"env": "prd"}}.get(slip, {"env": "prod"})
    return files | {
        "fleet.yaml": {
            "apiVersion": "gitsync.dev/v1",
            "name": "us",
            "protect": content["protect"],
            "allowDelete": approvals,
        },
        "clusters/c.yaml": {"labels": labels, "deleting": slip == "deleting"},
        "profiles/main.yaml" + ".bak" * (slip == "ending"): {"selector": "env=prod", "releases": releases},
        "profiles/idle.yaml": {"selector": {}, "releases": []},
    }


class History:
    def __init__(self, seed):
        self.world, self.random = ObjectWorld(ObjectOracle), random.Random(seed)
        self.oracle = self.world.oracle
        self.one_of = self.random.choice

    def run(self):
        policy = {"protect": self.one_of([[], ["Widget"]]), "slip": None}
        self.commit({"releases": {}, "approved": self.one_of([[], PRECIOUS])} | policy)
        self.push({name: made_of(*parts) for name, parts in self.one_of(STARTS).items()})
        self.world.settle()
        if self.chance(0.5):
            self.let_the_operators_work()
        for event in self.random.choices(list(EVENTS), list(EVENTS.values()), k=8):
            getattr(self, event)()
            for key in self.random.choices(KEYS, k=self.one_of([0, 2, 8, 20])):
                self.world.work(key)
        self.world.settle()

    def chance(self, probability):
        return self.random.random() < probability

    @property
    def releases(self):
        return self.oracle.content["releases"]

    def push(self, releases=(), **changes):
        wanted = {name: release for name, release in (self.releases | dict(releases)).items() if release}
        self.commit(self.oracle.content | {"releases": wanted, "slip": None} | changes)

    def commit(self, content):
        parent = self.world.heads.get(ROOT)
        self.world.log.append(str(content))
        self.oracle.commits[self.world.push(files_of(content))] = parent, content

    def given(self, name, part):
        options = {"takes": self.chance(0.4), "fails": self.chance(0.3)}
        return with_part(self.releases.get(name, made_of()), part) | options

    def add_an_object(self):
        name = self.one_of([*RELEASES, *self.releases, *self.releases])
        self.push({name: self.given(name, self.one_of(list(PARTS)))})

    def drop_or_move_an_object(self):
        if owned := [(name, part) for name, release in self.releases.items() for part in release["parts"]]:
            (name, part), to = self.one_of(owned), self.one_of(RELEASES)
            changed = {to: self.given(to, part)} if self.chance(0.6) else {}
            if changed and self.chance(0.4):
                changed[to] |= {"chart": "typo"}
            changed[name] = self.releases[name] | {"parts": [p for p in self.releases[name]["parts"] if p != part]}
            self.push(changed)

    def rename_or_move_a_release(self):
        if self.releases and (free := [name for name in RELEASES if name not in self.releases]):
            old, chart = self.one_of(list(self.releases)), self.one_of(["app", "app", "app", "other", "typo"])
            changes = {"chart": chart, "fails": self.chance(0.2), "previously": self.one_of([old, None])}
            self.push({old: None, self.one_of(free): self.releases[old] | changes})

    def remove_a_release(self):
        self.push(dict.fromkeys(self.random.choices(RELEASES, k=2)))

    def approve(self):
        self.push(approved=self.one_of([[], PRECIOUS, PRECIOUS[:1], PRECIOUS + OWNED_BY_THEM]))

    def make_a_slip(self):
        self.push(slip=self.one_of(["label", "typo", "ending", "deleting"]))

    def go_to_another_commit(self):
        self.world.lease.stood_by = self.chance(0.2)
        self.world.check_out(self.one_of(list(self.oracle.commits)[1:]))

    def install_by_hand(self):
        self.world.install_by_hand(BY_HAND, self.one_of(["widget", "map in the namespace", "crd", "map"]))

    def let_every_backoff_end(self):
        self.world.now += 4000

    def let_the_operators_work(self):
        self.world.let_the_operators_work()


def run_histories(seeds, kind=History):
    for seed in seeds:
        history = kind(seed)
        try:
            history.run()
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}:", *history.world.log]))
            raise


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 600), marks=pytest.mark.extended)], ids=str)
def test_no_history_loses_an_object(seeds):
    run_histories(seeds)
