"""Messages that name the right place and the real cause."""

from pathlib import Path

import pytest

from gitsync.status.rows import _CURES


@pytest.mark.parametrize("line", ["context: nowhere", "name: nowhere", "inCluster: true"])
def test_cluster_that_cannot_be_reached_is_an_error_at_the_line_that_says_how(fleet, line):
    fleet.write("clusters/dev.yaml", f"# a comment\nlabels:\n  env: dev\n{line}\n")
    (error,) = fleet.plan(expect=1).json["errors"]
    assert (error["file"], error["line"]) == ("clusters/dev.yaml", 4)


def test_render_gives_the_fault_of_a_profile_that_cannot_be_read(fleet):
    fleet.cluster()
    fleet.write("profiles/web.yaml", "selector: {}\nreleases:\n  - name: app\n    namepsace: shop\n")
    assert 'profiles/web.yaml:4: unknown field "namepsace"' in fleet.gitsync("render", "dev/shop/app", expect=1).err


@pytest.mark.parametrize("history", ["no repository", "no commit", "another commit"])
def test_status_says_to_commit_what_init_has_written(fleet, history):
    fleet.work = fleet.folder / "new"
    fleet.work.mkdir()
    if history != "no repository":
        fleet.git("init", "-q")
    if history == "another commit":
        fleet.git("commit", "--allow-empty", "-qm", "Start")
    fleet.gitsync("init")
    said = fleet.gitsync("status", expect=1).out
    assert "fleet.yaml is in none; commit it" in said and ("git init" in said) == (history == "no repository")


def test_repository_with_no_commit_says_so(fleet):
    assert "has no commit yet" in fleet.control("status", "--ref", "main", expect=1).errors


@pytest.mark.parametrize(
    "before", ["allowDelete:", "allowDelete: []", 'allowDelete: ["*/a/b"]', "allowDelete:\n- a/b/c"]
)
def test_approval_works_at_the_end_of_a_file_that_has_the_key(fleet, before):
    settings = f"apiVersion: gitsync.dev/v1\nname: {fleet.name}\nmaxUninstalls: 0\n{before}\n"
    fleet.write("fleet.yaml", settings)
    fleet.cluster()
    fleet.profile(fleet.release("one"), fleet.release("two"))
    fleet.push()
    fleet.profile()
    fleet.plan("--base=HEAD", expect=3)
    pasted = "".join(f"allowDelete:\n  - {fleet.key(name)}\n" for name in ("one", "two"))
    fleet.write("fleet.yaml", settings + pasted)
    assert fleet.plan("--base=HEAD").steps == ["uninstall not-wanted one", "uninstall not-wanted two"]
    assert "allowDelete is there twice" in fleet.validate().warnings


def test_fault_in_a_pasted_approval_has_its_own_line(fleet):
    fleet.write(
        "fleet.yaml", "apiVersion: gitsync.dev/v1\nallowDelete: [a/b/c]\nname: a\nallowDelete:\n- {relase: x}\n"
    )
    assert {error["line"] for error in fleet.validate(expect=1).json["errors"]} == {5}


def test_page_says_what_each_promotion_does():
    explained = (Path(__file__).parents[2] / "gitsync/web/page/commands.js").read_text().replace('"', "")
    assert [code for code, verb in _CURES.items() if "promote" in verb and f"  {code}: " not in explained] == []
