"""Compares the files that a release was read from with what has become of them.

An edit and a deletion are what people mean to do, and are not reported. What is reported looks the same to the loader:
a file that is empty or cut off, one that is no longer read, and text that has moved to a file which nothing reads.
"""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.fleet import kustomization, manifest_text, resolver
from gitsync.mirror import FOLDER, SUBMODULE, Entry, ObjectStore, Tree
from gitsync.model.edits import FileMishap, Mishap, MissingPath
from gitsync.model.release_input import ReleaseInput, Unit
from gitsync.model.schema import Cluster, RepoFile
from gitsync.model.snapshot import Branch, Key, Snapshot, Wanted, prefix_of
from gitsync.model.values import EncryptedValues, PlainValues
from gitsync.sources.cut_files import damage

Pairs: TypeAlias = Set[tuple[str, str]]  # of words that follow each other, by which a text is known again

_RENDERS = re.compile(r"(charts/[^/]+/)*(values\.yaml|templates/(.*/)?(?!NOTES\.txt$)[^_./][^/]*)")
_LARGEST_COMPARED = 2**20  # bytes; a larger file is known again only if it is the very same
_MOST_COMPARED = 10_000  # files that one change has added or edited
_ALIKE, _FEWEST_PAIRS = 0.7, 4


@dataclass(frozen=True)
class Claim:
    """One profile's entry for a release on one cluster, at one commit."""

    snapshot: Snapshot
    key: Key
    profile: str

    @property
    def cluster(self) -> Cluster:
        return self.snapshot.clusters[self.key.cluster]

    @cached_property
    def file(self) -> tuple[Branch, str]:
        """The profile's."""
        name = self.snapshot.places[self.profile, *self.key.release][0]
        branch = next((one for one in self.snapshot.trees if one and name.startswith(prefix_of(one))), None)
        return branch, name.removeprefix(prefix_of(branch))

    @cached_property
    def variant(self) -> resolver.Variant:
        release = self.snapshot.profiles[self.profile].entry(self.key.release)
        assert release
        numbers = resolver.matching(release, self.cluster)
        return resolver.variant(release, numbers, self.snapshot.fleet.defaults, suspended=False)

    @cached_property
    def input(self) -> ReleaseInput | None:
        claims: list[Wanted] = self.snapshot.claims(self.key)
        return next((claim.input for claim in claims if claim.profile == self.profile), None)

    @cached_property
    def paths(self) -> dict[tuple[Branch, str], RepoFile]:
        """Where each line of valuesFiles, manifests and patches leads on this cluster."""
        patches = (RepoFile.model_construct(path=patch.path) for patch in self.variant.patches if patch.path)
        lines = (*self.variant.values_files, *self.variant.manifests, *patches)
        located = ((resolver.for_cluster(line, self.cluster), line) for line in lines)
        return {((one.git, one.ref) if one.git else self.file[0], one.path): line for one, line in located}

    @property
    def chart_folder(self) -> tuple[Branch, str] | None:
        chart = self.variant.chart and resolver.for_cluster(self.variant.chart, self.cluster)
        if not chart or (chart.path is None and not chart.git):
            return None
        return (chart.git, chart.ref) if chart.git else self.file[0], chart.path or ""

    def units(self, branch: Branch, path: str) -> tuple[Unit, ...]:
        sources = self.input.additions.manifests if self.input else ()
        return next((one.units for one in sources if (one.prefix, one.path) == (prefix_of(branch), path)), ())

    def finds(self, branch: Branch, path: str) -> bool:
        return branch in self.snapshot.trees and bool(self.snapshot.trees[branch].find(path))


def of_the_profile(old: Claim, now: Snapshot) -> Iterator[FileMishap]:
    """For a profile that is gone, or lists the release no longer."""
    branch, path = old.file
    same_repository = (one for one in now.trees if one and branch and one[0] == branch[0])
    now_at = branch if branch in now.trees else next(same_repository)
    change = _Change(old.snapshot.trees[branch], now.trees[now_at], prefix_of(now_at), now)
    before, after = change.before.blob(path), change.after.blob(path)
    assert before
    if before == after:
        yield FileMishap(change.prefix + path, Mishap.UNREAD)
    else:
        entry = {("name", old.key.name), ("namespace", old.key.namespace)}
        yield from change.of_file(path, before, after, [entry])


