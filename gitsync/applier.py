"""Carries out one step. The only code that changes a release, and it decides nothing."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import listing
from gitsync.helm import redaction
from gitsync.helm.program import Helm, HelmError, Killed
from gitsync.kube import readiness
from gitsync.kube.api import KubeError
from gitsync.objects import manifests, marks
from gitsync.objects.manifests import Json, Objects, Ref
from gitsync.observe.inspector import Inspector, last_deployed
from gitsync.observe.renderer import Renderer
from gitsync.rules.ledger_entry import LedgerEntry
from gitsync.rules.situation import Record, Situation
from gitsync.rules.steps import Action, Code, Step


class Superseded(Exception):
    """What was planned no longer holds. Plan again."""


class FailedRevision(GitsyncError):
    """Helm made a revision and it failed. The ledger has the back-off, and the planner takes it from there."""


@dataclass(frozen=True)
class Applier:
    """Lives for one step. `confirm` raises `Superseded` unless the step still stands and the Lease is ours."""

    s: Situation
    step: Step
    inspector: Inspector
    helm: Helm
    renderer: Renderer
    confirm: Callable[[], None]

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
        s, cluster, wanted = self.s, self.inspector.cluster, self.s.wanted
        assert wanted
        values = self.renderer.values(s.key, wanted, cluster)
        if wanted.options.crds != "skip" and (crds := self.renderer.crds(s.key, wanted, values, cluster)):
            self.confirm()
            cluster.objects.apply_crds(crds, overwrite=wanted.options.crds == "upgrade")
        new_namespace = not s.installed and s.options.create_namespace
        new_namespace = new_namespace and not cluster.objects.has_namespace(s.key.namespace)
        version = s.record.version + 1 if s.record else 1
        chart = self.renderer.chart_file(wanted)
        self._confirm_with_helm_history()
        self._keep_live(self.step.keep)
        try:
            made = self.helm.deploy(
                cluster.target(s.key, writing=True),
                chart,
                values,
                s.options,
                self._labels(version),
                exists=s.record is not None,
                create_namespace=new_namespace,
            )
        except HelmError as error:
            raise self._failure(self._discreet(error), version) from None
        if made["version"] == version:
            self.inspector.note_stored(s, version, made)
            self._finish(version, is_new=True, taken=())
        else:  # another helm got in first, so our labels are wrong; the planner will see that
            cluster.records.reread(s.key.release)

    def _labels(self, version: int) -> dict[str, str]:
        s, wanted = self.s, self.s.wanted
        assert wanted and wanted.chart and isinstance(s.digest, str)
        return {
            marks.FLEET: s.snapshot.fleet.name,
            marks.PROFILE: wanted.profile,
            marks.DIGEST: s.digest,
            marks.REVISION: str(version),
            marks.CHART: wanted.chart.id,
            marks.VALUES: wanted.values_id,
            marks.SECRETS: str(wanted.has_secrets).lower(),
            marks.VERSION: re.sub(r"[^-\w.]", "_", wanted.chart.version, flags=re.ASCII)[:63].strip("-_.") or "0",
            marks.COMMIT: s.snapshot.commit[:40],
        }

    def _finish(self, version: int, *, is_new: bool, taken: Iterable[Ref]) -> None:
        """Tests, then the objects' marks, and last the label that says that all of it was done."""
        s, cluster = self.s, self.inspector.cluster
        assert s.wanted
        if is_new and s.options.test:
            self._test(version)
        fleet, profile = s.snapshot.fleet.name, s.wanted.profile
        self._annotate(self.inspector.stored(s, version).objects, f"{fleet}/{profile}", taken)
        labels = {marks.FLEET: fleet, marks.PROFILE: profile}
        labels |= dict.fromkeys((marks.REVISION, marks.MARKED), str(version))
        since = {marks.SINCE: str(int(time.time()) + 1)} if is_new else {}  # rounded up: a soak is never short
        cluster.records.label(s.key.release, version, labels, since)

    def _test(self, version: int) -> None:
        cluster = self.inspector.cluster
        try:
            self.helm.test(cluster.target(self.s.key, writing=True), self.s.options)
        except HelmError as error:
            history = cluster.records.reread(self.s.key.release)
            failure = self._failure(f"the chart's tests failed: {self._discreet(error)}", version)
            if history and history[-1].version == version:
                self._mark_failed(history[-1], "The chart's tests failed")
            raise failure from None
        cluster.records.reread(self.s.key.release)  # helm has written the results into the record

    def _failure(self, message: str, version: int) -> GitsyncError:
        s, cluster = self.s, self.inspector.cluster
        history = cluster.records.reread(s.key.release)
        if not any(record.version == version and record.by_gitsync for record in history):
            return GitsyncError(message)
        with contextlib.suppress(GitsyncError):
            objects = self.inspector.stored(s, version).objects
            if unready := readiness.not_ready(cluster.objects, objects, quote=not self.s.has_secrets):
                message = f"{listing(unready, 3)}; helm: {message}"
        facts = {"good": self._good(version), "took_ownership": s.options.take_ownership}
        self._remember(lambda entry: entry.after_failure(s.attempt, message, time.time(), version, **facts))
        return FailedRevision(message)

    def _good(self, failed: int) -> int | None:
        """What was deployed before. By now helm may call it superseded."""
        earlier = [record for record in self.s.observed.history if record.version < failed]
        deployed = [record.version for record in earlier if record.status == "deployed"]
        finished = [r.version for r in earlier if r.status == "superseded" and r.marked == r.version]
        return max(deployed or finished, default=None) if self.s.installed else None

    def _roll_back(self) -> None:
        s, failure = self.s, self.s.entry.failure
        assert failure and failure.good
        self._confirm_with_helm_history()
        self._keep_live(self.step.keep)
        try:
            self.helm.rollback(self.inspector.cluster.target(s.key, writing=True), failure.good, s.options)
        except HelmError as error:
            # Once is enough: the next retry upgrades from wherever this left it.
            self._remember(lambda entry: entry.but(failure=failure.model_copy(update={"good": None})))
            raise FailedRevision(f"the rollback failed: {self._discreet(error)}") from None
        finally:
            with contextlib.suppress(KubeError):
                self.inspector.cluster.records.reread(s.key.release)

    def _uninstall(self) -> None:
        s, cluster = self.s, self.inspector.cluster
        self._confirm_with_helm_history()
        if self.step.keep:  # an uninstall reads the policy from the stored manifest only
            objects = self.inspector.stored(s, self._record.version).objects
            manifest = _manifest_keeping(objects, self.step.keep)
            cluster.records.rewrite(s.key.release, self._record, lambda payload: payload.update(manifest=manifest))
        said = "helm reported success"
        try:
            self.helm.uninstall(cluster.target(s.key, writing=True), s.options)
        except HelmError as error:
            said = self._discreet(error)
        if cluster.records.reread(s.key.release):
            raise GitsyncError(f"the release is still there ({said}); check that RBAC lets gitsync delete its objects")
        if s.entry.rollout:
            self._remember(lambda entry: LedgerEntry(gone_at=time.time(), rollout=entry.rollout))

    def _correct_drift(self) -> None:
        s, objects = self.s, self.inspector.cluster.objects
        self.confirm()
        for ref, drifted in self.inspector.drifted.items():
            if drifted.change.op == "update":
                objects.replace(ref, drifted.restored)
                continue
            metadata = drifted.restored["metadata"]
            labels = (metadata.get("labels") or {}) | {"app.kubernetes.io/managed-by": "Helm"}
            ours = {marks.HELM_NAME: s.key.name, marks.HELM_NAMESPACE: s.key.namespace, marks.OWNER: s.owners[0]}
            metadata = metadata | {"labels": labels, "annotations": manifests.annotations(drifted.restored) | ours}
            objects.create(ref, drifted.restored | {"metadata": metadata})

    def _orphan(self) -> None:
        """Objects first and the newest record last: until then, a crash leaves it ours, to be tried again."""
        s = self.s
        self.confirm()
        for record in {last_deployed(s.observed.history), self._record}:
            self._annotate(self.inspector.stored(s, record.version).objects, None, self._taken)
        for record in s.observed.history:
            if record.fleet:
                self.inspector.cluster.records.label(s.key.release, record.version, dict.fromkeys(marks.LABELS))

    def _mark_failed(self, record: Record, description: str) -> None:
        """Helm reads the status from the payload and selects by the label, so `rewrite` sets both."""
        self.inspector.cluster.records.rewrite(
            self.s.key.release, record, lambda payload: payload["info"].update(status="failed", description=description)
        )

    def _annotate(self, objects: Objects, owner: str | None, taken: Iterable[Ref]) -> None:
        for ref in objects.keys() - set(taken):
            self._require_lease()
            self.inspector.cluster.objects.annotate(ref, objects[ref], {marks.OWNER: owner})

    def _keep_live(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            known = self.inspector.stored(self.s, last_deployed(self.s.observed.history).version).objects
            rendered = known.get(ref) or self.inspector.stored(self.s, self._record.version).objects[ref]
            self.inspector.cluster.objects.annotate(ref, rendered, {marks.HELM_POLICY: "keep"})

    def _confirm_with_helm_history(self) -> None:
        """Helm's uninstall and rollback would not notice another helm that has begun since we looked."""
        if self.s.record and self.inspector.cluster.records.reread(self.s.key.release)[-1:] != (self.s.record,):
            raise Superseded
        self.confirm()

    def _remember(self, change: Callable[[LedgerEntry], LedgerEntry]) -> None:
        self._require_lease()
        ledger = self.inspector.cluster.ledger
        ledger.put(self.s.key.release, change(ledger.get(self.s.key.release)))

    def _require_lease(self) -> None:
        if not self.inspector.cluster.lease.held:
            raise Killed("the cluster's Lease was lost")

    def _discreet(self, error: HelmError) -> str:
        return redaction.redacted(str(error), self.s.has_secrets)

    @property
    def _record(self) -> Record:
        assert self.s.record
        return self.s.record

    @property
    def _taken(self) -> list[Ref]:
        inspection = self.s.inspection
        return [obj.ref for obj in inspection.newest + inspection.deployed if obj.taken] if inspection else []


def _manifest_keeping(objects: Objects, keep: Iterable[Ref]) -> str:
    documents: list[Json] = []
    for ref, obj in objects.items():
        policy = {marks.HELM_POLICY: "keep"} if ref in keep else {}
        documents.append(obj | {"metadata": obj["metadata"] | {"annotations": manifests.annotations(obj) | policy}})
    return "".join(f"---\n# Source: gitsync\n{to_json(document)}\n" for document in documents)
