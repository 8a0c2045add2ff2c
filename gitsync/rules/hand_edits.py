"""Keeps a bad version from passing for good because someone has stopped or undone it with kubectl."""

from gitsync.base.text import listing
from gitsync.objects import pods
from gitsync.rules import waves
from gitsync.rules.changes import CompareStored, Fate, Verb
from gitsync.rules.needs import CheckHealth
from gitsync.rules.situation import Situation

_MOST_NOTED = 10  # a thousand entries must fit in one ConfigMap


def still_down(s: Situation, *, is_failing: bool) -> tuple[int, tuple[str, ...]] | None:
    """The ledger's note of the workloads for which a pause, or zero replicas, no longer counts as ready.

    It costs a write, so one that is merely starting is noted only where a later wave rests on it.
    """
    version, names = s.observed.newest_version, s.were_down
    if found := s.known(CheckHealth(s.key, version)):
        is_a_canary = waves.has_later_waves(s)
        with_pods = [one for one in found.down if one.symptoms] if s.is_unproven or is_a_canary else []
        counted = (one for one in with_pods if not one.starting or (s.awaited and is_a_canary))
        down = {str(one.ref) for one in (found.down if is_failing else counted)}
        unready = (str(one.ref) for one in found.unready if pods.has_pods(one.ref))
        names = tuple(sorted(name for name in unready if name in down or name in names))[:_MOST_NOTED]
    return (version, names) if names else None


def of_a_canary(s: Situation) -> str | None:
    """A message if a canary's pods are not the ones that later waves would get, as after `kubectl rollout undo`."""
    if not waves.has_later_waves(s) or s.options.drift == "ignore" or s.mode.follows_a_step:
        return None
    changed = s.need(CompareStored(s.key, Verb.REPAIR, only="workloads")).having(Fate.CHANGED)
    edited = [change.ref for change in changed if any(f.path.startswith("spec.template") for f in change.fields)]
    cure = "if a controller does that, add the field to driftIgnore"
    return f"the pods of {listing(edited)} were changed outside Git, so they prove nothing; {cure}" if edited else None
