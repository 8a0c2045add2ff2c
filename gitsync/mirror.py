"""One bare mirror for each repository URL: fetch it, heal it, and read trees at its refs."""

import contextlib
import fcntl
import glob
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import unquote, urlsplit

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing, one_line, without_credentials
from gitsync.git.tree import ObjectStore, Tree

Refs: TypeAlias = dict[str, str]

_HEAD = "refs/gitsync/head"
_TREES_KEPT = 1024
_BRANCHES_AND_TAGS = ("refs/heads/*", "refs/tags/*")
_PASSWORD_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$GITSYNC_GIT_USER" "$GITSYNC_GIT_PASSWORD"; }; f'


class Mirror:
    """`tree` belongs to one thread. Threads and processes may fetch into the same folder."""

    def __init__(self, url: str, folder: Path, timeout: float, on_damage: Callable[[], None]) -> None:
        self.name = without_credentials(url)
        self._url = url
        self._timeout = timeout
        self._home = folder / hashlib.sha256(self.name.encode()).hexdigest()[:24]
        self._git_dir = self._home / "repo.git"
        self._on_damage = on_damage
        self._damaged = False
        self._healed_at = 0.0
        self._in_use: IO[str] | None = None
        self._trees: dict[tuple[str | None, str], tuple[str, Tree]] = {}
        self.store = ObjectStore(self._git_dir, on_damage=self._note_damage, heal=self.fetch)

    def fetch(self) -> Refs:
        remote = _refs(self._git(None, "ls-remote", "origin", "HEAD", *_BRANCHES_AND_TAGS))
        with self._locked():
            if not self._damaged and self._git_dir.exists():
                try:
                    if self._local_refs(self._git_dir) == remote:
                        return remote
                    return self._fetch_into(self._git_dir, remote)
                except process.TimedOut:
                    raise
                except GitsyncError:
                    pass  # the remote answers, so suspect our copy: a stale lock, a lost object
            return self._clone(remote)

    def tree(self, refs: Refs, ref: str | None, folder: str = "") -> Tree:
        target = self._resolve(refs, ref)
        known = self._trees.get((ref, folder))
        if known is None or known[0] != target:
            commit = self.store.commit(target)
            if commit is None and target not in refs.values():
                raise GitsyncError(f"no branch or tag of {self.name} holds the commit {ref}; push it")
            known = target, self.store.tree(commit or target, folder)
            if len(self._trees) >= _TREES_KEPT:
                del self._trees[next(iter(self._trees))]
            self._trees[ref, folder] = known
        return known[1]

    def close(self) -> None:
        self.store.close()
        if self._in_use:
            self._in_use.close()

    def _resolve(self, refs: Refs, ref: str | None) -> str:
        branches = listing(name.removeprefix("refs/heads/") for name in refs if name.startswith("refs/heads/"))
        if ref in (None, "HEAD"):
            if _HEAD in refs:
                return refs[_HEAD]
            cure = f"set ref to one of: {branches}" if branches else "push a first commit"
            raise GitsyncError(f"{self.name} has no default branch; {cure}")
        found = {refs[name] for name in (ref, f"refs/heads/{ref}", f"refs/tags/{ref}") if name in refs}
        if len(found) > 1:
            raise GitsyncError(f'"{ref}" is both a branch and a tag; write refs/heads/{ref} or refs/tags/{ref}')
        if found:
            return found.pop()
        if ref and re.fullmatch("[0-9a-f]{7,64}", ref):
            return ref
        raise GitsyncError(f'{self.name} has no branch or tag "{ref}"; its branches are: {branches or "none"}')

    def _clone(self, remote: Refs) -> Refs:
        """Fetches into a new folder, and replaces the old copy only once that has succeeded."""
        fresh = self._home / "fresh.git"
        shutil.rmtree(fresh, ignore_errors=True)
        hashes = "sha256" if any(len(commit) == 64 for commit in remote.values()) else "sha1"
        self._git(None, "init", "--quiet", "--bare", "--template=", f"--object-format={hashes}", str(fresh))
        refs = self._fetch_into(fresh, remote)
        shutil.rmtree(self._git_dir, ignore_errors=True)
        fresh.rename(self._git_dir)
        self.store.close()
        self._damaged = False
        return refs

    def _fetch_into(self, git_dir: Path, remote: Refs) -> Refs:
        specs = [f"+{pattern}:{pattern}" for pattern in _BRANCHES_AND_TAGS]
        if _HEAD in remote:
            specs.append(f"+HEAD:{_HEAD}")
        else:
            self._git(git_dir, "update-ref", "-d", _HEAD)
        if remote:
            # Without --update-shallow, git skips every ref of a shallow clone, and still succeeds.
            flags = ("--quiet", "--prune", "--update-shallow", "--no-write-fetch-head")
            self._git(git_dir, "fetch", *flags, "origin", *specs)
        return self._local_refs(git_dir) if remote else {}

    def _local_refs(self, git_dir: Path) -> Refs:
        return _refs(self._git(git_dir, "for-each-ref", "--format=%(objectname) %(refname)"))

    def _git(self, git_dir: Path | None, *arguments: str) -> str:
        # Without a GIT_DIR, ls-remote would obey the config of whatever repository we were started in.
        environment = _environment(self._url) | {"GIT_DIR": str(git_dir or os.devnull)}
        if arguments[0] == "init":
            del environment["GIT_DIR"]
        try:
            done = process.run(["git", *arguments], timeout=self._timeout, env=environment)
        except process.TimedOut as error:
            raise process.TimedOut(f"cannot fetch {self.name}: {error}; check the server and network") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            if "safe.directory" in said:  # Git's own cure follows the first paragraph
                raise GitsyncError(f"cannot fetch {self.name}: {one_line(said.partition('fatal: Could not read')[0])}")
            detail = one_line(said.split("\n\n")[0]).rstrip(".")
            raise GitsyncError(f"cannot fetch {self.name}: {detail}; check the URL and git's credentials")
        return done.stdout.decode(errors="surrogateescape")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._home.mkdir(parents=True, exist_ok=True)
        with (self._home / "fetching").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            previous, self._in_use = self._in_use, (self._home / "in-use").open("w")
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
            if previous:
                previous.close()
            yield

    def _note_damage(self) -> None:
        """Has the next fetch clone afresh. It asks for that fetch at most once a minute, in case cloning is no cure."""
        self._damaged = True
        if time.time() - self._healed_at > 60:
            self._healed_at = time.time()
            self._on_damage()


