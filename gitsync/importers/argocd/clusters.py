"""Argo CD's clusters: those of its Secrets, its own, and any that a destination names. No credential is written."""

import base64
import contextlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gitsync.base.errors import GitsyncError
from gitsync.base.text import without_credentials
from gitsync.importers.argocd.documents import Document
from gitsync.importers.drafts import Conversion, Unconvertible, given
from gitsync.kube import hub_credentials
from gitsync.model import marks
from gitsync.model.hubs import ARGO_CD_NAMESPACE, Description, Discovered
from gitsync.model.manifests import Json, annotations, mapping_at
from gitsync.model.schema import Cluster
from gitsync.model.values import as_variables
from gitsync.objects.hub_objects import ARGO_CD_LABEL, address_of, is_argo_cds_own, name_in_argo_cd

_IN_CLUSTER, _OWN_SERVER = "in-cluster", "https://kubernetes.default.svc"
_ITS_OWN_PLUGIN = "argocd-k8s-auth"  # only Argo CD's image has it


@dataclass(frozen=True, eq=False)
class ArgoCluster:
    name: str  # gitsync's
    own_name: str
    server: str
    project: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    has_a_secret: bool = False

    @property
    def selected_by(self) -> Mapping[str, str]:
        """The labels that a generator's selector sees."""
        return self.labels

    @property
    def is_local(self) -> bool:
        return is_argo_cds_own(self.server)

    @property
    def variables(self) -> dict[str, str]:
        return {"name": self.own_name, "server": self.server, "project": self.project, **self.annotations}

    @property
    def for_substitution(self) -> Cluster:
        labels = {key: str(value) for key, value in self.labels.items()}
        return Cluster.model_construct(name=self.name, labels=labels, vars=as_variables(self.variables))


