"""A tenant: a team whose profiles may use some namespaces and sources, and nothing else."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from gitsync.base.errors import GitsyncError
from gitsync.base.text import listing
from gitsync.model.fields import DnsLabel, Model, SelectorField, matching, refuse_empty
from gitsync.model.selectors import Selector

_ACCOUNT = r"(?=.{3,63}$)[a-z0-9][-a-z0-9]*/[a-z0-9]([-a-z0-9.]*[a-z0-9])?"  # it has to fit in a label
_HOST_AND_PATH = re.compile(r"(\w+://[^/]*|[^/:]*:|)(.*)", re.DOTALL)
_LEADS_UP = re.compile(r"(^|[/:])\.\.(/|$)|%(2e|2f|5c|25)|\\", re.IGNORECASE)


class Identity(NamedTuple):
    """As whom a release is read and changed."""

    tenant: str
    account: str  # namespace/name of a ServiceAccount

    @property
    def user(self) -> str:
        return f"system:serviceaccount:{self.account.replace('/', ':')}"


class Tenant(Model):
    name: DnsLabel
    namespaces: tuple[Annotated[str, matching(r"[-a-z0-9*?\[\]!]+", "a namespace, or a glob of them")], ...] = Field(
        min_length=1, description="Those that its releases and their objects may be in; with globs."
    )
    clusters: SelectorField = Field(Selector(), description="Narrows the selectors of its profiles. Default: all.")
    service_account: Annotated[str, matching(_ACCOUNT, "namespace/name, in at most 63 characters")] = Field(
        description="namespace/name. All that is done for its releases is done as this account."
    )
    sources: tuple[str, ...] = Field((), description="Globs of the URLs that it may use besides its own repository.")

    @model_validator(mode="before")
    @classmethod
    def _clusters_are_not_empty(cls, data: Any) -> Any:
        return refuse_empty(data, "clusters", "would give the tenant every cluster")

    @property
    def identity(self) -> Identity:
        return Identity(self.name, self.service_account)

    def has_namespace(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, glob) for glob in self.namespaces)

    def trespass(self, what: str, namespace: str) -> str:
        """The message for something that is not in one of its namespaces."""
        own = listing(self.namespaces, 10)
        return (
            f'{what} is in the namespace {namespace}, and the tenant "{self.name}" has only {own}; '
            "move it, or have that added in fleet.yaml"
        )

    def require_source(self, *addresses: str) -> None:
        """Raises unless one of these ways to write a source is among its `sources`."""
        if not any(_fits(address, glob) for address in addresses for glob in self.sources):
            allowed = f" and {listing(self.sources)}" if self.sources else ""
            raise GitsyncError(
                f'the tenant "{self.name}" may use only its own repository{allowed}, and not {addresses[0]}; '
                "have that added to its sources in fleet.yaml"
            )


def _fits(address: str, glob: str) -> bool:
    """Matches an address with a glob. A * does not reach from the host into the path; a lone * fits any remote."""
    if _LEADS_UP.search(address):
        return False
    if glob == "*":
        return not address.startswith(("/", "file:", "@"))
    return all(map(fnmatchcase, _host_and_path(address), _host_and_path(glob)))


def _host_and_path(url: str) -> tuple[str, ...]:
    found = _HOST_AND_PATH.fullmatch(url.rstrip("/"))
    assert found
    return found.groups()
