import pytest

from gitsync.model.schema import Profile
from gitsync.model.selectors import Selector

LABELS = {"env": "prod", "example.com/tier": "1", "blank": ""}


def expression(operator, *values, key="env"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


MATCHING = [{}, "env", "!gone", "env=prod", "env == prod", "gone!=x", "blank=", "env in (a, prod),example.com/tier=1"]
MATCHING += ["gone notin (a)", {"matchLabels": {"env": "prod"}}, expression("In", "prod"), expression("Exists")]
OTHERS = ["gone", "!env", "env=pro", "env!=prod", "gone=", "env notin (prod)", "env=prod,gone"]
OTHERS += [expression("NotIn", "prod"), expression("DoesNotExist"), expression("In", "x", key="gone")]


@pytest.mark.parametrize("written", MATCHING + OTHERS, ids=str)
def test_selector_means_what_it_does_to_kubectl_and_survives_the_ledger(written):
    selector = Profile.model_validate({"selector": written, "releases": []}).selector
    assert selector.matches(LABELS) == (written in MATCHING)
    assert Profile.model_validate({"selector": str(selector), "releases": []}).selector == selector


@pytest.mark.parametrize("text", ["", "env=prod,", "env in ()", "env in prod", "env=a b", "=x", "env>1", "a=b && c=d"])
def test_selector_that_is_not_one_is_refused(text):
    with pytest.raises(ValueError, match="selector"):
        Selector.parse(text)
