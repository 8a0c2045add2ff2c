"""Which changes to a file are taken for a loss of its end."""

import pytest

from gitsync.model.edits import Mishap
from gitsync.sources.cut_files import damage


def document(name):
    return f"---\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  a: b\n  c: d\n"


ONE, TWO, THREE = map(document, ("one", "two", "three"))
OLD, CUT = f"# The site.\n{ONE}{TWO}{THREE}", ONE + TWO.removesuffix("  c: d\n")


@pytest.mark.parametrize(
    ("new", "mishap"),
    [
        ("", Mishap.EMPTIED),
        ("null\n", Mishap.EMPTIED),
        ("# The site.\n---\n", Mishap.EMPTIED),
        ("# Generated.\n", Mishap.EMPTIED),
        (ONE + TWO.removeprefix("---\n") + THREE, Mishap.JOINED),
        (CUT, Mishap.CUT_OFF),
        (ONE + TWO[:-12], Mishap.CUT_OFF),
        (CUT.replace("\n", "  # why\n\n"), Mishap.CUT_OFF),
        (CUT.replace("one", "edited"), Mishap.CUT_OFF),
        (ONE + TWO, None),
        (ONE + TWO + "---\n", None),
        (ONE + THREE, None),
        (THREE + ONE, None),
        (THREE + CUT, None),
        ((ONE + TWO).replace("a: b", "a: edited"), None),
        (OLD.removesuffix("  c: d\n"), None),
        (OLD.replace("\n", "\n# "), None),
    ],
)
def test_damage(new, mishap):
    assert damage(OLD, new) is mishap
