"""The three kinds of file in a fleet repository. Descriptions reach editors through `gitsync schema`."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gitsync.base import cel
from gitsync.model.fields import (
    ANY_SCALAR,
    DnsLabel,
    Duration,
    GitUrl,
    Model,
    ObjectName,
    RepoPath,
    SelectorField,
    Text,
    WebUrl,
    check_url,
    matching,
    refuse_empty,
)
from gitsync.model.gates import Gate
from gitsync.model.hubs import ClusterSource
from gitsync.model.kustomize_fields import Edits, Image, Overlay, Patch
from gitsync.model.selectors import Requirement, Selector
from gitsync.model.tenants import Tenant

NAME_LABEL = "gitsync.dev/cluster"
TAGS_IN = "version "  # before a range, in the place of a ref; no name of a ref has a space
_INCLUDE_DELAY = 300.0
_MOST_CHECKS = 10
_VALUE_PATH = r"{0}(\.{0})*".format(r"(\\.|[^.\[\]\\])+(\[\d\d?\d?\])*")

CrdPolicy: TypeAlias = Literal["upgrade", "create", "skip"]
DriftMode: TypeAlias = Literal["warn", "correct", "ignore"]
ANY_DRIFT: frozenset[DriftMode] = frozenset({"correct", "warn"})  # the modes in which drift is looked for


def _or_text(field: str, model: type[Model]) -> BeforeValidator:
    """Lets a bare string stand for `{field: string}`."""
    return BeforeValidator(
        lambda value: {field: value} if isinstance(value, str) else value, json_schema_input_type=str | model
    )


def _variable(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError("a variable is text, a number or a boolean; put lists and mappings in a values file")
    return value  # left as it is, since it matters whether it was quoted


Variable = Annotated[Any, AfterValidator(_variable), ANY_SCALAR]


class DriftIgnore(Model):
    kind: str = Field("*", description="A kind, or a shell glob.")
    name: str = Field("*", description="An object's name, or a shell glob.")
    paths: tuple[str, ...] = Field((), description="Such as spec.replicas. None: the whole object.")
    keep: bool = Field(False, description="An upgrade keeps the live value, too.")


Cel = Annotated[str, Field(max_length=2000), AfterValidator(cel.checked)]


class HealthRule(Model):
    """When objects of one kind are ready. The expressions see the object's top-level fields, such as status."""

    kind: Annotated[str, matching(r"[^/\s]+", "Kind or Kind.group, or a glob of them")]
    ready: Cel | None = Field(None, description="CEL: true once it is ready.")
    failed: Cel | None = Field(None, description="CEL: true if it has failed, which ends the wait at once.")

    @model_validator(mode="after")
    def _says_something(self) -> "HealthRule":
        if not (self.ready or self.failed):
            raise ValueError("add ready or failed")
        return self

    def covers(self, group: str, kind: str) -> bool:
        return fnmatchcase(kind, self.kind) or fnmatchcase(f"{kind}.{group}", self.kind)


ObjectGlob = Annotated[str, matching(r"[^/\s]+(/[^/\s]+)?", "Kind or Kind/name, or a glob of them")]


class Options(Model):
    wait: bool = Field(True, description="Wait until the release's objects are ready.")
    wait_for_jobs: bool = Field(True, description="With wait: a Job is ready only once it has finished.")
    health: tuple[HealthRule, ...] = Field((), description="More conditions for being ready, by kind.")
    timeout: Duration = Field(300.0, gt=0, description="For each wait and hook. Default: 5m.")
    settle: Duration = Field(10.0, description="With wait: how long new pods must stay ready. Default: 10s.")
    fail_early: bool = Field(True, description="End a wait before the timeout once no pod can mend by itself.")
    create_namespace: bool = True
    max_history: int = Field(10, ge=0, description="Revisions that Helm keeps; 0 keeps all.")
    crds: CrdPolicy = Field("upgrade", description="What to do with crds/.")
    on_failure: Literal["rollback", "keep"] = "rollback"
    retries: int | None = Field(None, ge=0, description="Of a failed change; then a hold. Default: no end.")
    recreate: tuple[ObjectGlob, ...] = Field(
        (), description="Made again when an immutable field changes: Kind or Kind/name, with globs."
    )
    prune_first: tuple[ObjectGlob, ...] = Field(
        (), description="Once dropped, deleted before the rest is applied: Kind or Kind/name, with globs."
    )
    test: bool = Field(False, description="Run the chart's tests after each install and upgrade.")
    drift: DriftMode = "warn"
    drift_ignore: tuple[DriftIgnore, ...] = ()
    take_ownership: bool = Field(False, description="Take over objects that exist outside this release.")
    adopt: Literal["upgrade", "exact"] = Field(
        "upgrade", description="With exact, an adoption runs no hook, and is held if it would change anything."
    )
    suspend: bool = Field(False, description="Look and report, but change nothing.")


