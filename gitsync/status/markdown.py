"""A plan as a pull request comment. Users' text appears only inside code, where it cannot act as Markdown."""

import html
import re
from collections import Counter

from gitsync.base.text import count, printable, shortened
from gitsync.model.manifests import Json
from gitsync.status import plan_outline
from gitsync.status.plan_blocks import Line, Rank

MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_PROBLEM_BYTES = 15_000
_LONGEST_ROW = 1000
_FOR_THE_NOTICE = 500
_FOR_A_SECTIONS_OWN = 40  # the row that says how much of it is cut


def plan_markdown(plan: Json, *, verbose: bool = False) -> str:
    """It fits a comment, unless it is `verbose`."""
    parts = [f"### {plan_outline.total(plan)}"]
    if found := [f"{level}: {text}" for level, text in plan_outline.problems(plan)]:
        parts.append(fenced(found if verbose else _within(found, _PROBLEM_BYTES)))
    notes = [fenced([f"note: {note}" for note in map(printable, plan["notes"])])] if plan["notes"] else []
    sections = plan_outline.sections(plan, verbose=verbose)
    room = MAX_BYTES - sum(map(_size, parts + notes)) - _FOR_THE_NOTICE
    whole = [_details(section, _rows(section.lines, whole=verbose)) for section in sections]
    if verbose or sum(map(_size, whole)) <= room:
        return "\n\n".join(parts + whole + notes)
    kept = _most_important(sections, room)
    for number, section in enumerate(sections):
        if number in kept:
            lines = [line for index in sorted(kept[number]) for line in section.blocks[index].lines]
            cut = len(section.lines) - len(section.head) - len(lines)
            rows = [*_head(section), *_rows(lines), *([f"  ... {count(cut, 'more line')} cut"] if cut else [])]
            parts.append(_details(section, rows))
    notice = "the least important lines are cut"
    if left_out := [section for number, section in enumerate(sections) if number not in kept]:
        dangerous = sum(section.dangerous for section in left_out)
        notice += f", and {count(len(left_out), 'change')} left out ({dangerous} that delete or need a person)"
    notice = f"**Cut to fit a comment:** {notice}. Run `gitsync plan --verbose` to see all of it."
    return "\n\n".join([*parts, notice, *notes])


def _most_important(sections: list[plan_outline.Section], room: int) -> dict[int, list[int]]:
    """The sections that fit, each with those of its blocks that do.

    Within a rank the sections take turns, so that one huge change does not push the others out.
    """
    candidates: list[tuple[Rank, int, int, int | None]] = []
    for number, section in enumerate(sections):
        candidates.append((section.rank, -1, number, None))
        turns: Counter[Rank] = Counter()
        for index, block in enumerate(section.blocks):
            turns[block.rank] += 1
            candidates.append((block.rank, turns[block.rank], number, index))
    kept: dict[int, list[int]] = {}
    for _, _, number, position in sorted(candidates, key=lambda candidate: candidate[:3]):
        section = sections[number]
        if position is None:
            backticks = 2 * max((line.text.count("`") for line in section.lines), default=0)
            room -= _size(_details(section, _head(section))) + _FOR_A_SECTIONS_OWN + backticks
        else:
            room -= sum(map(_size, _rows(section.blocks[position].lines)))
        if room < 0:
            break
        kept.setdefault(number, []).extend([] if position is None else [position])
    return kept


def fenced(rows: list[str], language: str = "text") -> str:
    text = "\n".join(rows)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _head(section: plan_outline.Section) -> list[str]:
    return _within(_rows(section.head), _PROBLEM_BYTES)


def _rows(lines: list[Line], *, whole: bool = False) -> list[str]:
    """A diff block is coloured by the first column."""
    rows = (f"{line.symbol or ' '} {'  ' * (line.depth - 1)}{line.text}" for line in lines)
    return [row if whole else shortened(row, _LONGEST_ROW) for row in rows]


def _details(section: plan_outline.Section, rows: list[str]) -> str:
    title = f"<b>{section.action}</b> {_code(section.release)} on {_code(section.clusters[:300])}"
    tag = "<details open>" if section.dangerous else "<details>"
    return f"{tag}<summary>{title}</summary>\n\n{fenced(rows, 'diff')}\n\n</details>"


def _code(text: str) -> str:
    return f"<code>{html.escape(text)}</code>"


def _within(rows: list[str], most: int) -> list[str]:
    kept: list[str] = []
    for row in rows:
        row = shortened(row, _LONGEST_ROW)
        if (most := most - _size(row)) < 0:
            return [*kept, f"  ... {count(len(rows) - len(kept), 'more line')} cut"]
        kept.append(row)
    return kept


def _size(text: str) -> int:
    return len(text.encode()) + 2