def remove_unused(folder: Path, idle_for: float) -> None:
    """Removes the mirrors that no process has open, and that none has fetched for so long."""
    # Unlike Path.glob, this passes over a folder that vanishes meanwhile.
    for marker in (folder / name for name in glob.glob("*/in-use", root_dir=folder)):
        with contextlib.suppress(OSError), marker.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - marker.stat().st_mtime >= idle_for:
                shutil.rmtree(marker.parent)


def local_git_dir(url: str) -> Path | None:
    """Where the refs are, if the repository is on this machine."""
    path = Path(unquote(url.removeprefix("file://")) if url.startswith("file://") else url)
    if path.is_absolute():
        return next((folder for folder in (path / ".git", path) if os.path.isdir(folder / "refs")), None)
    return None


def _refs(rows: str) -> Refs:
    pairs = (row.split(None, 1) for row in rows.split("\n") if row)
    return {
        _HEAD if name == "HEAD" else name: commit
        for commit, name in pairs
        if name in ("HEAD", _HEAD) or (name.startswith(("refs/heads/", "refs/tags/")) and name[-3:] != "^{}")
    }


def _environment(url: str) -> dict[str, str]:
    """The environment for git, with the URL in it: there it cannot become an option, and is never written to disk."""
    environment = os.environ | {
        "GIT_TERMINAL_PROMPT": "0",
        "GCM_INTERACTIVE": "never",
        "SSH_ASKPASS_REQUIRE": "never",
        "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    }
    config = [("gc.autoDetach", "false"), ("maintenance.autoDetach", "false")]
    if re.match("https?://[^/]*@", url):  # git would hand the password to its helper as an argument
        parts = urlsplit(url)
        environment["GITSYNC_GIT_USER"] = unquote(parts.username or "")
        environment["GITSYNC_GIT_PASSWORD"] = unquote(parts.password or "")
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        if parts.password:
            config.append(("credential.helper", ""))
        config.append(("credential.helper", _PASSWORD_HELPER))
    config.append(("remote.origin.url", url))
    first = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(config, first):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return environment | {"GIT_CONFIG_COUNT": str(first + len(config))}