class MayBeInGit(Model):
    git: GitUrl | None = None
    ref: Text | None = Field(None, description="A branch, tag or commit. Default: the remote's HEAD.")
    version: Text | None = Field(None, description="Exact, or a range that helm resolves. With git: of the tags.")

    @property
    def branch(self) -> tuple[str, str | None] | None:
        """The other repository, and what is followed there. A range of tags counts as a branch of its own."""
        return (self.git, TAGS_IN + self.version if self.version else self.ref) if self.git else None

    @model_validator(mode="after")
    def _follows_one_thing(self) -> "MayBeInGit":
        if self.git and self.ref and self.version:
            raise ValueError("write either ref or version")
        return self


class ChartSpec(MayBeInGit):
    path: RepoPath | None = Field(None, description="The chart's folder, from the repository's root.")
    repo: (
        Annotated[str, AfterValidator(check_url), matching(r"https?://\S+", "an http(s):// URL; for OCI use oci:")]
        | None
    ) = None
    name: Annotated[str, matching(r"\w[-\w.]*", "a chart's name")] | None = None
    oci: Annotated[str, AfterValidator(check_url), matching(r"oci://\w\S*/\S+", "an oci://host/chart URL")] | None = (
        None
    )
    digest: Annotated[str, matching("sha256:[0-9a-f]{64}", "a sha256: digest")] | None = None
    plain_http: bool = False

    @model_validator(mode="after")
    def _is_one_kind_of_source(self) -> "ChartSpec":
        given = self.model_fields_set
        pinned = self.version or self.digest or re.search("[@:]", (self.oci or "").rpartition("/")[2])
        if (
            given == {"path"}
            or (self.git and given <= {"git", "ref", "version", "path"})
            or given == {"repo", "name", "version"}
            or (self.oci and pinned and given <= {"oci", "version", "digest", "plain_http"})
        ):
            return self
        forms = "{git, ref, path}, {git, version, path}, {repo, name, version}, or {oci, version} or {oci, digest}"
        raise ValueError(f"write a folder, {forms}")


class RepoFile(MayBeInGit):
    """A file or folder, from the root of this repository or of another."""

    path: RepoPath
    optional: bool = False

    @model_validator(mode="after")
    def _ref_has_a_repository(self) -> "RepoFile":
        if (self.ref or self.version) and not self.git:
            raise ValueError(f"{'ref' if self.ref else 'version'} is only for another repository; name that with git")
        return self


class ValuesFile(RepoFile):
    """A file of Helm values."""


class ManifestsEntry(RepoFile):
    """A file or folder of manifests, and what to make of it."""

    include: tuple[str, ...] = Field((), description="Globs for the files to read, by their path below the folder.")
    exclude: tuple[str, ...] = Field((), description="Globs for those to pass over.")
    kustomize: Edits | None = Field(None, description="Written into its kustomization before that is built.")
    overlays: tuple[Overlay, ...] = Field((), description="Each is a kustomization with what came before as its base.")
    substitute: dict[Annotated[str, matching(r"\w+", "a variable's name")], Text] | None = Field(
        None, description="Values for ${NAME}, as in Flux's postBuild: also in what was encrypted."
    )

    @property
    def is_adapted(self) -> bool:
        """Whether it takes Kustomize, even for plain files."""
        return bool(self.kustomize or self.overlays) or self.substitute is not None

    def reads(self, below: str) -> bool:
        is_included = not self.include or any(fnmatchcase(below, glob) for glob in self.include)
        return is_included and not any(fnmatchcase(below, glob) for glob in self.exclude)

    def __hash__(self) -> int:  # a mapping has none
        return hash((self.branch, self.path))


