"""What the repository that is being imported can tell of an Application's sources. An export alone tells nothing."""

import posixpath
from dataclasses import dataclass, field

from gitsync.importers import building
from gitsync.importers.building import Builder
from gitsync.importers.checkout import Artifact, below, identity_of, inside
from gitsync.importers.drafts import Conversion, Place
from gitsync.model.manifests import Json
from gitsync.model.values import merge, parse_values


@dataclass
class Repository:
    builder: Builder | None
    conversion: Conversion
    _taken_for_it: set[str] = field(default_factory=set)

    def files(self, url: str, revision: str | None, path: str, place: Place) -> Artifact | None:
        """This repository's files, if the URL is one of its remotes, or if it has the folder `path`. Otherwise None."""
        if not (self.builder and (root := self.builder.checkout.at(str(revision or "HEAD")))):
            return None
        files = self.builder.checkout.files(root)
        if not (self.builder.checkout.has_the_url(url) or identity_of(url) in self._taken_for_it):
            if not (inside(path) and below(files, path)):
                return None
            self._taken_for_it.add(identity_of(url))
            self.conversion.warn(
                place, f"its repoURL is no remote of this folder, and is taken for it, as {path} is here"
            )
        return files

    def files_of(self, source: Json, place: Place) -> Artifact | None:
        if source.get("chart"):
            return None
        return self.files(source["repoURL"], source.get("targetRevision"), source.get("path") or "", place)


def with_overrides(source: Json, application: str, files: Artifact) -> Json:
    """The source with its .argocd-source files merged in. Argo CD Image Updater writes those."""
    names = (".argocd-source.yaml", f".argocd-source-{application}.yaml")
    paths = (inside(posixpath.join(source.get("path") or "", name)) for name in names)
    fixed: Json = {name: source[name] for name in ("repoURL", "targetRevision", "path", "chart") if name in source}
    return merge([source, *(parse_values(files[path].read_bytes()) for path in paths if path in files), fixed])


def kind_at(folder: str, files: Artifact) -> str:
    """Whether Argo CD takes a folder for Helm, Kustomize or Directory."""
    if posixpath.join(inside(folder), "Chart.yaml") in files:
        return "Helm"
    return "Kustomize" if building.kustomization_in(files, inside(folder)) else "Directory"
