"""What Git wants, for every key, at one moment. Immutable, and free of I/O."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from gitsync.base.errors import Problem
from gitsync.base.graphs import on_or_behind_a_circle
from gitsync.base.lazy import lazy
from gitsync.model import marks
from gitsync.model.candidate import Candidate, PulledChart, reference_id, short_digest
from gitsync.model.hubs import Discovered, Phase
from gitsync.model.release_input import Chart, ReleaseInput
from gitsync.model.schema import Cluster, Fleet, Options, Profile, ValuesFrom, Wave
from gitsync.model.tenants import Identity, Tenant

ReleaseId: TypeAlias = tuple[str, str]  # namespace, name
Branch: TypeAlias = tuple[str, str | None] | None  # a repository's URL and ref; None is the fleet's own


class Key(NamedTuple):
    """A release's identity. Never a profile, a file or a commit."""

    cluster: str
    namespace: str
    name: str

    @property
    def release(self) -> ReleaseId:
        return self.namespace, self.name

    @property
    def release_name(self) -> str:
        """`namespace/name`, as dependsOn and messages have it."""
        return f"{self.namespace}/{self.name}"

    def sibling(self, release: str) -> "Key":
        """The key of `namespace/name` on the same cluster."""
        return Key(self.cluster, *release.split("/"))

    def on(self, cluster: str) -> "Key":
        return Key(cluster, self.namespace, self.name)

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(frozen=True, slots=True)
class Wanted:
    """One profile's claim on one key. One that cannot be resolved still counts: it has a `problem` and no `input`."""

    profile: str
    priority: int
    options: Options
    depends_on: tuple[str, ...]
    rollout: tuple[Wave, ...]
    input: ReleaseInput | None = None
    sources: tuple[str, ...] = field(default=(), compare=False)
    branches: tuple[Branch, ...] = field(default=(), compare=False)  # that it is read from, besides the fleet's own
    problem: Problem | None = None
    fetching: bool = False  # the problem is only that a first fetch is still running
    unfetched: bool = False  # or that none has succeeded
    values_from: tuple[ValuesFrom, ...] = ()
    previously: str | None = None
    tenant: Tenant | None = None
    queues: bool = False  # its profile has `onPush: queue`

    @property
    def identity(self) -> Identity | None:
        return self.tenant.identity if self.tenant else None

    def rank(self, owner: str | None = None, owning_tenant: str | None = None) -> tuple[object, ...]:
        """Sorts claims, the winner first: the platform's, then the owning tenant's; then by priority, owner, name."""
        party = (self.tenant.name != owning_tenant, self.tenant.name) if self.tenant else ()
        return party, -self.priority, self.profile != owner, self.profile

    @property
    def has_secrets(self) -> bool:
        return self.input is not None and self.input.has_secrets

    @property
    def candidate_digest(self) -> str | None:
        """As the trial of its candidate has it."""
        return short_digest(self.input.digest) if self.input else None


class SourceKind(Enum):
    GIT = auto()
    CHART_RANGE = auto()
    PINNED_CHART = auto()  # one version or digest, which is pulled once
    HUB = auto()


@dataclass(frozen=True, slots=True)
class SourceState:
    fetched_at: float  # when the last good fetch began
    error: str | None = None
    kind: SourceKind = SourceKind.GIT
    from_cache: bool = False  # this process has not asked the registry for it


Claims: TypeAlias = Mapping[str, Wanted]  # one release of one profile, by cluster