NameOfValues = Annotated[
    str,
    matching(
        r"([a-z0-9]|\$\{cluster\.[^}]+\})([-a-z0-9.]|\$\{cluster\.[^}]+\})*",
        "a name: use lower-case letters, digits, hyphens, dots and the cluster's variables",
    ),
]


class ValuesFrom(Model):
    cluster: DnsLabel | None = Field(None, description="Another cluster of the fleet. Default: the release's.")
    secret: NameOfValues | None = None
    config_map: NameOfValues | None = None
    namespace: DnsLabel | None = Field(None, description="Default: the release's.")
    key: str = "values.yaml"
    target_path: Annotated[str, matching(_VALUE_PATH, "a path such as auth.password or hosts[0].name")] | None = Field(
        None, description="Sets the key's content at this path. Default: the content is YAML, and is merged."
    )
    read_as: Literal["text", "yaml", "set"] = Field("text", description="With targetPath. `set` is as helm's --set.")
    optional: bool = False

    @model_validator(mode="after")
    def _names_one_object(self) -> "ValuesFrom":
        if (self.secret is None) == (self.config_map is None):
            raise ValueError("name either a secret or a configMap")
        if self.read_as != "text" and not self.target_path:
            raise ValueError("readAs is for one value; add targetPath")
        return self

    def __str__(self) -> str:
        name = f"Secret/{self.secret}" if self.secret else f"ConfigMap/{self.config_map}"
        return f"{name} on {self.cluster}" if self.cluster else name


ReleaseName = Annotated[str, matching("[^/]+/[^/]+", "namespace/name")]


class Content(Options):
    """What a release and each of its overrides can both have."""

    values_files: tuple[Annotated[ValuesFile, _or_text("path", ValuesFile)], ...] = Field(
        (), description="Merged in order. SOPS files are decrypted."
    )
    values: dict[str, Any] = Field(default_factory=dict, description="Merged last.")
    manifests: tuple[Annotated[ManifestsEntry, _or_text("path", ManifestsEntry)], ...] = Field(
        (), description="Files or folders. One with a kustomization.yaml is built."
    )
    patches: tuple[Patch, ...] = Field((), description="Over all that the release renders.")
    images: tuple[Image, ...] = ()


class Override(Content):
    """An exception for some clusters. Its lists are appended to the release's."""

    selector: SelectorField
    version: Text | None = Field(None, description="Of a chart from elsewhere; or else of the manifests from Git.")
    ref: Text | None = Field(None, description="Of a chart from Git; or else of the manifests from Git.")


class Release(Content):
    name: Annotated[ObjectName, matching(".{1,53}", "a release's name: Helm allows 53 characters")]
    namespace: DnsLabel
    selector: SelectorField | None = Field(None, description="Narrows the profile's.")
    chart: Annotated[ChartSpec, _or_text("path", ChartSpec)] | None = None
    values_from: tuple[ValuesFrom, ...] = Field((), description="Read in the cluster; after the files.")
    overrides: tuple[Override, ...] = Field((), description="All that match a cluster apply, in order.")
    depends_on: tuple[ReleaseName, ...] = Field((), description="namespace/name of releases on the same cluster.")
    previously: ReleaseName | None = Field(None, description="The namespace/name that it had before a rename or move.")

    @model_validator(mode="after")
    def _was_another(self) -> "Release":
        if self.previously == f"{self.namespace}/{self.name}":
            raise ValueError("previously names the release itself; write the namespace/name that it had before")
        return self

    @model_validator(mode="after")
    def _has_what_its_fields_need(self) -> "Release":
        parts, chart = (self, *self.overrides), self.chart
        if not (chart or any(part.manifests for part in parts)):
            raise ValueError('the field "chart" is missing; add it, or manifests')
        if not chart and (self.values_from or any(part.values or part.values_files for part in parts)):
            raise ValueError("values need a chart; in manifests use ${cluster.vars.X}, or patches")
        from_git = (chart and chart.git) or any(source.git for part in parts for source in part.manifests)
        has_a_version = bool(chart.version and not chart.digest) if chart and (chart.repo or chart.oci) else from_git
        if any(override.version for override in self.overrides) and not has_a_version:
            raise ValueError("an override sets version, so the chart needs a version and no digest, or a source in git")
        if any(override.ref for override in self.overrides) and not from_git:
            raise ValueError("an override sets ref, so the chart or some manifests must be from git")
        return self


