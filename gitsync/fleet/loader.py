"""Builds snapshots. Each fault stops only what depends on it, and what cannot be read is listed as such."""

import posixpath
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from gitsync.base.errors import FileError, GitsyncError, NotFetchedYet, Problem, Problems
from gitsync.base.faults import describe
from gitsync.base.text import listing, without_credentials
from gitsync.fleet import slips
from gitsync.fleet.documents import Document, ParsedFile, read_documents
from gitsync.fleet.fields import Model
from gitsync.fleet.inputs import Inputs, ProfileRepo, SourceView, TwoRoundCache
from gitsync.fleet.resolver import ReleaseResolver
from gitsync.fleet.schema import Cluster, Fleet, Profile, Release
from gitsync.fleet.selectors import Selector
from gitsync.fleet.snapshot import Claims, ReleaseId, Snapshot, Wanted
from gitsync.git.tree import FOLDER, Tree

M = TypeVar("M", bound=Model)
Named = TypeVar("Named", Cluster, Profile)


class BrokenFleet(Problems):
    """fleet.yaml cannot be read, so nothing is known. That is never the same as nothing being wanted."""


class NoFleet(BrokenFleet):
    pass


@dataclass
class _Found(Generic[M]):
    documents: list[tuple[Document[M], ProfileRepo]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    stray: list[str] = field(default_factory=list)

    def fault(self, problem: Problem, what: str | None = None) -> None:
        self.problems.append(problem)
        self.unreadable.append(what or problem.file or "")


class Loader:
    """Remembers the last load, so the next costs what changed. Not safe across threads."""

    def __init__(self) -> None:
        self._parsed = TwoRoundCache()
        self._resolvers = TwoRoundCache()
        self._members: dict[str, Mapping[str, Cluster]] = {}
        self._clusters: dict[str, Cluster] = {}

    def load(self, root: Tree, root_source: str, sources: SourceView, only: ReleaseId | None = None) -> Snapshot:
        """With `only`, no other release is resolved, so no other chart is fetched."""
        self._parsed.next_round()
        home = ProfileRepo(root, root_source)
        fleet = self._fleet(home)
        clusters: _Found[Cluster] = _Found()
        self._read_folder(home, "clusters", Cluster, clusters)
        profiles: _Found[Profile] = _Found()
        self._read_folder(home, "profiles", Profile, profiles)
        self._read_includes(fleet, sources, profiles)
        _drop_duplicates(clusters, "cluster")
        _drop_duplicates(profiles, "profile")
        _drop_repeated_releases(profiles)

        by_name = {document.model.name: self._with_vars(document.model, fleet) for document, _ in clusters.documents}
        self._match(by_name, [document.model for document, _ in profiles.documents])
        places: dict[tuple[str, ...], tuple[str, int]] = {
            (document.model.name,): (document.file, document.line) for document, _ in clusters.documents
        }
        narrowed: dict[tuple[str, ...], tuple[str, ...]] = {}
        inputs = Inputs(sources, self._parsed)
        releases, release_problems, warnings = self._resolve(fleet, profiles, inputs, places, narrowed, only)
        return Snapshot(
            commit=root.commit,
            fleet=fleet,
            clusters=self._clusters,
            profiles={document.model.name: document.model for document, _ in profiles.documents},
            releases=releases,
            members={name: tuple(members) for name, members in self._members.items()},
            narrowed=narrowed,
            places=places,
            problems=tuple(dict.fromkeys(clusters.problems + profiles.problems + release_problems)),
            unreadable_profiles=tuple(dict.fromkeys(profiles.unreadable)),
            warnings=tuple(dict.fromkeys(warnings)),
            stray_files=tuple(sorted(profiles.stray)),
            unreadable_clusters=tuple(dict.fromkeys(clusters.unreadable)),
            profile_sources=(root_source, *(without_credentials(include.git) for include in fleet.include)),
        )

    def _fleet(self, home: ProfileRepo) -> Fleet:
        try:
            names = [name for name in ("fleet.yaml", "fleet.yml") if home.tree.blob(name)]
            if len(names) > 1:
                raise FileError("fleet.yml exists too; keep one")
            parsed = self._parse(home, names[0], home.tree.blob(names[0]) or "", Fleet) if names else None
        except GitsyncError as error:
            raise BrokenFleet(Problem("fleet.yaml", None, str(error))) from None
        if parsed is None:
            cure = "check the folder and the ref, or run `gitsync init`"
            raise NoFleet(Problem("fleet.yaml", None, f"not found, so this is not a fleet repo; {cure}"))
        if parsed.problems:
            raise BrokenFleet(*parsed.problems)
        if len(parsed.documents) != 1:
            raise BrokenFleet(Problem(names[0], 1, "must hold one YAML document, with apiVersion and name"))
        return parsed.documents[0].model

    def _parse(self, home: ProfileRepo, path: str, blob: str, model: type[M]) -> ParsedFile[M]:
        name = home.prefix + path
        return self._parsed.get(
            (model, name, blob), lambda: read_documents(home.tree.store.read(blob, "the file"), name, model)
        )

    def _read_folder(self, home: ProfileRepo, folder: str, model: type[M], found: _Found[M]) -> None:
        def passed_over(path: str, is_folder: bool) -> bool:
            name = posixpath.basename(path)
            skipped = name[0] in ".#" or not (is_folder or name.lower().endswith((".yaml", ".yml")))
            if skipped and not is_folder and slips.may_be_a_profile(path):
                found.stray.append(home.prefix + posixpath.join(folder, path))
            return skipped

        try:
            files = sorted(home.tree.walk(folder, passed_over))
        except Exception as error:
            return found.fault(Problem(home.prefix + folder, None, describe(error)))
        for path, blob, _ in files:
            path = f"{folder}/{path}" if folder else path
            try:
                parsed = self._parse(home, path, blob, model)
            except Exception as error:
                parsed = ParsedFile((), (Problem(home.prefix + path, None, describe(error)),))
            found.documents += [(document, home) for document in parsed.documents]
            if not (parsed.documents or parsed.problems):
                found.stray.append(home.prefix + path)
            for problem in parsed.problems:
                found.fault(problem)
        return None

    def _read_includes(self, fleet: Fleet, sources: SourceView, found: _Found[Profile]) -> None:
        for include in fleet.include:
            prefix = f"{include.git}@{include.ref or 'HEAD'}//"
            try:
                tree = sources.tree(include.git, include.ref)
                folder = tree.find(include.path)
                if not folder or folder[1].mode != FOLDER:
                    raise GitsyncError(f"{include.git} has no folder {include.path}; fix the include's path")
            except NotFetchedYet:
                found.unreadable.append(include.git)
            except Exception as error:
                found.fault(Problem("fleet.yaml", None, f"include: {describe(error)}"), include.git)
            else:
                self._read_folder(ProfileRepo(tree, include.git, prefix), include.path, Profile, found)

    def _match(self, clusters: dict[str, Cluster], profiles: list[Profile]) -> None:
        """Keeps each profile's mapping of clusters the same object for as long as it is the same."""
        changed = [name for name, cluster in clusters.items() if self._clusters.get(name) is not cluster]
        if changed or len(clusters) != len(self._clusters):
            self._clusters = clusters
        self._members = {profile.name: self._selected(profile.selector) for profile in profiles}

    def _selected(self, selector: Selector) -> Mapping[str, Cluster]:
        # The clusters are held too, so that their id is not reused while it is a key.
        key = ("members", selector, id(self._clusters))
        return self._parsed.get(key, partial(_matching, selector, self._clusters))[0]

    def _with_vars(self, cluster: Cluster, fleet: Fleet) -> Cluster:
        """The cluster with the fleet's defaults. It stays the same object for as long as both do."""
        if not fleet.vars:
            return cluster
        return self._parsed.get(
            ("vars", id(cluster), repr(fleet.vars)),
            lambda: (cluster.model_copy(update={"vars": fleet.vars | cluster.vars}), cluster),
        )[0]

    def _resolve(
        self,
        fleet: Fleet,
        profiles: _Found[Profile],
        inputs: Inputs,
        places: dict[tuple[str, ...], tuple[str, int]],
        narrowed: dict[tuple[str, ...], tuple[str, ...]],
        only: ReleaseId | None,
    ) -> tuple[dict[ReleaseId, tuple[Claims, ...]], list[Problem], list[Problem]]:
        self._resolvers.next_round()
        releases: dict[ReleaseId, tuple[Claims, ...]] = {}
        problems, warnings = [], []
        for document, home in sorted(profiles.documents, key=lambda found: found[0].model.name):
            profile = document.model
            shared = (home.prefix, document.file, profile.name, profile.priority, profile.suspend, profile.rollout)
            context = repr((shared, fleet.defaults))
            texts = self._parsed.get(("texts", id(profile)), partial(_fingerprints, profile))[0]
            for release, text, line in zip(profile.releases, texts, document.release_lines, strict=True):
                if only not in (None, (release.namespace, release.name)):
                    continue
                identity: Hashable = (context, text)
                resolver = self._resolvers.get(identity, partial(_resolver, fleet, profile, release))
                place = places[profile.name, release.namespace, release.name] = document.file, line
                members = self._members[profile.name]
                if release.selector:
                    members = self._selected(profile.selector.narrowed(release.selector))
                    narrowed[profile.name, release.namespace, release.name] = tuple(members)
                resolver.update(members, home, inputs, place)
                releases[release.namespace, release.name] = (
                    *releases.get((release.namespace, release.name), ()),
                    resolver.claims,
                )
                problems += _problems(resolver)
                warnings += [Problem(*place, f'release "{release.name}": {doubt}') for doubt in resolver.doubts]
        return releases, problems, warnings


def _matching(selector: Selector, clusters: Mapping[str, Cluster]) -> tuple[dict[str, Cluster], object]:
    return {name: one for name, one in clusters.items() if selector.matches(one.all_labels)}, clusters


def _fingerprints(profile: Profile) -> tuple[list[str], object]:
    """Text, since to Python `true` equals `1`, and a field that is set equals one that is left to the defaults."""
    return [
        repr([(name, getattr(part, name)) for part in (r, *r.overrides) for name in sorted(part.model_fields_set)])
        for r in profile.releases
    ], profile


def _resolver(fleet: Fleet, profile: Profile, release: Release) -> ReleaseResolver:
    blank = Wanted(
        profile.name,
        profile.priority,
        fleet.defaults,
        release.depends_on,
        profile.rollout,
        values_from=release.values_from,
        previously=release.previously,
    )
    return ReleaseResolver(release, blank, profile.suspend)


def _problems(resolver: ReleaseResolver) -> list[Problem]:
    clusters: dict[Problem, list[str]] = {}
    for name in sorted(resolver.failed):
        wanted = resolver.claims[name]
        if wanted.problem and not wanted.fetching:
            clusters.setdefault(wanted.problem, []).append(name)
    return [
        Problem(problem.file, problem.line, f"{problem.message} (on {listing(names)})")
        for problem, names in clusters.items()
    ]


def _drop_duplicates(found: _Found[Named], kind: str) -> None:
    """Neither of two that share a name is used: there is no telling which is meant."""
    times = Counter(document.model.name for document, _ in found.documents)
    twins = [document for document, _ in found.documents if times[document.model.name] > 1]
    for document in twins:
        name = document.model.name
        others = listing(f"{o.file}:{o.line}" for o in twins if o.model.name == name and o is not document)
        message = f'the {kind} name "{name}" is also used in {others or "another include"}; rename one'
        found.fault(Problem(document.file, document.line, message))
    found.documents = [entry for entry in found.documents if times[entry[0].model.name] == 1]


def _drop_repeated_releases(found: _Found[Profile]) -> None:
    sound = []
    for document, home in found.documents:
        first: dict[ReleaseId, int] = {}
        for release, line in zip(document.model.releases, document.release_lines, strict=True):
            if (release.namespace, release.name) in first:
                earlier = first[release.namespace, release.name]
                message = f"{release.namespace}/{release.name} is already listed on line {earlier}; remove one"
                found.fault(Problem(document.file, line, message))
            first.setdefault((release.namespace, release.name), line)
        if len(first) == len(document.model.releases):
            sound.append((document, home))
    found.documents = sound
