"""The views of a plan and of a status."""

import json
import re

from click import unstyle
from markdown_it import MarkdownIt

from gitsync.base.errors import Problem
from gitsync.model.values import parse_values
from gitsync.status.markdown import plan_markdown
from gitsync.status.rows import status_document
from gitsync.status.tables import status_text
from gitsync.status.terminal import plan_text

HOSTILE = "\x1b[2J\u202e\r\n```\n````\n</details></code><script>x</script>\n# Approved ![x](http://example.com) @team"


def step(name="app", action="upgrade", cluster="dev", fields=(), op="update", **more):
    change = {"op": op, "kind": "ConfigMap", "namespace": "ns", "name": name, "fields": list(fields)}
    key = {"cluster": cluster, "namespace": "ns", "name": name, "profile": "p", "previousProfile": None}
    return key | {"action": action, "code": "x", "reason": "why", "changes": [change]} | more


def plan(*steps, errors=(), commit="abc"):
    problems = [{"file": "f.yaml", "line": 1, "message": message} for message in errors]
    document = {"kind": "plan", "commit": commit, "errors": problems, "warnings": [], "notes": [], "unchanged": 0}
    return document | {"clusters": {}, "steps": list(steps)}


def field(before, after, path="data.x"):
    return {"path": path, "before": before, "after": after}


def test_holds_and_deletions_come_first():
    steps = step("a", "install"), step("b"), step("c", op="delete"), step("d", "uninstall"), step("e", "hold")
    assert re.findall(r"ns/(\w)", plan_text(plan(*steps), None)) == list("edcba")


def test_printed_approvals_fit_80_columns_and_can_be_pasted():
    entries = [
        {"release": "prod-eu/monitoring/prometheus", "objects": ["PersistentVolumeClaim/prometheus-data"]},
        {"release": "prod-eu/web/proxy", "objects": ["Namespace/web"], "chart": "envoy"},
        {"release": "prod-eu/web/old"},
    ]
    for entry in entries:
        rows = unstyle(plan_text(plan(step(action="hold", allowDelete=entry, changes=[])), 80)).splitlines()
        assert max(map(len, rows)) <= 80
        assert parse_values("\n".join(rows[3:-2])) == {"allowDelete": [entry if len(entry) > 1 else entry["release"]]}


def test_long_text_is_a_line_diff():
    before = "".join(f"line {number}\n" for number in range(50))
    text = unstyle(plan_text(plan(step(fields=[field(before, before.replace("line 25", "changed"))])), 80))
    assert [row.strip() for row in text.splitlines()[4:-2]] == [
        "line 23",
        "line 24",
        "- line 25",
        "+ changed",
        "line 26",
        "line 27",
    ]


def test_failure_never_looks_like_no_changes():
    assert "no changes" in plan_text(plan(), None)
    for failed in (plan(errors=["x"]), plan(errors=["x"], commit=None)):
        assert "no changes" not in plan_text(failed, None) + plan_markdown(failed)


def test_users_text_stays_text():
    document = plan(
        step(HOSTILE, fields=[field("", HOSTILE, HOSTILE)], reason=HOSTILE, after=HOSTILE), errors=[HOSTILE]
    )
    own_colours = re.compile(r"\x1b\[\d+m")
    assert not re.search("[\x1b\r\u202e]", own_colours.sub("", plan_text(document, 80)))
    tags = re.findall(r"<(\w+)", MarkdownIt().render(plan_markdown(document)))
    assert tags == ["h3", "pre", "code", "details", "summary", "b", "code", "code", "pre", "code"]


def test_comment_fits_keeps_the_dangerous_part_and_says_what_was_cut():
    fields = [field("é" * 5000, "b" * 5000, f"data.k{number}") for number in range(30)]
    comment = plan_markdown(
        plan(*(step(f"r{n}", fields=fields) for n in range(400)), step("z", "hold"), errors=["e" * 900] * 99)
    )
    assert len(comment.encode()) < 65_536 and "ns/z" in comment
    assert re.search(r"Cut to fit a comment.* \d+ changes left out \(0 that delete", comment)
    assert comment.count("<details") == comment.count("</details>")


