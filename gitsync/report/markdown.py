"""A plan as a pull request comment. Users' text appears only inside code, where it cannot act as Markdown."""

import html
import re

from gitsync.base.text import count, shortened
from gitsync.report import outline
from gitsync.report.plan import Json

MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_PROBLEM_BYTES = 15_000
_CUT = "Run `gitsync plan` to see all of it."


def plan_markdown(plan: Json, *, verbose: bool = False) -> str:
    parts = [f"### {outline.total(plan)}"]
    if found := [f"{level}: {text}" for level, text in outline.problems(plan)]:
        parts.append(fenced(_within(found, _PROBLEM_BYTES)))
    notes = [fenced([f"note: {note}" for note in plan["notes"]])] if plan["notes"] else []
    sections = outline.sections(plan, verbose=verbose)
    room = MAX_BYTES - sum(map(_size, parts + notes)) - 500
    whole = [_details(section, MAX_BYTES) for section in sections]
    if sum(map(_size, whole)) <= room:
        return "\n\n".join(parts + whole + notes)
    share = max(room // len(sections) - 400, 600)  # so that one huge change does not push the others out
    shown = 0
    for section in sections:
        part = _details(section, share)
        if (room := room - _size(part)) < 0:
            break
        parts.append(part)
        shown += 1
    left_out = sections[shown:]
    cut = "long changes are shortened"
    if left_out:
        dangerous = sum(section.dangerous for section in left_out)
        cut += f", and {count(len(left_out), 'change')} left out ({dangerous} that delete or need a person)"
    return "\n\n".join([*parts, f"**Cut to fit a comment:** {cut}. {_CUT}", *notes])


def fenced(rows: list[str], language: str = "text") -> str:
    text = "\n".join(rows)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _details(section: outline.Section, most: int) -> str:
    title = f"<b>{section.action}</b> {_code(section.release)} on {_code(section.clusters[:300])}"
    # A diff block is coloured by the first column.
    rows = [f"{line.symbol or ' '} {'  ' * (line.depth - 1)}{line.text}" for line in section.lines]
    body = fenced(_within(rows, most), "diff")
    return f"<details{' open' * section.dangerous}><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    return f"<code>{html.escape(text)}</code>"


def _within(rows: list[str], most: int) -> list[str]:
    kept: list[str] = []
    for row in rows:
        row = shortened(row, 1000)
        if (most := most - _size(row)) < 0:
            return [*kept, f"  ... {count(len(rows) - len(kept), 'more line')} cut"]
        kept.append(row)
    return kept


def _size(text: str) -> int:
    return len(text.encode()) + 2
