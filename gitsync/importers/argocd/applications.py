"""Converts one Application into releases."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import listing, one_line
from gitsync.fleet import manifest_text
from gitsync.importers import assignments
from gitsync.importers.argocd import charts, documents, known_fields, manifests, options
from gitsync.importers.argocd.documents import GROUP, OWN_KINDS, Document
from gitsync.importers.argocd.repository import Repository
from gitsync.importers.argocd.sources import Source, sources_of
from gitsync.importers.checkout import below
from gitsync.importers.drafts import Conversion, Draft, Place, Unconvertible
from gitsync.model import argo_hooks, marks
from gitsync.model.manifests import annotations, list_at, mapping_at
from gitsync.model.values import merge
from gitsync.objects import other_tools
from gitsync.release.helm import Helm, Target

_WITHOUT_ARGO_CDS_OWN = {"target": {"group": GROUP, "kind": "|".join(OWN_KINDS)}, "patch": {"$patch": "delete"}}


class Contents(NamedTuple):
    """What is known of the objects that an Application brings."""

    own: list[Document]  # Argo CD's, as far as the repository tells
    has_own: bool = False
    has_others: bool = True
    remote_bases: tuple[str, ...] = ()
    helm_hooks: tuple[str, ...] = ()  # outside a chart


@dataclass
class Applications:
    at_hand: Repository
    helm: Helm
    rendered_charts: set[str] = field(default_factory=set)  # their folders
    _contents: dict[str, Contents] = field(default_factory=dict)

    def drafts(self, app: Document, cluster: str, conversion: Conversion, plain_name: str = "") -> list[Draft]:
        """The Application's releases; an app of apps has none. `plain_name` names a release that has no chart."""
        sources, spec = sources_of(app, self.at_hand), app.obj["spec"]
        contents = self._contents_of(app, sources)
        if not contents.has_others:
            return []
        if not (namespace := spec["destination"].get("namespace")):
            conversion.warn(app.place, "it names no namespace, so its record goes to default")
        drafts: dict[str, Draft] = {}
        project = str(spec.get("project") or "default")
        plain_name = next(map(_release_name, filter(_is_a_chart, sources)), (plain_name or app.name)[:53].rstrip("-."))
        for source in (source for source in sources if source.kind != "Values"):
            name = _release_name(source) if _is_a_chart(source) else plain_name
            draft = drafts.setdefault(name, Draft(cluster, namespace or "default", name, project, app.place))
            if _is_a_chart(source):
                charts.add_chart(draft, source, sources)
            else:
                manifests.add_manifests(draft, source, conversion)
        if not drafts:
            raise Unconvertible("its sources are only references, and render nothing; remove it, or mend it")
        options.add_the_namespace(drafts[plain_name], app.obj)
        for draft in drafts.values():
            known_fields.APPLICATION.check(spec, draft, conversion)
            for source in sources:
                known_fields.SOURCE.check(source.spec, draft, conversion)
            options.add_options(draft, app.obj, conversion)
            draft.patches += [_WITHOUT_ARGO_CDS_OWN] if contents.has_own else []
            draft.missing += _obstacles(app, contents)
        return list(drafts.values())

    def contents(self, app: Document) -> Contents:
        return self._contents_of(app, sources_of(app, self.at_hand))

    def _contents_of(self, app: Document, sources: list[Source]) -> Contents:
        resources = _resources(app)
        which = to_json([[source.spec for source in sources], app.name, app.obj["spec"]["destination"], resources])
        if which not in self._contents:
            found = [self._of_a_source(source, sources, app.place) for source in sources if source.kind != "Values"]
            own = [document for one in found for document in one.own]
            has_others = not all(resources) if resources else not found or any(c.has_others for c in found)
            remote_bases = tuple(url for one in found for url in one.remote_bases)
            hooks = tuple(name for one in found for name in one.helm_hooks)
            self._contents[which] = Contents(own, bool(own) or any(resources), has_others, remote_bases, hooks)
        return self._contents[which]

    def _of_a_source(self, source: Source, sources: list[Source], place: Place) -> Contents:
        builder, scratch = self.at_hand.builder, Draft("", "", "", "", place)
        if not (builder and source.files):
            return Contents([])
        remote_bases, has_more = tuple[str, ...](), False
        if source.kind == "Kustomize":
            inputs = builder.inputs(source.files, source.folder, manifests.edits_of(source, scratch))
            remote_bases = tuple(remote.place.name for remote in inputs.remotes)
            found, has_more = documents.in_a_build(builder, inputs), bool(inputs.remotes or inputs.has_charts)
        elif source.kind == "Helm":
            found = self._rendered(source, sources, scratch)
        else:
            texts = {builder.checkout.name_of(path): path.read_bytes() for path in manifests.files_of(source).values()}
            own_texts = {
                name: manifest_text.decoded(text) for name, text in texts.items() if documents.needs_a_look(text)
            }
            found = [document for name, text in own_texts.items() for document in documents.in_text(text, name)]
            has_more = any(b"apiVersion" in text for name, text in texts.items() if name not in own_texts)
        own = [document for document in found if document.is_argo_cds]
        hooks = tuple(one.name for one in found if source.kind != "Helm" and _is_only_helms_hook(one))
        return Contents(own, bool(own), has_more or len(own) < len(found) or not own, remote_bases, hooks)

    def _rendered(self, source: Source, sources: list[Source], scratch: Draft) -> list[Document]:
        """A chart's objects, if its templates may have Applications."""
        files = below(source.files or {}, source.folder)
        if not any(documents.mentions_any(path.read_bytes()) for path in below(files, "templates").values()):
            return []
        named = list(charts.values_files(source, sources, scratch))
        if any(home.files is None for home, _ in named):
            raise Unconvertible("its chart makes Applications, with values from another repository; import an export")
        values = merge([*charts.contents_of(named), charts.inline_values(source)])
        values = merge([values, assignments.as_values(charts.parameters(source, scratch), values)])
        target = Target(source.application["spec"]["destination"].get("namespace") or "default", _release_name(source))
        try:
            text = self.helm.template(target, files["Chart.yaml"].parent, values, [])
        except GitsyncError as error:
            raise Unconvertible(f"its chart makes Applications, and does not render: {one_line(str(error))}") from None
        self.rendered_charts.add(source.folder)
        found = documents.in_text(text, f"{source.folder}/templates")
        return [Document(one.obj, one.place._replace(line=None)) for one in found]


