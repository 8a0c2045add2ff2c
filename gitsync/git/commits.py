"""Questions about a repository's history. Safe across threads."""

import contextlib
import posixpath
import re

from gitsync.base.errors import GitsyncError
from gitsync.git.tree import ObjectStore


class Commits:
    """Commits may come from a cluster's labels, so anything that is not a hash is taken as unknown."""

    def __init__(self, store: ObjectStore, folder: str) -> None:
        self._store = store
        self._folder = folder

    def is_ancestor(self, older: str, newer: str) -> bool:
        """True only if this repository proves it."""
        with contextlib.suppress(GitsyncError):
            return _are_hashes(older, newer) and self._store.contains(newer, older)
        return False

    def touched(self, path: str, since: str, until: str) -> bool:
        """Whether a commit after `since` has changed the fleet's file, even if a later one changed it back."""
        with contextlib.suppress(GitsyncError):
            file = f":(top,literal){posixpath.join(self._folder, path)}"
            command = ("rev-list", "-1", "--full-history", f"{since}..{until}", "--", file)
            return _are_hashes(since, until) and bool(self._store.git(*command))
        return False


def _are_hashes(*commits: str) -> bool:
    return all(re.fullmatch("[0-9a-f]{40,64}", commit) for commit in commits)
