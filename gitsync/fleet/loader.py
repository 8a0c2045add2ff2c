"""Builds snapshots. Each fault stops only what depends on it, and what cannot be read is listed as such."""

import posixpath
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TypeAlias, TypeVar

from gitsync.base.errors import FileError, GitsyncError, NotFetchedYet, Problem, Problems, UsageError
from gitsync.base.logs import describe
from gitsync.base.text import listing, without_credentials
from gitsync.fleet.definitions import Found, confine, drop_duplicates, drop_repeated_releases
from gitsync.fleet.discovery import Discover, as_given, with_discovered
from gitsync.fleet.inputs import Inputs, ProfileRepo, SourceView, TwoRoundCache
from gitsync.fleet.resolver import ReleaseResolver
from gitsync.mirror import FOLDER, Tree
from gitsync.model.documents import Document, ParsedFile, read_documents
from gitsync.model.fields import Model
from gitsync.model.schema import Cluster, Fleet, Include, Profile, Release
from gitsync.model.selectors import Selector
from gitsync.model.snapshot import Claims, ReleaseId, Snapshot, Wanted
from gitsync.model.tenants import Tenant

M = TypeVar("M", bound=Model)
# The includes whose change is being checked, by URL; each with its working tree, or None to read it as it is.
Review: TypeAlias = Mapping[str, Tree | None]

NO_REVIEW: Review = MappingProxyType({})
_NO_HUBS = as_given()


class BrokenFleet(Problems):
    """fleet.yaml cannot be read, so nothing is known. That is never the same as nothing being wanted."""


class NoFleet(BrokenFleet):
    pass


