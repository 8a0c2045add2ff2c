"""The commands. Each imports what it needs when it runs, so that `--help` and completion stay quick."""

import click

from gitsync import __version__
from gitsync.cli import (
    completion,
    controls,
    demo,
    explain,
    importing,
    init,
    log,
    plan,
    render,
    run,
    sandbox,
    schema,
    status,
    sync,
    validate,
)
from gitsync.cli.common import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="gitsync", message="%(prog)s %(version)s")
def main() -> None:
    """Keep the Helm releases on a fleet of Kubernetes clusters equal to a Git repository.

    Exit codes: 0 fine, 1 an error, 2 wrong usage, 3 no error but not converged.
    """


for _command in (
    run.run,
    sync.sync,
    status.status,
    log.log,
    controls.pause,
    controls.resume,
    controls.rollback,
    controls.retry,
    controls.promote,
    plan.plan,
    validate.validate,
    explain.explain,
    render.render,
    init.init,
    importing.importing,
    schema.schema,
    completion.completion,
    demo.demo,
    sandbox.sandbox,
):
    main.add_command(_command)
