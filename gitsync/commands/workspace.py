"""The fleet that a reading command looks at: a folder with its uncommitted edits, or a repository."""

from pathlib import Path

from gitsync.fleet.loader import NoFleet
from gitsync.fleet.snapshot import Snapshot
from gitsync.helm.program import Helm
from gitsync.observe.renderer import Renderer
from gitsync.settings import Settings
from gitsync.sources.sources import Sources
from gitsync.sources.worktree import Worktree


class Workspace:
    def __init__(self, settings: Settings, folder: str | None, kube_version: str | None = None) -> None:
        self.helm = Helm(settings.helm)
        self.sources = Sources(settings, self.helm)
        self.renderer = Renderer(self.helm, self.sources.cache, kube_version)
        self._worktree = Worktree(Path(folder or ".") / settings.path) if folder or not settings.repo else None

    def head(self) -> Snapshot:
        snapshot = self.sources.load_when_fetched(self._worktree.now() if self._worktree else None)
        self.sources.prune(snapshot)
        return snapshot

    def base(self, revision: str, head: Snapshot) -> Snapshot:
        tree = self._worktree.at(revision) if self._worktree else self.sources.tree(revision)
        try:
            return self.sources.load_when_fetched(tree)
        except NoFleet:
            return before_the_first_commit(head, tree.commit)


def before_the_first_commit(head: Snapshot, commit: str = "") -> Snapshot:
    return Snapshot(commit, head.fleet, clusters={}, profiles={}, releases={}, members={}, places={})
