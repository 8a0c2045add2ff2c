"""Values reach the chart exactly as `helm -f` reads the same text. Real helm is the judge."""

import json
import subprocess

import pytest

from gitsync.base import goyaml
from gitsync.model.values import merge, parse_values

SCALARS = [
    "yes",
    "No",
    "on",
    "OFF",
    "y",
    "n",
    "True",
    "~",
    "null",
    "Null",
    "0755",
    "0o17",
    "008",
    "0x1F",
    "0b11",
    "-0b11",
    "1_000",
    "+1",
    "-0",
    "1.0",
    "1.10",
    "1e3",
    "1E-2",
    ".5",
    "1.",
    "1e999",
    "9007199254740993",
    "18446744073709551616",
    "12:30",
    "2024-01-02",
    "2024-01-02T03:04:05Z",
    "=",
    "_1",
    "1__0",
    "0x",
    "1.2.3",
    ".",
    "é",
    "0_8",
]
TEXTS = [
    "".join(f"v{number}: {scalar}\n" for number, scalar in enumerate(SCALARS)),
    "on: 1\nn: 2\n1.10: 3\n0x10: 4\n'yes': 5",
    "a: 1\na: 2\nb: {c: 1}\nb: {d: 2}",
    "base: &b {x: 1, z: 1}\nafter: {<<: *b, x: 2}\nbefore: {x: 2, <<: *b}\nmany: {<<: [{x: 3}, *b]}",
    'a: !!str 1\nb: !!int "2"\nc: !!binary aGk=\nd: !custom 3\ne: "008"\nf: !!float 1',
    'odd: "\\x7f \\x85 \\u2028 \\ufeff \\U0001F600 \\t \\0 \\e"\nblock: |\n  x\n\n  y\nfolded: >-\n  x\n  y',
    "flow: {image: nginx:1.2, url: http://example.com/a}\nlist: [a:b]",
    "keep: ${HOME} {{ .Values.x }}\nempty: {}\nnone: []\nnothing:",
    r"""{escaped: "it\'s \\'", single: 'a\', plain: b\'c, addresses: [fe80::, a::], in-text: ":] \\ud83d"}""",
    '{"empty":,"last":}',
    "a: {b: 1, c: 1}\n---\n# nothing\n---\na: {c: 2}\nd: 3",
]


def rendered(fleet, *files, stdin=None):
    fleet.write("charts/dump/Chart.yaml", {"apiVersion": "v2", "name": "dump", "version": "1.0.0"})
    fleet.write("charts/dump/templates/all.yaml", "values: {{ toJson .Values | b64enc }}")
    command = [fleet.real_helm, "template", "charts/dump", *(f"--values={file}" for file in files)]
    return subprocess.run(command, cwd=fleet.work, input=stdin, capture_output=True, check=True).stdout


def test_every_spelling_means_what_it_means_to_helm(fleet):
    for text in TEXTS:
        fleet.write("values.yaml", text)
        ours = goyaml.to_json(parse_values(text)).encode()
        assert rendered(fleet, "-", stdin=ours) == rendered(fleet, "values.yaml"), ours


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_is_the_same_in_each_encoding(encoding):
    text = 'word: é😀\r\npair: "\\ud83d\\ude00"\r\n'
    assert parse_values(text.encode(encoding)) == {"word": "é😀", "pair": "😀"}


def test_layers_merge_as_several_files_do(fleet):
    layers = [
        {"a": {"b": 1, "c": [1]}, "d": {"e": 1}, "f": 1},
        {"a": {"c": [2]}, "d": None},
        {"d": {"g": 1}, "f": {"h": 1}},
    ]
    for number, layer in enumerate(layers):
        fleet.write(f"{number}.yaml", layer)
    assert rendered(fleet, "-", stdin=json.dumps(merge(layers)).encode()) == rendered(
        fleet, "0.yaml", "1.yaml", "2.yaml"
    )


def values_of(fleet, text):
    fleet.write("clusters/dev.yaml", "labels: {r: no}\nvars: {n: 3, off: false, tag: 1.10, q: '3', o: 'a: {b}'}")
    fleet.write("values.yaml", text)
    fleet.profile(fleet.release(valuesFiles=["values.yaml"]))
    return fleet.gitsync("explain", fleet.key(), "-o", "json", expect=None)


def test_only_cluster_references_are_substituted_and_never_into_structure(fleet):
    cases = {
        "${cluster.name}-${cluster.labels.r}": "dev-no",
        "${cluster.labels.r}": "no",
        "${cluster.vars.n}": 3,
        "'${cluster.vars.n}'": "3",
        "${cluster.vars.q}": "3",
        "${cluster.vars.off}": False,
        "${cluster.vars.tag}": "1.10",
        "${cluster.vars.o}": "a: {b}",
        "$${cluster.name} ${other} $$x {{ .Y }}": "${cluster.name} ${other} $$x {{ .Y }}",
    }
    found = values_of(fleet, "".join(f"v{number}: {text}\n" for number, text in enumerate(cases))).json["values"]
    assert json.dumps([leaf["value"] for leaf in found]) == json.dumps(list(cases.values()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: ${cluster.vars.nope}", "in values.yaml, ${cluster.vars.nope} is not set; add nope to the cluster's vars"),
        ("a: ${cluster.nmae}", "cannot substitute ${cluster.nmae}"),
        ("a: 1\n---\n- b", "values.yaml:3: values must be a mapping"),
        ("- a", "values.yaml:1: values must be a mapping"),
        ("a: 1\nb: .inf", "values.yaml:2: helm cannot read .inf"),
        ("a: {{ .Values.x }}", "values.yaml:1: a key must be text"),
    ],
)
def test_bad_values_say_where_and_why(fleet, text, message):
    assert message in values_of(fleet, text).errors
