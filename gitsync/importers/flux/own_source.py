"""Which of a cluster's sources are the repository that is being imported, and the files that each of those has."""

from pathlib import Path, PurePosixPath

from gitsync.importers.checkout import Artifact, Checkout, below, identity_of
from gitsync.importers.flux import artifacts
from gitsync.model.manifests import Json


class OwnSource:
    """Its methods take a source's spec. The Flux Operator's sync source is in no file, and has an empty one."""

    def __init__(self, checkout: Checkout, path: str) -> None:
        self.urls: set[str] = set()  # besides the clone's remotes
        self._checkout = checkout
        self._path = path  # the cluster's
        self._artifacts: dict[object, Artifact] = {}

    def has_the_url(self, source: Json) -> bool:
        url = str(source.get("url"))
        return self._checkout.has_the_url(url) or identity_of(url) in map(identity_of, self.urls)

    def root_for(self, source: Json) -> Path | None:
        """The folder with the files that it follows. None if this clone cannot tell."""
        if not (ref := followed_by(source)):
            return self._checkout.root if self._checkout.is_at_a_tag else None
        return self._checkout.at(ref)

    def files(self, source: Json, path: str) -> Artifact:
        """The repository as that source has it, if `path` is there. An OCI artifact may be made of one folder."""
        root = self.root_for(source) or self._checkout.root
        which = root, source.get("ignore"), str(source.get("sparseCheckout"))
        if which not in self._artifacts:
            self._artifacts[which] = artifacts.of_repository(self._checkout.files(root), source)
        folders = ("", *map(str, list(PurePosixPath(self._path).parents)[-2::-1]))
        return next((files for one in folders if below(files := below(self._artifacts[which], one), path)), {})


def followed_by(source: Json) -> str | None:
    """The ref of a GitRepository. None for a range of tags."""
    ref = source.get("ref") or {}
    exact = ref.get("commit") or ref.get("name")
    if ref.get("semver") and not exact:
        return None
    return str(exact or ref.get("tag") or ref.get("branch") or ("master" if source else "HEAD"))
