"""Converts all that one Argo CD has."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.importers import differences
from gitsync.importers.argocd import common_values, documents, rolling, stand_ins
from gitsync.importers.argocd.application_sets import ApplicationSet
from gitsync.importers.argocd.applications import Applications, sync_wave
from gitsync.importers.argocd.clusters import ArgoCluster, Clusters
from gitsync.importers.argocd.documents import Document
from gitsync.importers.argocd.repository import Repository
from gitsync.importers.building import Builder
from gitsync.importers.checkout import Checkout, below, inside
from gitsync.importers.drafts import Conversion, Draft, Place, converting
from gitsync.model.manifests import list_at
from gitsync.objects.hub_objects import ARGO_CD_LABEL
from gitsync.release.helm import Helm

_REMARKS = {
    "AppProject": "its limits and sync windows are not carried over; see tenants, and `gitsync pause`",
    "Secret": "its credentials are not carried over; give them to the daemon's helm or git",
}


def convert(inputs: Sequence[tuple[str | None, Path]], secrets: Sequence[Path], helm: Helm) -> Conversion:
    """Each input is an export or a folder, with the name for the cluster that its Argo CD runs on."""
    conversion = Conversion()
    of_clusters = [document for file in secrets for document in documents.in_an_export(file)]
    if secrets and not any(document.secret_type == "cluster" for document in of_clusters):
        raise GitsyncError(f"{secrets[0]} has no Secret with the label {ARGO_CD_LABEL}=cluster; export those")
    for own_name, path in inputs:
        _Instance(path, clusters := Clusters(conversion, own_name), helm, conversion).convert(of_clusters)
        if len(inputs) == 1 or not secrets:  # or it is not known which cluster has them
            clusters.leave_to_discovery()
    common_values.move_to_files(conversion)
    return conversion


@dataclass(frozen=True)
class _Parent:
    name: str
    cluster: ArgoCluster


class _Instance:
    def __init__(self, path: Path, clusters: Clusters, helm: Helm, conversion: Conversion) -> None:
        self._path = path
        self._clusters = clusters
        self._conversion = conversion
        self._builder, self._folder = _repository_of(path)
        self._applications = Applications(Repository(self._builder, conversion), helm)
        self._parents: dict[Document, _Parent] = {}

    def convert(self, of_clusters: list[Document]) -> None:
        builder, conversion = self._builder, self._conversion
        found = (
            documents.in_a_folder(builder, self._folder, conversion) if builder else documents.in_an_export(self._path)
        )
        for document in (one for one in (*of_clusters, *found) if one.secret_type == "cluster"):
            with converting(conversion, document.place):
                self._clusters.add(document)
        found = self._with_their_children(found) if builder else found
        self._leave_charts_that_nobody_renders()
        if not (conversion.left or any(one.kind in ("Application", "ApplicationSet") for one in found)):
            cure = "export them with `kubectl get applications,applicationsets -A -o yaml`"
            raise GitsyncError(f"{self._path} has no Application and no ApplicationSet; {cure}")
        spent = {app for one in found if one.kind == "ApplicationSet" for app in self._convert_set(one, found)}
        self._convert_the_rest([one for one in found if one.kind != "ApplicationSet" and one not in spent])
        conversion.plumbing.update(app.place for app in spent)
        parts = [stand_ins.variable_parts(draft) for draft in conversion.drafts.values()]
        self._clusters.add_variables(differences.variables_in(parts))

    def _with_their_children(self, found: list[Document]) -> list[Document]:
        """What an app of apps builds takes the place of what stands in the files under that name."""
        children: dict[str, Document] = {}
        pending = list(found)
        for document in pending:
            with converting(Conversion(), document.place):  # converting it says what is wrong
                for app in self._applications_of(document):
                    cluster = self._clusters.of(app.obj["spec"]["destination"], self._home_of(document))
                    for child in self._applications.contents(app).own:
                        which = to_json([child.obj, child.kind == "Application" and cluster.name])
                        if which not in children:
                            children[which] = child = Document(child.obj, child.place)
                            self._parents[child] = _Parent(app.name, cluster)
                            pending.append(child)
        replaced = {(child.kind, child.name) for child in children.values()}
        others = {to_json(one.obj): one for one in found if (one.kind, one.name) not in replaced}
        return [*others.values(), *children.values()]

    def _applications_of(self, document: Document) -> list[Document]:
        if document.kind == "ApplicationSet":
            return [one.app for one in ApplicationSet(document, self._clusters, self._applications, Conversion()).made]
        return [document] if document.kind == "Application" else []

    def _home_of(self, document: Document) -> ArgoCluster | None:
        return self._parents[document].cluster if document in self._parents else None

    def _leave_charts_that_nobody_renders(self) -> None:
        files = self._builder.checkout.files(self._builder.checkout.root) if self._builder else {}
        for name in (posixpath.join(self._folder, name) for name in below(files, self._folder)):
            chart = documents.chart_of(name, files)
            is_unrendered = chart and posixpath.dirname(chart) not in self._applications.rendered_charts
            if chart and is_unrendered and documents.mentions_any(files[name].read_bytes()):
                cure = "add the Application that deploys it, or import what `helm template` makes of it"
                place = Place(chart, None, "Chart", posixpath.dirname(chart) or ".")
                self._conversion.leave(place, f"it makes Applications, with values that are not known; {cure}")

    def _convert_set(self, document: Document, found: list[Document]) -> list[Document]:
        """Returns the exported Applications that it stands for. Any other of its own is converted by itself."""
        owned = {one.name: one for one in found if one.kind == "Application" and _owner_of(one) == document.name}
        application_set = ApplicationSet(document, self._clusters, self._applications, self._conversion, owned)
        with converting(trial := Conversion(), document.place):
            names = {one.app.name for one in application_set.made}
        if trial.left and owned:
            self._conversion.plumbing.add(document.place)
            for _, reason in trial.left:
                self._conversion.warn(document.place, f"only its exported Applications are converted, as {reason}")
            return []
        with converting(self._conversion, document.place):
            application_set.convert()
        return [] if trial.left else [app for name, app in owned.items() if name in names]

    def _convert_the_rest(self, found: list[Document]) -> None:
        conversion = self._conversion
        waves: dict[tuple[str, str], list[tuple[int, Draft]]] = {}  # by cluster and parent
        for document in (one for one in found if one.secret_type != "cluster"):
            if not document.is_argo_cds:
                conversion.leave(document.place, "it is no Application; put it among the manifests of a release")
            elif document.kind != "Application":
                conversion.plumbing.add(document.place)
                conversion.warn(document.place, _REMARKS[document.kind])
            else:
                marked, wave = sync_wave(document)
                parent = self._parents[document].name if document in self._parents else marked
                drafts = self._convert_application(document)
                if parent and drafts:
                    waves.setdefault((drafts[0].cluster, parent), []).extend((wave, draft) for draft in drafts)
        for numbered in waves.values():
            rolling.add_dependencies(numbered)

    def _convert_application(self, app: Document) -> list[Draft]:
        added = []
        with converting(self._conversion, app.place):
            cluster = self._clusters.of(app.obj["spec"]["destination"], self._home_of(app))
            if not (drafts := self._applications.drafts(app, cluster.name, self._conversion)):
                self._conversion.plumbing.add(app.place)
            for draft in drafts:
                self._conversion.add(draft)
                self._clusters.use(cluster)
                added.append(draft)
        return added


def _repository_of(path: Path) -> tuple[Builder | None, str]:
    """For a folder: its repository, and its path there."""
    if not path.is_dir():
        return None, ""
    folder = path.resolve()
    root = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)
    return Builder(Checkout(root)), inside(str(folder.relative_to(root)))


def _owner_of(app: Document) -> str | None:
    owners = list_at(app.obj["metadata"], "ownerReferences", dict)
    return next((owner.get("name") for owner in owners if owner.get("kind") == "ApplicationSet"), None)
