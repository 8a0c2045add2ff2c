"""The result of `import`, as text."""

from click import style

from gitsync.base.text import count, listing, printable
from gitsync.report import terminal
from gitsync.report.plan import Json


def import_text(result: Json, folder: str, width: int | None) -> str:
    if result["errors"]:
        return "\n".join([*terminal.problem_rows(result, width), "Nothing was written."])
    rows = _folded("warning", [(w["file"], w["line"], *w["message"].split(": ", 1)) for w in result["warnings"]], width)
    rows += _folded(
        "left", [(e["file"], e["line"], f"{e['kind']} {e['name']}", e["reason"]) for e in result["left"]], width
    )
    for title, section in (("Converted", "converted"), ("The old tool's own, and not needed", "plumbing")):
        if counts := ", ".join(f"{number} {kind}" for kind, number in result[section].items()):
            rows += terminal.wrapped(printable(f"{title}: {counts}."), width)
    left = f"; {count(len(result['left']), 'thing')} left for you" if result["left"] else ""
    what = f"{count(result['releases'], 'release')} on {count(result['clusters'], 'cluster')}"
    if not result["files"]:
        return "\n".join([*rows, style(f"Nothing was written{left}.", bold=True)])
    then = "Check each context in clusters/, and run `gitsync validate` and `gitsync plan` there."
    return "\n".join([*rows, style(printable(f"Wrote {what} to {folder}{left}."), bold=True), then])


def _folded(level: str, entries: list[tuple[str, int | None, str, str]], width: int | None) -> list[str]:
    """Each reason once, with the documents that it is about."""
    by_reason: dict[str, list[str]] = {}
    for file, line, what, reason in entries:
        by_reason.setdefault(reason, []).append(f"{file}{f':{line}' if line else ''} ({what})")
    rows = []
    for reason, places in by_reason.items():
        rows.append(
            style(f"{level}: ", fg="yellow" if level == "warning" else "red", bold=True)
            + printable(listing(places, 100 if level == "left" else 3))
        )
        rows += terminal.wrapped(printable(reason), width, "    ")
    return [*rows, ""] if rows else []
