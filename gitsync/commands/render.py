"""`render`: the YAML that one release would get. It decrypts nothing, and reads no valuesFrom."""

import contextlib
from collections.abc import Iterator

from gitsync.base import yamltext
from gitsync.base.errors import GitsyncError
from gitsync.commands.explain import explain
from gitsync.commands.survey import Survey
from gitsync.commands.workspace import Workspace
from gitsync.engine.cluster_watch import Role
from gitsync.fleet.schema import NAME_LABEL
from gitsync.fleet.selectors import Requirement, Selector
from gitsync.fleet.snapshot import Key, Snapshot, Wanted
from gitsync.objects import manifests
from gitsync.objects.manifests import Json, Ref, Rendered
from gitsync.settings import Settings

_HIDDEN = "(hidden)"


def offline(workspace: Workspace, key: Key) -> Rendered:
    return workspace.renderer.render_offline(key, _winner(workspace.head(), key))


def live(settings: Settings, workspace: Workspace, key: Key) -> Rendered:
    """With the cluster's `lookup` and capabilities, as its next install or upgrade would."""
    only_there = Selector((Requirement(NAME_LABEL, (key.cluster,)),))
    settings = settings.model_copy(update={"clusters": only_there})
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        survey.load()
        winner, s = _winner(survey.snapshot, key), survey.situation(key)
        if s.trouble:
            raise GitsyncError(f"cluster {key.cluster}: {s.trouble.reason}")
        winner = s.wanted if s.wanted and s.wanted.input else winner
        made_from = winner.input
        assert made_from
        client = survey.clusters.connected[key.cluster].clients.of(winner.identity)
        prepared = workspace.renderer.prepare(key, made_from, client, with_keys=False)
        return workspace.renderer.render(key, prepared, client, upgrade=s.installed)


def _winner(snapshot: Snapshot, key: Key) -> Wanted:
    found = explain(snapshot, key)
    winner = next((claim for claim in snapshot.claims(key) if claim.profile == found["winner"]), None)
    if winner is None:
        raise GitsyncError(f"{key} is not wanted: {found['reason']}; see `gitsync explain {key}`")
    if winner.problem:
        raise GitsyncError(str(winner.problem))
    return winner


def documents(rendered: Rendered) -> Iterator[str]:
    for objects in (rendered.crds, rendered.objects, rendered.hooks):
        for ref, obj in objects.items():
            yield f"---\n{yamltext.dump(_masked(ref, obj), blocks=True)}"


def _masked(ref: Ref, obj: Json) -> Json:
    """Even a Secret's annotations can repeat its data."""
    if not ref.is_secret:
        return obj
    notes = {name: _HIDDEN for name in manifests.annotations(obj) if not name.startswith("helm.sh/")}
    hidden = {
        name: dict.fromkeys(obj[name], _HIDDEN) if isinstance(obj[name], dict) else _HIDDEN
        for name in ("data", "stringData")
        if obj.get(name)
    }
    return (manifests.annotated(obj, notes) if notes else obj) | hidden
