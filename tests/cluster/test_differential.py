"""A short run of the random changes on which a verified plan and `sync` must agree."""

import pytest

from tests.support import differential


@pytest.mark.extended
def test_verified_plan_and_sync_agree_on_random_changes(tmp_path, planes):
    outcome = differential.run(tmp_path / "run", planes(0), changes=15, seed=1)
    assert not outcome.disagreements, "\n".join(outcome.disagreements)
    assert {"upgrade values-changed", "error failed", "hold immutable"} <= outcome.compared.keys()
