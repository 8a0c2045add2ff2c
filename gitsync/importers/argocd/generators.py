"""The sets of parameters that an ApplicationSet's generators yield."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from gitsync.base import goyaml
from gitsync.importers.argocd import known_fields
from gitsync.importers.argocd.clusters import ArgoCluster
from gitsync.importers.argocd.repository import Repository
from gitsync.importers.argocd.templates import Language, flat, normalized
from gitsync.importers.checkout import Artifact
from gitsync.importers.drafts import Place, Unconvertible
from gitsync.model.manifests import Json, mapping_at
from gitsync.model.selectors import Requirement, Selector
from gitsync.model.values import merge
from gitsync.objects.hub_objects import ARGO_CD_LABEL

KINDS = ("clusters", "git", "list", "matrix", "merge")
_LIVE = ("clusterDecisionResource", "plugin", "pullRequest", "scmProvider")


class Parameters(NamedTuple):
    values: Json
    cluster: ArgoCluster | None = None  # the one that a cluster generator has made them of


@dataclass
class Generators:
    language: Language
    clusters: Sequence[ArgoCluster]
    at_hand: Repository
    place: Place
    # The selectors of the cluster generators so far: those that decide which clusters get it, and the others.
    deciding: dict[Selector, None] = field(default_factory=dict)
    overriding: dict[Selector, None] = field(default_factory=dict)

    def of(self, generator: Json, outer: Json | None = None, *, decides: bool = True) -> list[Parameters]:
        """`outer` are the parameters of the first generator of a matrix."""
        if live := [kind for kind in _LIVE if kind in generator]:
            raise Unconvertible(
                f"its {live[0]} generator needs a live service; export the Applications that it has made"
            )
        if obstacles := known_fields.GENERATOR.obstacles(generator, self.place, self.at_hand.conversion):
            raise Unconvertible(obstacles[0])
        found: list[Parameters] = []
        for kind in (kind for kind in KINDS if generator.get(kind) is not None):
            spec = generator[kind]
            if kind in ("matrix", "merge"):
                found += (self._matrix if kind == "matrix" else self._merge)(spec, outer or {}, decides)
                continue
            own = {name: value for name, value in spec.items() if name not in ("values", "template")}
            own = self.language.filled(own, [outer])[0] if outer else own
            sets = (
                self._clusters(own, decides)
                if kind == "clusters"
                else self._git(own)
                if kind == "git"
                else self._list(own)
            )
            found += self._with_values(list(sets), spec.get("values"), outer or {})
        selector = selector_of(self.language.filled(generator.get("selector") or {}, [outer or {}])[0])
        return [one for one in found if selector.matches(flat(one.values))] if selector.requirements else found

    def _shaped(self, nested: Json) -> Json:
        return nested if self.language.is_go else flat(nested)

    def _with_values(self, sets: list[Parameters], values: Json | None, outer: Json) -> list[Parameters]:
        if not values:
            return sets
        filled = self.language.filled(flat(values), [merge([one.values, outer]) for one in sets])
        return [
            one._replace(values=one.values | self._shaped({"values": own}))
            for one, own in zip(sets, filled, strict=True)
        ]

    def _clusters(self, spec: Json, decides: bool) -> Iterator[Parameters]:
        """Only an empty selector yields Argo CD's own cluster, if that has no Secret."""
        whole = selector_of(spec.get("selector") or {})
        selector = Selector(tuple(one for one in whole.requirements if one.key != ARGO_CD_LABEL))
        (self.deciding if decides else self.overriding)[selector] = None
        for cluster in self.clusters:
            if selector.matches(cluster.selected_by) if cluster.has_a_secret else not whole.requirements:
                names = {"name": cluster.own_name, "nameNormalized": normalized(cluster.own_name)}
                labels = {ARGO_CD_LABEL: "cluster", **cluster.labels} if cluster.has_a_secret else {}
                metadata = {"labels": labels, "annotations": dict(cluster.annotations)}
                fields = names | {"server": cluster.server, "project": cluster.project, "metadata": metadata}
                yield Parameters(self._shaped(fields), cluster)

    def _list(self, spec: Json) -> Iterator[Parameters]:
        more = (element for node in goyaml.parse(spec.get("elementsYaml") or "") for element in goyaml.typed(node))
        return (Parameters(self._shaped(element)) for element in (*(spec.get("elements") or ()), *more))

    def _git(self, spec: Json) -> Iterator[Parameters]:
        rules = spec.get("directories") or spec["files"]
        start = posixpath.dirname(re.split(r"[*?\[]", rules[0]["path"])[0])
        if (files := self.at_hand.files(spec["repoURL"], spec.get("revision"), start, self.place)) is None:
            cure = "import a clone of that, or export the Applications that it has made"
            raise Unconvertible(
                f"its git generator reads {spec['repoURL']} at {spec.get('revision') or 'HEAD'}; {cure}"
            )
        prefix = spec.get("pathParamPrefix")
        if spec.get("directories"):
            for folder in _chosen(_folders_of(files), rules, _matches_each_part):
                yield Parameters(self._of_a_path(folder, {}, prefix))
            return
        for name in _chosen(files, rules, fnmatchcase):
            content: Json | list[Json] = next(map(goyaml.typed, goyaml.parse(files[name].read_bytes())), {})
            of_the_file = {
                "filename": posixpath.basename(name),
                "filenameNormalized": normalized(posixpath.basename(name)),
            }
            path = self._of_a_path(posixpath.dirname(name) or ".", of_the_file, prefix)
            yield from (
                Parameters(self._shaped(one) | path) for one in (content if isinstance(content, list) else [content])
            )

    def _of_a_path(self, folder: str, more: Json, prefix: str | None) -> Json:
        name, segments = posixpath.basename(folder), folder.split("/")
        parts = {"basename": name, "basenameNormalized": normalized(name), **more}
        if self.language.is_go:
            nested = {"path": {"path": folder, "segments": segments, **parts}}
            return {prefix: nested} if prefix else nested
        path = f"{prefix}.path" if prefix else "path"
        return {path: folder, **flat(parts, path), **{f"{path}[{number}]": one for number, one in enumerate(segments)}}

    def _matrix(self, spec: Json, outer: Json, decides: bool) -> Iterator[Parameters]:
        if len(spec["generators"]) != 2:
            raise Unconvertible("a matrix takes two generators; mend it, and import again")
        first, second = spec["generators"]
        for one in self.of(first, outer, decides=decides):
            for other in self.of(second, merge([one.values, outer]), decides=decides):
                yield Parameters(merge([other.values, one.values]), one.cluster or other.cluster)

    def _merge(self, spec: Json, outer: Json, decides: bool) -> Iterator[Parameters]:
        def by_key(generator: Json, decides: bool) -> dict[str, Parameters]:
            sets = self.of(generator, outer, decides=decides)
            found = {goyaml.to_json([one.values.get(key) for key in spec["mergeKeys"]]): one for one in sets}
            if len(found) < len(sets):
                raise Unconvertible("its mergeKeys do not tell its parameters apart, for Argo CD either; mend them")
            return found

        first = by_key(spec["generators"][0], decides)
        later = [by_key(generator, False) for generator in spec["generators"][1:]]
        for key, one in first.items():
            yield one._replace(values=merge([one.values, *(sets[key].values for sets in later if key in sets)]))


