import contextlib
import subprocess

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.charts import cache
from gitsync.fleet.snapshot import Chart
from gitsync.helm.program import Helm
from gitsync.settings import load_settings
from gitsync.sources.sources import Sources
from tests.support.waiting import eventually


def test_cache_keeps_what_is_in_use_and_a_bounded_number_of_others(tmp_path):
    charts = cache.ChartCache(tmp_path)
    in_use = charts.path(Chart("0" * 40, "app", "1", lambda: b"kept"))
    for number in range(2 * cache.MAX_UNUSED_FILES):
        charts.remember(f"version {number}", b"%d" % number)
    charts.prune({in_use.stem})
    assert in_use.exists() and len(list(tmp_path.iterdir())) == 1 + 2 * cache.MAX_UNUSED_FILES  # each has a pointer


def test_archive_that_was_cut_short_is_packed_again(tmp_path):
    charts, chart = cache.ChartCache(tmp_path), Chart("0" * 40, "app", "1", lambda: b"whole")
    charts.path(chart).write_bytes(b"who")
    assert charts.path(chart).read_bytes() == b"whole"


def test_cache_may_vanish_at_any_moment_of_a_load(fleet):
    fleet.cluster()
    fleet.profile(fleet.release())
    commit = fleet.push()
    settings = load_settings(None, {"repo": fleet.url, "cache_dir": fleet.cache, "interval": "10ms"})
    with contextlib.closing(Sources(settings, Helm("false"), lasting=True)) as sources:
        snapshot = sources.load_when_fetched()
        vanish = 'while :; do mkdir -p "$0/mirrors/a" "$0/charts"; rm -rf "$0"; done'
        deleter = process.start(["sh", "-c", vanish, str(fleet.cache)], output=subprocess.DEVNULL)
        try:
            for _ in range(20_000):
                with contextlib.suppress(GitsyncError):
                    sources.load()
                sources.prune(snapshot)
        finally:
            process.end(deleter)

        def healed():
            with contextlib.suppress(GitsyncError):
                return not (again := sources.load()).problems and again.commit

        assert eventually(healed) == commit
