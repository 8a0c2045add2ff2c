"""init, schema, explain, completion, and the examples and docs that must stay true."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest

from gitsync.base import goyaml
from gitsync.rules.steps import Code
from gitsync.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]


def test_scaffold_validates_outside_git_and_is_never_written_over(fleet):
    new = fleet.folder / "new"
    fleet.gitsync("init", new)
    assert fleet.gitsync("validate", new).out == "Valid: 1 cluster, 1 profile, 1 release.\n"
    (new / "fleet.yaml").write_text("mine")
    assert "exists already" in fleet.gitsync("init", new, expect=1).err
    assert (new / "fleet.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["staging", "no", "007"])
def test_scaffold_names_and_labels_its_cluster(fleet, name):
    new = fleet.folder / "new"
    fleet.gitsync("init", new, "--cluster", name)
    assert f'context: "{name}"' in (new / f"clusters/{name}.yaml").read_text()
    assert f"selector: env={name}" in (new / "profiles/hello.yaml").read_text()
    assert fleet.gitsync("validate", new).out == "Valid: 1 cluster, 1 profile, 1 release.\n"
    assert "is not a name" in fleet.gitsync("init", fleet.folder / "other", "--cluster", "../x", expect=2).err


def test_schemas_accept_the_examples_and_refuse_a_typo(fleet):
    schemas = fleet.gitsync("schema").json
    for kind, pattern in (("fleet", "fleet.yaml"), ("cluster", "clusters/*"), ("profile", "profiles/*")):
        files = list(ROOT.glob(f"examples/*/{pattern}"))
        assert len(files) >= 2
        for document in (document for file in files for document in goyaml.parse(file.read_bytes())):
            jsonschema.validate(goyaml.typed(document), schemas[kind])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"selector": {}, "releases": [], "priorty": 1}, schemas["profile"])


@pytest.mark.parametrize(("example", "clusters", "releases"), [("hub", 3, 2), ("pull", 3, 3)])
def test_example_is_valid_with_no_cluster(fleet, example, clusters, releases):
    found = fleet.gitsync("validate", ROOT / "examples" / example, "-o", "json").json
    assert (found["clusters"], found["releases"], found["warnings"]) == (clusters, releases, [])


def test_explain_names_the_winner_and_the_file_behind_each_value(fleet):
    fleet.cluster(labels={"env": "prod"})
    fleet.write("common.yaml", {"a": {"b": 1, "c": 1}, "d": 1})
    fleet.write("dev.yaml", {"a": {"c": 2}})
    fleet.profile(fleet.release(), name="low")
    fleet.profile(fleet.release(), name="elsewhere", selector="env=test", priority=9)
    fleet.profile(
        fleet.release(valuesFiles=["common.yaml", "${cluster.name}.yaml"], values={"d": 3}), name="high", priority=1
    )
    found = fleet.gitsync("explain", fleet.key(), "-o", "json").json
    assert {profile["name"]: profile["matches"] for profile in found["profiles"]} == {
        "elsewhere": False,
        "high": True,
        "low": True,
    }
    assert [(leaf["path"], leaf["value"], leaf["file"]) for leaf in found["values"]] == [
        ("a.b", 1, "common.yaml"),
        ("a.c", 2, "dev.yaml"),
        ("d", 3, "profiles/high.yaml"),
    ]
    assert "Winner: high (it has the highest priority)" in fleet.gitsync("explain", fleet.key()).out
    assert f'did you mean "{fleet.name}/app"' in fleet.gitsync("explain", fleet.key("apq"), expect=1).err


def test_explain_and_status_do_not_take_what_is_unreadable_as_absent(fleet):
    fleet.cluster()
    fleet.write("profiles/base.yaml", "releases: [")
    assert "profiles/base.yaml cannot be read, and may want it" in fleet.gitsync("explain", fleet.key(), expect=1).out
    fleet.write("clusters/dev.yaml", "labels: [")
    assert "clusters/dev.yaml:" in fleet.gitsync("explain", fleet.key(), expect=1).err
    fleet.push()
    assert "clusters/dev.yaml:" in fleet.gitsync("status", "dev", expect=1).out


def test_validate_finds_cycles_and_renders_each_distinct_input_once(fleet):
    for name in "abc":
        fleet.cluster(name)
    fleet.profile(
        fleet.release("same"), fleet.release("each", "${cluster.name}"), fleet.release(dependsOn=[f"{fleet.name}/app"])
    )
    assert "dependsOn has a cycle" in fleet.validate(expect=1).errors
    assert fleet.helm_calls() == ["template app", *["template each"] * 3, "template same"]


def test_template_that_cannot_be_parsed_is_an_error_also_with_secret_inputs(fleet):
    fleet.cluster()
    fleet.profile(fleet.release(valuesFrom=[{"secret": "db"}]))
    fleet.write("charts/app/templates/bad.yaml", "{{ if }}")
    assert "bad.yaml" in fleet.validate(expect=1).errors


def test_completion_and_version(fleet):
    assert "_GITSYNC_COMPLETE" in fleet.gitsync("completion", "bash").out
    words = {"_GITSYNC_COMPLETE": "bash_complete", "COMP_WORDS": "gitsync plan --ba", "COMP_CWORD": "2"}
    assert fleet.gitsync(**words).out.split() == ["plain,--base"]
    assert re.fullmatch(r"gitsync \d+\.\d+\.\d+\n", fleet.gitsync("--version").out)


def test_sample_settings_name_every_setting_and_flags_win(tmp_path, monkeypatch):
    file = tmp_path / "gitsync.yaml"
    file.write_text(re.sub(r"(?m)^# (?=\w+: )", "", (ROOT / "config/gitsync.yaml").read_text()))
    assert load_settings(str(file), {}).model_fields_set == set(Settings.model_fields)
    monkeypatch.setenv("GITSYNC_WORKERS", "2")
    monkeypatch.setenv("GITSYNC_PENDING_TIMEOUT", "1h")
    settings = load_settings(str(file), {"workers": "3"})
    assert (settings.workers, settings.pending_timeout, settings.ref) == (3, 3600, "main")


def test_docs_explain_every_code_and_cite_only_tests_that_exist():
    assert [code.value for code in Code if f"`{code}`" not in (ROOT / "docs/reference.md").read_text()] == []
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/*.py"))
    cited = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert cited and [name for name in cited if f"def {name}(" not in tests] == []


def test_each_link_in_the_docs_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_reference_and_jobs_name_every_field_of_the_fleets_files(fleet):
    def fields(schema):
        parts = (schema, *schema.get("$defs", {}).values())
        return {name for part in parts for name in part.get("properties", ())}

    words = set(re.findall(r"\w+", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    schemas = (fleet.gitsync("schema", name).json for name in ("fleet", "cluster", "profile"))
    assert set().union(*map(fields, schemas)) - words == {"strict"}  # which has no effect


def test_colour_follows_no_color(fleet):
    fleet.cluster()
    fleet.push()
    assert "\x1b[" in fleet.gitsync("plan", "--base", "HEAD", FORCE_COLOR="1").out
    assert "\x1b[" not in fleet.gitsync("plan", "--base", "HEAD", FORCE_COLOR="1", NO_COLOR="1").out
    assert json.loads(fleet.plan("--base", "HEAD", FORCE_COLOR="1").out)["version"] == 1


def test_platform_examples_overlay_builds_for_each_environment(fleet, kustomize):
    shutil.copytree(ROOT / "examples/platform", fleet.work, dirs_exist_ok=True)
    fleet.remove("profiles/policy.yaml")  # the charts are on the internet
    (profile,) = map(goyaml.typed, goyaml.parse((fleet.work / "profiles/base.yaml").read_bytes()))
    fleet.write("profiles/base.yaml", profile | {"releases": [r for r in profile["releases"] if "chart" not in r]})
    staging, prod = (fleet.gitsync("render", f"{name}/cert-manager/issuers").out for name in ("staging", "prod-eu"))
    assert "acme-staging" in staging and "acme-staging" not in prod and "email: platform@eu.example.com" in prod
