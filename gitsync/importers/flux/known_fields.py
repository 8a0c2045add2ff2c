"""Each field of Flux's HelmRelease, Kustomization and sources."""

from gitsync.importers.fields import TARGET, Fields, below

_ACCOUNT = "it would be applied with gitsync's own rights, so make it a tenant's, or accept that"
_ELSEWHERE = "write this release by hand, for the cluster that it names"
_HOOKS = "gitsync runs hooks, so turn them off in its values, or patch them away"
_VERIFY = "see the settings cosignKeys and allowedSigners, or pin what you have verified by its digest or commit"
_CREDENTIALS = "give credentials to the daemon's helm or git"
_READY = "gitsync waits until that dependency is in sync"
_REFERENCE = "apiVersion kind name namespace"
_HEALTH = below("healthCheckExprs", "apiVersion kind current inProgress failed")
_METADATA = below("commonMetadata", "labels annotations")
_IMAGE = "name newName newTag digest"

HELM_RELEASE = Fields(
    converted="chart.spec releaseName targetNamespace storageNamespace timeout maxHistory suspend values"
    + below("chartRef", _REFERENCE)
    + below("dependsOn", "name namespace")
    + below("valuesFrom", "kind name valuesKey targetPath literal optional")
    + below("driftDetection", "mode ignore.paths" + below("ignore.target", TARGET))
    + below("postRenderers.kustomize", "patches.patch" + below("patches.target", TARGET) + below("images", _IMAGE))
    + below("install upgrade", "timeout disableWait disableWaitForJobs crds strategy.name")
    + below("install.remediation upgrade.remediation", "retries remediateLastFailure ignoreTestFailures")
    + below("test", "enable timeout ignoreFailures filters")
    + "install.skipCRDs upgrade.remediation.strategy uninstall.deletionPropagation postRenderStrategy"
    + _HEALTH
    + _METADATA,
    no_bearing="interval persistentClient chart.metadata waitStrategy.name"
    + below("install upgrade", "disableOpenAPIValidation disableSchemaValidation disableTakeOwnership")
    + below("install upgrade", "serverSideApply strategy.retryInterval")
    + below("install", "createNamespace replace")
    + below("upgrade", "cleanupOnFail force chartNameChangeStrategy")
    + below("rollback", "timeout disableWait disableWaitForJobs cleanupOnFail force recreate serverSideApply")
    + below("uninstall", "timeout disableWait keepHistory"),
    remarks={"dependsOn.readyExpr": _READY},
    left={
        "kubeConfig": _ELSEWHERE,
        "serviceAccountName": _ACCOUNT,
        **dict.fromkeys(below("install upgrade rollback", "disableHooks").split(), _HOOKS),
        "uninstall.disableHooks": "when you remove it, approve that with skipHooks in allowDelete",
        "upgrade.preserveValues": "copy what `helm get values` shows into its values",
    },
)

CHART = Fields(
    converted="chart version valuesFiles ignoreMissingValuesFiles reconcileStrategy" + below("sourceRef", _REFERENCE),
    no_bearing="interval",
    left={"verify": _VERIFY, "suspend": "pin the version that is running"},
)

KUSTOMIZATION = Fields(
    converted="path targetNamespace namePrefix nameSuffix components ignoreMissingComponents prune deletionPolicy"
    + " suspend timeout force wait decryption.provider patches.patch ignore.paths"
    + below("sourceRef healthChecks", _REFERENCE)
    + below("dependsOn", "name namespace")
    + below("patches.target ignore.target", TARGET)
    + below("images", _IMAGE)
    + below("postBuild", "substitute substituteStrategy" + below("substituteFrom", "kind name optional"))
    + _HEALTH
    + _METADATA,
    no_bearing="interval retryInterval decryption.secretRef decryption.serviceAccountName",
    remarks={"dependsOn.readyExpr": _READY},
    left={
        "kubeConfig": _ELSEWHERE,
        "serviceAccountName": _ACCOUNT,
        "buildMetadata": "the objects lose those annotations, so promote their adoption",
    },
)

_ACCESS = dict.fromkeys(("secretRef", "certSecretRef", "proxySecretRef", "serviceAccountName"), _CREDENTIALS)
_STOPPED = {"verify": _VERIFY, "suspend": "pin the version or commit that is running"}

SOURCES = {
    "GitRepository": Fields(
        converted="url ignore sparseCheckout recurseSubmodules" + below("ref", "branch tag semver name commit"),
        no_bearing="interval timeout provider",
        remarks=_ACCESS,
        left=_STOPPED | {"include": "list each of those repositories under manifests"},
    ),
    "HelmRepository": Fields(
        converted="url type insecure",
        no_bearing="interval timeout provider passCredentials accessFrom",
        remarks=_ACCESS,
        left=_STOPPED,
    ),
    "OCIRepository": Fields(
        converted="url insecure" + below("ref", "tag semver semverFilter digest"),
        no_bearing="interval timeout provider" + below("layerSelector", "mediaType operation"),
        remarks=_ACCESS,
        left=_STOPPED | {"ignore": "publish the artifact without those files"},
    ),
}