@dataclass(frozen=True)
class Snapshot:
    commit: str
    fleet: Fleet
    clusters: Mapping[str, Cluster]
    profiles: Mapping[str, Profile]
    # Each profile's claims on a release. Those that did not change are the same object as in the snapshot before.
    releases: Mapping[ReleaseId, tuple[Claims, ...]]
    members: Mapping[str, tuple[str, ...]]  # profile -> the clusters that it matches
    places: Mapping[tuple[str, ...], tuple[str, int | None]]  # (cluster,) or (profile, namespace, name) -> file, line
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    unreadable_profiles: tuple[str, ...] = ()
    needless_lines: tuple[Problem, ...] = ()  # they do no harm, so only `validate` speaks of them
    unreadable_clusters: tuple[str, ...] = ()  # files, hubs and names
    discovered: Mapping[str, Discovered] = field(default_factory=dict)  # the clusters that a hub lists
    unread_hubs: tuple[str, ...] = ()  # the clusters among those that have never given their list
    profile_sources: tuple[str, ...] = ()  # the fleet's own repository, then the includes
    sources: Mapping[str, SourceState] = field(default_factory=dict)
    # (profile, namespace, name) -> its clusters, for a release with a selector of its own
    narrowed: Mapping[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)
    # The tenants behind each repository of profiles, and each unreadable file. None stands for the platform.
    whose: Mapping[str, Set[str | None]] = field(default_factory=dict)
    tenant_profiles: Mapping[str, str] = field(default_factory=dict)  # profile -> its tenant
    unread_tenants: tuple[Tenant, ...] = ()  # left out while another tenant's change is checked
    trees: Mapping[Branch, Any] = field(default_factory=dict)  # each `mirror.Tree` that it was loaded from
    stand_ins: tuple[Branch, ...] = ()  # those of them that are not the newest commit, which is not signed
    pulled: Mapping[str, Chart] = field(default_factory=dict)  # what each source that is a chart has resolved to
    serial: int = 0  # grows when anything but the time of a fetch changes
    frame_serial: int = 0  # grows when the frame does: fleet.yaml or a cluster

    def claims(self, key: Key) -> list[Wanted]:
        return [claims[key.cluster] for claims in self.releases.get(key.release, ()) if key.cluster in claims]

    @lazy
    def heads(self) -> Mapping[Branch, str]:
        """The commit of each branch that it was loaded from."""
        return {branch: tree.commit for branch, tree in self.trees.items()} | {None: self.commit}

    def commits_of(self, branches: Iterable[Branch]) -> tuple[tuple[str, str], ...]:
        """As a record has them. A label holds only 40 digits."""
        return tuple(sorted((marks.branch_id(one), self.heads[one][:40]) for one in branches if one in self.heads))

    def candidate(self, release: ReleaseId) -> Candidate:
        """What it wants of the release on all clusters, by exact revisions. It has not been `seen` yet."""
        if release not in self._candidates:
            self._candidates[release] = self._candidate(release)
        return self._candidates[release]

    @lazy
    def _candidates(self) -> dict[ReleaseId, Candidate]:
        return {}

    def _candidate(self, release: ReleaseId) -> Candidate:
        by_profile = self.releases.get(release, ())
        distinct = {id(claim): claim for claims in by_profile for claim in claims.values()}
        texts = {number: repr((one.candidate_digest, one.options, one.depends_on)) for number, one in distinct.items()}
        content = sorted((cluster, texts[id(claim)]) for claims in by_profile for cluster, claim in claims.items())
        pulled = sorted({name for claim in distinct.values() for name in claim.sources} & self.pulled.keys())
        charts = ((reference_id(name), self.pulled[name]) for name in pulled)
        return Candidate(
            commit=self.commit,
            commits=self.commits_of({branch for claim in distinct.values() for branch in claim.branches}),
            charts=tuple(PulledChart(reference, chart.name, chart.version, chart.id) for reference, chart in charts),
            has_a_range=any(self.sources[name].kind is SourceKind.CHART_RANGE for name in pulled),
            content=hashlib.sha256(repr(content).encode()).hexdigest()[:8],
        )

    def keys(self, cluster: str) -> Iterator[Key]:
        for release, by_profile in self.releases.items():
            if any(cluster in claims for claims in by_profile):
                yield Key(cluster, *release)

    def releases_on(self, cluster: str) -> frozenset[ReleaseId]:
        """The releases that some profile claims there."""
        if cluster not in self._releases_on:
            self._releases_on[cluster] = frozenset(key.release for key in self.keys(cluster))
        return self._releases_on[cluster]

    @lazy
    def _releases_on(self) -> dict[str, frozenset[ReleaseId]]:
        return {}

    @lazy
    def tenants(self) -> Mapping[str, Tenant]:
        return {include.tenant.name: include.tenant for include in self.fleet.include if include.tenant}

    def has_own_credentials(self, name: str) -> bool:
        """Whether the cluster is reached as its file says, and not as a hub does."""
        return name not in self.discovered or self.names_its_credentials(name)

    def names_its_credentials(self, name: str) -> bool:
        """Whether it has a file that says how to reach it, as a hub's always does."""
        cluster, is_a_hub = self.clusters.get(name), any(source.cluster == name for source in self.fleet.clusters_from)
        return bool(cluster and (cluster.context or cluster.in_cluster or is_a_hub))

    def phase(self, name: str) -> str:
        """A cluster's `Phase`, or "suspended". That says nothing of whether it answers."""
        cluster, found = self.clusters[name], self.discovered.get(name)
        if cluster.deleting or cluster.suspend:
            return Phase.DELETING if cluster.deleting else "suspended"
        return found.phase if found else Phase.READY

    def hubs_of(self, cluster: str) -> list[str]:
        """The sources that list the cluster."""
        found = self.discovered.get(cluster)
        return [str(source) for source in self.fleet.clusters_from if source.covers(found)] if found else []

    def covers(self, tenant: Tenant, key: Key) -> bool:
        """Whether the tenant may claim the key."""
        cluster = self.clusters.get(key.cluster)
        return bool(cluster and tenant.has_namespace(key.namespace) and tenant.clusters.matches(cluster.all_labels))

    def tenants_at(self, key: Key) -> list[Tenant]:
        return [tenant for tenant in self.tenants.values() if self.covers(tenant, key)]

    def bearing_on(self, key: Key, names: Iterable[str], tenant: str | None = None) -> tuple[str, ...]:
        """Filters repositories and files of profiles down to those that could claim the key.

        Those are the platform's, those of tenants that cover the key, and those of `tenant`.
        """
        parties = {None, tenant, *(one.name for one in self.tenants_at(key))}
        return tuple(name for name in names if not parties.isdisjoint(self.whose.get(name, {None})))

    def is_unread(self, key: Key) -> bool:
        """Whether nobody claims the key, but a tenant whose repository was not read could."""
        return not self.claims(key) and any(self.covers(tenant, key) for tenant in self.unread_tenants)

    def problem_of_release(self, key: Key, profile: str | None, message: str) -> Problem:
        """The message, with the file and line at which that profile lists the release."""
        file, line = self.places.get((profile or "", *key.release), (None, None))
        return Problem(file, line, message)

    def problem_of_cluster(self, name: str, message: str) -> Problem:
        """The message, with the cluster's name, file and line."""
        return Problem(*self.places[name,], f"cluster {name}: {message}")

    def problem_of_profile(self, name: str, message: str) -> Problem:
        """The message, with the file and line of the profile's first release. It must have one."""
        first = self.profiles[name].releases[0]
        return Problem(*self.places[name, first.namespace, first.name], message)

    @lazy
    def dependants(self) -> Mapping[ReleaseId, set[ReleaseId]]:
        """Who names a release in dependsOn, on any cluster."""
        found: dict[ReleaseId, set[ReleaseId]] = {}
        for profile in self.profiles.values():
            for release in profile.releases:
                for needed in release.depends_on:
                    namespace, name = needed.split("/")
                    found.setdefault((namespace, name), set()).add((release.namespace, release.name))
        return found

    @lazy
    def may_depend_on_themselves(self) -> Set[ReleaseId]:
        """No other release is part of a cycle of dependsOn, on any cluster."""
        return on_or_behind_a_circle(self.dependants)

    @lazy
    def takers(self) -> frozenset[ReleaseId]:
        """The releases that may have takeOwnership, on some cluster."""
        releases = (release for profile in self.profiles.values() for release in profile.releases)
        by_default = self.fleet.defaults.take_ownership
        taking = (r for r in releases if by_default or any(part.take_ownership for part in (r, *r.overrides)))
        return frozenset((release.namespace, release.name) for release in taking)

    def waves(
        self, rollout: tuple[Wave, ...], profile: str | None, release: ReleaseId | None = None
    ) -> list[tuple[str, ...]]:
        """Sorts clusters into the rollout's waves, with one more at the end for those in none.

        It takes the clusters on which the profile wants the release, or with no profile all. One that is being deleted
        is left out.
        """
        own = (profile, *release) if profile and release and (profile, *release) in self.narrowed else None
        if (rollout, own or profile) not in self._waves:
            waves: list[list[str]] = [[] for _ in range(len(rollout) + 1)]
            for name in self.narrowed[own] if own else self.members[profile] if profile else self.clusters:
                if not self.clusters[name].deleting:
                    waves[wave_of(rollout, self.clusters[name])].append(name)
            self._waves[rollout, own or profile] = [tuple(wave) for wave in waves]
        return self._waves[rollout, own or profile]

    def idle_waves(self, rollout: tuple[Wave, ...]) -> list[int]:
        """Those that match no cluster of the fleet, counted from 0."""
        if rollout not in self._idle_waves:
            labels = [cluster.all_labels for cluster in self.clusters.values()]
            self._idle_waves[rollout] = [
                n for n, wave in enumerate(rollout) if not any(map(wave.selector.matches, labels))
            ]
        return self._idle_waves[rollout]

    @lazy
    def _idle_waves(self) -> dict[tuple[Wave, ...], list[int]]:
        return {}

    @lazy
    def _waves(self) -> dict[object, list[tuple[str, ...]]]:
        return {}