def of_the_input(old: Claim, new: Claim) -> Iterator[FileMishap]:
    """For the chart and for each path that both claims name. If a line is new or gone, that is an edit."""
    for branch, path in (place for place in old.paths if place in new.paths):
        change = _Change.of(branch, old, new)
        if units := old.units(branch, path):
            yield from _of_manifests(change, units, new.units(branch, path))
        elif not new.units(branch, path) and (before := change.before.blob(path)):
            yield from change.of_file(path, before, change.after.blob(path))
    if (folder := old.chart_folder) and folder == new.chart_folder and old.input and new.input:
        was, now = (_what_renders(claim.chart.blobs) for claim in (old.input, new.input))
        change = _Change.of(folder[0], old, new, frozenset(now.values()))
        for name, blob in was.items():
            yield from change.of_file(posixpath.join(folder[1], name), blob, now.get(name))


def missing_paths(old: Claim, new: Claim) -> Iterator[MissingPath]:
    lost = [place[1] for place in old.paths if place not in new.paths and old.finds(*place)]
    written = {line.path for line in old.paths.values()}
    for place, line in new.paths.items() if lost else ():
        if place not in old.paths and not new.finds(*place):
            yield MissingPath(line.path, place[1], lost[0], is_new_line=line.path not in written)


def _of_manifests(change: "_Change", before: Iterable[Unit], after: Iterable[Unit]) -> Iterator[FileMishap]:
    read = {file.path: file.blob for unit in after for file in unit.files}
    built = {unit.folder for unit in after}
    for unit in before:
        for file in (file for file in unit.files if read.get(file.path) != file.blob):
            if file.path in read:
                lost = _objects_in(change.before.store, file.blob) - _objects_in(change.after.store, read[file.path])
                yield from change.of_file(file.path, file.blob, read[file.path], lost)
            elif unit.folder is None or unit.folder not in built:  # or else a kustomization has ceased to name it
                if not change.after.find(file.path):
                    yield from change.of_file(file.path, file.blob, None, _objects_in(change.before.store, file.blob))
                elif unit.folder is None or posixpath.basename(file.path) in kustomization.FILE_NAMES:
                    is_a_base = unit.folder not in (None, posixpath.dirname(file.path))
                    yield from () if is_a_base else [FileMishap(change.prefix + file.path, Mishap.UNREAD)]


@dataclass(frozen=True)
class _Change:
    """One repository, before and after."""

    before: Tree
    after: Tree
    prefix: str
    now: Snapshot
    rendered: Set[str] = field(default_factory=frozenset)  # the blobs that the release's own chart renders now

    @classmethod
    def of(cls, branch: Branch, old: Claim, new: Claim, rendered: Set[str] = frozenset()) -> "_Change":
        return cls(old.snapshot.trees[branch], new.snapshot.trees[branch], prefix_of(branch), new.snapshot, rendered)

    def of_file(self, path: str, before: str, after: str | None, lost: Iterable[Pairs] = ()) -> Iterator[FileMishap]:
        """`before` and `after` are its blobs. Each of `lost` names an object or a release that is no longer in it."""
        if before == after:
            return
        name, old = self.prefix + path, _text(self.before.store, before)
        if after and (mishap := damage(old, _text(self.after.store, after))):
            yield FileMishap(name, mishap)
            return
        whole, lost = frozenset() if after else _pairs(old), list(lost)
        for other, was, blob in _written(self.before, self.after) if lost or not after else ():
            had = _pairs_of(self.before.store, was) if was else frozenset()
            has = _pairs_of(self.after.store, blob)
            is_the_file = not after and (blob == before or (_are_alike(whole, has) and not _are_alike(whole, had)))
            is_a_part = any(part <= has and not part <= had for part in lost)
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
    found = set()
    with contextlib.suppress(GitsyncError):  # such as a generator's file
        for document, line in manifest_text.documents(_text(store, blob)):
            for obj in manifest_text.objects_in(document, line):
                found.add(_pairs(f"kind {obj['kind']}") | _pairs(f"name {obj['metadata']['name']}"))
    return found


def _text(store: ObjectStore, blob: str, most: int = manifest_text.MAX_BYTES) -> str:
    """Empty for what is too large, or is no text."""
    with contextlib.suppress(GitsyncError):
        return manifest_text.decoded(store.read(blob, "", most))
    return ""


def _pairs(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(re.findall(r"\w[-\w./]*", text)))


@lru_cache(maxsize=64)
def _pairs_of(store: ObjectStore, blob: str) -> Pairs:
    return _pairs(_text(store, blob, _LARGEST_COMPARED))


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
