"""Plans and tables as text for a terminal."""

import textwrap
from collections.abc import Sequence

from click import style

from gitsync.base.text import printable
from gitsync.model.manifests import Json
from gitsync.status import plan_outline

_COLOURS = {"!": "magenta", "-": "red", "x": "red", "?": "red", "~": "yellow", "+": "green", ">": "cyan", "*": "cyan"}
_LEVELS = {"error": "red", "warning": "yellow"}


def plan_text(plan: Json, width: int | None, *, verbose: bool = False) -> str:
    """Always in colour; the caller strips it. With no width, nothing is wrapped."""
    rows = problem_rows(plan, width)
    sections = plan_outline.sections(plan, verbose=verbose)
    if rows and sections:
        rows.append("")
    column = min(max((len(section.release) for section in sections), default=0), 36)
    for section in sections:
        title = style(f"{section.symbol} {section.action:<10}", fg=_COLOURS.get(section.symbol), bold=True)
        rows.append(f"{title} {style(section.release.ljust(column), bold=True)}  {section.clusters}")
        for line in section.lines:
            indent = "    " * line.depth
            if line.prose:
                rows += wrapped(line.text, width, indent, indent)
            elif line.symbol:
                rows.append(indent + style(f"{line.symbol} {line.text}", fg=_COLOURS.get(line.symbol)))
            else:
                rows.append(indent + line.text)
    if rows:
        rows.append("")
    for note in plan["notes"]:
        rows += [style(row, dim=True) for row in wrapped(f"note: {printable(note)}", width)]
    return "\n".join([*rows, *(style(row, bold=True) for row in wrapped(plan_outline.total(plan), width))])


def problem_rows(document: Json, width: int | None) -> list[str]:
    rows = []
    for level, text in plan_outline.problems(document):
        first, *rest = wrapped(f"{level}: {text}", width)
        rows += [style(f"{level}:", fg=_LEVELS[level], bold=True) + first.removeprefix(f"{level}:"), *rest]
    return rows


def wrapped(text: str, width: int | None, first: str = "", rest: str = "    ") -> list[str]:
    if width is None:
        return [first + text]
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]
