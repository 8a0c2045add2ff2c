"""Each size that a user can grow, as usual and ten times that. Each scenario yields its rows.

A row compares gitsync's own processor time, less what the same commands take for a size of one.
"""

import contextlib
import json
import subprocess
import time

from benchmarks.daemon import Daemon
from benchmarks.distance import LargeRelease
from benchmarks.fleets import DeepFleet, cluster, wide_fleet
from benchmarks.installed import installed
from benchmarks.rows import Row
from gitsync.model.control import Control, ControlKind
from tests.support.repo import Repo

_CLUSTERS = 2
_FLEET = {"apiVersion": "gitsync.dev/v1", "name": "wide"}
_NOT_CONVERGED = 3


def _row(tools, what, usual, seconds):
    usual = tools.size(usual, 2)
    base, small, large = (seconds(size) for size in (1, usual, tools.size(10 * usual, 3)))
    tick = 0.01  # of the clock that counts processor time
    return Row(
        f"{10 * usual:,} {what}",
        max(large - base, tick),
        max(small - base, tick),
        f"{usual}",
        at_most=12,
        unit="s of CPU",
    )


def _edit_releases(repo, more):
    """Gives the release of each profile the fields that `more` has for its number."""
    for path in (repo.work / "profiles").iterdir():
        profile = json.loads(path.read_text())
        profile["releases"][0] |= more(int(path.stem[1:]))
        path.write_text(json.dumps(profile))


def _profiles(folder, size):
    return wide_fleet(folder, _CLUSTERS, size), {}


def _overrides(folder, size):
    repo = wide_fleet(folder, _CLUSTERS, 40)
    overrides = [{"selector": f"region=r{n % _CLUSTERS}", "values": {f"v{n}": n}} for n in range(size)]
    _edit_releases(repo, lambda _: {"overrides": overrides})
    return repo, {}


def _includes(folder, size):
    repo, includes = wide_fleet(folder, _CLUSTERS, size + 1), []
    for name in (f"a{number}" for number in range(1, size + 1)):
        team = Repo(folder / name)
        for path in (f"profiles/{name}.yaml", f"values/{name}.yaml"):
            team.write(path, (repo.work / path).read_text())
            repo.remove(path)
        for path in (path for path in (repo.work / "charts").rglob("*") if path.is_file()):
            team.write(path.relative_to(repo.work), path.read_bytes())
        team.push()
        includes.append({"git": f"file://{team.url}"})
    return repo, {"include": includes}


def _approvals(folder, size):
    """With as many releases."""
    approvals = [{"release": f"*/a{number}/a{number}", "objects": ["Secret/old"]} for number in range(size)]
    return wide_fleet(folder, _CLUSTERS, size), {"allowDelete": approvals}


def _commits(folder, size):
    repo = wide_fleet(folder, _CLUSTERS, 40)
    _add_history(repo, size)
    return repo, {}


def _add_history(repo, commits):
    """Each changes the values of one of ten add-ons, so the others were last changed before all of them."""
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=repo.work, stdin=subprocess.PIPE, text=True) as git:
        git.stdin.write("reset refs/heads/main\nfrom refs/heads/main^0\n")
        for number in range(commits):
            head = f"commit refs/heads/main\ncommitter test <test@example.com> {int(time.time())} +0000\ndata 0\n"
            git.stdin.write(f"{head}M 100644 inline values/a{number % 10}.yaml\ndata <<END\ncount: {number}\nEND\n")
    repo.git("reset", "-q", "--hard")


def _pauses(size):
    """Of as many releases."""
    return [Control(kind=ControlKind.PAUSE, release=f"a{n}/a{n}", by="someone", at=n + 1) for n in range(size)]


def fleet(tools, repeats):
    """A `sync` and a `status` of two clusters that are in sync, and `plan --base` of one changed file."""

    def seconds(what, build, size, controls):
        repo, settings = build(tools.folder / f"{what.split()[0]}-{size}", size)
        repo.write("fleet.yaml", _FLEET | settings)
        repo.push()
        repo.write("values/a0.yaml", "replicas: 2")
        commands = (("sync", "--repo", repo.url), ("status", "--repo", repo.url), ("plan", repo.work, "--base=HEAD"))
        with installed(tools, repo, controls=controls(size)):
            return sum(
                min(
                    tools.own_and_children(tools.gitsync, *command, expect=(0, _NOT_CONVERGED))[0]
                    for _ in range(repeats)
                )
                for command in commands
            )

    for what, usual, build, controls in (
        ("profiles", 100, _profiles, lambda _: ()),
        ("overrides on each of 40 releases", 20, _overrides, lambda _: ()),
        ("includes", 30, _includes, lambda _: ()),
        ("approvals, for as many releases", 100, _approvals, lambda _: ()),
        ("pauses, of as many releases", 100, _profiles, _pauses),
        ("commits", 100, _commits, lambda _: ()),
    ):
        yield _row(tools, what, usual, lambda size, w=what, b=build, c=controls: seconds(w, b, size, c))


def release(tools, repeats):
    def seconds(objects):
        large = LargeRelease(tools, objects + 2)
        total = 0
        for setting in ("first", "second", None):
            large.push(setting)
            total += tools.own_and_children(*large.sync)[0]
        return total

    with cluster(tools, workloads=True):
        yield _row(tools, "objects in a release: install, upgrade and uninstall", 200, seconds)


def chains(tools, repeats):
    """Five chains, so their length grows."""

    def seconds(size):
        with cluster(tools) as plane:
            deep = DeepFleet(tools, plane.api, size)
            before = dict(zip(deep.releases[5:], deep.releases, strict=False))
            for path in (deep.repo.work / "profiles").iterdir():
                profile = json.loads(path.read_text())
                for one in profile["releases"]:
                    needed = before.get((one["namespace"], one["name"]))
                    one["dependsOn"] = ["/".join(needed)] if needed else []
                path.write_text(json.dumps(profile))
            deep.repo.push()
            used = tools.own_and_children(tools.gitsync, "sync", "--repo", deep.repo.url)[0]
            deep.check_installed()
        return used

    yield _row(tools, "releases in five `dependsOn` chains: an install", 50, seconds)


def long_history(tools, repeats):
    clusters, commits = tools.size((100, 2000), (2, 3))
    repo = wide_fleet(tools.folder, clusters, 40)
    _add_history(repo, commits)
    repo.write("fleet.yaml", _FLEET)
    repo.push()
    with installed(tools, repo), contextlib.closing(Daemon(tools, repo)) as daemon:
        daemon.until(bool, 0.1)
        shown = time.monotonic() - daemon.started
    yield Row(f"from a start until the page has rows: {clusters} by 40, {commits:,} commits", shown, None, "", 5)
