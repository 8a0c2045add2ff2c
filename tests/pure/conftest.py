import pytest
from hypothesis.internal.conjecture import providers


@pytest.fixture(autouse=True)
def _same_histories_on_every_run(monkeypatch):
    """Hypothesis also draws the constants of whatever source is imported, so any edit would change what it tries."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
