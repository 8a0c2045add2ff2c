import pytest

pytest.register_assert_rewrite("tests.support.commands", "tests.support.fleet")

both_helms = pytest.mark.parametrize("helm_version", [pytest.param("helm3", marks=pytest.mark.extended), "helm4"])
