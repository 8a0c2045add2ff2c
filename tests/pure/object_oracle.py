"""Judges each write and deletion in the world of objects. It reads the commits as written, and shares no rule."""

from tests.pure.object_parts import CRD, WIDGET, contents_of, full_name, going_with, is_protected, refs_of
from tests.pure.object_world import ROOT

RELEASES = ("n/a", "n/b", "m/a", "m/c")
BY_HAND = "m/by-hand"


def holder_of(obj):
    notes = obj["metadata"].get("annotations", {})
    return f"{notes.get('meta.helm.sh/release-namespace')}/{notes.get('meta.helm.sh/release-name')}"


def name_of(key):
    return f"{key.namespace}/{key.name}"


def _has_colour(definition):
    return "colour" in str(definition["spec"])


class ObjectOracle:
    def __init__(self, world):
        self.world = world
        self.made_by = {}  # for each object: the release and revision that created it
        self.commits = {}  # each one's parent and content
        self.newest = None  # of the commits that the cluster has got

    @property
    def head(self):
        return self.world.heads[ROOT]

    @property
    def content(self):
        return self.commits[self.head][1]

    def wanted(self, commit=None):
        content = self.commits[commit or self.head][1]
        return {} if content["slip"] else content["releases"]

    def installed(self):
        return {name_of(key): release for key, release in self.world.releases.items() if release.history}

    def rendered_by(self, name):
        """What a release needs: what Git says, or while that cannot be read, what it runs."""
        spec, release = self.wanted().get(name), self.installed().get(name)
        if spec and spec["chart"] != "typo":
            return refs_of(spec["parts"])
        return refs_of(release.running["parts"]) if release else set()

    def is_older(self):
        return self.newest is not None and self.head in self.world.repos[ROOT].ancestors(self.newest)

    def protected_among(self, *refs):
        return [ref for ref in refs if is_protected(ref, self.world.objects, self.content["protect"])]

    def decided(self, step):
        if not self.is_older():
            self.newest = self.head
        if step.acts:
            assert not (self.world.lease.stood_by and self.is_older()), "a standby applied an older commit"
        if step.action == "uninstall":
            self.check_uninstall(step, name_of(step.key))

    def check_uninstall(self, step, name):
        content, release = self.content, self.installed()[name]
        assert name not in self.wanted(), "uninstalled a wanted release"
        assert not self.is_older(), "an older commit uninstalled"
        for new, spec in self.wanted().items():
            heir = self.installed().get(new)
            if not (content["approved"] or (heir and any(record.marked for record in heir.history))):
                assert not self.succeeds(new, spec, name), "went before its successor was in sync"
            passed = [
                r
                for r in refs_of(release.running["parts"])
                if r in self.world.objects and holder_of(self.world.objects[r]) == new
            ]
            if passed and spec.get("previously") == name and "delete hook" in release.running["parts"]:
                assert step.no_hooks, "ran a delete hook on its successor's objects"
        if not content["approved"]:
            assert content["slip"] != "label" or name not in content["releases"], "a lost label uninstalled"
            assert content["slip"] != "typo" or name not in content["releases"], "a mistyped label uninstalled"
            assert content["slip"] != "ending" or name not in content["releases"], "a file's ending uninstalled"

    def succeeds(self, new, spec, old):
        if new.partition("/")[2] == old.partition("/")[2] or spec.get("previously") == old:
            return True
        # Of the many ways to come in one change, this takes the plain one: the last push, and a name never seen before.
        others = [commit for commit, (parent, _) in self.commits.items() if parent and commit != self.head]
        brand_new = not any(new in self.wanted(commit) for commit in others)
        always_wanted = all(old in self.wanted(commit) for commit in others)
        charts = {values["chart"] for values in self.installed()[old].values.values()}
        return brand_new and always_wanted and (spec["chart"] == "typo" or charts == {spec["chart"]})

    def check_write(self, step, ref, obj, from_crds_folder=False):
        live, name = self.world.objects.get(ref), name_of(step.key)
        if not live:
            self.made_by[ref] = name, len(self.installed()[name].history)
        if step.code == "rollback":
            return
        assert not ("ENC[" in str(obj) and "ENC[" not in str(live)), "applied ciphertext"
        if not live:
            return
        holder = self.installed().get(holder_of(live)) if holder_of(live) != name else None
        held = holder and ref in refs_of(holder.running["parts"])
        if from_crds_folder:
            assert not held, "overwrote another release's CRD from crds/"
        elif held and holder_of(live) in (*self.wanted(), BY_HAND) and not self.wanted()[name]["takes"]:
            had_it = any(
                ref in refs_of(values["parts"]) for values in list(self.installed()[name].values.values())[:-1]
            )
            assert had_it or ref not in self.rendered_by(holder_of(live)), "took an object without takeOwnership"
        if ref == CRD:
            assert obj["spec"]["versions"][0]["name"] == live["spec"]["versions"][0]["name"], "dropped a stored version"
            if WIDGET in self.world.objects and _has_colour(live):
                assert _has_colour(obj), "dropped a field that an object uses"

    def check_deletion(self, step, ref):
        name, content = name_of(step.key), self.content
        staying = {*self.wanted(), *({BY_HAND} & self.installed().keys())}
        history = self.installed()[name].history
        follows_a_rollback = step.code == "prune" and not history[-1].by_gitsync
        if follows_a_rollback:  # it may take back what the failed revision itself made
            made_by_it = self.made_by.get(ref) == (name, len(history) - 1)
            assert made_by_it, "a rollback deleted what is older than the failed revision"
            staying.discard(name)
        for other in staying:
            needed = self.rendered_by(other)
            if other != BY_HAND or holder_of(self.world.objects[ref]) == other:
                assert ref not in needed, "deleted an object that a release renders"
            lives_there = ref.kind == "Namespace" and other.startswith(f"{ref.name}/")
            assert not (lives_there or contents_of(ref, needed)), "deleted what holds a release's objects"
        along = going_with(ref, self.world.objects)
        # What never was in sync may go, but for its volumes.
        was_in_sync = any(
            r.was_in_sync and ref in refs_of(self.installed()[name].values[r.version]["parts"]) for r in history
        )
        is_unproven = not was_in_sync and self.made_by.get(ref, [None])[0] == name
        lost = self.protected_among(ref, *along)
        lost = [
            one for one in lost if not is_unproven or one.kind == "PersistentVolumeClaim" or one.namespace == ref.name
        ]
        if content["slip"] == "deleting":
            assert not lost, "deleting: true was not confirmed"
            return
        for other, release in self.installed().items():
            if other != name:
                assert not contents_of(ref, refs_of(release.running["parts"])), "took a leaving release's objects along"
        if ref.kind in ("Widget", "Secret") and not follows_a_rollback and not content["approved"]:
            unreadable = [spec for spec in self.wanted().values() if spec["chart"] == "typo"]
            assert not any(ref in refs_of(spec["parts"]) for spec in unreadable), "a typo made a move a deletion"
        for one in lost:
            how = "deleted" if one == ref else "took along"
            assert full_name(one) in content["approved"], f"{how} a {one.kind} without approval"
        assert is_unproven or not self.is_older(), "an older commit deleted an object"
