"""Finds the files behind one entry of `manifests`, without building anything."""

import posixpath
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from gitsync.base import goyaml, yamltext
from gitsync.base.errors import FileError, GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.fleet import kustomization, kustomization_edits, manifest_text, mistyped
from gitsync.mirror import FOLDER, ObjectStore, Tree
from gitsync.model import digest, values
from gitsync.model.fields import is_on_this_machine
from gitsync.model.helm_charts import HelmChartsEntry
from gitsync.model.release_input import Chart, File, InnerChart, Manifests, Unit, Use
from gitsync.model.schema import ChartSpec, ManifestsEntry
from gitsync.model.values import EncryptedValues, PlainValues

T = TypeVar("T")
Remember: TypeAlias = Callable[[Hashable, Callable[[], Any]], Any]

_PARSED_AT_ONCE = 200_000  # bytes. A larger file is parsed only by the step that needs it.


@dataclass
class Finder:
    tree: Tree
    prefix: str
    remember: Remember
    find_chart: Callable[[ChartSpec], Chart]

    def manifests(self, entry: ManifestsEntry) -> Manifests | None:
        """None if nothing is there."""
        if not (found := self.tree.find(path := entry.path)):
            return None
        is_a_folder = found[1].mode == FOLDER
        folder = found[0] if is_a_folder else posixpath.dirname(found[0])
        may_be_built = is_a_folder or posixpath.basename(path) in kustomization.FILE_NAMES
        own = self._kustomization_in(folder) if may_be_built else None
        own = own if own and entry.reads(posixpath.basename(own)) else None
        parts: list[tuple[str, str | None]] = [(folder, None)]
        if not own:
            parts = list(self._in_folder(folder, entry)) if is_a_folder else [(path, found[1].id)]
        if entry.is_adapted and parts:
            units: tuple[Unit, ...] = (self._adapted(entry, folder, own, [part for part, _ in parts]),)
        else:
            units = tuple(self._plain(part, blob) if blob else self._kustomization(part) for part, blob in parts)
        result = Manifests(self.prefix, path, units, partial(_content, self.tree.store))
        if all(file.objects == 0 for file in result.files):
            raise result.emptiness()
        return result

    def _in_folder(self, folder: str, entry: ManifestsEntry) -> Iterator[tuple[str, str | None]]:
        """Each file with its blob, and then each folder that has a kustomization."""
        built = []

        def passed_over(path: str, is_folder: bool) -> bool:
            if posixpath.basename(path)[0] in ".#":
                return True
            inner = self.tree.find(posixpath.join(folder, path))
            if not (inner and inner[1].mode == FOLDER):
                return not (path.lower().endswith(manifest_text.ENDINGS) and entry.reads(path))
            own = self._kustomization_in(inner[0])
            if is_built := bool(own and entry.reads(f"{path}/{posixpath.basename(own)}")):
                built.append(inner[0])
            return is_built

        for path, blob, _ in sorted(self.tree.walk(folder, passed_over)):
            yield posixpath.join(folder, path), blob
        yield from ((inner, None) for inner in sorted(built))

    def _adapted(self, entry: ManifestsEntry, folder: str, own: str | None, parts: list[str]) -> Unit:
        """The unit with the entry's edits. `own` is its kustomization's path; plain files get one that lists them."""
        if own:
            self._parsed(own, _outline)  # its own faults come first
            documents = self._parsed(own, manifest_text.documents)
            fields = documents[0][0] if documents else {}
        else:
            fields = {"resources": [posixpath.relpath(f"/{part}", f"/{folder}") for part in parts]}
        text = yamltext.dump(kustomization_edits.edited(fields, entry.kustomize.as_written if entry.kustomize else {}))
        namespace = next((overlay.namespace for overlay in entry.overlays if overlay.namespace), None)
        unit = self._kustomization(
            folder, (own or posixpath.join(folder, kustomization.FILE_NAMES[0]), text), namespace
        )
        overlays = tuple(yamltext.dump(kustomization_edits.edited({}, one.as_written)) for one in entry.overlays)
        substitute = None if entry.substitute is None else tuple(sorted(entry.substitute.items()))
        whole = digest.of_bytes(to_json([unit.id, text, overlays, substitute]).encode())
        return replace(unit, id=whole, overlays=overlays, substitute=substitute)

    def _plain(self, path: str, blob: str) -> Unit:
        return Unit(blob, (self._file(path, blob, None),))

    def _kustomization(self, root: str, edited: tuple[str, str] | None = None, outer: str | None = None) -> Unit:
        """Collects all that a kustomization names. `edited` replaces its file; `outer` is an overlay's namespace."""
        files: dict[str, File] = {}
        links: dict[str, str] = {}
        charts: dict[str, list[InnerChart]] = {}  # by the kustomization that lists them
        seen: set[tuple[str, Use, str | None]] = set()

        def add_folder(folder: str, named_in: str, use: Use, user: str, namespace: str | None) -> None:
            instead = edited if folder == root else None
            if not (path := instead[0] if instead else self._kustomization_in(folder)):
                raise FileError(f"{folder} has no kustomization.yaml; add one, or name its files", None, named_in)
            if (folder, use, namespace) in seen:  # Kustomize itself reports a cycle
                return
            seen.add((folder, use, namespace))
            if path == self._kustomization_in(folder):
                add_file(path, Use.OBJECTS, user)
            if instead:
                names, for_helm = self.remember(("edited", instead[1]), lambda: _outline(instead[1]))
            else:
                names, for_helm = self._parsed(path, _outline)
            namespace, is_a_plugin = for_helm.namespace or namespace, use is Use.PLUGIN
            for name, inner in names:
                add(folder, name, use if is_a_plugin else inner, path, user if is_a_plugin else folder, namespace)
            listed = [self._inner_chart(path, entry, for_helm.chart_home, namespace) for entry in for_helm.entries]
            if charts.setdefault(path, listed) != listed:
                cure = "give each its own entry in manifests"
                raise FileError(f"its helmCharts are used in two namespaces; {cure}", None, self.prefix + path)

        def add_file(path: str, use: Use, user: str) -> None:
            if use is not Use.VALUES or path not in files:  # it may be a generator's file too
                files[path] = self._file(path, self.tree.blob(path) or "", use)
            for name, inner in self._parsed(path, _names_in_plugin) if use is Use.PLUGIN else ():
                add(user, name, inner, path, user, None)

        def add(folder: str, name: str, use: Use, named_in: str, user: str, namespace: str | None) -> None:
            try:
                found = self.tree.find(posixpath.join(folder, name))
            except GitsyncError as error:
                raise FileError(str(error), None, self.prefix + named_in) from None
            if not found:
                raise FileError(f"names {name}, which does not exist; commit it", None, self.prefix + named_in)
            if (as_named := posixpath.normpath(posixpath.join(folder, name))) != (found[0] or "."):
                links[as_named] = found[0]
            if found[1].mode == FOLDER:
                add_folder(found[0], self.prefix + named_in, use, user, namespace)
            else:
                add_file(found[0], use, user)

        add_folder(root, "", Use.OBJECTS, root, outer)
        relative = ((posixpath.relpath(f"/{path}", f"/{root}"), file.blob) for path, file in files.items())
        whole = digest.of_files([*relative, *((f"link {name}", real) for name, real in links.items())])
        inner_charts = tuple(one for listed in charts.values() for one in listed)
        return Unit(whole, tuple(files.values()), root, tuple(sorted(links.items())), inner_charts, edited)

    def _inner_chart(self, path: str, entry: HelmChartsEntry, chart_home: str, namespace: str | None) -> InnerChart:
        """`path` is the kustomization's. As for Kustomize, a copy in the repository comes before a pull."""
        folder, origin = posixpath.dirname(path), self.prefix + path
        copy = posixpath.join(folder, chart_home, entry.folder)
        chart = self.find_chart(
            _to_pull(entry) if entry.repo and not self.tree.find(copy) else ChartSpec.model_construct(path=copy)
        )
        files = [self._values(posixpath.join(folder, name)) for name in entry.values_files]
        first, others = files[: bool(entry.values_file)], files[bool(entry.values_file) :]
        layers = (*(first or [PlainValues(origin, {})]), PlainValues(origin, entry.values_inline), *others)
        return InnerChart(path, chart, entry.namespace or namespace, entry, layers)

    def _values(self, path: str) -> PlainValues | EncryptedValues:
        blob, read = self.tree.blob(path) or "", partial(values.read_layer, origin=self.prefix + path)
        layer: PlainValues | EncryptedValues = self._read(path, blob, values.read_layer, read)
        return layer

    def _kustomization_in(self, folder: str) -> str | None:
        paths = (posixpath.join(folder, name) for name in kustomization.FILE_NAMES)
        return next((path for path in paths if self.tree.find(path)), None)

    def _parsed(self, path: str, parse: Callable[[str], T]) -> T:
        found: T = self._read(path, self.tree.blob(path) or "", parse, lambda data: parse(manifest_text.decoded(data)))
        return found

    def _file(self, path: str, blob: str, use: Use | None) -> File:
        """`use` is None for a plain manifest."""
        file: File = self._read(path, blob, use, lambda content: _described(path, blob, use, content))
        return file

    def _read(self, path: str, blob: str, purpose: Hashable, make: Callable[[bytes], Any]) -> Any:
        def attempt() -> Any:
            try:
                return make(self.tree.store.read(blob, self.prefix + path, manifest_text.MAX_BYTES))
            except FileError as error:
                return FileError(str(error), error.line, self.prefix + path)

        found = self.remember(("manifest", self.prefix, path, blob, purpose), attempt)
        if isinstance(found, FileError):
            raise found.with_traceback(None)
        return found


