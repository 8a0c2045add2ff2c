from gitsync.charts import cache
from gitsync.fleet.snapshot import Chart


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