class Loader:
    """Remembers the last load, so the next costs what changed. Not safe across threads."""

    def __init__(self) -> None:
        self._parsed = TwoRoundCache()
        self._resolvers = TwoRoundCache()
        self._members: dict[str, Mapping[str, Cluster]] = {}
        self._clusters: Mapping[str, Cluster] = {}

    def load(
        self,
        root: Tree,
        root_source: str,
        sources: SourceView,
        only: ReleaseId | None = None,
        review: Review = NO_REVIEW,
        frame: Snapshot | None = None,
        discover: Discover = _NO_HUBS,
    ) -> Snapshot:
        """With `only`, no other release is resolved, so no other chart is fetched.

        With `frame`, fleet.yaml and the clusters are that snapshot's, and `root` gives only the rest.
        """
        self._parsed.next_round()
        home = ProfileRepo(root, root_source)
        frame = frame or self.frame(root, discover)
        fleet = frame.fleet
        unread = _other_tenants(fleet, review)
        profiles, whose = self._read_profiles(fleet, home, sources, review, unread)

        self._match(frame.clusters, [document.model for document, _ in profiles.documents])
        places: dict[tuple[str, ...], tuple[str, int | None]] = {
            (name,): frame.places[name,] for name in frame.clusters
        }
        narrowed: dict[tuple[str, ...], tuple[str, ...]] = {}
        inputs = Inputs(sources, self._parsed)
        releases, release_problems, warnings = self._resolve(fleet, profiles, inputs, places, narrowed, only)
        release_problems += _values_from_nowhere(frame, profiles)
        return Snapshot(
            commit=root.commit,
            fleet=fleet,
            clusters=self._clusters,
            profiles={document.model.name: document.model for document, _ in profiles.documents},
            releases=releases,
            members={name: tuple(members) for name, members in self._members.items()},
            narrowed=narrowed,
            places=places,
            problems=tuple(dict.fromkeys((*frame.problems, *profiles.problems, *release_problems))),
            unreadable_profiles=tuple(dict.fromkeys(profiles.unreadable)),
            warnings=tuple(dict.fromkeys(warnings)),
            needless_lines=frame.needless_lines,
            unreadable_clusters=frame.unreadable_clusters,
            discovered=frame.discovered,
            unread_hubs=frame.unread_hubs,
            profile_sources=tuple(profiles.sources),
            whose=whose,
            tenant_profiles={doc.model.name: repo.tenant.name for doc, repo in profiles.documents if repo.tenant},
            unread_tenants=unread,
        )

    def frame(self, root: Tree, discover: Discover = _NO_HUBS) -> Snapshot:
        """A snapshot of fleet.yaml and the clusters alone."""
        home = ProfileRepo(root, "")
        fleet_file = self._fleet(home)
        clusters: Found[Cluster] = Found()
        self._read_folder(home, "clusters", Cluster, clusters)
        drop_duplicates(clusters, "cluster")
        documents = {document.model.name: document for document, _ in clusters.documents}
        files = Snapshot(
            commit=root.commit,
            fleet=fleet_file.model,
            clusters={name: document.model for name, document in documents.items()},
            profiles={},
            releases={},
            members={},
            places={(name,): _place_of(document) for name, document in documents.items()},
            problems=tuple(clusters.problems),
            trees={None: root},
            needless_lines=tuple(_needless_lines(fleet_file)),
            unreadable_clusters=tuple(dict.fromkeys(clusters.unreadable)),
        )
        frame = with_discovered(files, discover, clusters.unreadable_names, self._parsed)
        return replace(
            frame, clusters={name: self._with_vars(one, frame.fleet) for name, one in frame.clusters.items()}
        )

    def _read_profiles(
        self, fleet: Fleet, home: ProfileRepo, sources: SourceView, review: Review, unread: tuple[Tenant, ...]
    ) -> tuple[Found[Profile], dict[str, set[str | None]]]:
        """Reads the platform's profiles and then each tenant's. Each party's are checked apart from the others'.

        Also returns the tenants behind each repository, and behind each unreadable file.
        """
        parties: dict[Tenant | None, Found[Profile]] = {None: Found(sources=[home.source])}
        self._read_folder(home, "profiles", Profile, parties[None])
        for include in fleet.include:
            found = parties.setdefault(include.tenant, Found())
            found.sources.append(include.git)
            if edited := review.get(include.git):
                if not edited.find(include.path):
                    raise UsageError(f"the folder of --include has no {include.path}/; name the root of the checkout")
                sources.use(include.git, include.ref, edited)
            if include.tenant in unread:
                found.unreadable.append(include.git)
            else:
                self._read_include(include, sources, found)
        everything: Found[Profile] = Found()
        whose: dict[str, set[str | None]] = {}
        for tenant, found in parties.items():
            drop_duplicates(found, "profile")
            drop_repeated_releases(found)
            if tenant:
                confine(found, tenant, {document.model.name for document, _ in everything.documents}, self._parsed)
            for name in (*found.sources, *found.unreadable):
                whose.setdefault(name, set()).add(tenant.name if tenant else None)
            everything.add(found)
        return everything, whose

    def _fleet(self, home: ProfileRepo) -> Document[Fleet]:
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
        return parsed.documents[0]

    def _parse(self, home: ProfileRepo, path: str, blob: str, model: type[M]) -> ParsedFile[M]:
        name = home.prefix + path
        return self._parsed.get(
            (model, name, blob), lambda: read_documents(home.tree.store.read(blob, "the file"), name, model)
        )

    def _read_folder(self, home: ProfileRepo, folder: str, model: type[M], found: Found[M]) -> None:
        try:
            files = sorted(home.tree.walk(folder, _is_passed_over))
        except Exception as error:
            return found.fault(Problem(home.prefix + folder, None, describe(error)))
        for path, blob, _ in files:
            path = f"{folder}/{path}" if folder else path
            try:
                parsed = self._parse(home, path, blob, model)
            except Exception as error:
                parsed = ParsedFile((), (Problem(home.prefix + path, None, describe(error)),))
            found.documents += [(document, home) for document in parsed.documents]
            found.unreadable_names.update(parsed.names)
            for problem in parsed.problems:
                found.fault(problem)
        return None

    def _read_include(self, include: Include, sources: SourceView, found: Found[Profile]) -> None:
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
            home = ProfileRepo(tree, include.git, (include.git, include.ref), include.tenant)
            self._read_folder(home, include.path, Profile, found)

    def _match(self, clusters: Mapping[str, Cluster], profiles: list[Profile]) -> None:
        """Finds each profile's clusters. An unchanged mapping stays the same object, which tells the resolver so."""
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
        profiles: Found[Profile],
        inputs: Inputs,
        places: dict[tuple[str, ...], tuple[str, int | None]],
        narrowed: dict[tuple[str, ...], tuple[str, ...]],
        only: ReleaseId | None,
    ) -> tuple[dict[ReleaseId, tuple[Claims, ...]], list[Problem], list[Problem]]:
        self._resolvers.next_round()
        releases: dict[ReleaseId, tuple[Claims, ...]] = {}
        problems, warnings = [], []
        for document, home in sorted(profiles.documents, key=lambda found: found[0].model.name):
            profile = document.model
            shared = (home.prefix, document.file, profile.name, profile.priority, profile.suspend, profile.rollout)
            context = repr((shared, profile.on_push, fleet.defaults, home.tenant))
            texts = self._parsed.get(("texts", id(profile)), partial(_fingerprints, profile))[0]
            for release, text, line in zip(profile.releases, texts, document.release_lines, strict=True):
                place = places[profile.name, release.namespace, release.name] = document.file, line
                if only not in (None, (release.namespace, release.name)):
                    continue
                identity: Hashable = (context, text)
                resolver = self._resolvers.get(identity, partial(_resolver, fleet, profile, release, home.tenant))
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


