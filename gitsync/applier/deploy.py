"""An install or an upgrade."""

from functools import partial

from gitsync.applier import clearing, failures, finish, preparation, stored
from gitsync.applier.work import Superseded, Work
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.kube.objects import Refused
from gitsync.kube.records import identity_labels
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import last_deployed
from gitsync.model.manifests import Objects, Ref
from gitsync.objects import parsing, twins
from gitsync.rules import revisions
from gitsync.rules.deploy import may_have_older_objects
from gitsync.rules.outcome import record_for
from gitsync.rules.situation import Situation


def run(work: Work) -> None:
    s, prepared = work.s, work.inspector.prepared(work.s)
    _apply_crds(work)
    new_namespace = not s.installed and s.options.create_namespace
    new_namespace = new_namespace and not work.inspector.clients.has_namespace(s.key.namespace)
    version = s.newest_version + 1
    work.confirm_with_helm_history()
    if s.upgrades and stored.update_api_versions(work, last_deployed(s.history).version):
        raise Superseded
    altered: Objects = {}
    try:
        with preparation.ending_the_keeping(work):
            made = work.helm.deploy(
                work.target,
                prepared.chart_file,
                prepared.values,
                s.options,
                _labels(s, version),
                upgrade=s.upgrades,
                has_records=bool(s.history),
                create_namespace=new_namespace,
                no_hooks=work.step.no_hooks,
                wait=work.step.waits_in_helm,
                max_history=s.options.max_history if revisions.is_settled(s.history) else 0,
                judge=partial(_at_the_gate, work, altered),
                hooks=work.inspector.count_hooks,
            )
    except HelmError as error:
        raise failures.of_revision(work, error, version) from None
    if made["version"] != version:  # another helm got in first, so our labels are wrong; the planner will see that
        work.records.reread(s.key.release)
        return
    rendered = work.inspector.note_deployed(version)
    stored.put_objects(work, version, {ref: rendered.objects[ref] for ref in altered})
    if altered:
        work.remember(lambda entry: entry.but(altered=None))
    finish.after_helm(work, version)


def _apply_crds(work: Work) -> None:
    prepared = work.inspector.prepared(work.s)
    crds = {ref: crd for ref, crd in prepared.crds.items() if ref not in work.step.spared_crds}
    if crds and prepared.input.crds != "skip":
        work.confirm()
        marked = {ref: manifests.annotated(crd, {marks.OWNER: work.s.mark}) for ref, crd in crds.items()}
        try:
            work.objects.apply_crds(marked, overwrite=prepared.input.crds == "upgrade", warn=work.warn)
        except Refused as error:
            # No value reaches a CRD.
            raise GitsyncError(error.explained(prepared.input.additions.has_secrets)) from None


def _at_the_gate(work: Work, altered: Objects, render: str) -> str:
    """Runs while helm stands still between its render and its first change. Returns what helm is to apply."""
    s, earlier = work.s, work.step.warnings
    composed = work.inspector.composed(s, render)
    work.step, render = work.judge(composed), composed.text
    work.warn(*earlier)
    wanted = work.inspector.rendered(s).objects
    if not revisions.is_settled(s.history):
        stored.prune(work)
    _create_own_namespace(work, wanted)
    altered |= preparation.with_live_values(work, wanted)
    preparation.take_over(work, wanted)
    preparation.give_away(work)
    preparation.keep_live(work)
    preparation.undo_attempts(work, wanted)
    base = preparation.compared_with(work)
    for ref in preparation.set_twins(work, base, wanted | altered):
        altered[ref] = twins.for_helm(base[ref], altered.get(ref, wanted[ref]))
    version = s.newest_version + 1
    if altered:  # its record is not Git's until it has been put right, after helm
        work.remember(lambda entry: entry.but(altered=version))
    if work.step.awaits and s.upgrades and may_have_older_objects(s, work.step):
        work.remember(lambda entry: entry.but(took_over=version))
    clearing.clear_the_way(work, wanted)
    work.before_helm_acts()
    if not altered:
        return render
    return parsing.edited(render, partial(_swapped, altered), s.key.namespace, work.objects.is_namespaced)


def _swapped(objects: Objects, ref: Ref, obj: manifests.Json) -> manifests.Json:
    """Helm has annotated each document with its file's name, and wants that back."""
    if ref not in objects or manifests.is_hook(obj):
        return obj
    return manifests.annotated(objects[ref], manifests.annotations(obj) | manifests.annotations(objects[ref]))


def _create_own_namespace(work: Work, wanted: Objects) -> None:
    """Helm needs it for its record before it applies anything, and would then find that it exists already."""
    s, ref = work.s, Ref("", "Namespace", "", work.s.key.namespace)
    if ref in wanted and not s.history and ref not in work.step.takes:
        work.require_lease()
        try:
            work.objects.create(ref, manifests.with_marks(wanted[ref], s.key.release, s.mark))
        except Refused as error:
            if error.status == 409:  # a neighbour's install has just made it
                raise Superseded from None
            raise


def _labels(s: Situation, version: int) -> dict[str, str]:
    """What helm is to put on a new record: every mark but the one that is written last."""
    record = record_for(s, version)
    labels: dict[str, object] = {
        marks.FLEET: record.fleet,
        marks.PROFILE: record.profile,
        marks.DIGEST: record.digest,
        marks.REVISION: record.revision,
        marks.CHART: record.chart_id,
        marks.VALUES: record.values_id,
        marks.SECRETS: "true" if record.has_secrets else "false",
        marks.VERSION: record.chart_version,
        marks.COMMIT: record.commit,
        marks.PREVIOUS: revisions.previous_label(s.history, upgrade=s.upgrades),
    }
    if record.identity or (s.upgrades and any(old.identity for old in s.history)):
        # An upgrade inherits a label unless it is given as null.
        labels |= {name: text or "null" for name, text in identity_labels(record.identity).items()}
    return {name: str(value) for name, value in labels.items()}
