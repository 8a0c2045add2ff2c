"""From the drafts to fleet.yaml, the clusters' files and the profiles."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from gitsync.base import yamltext
from gitsync.base.goyaml import Plain, resolve
from gitsync.base.text import one_line
from gitsync.importers import differences, sharing
from gitsync.importers.drafts import Conversion, Draft, as_a_name, given
from gitsync.model.manifests import Json
from gitsync.model.values import UNAMBIGUOUS

_NEVER_BY_DEFAULT = ("takeOwnership", "suspend", "health", "driftIgnore", "recreate")
_REMARKS = {"takeOwnership: true": "its objects exist already; remove this line after the first sync"}


def assemble(conversion: Conversion, name: str) -> dict[str, bytes]:
    """All files of the fleet, by path."""
    _mend_dependencies(conversion)
    drafts, files = list(conversion.drafts.values()), conversion.files
    defaults = _take_defaults(drafts)
    for draft in drafts:
        draft.options |= {"suspend": True} if draft.missing else {}
    for profile, text in _profiles(conversion):
        files.add(f"profiles/{profile}.yaml", _schema("../", "profile") + text)
    variables = [cluster.get("vars", {}) for cluster in conversion.clusters.values()]
    shared = differences.common(variables) if len(variables) > 1 else {}
    for cluster, fields in conversion.clusters.items():
        files.add(f"clusters/{cluster}.yaml", _cluster(cluster, fields, shared, conversion.asked.get(cluster, {})))
    fleet = given(apiVersion="gitsync.dev/v1", name=name, vars=_as_written(shared), defaults=defaults)
    files.add("fleet.yaml", _schema("", "fleet") + _dump(fleet))
    return files.contents


def _mend_dependencies(conversion: Conversion) -> None:
    """Takes out what would never be in sync: a release that is not converted, and a cycle."""
    for draft in conversion.drafts.values():
        wanted = dict.fromkeys(name for name in draft.depends_on if name != draft.release)
        draft.depends_on = [name for name in wanted if (draft.cluster, name) in conversion.drafts]
        for name in wanted.keys() - draft.depends_on:
            conversion.warn(
                draft.place, f"does not wait for {name}, which is not among the releases of {draft.cluster}"
            )
    for cluster in conversion.clusters:
        graph = {release: draft.depends_on for (on, release), draft in conversion.drafts.items() if on == cluster}
        while cycle := cycle_in(graph):
            graph[cycle[1]].remove(cycle[0])
            cure = f"check the order of {', '.join(cycle[1:])}"
            reason = f"its dependency on {cycle[0]} is left out, as it closes a cycle; {cure}"
            conversion.leave(conversion.drafts[cluster, cycle[1]].place, reason)


def cycle_in(graph: dict[str, list[str]]) -> list[str]:
    """Each release in it is a dependency of the next."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _take_defaults(drafts: list[Draft]) -> Json:
    """Takes the options that all releases have out of them."""
    if len({draft.release for draft in drafts}) < 2:
        return {}
    shared = differences.common([draft.options for draft in drafts])
    defaults = {name: value for name, value in shared.items() if name not in _NEVER_BY_DEFAULT}
    for draft in drafts:
        draft.options = {name: value for name, value in draft.options.items() if name not in defaults}
    return defaults


def _profiles(conversion: Conversion) -> Iterator[tuple[str, str]]:
    profiles: dict[str, list[list[Draft]]] = {}
    for of_one_release in sharing.grouped(conversion.drafts.values(), lambda draft: draft.release):
        for number, drafts in enumerate(sharing.grouped(of_one_release, sharing.fixed_part)):
            # A profile lists a release once.
            name = of_one_release[0].profile + (f"-{drafts[0].cluster}" if number else "")
            profiles.setdefault(as_a_name(name, 63), []).append(drafts)
    for name, releases in profiles.items():
        clusters = {draft.cluster for drafts in releases for draft in drafts}
        selector = {} if clusters == conversion.clusters.keys() else sharing.selector_for(clusters)
        entries = "\n".join(_entry(drafts, clusters, conversion) for drafts in releases)
        yield name, f"{_dump({'selector': selector})}releases:\n{entries}"


def _entry(drafts: list[Draft], of_the_profile: set[str], conversion: Conversion) -> str:
    entry, clusters = sharing.entry_for(drafts, conversion.files), {draft.cluster for draft in drafts}
    if clusters != of_the_profile:
        entry = {
            "name": entry["name"],
            "namespace": entry["namespace"],
            "selector": sharing.selector_for(clusters),
        } | entry
    reasons = dict.fromkeys(reason for draft in drafts for reason in draft.missing)
    lines = [*(f"# Suspended: {one_line(reason)}." for reason in reasons), *_dump([entry]).split("\n")[:-1]]
    return "".join(f"  {line}\n" if line else "\n" for line in lines)


def _cluster(name: str, fields: Json, shared: Json, asked: dict[str, str]) -> str:
    own = {key: value for key, value in fields.get("vars", {}).items() if key not in shared}
    text = (
        _schema("../", "cluster")
        + _dump({"context": fields.get("context") or name}).rstrip()
        + " # in your kubeconfig\n"
    )
    text += _dump(rest) if (rest := given(labels=fields.get("labels"), vars=_as_written(own))) else ""
    questions = "".join(f"  # {variable}: ? # {one_line(where)}\n" for variable, where in sorted(asked.items()))
    return text + ("vars:\n" if questions and not own else "") + questions


def _as_written(variables: Json) -> Json:
    """Without quotes where that keeps a number a number."""
    return {
        name: resolve(Plain(text)) if UNAMBIGUOUS.fullmatch(text) else text for name, text in sorted(variables.items())
    }


def _dump(value: Json | list[Json]) -> str:
    text = yamltext.dump(value, blocks=True)
    # Only so far left: the same words could stand in a release's values.
    return re.sub(rf"(?m)^ {{0,2}}({'|'.join(_REMARKS)})$", lambda line: f"{line[0]} # {_REMARKS[line[1]]}", text)


def _schema(up: str, kind: str) -> str:
    return f"# yaml-language-server: $schema={up}.schemas/{kind}.json\n"
