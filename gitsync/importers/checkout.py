"""The old tool's repository as it is on this machine: its files, also at another ref, and the URLs that it has."""

import os
import posixpath
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from gitsync.base import process
from gitsync.base.lazy import lazy
from gitsync.importers.drafts import files_below

Artifact: TypeAlias = Mapping[str, Path]  # files, by their path from a repository's root

_TIMEOUT = 120.0
_USUAL_REFS = ("HEAD", "main", "master")  # a working copy stands for these, if Git cannot tell


class Checkout:
    """The folder that is being imported. It need not be a clone."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._trees: dict[str, Path] = {}  # by commit
        self._files: dict[Path, Artifact] = {}
        self._roots: dict[str, Path | None] = {}  # by ref

    def has_the_url(self, url: str) -> bool:
        return identity_of(url) in self._urls

    def at(self, ref: str) -> Path | None:
        """A folder with the files at this ref: the working copy, if that is there. None if the ref is not known."""
        if ref not in self._roots:
            commit = self._commit(ref) or self._commit(f"origin/{ref.removeprefix('refs/heads/')}")
            if commit and commit != self._commit("HEAD"):
                self._roots[ref] = self._trees.get(commit) or self._written_out(commit)
            else:
                self._roots[ref] = self.root if commit or ref.removeprefix("refs/heads/") in _USUAL_REFS else None
        return self._roots[ref]

    def files(self, root: Path) -> Artifact:
        if root not in self._files:
            inside_it = (path for path in files_below(root) if path.resolve().is_relative_to(root))
            self._files[root] = {str(path.relative_to(root)): path for path in inside_it}
        return self._files[root]

    def name_of(self, path: Path) -> str:
        """A file's path from the repository's root, at whichever ref it was read."""
        return next(str(path.relative_to(r)) for r in (*self._trees.values(), self.root) if path.is_relative_to(r))

    @property
    def is_at_a_tag(self) -> bool:
        return bool(self._git("tag", "--points-at=HEAD"))

    @lazy
    def _urls(self) -> set[str]:
        rows = self._git("config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        return {identity_of(row.partition(" ")[2]) for row in rows}

    def _commit(self, ref: str) -> str:
        return self._git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def _written_out(self, commit: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=process.scratch())).resolve()
        env = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_LFS_SKIP_SMUDGE": "1"}
        self._git("read-tree", commit, **env)
        self._git("checkout-index", "--all", f"--prefix={folder}/files/", **env)
        self._trees[commit] = folder / "files"
        return self._trees[commit]

    def _git(self, *arguments: str, **env: str) -> str:
        """What git prints. Empty if it fails."""
        if not (self.root / ".git").exists():
            return ""
        command = [process.find("git", "install Git"), "-C", str(self.root), *arguments]
        return process.run(command, timeout=_TIMEOUT, env=os.environ | env).stdout.decode(errors="replace").strip()


def identity_of(url: str) -> str:
    """What the ways to write one repository's URL have in common."""
    bare = re.sub(r"^([a-z+]+://)?([^@/]*@)?", "", url.lower()).rstrip("/").removesuffix(".git")
    return re.sub(r"^([^/:]+)(:\d+/|:)", r"\1/", bare)


def below(artifact: Artifact, folder: str) -> Artifact:
    prefix = posixpath.join(inside(folder), "")
    if not prefix:
        return artifact
    return {name.removeprefix(prefix): path for name, path in artifact.items() if name.startswith(prefix)}


def inside(path: str) -> str:
    """A path from an artifact's root, which is the empty one."""
    return posixpath.normpath(f"/{path}").lstrip("/")
