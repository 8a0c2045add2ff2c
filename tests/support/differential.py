"""Random changes, each planned and then synced on a real API server. `make differential` runs this module.

A step that the plan calls `verified: server` must be what `sync` does: the same steps, the same outcome, and the same
objects changed. The objects are compared by reading the cluster before and after, so neither command is trusted.
"""

import argparse
import contextlib
import copy
import json
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gitsync.kube.api import KubeError
from gitsync.sandbox.controlplane import ControlPlane
from tests.support.admission import add_policy, forbidden
from tests.support.cluster import VOLUMES, config_map, deployment, job, secret, service, volume, widget
from tests.support.fleet import Fleet

NAMES = ("a", "b", "c", "d", "e", "f")
RESOURCES = {
    "ConfigMap": "configmaps", "Secret": "secrets", "Service": "services", "Deployment": "deployments", "Job": "jobs",
    "Role": "roles", "PersistentVolumeClaim": VOLUMES,
}  # fmt: skip
GIT_CHANGES = {
    "edit": 10, "add": 5, "drop": 3, "relabel": 2, "new_release": 9, "remove_release": 9, "hand_off": 1, "invalid": 3,
    "against_the_policy": 2, "immutable": 3, "allow_recreating": 1, "clash": 2, "two_new": 1, "take_over": 2,
    "unknown_kind": 1,
}  # fmt: skip
_NOT_CONTENT = ("gitsync.dev/owner", "deployment.kubernetes.io/revision")
_ACTING = ("install", "upgrade", "uninstall", "handoff", "repair")


@dataclass
class Outcome:
    changes: Counter = field(default_factory=Counter)
    compared: Counter = field(default_factory=Counter)  # the verified steps, by action and code
    unverified: int = 0
    disagreements: list = field(default_factory=list)


def role(name, *resources):
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]} for resource in resources]
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules}


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


