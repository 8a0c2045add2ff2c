import contextlib
import itertools
import shutil
import sys
import threading

import pytest

from gitsync.base.errors import GitsyncError
from gitsync.model.release_input import Chart
from gitsync.release.helm import Helm
from gitsync.settings import load_settings
from gitsync.sources import chart_cache
from gitsync.sources.sources import Sources
from tests.support.waiting import eventually


def test_cache_keeps_what_is_in_use_and_a_bounded_number_of_others(tmp_path):
    charts = chart_cache.ChartCache(tmp_path)
    in_use = charts.path(Chart("0" * 40, "app", "1", lambda: b"kept"))
    for number in range(2 * chart_cache.MAX_UNUSED_FILES):
        charts.remember(f"version {number}", b"%d" % number)
    charts.prune({in_use.stem})
    assert (
        in_use.exists() and len(list(tmp_path.iterdir())) == 1 + 2 * chart_cache.MAX_UNUSED_FILES
    )  # each has a pointer


def test_archive_that_was_cut_short_is_packed_again(tmp_path):
    charts, chart = chart_cache.ChartCache(tmp_path), Chart("0" * 40, "app", "1", lambda: b"whole")
    charts.path(chart).write_bytes(b"who")
    assert charts.path(chart).read_bytes() == b"whole"


@pytest.mark.parametrize("moment", ["os.scandir", "open", "subprocess.Popen", "fcntl.flock"])
def test_cache_may_vanish_at_any_moment_of_a_load(fleet, moment):
    """It is deleted just before the first such call of a load and its tidying, then before the second, and so on."""
    fleet.cluster()
    settings = load_settings(None, {"repo": fleet.url, "cache_dir": fleet.cache, "interval": "1h"})
    with contextlib.closing(Sources(settings, Helm("false").run)) as sources:
        for number in itertools.count():
            fleet.profile(fleet.release(greeting=str(number)))
            commit = fleet.push()

            def healed(commit=commit):
                sources.refresh_repositories()
                with contextlib.suppress(GitsyncError):
                    return not (found := sources.load_when_fetched()).problems and found.commit == commit and found

            snapshot = eventually(healed)
            (fleet.cache / "mirrors/unused").mkdir(exist_ok=True)
            (fleet.cache / "mirrors/unused/in-use").touch()
            sources.cache.remember("unused", b"chart")
            fleet.profile(fleet.release(greeting="next"))
            fleet.push()
            sources.refresh_repositories()
            sources.changed.wait()
            with vanishing(fleet.cache, moment, number) as happened:
                with contextlib.suppress(GitsyncError):
                    snapshot = sources.load()
                sources.prune(snapshot)
            if not happened:
                break
    assert number > 0


_traps = []


def _spring(event, _):
    if _traps and _traps[0][:2] == (event, threading.current_thread()) and next(_traps[0][2]):
        _traps.pop()[3]()


@contextlib.contextmanager
def vanishing(folder, event, skipped):
    """Deletes the folder at this thread's next such audit event but `skipped`."""
    happened = []
    countdown = (number == skipped for number in itertools.count())
    _traps.append((event, threading.current_thread(), countdown, lambda: happened.append(shutil.rmtree(folder))))
    try:
        yield happened
    finally:
        _traps.clear()


@pytest.fixture(scope="module", autouse=True)
def _audit_hook():
    sys.addaudithook(_spring)  # it cannot be removed, and does nothing while there is no trap
