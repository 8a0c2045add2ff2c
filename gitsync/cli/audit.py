"""`audit`."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import click

from gitsync.base.errors import GitsyncError, UsageError, problems_of
from gitsync.base.text import parse_duration, printable
from gitsync.cli.common import output_flag, progress, settings_flags, show
from gitsync.model.filters import Filters
from gitsync.model.journal import journal_time
from gitsync.settings import load_settings
from gitsync.status import terminal
from gitsync.status.journal.audit import Audit, headline, read_audit


def _moment(text: str) -> str:
    try:
        return journal_time(time.time() - parse_duration(text))
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            "write how long ago, such as 7d; a date, such as 2026-03-01; or 2026-03-01T09:00:00Z"
        ) from None
    return journal_time(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


@click.command()
@click.argument("filters", nargs=-1, metavar="[CLUSTER[/NAMESPACE[/NAME]]]...")
@click.option("--since", type=_moment, metavar="TIME", help="How long ago, or a date or a time in UTC.")
@click.option("--until", type=_moment, metavar="TIME", help="The same; what came at that time is left out.")
@output_flag
@settings_flags("journal")
def audit(
    config: str | None, filters: tuple[str, ...], since: str | None, until: str | None, output: str, **flags: Any
) -> None:
    """Show who changed, approved or stopped what, where and when.

    Reads only the journal, so it needs no cluster and no daemon. Filters take shell globs.
    """
    try:
        settings = load_settings(config, flags)
        if not settings.journal:
            raise UsageError("no journal is set; pass --journal URL, or set journal in the --config file")
        with progress():
            found = read_audit(settings, Filters(filters), since or "", until or "~")
    except UsageError:
        raise
    except GitsyncError as error:
        found = Audit(errors=problems_of(error))
    head = {"version": 1, "errors": list(map(asdict, found.errors)), "warnings": list(map(asdict, found.warnings))}
    if output == "json":  # the entries as they are written, since encoding a year of them again would take long
        entries = b",\n".join(line for _, line in found.lines)
        click.echo(b'%b, "entries": [\n%b\n]}' % (json.dumps(head).encode()[:-1], entries))
    else:
        show(head, output, lambda width: "\n".join([*terminal.problem_rows(head, width), *_text(found)]))
    sys.exit(bool(found.errors))


def _text(found: Audit) -> Iterator[str]:
    for when, line in found.lines:
        entry = json.loads(line)
        where = "/".join(str(entry[part]) for part in ("cluster", "namespace", "name") if part in entry)
        yield printable(f"{when[:19]}Z  {where}  {headline(entry)}: {entry['message']}")
        if entry.get("commit"):
            yield printable(f'    {entry["commit"][:7]} "{entry.get("subject")}" by {entry.get("by")}')
        for one in entry.get("approvals", ()):
            whose = f" in {one['commit'][:7]} by {one.get('by')}" if one.get("commit") else ""
            yield printable(f"    approved{whose}: {one.get('entry')}")
    yield "1 entry." if len(found.lines) == 1 else f"{len(found.lines)} entries."