class World:
    def __init__(self, fleet, plane, seed):
        self.fleet, self.random, self.outcome = fleet, random.Random(seed), Outcome()
        self.cluster = fleet.cluster("dev", plane)
        self.releases = {name: self.fresh_release(name) for name in NAMES[:3]}
        add_policy(self.cluster)
        fleet.settings(uninstallDelay="0", maxUninstalls=len(NAMES), defaults={"wait": False})

    def word(self):
        return f"w{self.random.randrange(10**6)}"

    def fresh_release(self, name):
        return {"profile": "one", "objects": [self.fresh_object(name) for _ in range(3)], "options": {}}

    def fresh_object(self, release):
        name, env = f"{release}-{self.word()}", [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}]
        makers = [
            config_map(name, x="1", y="1"),
            secret(name, x="1", y="1"),
            deployment(name, {"env": env, "resources": {"requests": {"cpu": 0.5}}}, replicas=0),
            service(name, "80/TCP"),
            job(name),
            role(name, "pods"),
            volume(name),
        ]
        return self.random.choices(makers, [4, 3, 5, 3, 2, 2, 0.3])[0]

    def pick(self, *kinds):
        """A release, and one of its objects. It gets one of these kinds if it has none."""
        name = self.random.choice(sorted(self.releases))
        objects = self.releases[name]["objects"]
        while not (fitting := [obj for obj in objects if obj["kind"] in (kinds or RESOURCES)]):
            if (new := self.fresh_object(name))["kind"] in (kinds or RESOURCES):
                objects.append(new)
        return name, self.random.choice(fitting)

    # Changes in Git

    def edit(self):
        _, obj = self.pick("ConfigMap", "Secret", "Deployment", "Service", "Role")
        choice = self.random.choice
        if data := obj.get("data") or obj.get("stringData"):
            data[choice("xyz")] = self.word()
            data.pop(choice("yzw"), None)
        elif obj["kind"] == "Service":
            obj["spec"] = service("", *self.random.sample(["80/TCP", "443/TCP", "443/UDP"], choice([1, 2, 3])))["spec"]
            obj["spec"]["type"] = choice(["ClusterIP", "ClusterIP", "NodePort"])
        elif obj["kind"] == "Role":
            obj["rules"] = role("", *self.random.sample(["pods", "secrets", "services"], choice([1, 2])))["rules"]
        elif obj["kind"] == "Deployment":
            env = [{"name": name, "value": choice("12")} for name in self.random.sample("ABC", choice([1, 2, 3]))]
            container_of(obj).update(choice([{"image": self.word()}, {"env": env}, {"args": [self.word()]}]))
            obj["spec"] |= choice([{}, {}, {"minReadySeconds": choice([0, 5])}, {"strategy": {"type": "Recreate"}}])

    def add(self):
        name = self.random.choice(sorted(self.releases))
        self.releases[name]["objects"].append(self.fresh_object(name))

    def drop(self):
        name, obj = self.pick()
        self.releases[name]["objects"].remove(obj)

    def relabel(self):
        for obj in self.releases[self.pick()[0]]["objects"]:
            obj["metadata"]["labels"] = self.random.choice([{}, {"app.kubernetes.io/version": self.word()}])

    def new_release(self):
        if free := [name for name in NAMES if name not in self.releases]:
            name = self.random.choice(free)
            self.releases[name] = self.fresh_release(name)

    def remove_release(self):
        if len(self.releases) > 2:
            del self.releases[self.pick()[0]]

    def hand_off(self):
        self.releases[self.pick()[0]]["profile"] = self.random.choice(["one", "two"])

    def invalid(self):
        _, obj = self.pick("ConfigMap", "Deployment", "Service")
        if obj["kind"] == "ConfigMap":
            obj["data"] |= self.random.choice([{"x": 5}, {"no spaces": "1"}])
        else:
            obj["spec"] |= {"ports": [{"port": 70000}]} if obj["kind"] == "Service" else {"replicas": -1}

    def against_the_policy(self):
        _, obj = self.pick("ConfigMap", "Deployment", "Service")
        obj.update(forbidden(obj))

    def immutable(self):
        _, obj = self.pick("Job", "Deployment", "Secret")
        if obj["kind"] == "Job":
            container_of(obj)["image"] = self.word()
        elif obj["kind"] == "Secret":
            obj["type"] = f"example.com/{self.word()}"
        else:
            obj["spec"]["selector"]["matchLabels"] = obj["spec"]["template"]["metadata"]["labels"] = {
                "app": self.word()
            }

    def allow_recreating(self):
        self.releases[self.pick()[0]]["options"]["recreate"] = self.random.choice([[], ["Job"], ["*"]])

    def clash(self):
        owner, obj = self.pick()
        other = self.releases[self.random.choice(sorted(self.releases.keys() - {owner}))]
        other["options"].pop("takeOwnership", None)
        other["objects"] += [] if obj in other["objects"] else [copy.deepcopy(obj)]

    def two_new(self):
        obj = self.fresh_object("both")
        for name in self.random.sample(sorted(self.releases), 2):
            self.releases[name]["options"].pop("takeOwnership", None)
            self.releases[name]["objects"].append(copy.deepcopy(obj))

    def take_over(self):
        release, name = self.releases[self.pick()[0]], f"found-{self.word()}"
        self.cluster.create("configmaps", name, data={"x": self.random.choice("12"), "own": "1"})
        release["objects"].append(config_map(name, x="1"))
        release["options"]["takeOwnership"] = self.random.random() < 0.7

    def unknown_kind(self):
        self.releases[self.pick()[0]]["objects"].append(widget(self.fleet.group))

    def edit_by_hand(self):
        release = self.releases[self.random.choice(sorted(self.releases))]
        for obj in self.random.sample(release["objects"], min(len(release["objects"]), 1)):
            name, resource = obj["metadata"]["name"], RESOURCES[obj["kind"]]
            patches = {
                "ConfigMap": [{"data": {"x": self.word()}}, {"data": {"x": None}}, {"data": {"more": "1"}}],
                "Secret": [{"stringData": {"x": self.word()}}],
                "Deployment": [{"spec": {"replicas": 1}}, {"spec": {"revisionHistoryLimit": 3}}],
                "Service": [{"spec": {"sessionAffinity": "ClientIP"}}],
                "Role": [{"rules": role("", "pods", "secrets", "events")["rules"]}],
            }.get(obj["kind"], [{"metadata": {"labels": {"more": "1"}}}])
            with contextlib.suppress(KubeError):  # it may not be there
                if self.random.random() < 0.15 and resource not in (VOLUMES, "jobs"):
                    self.cluster.delete(name, resource)
                else:
                    self.cluster.patch(name, self.random.choice(patches), resource)

    # Replanner and syncing

    def round(self):
        """Returns whether the fleet has converged."""
        fleet = self.fleet
        for profile in ("one", "two"):
            own = ((name, one) for name, one in self.releases.items() if one["profile"] == profile)
            fleet.profile(*(fleet.release(name, objects=r["objects"], **r["options"]) for name, r in own), name=profile)
        before, plan = self.read_objects(), fleet.plan(expect=None)
        assert self.read_objects() == before, "the plan has stored something"
        sync = fleet.sync(expect=None)
        changed = differences(before, self.read_objects())
        for name in NAMES:
            planned, taken = ([step for step in r.json["steps"] if step["name"] == name] for r in (plan, sync))
            if all(step["verified"] == "server" for step in planned):
                self.outcome.compared.update(f"{step['action']} {step['code']}" for step in planned)
                if fault := disagreement(planned, taken, changed.get(name, set()) - given_to(name, plan)):
                    self.outcome.disagreements.append(f"{fault}\n{json.dumps([planned, taken], indent=1)}")
            else:
                self.outcome.unverified += len(planned)
        return sync.code == 0

    def read_objects(self):
        """Each object's release and content."""
        found = {}
        for kind, resource in RESOURCES.items():
            for obj in self.cluster.api.list(self.cluster.path(resource), "owner!=helm")[0]:
                metadata = obj.pop("metadata")
                notes = {
                    name: text for name, text in metadata.get("annotations", {}).items() if name not in _NOT_CONTENT
                }
                if not metadata.get("deletionTimestamp"):
                    content = obj | {"status": None}, metadata["uid"], metadata.get("labels"), notes
                    found[kind, metadata["name"]] = notes.get("meta.helm.sh/release-name"), content
        return found


