"""One bare mirror for each Git URL: fetching it, healing it, and reading the files of its commits.

Files are read from Git's objects, never with `git archive`, which rewrites and omits some.
"""

import contextlib
import fcntl
import glob
import hashlib
import os
import posixpath
import re
import resource
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from subprocess import PIPE, CompletedProcess
from typing import IO, Any, ClassVar, NamedTuple, Protocol, TypeAlias
from urllib.parse import unquote, urlsplit

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing, one_line, without_credentials

FOLDER, SYMLINK, SUBMODULE = "040000", "120000", "160000"
MAX_FILE_BYTES = 5 * 2**20  # helm's own limit for a file of a chart
MAX_FOLDER_FILES = 100_000
_MAX_SYMLINKS = 40
_MAX_LISTING_BYTES = 2**28
_LISTINGS_KEPT = 16
_READERS_KEPT = 16  # each is a process and three descriptors, and there may be hundreds of repositories
_DESCRIPTORS_FOR_EACH_FETCH = 64  # of the process's limit; a fetch itself takes about eight
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
Refs: TypeAlias = dict[str, str]

_HEAD = "refs/gitsync/head"
_TREES_KEPT = 1024
_SYMBOLIC = re.compile(r"^ref: (\S+)\t(.*)$", re.MULTILINE)
_BRANCHES_AND_TAGS = ("refs/heads/*", "refs/tags/*")
_PASSWORD_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$GITSYNC_GIT_USER" "$GITSYNC_GIT_PASSWORD"; }; f'


class Damaged(GitsyncError):
    pass


class Entry(NamedTuple):
    mode: str
    id: str


