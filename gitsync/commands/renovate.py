"""The Renovate configuration that `init` writes. On its own, Renovate finds nothing in a fleet."""

from typing import Any

# Each chart with its own version, and again with that of each override. One that is a variable or a number is left
# out: Renovate could not replace the first, and would read an unquoted 1.10 as 1.1.
_VERSIONS = (
    "$.releases[chart.{source}].($chart := chart; [chart.version, overrides.version]"
    "[$type($) = 'string' and $not($contains($, '${{cluster.'))].{{ 'currentValue': $, {fields} }})"
)
_SOURCES = {
    "repo": ("helm", "'depName': $chart.name, 'registryUrl': $chart.repo"),
    "oci": ("docker", "'depName': $substringAfter($chart.oci, 'oci://')"),
}


def configuration() -> dict[str, Any]:
    return {
        "$schema": "https://docs.renovatebot.com/renovate-schema.json",
        "extends": ["config:recommended"],
        "customManagers": [
            {
                "customType": "jsonata",
                "fileFormat": "yaml",
                "managerFilePatterns": [r"/(^|/)profiles/.+\.ya?ml$/"],
                "matchStrings": [_VERSIONS.format(source=source, fields=fields)],
                "datasourceTemplate": datasource,
                "versioningTemplate": "helm",
            }
            for source, (datasource, fields) in _SOURCES.items()
        ],
    }
