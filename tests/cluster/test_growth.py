"""Fleets that are large in one way or another. How long they take is for the benchmarks."""

import sys
import time
from pathlib import Path

import pytest

from gitsync.sources.blame import Blame
from tests.support.cluster import config_map

_LOAD = Blame._load


def load_once_allowed(blame, heads):
    """Stands for a history that has more commits to load, until the test says otherwise."""
    while not Path("history-may-be-read").exists():
        _LOAD(blame, heads)
        time.sleep(0.02)
    return _LOAD(blame, heads)


def test_page_does_not_wait_for_the_history_and_blame_fills_in(fleet, dev):
    fleet.sync_app()
    fleet.conditions.timers["gitsync.sources.blame.Blame._load"] = load_once_allowed
    daemon = fleet.daemon()
    daemon.settles()
    assert [row["wantedCommit"] for row in daemon.status()["releases"]] == [None]
    (fleet.folder / "history-may-be-read").touch()
    daemon.until(lambda: daemon.status()["releases"][0]["wantedCommit"] == fleet.git("rev-parse", "HEAD"))


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_300_tenants_run_with_1024_descriptors(fleet, dev):
    teams = [fleet.team(f"t{number}") for number in range(300)]
    for team in teams:
        team.on(dev)
        team.repo.objects("own.yaml", config_map("own"))
        team.push(team.plain("own.yaml"), name=team.namespace)
    fleet.settings(include=[team.include for team in teams])
    fleet.push()
    daemon = fleet.daemon(program=("prlimit", "--nofile=1024:1024", sys.executable, "-m", "gitsync"))
    daemon.until(lambda: daemon.log.count("install done") == 300 or "ERROR" in daemon.log, timeout=900)
    assert "ERROR" not in daemon.log and "many open files" not in daemon.log
    assert daemon.stop() == 0
