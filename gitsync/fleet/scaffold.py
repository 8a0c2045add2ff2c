"""The files of a new fleet repository, with JSON Schemas for editors and a configuration for Renovate."""

import json
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gitsync.base import goyaml
from gitsync.base.errors import GitsyncError, UsageError
from gitsync.model.fields import Model
from gitsync.model.schema import Cluster, Fleet, Profile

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


_FILES = {
    "fleet.yaml": """\
# yaml-language-server: $schema=.schemas/fleet.json
apiVersion: gitsync.dev/v1
name: @name@ # marks this fleet's releases in the clusters, so do not change it later
""",
    "clusters/@cluster@.yaml": """\
# yaml-language-server: $schema=../.schemas/cluster.json
context: @context@ # in your kubeconfig
labels: {env: @label@}
vars: {domain: @cluster@.example.com}
""",
    "profiles/hello.yaml": """\
# yaml-language-server: $schema=../.schemas/profile.json
selector: env=@cluster@
releases:
  - name: hello
    namespace: hello
    chart: charts/hello
    values:
      greeting: Hello from ${cluster.vars.domain}
""",
    "charts/hello/Chart.yaml": "apiVersion: v2\nname: hello\nversion: 0.1.0\n",
    "charts/hello/values.yaml": "greeting: Hello\n",
    "charts/hello/templates/configmap.yaml": """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  greeting: {{ .Values.greeting | quote }}
""",
}


def scaffold(folder: Path, name: str | None, cluster: str, context: str | None) -> list[Path]:
    name = fleet_name(name)
    require_a_cluster_name(cluster)
    words = {"name": json.dumps(name), "cluster": cluster, "context": json.dumps(context or cluster)}
    words["label"] = cluster if goyaml.resolve(goyaml.Plain(cluster)) == cluster else json.dumps(cluster)

    def filled(text: str) -> str:
        return re.sub(r"@(\w+)@", lambda found: words[found[1]], text)

    return write_new(folder, {filled(path): filled(text).encode() for path, text in _FILES.items()})


def write_new(folder: Path, contents: Mapping[str, bytes]) -> list[Path]:
    """Writes a fleet's files, with the schemas and a Renovate configuration; or nothing, if any of them exists."""
    files = {folder / path: content for path, content in contents.items()}
    files |= {folder / f".schemas/{kind}.json": _as_json(schema) for kind, schema in json_schemas().items()}
    folders = {parent for path in files for parent in path.parents if not parent.is_dir()}
    for path in (*files, folder / "fleet.yml", *folders):
        if os.path.lexists(path):
            raise GitsyncError(f"{path} exists already, so nothing was written; choose another folder")
    if not any(folder.glob("renovate.json*")):  # one that is there is someone's own
        files[folder / "renovate.json"] = _as_json(_renovate_configuration())
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return list(files)


def fleet_name(given: str | None) -> str:
    # Two fleets of one name on a cluster would each uninstall the other's releases.
    name = f"platform-{secrets.token_hex(3)}" if given is None else given
    _require_a_name("--name", Fleet, {"apiVersion": "gitsync.dev/v1", "name": name})
    return name


def require_a_cluster_name(name: str) -> None:
    _require_a_name("--cluster", Cluster, {"name": name, "labels": {"env": name}})


def _as_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _require_a_name(flag: str, model: type[Model], fields: dict[str, Any]) -> None:
    try:
        model.model_validate(fields)
    except ValidationError:
        cure = "use lower-case letters, digits and hyphens"
        raise UsageError(f'{flag} "{fields["name"]}" is not a name: {cure}') from None


def json_schemas() -> dict[str, Any]:
    models: dict[str, type[Model]] = {"fleet": Fleet, "cluster": Cluster, "profile": Profile}
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return {kind: dialect | _for_editors(model.model_json_schema()) for kind, model in models.items()}


def _for_editors(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_for_editors(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: _for_editors(value) for key, value in schema.items()}
    if result.get("additionalProperties") is False:
        result["patternProperties"] = {"^x-": {}}
    if result.get("type") == "string" and not (isinstance(result.get("default"), str) and result["default"]):
        result.pop("default", None)  # seconds, or a name that comes from the file's
    return result


def _renovate_configuration() -> dict[str, Any]:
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
