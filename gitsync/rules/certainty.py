"""Why `sync` might not do what a step of a plan says, although Git and the cluster stay as they are."""

from gitsync.model.codes import Action, Code
from gitsync.rules import gates
from gitsync.rules.facts import Trial
from gitsync.rules.needs import Render
from gitsync.rules.situation import Situation
from gitsync.rules.steps import Step

NO_RIGHT = "gitsync has no right to dry-run its writes"
AFTER_ANOTHER_STEP = "the answer depends on an earlier step"
_HANDS_OVER = "passing an object to another release is not tried"
_BEHIND_ANOTHER_RELEASE = (
    Code.DEPENDENCY,
    Code.DEPENDANT,
    Code.TAKEOVER,
    Code.SUCCESSOR,
    Code.FINALIZER,
    Code.NEIGHBOUR_UNKNOWN,
)


def waits_for_its_cluster(step: Step) -> bool:
    """Whether something on the same cluster has to happen first."""
    return step.code in _BEHIND_ANOTHER_RELEASE


def doubts(s: Situation, step: Step, other_writes: Trial, *, is_first: bool) -> tuple[str, ...]:
    """The reasons why the step is not verified by the server.

    There are none if dry runs have tried all that it writes, in the state that the cluster will be in when it is taken.
    """
    becomes, trial = step.then or step, other_writes
    deploys = becomes.action in (Action.INSTALL, Action.UPGRADE)
    if not is_first or waits_for_its_cluster(step):
        return (AFTER_ANOTHER_STEP,)
    if s.record and s.record.kept_in:
        return ("moving its records is not tried",)
    if deploys:
        if gates.pending_dependencies(s) or gates.behind_a_takeover(s):  # an error hides that it would wait
            return (AFTER_ANOTHER_STEP,)
        if not (preview := s.known(Render(s.key))):
            return ("it is not rendered until its turn has come",)
        trial = Trial.of_all([trial, preview.trial])
    if NO_RIGHT in trial.doubts:
        return (NO_RIGHT,)
    if step.action is Action.ERROR:  # one refusal that is certain settles it
        return ()
    return (*trial.doubts, *([AFTER_ANOTHER_STEP] if trial.lacks else []), *([_HANDS_OVER] if step.gives else []))