def prefix_of(branch: Branch) -> str:
    """What goes before the name of one of its files, in messages and in a snapshot."""
    return f"{branch[0]}@{branch[1] or 'HEAD'}//" if branch else ""


def qualified(tenant: str, profile: str) -> str:
    """The name of a tenant's profile whose own is taken. It cannot clash, since no profile's own name has a dot."""
    return f"{tenant}.{profile}"


def as_marked(profile: str) -> str:
    """The profile's name without the tenant that `qualified` adds. This is what marks store.

    So no release is touched when another team gives a profile the same name.
    """
    return profile.rpartition(".")[2]


def wave_of(rollout: tuple[Wave, ...], cluster: Cluster) -> int:
    return next((n for n, wave in enumerate(rollout) if wave.selector.matches(cluster.all_labels)), len(rollout))


def changed_keys(old: Snapshot, new: Snapshot) -> set[Key]:
    """The keys whose digest, owner or options differ. The cost follows the change, not the fleet."""
    changed = set()
    for release in old.releases.keys() | new.releases.keys():
        before, after = old.releases.get(release, ()), new.releases.get(release, ())
        if len(before) == len(after) and all(a is b for a, b in zip(before, after, strict=True)):
            continue
        if len(before) == len(after) == 1:
            was, now = before[0].get, after[0].get
            suspects = {name for name in before[0].keys() | after[0].keys() if was(name) is not now(name)}
        else:
            suspects = {name for claims in before + after for name in claims}
        keys = (Key(name, *release) for name in suspects)
        changed |= {key for key in keys if old.claims(key) != new.claims(key)}
    return changed


def why_command(key: Key) -> str:
    return f"gitsync why {key}"
