"""The Renovate configuration that `init` writes. On its own, Renovate finds nothing in a fleet."""

from typing import Any

# Each chart with its own version, and again with that of each override. One that is a variable or a number is left
# out: Renovate could not replace the first, and would read an unquoted 1.10 as 1.1.
_VERSIONS = """$.releases[chart.@source@ and $not($contains(chart.@source@, '@'))].(
  $chart := chart;
  $tag := $match(chart.oci, /:([^:\\/@]+)$/).groups[0];
  $versions := $append([], $append(chart.version ? chart.version : $tag, overrides.version));
  $literal := $filter($versions, function($v) { $type($v) = 'string' and $not($contains($v, '${cluster.')) });
  $map($append([], $literal), function($v) { { 'currentValue': $v, @fields@ } })
)"""
_SOURCES = {
    "repo": ("helm", "'depName': $chart.name, 'registryUrl': $chart.repo"),
    "oci": ("docker", r"'depName': $replace($chart.oci, /^oci:\/\/|:[^:\/]+$/, ''), 'currentDigest': $chart.digest"),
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
                "matchStrings": [" ".join(_VERSIONS.replace("@source@", source).replace("@fields@", fields).split())],
                "datasourceTemplate": datasource,
                "versioningTemplate": "helm",
            }
            for source, (datasource, fields) in _SOURCES.items()
        ],
    }
