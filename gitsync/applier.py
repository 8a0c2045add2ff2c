"""Carries out one step. The only code that changes a release, and it decides nothing."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

from gitsync.base.clock import Clock
from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import listing
from gitsync.helm import redaction
from gitsync.helm.program import Helm, HelmError, Target
from gitsync.kube import readiness
from gitsync.kube.api import KubeError
from gitsync.kube.fleet_state import FleetState
from gitsync.kube.objects import LiveObjects
from gitsync.kube.records import Records
from gitsync.objects import diff, manifests, marks
from gitsync.objects.manifests import Json, Objects, Ref
from gitsync.observe.inspector import Inspector
from gitsync.rules import backoff, deploy
from gitsync.rules.cluster_state import Record, RecordStatus, last_deployed
from gitsync.rules.codes import Action, Code
from gitsync.rules.ledger_entry import LedgerEntry
from gitsync.rules.outcome import record_for
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


class Superseded(Exception):
    """What was planned no longer holds. Plan again."""


class FailedRevision(GitsyncError):
    """Helm made a revision and it failed. The ledger has the back-off, and the planner takes it from there."""


class LeaseLost(GitsyncError):
    """The step was cut short, which says nothing about the release."""


@dataclass
class Applier:
    """Lives for one step.

    `confirm` raises `Superseded` unless the step still stands and the Lease is ours. `judge` has the planner decide
    again with the render that helm is about to apply. It returns the step in its final form, or raises likewise.
    """

    s: Situation
    step: Step
    inspector: Inspector
    fleet_state: FleetState
    helm: Helm
    clock: Clock
    confirm: Callable[[], None]
    judge: Callable[[str], Step]
    _kept_by_us: Objects = field(default_factory=dict)

    def apply(self) -> None:
        match self.step.action, self.step.code:
            case Action.INSTALL | Action.UPGRADE, _:
                self._deploy()
            case Action.UNINSTALL, _:
                self._uninstall()
            case (Action.HANDOFF, _) | (_, Code.MARKS_MISSING):
                self.confirm()
                record = self._record
                self._finish(record.version, is_new=record.marked != record.version, taken=self._taken)
            case _, Code.STALE_LOCK:
                self.confirm()
                self._mark_failed(self._record, "Interrupted; unlocked by gitsync")
            case _, Code.ROLLBACK:
                self._roll_back()
            case _, Code.DRIFT:
                self._correct_drift()
            case _, Code.ORPHAN:
                self._orphan()
            case _:
                raise AssertionError(f"{self.step.code} is nothing to carry out")

    def _deploy(self) -> None:
        s, prepared = self.s, self.inspector.prepared(self.s)
        crds = {ref: crd for ref, crd in prepared.crds.items() if ref not in self.step.spared_crds}
        if crds and prepared.input.crds != "skip":
            self.confirm()
            marked = {ref: _annotated(crd, {marks.OWNER: s.mark}) for ref, crd in crds.items()}
            self._objects.apply_crds(marked, overwrite=prepared.input.crds == "upgrade")
        new_namespace = not s.installed and s.options.create_namespace
        new_namespace = new_namespace and not self._objects.has_namespace(s.key.namespace)
        version = s.record.version + 1 if s.record else 1
        self._confirm_with_helm_history()
        try:
            made = self.helm.deploy(
                self._target,
                prepared.chart_file,
                prepared.values,
                s.options,
                _labels(record_for(s, version)),
                exists=s.record is not None,
                create_namespace=new_namespace,
                no_hooks=self.step.no_hooks,
                judge=self._at_the_gate,
            )
        except HelmError as error:
            raise self._failure(self._explained(error), version) from None
        if made["version"] == version:
            self.inspector.note_deployed(version)
            self._end_keeping(self.inspector.stored(s, version).kept)
            self._finish(version, is_new=True, taken=())
        else:  # another helm got in first, so our labels are wrong; the planner will see that
            self._records.reread(s.key.release)

    def _at_the_gate(self, render: str) -> None:
        """Runs while helm stands still between its render and its first change."""
        s, earlier = self.s, self.step.warnings
        final = self.judge(render)
        self.step = replace(final, warnings=tuple(dict.fromkeys((*earlier, *final.warnings))))
        for ref in self.step.takes:
            self._require_lease()
            wanted = self.inspector.rendered(s).objects[ref]
            holder = manifests.holder(self._objects.get(ref, wanted, metadata_only=True) or {})
            self._objects.hand_over(ref, wanted, self.inspector.as_held(s, ref, holder), s.key.release, s.mark)
        self._give_away()
        self._keep_live()

    def _finish(self, version: int, *, is_new: bool, taken: Iterable[Ref]) -> None:
        """Runs the tests, marks the objects, and last writes the label that says that all of it was done."""
        s = self.s
        assert s.wanted
        if is_new and s.options.test:
            self._test(version)
        self._annotate(self.inspector.stored(s, version).objects, s.mark, taken)
        labels = {marks.FLEET: s.snapshot.fleet.name, marks.PROFILE: s.wanted.profile}
        labels |= dict.fromkeys((marks.REVISION, marks.MARKED), str(version))
        since = {marks.SINCE: str(int(self.clock.time()) + 1)} if is_new else {}  # rounded up: a soak is never short
        self._records.label(s.key.release, version, labels, since)

    def _test(self, version: int) -> None:
        try:
            self.helm.test(self._target, self.s.options)
        except HelmError as error:
            failure = self._failure(f"the chart's tests failed: {self._explained(error)}", version)
            history = self._records.history(self.s.key.release)
            if history and history[-1].version == version:
                self._mark_failed(history[-1], "The chart's tests failed")
            raise failure from None
        self._records.reread(self.s.key.release)  # helm has written the results into the record

    def _failure(self, message: str, version: int) -> GitsyncError:
        s = self.s
        history = self._records.reread(s.key.release)
        made = next((record for record in history if record.version == version and record.by_gitsync), None)
        if made is None:
            return GitsyncError(message)
        with contextlib.suppress(GitsyncError):
            objects = self.inspector.revision(s, made).rendered.objects
            if unready := readiness.not_ready(self._objects, objects, quote=not self.s.has_secrets):
                message = f"{listing(unready, 3)}; helm: {message}"
        facts = {"good": self._good(version), "took_ownership": deploy.may_have_older_objects(s, self.step)}
        self._remember(
            lambda entry: backoff.after_failure(entry, s.attempt, message, self.clock.time(), version, **facts)
        )
        return FailedRevision(message)

    def _good(self, failed: int) -> int | None:
        """The revision that was deployed before the failed one. By now helm may call it superseded."""
        earlier = [record for record in self.s.history if record.version < failed]
        deployed = [record.version for record in earlier if record.status is RecordStatus.DEPLOYED]
        finished = [r.version for r in earlier if r.status is RecordStatus.SUPERSEDED and r.marked == r.version]
        return max(deployed or finished, default=None) if self.s.installed else None

    def _roll_back(self) -> None:
        s, failure = self.s, self.s.entry.failure
        assert failure and failure.good
        self._confirm_with_helm_history()
        self._give_away()
        self._keep_live()
        try:
            self.helm.rollback(self._target, failure.good, s.options)
        except HelmError as error:
            # Once is enough: the next retry upgrades from wherever this left it.
            self._remember(lambda entry: entry.but(failure=failure.model_copy(update={"good": None})))
            raise FailedRevision(f"the rollback failed: {self._explained(error)}") from None
        finally:
            with contextlib.suppress(KubeError):
                self._records.reread(s.key.release)
        self._end_keeping(self.inspector.stored(s, failure.good).kept)

    def _uninstall(self) -> None:
        s = self.s
        self._confirm_with_helm_history()
        self._give_away()
        if self.step.keep:  # an uninstall reads the policy from the stored manifest only
            objects = self.inspector.stored(s, self._record.version).objects
            manifest = _manifest_keeping(objects, self.step.keep)
            self._records.rewrite(s.key.release, self._record, lambda payload: payload.update(manifest=manifest))
        said = "helm reported success"
        try:
            self.helm.uninstall(self._target, s.options, no_hooks=self.step.no_hooks)
        except HelmError as error:
            said = self._explained(error)
        if self._records.reread(s.key.release):
            cure = "check its delete hooks, and that RBAC lets gitsync delete its objects"
            raise GitsyncError(f"the release is still there ({said}); {cure}")
        if s.entry.rollout:
            self._remember(lambda entry: LedgerEntry(gone_at=self.clock.time(), rollout=entry.rollout))

    def _correct_drift(self) -> None:
        s, objects = self.s, self._objects
        self.confirm()
        for ref, drifted in self.inspector.drifted.items():
            if drifted.change.op is diff.Op.UPDATE:
                objects.replace(ref, drifted.restored)
                continue
            objects.create(ref, manifests.with_marks(drifted.restored, s.key.release, s.mark))

    def _orphan(self) -> None:
        """Takes the marks off. The newest record comes last, so a crash leaves it ours, to be tried again."""
        s = self.s
        self.confirm()
        for record in {last_deployed(s.history), self._record}:
            self._annotate(self.inspector.stored(s, record.version).objects, None, self._taken)
        for record in s.history:
            if record.fleet:
                self._records.label(s.key.release, record.version, dict.fromkeys(marks.LABELS))

    def _mark_failed(self, record: Record, description: str) -> None:
        """Sets a revision's status. Helm reads it from the payload and selects by the label, so `rewrite` sets both."""
        self._records.rewrite(
            self.s.key.release,
            record,
            lambda payload: payload["info"].update(status=RecordStatus.FAILED, description=description),
        )

    def _annotate(self, objects: Objects, owner: str | None, taken: Iterable[Ref]) -> None:
        for ref in objects.keys() - set(taken):
            self._require_lease()
            self._objects.annotate(ref, objects[ref], {marks.OWNER: owner})

    def _keep_live(self) -> None:
        """Tells an upgrade or a rollback, by the annotation that it honours, what it must not delete."""
        for ref in self.step.keep:
            self._require_lease()
            like = self.inspector.current(self.s)[ref]
            live = self._objects.get(ref, like, metadata_only=True)
            if live and not manifests.is_kept_live(live):
                self._objects.annotate(ref, like, {marks.HELM_POLICY: "keep"})
                self._kept_by_us[ref] = like

    def _end_keeping(self, wanted: Collection[Ref]) -> None:
        """Takes that annotation off again, unless the chart now wants it. Or nobody could ever delete the object."""
        for ref, like in self._kept_by_us.items():
            if ref not in wanted:
                self._objects.annotate(ref, like, {marks.HELM_POLICY: None})

    def _give_away(self) -> None:
        """Passes objects to the releases that need them: with their content, if those have them already."""
        s = self.s
        for handover in self.step.gives:
            self._require_lease()
            ref, release, owner = handover.ref, handover.to.release, f"{s.snapshot.fleet.name}/{handover.profile}"
            ours = self.inspector.stored(s, self._record.version).objects.get(ref) or self.inspector.current(s)[ref]
            only_marks: Json = {"apiVersion": ours.get("apiVersion"), "metadata": {}}
            theirs = self.inspector.as_held(s, ref, release)
            try:
                self._objects.hand_over(ref, theirs or only_marks, ours if theirs else None, release, owner)
            except KubeError as error:
                if error.status != 422:
                    raise
                self._objects.hand_over(ref, only_marks, None, release, owner)  # its drift check reports the rest

    def _confirm_with_helm_history(self) -> None:
        """Confirms, with the records read again. Helm's uninstall and rollback would not notice another helm."""
        if self.s.record and self._records.reread(self.s.key.release)[-1:] != (self.s.record,):
            raise Superseded
        self.confirm()

    def _remember(self, change: Callable[[LedgerEntry], LedgerEntry]) -> None:
        self._require_lease()
        ledger = self.fleet_state.ledger
        ledger.put(self.s.key.release, change(ledger.get(self.s.key.release)))

    def _require_lease(self) -> None:
        lease = self.fleet_state.lease
        if not (lease.held and lease.acquired_at == self.s.access.writing_since):
            raise LeaseLost("the cluster's Lease was lost, so the step was stopped; its next holder finishes it")

    def _explained(self, error: HelmError) -> str:
        """Helm's error without secrets. Raises `LeaseLost` if helm may only have been killed for that."""
        self._require_lease()
        return redaction.redacted(str(error), self.s.has_secrets)

    @property
    def _target(self) -> Target:
        return self.inspector.client.target(self.s.key, self.fleet_state.lease.identity)

    @property
    def _objects(self) -> LiveObjects:
        return self.inspector.client.objects

    @property
    def _records(self) -> Records:
        return self.fleet_state.records

    @property
    def _record(self) -> Record:
        assert self.s.record
        return self.s.record

    @property
    def _taken(self) -> list[Ref]:
        inspection = self.s.inspection
        return [obj.ref for obj in inspection.newest + inspection.deployed if obj.taken] if inspection else []


def _labels(record: Record) -> dict[str, str]:
    """What helm is to put on a new record: every mark but the one that is written last."""
    labels = {
        marks.FLEET: record.fleet,
        marks.PROFILE: record.profile,
        marks.DIGEST: record.digest,
        marks.REVISION: record.revision,
        marks.CHART: record.chart_id,
        marks.VALUES: record.values_id,
        marks.SECRETS: "true" if record.has_secrets else "false",
        marks.VERSION: record.chart_version,
        marks.COMMIT: record.commit,
    }
    return {name: str(value) for name, value in labels.items()}


def _manifest_keeping(objects: Objects, keep: Collection[Ref]) -> str:
    documents = (_annotated(obj, {marks.HELM_POLICY: "keep"}) if ref in keep else obj for ref, obj in objects.items())
    return "".join(f"---\n# Source: gitsync\n{to_json(document)}\n" for document in documents)


def _annotated(obj: Json, annotations: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"annotations": manifests.annotations(obj) | annotations}}