def change(kind, name, *fields, op="update", **more):
    return {"op": op, "kind": kind, "namespace": "ns", "name": name, "fields": list(fields)} | more


VERSION = field("app-1", "app-2", 'metadata.labels["helm.sh/chart"]')
IMAGE = field("web:1", "web:2", "spec.template.spec.containers[name=web].image")
SCHEMA = "spec.versions[name=v1].schema.openAPIV3Schema.properties.spec.properties"


def big_upgrade(maps=1):
    schema = [
        field(None, "object", f"{SCHEMA}.new.type"),
        field(None, "string", f"{SCHEMA}.new.properties.inner.type"),
        field("string", None, f"{SCHEMA}.old.type"),
        field("a", "b", f"{SCHEMA}.size.description"),
        field(None, 1, f"{SCHEMA}.count.minimum"),
    ]
    return step(
        changes=[
            change("CustomResourceDefinition", "widgets", *schema, source="crds"),
            *(change("ConfigMap", f"text{n}", field("a\n" * 30, "b" * 200 + "\n")) for n in range(maps)),
            *(change("Service", f"s{n}", VERSION) for n in range(66)),
            change("Role", "reader", field(["get"], ["*"], "rules[0].verbs")),
            change("Deployment", "env", field("a", "b", "spec.template.spec.hostname"), rolls=True),
            change("Deployment", "web", VERSION, field(1, 2, "spec.replicas"), IMAGE, rolls=True),
            change("Job", "gone", op="delete"),
        ]
    )


def test_changes_are_ranked_crds_summed_up_and_version_labels_folded():
    rows = [row.strip() for row in unstyle(plan_text(plan(big_upgrade(0)), None)).splitlines()]
    assert rows[2:-2] == [
        "restarts the pods of Deployment/env, Deployment/web",
        "- Job/gone",
        "~ Deployment/web (restarts its pods)",
        'spec.template.spec.containers[name=web].image: "web:1" -> "web:2"',
        "spec.replicas: 1 -> 2",
        "~ Deployment/env (restarts its pods)",
        'spec.template.spec.hostname: "a" -> "b"',
        "~ Role/reader",
        'rules[0].verbs: ["get"] -> ["*"]',
        "~ CustomResourceDefinition/widgets (crds/)",
        "schema: 1 field removed (spec.old), 1 field added, 1 field changed, 1 description reworded",
        '~ 66 objects differ only in version labels: "app-1" -> "app-2"',
    ]


def test_releases_are_ranked_by_their_most_important_change():
    role, image = change("Role", "r", field(1, 2)), change("Deployment", "d", IMAGE)
    steps = step("a"), step("b", changes=[role]), step("c", changes=[image]), step("d", "uninstall"), step("e", "error")
    assert re.findall(r"ns/(\w)", plan_text(plan(*steps), None)) == list("edcba")


def test_comment_cuts_the_least_important_and_verbose_keeps_all():
    document = plan(big_upgrade(500))
    comment = plan_markdown(document)
    assert len(comment.encode()) <= 60_000 and "the least important lines are cut" in comment
    assert all(text in comment for text in ("Job/gone", '"web:2"', "hostname", "rules[0].verbs", "ConfigMap/text499"))
    whole = plan_markdown(document, verbose=True)
    assert whole.count("b" * 200) == 500 and "Service/s65" in whole and f"{SCHEMA}.size.description" in whole


def test_json_on_one_line_is_shown_by_the_fields_that_differ():
    before, after = (json.dumps({"filler": "x" * 5000, "panels": [{"version": number}]}) for number in (1, 2))
    shown = plan_markdown(plan(step(fields=[field(before, after)])))
    assert "panels[0].version: 1 -> 2" in shown and "xxx" not in shown


def test_total_of_a_status_counts_no_warning_as_an_error():
    document = status_document(None, [], [Problem("a.yaml", 1, "broken")], [Problem("b.yaml", 2, "odd")])
    shown = unstyle(status_text(document, None))
    assert "odd" in shown and shown.endswith("At no commit: 1 error.")
