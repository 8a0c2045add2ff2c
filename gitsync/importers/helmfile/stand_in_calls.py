"""Rewrites a template so that it runs no command and reads no variable, but for those that it is given. Pure.

A whole action is replaced, not only its call, since `trunc`, `int` or `eq` would make the same of any two stand-ins.
"""

import re
from collections.abc import Container, Iterator

_STRING = r"""\\"[^"\n]*\\"|"(?:[^"\\\n]|\\.)*"|`[^`]*`"""  # the first is inside a YAML string
_ACTION = re.compile(rf"\{{\{{(?P<left>-\s)?(?P<body>(?>{_STRING}|.){{0,5000}}?)(?P<right>\s-)?\}}\}}", re.DOTALL)
_CALL = re.compile(
    rf"""{_STRING}|/\*.*?\*/|(?<![.\w$])(?:(?P<fetch>fetchSecretValue|expandSecretRefs)
    |(?P<read>requiredEnv|env|expandenv)(?:\s+\\?["`](?P<variable>\w+)\\?["`])?
    |(?P<run>exec|envExec)(?!\s+"sops"))(?![\w.])""",
    re.VERBOSE | re.DOTALL,
)
_HEAD = re.compile(r"\s*(?:else\s+)?(?:(?P<keyword>if|with|range)\s)?(?:\s*\$\w+(?:\s*,\s*\$\w+)?\s*:?=)?")


def calls_in(text: str, given: Container[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Each call for something outside, with its line."""
    for action in _ACTION.finditer(text):
        for call in _calls(action["body"], given):
            yield text.count("\n", 0, action.start()) + 1, call


def with_stand_ins(text: str, given: Container[str], *, second: bool) -> str:
    """Each action that has such a call gives one thing in the first run, and another in the second."""

    def replaced(action: re.Match[str]) -> str:
        body, left, right = action["body"], action["left"] or "", action["right"] or ""
        if not any(_calls(body, given)):  # but a raw string may be a template for helmfile's next pass
            return re.sub("`[^`]*`", lambda raw: with_stand_ins(raw[0], given, second=second), action[0])
        head = _HEAD.match(body)
        assert head
        if head["keyword"] or "=" in head[0]:
            return f"{{{{{left}{head[0]} {_expression(head['keyword'], second)}{right}}}}}"
        before, after = text[: action.start()].rpartition("\n")[2], text[action.end() :].partition("\n")[0]
        return f"{{{{{left}print }}}}{_output(body, before, after, second)}{{{{ print{right}}}}}"

    return _ACTION.sub(replaced, text)


def _calls(body: str, given: Container[str]) -> Iterator[re.Match[str]]:
    return (call for call in _CALL.finditer(body) if call.lastgroup and call["variable"] not in given)


def _expression(keyword: str | None, second: bool) -> str:
    if keyword == "range":
        return "list" if second else "list (print 1111)"
    return "print" if second else "print 1111"  # a bare print is an empty text, and so is false


def _output(body: str, before: str, after: str, second: bool) -> str:
    """Something that fits where the action stands. `before` and `after` are the rest of its line."""
    digits, bare = "2222" if second else "1111", re.sub(_STRING, "", body)
    if indented := re.search(r"\b(n?)indent (\d+)\s*$", bare):
        return "\n" * len(indented[1]) + " " * int(indented[2]) + f"standIn: {digits}"
    if not (before + after).strip():
        return f"standIn: {digits}"
    if re.search(r"\b(eq|ne|not|true|false)\b", bare):
        return str(second).lower()
    is_a_whole_value = before.endswith((": ", "- ")) and not after.strip()
    return f"'{digits}'" if is_a_whole_value and not re.search(r"\b(int|atoi|default \d+)\b", bare) else digits
