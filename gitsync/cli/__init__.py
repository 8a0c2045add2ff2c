"""The command line. A command's file is imported only when it runs, so that `--help` and completion stay quick."""

import atexit
import gc
import importlib
import os
import resource
import sys
import threading
from typing import Any

import click

from gitsync import __version__
from gitsync.base.errors import GitsyncError, UsageError
from gitsync.base.text import printable

_SUMMARIES = {
    "run": "Run the daemon: apply every push.",
    "sync": "Converge once and exit.",
    "status": "Show what is where, at which commit, and why not.",
    "why": "Show why a release is not in sync or not healthy: pods, events, logs.",
    "log": "Show each revision, and what it changed.",
    "candidates": "Show what each wave runs, and what waits.",
    "clusters": "List the clusters, from files and from hubs.",
    "audit": "Show who changed, approved or stopped what, from the journal.",
    "pause": "Stop all changes to these releases, with no commit.",
    "resume": "End a pause or a rollback.",
    "rollback": "Go back to the last good revision.",
    "retry": "End a back-off, and try again now.",
    "promote": "Give these releases a candidate, whatever has been pushed since.",
    "plan": "Show what a push would change, on every cluster.",
    "validate": "Check a fleet repository, with no cluster.",
    "explain": "Show who wants a release, and which file set each value.",
    "render": "Print the YAML that a release would get, with secrets masked.",
    "init": "Start a fleet repository with one cluster and one release.",
    "import": "Convert the fleet of Flux, helmfile or Argo CD.",
    "schema": "Print JSON Schemas for editors.",
    "completion": "Print the script for shell completion.",
    "demo": "Watch a few pushes reach local control planes.",
    "sandbox": "Run local control planes to try gitsync on, until Ctrl-C.",
}
_CONTROLS = ("pause", "resume", "rollback", "retry", "promote")  # these share a file
# Set inside Git hooks, where they would point our git at the wrong repository.
_GIT_CONTEXT = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Imports the command for which the group has only a name and a summary."""
        name, known, rest = super().resolve_command(ctx, args)
        if not (name and known):
            return name, known, rest
        gc.set_threshold(20_000)  # start-up, large fleets and large CRDs make many objects and little garbage
        function = "importing" if name == "import" else name
        module = importlib.import_module(f"gitsync.cli.{'controls' if name in _CONTROLS else function}")
        return name, getattr(module, function), rest

    def invoke(self, ctx: click.Context) -> Any:
        for name in _GIT_CONTEXT:
            os.environ.pop(name, None)
        _allow_many_connections()
        threading.excepthook = _die_loudly
        atexit.register(gc.freeze)  # or Python spends a tenth of a short command on collecting at its exit
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(printable(str(error))) from None
        except BrokenPipeError:
            raise
        except (GitsyncError, OSError) as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            sys.exit(1)


def _allow_many_connections() -> None:
    """Each watch has one, and systemd's soft limit is 1,024 descriptors."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _die_loudly(failure: threading.ExceptHookArgs) -> None:
    """With one of its threads gone, the process would look alive and do nothing."""
    threading.__excepthook__(failure)
    sys.stderr.flush()
    os._exit(1)


@click.group(
    cls=_Commands,
    commands=[click.Command(name, short_help=summary) for name, summary in _SUMMARIES.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gitsync", message="%(prog)s %(version)s")
def main() -> None:
    """Keep the Helm releases on a fleet of Kubernetes clusters equal to a Git repository.

    Exit codes: 0 fine, 1 an error, 2 wrong usage, 3 no error but not converged.
    """
