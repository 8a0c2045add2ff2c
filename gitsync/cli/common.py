"""What the commands share: the settings as flags, output, progress and errors."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

from gitsync.base.errors import UsageError
from gitsync.base.text import printable
from gitsync.model.manifests import Json
from gitsync.model.snapshot import Key
from gitsync.settings import Settings, load_settings
from gitsync.sources.worktree import repository_here
from gitsync.status.markdown import fenced, plan_markdown
from gitsync.status.plan import Plan
from gitsync.status.terminal import plan_text

F = TypeVar("F", bound=Callable[..., Any])


_FLAGS = {
    "repo": ("URL", "The fleet repository: a Git URL or a folder."),
    "ref": ("REF", "Its branch, tag or commit.  [default: the remote's HEAD]"),
    "path": ("DIR", "The folder in it that holds fleet.yaml."),
    "cache-dir": ("DIR", "Mirrors and charts; safe to delete.  [default: ~/.cache/gitsync]"),
    "helm": ("PROGRAM", "Helm 4.2 or later.  [default: helm]"),
    "workers": ("N", "Releases worked on at once.  [default: 8]"),
    "fetch-timeout": ("TIME", "For one fetch.  [default: 2m]"),
    "allowed-signers": ("FILE", "Follow only commits that one of these SSH keys has signed."),
    "cosign-keys": ("FILE,...", "Take only OCI charts that one of these keys has signed."),
    "kubeconfig": ("FILE", "[default: $KUBECONFIG or ~/.kube/config]"),
    "exec-plugins": ("COMMAND,...", "How the credential plugin of a discovered cluster may begin."),
    "journal": ("URL", "The Git repository that keeps the journal."),
    "tenant-keys": ("DIR", "Each tenant's age key, in a file of the tenant's name."),
    "clusters": ("SELECTOR", "Only the clusters with these labels."),
    "pending-timeout": ("TIME", "When another's pending release counts as abandoned.  [default: 15m]"),
    "max-waiting": ("N", "Helm processes that may wait for pods, besides the workers.  [default: 32]"),
    "grace-period": ("TIME", "What running helm gets on SIGTERM.  [default: 25s]"),
    "log-format": ("text|json", "[default: text]"),
    "interval": ("TIME", "How often each repository is polled.  [default: 1m]"),
    "resync": ("TIME", "How often all releases and version ranges are checked.  [default: 10m]"),
    "listen": ("HOST:PORT", "Page, API, metrics and webhook; or off.  [default: 127.0.0.1:8080]"),
    "token-file": ("FILE", "The page and the API ask for this token."),
    "allow-anonymous": ("", "Serve the page and the API beyond loopback without a token."),
    "webhook-secret-file": ("FILE", "Turns POST /hook on, with this secret."),
    "public-url": ("URL", "Where people reach the page, for links to it."),
    "forge": ("github|gitlab|gitea", "Marks each commit there as pending, successful or failed."),
    "forge-url": ("URL", "[default: from --repo]"),
    "forge-project": ("OWNER/NAME", "[default: from --repo]"),
    "forge-token-file": ("FILE", "A token that may write commit statuses."),
    "notify-file": ("FILE", "An Apprise configuration: where to send notifications."),
}


def settings_flags(last: str) -> Callable[[F], F]:
    """--config, and the flags of `_FLAGS` up to and including `last`."""

    def decorate(command: F) -> F:
        names = list(_FLAGS)
        for name in reversed(names[: names.index(last) + 1]):
            metavar, text = _FLAGS[name]
            kind: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True, "default": None}
            command = click.option(f"--{name}", help=text, **kind)(command)
        text = "Settings; GITSYNC_* variables and flags override them."
        return click.option("--config", metavar="FILE", envvar="GITSYNC_CONFIG", help=text)(command)

    return decorate


output_flag = click.option(
    "-o", "--output", type=click.Choice(["text", "json", "markdown"]), default="text", help="[default: text]"
)
folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=click.Path())
kube_version_flag = click.option(
    "--kube-version", metavar="X.Y.Z", help="What charts are told when there is no cluster.  [default: 1.34.0]"
)
include_flag = click.option(
    "--include", "includes", metavar="URL=DIR", multiple=True, help="Read this folder in place of that include."
)
clusters_from_flag = click.option(
    "--clusters-from", metavar="FILE", help="What `gitsync clusters -o json` has printed.  [default: clusters.json]"
)
show_live_flag = click.option(
    "--show-live", is_flag=True, help="Also show the values that Git does not give, but never a Secret's data."
)
verbose_flag = click.option("-v", "--verbose", is_flag=True, help="Every field and cluster, with nothing shortened.")


def filter_flags(*, required: bool) -> Callable[[F], F]:
    metavar = "CLUSTER[/NAMESPACE[/NAME]]"
    filters = click.argument(
        "filters", nargs=-1, required=required, metavar=f"{metavar if required else f'[{metavar}]'}..."
    )
    profile = click.option("--profile", metavar="NAME", help="Only this profile's releases.")
    return lambda command: filters(profile(command))


def repository_settings(config: str | None, flags: dict[str, Any]) -> Settings:
    """Loads the settings. If they name no repository, it is the one in this folder."""
    settings = load_settings(config, flags)
    return settings if settings.repo else load_settings(config, flags | repository_here())


def key_of(argument: str) -> Key:
    if argument.count("/") != 2:
        raise UsageError(f'"{argument}" is not CLUSTER/NAMESPACE/NAME')
    return Key(*argument.split("/"))


def show(
    document: Json, output: str, text: Callable[[int | None], str], markdown: Callable[[], str] | None = None
) -> None:
    if output == "json":
        click.echo(json.dumps(document, indent=2))
    elif output == "markdown":
        click.echo(markdown() if markdown else fenced([click.unstyle(text(None))]))
    else:
        on_terminal = sys.stdout.isatty()
        colour = (on_terminal and os.environ.get("TERM") != "dumb") or bool(os.environ.get("FORCE_COLOR"))
        width = max(shutil.get_terminal_size().columns, 40) if on_terminal else None
        click.echo(text(width), color=colour and not os.environ.get("NO_COLOR"))


def show_plan(plan: Plan, output: str, verbose: bool) -> None:
    document = plan.to_json()
    show(
        document,
        output,
        lambda width: plan_text(document, width, verbose=verbose),
        lambda: plan_markdown(document, verbose=verbose),
    )


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Lines that say what is going on, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("fetching") as line:
        yield lambda text: line.update(Text("\n".join(map(printable, text.split("\n")))))
