"""Compares the files that a release was read from with what has become of them.

An edit and a deletion are what people mean to do, and are not reported. What is reported looks the same to the loader:
a file that is empty or cut off, one that is no longer read, and text that has moved to a file which nothing reads.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.fleet import kustomization, manifest_text
from gitsync.mirror import FOLDER, SUBMODULE, Entry, ObjectStore, Tree
from gitsync.model.edits import FileMishap, Mishap, MissingPath
from gitsync.model.release_input import ReleaseInput, Unit
from gitsync.model.snapshot import Snapshot, prefix_of
from gitsync.model.values import EncryptedValues, PlainValues
from gitsync.sources.claim_files import Claim, Place, text_of
from gitsync.sources.cut_files import damage

Pairs: TypeAlias = Set[tuple[str, str]]  # of words that follow each other, by which a text is known again

_RENDERS = re.compile(r"(charts/[^/]+/)*(values\.yaml|templates/(.*/)?(?!NOTES\.txt$)[^_./][^/]*)")
_LARGEST_COMPARED = 2**20  # bytes; a larger file is known again only if it is the very same
_MOST_COMPARED = 10_000  # files that one change has added or edited
_PROSE = (".md", ".rst", ".txt", ".adoc")  # which may well name what was removed
_ALIKE, _FEWEST_PAIRS = 0.7, 4


def of_the_profile(old: Claim, now: Snapshot) -> Iterator[FileMishap]:
    branch, path = old.file
    same_repository = (one for one in now.trees if one and branch and one[0] == branch[0])
    now_at = branch if branch in now.trees else next(same_repository)
    change = _Change(old.snapshot.trees[branch], now.trees[now_at], prefix_of(now_at), now)
    before, after = change.before.blob(path), change.after.blob(path)
    assert before
    if (profile := now.profiles.get(old.profile)) and profile.entry(old.key.release):
        yield from change.of_file(path, before, after) if after else ()
    elif before == after:
        yield FileMishap(change.prefix + path, Mishap.UNREAD)
    else:
        entry = {("name", old.key.name), ("namespace", old.key.namespace)}
        yield from change.of_file(path, before, after, [entry])


def of_the_input(old: Claim, new: Claim) -> Iterator[FileMishap]:
    """For the chart, and for each path that both claims name or that has moved. Any other new line is an edit."""
    for (branch, path), place in _counterparts(old, new):
        change = _Change.of((branch, path), place, old, new)
        if units := old.units(branch, path):
            yield from _of_manifests(change, units, new.units(*place))
        elif not new.units(*place) and (before := change.before.blob(path)):
            yield from change.of_file(path, before, change.after.blob(place[1]))
    if (was := old.chart_folder) and (now := new.chart_folder) and _has_stayed_or_moved(was, now, new):
        assert old.input and new.input
        templates, after = (_what_renders(claim.chart.blobs) for claim in (old.input, new.input))
        change = replace(_Change.of(was, now, old, new), rendered=frozenset(after.values()))
        for name, blob in templates.items():
            if name not in after and change.after.find(posixpath.join(now[1], name)):  # by .helmignore
                yield FileMishap(change.prefix + posixpath.join(now[1], name), Mishap.UNREAD)
            else:
                yield from change.of_file(posixpath.join(was[1], name), blob, after.get(name))


def _counterparts(old: Claim, new: Claim) -> Iterator[tuple[Place, Place]]:
    """Where each line has led, and where it leads now."""
    yield from ((place, place) for place in old.paths if place in new.paths)
    gone, come = ([place for place in one.paths if place not in other.paths] for one, other in ((old, new), (new, old)))
    for was, now in zip(gone, come, strict=True) if len(gone) == len(come) else ():
        files = [file.path for unit in old.units(*was) for file in unit.files]
        is_partly_gone = was[0] == now[0] and not all(new.finds(was[0], path) for path in files)
        if old.finds(*was) and new.finds(*now) and (is_partly_gone or _has_stayed_or_moved(was, now, new)):
            yield was, now


def _has_stayed_or_moved(was: Place, now: Place, new: Claim) -> bool:
    """Whether both places are one thing: the same, or in one branch with nothing left at the old one."""
    return was == now or (was[0] == now[0] and not new.finds(*was))


def missing_paths(old: Claim, new: Claim) -> Iterator[MissingPath]:
    lost = [place[1] for place in old.paths if place not in new.paths and old.finds(*place)]
    written = {line.path for line in old.paths.values()}
    for place, line in new.paths.items() if lost else ():
        if place not in old.paths and not new.finds(*place):
            yield MissingPath(line.path, place[1], lost[0], is_new_line=line.path not in written)


def _of_manifests(change: "_Change", before: Iterable[Unit], after: Iterable[Unit]) -> Iterator[FileMishap]:
    read = {file.path: file.blob for unit in after for file in unit.files}
    built = {unit.folder for unit in after}
    for unit, file in ((one, file) for one in before for file in one.files):
        path, had = change.moved(file.path), partial(_objects_in, change.before.store, file.blob)
        folder, name = posixpath.split(file.path)
        is_its_kustomization = folder == unit.folder and name in kustomization.FILE_NAMES
        if blob := read.get(path) or read.get(file.path):
            if blob != file.blob:
                yield from change.of_file(file.path, file.blob, blob, had() - _objects_in(change.after.store, blob))
        elif unit.folder is not None and change.moved(unit.folder) in built:
            pass  # its kustomization has ceased to name it
        elif change.after.find(path) or change.after.find(file.path):
            if unit.folder is None or is_its_kustomization:
                yield FileMishap(change.prefix + file.path, Mishap.UNREAD)
        elif is_its_kustomization and posixpath.dirname(path) in map(posixpath.dirname, read):
            yield FileMishap(change.prefix + file.path, Mishap.UNBUILT)
        else:
            yield from change.of_file(file.path, file.blob, None, had())


@dataclass(frozen=True)
class _Change:
    """One repository, before and after."""

    before: Tree
    after: Tree
    prefix: str
    now: Snapshot
    move: tuple[str, str] = ("", "")  # the path that a line has named, and the one that it names now
    rendered: Set[str] = field(default_factory=frozenset)  # the blobs that the release's own chart renders now

    @classmethod
    def of(cls, was: Place, now: Place, old: Claim, new: Claim) -> "_Change":
        branch = was[0]
        return cls(
            old.snapshot.trees[branch], new.snapshot.trees[branch], prefix_of(branch), new.snapshot, (was[1], now[1])
        )

    def moved(self, path: str) -> str:
        was, now = map(posixpath.normpath, self.move)
        return now + path.removeprefix(was) if f"{path}/".startswith(f"{was}/") else path

    def of_file(self, path: str, before: str, after: str | None, lost: Iterable[Pairs] = ()) -> Iterator[FileMishap]:
        """`before` and `after` are its blobs. Each of `lost` names an object or a release that is no longer in it."""
        if before == after:
            return
        name, old = self.prefix + path, text_of(self.before.store, before)
        if after and (mishap := damage(old, text_of(self.after.store, after))):
            yield FileMishap(name, mishap)
            return
        whole, lost = frozenset() if after else _pairs(old), list(lost)
        for other, was, blob in _written(self.before, self.after) if lost or not after else ():
            had = _pairs_of(self.before.store, was) if was else frozenset()
            has = _pairs_of(self.after.store, blob)
            is_a_part = not other.endswith(_PROSE) and any(part <= has and not part <= had for part in lost)
            is_alike = _are_alike(whole, has) and not _are_alike(whole, had) and (is_a_part or not lost)
            is_the_file = not after and (blob == before or is_alike)
            if (is_the_file or is_a_part) and other != path and not self._is_read(other, blob):
                yield FileMishap(name, Mishap.MOVED if is_the_file else Mishap.PARTLY_MOVED, other)
                return

    def _is_read(self, path: str, blob: str) -> bool:
        """By any release of the fleet."""
        name, now = self.prefix + path, self.now
        if blob in self.rendered or any(file == name for place, (file, _) in now.places.items() if len(place) > 1):
            return True
        charts = {
            release.chart.path for profile in now.profiles.values() for release in profile.releases if release.chart
        }
        if any(_RENDERS.fullmatch(posixpath.relpath(f"/{path}", f"/{chart}")) for chart in charts if chart is not None):
            return True
        claims = (claim for by_profile in now.releases.values() for claims in by_profile for claim in claims.values())
        return any(name in _files_of(one) for one in {id(claim): claim.input for claim in claims}.values() if one)


def _files_of(made_from: ReleaseInput) -> Iterator[str]:
    yield from (layer.origin for layer in made_from.layers if isinstance(layer, PlainValues | EncryptedValues))
    yield from (source.prefix + file.path for source in made_from.additions.manifests for file in source.files)


def _what_renders(blobs: Mapping[str, str]) -> dict[str, str]:
    return {name: blob for name, blob in blobs.items() if _RENDERS.fullmatch(name)}


def _objects_in(store: ObjectStore, blob: str) -> set[frozenset[tuple[str, str]]]:
    found, text = set(), text_of(store, blob)
    with contextlib.suppress(GitsyncError):  # such as a generator's file
        for document, line in manifest_text.documents(text):
            for obj in manifest_text.objects_in(document, line):
                found.add(
                    _pairs(f"kind {obj['kind']}")
                    | _pairs(f"name {obj['metadata'].get('name') or obj['metadata']['generateName']}")
                )
    return found


def _pairs(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(re.findall(r"\w[-\w./]*", text)))


@lru_cache(maxsize=64)
def _pairs_of(store: ObjectStore, blob: str) -> Pairs:
    return _pairs(text_of(store, blob, _LARGEST_COMPARED))


def _are_alike(one: Pairs, other: Pairs) -> bool:
    return len(one & other) >= max(_ALIKE * min(len(one), len(other)), _FEWEST_PAIRS)


@lru_cache(maxsize=8)
def _written(before: Tree, after: Tree) -> list[tuple[str, str | None, str]]:
    """Each file that is new or differs, also outside the fleet's folder: its path from there, and both its blobs."""

    def walk(folder: str, old: Mapping[str, Entry], new: Mapping[str, Entry]) -> Iterator[tuple[str, str | None, str]]:
        for name, entry in new.items():
            was = old[name] if name in old and (old[name].mode == FOLDER) == (entry.mode == FOLDER) else None
            if was == entry or entry.mode == SUBMODULE:
                continue
            if entry.mode == FOLDER:
                inside = before.store.listing(was.id) if was else {}
                yield from walk(f"{folder}/{name}", inside, after.store.listing(entry.id))
            else:
                blob = was.id if was and was.mode != SUBMODULE else None
                yield posixpath.relpath(f"{folder}/{name}", f"/{after.folder}"), blob, entry.id

    return list(
        islice(walk("", before.store.listing(before.revision), after.store.listing(after.revision)), _MOST_COMPARED)
    )
