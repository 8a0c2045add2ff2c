"""Says why a release has to be installed or upgraded. The planner then decides whether it may be."""

from gitsync.model import marks
from gitsync.model.codes import Action, Code
from gitsync.model.control import ControlKind
from gitsync.model.release_input import NO_CHART
from gitsync.model.snapshot import Wanted, as_marked
from gitsync.rules import freshness
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step


def previous_profile(s: Situation, wanted: Wanted) -> str | None:
    """The profile that has owned the release so far, if that is not the one that wants it now."""
    recorded = (s.owner, s.record.profile if s.record else None) if s.installed and s.owner else ()
    return next((profile for profile in recorded if profile and as_marked(profile) != as_marked(wanted.profile)), None)


def install_or_upgrade(s: Situation, wanted: Wanted) -> Step:
    """The step for a release that is not up to date, with its code and reason. No guard has seen it yet."""
    assert s.input
    record, chart, warnings = s.record, s.input.chart, []
    if not (record and s.installed):
        source = "manifests" if chart.name == NO_CHART else f"{chart.name} {chart.version}"
        return s.step(Action.INSTALL, Code.NOT_INSTALLED, f"new, from {source}")
    if not s.upgrades:
        return s.step(Action.INSTALL, Code.RETRY, "its install hooks have never passed; installed again in place")
    if not s.owner:
        moved = f", and its records move here from {record.kept_in}" if record.kept_in else ""
        code, reason = Code.ADOPT, f"installed outside gitsync; adopted in place{moved}"
    elif not record.by_gitsync and s.entry.rollback != record.version:
        instead = "to go back without a commit use `gitsync rollback`, and to keep a fix by hand `gitsync pause`"
        code, reason = Code.PUT_BACK, f"revision {record.version} was not made by gitsync; put back to Git; {instead}"
    elif s.is_forced and record.digest == s.digest:
        code, reason = Code.FORCED, f"in sync, and {s.control(ControlKind.RETRY)}"
    elif s.entry.failure and s.entry.failure.ordered and s.entry.failure.attempt == s.attempt:
        code, reason = Code.RETRY, "resumed after a rollback; back to what Git wants"
    elif s.failure or record.digest == s.digest:
        code, reason = Code.RETRY, "the last attempt did not succeed; tried again in place"
    elif record.identity != wanted.identity and (record.chart_id, record.values_id) == (chart.id, s.input.values_id):
        code, reason = (
            Code.VALUES_CHANGED,
            f"is applied as {wanted.identity.user if wanted.identity else 'gitsync'} now",
        )
    elif record.chart_id != chart.id:
        was = record.chart_version if record.chart_version != marks.version_label(chart.version) else None
        what = "chart and values" if record.values_id != s.input.values_id else "chart"
        code = Code.CHART_CHANGED
        reason = f"{what} changed" + (f", {marks.version_in(was)} -> {chart.version}" if was else "")
        if chart.pulled and freshness.has_other_content(s):
            warnings.append(
                f"{chart.name} {chart.version} has other content than what is installed under that version; "
                "if it was published again, ask its publisher for a new version, or pin it by digest"
            )
    else:
        only_options = record.values_id == s.input.values_id and not wanted.values_from
        other = (
            "manifests or patches changed"
            if s.input.additions
            else "the crds option changed, or manifests or patches went"
        )
        code, reason = Code.VALUES_CHANGED, other if only_options else "values changed"
    return s.step(Action.UPGRADE, code, reason, previous_profile=previous_profile(s, wanted)).warning(*warnings)
