"""The fleet that a reading command looks at: a folder with its uncommitted edits, or a repository."""

from collections.abc import Iterable
from pathlib import Path

from gitsync.base.errors import UsageError
from gitsync.fleet.loader import NoFleet
from gitsync.model.snapshot import Snapshot
from gitsync.release.helm import Helm
from gitsync.release.render import Renderer
from gitsync.settings import Settings
from gitsync.sources.sources import Sources
from gitsync.sources.worktree import Worktree


class Workspace:
    def __init__(
        self, settings: Settings, folder: str | None, kube_version: str | None = None, includes: Iterable[str] = ()
    ) -> None:
        """Each of `includes` is URL=DIR: a folder to read in place of that include."""
        self.helm = Helm(settings.helm)
        self.sources = Sources(settings, self.helm.run)
        self.renderer = Renderer(self.helm, self.sources.cache, settings.tenant_keys, kube_version)
        self._includes = dict(map(_include, includes))
        self._worktree = Worktree(Path(folder or ".") / settings.path) if folder or not settings.repo else None

    def head(self) -> Snapshot:
        review = {url: worktree.now() for url, worktree in self._includes.items()}
        snapshot = self.sources.load_when_fetched(self._worktree.now() if self._worktree else None, review=review)
        self.sources.prune(snapshot)
        return snapshot

    def base(self, revision: str, head: Snapshot) -> Snapshot:
        tree = self._worktree.at(revision) if self._worktree else self.sources.tree(revision)
        try:
            return self.sources.load_when_fetched(tree, review=dict.fromkeys(self._includes))
        except NoFleet:
            return before_the_first_commit(head, tree.commit)


def _include(flag: str) -> tuple[str, Worktree]:
    url, _, folder = flag.partition("=")
    if not (url and folder and Path(folder).expanduser().is_dir()):
        raise UsageError("write --include as URL=DIR, with the include's URL and the root folder of its checkout")
    return url, Worktree(Path(folder).expanduser())


def before_the_first_commit(head: Snapshot, commit: str = "") -> Snapshot:
    return Snapshot(commit, head.fleet, clusters={}, profiles={}, releases={}, members={}, places={})
