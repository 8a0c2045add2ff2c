"""`render`: the YAML that one release would get. It decrypts nothing, and reads no valuesFrom."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from gitsync.base import yamltext
from gitsync.base.errors import GitsyncError, Problems
from gitsync.base.text import printable
from gitsync.cli.common import (
    clusters_from_flag,
    folder_argument,
    include_flag,
    key_of,
    kube_version_flag,
    progress,
    settings_flags,
    show_live_flag,
)
from gitsync.cli.explain import explanation
from gitsync.engine.cluster_watch import Role
from gitsync.engine.workspace import Workspace
from gitsync.model import manifests
from gitsync.model.manifests import Json, Ref, Rendered
from gitsync.model.schema import clusters_named
from gitsync.model.snapshot import Key, Snapshot, Wanted
from gitsync.objects.hiding import HIDDEN
from gitsync.release.public_values import PublicValues
from gitsync.settings import Settings, load_settings
from gitsync.status.survey import Survey


@click.command()
@click.argument("release", metavar="CLUSTER/NAMESPACE/NAME")
@folder_argument
@click.option("--live", is_flag=True, help="Ask the cluster, for lookup and capabilities.")
@show_live_flag
@include_flag
@clusters_from_flag
@kube_version_flag
@settings_flags("journal")
def render(
    config: str | None,
    release: str,
    folder: str | None,
    live: bool,
    show_live: bool,
    includes: tuple[str, ...],
    clusters_from: str | None,
    kube_version: str | None,
    **flags: Any,
) -> None:
    """Print the YAML that a release would get, with secrets masked."""
    key, settings = key_of(release), load_settings(config, flags)
    with progress():
        workspace = Workspace(settings, folder, kube_version, includes, clusters_from)
        workspace.helm.require_supported(settings.cache_dir)
        rendered = (
            _live(settings, workspace, key, show_live=show_live) if live or show_live else _offline(workspace, key)
        )
    for warning in rendered.remarks + rendered.warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    for document in documents(rendered):
        click.echo(document, nl=False)


def _offline(workspace: Workspace, key: Key) -> Rendered:
    made_from = _winner(workspace.head(), key).input
    assert made_from
    return workspace.renderer.render(workspace.renderer.prepare(key, made_from, None), upgrade=False)


def _live(settings: Settings, workspace: Workspace, key: Key, *, show_live: bool) -> Rendered:
    """With the cluster's `lookup` and capabilities, as its next install or upgrade would."""
    only_there = clusters_named([key.cluster])
    settings = settings.model_copy(update={"clusters": only_there})
    with contextlib.closing(Survey(settings, workspace, Role.READ_ONCE, frozenset())) as survey:
        survey.load()
        winner, s = _winner(survey.snapshot, key), survey.situation(key)
        if why := survey.out_of_reach().get(key.cluster):
            raise GitsyncError(f"cluster {key.cluster}: {why}")
        winner = s.wanted if s.wanted and s.wanted.input else winner
        made_from = winner.input
        assert made_from
        client = survey.clusters.connected[key.cluster].clients.of(winner.identity)
        prepared = workspace.renderer.prepare(key, made_from, client, with_keys=False)
        rendered = workspace.renderer.render(prepared, upgrade=s.installed)
        if show_live or workspace.renderer.charts.is_reproducible(made_from):
            return rendered
        values = PublicValues(survey.snapshot, workspace.renderer, workspace.sources.past, client)
        values.add_wanted(key, made_from, rendered, upgrade=s.installed, may_render=True)
        values.may_hide_in_keys(made_from)
        objects, hooks = (
            {ref: values.public.masked(ref, obj) for ref, obj in part.items()}
            for part in (rendered.objects, rendered.hooks)
        )
        return replace(rendered, objects=objects, hooks=hooks)


def _winner(snapshot: Snapshot, key: Key) -> Wanted:
    found = explanation(snapshot, key)
    winner = next((claim for claim in snapshot.claims(key) if claim.profile == found["winner"]), None)
    if winner is None and (unreadable := snapshot.bearing_on(key, snapshot.unreadable_profiles)):
        raise Problems(*([fault for fault in snapshot.problems if fault.file in unreadable] or snapshot.problems))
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
    """Hides a Secret's data, and its annotations, which can repeat that."""
    if not ref.is_secret:
        return obj
    notes = {name: HIDDEN for name in manifests.annotations(obj) if not name.startswith("helm.sh/")}
    hidden = {
        name: dict.fromkeys(obj[name], HIDDEN) if isinstance(obj[name], dict) else HIDDEN
        for name in ("data", "stringData")
        if obj.get(name)
    }
    return (manifests.annotated(obj, notes) if notes else obj) | hidden