class Check(Model):
    """A Prometheus query, all of whose values must stay within bounds."""

    name: Annotated[Text, matching(r"\S[^\n]{0,62}", "a name: use one line of at most 63 characters")]
    query: str = Field(min_length=1, max_length=2000, description="PromQL, with the cluster's variables.")
    min: float | None = Field(None, allow_inf_nan=False)
    max: float | None = Field(None, allow_inf_nan=False)

    @model_validator(mode="after")
    def _has_bounds(self) -> "Check":
        if self.min is None and self.max is None:
            raise ValueError("add max or min")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass; swap or mend them")
        return self


Share = Annotated[Text, matching("[1-9][0-9]*|([1-9][0-9]?|100)%", "a number above 0, or a percentage")]


class Wave(Model):
    selector: SelectorField
    soak: Duration = Field(0.0, description="How long a change must run here before later waves get it.")
    checks: tuple[Check, ...] = Field((), max_length=_MOST_CHECKS, description="Asked throughout the soak.")
    max_parallel: Share | None = None
    min_reachable: Share | None = Field(None, description="Later waves go on if so many can be reached. Default: all.")
    approve: bool = Field(False, description="This wave starts only on `gitsync promote`.")

    @model_validator(mode="after")
    def _checks_have_a_soak(self) -> "Wave":
        if self.checks and not self.soak:
            raise ValueError("checks are asked during a soak; add soak")
        return self


class Profile(Model):
    name: DnsLabel = Field("", description="Default: the file's name without its ending.")
    selector: SelectorField = Field(description="The clusters, in kubectl's syntax; {} is all of them.")
    priority: int = Field(0, description="Of two profiles that want one release, the higher wins.")
    suspend: bool = False
    rollout: tuple[Wave, ...] = Field((), description="Waves, in order. Clusters in none of them go last.")
    on_push: Literal["restart", "queue"] = Field(
        "restart", description="With queue, a rollout under way goes on, and the newest push goes next."
    )
    releases: tuple[Release, ...]

    def entry(self, release: tuple[str, str]) -> Release | None:
        """The release of this namespace and name."""
        return next((one for one in self.releases if (one.namespace, one.name) == release), None)

    def selector_of(self, release: tuple[str, str]) -> Selector | None:
        """On which clusters it wants the release, if it lists that."""
        return self.selector.narrowed(entry.selector) if (entry := self.entry(release)) else None


class Cluster(Model):
    name: DnsLabel = Field("", description="Default: the file's name without its ending.")
    context: Text | None = Field(None, description="The kubeconfig context. Default: the name.")
    in_cluster: bool = Field(False, description="Use the pod's own ServiceAccount.")
    previous_name: DnsLabel | None = Field(None, description="Only after a rename.")
    labels: dict[str, Text] = Field(default_factory=dict)
    vars: dict[str, Variable] = Field(default_factory=dict)
    prometheus: WebUrl | None = Field(None, description="Where a rollout's checks are asked.")
    suspend: bool = Field(False, description="Look and report, but change nothing.")
    deleting: bool | str = Field(
        False,
        union_mode="left_to_right",
        description="The cluster is going away: uninstall all that this fleet owns. Its name also confirms it.",
    )

    @property
    def all_labels(self) -> dict[str, str]:
        """What a selector sees."""
        return {NAME_LABEL: self.name} | self.labels

    @field_validator("deleting", mode="wrap")
    @classmethod
    def _is_true_false_or_the_name(cls, value: Any, validate: Any, others: ValidationInfo) -> Any:
        name = others.data.get("name")
        if value == name:
            return str(value)
        if not isinstance(value, str | bool) or isinstance(meant := validate(value), str):
            raise ValueError(f'write true, false, or the name of this cluster, "{name}"')
        return meant

    @model_validator(mode="after")
    def _has_one_address(self) -> "Cluster":
        if self.in_cluster and self.context:
            raise ValueError("set either context or inCluster, not both")
        return self


class Include(Model):
    git: GitUrl
    ref: Text | None = None
    path: RepoPath = "profiles"
    tenant: Tenant | None = Field(None, description="Confines it. Without one, it is trusted as this repository is.")

    @model_validator(mode="before")
    @classmethod
    def _tenant_is_not_empty(cls, data: Any) -> Any:
        return refuse_empty(data, "tenant", "would trust this repository with everything")