def sync_wave(app: Document) -> tuple[str | None, int]:
    """The Application that has made it, by its marks, and its sync wave there."""
    parent = other_tools.application_of(app.obj) or mapping_at(app.obj, "metadata", "labels").get(other_tools.INSTANCE)
    with suppress(ValueError, TypeError):
        return parent, int(annotations(app.obj).get("argocd.argoproj.io/sync-wave", 0))
    return parent, 0


def _is_a_chart(source: Source) -> bool:
    return source.kind == "Helm"


def _is_only_helms_hook(document: Document) -> bool:
    notes = annotations(document.obj)
    return notes.get(marks.HELM_HOOK, "crd-install") != "crd-install" and argo_hooks.HOOK not in notes


def _release_name(source: Source) -> str:
    return str(mapping_at(source.spec, "helm").get("releaseName") or source.application["metadata"]["name"])


def _resources(app: Document) -> list[bool]:
    """For each object that its status lists, whether that is Argo CD's own."""
    found = list_at(mapping_at(app.obj, "status"), "resources", dict)
    return [resource.get("group") == GROUP and resource.get("kind") in OWN_KINDS for resource in found]


def _obstacles(app: Document, contents: Contents) -> Iterator[str]:
    last_sync = list_at(mapping_at(app.obj, "status", "operationState", "syncResult"), "resources", dict)
    if hooks := sorted({f"{one['kind']}/{one['name']}" for one in last_sync if one.get("hookType") == "SyncFail"}):
        yield f"the SyncFail hook {listing(hooks)} would never run; use a notification in its place"
    if contents.helm_hooks:
        cure = f"give it {argo_hooks.HOOK} in its place"
        yield f"{listing(contents.helm_hooks)} has helm.sh/hook outside a chart, so it would be no hook; {cure}"
    if contents.remote_bases:
        cure = "commit a copy, or move it to manifests as {git, ref, path}"
        yield f"its kustomization names {listing(contents.remote_bases, 2)}, which is remote; {cure}"
