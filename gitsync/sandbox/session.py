"""Several control planes at once, and `gitsync sandbox`."""

import contextlib
import shlex
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.kube.config import write_kubeconfig
from gitsync.sandbox.controlplane import ControlPlane
from gitsync.sandbox.tools import bundle

NO_CONTAINERS = "The API servers are real, but no containers run: a pretend node only reports pods as ready."


@contextlib.contextmanager
def control_planes(names: list[str]) -> Iterator[dict[str, ControlPlane]]:
    planes = {name: ControlPlane() for name in names}
    try:
        with ThreadPoolExecutor(len(planes)) as pool:
            list(pool.map(ControlPlane.start, planes.values()))
        yield planes
    finally:
        for plane in planes.values():
            plane.stop()


def run_sandbox(names: list[str], file: Path | None) -> None:
    if file and file.exists():
        raise GitsyncError(f"{file} exists already; name a new file")
    programs = f"{bundle('helm')}:{bundle('control-plane')}"
    kubeconfig = (file or process.scratch() / "kubeconfig").absolute()
    with contextlib.suppress(KeyboardInterrupt), control_planes(names) as planes:
        try:
            write_kubeconfig(kubeconfig, {name: plane.context for name, plane in planes.items()})
            click.echo(
                f"Up, with the contexts: {', '.join(names)}.\n{NO_CONTAINERS}\n\nIn another terminal:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}\n"
                f'  export PATH={shlex.quote(programs)}:"$PATH"\n'
                f"  gitsync init my-fleet --context {shlex.quote(names[0])} && gitsync plan my-fleet\n\n"
                "Ctrl-C stops it and removes all that is in it."
            )
            threading.Event().wait()
        finally:
            kubeconfig.unlink(missing_ok=True)
