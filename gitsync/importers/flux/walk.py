"""Follows one cluster's Kustomizations from its path, as kustomize-controller would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.importers.drafts import Place, Unconvertible, converting
from gitsync.importers.flux import artifacts, building
from gitsync.importers.flux.artifacts import Artifact
from gitsync.importers.flux.building import Builder, Built
from gitsync.importers.flux.variables import Variables, as_text
from gitsync.model.manifests import Json, annotations

Name: TypeAlias = tuple[str, str, str]  # kind, namespace, name

HOME = "flux-system"  # the namespace and the name of what `flux bootstrap` makes


def named_by(reference: Json, namespace: str) -> Name:
    """What a reference of an object in this namespace points to."""
    return reference["kind"], reference.get("namespace") or namespace, reference["name"]


def policy(obj: Json, name: str) -> str:
    """What an object's label or annotation tells kustomize-controller, in lower case."""
    notes = (obj["metadata"].get("labels") or {}) | annotations(obj)
    return str(notes.get(f"kustomize.toolkit.fluxcd.io/{name}", "")).lower()


@dataclass(frozen=True)
class Hints:
    """What the repository cannot tell."""

    variables: Mapping[str, str] = field(default_factory=dict)
    substitute_from: tuple[Json, ...] = ()  # what admission adds to every Kustomization


@dataclass(eq=False)
class Applied:
    """An object as Flux applies it."""

    obj: Json
    built: Built
    by: "Kustomization"
    variables: Variables

    @property
    def name(self) -> Name:
        return self.obj["kind"], self.obj["metadata"].get("namespace", ""), self.obj["metadata"]["name"]

    @property
    def place(self) -> Place:
        return self.built.place._replace(name=self.name[2])

    @property
    def is_of_flux(self) -> bool:
        return str(self.obj["apiVersion"]).partition("/")[0].endswith((".fluxcd.io", "fluxcd.controlplane.io"))

    @property
    def is_generated(self) -> bool:
        return not self.built.source and self.obj["kind"] in ("ConfigMap", "Secret")


@dataclass(eq=False)
class Kustomization:
    namespace: str
    name: str
    spec: Json
    place: Place
    parent: "Kustomization | None" = None
    applied: list[Applied] = field(default_factory=list)
    elsewhere: Applied | None = None  # its source, if that is another repository

    def refers_to(self, reference: Json) -> Name:
        return named_by(reference, self.namespace)


