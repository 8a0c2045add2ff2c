"""Tells a YAML file that is emptied or cut off from one whose last blocks were deleted, as far as that can be told."""

import bisect
import re

from gitsync.model.edits import Mishap

_SAYS_NOTHING = {"---", "...", "null"}  # as a tool that has failed may leave a file
_FEWEST_LINES = 3  # by which the end of an edited file is found in the old one
_EMPTY_LIST = re.compile(r"^items: \[\]$", re.MULTILINE)
_KIND = re.compile("^kind:", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")


def damage(old: str, new: str) -> Mishap | None:
    """Whether the file was emptied, cut off or had documents joined. Other edits, comments and spaces do not count."""
    before, after = _bare(old), _bare(new)
    if _says_nothing(after):
        lines, comments = before.split("\n"), {line.strip("# \t") for line in new.splitlines() if "#" in line}
        is_commented_out = sum(line.strip() in comments for line in lines) > len(lines) / 2
        return None if _says_nothing(before) or is_commented_out else Mishap.EMPTIED
    (kinds, documents), (kinds_now, documents_now) = map(_kinds_and_documents, (before, after))
    if kinds_now - documents_now > kinds - documents and after.count("\n---") < before.count("\n---"):
        return Mishap.JOINED
    if (end := _where_it_ends(before, after)) is None:
        return None
    end_of_the_line, *lost = before[end:].split("\n")
    if not lost or (set(lost) - set(before[:end].split("\n"))) & set(after.split("\n")):  # it has only been reordered
        return None
    return Mishap.CUT_OFF if end_of_the_line or min(map(_depth, lost)) < _depth(lost[0]) else None


def _where_it_ends(before: str, after: str) -> int | None:
    """The place in the old text at which the new one ends, by the longest end of it that the old one has."""
    if before.startswith(after):
        return len(after)
    ending = after[bisect.bisect_left(range(len(after)), True, key=lambda start: after[start:] in before) :]
    return before.rindex(ending) + len(ending) if ending.count("\n") >= _FEWEST_LINES else None


def _bare(text: str) -> str:
    return "\n".join(filter(None, (_COMMENT.sub("", line).rstrip() for line in text.splitlines())))


def _says_nothing(text: str) -> bool:
    return set(text.split()) <= _SAYS_NOTHING or bool(_EMPTY_LIST.search(text) and "name:" not in text)


def _kinds_and_documents(text: str) -> tuple[int, int]:
    kinds = [len(_KIND.findall(document)) for document in text.split("\n---")]
    return sum(kinds), sum(map(bool, kinds))


def _depth(line: str) -> int:
    """The line between two documents is above all."""
    return -1 if line.startswith("---") else len(line) - len(line.lstrip())