def selector_of(spec: Json) -> Selector:
    labels = (Requirement(key, (text,)) for key, text in flat(mapping_at(spec, "matchLabels")).items())
    expressions = (
        Requirement(one["key"], tuple(flat(one.get("values") or []).values()) or None, "Not" in one["operator"])
        for one in spec.get("matchExpressions") or ()
    )
    return Selector((*labels, *expressions))


def _folders_of(files: Artifact) -> set[str]:
    paths = (name.split("/")[:-1] for name in files)
    folders = {"/".join(parts[:depth]) for parts in paths for depth in range(1, len(parts) + 1)}
    return {folder for folder in folders if "/." not in f"/{folder}"}


def _matches_each_part(path: str, glob: str) -> bool:
    parts, globs = path.split("/"), glob.replace("[^", "[!").split("/")  # Go's way to negate
    return len(parts) == len(globs) and all(map(fnmatchcase, parts, globs))


def _chosen(names: Iterable[str], rules: list[Json], matches: Callable[[str, str], bool]) -> list[str]:
    def is_named(name: str, *, exclude: bool) -> bool:
        return any(matches(name, rule["path"]) for rule in rules if bool(rule.get("exclude")) == exclude)

    return sorted(name for name in names if is_named(name, exclude=False) and not is_named(name, exclude=True))
