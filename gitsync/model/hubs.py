"""Clusters that a hub lists. The ledger and the journal store these: add fields, never change one."""

import hashlib
import json
from enum import StrEnum, auto
from functools import cached_property  # noqa: TID251 - pydantic knows no other
from typing import Any, Literal, TypeAlias

from pydantic import Field, model_validator

from gitsync.base.text import listing
from gitsync.model.fields import DnsLabel, Model, SelectorField
from gitsync.model.selectors import Selector
from gitsync.model.stored import Stored

HubKind: TypeAlias = Literal["cluster-api", "argocd", "secret"]

ARGO_CD_NAMESPACE = "argocd"


class Phase(StrEnum):
    PROVISIONING = auto()  # its control plane has never been up
    READY = auto()
    DELETING = auto()


class Description(Stored):
    """What a hub says of a cluster, as far as that decides what the cluster gets."""

    labels: dict[str, str] = Field(default_factory=dict)
    vars: dict[str, str] = Field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps([self.labels, self.vars], sort_keys=True).encode()).hexdigest()[:12]

    def __hash__(self) -> int:  # a mapping has none
        return hash(self.id)


class Discovered(Stored):
    """One object on a hub, and the cluster that it stands for."""

    name: DnsLabel
    hub: str = ""
    kind: HubKind = "secret"
    namespace: str = ""
    object_name: str = ""
    uid: str = ""
    description: Description = Field(default_factory=Description)
    phase: Phase = Phase.READY
    came_at: float = 0  # when it was made, or came up
    joined_at: float = 0  # the same, or when it was last relabelled by hand
    relabelled_at: float = 0  # the last time at which it may have got its labels
    # Never stored or shown: the `kube.config.Context` that reaches it, or why the hub gives none.
    context: Any = Field(None, exclude=True, repr=False)
    unusable: str | None = Field(None, exclude=True)

    @property
    def origin(self) -> str:
        kind = "Cluster" if self.kind == "cluster-api" else "Secret"
        return f"{kind} {self.namespace}/{self.object_name} on {self.hub}"

    def __hash__(self) -> int:
        return hash((self.name, self.description))


class ClusterSource(Model):
    cluster: DnsLabel = Field(description="The hub: a cluster that has a file.")
    kind: HubKind = Field(
        description="Cluster API's Clusters, Argo CD's cluster Secrets, or Secrets with a kubeconfig."
    )
    namespaces: tuple[DnsLabel, ...] = Field((), description="Default: all for cluster-api, and argocd for argocd.")
    selector: SelectorField = Field(Selector(), description="Over the objects' labels. Default: all.")

    @model_validator(mode="after")
    def _is_not_open_to_all(self) -> "ClusterSource":
        if self.kind == "secret" and not self.namespaces:
            raise ValueError("add namespaces, or whoever can make a Secret on the hub could add a cluster to the fleet")
        return self

    @property
    def places(self) -> tuple[str, ...]:
        """The namespaces to read. An empty name stands for all."""
        return self.namespaces or (ARGO_CD_NAMESPACE if self.kind == "argocd" else "",)

    def covers(self, found: Discovered) -> bool:
        is_here = (found.hub, found.kind) == (self.cluster, self.kind) and {"", found.namespace} & set(self.places)
        return bool(is_here) and self.selector.matches(found.description.labels)

    def __str__(self) -> str:
        """Its name among a snapshot's sources."""
        where = f" in {listing(self.namespaces, len(self.namespaces))}" if self.namespaces else ""
        which = f", {self.selector}" if self.selector.requirements else ""
        return f'the hub "{self.cluster}" ({self.kind}{where}{which})'
