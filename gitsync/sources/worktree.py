"""A folder as Git would commit it, uncommitted edits included. Nothing is written to its repository."""

import os
import shutil
import tempfile
from pathlib import Path

from gitsync.base import process
from gitsync.base.errors import GitsyncError, UsageError
from gitsync.base.text import one_line
from gitsync.mirror import ObjectStore, Tree, local_git_dir


class Worktree:
    """Git builds the tree in a scratch index, so ignore rules and line endings give the digests a push would."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise GitsyncError(f"{folder} is not a folder; name the one that holds fleet.yaml")
        self._folder = folder.resolve()
        self._environment: dict[str, str] = {}
        self._no_history: str | None = None  # why the folder is read as plain files, if it is
        scratch = Path(tempfile.mkdtemp(dir=process.scratch()))
        try:
            where = ("--absolute-git-dir", "--git-path", "objects", "--git-path", "index", "--show-prefix")
            git_dir, objects, index, prefix = self._git("rev-parse", *where).split("\n")[:4]
            if process.run(["git", "-C", str(folder), "check-ignore", "-q", "."], timeout=60).returncode == 0:
                raise GitsyncError("the repository around it ignores this folder")
        except GitsyncError as error:
            self._no_history = str(error)
            git_dir, prefix = str(scratch), ""
            self._git("init", "--quiet", "--bare", git_dir)
            self._environment = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(self._folder)}
            self._store = ObjectStore(scratch)
        else:
            if (self._folder / index).exists():
                shutil.copy2(self._folder / index, scratch / "index")
            self._environment = {
                "GIT_INDEX_FILE": str(scratch / "index"),
                "GIT_OBJECT_DIRECTORY": str(scratch),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self._folder / objects),
            }
            self._store = ObjectStore(Path(git_dir), self._environment)
        self._prefix = prefix.rstrip("/")

    def now(self) -> Tree:
        self._git("-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "add", "--all", ".")
        tree = self._git("write-tree").strip()
        return self._store.tree(tree, self._prefix, commit=self._store.commit("HEAD") or "uncommitted")

    def at(self, revision: str) -> Tree:
        if self._no_history:
            raise GitsyncError(f'"{revision}" cannot be looked up: {self._no_history}')
        commit = self._store.commit(revision)
        if commit is None:
            raise GitsyncError(f'"{revision}" is not a commit in {self._folder}; fetch it, or check its name')
        return self._store.tree(commit, self._prefix)

    def _git(self, *arguments: str) -> str:
        command = ["git", "-C", str(self._folder), *arguments]
        done = process.run(command, timeout=300, env=os.environ | self._environment)
        if done.returncode:
            raise GitsyncError(f"git cannot read {self._folder}: {one_line(done.stderr.decode(errors='replace'))}")
        return os.fsdecode(done.stdout)


def checked_out_branch(url: str) -> str | None:
    """None unless the repository is a checkout on this machine."""
    git_dir = local_git_dir(url)
    if git_dir is None or git_dir.name != ".git":
        return None
    done = process.run(["git", f"--git-dir={git_dir}", "symbolic-ref", "--quiet", "HEAD"], timeout=60)
    if done.returncode:
        raise GitsyncError(f"{url} has no branch checked out; name the one to follow with --ref")
    return os.fsdecode(done.stdout).strip()


def repository_here() -> dict[str, str]:
    """The settings that name the fleet in the current folder's repository."""
    done = process.run(["git", "rev-parse", "--show-toplevel", "--show-prefix"], timeout=60)
    if b"safe.directory" in done.stderr:
        raise GitsyncError(f"git cannot read this folder: {one_line(done.stderr.decode(errors='replace'))}")
    if not (fleet_file := next(Path().glob("fleet.y*ml"), None)):
        raise UsageError("this folder is no fleet repository; pass --repo URL, or --config FILE")
    if done.returncode or process.run(["git", "cat-file", "-e", f"HEAD:./{fleet_file}"], timeout=60).returncode:
        steps = "git init -b main && " * bool(done.returncode) + 'git add . && git commit -m "Start the fleet"'
        raise GitsyncError(f"this command reads the last commit, and {fleet_file} is in none; commit it: {steps}")
    return dict(zip(("repo", "path"), os.fsdecode(done.stdout).split("\n"), strict=False))