def differences(before, after):
    """The objects that were created, updated and deleted, by release."""
    found = {}
    for identity in before.keys() | after.keys():
        if before.get(identity) != after.get(identity):
            op = "create" if identity not in before else "delete" if identity not in after else "update"
            found.setdefault((after.get(identity) or before[identity])[0], set()).add((op, *identity))
    return found


def given_to(release, plan):
    """The updates that the steps of other releases announce, by which this one gets their objects."""
    listed = (found for step in plan.json["steps"] for found in re.findall(f"/{release} gets ([^;]+)", step["reason"]))
    return {("update", *ref) for text in listed for ref in re.findall(r"(\w+)/([\w-]+)", text)}


def disagreement(planned, taken, changed):
    def objects(steps):
        acting = (step for step in steps if step["action"] in _ACTING)
        return {(change["op"], change["kind"], change["name"]) for step in acting for change in step["changes"]}

    if [step["action"] for step in planned] == ["error"]:
        if not (taken and taken[0].get("result") == "failed"):
            return "the plan fails, and sync does not"
        # An install finds out inside helm, and what it has made until then stays.
        return f"a refused step changed {changed}" if changed and taken[0]["action"] != "install" else None
    words = [[(step["action"], step["code"]) for step in steps] for steps in (planned, taken)]
    if words[0] != words[1]:
        return "the steps differ"
    if any(step["result"] == "failed" for step in taken):
        return "sync fails, and the plan does not"
    if not objects(planned) == objects(taken) == changed:
        return f"the objects differ: in the cluster {changed}"
    return None


def run(folder, plane, changes, seed, report=lambda _: None):
    with contextlib.closing(Fleet(folder)) as fleet:
        world = World(fleet, plane, seed)
        assert world.round()
        for number in range(1, changes + 1):
            good, known = copy.deepcopy(world.releases), len(world.outcome.disagreements)
            for _ in range(world.random.choice([0, 1, 2, 3])):
                world.edit_by_hand()
            kinds = world.random.choices(
                list(GIT_CHANGES), list(GIT_CHANGES.values()), k=world.random.choice([1, 2, 3])
            )
            for kind in sorted(kinds, key=lambda kind: kind in ("clash", "two_new", "unknown_kind")):
                getattr(world, kind)()
            world.outcome.changes.update(kinds)
            if not world.round():
                world.releases = good
                world.round()
            report(f"{number}/{changes} {' '.join(kinds)}: {len(world.outcome.disagreements)} disagreements")
            for new in world.outcome.disagreements[known:]:
                report(new)
        return world.outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ControlPlane() as plane:
        outcome = run(Path(folder), plane, options.changes, options.seed, lambda t: print(t, flush=True))
    print(f"changes: {dict(outcome.changes)}\nverified steps: {dict(outcome.compared)}")
    print(f"verified: {outcome.compared.total()}, unverified: {outcome.unverified}")
    print(f"disagreements: {len(outcome.disagreements)}")
    fewest = min(outcome.compared["install not-installed"], outcome.compared["uninstall not-wanted"])
    if fewest < options.changes // 6:
        sys.exit("too few installs or uninstalls were compared: each must be a sixth of the changes")
    sys.exit(bool(outcome.disagreements))


if __name__ == "__main__":
    main()
