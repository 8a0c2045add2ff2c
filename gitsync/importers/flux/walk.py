"""Follows one cluster's Kustomizations from its path, as kustomize-controller would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from gitsync.base.errors import GitsyncError
from gitsync.fleet import manifest_text
from gitsync.importers import building
from gitsync.importers.building import Builder, Built
from gitsync.importers.checkout import Artifact, inside
from gitsync.importers.drafts import Conversion, Place, Unconvertible, converting, given
from gitsync.importers.flux import artifacts, known_fields
from gitsync.importers.flux.own_source import OwnSource, followed_by
from gitsync.importers.flux.variables import Variables, as_text
from gitsync.importers.remote_bases import RemoteBase
from gitsync.model.manifests import Json
from gitsync.objects.other_tools import flux_policy

Name: TypeAlias = tuple[str, str, str]  # kind, namespace, name

HOME = "flux-system"  # the namespace and the name of what `flux bootstrap` makes


def named_by(reference: Json, namespace: str) -> Name:
    """What a reference of an object in this namespace points to."""
    return reference["kind"], reference.get("namespace") or namespace, reference["name"]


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
    remotes: list[RemoteBase] = field(default_factory=list)
    variables: Variables = field(default_factory=Variables)
    obstacles: list[str] = field(default_factory=list)  # for each release that it brings

    def refers_to(self, reference: Json) -> Name:
        return named_by(reference, self.namespace)

    @property
    def edits(self) -> Json:
        """What Flux writes into the kustomization at its path."""
        named = {name: self.spec.get(name) for name in ("namePrefix", "nameSuffix", "patches", "images", "components")}
        return given(namespace=self.spec.get("targetNamespace"), **named)

    @property
    def has_unseen_text(self) -> bool:
        return bool(self.elsewhere or self.remotes) or any(manifest_text.is_encrypted(one.obj) for one in self.applied)

    @property
    def all_obstacles(self) -> list[str]:
        return [*(self.parent.all_obstacles if self.parent else ()), *self.obstacles]


class Walk:
    def __init__(self, builder: Builder, conversion: Conversion, path: str, hints: Hints) -> None:
        self.kustomizations: dict[tuple[str, str], Kustomization] = {}
        self.objects: dict[Name, Applied] = {}
        self.root = Kustomization(HOME, HOME, {"prune": True}, Place(inside(path), None, "Kustomization", HOME))
        self._builder = builder
        self._conversion = conversion
        self._path = inside(path)
        self._own = OwnSource(builder.checkout, self._path)
        self._home: Name = ("GitRepository", HOME, HOME)  # the root's source
        self._hints = hints
        self._pending: list[Kustomization] = []

    def run(self) -> None:
        try:
            self._start()
        except Unconvertible as error:
            raise GitsyncError(f"{self._path or '.'}: {error}") from None
        while self._pending:
            # One may be defined before the source or the variables that another brings.
            self._pending.remove(first := min(self._pending, key=self._lacks))
            with converting(self._conversion, first.place):
                self._follow(first)

    def _start(self) -> None:
        """The cluster's path has the Kustomization that applies it, and that one's source. A first build finds them."""
        root, files = self.root, artifacts.of_repository(self._builder.checkout.files(self._builder.checkout.root), {})
        objects = [building.read(one.text) for one in self._builder.build(self._builder.inputs(files, self._path, {}))]
        own = [obj for obj in objects if obj["kind"] == "Kustomization" and isinstance(obj.get("spec"), dict)]
        by_its_path = (obj for obj in own if inside(str(obj["spec"].get("path"))) == self._path)
        if found := next((obj for obj in own if obj["metadata"]["name"] == HOME), None) or next(by_its_path, None):
            root.namespace, root.name = found["metadata"].get("namespace") or HOME, found["metadata"]["name"]
            root.spec = found["spec"]
            self._home = root.refers_to({"kind": "GitRepository", "name": HOME} | (root.spec.get("sourceRef") or {}))
        sources = (obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == self._home[::2])
        source = next((obj.get("spec") or {} for obj in sources), {})
        self._own.urls.update(filter(None, [source.get("url")]))
        root.spec = root.spec | {"path": self._path}
        self.kustomizations[root.namespace, root.name] = root
        root.obstacles += known_fields.KUSTOMIZATION.obstacles(
            root.spec, root.place, self._conversion, f"{root.name}'s "
        )
        root.obstacles += self._of_own_source(self._home, source, root.place)
        self._build(root, self._own.files(self._in_git(self._home, source), self._path) or files)

    def is_this_repository(self, name: Name) -> bool:
        """True of the root's source, of any other with its URL, and of the Flux Operator's, which is in no file."""
        if name[0] not in ("GitRepository", "OCIRepository", "Bucket"):
            return False
        if name == self._home or name not in self.objects:
            return name == self._home or name[1] == self.root.namespace
        source = self.objects[name].obj["spec"]
        return self._own.has_the_url(source) and bool(self._own.root_for(self._in_git(name, source)))

    def files_of(self, name: Name, path: str, place: Place, obstacles: list[str]) -> Artifact:
        """The files of a source that is this repository. Adds to `obstacles` what of it cannot be converted."""
        source = self.objects[name].obj["spec"] if name in self.objects else {}
        obstacles += self._of_own_source(name, source, place)
        return self._own.files(self._in_git(name, source), path)

    def _in_git(self, name: Name, source: Json) -> Json:
        return source if name[0] == "GitRepository" else {}

    def _of_own_source(self, name: Name, source: Json, place: Place) -> list[str]:
        what, fields = f"the {name[0]} {name[2]}", known_fields.SOURCES.get(name[0])
        # Its credentials are no loss, since nothing reads the old repository any more.
        found = fields.obstacles(source, place, Conversion(), f"{what}'s ") if fields else []
        root, ref = self._own.root_for(self._in_git(name, source)), followed_by(source) or "a range of tags"
        if not root:
            found.append(f"{what} has the ref {ref}, which is not here; import in a clone that has it checked out")
        elif root != self._builder.checkout.root or not followed_by(source):
            cure = "the new fleet has one branch for all clusters, so stage changes with a rollout"
            self._conversion.warn(self.root.place, f"{what} follows {ref}, and was read there; {cure}")
        return found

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
        of = f"the Kustomization {one.name}'s "
        one.obstacles += known_fields.KUSTOMIZATION.obstacles(one.spec, one.place, self._conversion, of)
        source = one.refers_to(one.spec["sourceRef"])
        if found := self._generator_of(source):
            self._build(one, self._generated(*found, one))
        elif self.is_this_repository(source):
            self._build(one, self.files_of(source, one.spec.get("path") or "", one.place, one.obstacles))
        elif source in self.objects and source[0] == "GitRepository":
            one.elsewhere, one.variables = self.objects[source], self._variables(one, [])
        else:
            what = "is no Git repository" if source in self.objects else "is not defined in this repository"
            raise Unconvertible(
                f"its source {'/'.join(source)} {what}; commit its files, and list them under manifests"
            )

    def _build(self, one: Kustomization, artifact: Artifact) -> None:
        folder, edits = inside(one.spec.get("path") or ""), one.edits
        if one.spec.get("ignoreMissingComponents"):
            edits["components"] = building.existing_components(artifact, folder, edits.get("components", ()))
        inputs = self._builder.inputs(artifact, folder, edits)
        if inputs.has_charts:
            raise Unconvertible("it has helmCharts, which Flux does not build; list it under manifests by hand")
        one.remotes = inputs.remotes
        self._apply(one, self._builder.build(inputs))

    def _generator_of(self, source: Name) -> tuple[Applied, Json] | None:
        generators = (found for name, found in self.objects.items() if name[:2] == ("ArtifactGenerator", source[1]))
        pairs = ((one, artifact) for one in generators for artifact in one.obj["spec"]["artifacts"])
        return next((pair for pair in pairs if source[0] == "ExternalArtifact" and pair[1]["name"] == source[2]), None)

    def _generated(self, generator: Applied, artifact: Json, one: Kustomization) -> Artifact:
        first_folder = artifact["copy"][0]["from"].split("/")[1:-1][:1]
        sources = {
            source["alias"]: self.files_of(name, "".join(first_folder), one.place, one.obstacles)
            for source in generator.obj["spec"]["sources"]
            if self.is_this_repository(name := named_by(source, generator.name[1]))
        }
        return artifacts.generated(artifact["copy"], sources)

    def _variables(self, one: Kustomization, own: list[Json]) -> Variables:
        """`own` are the objects that it applies itself, which it can read from its second round on."""
        post_build, variables = (
            one.spec.get("postBuild") or {},
            Variables(outer=one.parent.variables if one.parent else None),
        )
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
                variables.define(variable, text)
        for variable, value in (post_build.get("substitute") or {}).items():
            variables.define(variable, as_text(value))
        return variables

    def _apply(self, one: Kustomization, built: list[Built]) -> None:
        before = [building.read(each.text) for each in built]
        variables = one.variables = self._variables(one, before)
        for each, obj in zip(built, before, strict=True):
            with converting(self._conversion, each.place):
                own = Variables() if flux_policy(obj, "substitute") == "disabled" else variables
                self._note(Applied(building.read(own.applied(each.text)), each, one, own))

    def _note(self, applied: Applied) -> None:
        other = self.objects.setdefault(applied.name, applied)
        if other is not applied and other.obj["apiVersion"] == applied.obj["apiVersion"]:
            if other.obj != applied.obj:
                raise Unconvertible(f"{other.place.file} has it too, in another form, and that one is taken; keep one")
            return
        applied.by.applied.append(applied)
        kind, namespace, name = applied.name
        if kind == "FluxInstance":
            self._own.urls.update(filter(None, [(applied.obj["spec"].get("sync") or {}).get("url")]))
        if kind == "Kustomization" and applied.is_of_flux and (namespace, name) not in self.kustomizations:
            found = Kustomization(namespace, name, dict(applied.obj["spec"]), applied.place, applied.by)
            self.kustomizations[namespace, name] = found
            found.obstacles += (
                f"the Kustomization {name} has a function or a default on ${{{variable}}}, which only the cluster "
                f"knows; import again with --var {variable}=VALUE"
                for variable in sorted(applied.variables.changed_unseen(applied.built.text))
            )
            self._pending.append(found)

    def applied(self) -> Iterator[Applied]:
        return (applied for one in self.kustomizations.values() for applied in one.applied)