ReleaseGlob = Annotated[str, matching(r"[^/]+/[^/]+/[^/]+|.*\*.*", "a glob over cluster/namespace/name")]


KindAndName = Annotated[
    str, matching(r"\w+(/[^/*?]+){1,2}|Secret(/[^/*?]+){1,2}-\*", "Kind/name or Kind/namespace/name, without a glob")
]
KindGlob = Annotated[str, matching(r"[-\w.*?\[\]!]+", "Kind or Kind.group, or a glob of them")]


class Approval(Model):
    release: ReleaseGlob
    objects: tuple[KindAndName, ...] = Field((), description="Kind/name; in another namespace, Kind/namespace/name.")
    chart: str | None = Field(None, description="Approves a change to the chart of this name.")
    crd_changes: tuple[ObjectName, ...] = Field((), description="CRDs that may lose fields that their objects use.")
    recreate: tuple[KindAndName, ...] = Field((), description="May be deleted and made again, for an immutable field.")
    skip_hooks: bool = Field(False, description="Uninstall it without its hooks.")

    despite: tuple[Annotated[Text, matching("[0-9a-f]{7,64}", "a commit")], ...] = Field(
        (), description="Commits that asked for what is deleted, and that a rewritten history no longer follows."
    )

    def fits(self, key: object) -> bool:
        return fnmatchcase(str(key), self.release)

    def joined(self, other: "Approval") -> "Approval":
        """One entry that approves all that these two do."""
        lists = ("objects", "crd_changes", "recreate", "despite")
        both: dict[str, Any] = {
            name: tuple(dict.fromkeys(getattr(self, name) + getattr(other, name))) for name in lists
        }
        return self.model_copy(update=both | {"chart": self.chart or other.chart})


class Fleet(Model):
    api_version: Literal["gitsync.dev/v1"]
    name: Annotated[DnsLabel, Field(description="The owner's name in the clusters.")]
    include: tuple[Include, ...] = Field((), description="Profile folders in other repositories.")
    clusters_from: tuple[ClusterSource, ...] = Field((), description="Hubs that list more clusters.")
    gates: tuple[Gate, ...] = Field((), description="Approvals and closed windows, over every profile and tenant.")
    strict: bool = Field(True, description="Has no effect, as every fleet is strict. Remove it.")
    protect: tuple[KindGlob, ...] = Field((), description="More kinds whose deletion needs approval, with globs.")
    disposable: tuple[KindGlob, ...] = Field((), description="More kinds that may go with no approval; protect wins.")
    vars: dict[str, Variable] = Field(default_factory=dict, description="Defaults for each cluster's vars.")
    defaults: Options = Field(default_factory=Options)
    max_uninstalls: int = Field(5, ge=0, description="More than this at once need approval.")
    uninstall_delay: Duration | None = Field(None, description="Default: 0s, or 5m with an include.")
    state_namespace: DnsLabel = Field("kube-system", description="For this fleet's Lease and ledger.")
    allow_delete: tuple[Annotated[Approval, _or_text("release", Approval)], ...] = ()
    orphan: tuple[ReleaseGlob, ...] = Field((), description="Once unwanted, these are unmarked and left running.")

    @field_validator("include")
    @classmethod
    def _each_tenant_is_one(cls, includes: tuple[Include, ...]) -> tuple[Include, ...]:
        known: dict[str, Tenant] = {}
        for tenant in (include.tenant for include in includes if include.tenant):
            if known.setdefault(tenant.name, tenant) != tenant:
                raise ValueError(f'two tenants are named "{tenant.name}", and differ; rename one, or make them alike')
        return includes

    @field_validator("gates")
    @classmethod
    def _each_gate_has_its_name(cls, gates: tuple[Gate, ...]) -> tuple[Gate, ...]:
        names = [gate.name for gate in gates]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f'two gates are named "{twice}"; rename one')
        return gates

    @property
    def delay(self) -> float:
        if self.uninstall_delay is None:
            return _INCLUDE_DELAY if self.include else 0
        return self.uninstall_delay


def clusters_named(names: Iterable[str]) -> Selector:
    """The selector that matches these clusters and no others."""
    return Selector((Requirement(NAME_LABEL, tuple(names)),))
