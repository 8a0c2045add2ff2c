"""Each field of what `helmfile build` prints: a helmfile's own, and a release's with helmDefaults filled in."""

from gitsync.importers.fields import Fields, below

_OTHERWISE = "do the same with patches, manifests or values"
_OWN_CLUSTER = "its chart will see the cluster's own version and kinds"
_FLAGS = "see what those flags do, and do that with its options"

STATE = Fields(
    converted="filepath helmDefaults environments kubeContext namespace repositories releases renderedvalues hooks"
    " missingFileHandler",
    # All but the first few are spent once it is evaluated.
    no_bearing="helmBinary kustomizeBinary commonLabels llm missingFileHandlerConfig"
    " values bases helmfiles templates defaultInherit lockFilePath",
    remarks={"apiVersions": _OWN_CLUSTER, "kubeVersion": _OWN_CLUSTER},
    left={"chart": "write it into each release"},
)

RELEASE = Fields(
    converted="name namespace chart version devel needs values secrets installed condition kubeContext"
    " missingFileHandler valuesPathPrefix wait waitForJobs timeout atomic rollbackOnFailure historyMax createNamespace"
    " hooks skipCRDs takeOwnership plainHttp strategicMergePatches jsonPatches"
    + below("set setString", "name value values file"),
    no_bearing="labels description chartPath directory forceGoGetter missingFileHandlerConfig inherit unitTests keyring"
    " valuesTemplate setTemplate verifyTemplate waitTemplate installedTemplate conditionTemplate"
    " cleanupOnFail force forceConflicts serverSide skipDeps skipRefresh skipSchemaValidation waitRetries"
    " disableValidation disableValidationOnInstall disableOpenAPIValidation disableAutoDetectedKubeVersionForDiff"
    " suppressDiff suppressOutputLineRegex diffArgs templateArgs deleteWait deleteTimeout syncReleaseLabels"
    " trackMode trackTimeout trackLogs trackFailedLogs trackKinds skipKinds trackResources trackFailOnError"
    " helmStuckGrace kubedogQPS kubedogBurst",
    remarks={
        "apiVersions": _OWN_CLUSTER,
        "kubeVersion": _OWN_CLUSTER,
        "recreatePods": "pods are replaced only when their template changes",
        "updateStrategy": "see the option recreate",
        "insecureSkipTLSVerify": "give the daemon the registry's certificate",
        "adopt": "see the option takeOwnership",
    },
    left={
        **dict.fromkeys(("postRenderer", "postRendererArgs", "transformers", "dependencies"), _OTHERWISE),
        **dict.fromkeys(("forceNamespace", "enableDNS", "env"), _OTHERWISE),
        **dict.fromkeys(("args", "syncArgs"), _FLAGS),
        "reuseValues": "copy what `helm get values` shows into its values",
        "verify": "gitsync checks no provenance files, so pin what you have verified by its digest",
        "cascade": "to keep its objects when it is removed, list it under orphan",
    },
)
