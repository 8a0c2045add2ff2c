"""Mirrors of real repositories."""

import shutil
import socket

import pytest

from gitsync import mirror
from gitsync.base.errors import GitsyncError
from gitsync.mirror import Mirror
from tests.support.repo import Repo


@pytest.fixture(params=["sha1", "sha256"])
def repo(tmp_path, request):
    made = Repo(tmp_path / "repo", f"--object-format={request.param}")
    made.write("file", "one")
    made.push()
    return made


def mirror_of(url, folder, timeout=60):
    return Mirror(url, folder / "mirrors", timeout, on_damage=lambda: None)


def content(copy, ref=None):
    tree = copy.tree(copy.fetch(), ref)
    return tree.store.read(tree.blob("file"), "file").decode()


def test_branches_tags_commits_and_forced_pushes(repo, tmp_path):
    copy, first = mirror_of(repo.url, tmp_path), repo.git("rev-parse", "HEAD")
    repo.git("tag", "-a", "v1", "-m", "annotated")
    repo.git("push", repo.url, "v1", "HEAD:refs/heads/old")
    repo.write("file", "two")
    repo.push()
    refs = (None, "main", "old", "v1", first, first[:8])
    assert [content(copy, ref) for ref in refs] == ["two", "two", "one", "one", "one", "one"]

    repo.git("reset", "--hard", first)
    repo.write("file", "rewritten")
    repo.push()
    repo.git("push", repo.url, ":old", "HEAD:refs/heads/v1")
    assert content(copy) == "rewritten"
    for ref, message in (
        ("old", "no branch or tag"),
        ("v1", "both a branch and a tag"),
        ("abcdef123", "holds the commit"),
    ):
        with pytest.raises(GitsyncError, match=message):
            content(copy, ref)


def test_export_attributes_change_nothing(repo, tmp_path):
    repo.write(".gitattributes", "file export-ignore export-subst")
    repo.write("file", "$Format:%H$")
    repo.push()
    assert content(mirror_of(repo.url, tmp_path)) == "$Format:%H$"


@pytest.mark.parametrize("damage", ["deleted", "objects", "lock", "head", "blob"])
def test_damaged_cache_heals_itself(repo, tmp_path, damage):
    content(mirror_of(repo.url, tmp_path))
    (git_dir,) = tmp_path.glob("mirrors/*/repo.git")
    blob = repo.git("rev-parse", "HEAD:file")
    {
        "deleted": lambda: shutil.rmtree(tmp_path / "mirrors"),
        "objects": lambda: [shutil.rmtree(folder) for folder in git_dir.glob("objects/??")],
        "lock": (git_dir / "refs/heads/main.lock").touch,
        "head": lambda: (git_dir / "HEAD").write_text("garbage"),
        "blob": (git_dir / "objects" / blob[:2] / blob[2:]).unlink,
    }[damage]()
    copy = mirror_of(repo.url, tmp_path)
    if damage == "blob":  # only a read can notice this
        with pytest.raises(GitsyncError, match="damaged"):
            content(copy)
    else:
        repo.push()
    assert content(copy) == "one"


def test_one_shot_command_heals_a_damaged_cache_within_its_run(fleet):
    fleet.cluster()
    fleet.profile(fleet.release())
    fleet.push()
    for path in ("fleet.yaml", "profiles/base.yaml", "charts/app/templates/all.yaml"):
        fleet.gitsync("validate", "--repo", fleet.url)
        blob = fleet.git("rev-parse", f"HEAD:{path}")
        next(fleet.cache.glob(f"mirrors/*/repo.git/objects/{blob[:2]}/{blob[2:]}")).unlink()
    assert "Valid" in fleet.gitsync("validate", "--repo", fleet.url).out


def test_server_that_never_answers_times_out(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(GitsyncError, match="did not finish"):
        mirror_of(f"http://127.0.0.1:{silent.getsockname()[1]}/x.git", tmp_path, timeout=0.5).fetch()


def test_only_mirrors_that_nobody_has_open_are_removed(repo, tmp_path):
    used, unused = mirror_of(repo.url, tmp_path), mirror_of(f"file://{repo.url}", tmp_path)
    content(used), content(unused)
    unused.close()
    mirror.remove_unused(tmp_path / "mirrors", idle_for=3600)
    assert len(list(tmp_path.glob("mirrors/*"))) == 2
    mirror.remove_unused(tmp_path / "mirrors", idle_for=0)
    assert len(list(tmp_path.glob("mirrors/*"))) == 1
