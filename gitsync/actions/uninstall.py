"""An uninstall, in Helm's order: pre-delete hooks, the objects until they are gone, post-delete hooks, the records.

Helm runs the hooks. When it asks for its first deletion, gitsync judges the uninstall again, and deletes the objects.
"""

import threading
from dataclasses import replace
from functools import partial

from gitsync.actions import evidence, failures, preparation, prune, record_edits, waiting
from gitsync.actions.helm_run import behind_the_relay
from gitsync.actions.work import Superseded, Work
from gitsync.base import messages
from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.model.approval_yaml import HOW_TO_APPROVE, approval_text
from gitsync.model.cluster_state import RecordStatus
from gitsync.model.ledger_entry import LedgerEntry
from gitsync.model.manifests import Objects
from gitsync.model.schema import Approval
from gitsync.objects import kinds
from gitsync.rules.changes import Change, Fate, to_read
from gitsync.rules.steps import Uninstall


def run(work: Work) -> None:
    s = work.s
    work.confirm_with_helm_history()
    if s.installed:
        _run_helm(work)
    for record in work.records.history(s.key.release):  # the newest says that it is uninstalled, so that one is last
        work.records.delete(s.key.release, record)
    work.records.reread(s.key.release)
    if s.memory.rollout:
        work.remember(lambda entry: LedgerEntry(gone_at=work.clock.time(), rollout=entry.rollout))


def _run_helm(work: Work) -> None:
    s, version, newest = work.s, work.record.version, work.stored(work.record.version)
    assert isinstance(work.step, Uninstall)
    no_hooks, error = work.step.no_hooks, None
    record_edits.update_api_versions(work, version)
    preparation.pass_on(work)
    preparation.clear_the_way(work)
    if not newest.objects.keys() - newest.kept:  # then helm will ask for no deletion
        prune.carry_out(work)
    try:
        with behind_the_relay(work) as (target, permit):
            permit.allow(work.step.changes, newest, partial(_delete_the_objects, work, permit.has_ended))
            work.helm.uninstall(target, s.options, len(newest.hooks), no_hooks=no_hooks)
    except HelmError as raised:
        error = raised
    except Superseded:
        if work.records.reread(s.key.release):  # if not, someone else has finished the uninstall meanwhile
            raise
    history = work.records.reread(s.key.release)
    if history and history[-1].status is not RecordStatus.UNINSTALLED:
        message = _why_it_is_still_there(work, error or HelmError("helm reported success"), no_hooks)
        evidence.keep(work, version, message)
        raise GitsyncError(message)
    if error and history and (hook := failures.failed_hook(work, version, "delete")):
        work.warn(f"{hook}; the objects were deleted all the same")
    if history and s.options.wait and work.live_objects.existing(_going(work), metadata_only=True):
        raise Superseded  # the planner waits for them


def _delete_the_objects(work: Work, called_off: threading.Event) -> None:
    is_done, deleted = False, list[Change]()
    while not is_done:
        changes = work.replanner.judge_the_uninstall().changes
        gone = (change for change in deleted if change.ref not in changes.deleted)
        work.step = replace(work.step, changes=changes.adding(gone))
        preparation.pass_on(work)
        is_done = prune.delete(work, changes, called_off)
        deleted = [change for change in work.step.changes.having(Fate.DELETED) if not kinds.is_built_in(change.ref)]
    if work.s.options.wait:
        waiting.until_gone(work, _going(work), called_off)


def _going(work: Work) -> Objects:
    return to_read(work.step.changes.having(Fate.DELETED))


def _why_it_is_still_there(work: Work, error: HelmError, no_hooks: bool) -> str:
    s = work.s
    if not no_hooks and (hook := failures.failed_hook(work, work.record.version, "delete")):
        entry = approval_text(Approval.model_construct(release=str(s.key), skip_hooks=True))
        cause = messages.cause(error.said, s.has_secrets)
        return f"{hook}; helm: {cause}; mend that, or uninstall without hooks{HOW_TO_APPROVE}{entry}"
    return f"the release is still there: {error.explained(s.has_secrets)}"