class Clusters:
    """The clusters of one Argo CD. `own_name` is for the cluster that it runs on."""

    def __init__(self, conversion: Conversion, own_name: str | None) -> None:
        self.with_secrets: list[ArgoCluster] = []
        self._conversion = conversion
        self._own_name = own_name
        self._local = ArgoCluster(own_name or _IN_CLUSTER, _IN_CLUSTER, _OWN_SERVER)
        self._without_secrets: dict[str, ArgoCluster] = {}
        self._written: dict[str, ArgoCluster] = {}
        self._secrets: dict[Document, ArgoCluster | None] = {}  # None for one that is left

    @property
    def local(self) -> ArgoCluster:
        return next((cluster for cluster in self.with_secrets if cluster.is_local), self._local)

    def add(self, secret: Document) -> None:
        self._secrets[secret] = None
        name, server, project = (_value_of(secret.obj, key) for key in ("name", "server", "project"))
        if not server:
            raise Unconvertible("it names no server; write its cluster's file by hand")
        own = self._own_name if self._own_name and is_argo_cds_own(server) else name_in_argo_cd(name, server)
        if other := next((cluster for cluster in self.with_secrets if cluster.name == own), None):
            if other.server == without_credentials(server):
                del self._secrets[secret]
                return
            raise Unconvertible(f"another cluster has the name {own} too; rename one, and import again")
        labels = {
            key: text for key, text in mapping_at(secret.obj, "metadata", "labels").items() if key != ARGO_CD_LABEL
        }
        notes = {key: text for key, text in annotations(secret.obj).items() if key != marks.LAST_APPLIED}
        if odd := [key for key, text in (labels | notes).items() if not isinstance(text, str)]:
            raise Unconvertible(f"its label or annotation {odd[0]} is no text; quote it, and import again")
        self.with_secrets.append(ArgoCluster(own, name, without_credentials(server), project, labels, notes, True))
        self._secrets[secret] = self.with_secrets[-1]
        self.use(self.with_secrets[-1])
        self._conversion.converted.add(secret.place)

    def of(self, destination: Json, home: ArgoCluster | None = None) -> ArgoCluster:
        """The cluster that a destination names. `home` is the one that the Application is on, if not this Argo CD's."""
        name, server = destination.get("name") or "", (destination.get("server") or "").rstrip("/")
        if is_argo_cds_own(server) or name == _IN_CLUSTER:
            return home or self.local
        if "{{" in name + server or not (name or address_of(server)):
            raise Unconvertible("its destination names no cluster; write this release by hand")
        known = (
            one for one in self.with_secrets if (one.own_name == name if name else one.server.rstrip("/") == server)
        )
        return next(known, None) or self._without_a_secret(name, server)

    def _without_a_secret(self, name: str, server: str) -> ArgoCluster:
        new = ArgoCluster(name_in_argo_cd(name, server), name, server)
        other = self._without_secrets.setdefault(new.name, new)
        if (other.own_name or other.server) != (name or server) or any(c.name == new.name for c in self.with_secrets):
            cure = "give both a Secret with a name of its own, in --cluster-secrets"
            raise Unconvertible(f"its cluster would get the name {new.name}, as another has; {cure}")
        return other

    def use(self, cluster: ArgoCluster) -> None:
        """Adds the cluster to the new fleet."""
        self._written.setdefault(cluster.name, cluster)
        context = cluster.name if cluster.is_local else cluster.own_name
        self._conversion.clusters.setdefault(cluster.name, given(context=context, labels=dict(cluster.labels)))

    def leave_to_discovery(self) -> None:
        """Has the new fleet read the Secrets itself, if each has been understood and some have credentials for it."""
        conversion, known = self._conversion, {secret: one for secret, one in self._secrets.items() if one}
        plugins = {secret: _plugins_of(secret, one) for secret, one in known.items()}
        if len(known) < len(self._secrets) or all(needed is None for needed in plugins.values()):
            return
        hub, homes = (
            self.local,
            {secret: secret.obj["metadata"].get("namespace") or ARGO_CD_NAMESPACE for secret in known},
        )
        if hub.name not in self._written:
            self.use(hub)
        conversion.hubs.append({"cluster": hub.name, "kind": "argocd", "namespaces": sorted(set(homes.values()))})
        for secret, one in known.items():
            description = Description(labels=one.labels, vars=conversion.clusters[one.name].get("vars", {}))
            conversion.discovered[one.name] = Discovered(
                name=one.name,
                hub=hub.name,
                kind="argocd",
                namespace=homes[secret],
                object_name=secret.name,
                description=description,
            )
            if plugins[secret] is None:
                conversion.needing_a_context.add(one.name)
            for plugin in plugins[secret] or ():
                conversion.warn(
                    secret.place, f'its credentials come from "{plugin}"; add that to the setting execPlugins'
                )

    def add_variables(self, in_use: Collection[str]) -> None:
        """Writes each cluster's `vars`. A prefixed annotation may copy the whole Secret, so it has to be `in_use`."""
        for name, cluster in self._written.items():
            wanted = {*in_use, *(key for key in cluster.annotations if "/" not in key)}
            self._conversion.clusters[name] |= given(vars={k: v for k, v in cluster.variables.items() if k in wanted})


def _plugins_of(secret: Document, cluster: ArgoCluster) -> list[str] | None:
    """The programs that its credentials need. None if gitsync could not use them."""
    with contextlib.suppress(GitsyncError, Unconvertible, AttributeError, ValueError):
        config = _value_of(secret.obj, "config")
        named = str((json.loads(config).get("execProviderConfig") or {}).get("command"))
        user = hub_credentials.of_argo_cd(cluster.server, config.encode(), {"aws", named} - {_ITS_OWN_PLUGIN})["user"]
        if user and not cluster.is_local:
            return [user["exec"]["command"]] if "exec" in user else []
    return None


def _value_of(secret: Json, key: str) -> str:
    text = str(mapping_at(secret, "stringData").get(key) or "")
    if (text or (encoded := mapping_at(secret, "data").get(key) or "")).startswith("ENC["):
        raise Unconvertible("it is encrypted; export the cluster Secrets, and name that file with --cluster-secrets")
    return text or base64.b64decode(encoded).decode()
