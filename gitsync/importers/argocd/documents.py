"""Finds Argo CD's own objects: in an export, or in the files of a repository."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError, Problems
from gitsync.fleet import kustomization, manifest_text
from gitsync.importers import building
from gitsync.importers.building import Builder, Inputs
from gitsync.importers.checkout import Artifact, below, inside
from gitsync.importers.drafts import Conversion, Place, converting
from gitsync.model import marks
from gitsync.model.manifests import Json, mapping_at
from gitsync.objects.hub_objects import ARGO_CD_LABEL

GROUP = "argoproj.io"
OWN_KINDS = ("Application", "ApplicationSet", "AppProject")
_MENTION = re.compile(rb"""kind["']?\s*:\s*["']?(Application|ApplicationSet|AppProject)\b|argoproj\.io/secret-type""")


@dataclass(eq=False)
class Document:
    obj: Json
    place: Place

    @property
    def kind(self) -> str:
        return str(self.obj["kind"])

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])

    @property
    def secret_type(self) -> str | None:
        return mapping_at(self.obj, "metadata", "labels").get(ARGO_CD_LABEL) if self.kind == "Secret" else None

    @property
    def is_argo_cds(self) -> bool:
        return bool(self.secret_type) or (self.kind in OWN_KINDS and self.obj["apiVersion"].startswith(f"{GROUP}/"))


def mentions_any(content: bytes) -> bool:
    with contextlib.suppress(FileError):
        content = goyaml.decoded(content).encode() if b"\0" in content[:8] else content  # UTF-16
    return bool(_MENTION.search(content))


def in_an_export(file: Path) -> list[Document]:
    try:
        if file.stat().st_size > manifest_text.MAX_BYTES:
            raise FileError(f"is larger than {manifest_text.MAX_BYTES >> 20} MiB; export one project at a time")
        return list(in_text(manifest_text.decoded(file.read_bytes()), str(file)))
    except FileError as error:
        raise Problems(error.problem(str(file))) from None
    except OSError as error:
        raise GitsyncError(f"cannot read {file}: {error.strerror}; name a file or a folder") from None


def in_text(text: str, file: str) -> Iterator[Document]:
    for node in goyaml.parse(text, goyaml.MAX_MANIFEST_NODES):
        document = goyaml.typed(node)
        is_a_list = isinstance(document, dict) and isinstance(document.get("items"), list)
        for number, obj in enumerate(manifest_text.objects_in(document, goyaml.line_of(node, ()))):
            line = goyaml.line_of(node, ("items", number) if is_a_list else ())
            yield Document(obj, Place(file, line, obj["kind"], obj["metadata"].get("name", "")))


def needs_a_look(content: bytes) -> bool:
    """Whether a file of manifests may have Argo CD's own objects, or Helm's hooks."""
    return mentions_any(content) or marks.HELM_HOOK.encode() in content


def in_a_build(builder: Builder, inputs: Inputs) -> list[Document]:
    """Builds a kustomization and returns its objects, unless none of its files `needs_a_look`."""
    if not any(map(needs_a_look, inputs.files.values())):
        return []
    return [Document(building.read(one.text), one.place) for one in builder.build(inputs)]


def in_a_folder(builder: Builder, folder: str, conversion: Conversion) -> list[Document]:
    """Argo CD's objects in a folder, as the outermost kustomization builds them. A chart's templates are left out."""
    everything = builder.checkout.files(builder.checkout.root)
    names = [name for name in (posixpath.join(folder, n) for n in below(everything, folder)) if "/." not in f"/{name}"]
    plain = {
        name
        for name in names
        if name.endswith(manifest_text.ENDINGS) and not chart_of(name, everything)
        if everything[name].stat().st_size <= manifest_text.MAX_BYTES and mentions_any(everything[name].read_bytes())
    }
    found: list[Document] = []
    for file, named in _outermost_kustomizations(names, everything).items():
        if named & plain:
            with converting(conversion, Place(file, None, "Kustomization", posixpath.dirname(file) or ".")):
                found += in_a_build(builder, builder.inputs(everything, posixpath.dirname(file), {}))
        names = [name for name in names if name not in named]
    for name in (name for name in names if name in plain):
        try:
            found += list(in_text(manifest_text.decoded(everything[name].read_bytes()), name))
        except FileError as error:
            if re.search(rf"(?m)^apiVersion: *.?{GROUP}/", everything[name].read_text(errors="replace")):
                conversion.leave(Place(name, error.line, "File", posixpath.basename(name)), str(error))
    return [document for document in found if document.is_argo_cds]


def chart_of(name: str, files: Artifact) -> str | None:
    """The Chart.yaml of the chart whose template this is."""
    home = re.match(r"(.*?/|)templates/", name)
    return f"{home[1]}Chart.yaml" if home and f"{home[1]}Chart.yaml" in files else None


def _outermost_kustomizations(names: list[str], files: Artifact) -> dict[str, set[str]]:
    """The kustomizations that no other names, each with all the files that it leads to."""

    def named_by(file: str, seen: set[str]) -> set[str]:
        seen.add(file)
        with contextlib.suppress(FileError, TypeError, AttributeError, IndexError):  # its build says what is wrong
            fields = manifest_text.documents(manifest_text.decoded(files[file].read_bytes()))[0][0]
            for text in re.findall(r'"([^"]{1,300})"', goyaml.to_json(fields)):  # any text of it may be a path
                path = inside(posixpath.join(posixpath.dirname(file), text))
                if (inner := building.kustomization_in(files, path)) and inner not in seen:
                    named_by(inner, seen)
                seen.add(path)
        return seen

    reach = {name: named_by(name, set()) for name in names if posixpath.basename(name) in kustomization.FILE_NAMES}
    inner = {other for name, named in reach.items() for other in named if other != name}
    return {name: named for name, named in reach.items() if name not in inner}
