"""`audit` on a year of a large fleet."""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from statistics import median

from benchmarks.rows import Row
from gitsync.model import journal
from gitsync.model.journal import Entry, EntryKind
from tests.support.repo import Repo

RELEASES, WEEKS = 40, 52
_WEEK = 7 * 86400
_START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


def audit(tools, repeats):
    """Each release is upgraded once a week. The journal has a commit for each week, and is packed as a server would."""
    repo, clusters = Repo(tools.folder / "journal"), tools.size(500, 8)
    command = ["git", f"--git-dir={repo.url}", "fast-import", "--quiet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:
        for cluster in range(clusters):
            importer.stdin.writelines(_year_of(f"c{cluster}"))
    repo.git(f"--git-dir={repo.url}", "gc", "--quiet")
    env = os.environ | {"GITSYNC_JOURNAL": f"file://{repo.url}", "GITSYNC_CACHE_DIR": str(tools.folder / "cache")}

    def seconds(*arguments):
        began = time.monotonic()
        command = [sys.executable, "-m", "gitsync", "audit", *arguments]
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began

    year = f"`audit` of {clusters * RELEASES * WEEKS:,} entries"
    yield Row(f"{year}: one cluster's year, with no cache", seconds("c7"), None, "", 10)
    yield Row(f"{year}: one release on all clusters, with no cache", seconds("*/team-7/addon-7"), None, "")
    for what, arguments in {
        "one release on all clusters": ["*/team-7/addon-7"],
        "the whole fleet's last week": ["--since", journal.journal_time(_START + (WEEKS - 1) * _WEEK)],
        "all of them, as JSON": ["-o", "json"],
    }.items():
        yield Row(f"{year}: {what}", median(seconds(*arguments) for _ in range(repeats)), None, "", 10)


def _year_of(cluster):
    files = {}
    for week in range(WEEKS):
        entries = [_upgrade(cluster, week, number) for number in range(RELEASES)]
        path = journal.file_of(entries[0].time)
        files[path] = files.get(path, b"") + "".join(f"{entry.encode()}\n" for entry in entries).encode()
        head = f"commit refs/heads/wide/{cluster}\ncommitter g <g@localhost> 0 +0000\ndata 0\nM 100644 inline {path}\n"
        yield b"%bdata %d\n%b\n" % (head.encode(), len(files[path]), files[path])


def _upgrade(cluster, week, number):
    commit = f"{hash((week, number)) % 16**8:08x}" * 5
    return Entry.at(
        _START + week * _WEEK + number * 600 + int(cluster[1:]),
        fleet="wide",
        cluster=cluster,
        namespace=f"team-{number}",
        name=f"addon-{number}",
        kind=EntryKind.STEP,
        action="upgrade",
        code="chart-changed",
        result="done",
        revision=week + 2,
        chart_version=f"1.{week + 1}.0",
        fleet_commit=commit,
        commit=commit,
        subject=f"Update addon-{number} to 1.{week + 1}.0",
        by="deploy-bot",
        message=f"chart changed, 1.{week}.0 -> 1.{week + 1}.0",
    )