def _outline(text: str) -> tuple[list[tuple[str, Use]], kustomization.ForHelm]:
    return list(kustomization.names_in(text)), kustomization.for_helm(text)


def _names_in_plugin(text: str) -> list[tuple[str, Use]]:
    return list(kustomization.names_in_plugin(text))


def _to_pull(entry: HelmChartsEntry) -> ChartSpec:
    repo, version = str(entry.repo).rstrip("/"), entry.version or (">0.0.0-0" if entry.devel else "*")
    if not repo.startswith("oci://"):
        return ChartSpec.model_construct(repo=repo, name=entry.name, version=version)
    return ChartSpec.model_construct(oci=f"{repo}/{entry.name}", version=version, plain_http=is_on_this_machine(repo))


def _described(path: str, blob: str, use: Use | None, content: bytes) -> File:
    text = content.decode(errors="replace") if use in (Use.DATA, Use.SECRET_DATA) else manifest_text.decoded(content)
    encrypted, objects = use is not Use.DATA and "ENC[AES256_GCM," in text and "sops" in text, None
    if use is None and len(content) <= _PARSED_AT_ONCE:
        documents = manifest_text.documents(text)
        plain = [(document, line) for document, line in documents if not manifest_text.is_encrypted(document)]
        found = [obj for document, line in plain for obj in manifest_text.objects_in(document, line)]
        text, encrypted = to_json([document for document, _ in documents]), len(plain) < len(documents)
        objects = len(found) + encrypted
    elif use is Use.OBJECTS and not text.strip():
        objects = 0
    elif use not in (Use.DATA, Use.SECRET_DATA):
        goyaml.limit_aliases(text)
    misspelt = tuple(mistyped.variables(text)) if len(content) <= _PARSED_AT_ONCE else ()
    return File(path, blob, use or Use.OBJECTS, encrypted, values.references(text), misspelt, objects)


def _content(store: ObjectStore, file: File) -> bytes:
    return store.read_or_heal(file.blob, file.path, manifest_text.MAX_BYTES)