def _is_passed_over(path: str, is_folder: bool) -> bool:
    name = posixpath.basename(path)
    return name[0] in ".#" or not (is_folder or name.lower().endswith((".yaml", ".yml")))


def _place_of(cluster: Document[Cluster]) -> tuple[str, int]:
    """The line that says how the cluster is reached, since that is what its errors are about."""
    lines = (line for name in ("context", "inCluster", "name") for line in cluster.field_lines.get(name, ()))
    return cluster.file, next(lines, cluster.line)


def _needless_lines(fleet_file: Document[Fleet]) -> Iterator[Problem]:
    for line in fleet_file.field_lines.get("strict", ()):
        yield Problem(fleet_file.file, line, "strict has no effect, as it is always on; this line can go")
    for line in fleet_file.field_lines.get("allowDelete", ())[1:]:
        yield Problem(fleet_file.file, line, "allowDelete is there twice; both count, but other tools may refuse that")


def _values_from_nowhere(frame: Snapshot, profiles: Found[Profile]) -> Iterator[Problem]:
    if frame.unreadable_clusters:  # the cluster may be among those
        return
    for document, _ in profiles.documents:
        for release, line in zip(document.model.releases, document.release_lines, strict=True):
            for name in {source.cluster for source in release.values_from} - {None, *frame.clusters}:
                message = f'release "{release.name}": valuesFrom names the cluster "{name}", which the fleet lacks'
                yield Problem(document.file, line, f"{message}; check its name")


def _other_tenants(fleet: Fleet, review: Review) -> tuple[Tenant, ...]:
    """The tenants to leave unread while one tenant's change is checked.

    That tenant may have no access to their repositories, and their faults are not its own.
    """
    if unknown := {url for url, edited in review.items() if edited} - {include.git for include in fleet.include}:
        known = listing((include.git for include in fleet.include), 10) or "none"
        raise UsageError(f"--include names {without_credentials(min(unknown))}, and the fleet's includes are: {known}")
    reviewed = {include.tenant for include in fleet.include if include.git in review}
    others = (include.tenant for include in fleet.include if include.tenant and include.tenant not in reviewed)
    return tuple(dict.fromkeys(others)) if review and None not in reviewed else ()


def _matching(selector: Selector, clusters: Mapping[str, Cluster]) -> tuple[dict[str, Cluster], object]:
    return {name: one for name, one in clusters.items() if selector.matches(one.all_labels)}, clusters


def _fingerprints(profile: Profile) -> tuple[list[str], object]:
    """A text for each release that changes when the release does. The profile is returned to keep its id in use.

    Comparing the models would not do: to Python `true` equals `1`, and a field that is set equals one that is left to
    the defaults.
    """
    return [
        repr([(name, getattr(part, name)) for part in (r, *r.overrides) for name in sorted(part.model_fields_set)])
        for r in profile.releases
    ], profile


def _resolver(fleet: Fleet, profile: Profile, release: Release, tenant: Tenant | None) -> ReleaseResolver:
    blank = Wanted(
        profile.name,
        profile.priority,
        fleet.defaults,
        release.depends_on,
        profile.rollout,
        values_from=release.values_from,
        previously=release.previously,
        tenant=tenant,
        queues=profile.on_push == "queue",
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