class Walk:
    def __init__(self, builder: Builder, repository: Artifact, path: str, hints: Hints) -> None:
        self.kustomizations: dict[tuple[str, str], Kustomization] = {}
        self.objects: dict[Name, Applied] = {}
        self._builder = builder
        self._repository = repository
        self._path = artifacts.inside(path)
        self._hints = hints
        self._pending: list[Kustomization] = []

    def run(self) -> None:
        root = Kustomization(
            HOME, HOME, {"path": self._path, "prune": True}, Place(self._path, None, "Kustomization", HOME)
        )
        try:
            built = self._builder.build(self._repository, root.spec)
            own = (obj for one in built if (obj := building.read(one.text))["kind"] == "Kustomization")
            if spec := next((obj["spec"] for obj in own if obj["metadata"]["name"] == HOME), None):
                root.spec = spec | {"path": self._path}
                built = self._builder.build(self._repository, root.spec)
            self.kustomizations[HOME, HOME] = root
            self._apply(root, built)
        except Unconvertible as error:
            raise GitsyncError(f"{self._path or '.'}: {error}") from None
        while self._pending:
            # One may be defined before the source or the variables that another brings.
            self._pending.remove(first := min(self._pending, key=self._lacks))
            with converting(self._builder.conversion, first.place):
                self._follow(first)

    def is_this_repository(self, name: Name) -> bool:
        """Bootstrap's own source is, and any other with its URL. That of an operator's sync is in no file."""
        source, home = self.objects.get(name), self.objects.get((name[0], HOME, HOME))
        if name[0] not in ("GitRepository", "OCIRepository", "Bucket"):
            return False
        if source is None or source is home:
            return name[1] == HOME
        return bool(home and all(source.obj["spec"].get(part) == home.obj["spec"].get(part) for part in ("url", "ref")))

    def files_of(self, path: str) -> Artifact:
        """This repository as a source has it. An OCI artifact may be made of one of its folders."""
        roots = ("", *map(str, list(PurePosixPath(self._path).parents)[-2::-1]))
        return next(
            (files for root in roots if artifacts.below(files := artifacts.below(self._repository, root), path)), {}
        )

    def _lacks(self, one: Kustomization) -> tuple[bool, bool]:
        try:
            source = one.refers_to(one.spec["sourceRef"])
            is_known = source in self.objects or self.is_this_repository(source) or self._generator_of(source)
            return not is_known, bool(self._variables(one, []).unseen)
        except (KeyError, TypeError, AttributeError, ValueError):  # following it says what is wrong
            return False, False

    def _follow(self, one: Kustomization) -> None:
        if one.spec.get("kubeConfig"):
            raise Unconvertible("it is applied to another cluster; import its path again, with --cluster for that one")
        source = one.refers_to(one.spec["sourceRef"])
        if found := self._generator_of(source):
            artifact = self._generated(*found)
        elif self.is_this_repository(source):
            artifact = self.files_of(one.spec.get("path") or "")
        elif source in self.objects and source[0] == "GitRepository":
            one.elsewhere = self.objects[source]
            return
        else:
            what = "is no Git repository" if source in self.objects else "is not defined in this repository"
            raise Unconvertible(
                f"its source {'/'.join(source)} {what}; commit its files, and list them under manifests"
            )
        self._apply(one, self._builder.build(artifact, one.spec))

    def _generator_of(self, source: Name) -> tuple[Applied, Json] | None:
        generators = (found for name, found in self.objects.items() if name[:2] == ("ArtifactGenerator", source[1]))
        pairs = ((one, artifact) for one in generators for artifact in one.obj["spec"]["artifacts"])
        return next((pair for pair in pairs if source[0] == "ExternalArtifact" and pair[1]["name"] == source[2]), None)

    def _generated(self, generator: Applied, artifact: Json) -> Artifact:
        first_folder = artifact["copy"][0]["from"].split("/")[1:-1][:1]
        sources = {
            source["alias"]: self.files_of("".join(first_folder))
            for source in generator.obj["spec"]["sources"]
            if self.is_this_repository(named_by(source, generator.name[1]))
        }
        return artifacts.generated(artifact["copy"], sources)

    def _variables(self, one: Kustomization, own: list[Json]) -> Variables:
        """`own` are the objects that it applies itself, which it can read from its second round on."""
        post_build, variables = one.spec.get("postBuild") or {}, Variables()
        variables.always = post_build.get("substituteStrategy") == "Always"
        for reference in (*self._hints.substitute_from, *(post_build.get("substituteFrom") or ())):
            name = one.refers_to(reference)
            among_its_own = (obj for obj in own if (obj["kind"], obj["metadata"]["name"]) == name[::2])
            if source := self.objects[name].obj if name in self.objects else next(among_its_own, None):
                variables.read(source)
            else:
                variables.unseen.append(f"the {name[0]} {name[1]}/{name[2]}")
        for variable, text in self._hints.variables.items():
            if variables.where(variable):
                variables.set(variable, text)
        for variable, value in (post_build.get("substitute") or {}).items():
            variables.set(variable, as_text(value))
        return variables

    def _apply(self, one: Kustomization, built: list[Built]) -> None:
        before = [building.read(each.text) for each in built]
        variables = self._variables(one, before)
        for each, obj in zip(built, before, strict=True):
            with converting(self._builder.conversion, each.place):
                own = Variables() if policy(obj, "substitute") == "disabled" else variables
                self._note(Applied(building.read(own.applied(each.text)), each, one, own))

    def _note(self, applied: Applied) -> None:
        other = self.objects.setdefault(applied.name, applied)
        if other is not applied and other.obj["apiVersion"] == applied.obj["apiVersion"]:
            if other.obj != applied.obj:
                raise Unconvertible(f"{other.place.file} has it too, in another form, and that one is taken; keep one")
            return
        applied.by.applied.append(applied)
        kind, namespace, name = applied.name
        if kind == "Kustomization" and applied.is_of_flux and (namespace, name) not in self.kustomizations:
            found = Kustomization(namespace, name, dict(applied.obj["spec"]), applied.place, applied.by)
            self.kustomizations[namespace, name] = found
            self._pending.append(found)

    def applied(self) -> Iterator[Applied]:
        return (applied for one in self.kustomizations.values() for applied in one.applied)
