"""Where in Git the files of one release are, at one commit."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.base.lazy import lazy
from gitsync.fleet import manifest_text, resolver
from gitsync.mirror import Damaged, ObjectStore
from gitsync.model.release_input import ReleaseInput, Unit
from gitsync.model.schema import Cluster, RepoFile
from gitsync.model.snapshot import Branch, Key, Snapshot, Wanted, prefix_of

Place: TypeAlias = tuple[Branch, str]  # of a file or a folder

_LABEL = re.compile(r"cluster\.labels\.([-\w./]+)")


@dataclass(frozen=True)
class Claim:
    """One profile's entry for a release on one cluster, at one commit."""

    snapshot: Snapshot
    key: Key
    profile: str

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.clusters[self.key.cluster]

    @lazy
    def file(self) -> Place:
        """The profile's."""
        name = self.snapshot.places[self.profile, *self.key.release][0]
        branch = next((one for one in self.snapshot.trees if one and name.startswith(prefix_of(one))), None)
        return branch, name.removeprefix(prefix_of(branch))

    @lazy
    def variant(self) -> resolver.Variant:
        release = self.snapshot.profiles[self.profile].entry(self.key.release)
        assert release
        numbers = resolver.matching(release, self.cluster)
        return resolver.variant(release, numbers, self.snapshot.fleet.defaults, suspended=False)

    @lazy
    def input(self) -> ReleaseInput | None:
        claims: list[Wanted] = self.snapshot.claims(self.key)
        return next((claim.input for claim in claims if claim.profile == self.profile), None)

    @lazy
    def paths(self) -> dict[Place, RepoFile]:
        """Where each line of valuesFiles, manifests and patches leads on this cluster."""
        patches = (RepoFile.model_construct(path=patch.path) for patch in self.variant.patches if patch.path)
        lines = (*self.variant.values_files, *self.variant.manifests, *patches)
        located = ((resolver.for_cluster(line, self.cluster), line) for line in lines)
        return {(one.branch or self.file[0], one.path): line for one, line in located}

    @property
    def chart_folder(self) -> Place | None:
        chart = self.variant.chart and resolver.for_cluster(self.variant.chart, self.cluster)
        if not chart or (chart.path is None and not chart.git):
            return None
        return chart.branch or self.file[0], chart.path or ""

    def units(self, branch: Branch, path: str) -> tuple[Unit, ...]:
        sources = self.input.additions.manifests if self.input else ()
        return next((one.units for one in sources if (one.prefix, one.path) == (prefix_of(branch), path)), ())

    def finds(self, branch: Branch, path: str) -> bool:
        return branch in self.snapshot.trees and bool(self.snapshot.trees[branch].find(path))

    @property
    def labels_in_use(self) -> frozenset[str]:
        """The labels of the cluster that its entry, its values files or its manifests have as variables."""
        trees = self.snapshot.trees
        texts = [repr(self.variant), repr(self.input.additions.variables if self.input else "")]
        for branch, path in (place for place in self.paths if self.finds(*place) and not self.units(*place)):
            texts.append(text_of(trees[branch].store, trees[branch].blob(path) or ""))
        return frozenset(label for text in texts for label in _LABEL.findall(text))


def text_of(store: ObjectStore, blob: str, most: int = manifest_text.MAX_BYTES) -> str:
    """Empty for what is too large, or is no text."""
    try:
        return manifest_text.decoded(store.read(blob, "", most))
    except Damaged:
        raise
    except GitsyncError:
        return ""
