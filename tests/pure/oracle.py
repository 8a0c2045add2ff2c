"""Judges the simulation's steps. It reads the files as written, and shares no snapshot, count or rule with gitsync."""

from gitsync.model.snapshot import Key
from gitsync.rules.changes import Fate

CLUSTERS, NAMES = ("c0", "c1", "c2"), ("x", "y")
KEYS = [Key(cluster, "n", name) for cluster in CLUSTERS for name in NAMES]
ROOT, TEAM = "/root", "/team"
HOMES = {"p0": ROOT, "p1": ROOT, "p2": TEAM}
DELAY, SOAK, STALE, MAX_UNINSTALLS = 60, 100, 900, 4
BAD = 2  # helm fails on this value


def matches(selector, cluster):
    label, _, value = (selector or "").partition("=")
    return not selector or cluster["labels"][label] == value


def listed(profile, cluster, key):
    """The release as a profile lists it, if the profile wants it on this cluster."""
    releases = profile["releases"] if matches(profile["selector"], cluster) else ()
    return next((release for release in releases if release["name"] == key.name), None)


class Oracle:
    def __init__(self, world):
        self.world = world
        self.fetched = {}  # by repository: the files that the daemon has and can read
        self.wanting_since, self.unwanted_since = {}, {}
        self.failures, self.refused_at = {}, {}
        self.overtaken = {}  # the record whose place in its wave goes to the next change
        # What people have ordered, by key.
        self.paused_until, self.promoted, self.rolled_back, self.retried = {}, {}, {}, set()

    def pushed(self):
        world = self.world
        pairs = [(n, k) for n in HOMES for k in KEYS if listed(world.profiles[n], world.clusters[k.cluster], k)]
        self.wanting_since = {pair: self.wanting_since.get(pair, world.now) for pair in pairs}

    def restarted(self):
        self.fetched.pop(TEAM, None)
        self.refused_at.clear()

    def looked_at(self, key):
        if key.cluster in self.world.unreachable:
            return
        if self.claims(key):
            self.unwanted_since.pop(key, None)
        else:
            self.unwanted_since.setdefault(key, self.world.now)

    def failed(self, key):
        self.failures[key] = self.world.releases[key].running, self.world.now

    def ordered(self, key, verb, control):
        wanted = [claim["values"] for claim in self.claims(key).values()]
        self.refused_at.pop(key, None)
        if verb == "pause":
            self.paused_until[key] = control.until or float("inf")
        elif verb == "resume":
            self.paused_until.pop(key, None)
            self.rolled_back.pop(key, None)
        elif verb == "rollback":
            self.rolled_back[key] = control.revision, wanted if len(wanted) == 1 else []
            self.failures.pop(key, None)
        elif verb == "promote":
            self.promoted[key] = wanted, control.despite
        else:
            self.retried.add(key)

    # What the files say

    def file(self, path):
        return next((files[path] for files in self.fetched.values() if path in files), None)

    def cluster(self, name):
        return self.file(f"clusters/{name}.yaml")

    def is_live(self, name):
        return bool(self.cluster(name)) and not self.cluster(name).get("deleting")

    def claims(self, key):
        """The release as each profile of the highest priority lists it."""
        profiles = {name: profile for name in HOMES if (profile := self.file(f"profiles/{name}.yaml"))}
        wanting = {
            n: p for n, p in profiles.items() if self.is_live(key.cluster) and listed(p, self.cluster(key.cluster), key)
        }
        top = max((profile.get("priority", 0) for profile in wanting.values()), default=0)
        return {n: listed(p, self.cluster(key.cluster), key) for n, p in wanting.items() if p.get("priority", 0) == top}

    def waves(self, profile):
        """The profile's waves, each with its clusters; those in no wave come last."""
        left = [name for name in CLUSTERS if self.is_live(name) and matches(profile["selector"], self.cluster(name))]
        for wave in (*profile.get("rollout", ()), {"selector": None}):
            members = [name for name in left if matches(wave["selector"], self.cluster(name))]
            left = [name for name in left if name not in members]
            yield wave, members

    # What the clusters have

    def is_foreign(self, key):
        return (self.world.releases[key].annotation or "").startswith("them/")

    def is_ours(self, key):
        release = self.world.releases[key]
        return bool(release.history) and not release.by_hand_only and not self.is_foreign(key)

    def runs_what_is_wanted(self, key):
        release = self.world.releases[key]
        wanted = [claim["values"] for claim in self.claims(key).values()]
        is_up = bool(release.history) and release.history[-1].status == "deployed" and release.is_ready(self.world.now)
        return is_up and release.running in wanted

    def is_changing(self, key):
        release, cluster = self.world.releases[key], self.cluster(key.cluster)
        is_starting = (
            release.history and release.history[-1].status == "deployed" and not release.is_ready(self.world.now)
        )
        return key in self.world.running or bool(is_starting and self.claims(key) and not cluster.get("suspend"))

    def has_begun(self, key):
        """Whether it has a place in its wave already, by a revision that was never marked."""
        history = self.world.releases[key].history
        last = history[-1] if history else None
        return last and (
            (last.status == "deployed" and last.marked != last.version) or self.overtaken.get(key) == last.version
        )

    # The promises

    def check(self, step, values):
        key, release, now = step.key, self.world.releases[step.key], self.world.now
        cluster, approved = self.cluster(key.cluster), self.file("fleet.yaml")["allowDelete"]
        last = release.history[-1] if release.history else None
        assert not cluster.get("suspend"), "changed a suspended cluster"
        assert not self.is_foreign(key), "touched another fleet's release"
        if last and last.status.startswith("pending"):
            assert step.code == "stale-lock", "ran helm on a pending release"
            assert not release.lock_is_live or now - last.changed >= STALE, "unlocked a live helm"
        left, (back_to, _) = release.running, self.rolled_back.get(key, (None, None))
        is_ordered = step.reason.startswith("rolled back")
        assert now >= self.paused_until.get(key, 0) or is_ordered or (back_to and step.code == "stale-lock"), (
            "changed a paused release"
        )
        if is_ordered:
            assert back_to, "rolled back with no order"
            left = release.values[back_to]
            self.failures.pop(key, None)
        elif step.action == "uninstall":
            left = {}
            assert self.is_ours(key), "uninstalled what is not ours"
            assert now - self.refused_at.get(key, 0) >= 2, "tried a failed uninstall again at once"
            if not cluster.get("deleting"):
                self.check_uninstall(key, last, approved)
            self.rolled_back.pop(key, None)
        elif step.code == "rollback":
            good = [record for record in release.history if record.status == "deployed"]
            assert last.status == "failed" and good, "rolled back what had not failed"
            left = release.values[good[-1].version]
        elif step.code == "marks-missing" and values == release.running:  # a revert, which ends the back-off
            self.failures.pop(key, None)
            self.rolled_back.pop(key, None)
        elif step.code == "overtaken":
            self.overtaken[key] = last.version
        elif step.action in ("install", "upgrade"):
            left = values
            self.check_change(key, step.profile, values)
        is_kept = left.get("volume") or any(
            c.ref.kind == "PersistentVolumeClaim" for c in step.changes.having(Fate.KEPT)
        )
        if release.running.get("volume") and not is_kept and not cluster.get("deleting"):
            assert approved, "deleted a volume without approval"

    def check_uninstall(self, key, last, approved):
        assert not self.claims(key), "uninstalled a wanted release"
        # Nobody can know of a push that came after the delay was over and the repositories had been fetched.
        known_until = self.unwanted_since[key] + DELAY
        wanting = [since for (_, other), since in self.wanting_since.items() if other == key]
        assert all(since > known_until for since in wanting), "uninstalled a release that a sibling wants"
        if not approved and last.status != "uninstalling":
            leaving = [k for k in KEYS if self.is_live(k.cluster) and self.is_ours(k) and not self.claims(k)]
            assert len(leaving) <= MAX_UNINSTALLS, "too many uninstalls went unapproved"

    def check_change(self, key, name, values):
        claim, world = self.claims(key).get(name), self.world
        assert claim and claim["values"] == values, "deployed what no winning profile wants"
        failed_values, failed_at = self.failures.get(key, (None, 0))
        assert values != failed_values or world.now - failed_at >= 30 or key in self.retried, "cut a back-off short"
        assert values not in self.rolled_back.pop(key, (None, ()))[1], "undid a rollback"
        promoted, despite = self.promoted.get(key, ((), ()))
        is_promoted = values in promoted
        self.failures.pop(key, None)
        for dependency in claim.get("dependsOn", ()):
            assert self.runs_what_is_wanted(key.sibling(dependency)), "went before its dependency"
        own = world.releases[key]
        ran_before = any(
            record.marked == record.version and own.values[record.version] == values for record in own.history
        )
        for number, (wave, members) in enumerate(self.waves(self.file(f"profiles/{name}.yaml")), 1):
            if key.cluster in members:
                assert is_promoted or ran_before or not wave.get("approve"), "went without approval"
                siblings = [key.on(other) for other in members if other not in world.unreachable]
                at_once = sum(self.is_changing(other) for other in siblings if other != key) + 1
                fits = at_once <= wave.get("maxParallel", len(members))
                assert fits or self.has_begun(key), "changed too many clusters at once"
                return
            assert all(map(self.cluster, CLUSTERS)), "went before a canary whose file is broken"
            for canary in (key.on(other) for other in members if not (is_promoted and number in despite)):
                assert canary.cluster not in world.unreachable and self.runs_what_is_wanted(canary), "skipped a wave"
                has_soaked = world.now >= world.releases[canary].history[-1].since + SOAK
                assert ran_before or is_promoted or has_soaked, "cut a soak short"

    def check_rest(self, steps):
        stuck = {step.key: step for step in steps}
        for key, step in stuck.items():
            if step.code == "rolled-back":
                release = self.world.releases[key]
                assert release.running == release.values[self.rolled_back[key][0]], "is not where it was rolled back to"
        for key in set(KEYS) - stuck.keys():
            if self.claims(key):
                assert self.runs_what_is_wanted(key), "came to rest without the wanted release"
            else:
                assert not self.is_ours(key), "came to rest with an unwanted release"
        # A wait must lead, through other waits, to something that says why it is stuck.
        waiting = {key for key, step in stuck.items() if step.action == "wait" and step.code != "backoff"}
        for _ in KEYS:
            for key in list(waiting):
                related = [k for k in stuck if k != key and (k.cluster == key.cluster or k.name == key.name)]
                if any(other not in waiting for other in related):
                    waiting.remove(key)
        assert not waiting, "a cycle of waits was not reported"
