"""An install or an upgrade."""

from functools import partial

from gitsync.actions import crds, failures, finish, preparation, record_edits
from gitsync.actions.helm_run import StepPermit, behind_the_relay
from gitsync.actions.work import Superseded, Work
from gitsync.kube.objects import Refused
from gitsync.kube.records import commit_labels, identity_labels
from gitsync.kube.server_side_apply import ServerSideApply
from gitsync.model import manifests, marks
from gitsync.model.cluster_state import last_deployed
from gitsync.model.manifests import Objects, Ref
from gitsync.objects.field_owners import HELM
from gitsync.rules import revisions
from gitsync.rules.after_a_step import record_for
from gitsync.rules.changes import Fate
from gitsync.rules.deploy import may_have_older_objects
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Deploy


def run(work: Work) -> None:
    s, reader, version = work.s, work.reader, work.s.observed.next_version
    prepared = reader.prepared(s)
    work.confirm_with_helm_history()
    crds.apply(work)
    if s.observed.upgrades and record_edits.update_api_versions(work, last_deployed(s.history).version):
        raise Superseded
    with failures.of_revision(work, version), behind_the_relay(work) as (target, permit):
        made = work.helm.deploy(
            target,
            prepared.chart_file,
            prepared.values,
            s.options,
            _labels(s, version),
            upgrade=s.observed.upgrades,
            has_records=bool(s.history),
            no_hooks=_step(work).no_hooks,
            post_render=partial(_post_render, work, permit),
            hooks=lambda: len(work.step.changes.hooks),
        )
    if made == version and not _step(work).leaves_work:
        finish.complete(work, version, reader.rendered(s), tested=s.options.test and not _step(work).is_exact)
    else:  # a later step prunes, waits and marks; or another helm got in first, so that our labels are wrong
        work.records.reread(s.key.release)


def _step(work: Work) -> Deploy:
    assert isinstance(work.step, Deploy)
    return work.step


def _post_render(work: Work, permit: StepPermit, shown: str) -> str:
    """Runs while helm stands still between its render and its first change. Returns what helm is to apply."""
    s, earlier = work.s, work.step.findings
    work.step = work.replanner.judge_the_render(shown).noting(*earlier)
    rendered = work.reader.rendered(s)
    _make_the_namespace(work, rendered.objects)
    if _step(work).leaves_work and s.observed.upgrades and may_have_older_objects(s, work.step):
        work.remember(lambda entry: entry.but(took_over=s.observed.next_version))
    if _step(work).is_exact and s.options.test:
        work.remember(lambda entry: entry.but(untested=s.observed.next_version))
    preparation.before_helm_applies(work, rendered.objects)
    permit.allow(work.step.changes, rendered)
    return rendered.text


def _make_the_namespace(work: Work, wanted: Objects) -> None:
    """Creates the namespace, which helm needs first, for its record. It may be one of the release's own objects."""
    s, ref = work.s, Ref("", "Namespace", "", work.s.key.namespace)
    if ref in wanted:
        if s.history or work.step.changes.objects[ref].fate is not Fate.MADE:
            return
        namespace = manifests.with_helms_marks(wanted[ref], s.key.release)
    elif s.installed or not s.options.create_namespace or work.reader.clients.own.objects.has_namespace(ref.name):
        return  # asked with gitsync's own rights, since a tenant may not
    else:
        namespace = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": ref.name, "labels": {"name": ref.name}},
        }
    try:
        made = work.live_objects.create(ref, namespace, manager=HELM if ref in wanted else "gitsync")
    except Refused as error:
        if error.status != 409:
            raise
        if ref in wanted:  # a neighbour's install has just made it
            raise Superseded from None
    else:
        if ref in wanted:
            ServerSideApply(work.live_objects, ref, [namespace]).take_fields(namespace, made)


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
        marks.PREVIOUS: revisions.previous_label(s.history, upgrade=s.observed.upgrades),
    }
    optional = commit_labels(s.history if s.observed.upgrades else (), record.other_commits)
    if record.identity or (s.observed.upgrades and any(old.identity for old in s.history)):
        optional |= identity_labels(record.identity)
    if record.git_digest or (s.observed.upgrades and any(old.git_digest for old in s.history)):
        optional[marks.GIT_DIGEST] = record.git_digest
    # An upgrade inherits a label unless it is given as null.
    labels |= {name: text or "null" for name, text in optional.items()}
    return {name: str(value) for name, value in labels.items()}
