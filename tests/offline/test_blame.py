"""Which commit last changed what is wanted for a release, in real repositories."""

import contextlib

import pytest

from gitsync.model.snapshot import Key
from gitsync.release.helm import Helm
from gitsync.settings import load_settings
from gitsync.sources import blame
from gitsync.sources.sources import Sources


@pytest.fixture
def blamed(fleet):
    """Gives the subject of the commit that is blamed for each of some releases."""
    fleet.cluster("dev")
    fleet.cluster("prod")

    def subjects(*names, cluster="dev", **flags):
        settings = load_settings(None, {"repo": fleet.url, "cache_dir": fleet.cache} | flags)
        with contextlib.closing(Sources(settings, Helm(str(fleet.real_helm)).run)) as sources:
            keys = [Key(cluster, fleet.name, name) for name in names]
            found = sources.blame.of(keys, sources.load_when_fetched().commit)
            return [found[key].subject if key in found else None for key in keys]

    return subjects


def test_only_a_commit_that_changes_the_release_on_that_cluster_is_blamed(fleet, blamed):
    files = ["values.yaml", {"path": "values/${cluster.name}.yaml", "optional": True}]
    fleet.write("values.yaml", "greeting: one")
    fleet.profile(fleet.release("a", valuesFiles=files), fleet.release("b"), fleet.release("gone"))
    fleet.commit("start")
    fleet.profile(fleet.release("b", "new"), fleet.release("a", valuesFiles=files))
    fleet.commit("change b, and drop one")
    fleet.write("values/prod.yaml", "greeting: prod")
    fleet.commit("prod alone")
    fleet.write("values.yaml", "# why\ngreeting: one")
    fleet.commit("comment")
    fleet.write("README.md", "hello")
    fleet.push("readme")
    assert blamed("a", "b", "gone", "never") == ["start", "change b, and drop one", "change b, and drop one", None]
    assert blamed("a", cluster="prod") == ["prod alone"]


def test_chart_behind_a_symlink_a_merge_and_a_broken_fleet_file(fleet, blamed):
    fleet.link("linked", "charts/app")
    fleet.profile(fleet.release(chart="linked"))
    fleet.commit("start")
    fleet.git("switch", "-qc", "topic")
    fleet.write("charts/app/values.yaml", "greeting: new")
    fleet.commit("on the branch")
    fleet.git("switch", "-q", "main")
    fleet.git("merge", "-q", "--no-ff", "-m", "merge", "topic")
    fleet.write("fleet.yaml", "[")
    fleet.commit("break")
    fleet.settings()
    fleet.push("mend")
    assert blamed("app") == ["merge"]


def test_commits_that_touch_no_file_of_the_fleet_cost_no_load(fleet, blamed, monkeypatch):
    monkeypatch.setattr(blame, "MOST_LOADS", 2)
    fleet.profile(fleet.release(), fleet.release("old"))
    fleet.commit("start")
    for number in range(80):
        if number in (3, 6):
            fleet.profile(fleet.release(greeting=str(number)), fleet.release("old"))
        fleet.write("src/main.c", str(number))
        fleet.commit(f"commit {number}")
    fleet.push()
    assert blamed("app", "old") == ["commit 6", None]


def test_fleet_in_a_folder(fleet, blamed):
    fleet.profile(fleet.release())
    (fleet.work / "ops").mkdir()
    for name in ("fleet.yaml", "clusters", "profiles", "charts"):
        (fleet.work / name).rename(fleet.work / "ops" / name)
    fleet.commit("start")
    fleet.write("charts/app/values.yaml", "outside: true")
    fleet.push("outside")
    assert blamed("app", path="ops") == ["start"]


def test_commit_of_another_repository_is_blamed_if_it_is_the_later(fleet, blamed, monkeypatch):
    def push(repo, subject, minute):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2030-01-01T00:{minute:02}:00Z")
        repo.push(subject)

    team = fleet.other_repo()
    fleet.profile(fleet.release("theirs"), name="team", repo=team)
    push(team, "team starts", 1)
    fleet.settings(include=[{"git": team.url}])
    fleet.profile(fleet.release("ours", chart={"git": team.url, "path": "charts/app"}), fleet.release("local"))
    push(fleet, "include", 2)
    assert blamed("theirs", "ours") == ["include", "include"]
    team.write("charts/app/values.yaml", "greeting: new")
    push(team, "new chart", 3)
    push(team, "nothing", 4)
    assert blamed("theirs", "ours", "local") == ["new chart", "new chart", "include"]


def test_subject_is_one_harmless_line(fleet, blamed):
    fleet.profile(fleet.release())
    fleet.push("Grüße \x1b[31m from https://bot:hunter2@git.example.com/x\nmore\n\n: body")
    assert blamed("app") == ["Grüße \\x1b[31m from https://git.example.com/x more"]


def test_answer_from_before_a_repositorys_first_fetch_is_not_kept(fleet, monkeypatch):
    fleet.cluster()
    team = fleet.other_repo()
    fleet.profile(fleet.release("theirs"), name="team", repo=team)
    team.push("team starts")
    fleet.settings(include=[{"git": team.url}])
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z")
    commit, key = fleet.push("include"), Key("dev", fleet.name, "theirs")
    settings = load_settings(None, {"repo": fleet.url, "cache_dir": fleet.cache})
    with contextlib.closing(Sources(settings, Helm(str(fleet.real_helm)).run)) as sources:
        sources.load_when_fetched()
        fetched = {None: sources._trees[None]}
        early = blame.Blame(lambda: fetched)
        assert early.of([key], commit) == {}
        fetched.update(sources._trees)
        assert early.of([key], commit)[key].subject == "include"
