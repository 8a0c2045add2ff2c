"""From the drafts to fleet.yaml, the clusters' files and the profiles."""

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from gitsync.base import yamltext
from gitsync.base.goyaml import Plain, resolve
from gitsync.base.text import as_a_name, duration, one_line
from gitsync.importers import differences, sharing
from gitsync.importers.drafts import Conversion, Draft, given
from gitsync.importers.selecting import Scope, Selecting, as_written
from gitsync.model.manifests import Json
from gitsync.model.schema import Options
from gitsync.model.selectors import Selector
from gitsync.model.values import UNAMBIGUOUS
from gitsync.sources import saved_list

_NEVER_BY_DEFAULT = ("takeOwnership", "suspend", "health", "driftIgnore", "recreate")
_BUILT_IN = {
    **Options().model_dump(
        by_alias=True, include={"wait", "wait_for_jobs", "create_namespace", "crds", "on_failure", "drift"}
    ),
    "timeout": duration(Options().timeout),
}
_REMARKS = {
    "takeOwnership: true": "its objects exist already; remove this line after the first sync",
    "adopt: exact": "the first sync runs no hook, and holds a release that it would change",
    "orphan:": "the old tool would have left these running, once removed",
}


def assemble(conversion: Conversion, name: str) -> dict[str, bytes]:
    """All files of the fleet, by path."""
    _mend_dependencies(conversion)
    drafts, files = list(conversion.drafts.values()), conversion.files
    defaults = {"adopt": "exact"} | _take_defaults(drafts)
    for draft in drafts:
        draft.options |= {"suspend": True} if draft.missing else {}
    for profile, text in _profiles(conversion):
        files.add(f"profiles/{profile}.yaml", _schema("../", "profile") + text)
    variables = [cluster.get("vars", {}) for cluster in conversion.clusters.values()]
    shared = differences.common(variables) if len(variables) > 1 and not conversion.hubs else {}
    for cluster, fields in conversion.clusters.items():
        own = {"context": fields.get("context")} if cluster in conversion.discovered else fields
        if cluster not in conversion.discovered or cluster in conversion.needing_a_context:
            files.add(f"clusters/{cluster}.yaml", _cluster(cluster, own, shared, conversion.asked.get(cluster, {})))
    if conversion.hubs:
        files.add(saved_list.DEFAULT_FILE, saved_list.text_of(conversion.discovered.values()))
    orphans = sorted({f"*/{draft.release}" for draft in drafts if draft.is_orphaned})
    fleet = given(
        apiVersion="gitsync.dev/v1",
        name=name,
        clustersFrom=conversion.hubs,
        vars=_as_written(shared),
        defaults=defaults,
        orphan=orphans,
    )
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
    for cluster in dict.fromkeys(on for on, _ in conversion.drafts):
        graph = {release: draft.depends_on for (on, release), draft in conversion.drafts.items() if on == cluster}
        while cycle := cycle_in(graph):
            graph[cycle[1]].remove(cycle[0])
            cure = f"check the order of {', '.join(cycle[1:])}"
            reason = f"its dependency on {cycle[0]} is left out, as it closes a cycle; {cure}"
            conversion.leave(conversion.drafts[cluster, cycle[1]].place, reason)


def cycle_in(graph: dict[str, list[str]]) -> list[str]:
    """A cycle, in which each release is a dependency of the next. Empty if there is none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _take_defaults(drafts: list[Draft]) -> Json:
    """Takes the options that most releases have out of them. The others get what was their default."""
    if len({draft.release for draft in drafts}) < 2:
        return {}
    times = Counter(pair for draft in drafts for pair in draft.options.items() if pair[0] not in _NEVER_BY_DEFAULT)
    defaults = {
        name: value
        for (name, value), count in times.items()
        if count > len(drafts) / 2 and (name in _BUILT_IN or all(name in draft.options for draft in drafts))
    }
    for draft in drafts:
        own = {name: _BUILT_IN.get(name) for name in defaults} | draft.options
        draft.options = {name: value for name, value in own.items() if name not in defaults or value != defaults[name]}
    return defaults


def _profiles(conversion: Conversion) -> Iterator[tuple[str, str]]:
    profiles: dict[tuple[str, Scope | None], list[list[Draft]]] = {}
    for of_one_release in sharing.grouped(conversion.drafts.values(), lambda draft: (draft.release, id(draft.scope))):
        first = of_one_release[0]
        for number, drafts in enumerate(sharing.grouped(of_one_release, sharing.fixed_part)):
            # A profile lists a release once.
            name = first.profile + (f"-{drafts[0].cluster}" if number else "")
            profiles.setdefault((as_a_name(name, 59), first.scope), []).append(drafts)
    labels = {name: fields.get("labels") or {} for name, fields in conversion.clusters.items()}
    times: Counter[str] = Counter()
    for (name, scope), releases in profiles.items():
        times[name] += 1
        if text := _profile(releases, Selecting(scope or Scope(), labels, bool(conversion.hubs)), conversion):
            yield name + (f"-{times[name]}" if times[name] > 1 else ""), text


def _profile(releases: list[list[Draft]], selecting: Selecting, conversion: Conversion) -> str | None:
    selector, covered = selecting.covered({draft.cluster for drafts in releases for draft in drafts})
    narrowed = ((drafts, selecting.selector_for([draft.cluster for draft in drafts], covered)) for drafts in releases)
    entries = [(drafts, own) for drafts, own in narrowed if own]
    if len(alike := {own for _, own in entries}) == 1:
        selector, entries = selector.narrowed(alike.pop()), [(drafts, Selector()) for drafts, _ in entries]
    waves = ((selecting.selector_for(clusters, covered), fields) for clusters, fields in selecting.scope.waves)
    rollout = [{"selector": as_written(own), **fields} for own, fields in waves if own]
    head = _dump({"selector": as_written(selector), **given(rollout=rollout)})
    texts = [_entry(drafts, own, selecting, conversion) for drafts, own in entries]
    return f"{head}releases:\n" + "\n".join(texts) if texts else None


def _entry(drafts: list[Draft], selector: Selector, selecting: Selecting, conversion: Conversion) -> str:
    entry = sharing.entry_for(drafts, conversion.files, selecting)
    if selector.requirements:
        entry = {"name": entry["name"], "namespace": entry["namespace"], "selector": as_written(selector)} | entry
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
