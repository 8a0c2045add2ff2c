"""Adds the clusters that hubs list to those that have files."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from gitsync.base.errors import FetchFailed, Problem
from gitsync.base.text import listing
from gitsync.fleet.inputs import TwoRoundCache
from gitsync.model.hubs import ClusterSource, Discovered, Phase
from gitsync.model.schema import Cluster
from gitsync.model.snapshot import Snapshot
from gitsync.model.values import as_variables

# Asked with an entry of clustersFrom, and the fleet's files. It may raise `FetchFailed` or `NotFetchedYet`.
Discover: TypeAlias = Callable[[ClusterSource, Snapshot], Iterable[Discovered]]

_FILE = "fleet.yaml"


def as_given(found: Iterable[Discovered] = ()) -> Discover:
    """A `Discover` that asks no hub, and lists these clusters for any clustersFrom. Earlier commits use it."""
    known = tuple(found)
    return lambda *_: known


def with_discovered(files: Snapshot, discover: Discover, unreadable_names: Set[str], cache: TwoRoundCache) -> Snapshot:
    """Adds the clusters that hubs list. One whose definition is in doubt is left out, so nothing is done to it."""
    if not files.fleet.clusters_from:
        return files
    listed = _Lists()
    for source in files.fleet.clusters_from:
        listed.add(source, files, discover)
    contested = listed.contested()
    # A file that cannot be read may be what suspends a discovered cluster, or gives it its labels.
    in_doubt = contested | (unreadable_names - files.clusters.keys())
    found = {
        name: one for name, claims in sorted(listed.claims.items()) for one in claims.values() if name not in in_doubt
    }
    clusters = {name: file for name, file in files.clusters.items() if name not in in_doubt}
    clusters |= {name: _joined(one, files.clusters.get(name), cache) for name, one in found.items()}
    return replace(
        files,
        clusters=clusters,
        places={**{(name,): (_FILE, None) for name in found}, **files.places},
        problems=(*files.problems, *listed.problems),
        unreadable_clusters=(*files.unreadable_clusters, *listed.unreadable),
        discovered=found,
        unread_hubs=tuple(dict.fromkeys(listed.unread_hubs)),
    )


@dataclass
class _Lists:
    """What all hubs list."""

    claims: dict[str, dict[str, Discovered]] = field(default_factory=dict)  # by name, then by origin
    unread_hubs: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # all that may hide a cluster
    problems: list[Problem] = field(default_factory=list)

    def add(self, source: ClusterSource, files: Snapshot, discover: Discover) -> None:
        try:
            if source.cluster not in files.clusters:
                raise FetchFailed(
                    f'clustersFrom names "{source.cluster}", which has no sound file in clusters/; add it'
                )
            for one in discover(source, files):
                self.claims.setdefault(one.name, {}).setdefault(one.origin, one)  # two entries may list one object
        except FetchFailed as error:
            self.problems.append(Problem(_FILE, None, str(error)))
            self.unread_hubs.append(source.cluster)
            self.unreadable.append(str(source))

    def contested(self) -> set[str]:
        """Reports the names that several objects claim, and returns them."""
        names = {name for name, claims in self.claims.items() if len(claims) > 1}
        for name in sorted(names):
            cause = f'the cluster name "{name}" is claimed by {listing(sorted(self.claims[name]))}'
            self.problems.append(Problem(_FILE, None, f"{cause}; rename one, or narrow clustersFrom"))
            self.unreadable.append(f'the objects named "{name}"')
        return names


def _joined(found: Discovered, file: Cluster | None, cache: TwoRoundCache) -> Cluster:
    """The cluster as the hub describes it, with what its file adds. Where both speak, the file wins.

    It stays the same object for as long as both say the same, which tells the resolver so.
    """

    def join() -> tuple[Cluster, object]:
        own = file or Cluster.model_construct(name=found.name)
        both = {
            "labels": found.description.labels | own.labels,
            "vars": as_variables(found.description.vars) | own.vars,
            "deleting": own.deleting or found.phase is Phase.DELETING,
        }
        return own.model_copy(update=both), file  # the file is held, so that its id is not reused

    return cache.get(("joined", found.name, found.description, found.phase, id(file)), join)[0]