class ObjectStore:
    """One repository's objects, through GitPython's command wrapper. Safe across threads, which `git.Repo` is not."""

    _with_a_reader: ClassVar[deque["ObjectStore"]] = deque()  # oldest first

    def __init__(
        self,
        git_dir: Path,
        environment: Mapping[str, str] | None = None,
        on_damage: Callable[[], None] = lambda: None,
        heal: Callable[[], object] = lambda: None,
    ) -> None:
        from git import Git  # imported late: the import itself fails where git is missing

        self._git: Any = Git()
        self._git.update_environment(GIT_DIR=str(git_dir), GIT_NO_REPLACE_OBJECTS="1", **(environment or {}))
        self._lock = threading.Lock()
        self._reader: Any = None
        self._on_damage = on_damage
        self._heal = heal
        self.listing = lru_cache(_LISTINGS_KEPT)(self._read_listing)  # the entries of a folder, by its id

    def git(self, *arguments: str) -> str:
        status, output, errors = self._git.execute(
            ["git", *arguments], with_extended_output=True, with_exceptions=False
        )
        if status:
            raise GitsyncError(f"git {arguments[0]} failed: {one_line(errors)}")
        return str(output)

    def commit(self, revision: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        except GitsyncError:
            return None

    def contains(self, commit: str, ancestor: str) -> bool:
        found = self.commit(ancestor)
        return found is not None and not self.git("rev-list", "-1", found, f"^{commit}")

    def touched(self, path: str, since: str, until: str) -> bool:
        return bool(self.git("rev-list", "-1", "--full-history", f"{since}..{until}", "--", f":(top,literal){path}"))

    def first_parents(self, head: str, until: str | None, most: int) -> list[tuple[int, str]]:
        """The time and the first parent of each commit, newest first. One with no parent is left out."""
        flags = ("--first-parent", "--timestamp", "--parents", f"--max-count={most}")
        rows = map(str.split, self.git("rev-list", *flags, head, *([f"^{until}"] if until else []), "--").splitlines())
        return [(int(row[0]), row[2]) for row in rows if len(row) > 2]

    def tree(self, revision: str, folder: str = "", *, commit: str | None = None) -> "Tree":
        """`revision` is the full id of a commit or a tree. Only the folders that are asked for are ever read."""
        entries = _LazyEntries(self, Entry(FOLDER, revision))
        self.listing(revision)  # so that damage shows now
        root = entries.get(folder) if folder else Entry(FOLDER, revision)
        return Tree(self, _LazyEntries(self, root or Entry("", "")), commit or revision, folder, revision)

    def _read_listing(self, tree: str) -> dict[str, Entry]:
        with self._lock:
            size, content = self._cat_file(f"{tree}^{{tree}}", _MAX_LISTING_BYTES)
        if len(content) != size:
            raise self._damaged(f"cannot read the folder {tree[:12]}")
        # Each entry is a mode, a name, and an id as long as the folder's own.
        found = re.findall(rb"(\d+) ([^\0]*)\0(.{%d})" % (len(tree) // 2), content, re.DOTALL)
        listing = {name.decode(errors="surrogateescape"): Entry(_mode(mode), id.hex()) for mode, name, id in found}
        # Git refuses to write such names, but a crafted tree can hold them.
        return {name: entry for name, entry in listing.items() if name not in ("", ".", "..") and "/" not in name}

    def read(self, blob: str, name: str, most: int = MAX_FILE_BYTES) -> bytes:
        with self._lock:
            size, content = self._cat_file(blob, most)
        if size > most:
            raise GitsyncError(f"{name} is larger than {most >> 20} MiB; split or remove it")
        if len(content) != size:
            raise self._damaged(f"cannot read {name}")
        if content.startswith(_LFS_POINTER):
            raise GitsyncError(f"{name} is a Git LFS pointer; commit the file itself")
        return content

    def read_or_heal(self, blob: str, name: str, most: int = MAX_FILE_BYTES) -> bytes:
        """Reads a blob. If the local copy is damaged, it waits for a fetch and reads again."""
        try:
            return self.read(blob, name, most)
        except Damaged:
            self._heal()
            return self.read(blob, name, most)

    def close(self) -> None:
        """Ends the long-running `git cat-file`. The next read starts another."""
        with self._lock:
            self._reader = None  # GitPython ends the process

    def _cat_file(self, blob: str, most: int) -> tuple[int, bytes]:
        """Not GitPython's own reader, which refuses SHA-256 ids."""
        try:
            reader = self._reader or self._start_a_reader()
            reader.stdin.write(f"{blob}\n".encode())
            reader.stdin.flush()
            size = int(reader.stdout.readline().split()[2])
            if size <= most:
                return size, reader.stdout.read(size + 1)[:-1]
        except (IndexError, ValueError, OSError):
            size = 1
        self._reader = None
        return size, b""

    def _start_a_reader(self) -> Any:
        self._reader = reader = self._git.cat_file("--batch", istream=PIPE, as_process=True)
        self._with_a_reader.append(self)
        if len(self._with_a_reader) > _READERS_KEPT:
            self._with_a_reader.popleft()._reader = None  # needs no lock: a read that is under way keeps its reader
        return reader

    def _damaged(self, detail: str) -> GitsyncError:
        self.close()
        self._on_damage()
        return Damaged(f"the local copy of the repository is damaged ({detail})")


def _mode(written: bytes) -> str:
    return written.decode().zfill(len(FOLDER))


class Entries(Protocol):
    """What is at each path, with no symlink followed."""

    def get(self, path: str) -> Entry | None: ...

    def children(self, folder: str) -> list[str]: ...


class _LazyEntries:
    """Remembers only the paths that were asked for, so a large repository costs little. Safe across threads."""

    def __init__(self, store: ObjectStore, root: Entry) -> None:
        self._store = store
        self._root = root
        self._known: dict[str, Entry | None] = {}  # any thread adds to these two
        self._children: dict[str, list[str]] = {}

    def get(self, path: str) -> Entry | None:
        if path not in self._known:
            parent, _, name = path.rpartition("/")
            self._known[path] = None if path.startswith("/") else self._listing(parent).get(name)
        return self._known[path]

    def children(self, folder: str) -> list[str]:
        if folder not in self._children:
            listing = self._listing(folder)
            self._known.update((posixpath.join(folder, name), entry) for name, entry in listing.items())
            self._children[folder] = list(listing)
        return self._children[folder]

    def _listing(self, folder: str) -> Mapping[str, Entry]:
        entry = self.get(folder) if folder else self._root
        return self._store.listing(entry.id) if entry and entry.mode == FOLDER else {}


class Tree:
    """Immutable. Paths are relative to the root; symlinks are followed for as long as they stay below it."""

    def __init__(
        self,
        store: ObjectStore,
        entries: Entries,
        commit: str,
        folder: str = "",
        revision: str = "",
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.store = store
        self.commit = commit
        self.folder = folder  # the root's path in the repository
        self.revision = revision  # the commit; or for a folder with uncommitted edits, the tree that has them
        self._entries = entries
        self._note = note

    def at(self, commit: str) -> "Tree":
        """The same folder at another commit."""
        return self if commit == self.commit else self.store.tree(commit, self.folder)

    def noting(self, note: Callable[[str], None]) -> "Tree":
        """The same tree, but it calls `note` with each path that is looked up, and with its real path."""
        return Tree(self.store, self._entries, self.commit, self.folder, self.revision, note)

    def find(self, path: str) -> tuple[str, Entry] | None:
        """The real path and its entry, or None if nothing is there."""
        self._note(path)
        entry = self._entries.get(path)
        if entry and entry.mode not in (SYMLINK, SUBMODULE):
            return path, entry
        if path.startswith("/"):
            raise GitsyncError(f"{path} is absolute; write it from the repository's root")
        return self._follow("", path, path, [])

    def _follow(self, here: str, path: str, asked: str, links: list[str]) -> tuple[str, Entry] | None:
        for part in path.split("/"):
            if part in ("", "."):
                continue
            if part == ".." and not here:
                raise GitsyncError(f"{asked} leads out of the repository; keep the file inside it")
            here = posixpath.dirname(here) if part == ".." else posixpath.join(here, part)
            entry = self._entries.get(here) if here else Entry(FOLDER, "")
            if entry is None:
                return None
            if entry.mode == SUBMODULE:
                raise GitsyncError(f"{here} is a submodule; name its repository with `git:`, or commit the files")
            if entry.mode == SYMLINK:
                here = self._target(here, entry, asked, links)
        self._note(here)
        return here, self._entries.get(here) or Entry(FOLDER, "")

    def _target(self, link: str, entry: Entry, asked: str, links: list[str]) -> str:
        links.append(link)
        if len(links) > _MAX_SYMLINKS:
            raise GitsyncError(f"{asked} is a loop of symlinks; point it at a real file")
        target = self.store.read(entry.id, link).decode(errors="surrogateescape")
        if target.startswith("/"):
            raise GitsyncError(f"the symlink {link} leads out of the repository; keep its target inside it")
        found = self._follow(posixpath.dirname(link), target, asked, links)
        if found is None:
            raise GitsyncError(f"the symlink {link} points at {target}, which is missing; fix or remove it")
        return found[0]

    def blob(self, path: str) -> str | None:
        found = self.find(path)
        if found and found[1].mode == FOLDER:
            raise GitsyncError(f"{path} is a folder; name a file")
        return found[1].id if found else None

    def walk(self, folder: str, skip: Callable[[str, bool], bool]) -> Iterator[tuple[str, str, bool]]:
        """Each file as (path below the folder, blob, whether a symlink led to it).

        `skip` is asked with the path and whether it is a folder.
        """
        start = self.find(folder)
        pending = [(start[0], "", False)] if start else []
        visited = 0
        while pending:
            real, shown, linked = pending.pop()
            for name in self._entries.children(real):
                child, path = posixpath.join(real, name), shown + name
                mode = (self._entries.get(child) or Entry("", "")).mode
                if skip(path, mode in (FOLDER, SUBMODULE)):
                    continue
                if (visited := visited + 1) > MAX_FOLDER_FILES or path.count("/") > 100:
                    raise GitsyncError(f"{folder} holds a loop of symlinks, or over {MAX_FOLDER_FILES:,} files")
                found = self.find(child)
                assert found
                if found[1].mode != FOLDER:
                    yield path, found[1].id, linked or mode == SYMLINK
                elif not skip(path, True):
                    pending.append((found[0], f"{path}/", linked or mode == SYMLINK))


class Mirror:
    """`tree` belongs to one thread. Threads and processes may fetch into the same folder."""

    def __init__(self, url: str, folder: Path, timeout: float, on_damage: Callable[[], None]) -> None:
        self.name = without_credentials(url)
        self.default_branch: str | None = None  # as of the last fetch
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
        with _turns_to_fetch():
            return self._fetch()

    def _fetch(self) -> Refs:
        rows = self._git(None, "ls-remote", "--symref", "origin", "HEAD", *_BRANCHES_AND_TAGS)
        remote = _refs(_SYMBOLIC.sub("", rows))
        self.default_branch = next((branch for branch, name in _SYMBOLIC.findall(rows) if name == "HEAD"), None)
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
        if not refs:
            raise GitsyncError(f"{self.name} has no commit yet; commit your files, and push a first commit to it")
        if ref in (None, "HEAD"):
            if _HEAD in refs:
                return refs[_HEAD]
            raise GitsyncError(f"{self.name} has no default branch; set ref to one of: {branches or 'its tags'}")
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
        return run_git(self._url, git_dir, arguments, self._timeout).stdout.decode(errors="surrogateescape")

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


@cache
def _turns_to_fetch() -> threading.Semaphore:
    """Only a low limit on descriptors makes one repository wait for others."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return threading.Semaphore(max(limit // _DESCRIPTORS_FOR_EACH_FETCH, 4))


def run_git(
    url: str,
    git_dir: Path | None,
    arguments: Sequence[str],
    timeout: float,
    *,
    stdin: bytes = b"",
    config: Iterable[tuple[str, str]] = (),
    doing: str = "fetch",
    may_fail: bool = False,
) -> CompletedProcess[bytes]:
    """Runs git with `origin` at that URL."""
    # Without a GIT_DIR, ls-remote would obey the config of whatever repository we were started in.
    environment = _environment(url, config) | {"GIT_DIR": str(git_dir or os.devnull)}
    if arguments[0] == "init":
        del environment["GIT_DIR"]
    cannot = f"cannot {doing} {without_credentials(url)}"
    try:
        done = process.run(["git", *arguments], timeout=timeout, env=environment, stdin=stdin)
    except process.TimedOut as error:
        raise process.TimedOut(f"{cannot}: {error}; check the server and network") from None
    if done.returncode and not may_fail:
        said = done.stderr.decode(errors="replace")
        if "safe.directory" in said:  # Git's own cure follows the first paragraph
            raise GitsyncError(f"{cannot}: {one_line(said.partition('fatal: Could not read')[0])}")
        detail = one_line(said.split("\n\n")[0]).rstrip(".")
        raise GitsyncError(f"{cannot}: {detail}; check the URL and git's credentials")
    return done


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


def _environment(url: str, more: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The environment for git, with the URL in it: there it cannot become an option, and is never written to disk."""
    environment = os.environ | {
        "GIT_TERMINAL_PROMPT": "0",
        "GCM_INTERACTIVE": "never",
        "SSH_ASKPASS_REQUIRE": "never",
        "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    }
    config = [("gc.autoDetach", "false"), ("maintenance.autoDetach", "false"), *more]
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
