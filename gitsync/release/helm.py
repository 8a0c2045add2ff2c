"""Runs the helm program. It knows helm's flags, and decides nothing. Safe across threads.

Helm gets an archive, since half a deleted cache folder would render half a release. It gets the values on stdin, since
they must be in no file and no command line.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gitsync.base import messages, process
from gitsync.base.errors import GitsyncError, InputError
from gitsync.base.goyaml import to_json
from gitsync.base.lazy import lazy
from gitsync.base.messages import HelmError
from gitsync.base.text import one_line
from gitsync.base.threads import AnswerCache
from gitsync.kube.relay import DISCOVERY_CACHE
from gitsync.model.schema import Options
from gitsync.release import post_renderer

# These would send helm past the relay, or to another store.
_OVERRIDES = re.compile("HELM_(KUBE.*|NAMESPACE|DRIVER.*|DEBUG)|KUBECONFIG|KUBECACHEDIR|KUBERNETES_(MASTER|SERVICE_.*)")
# Helm 3 hides hooks from a post-renderer. Until 4.1.1 helm deleted an object whose API version changed.
_OLDEST = (4, 2)
_INSTALL = "install Helm 4.2 or later, or name it with --helm"
_SERVER_SIDE = ("--server-side=true", "--force-conflicts")  # unforced, one `kubectl scale` would fail the next upgrade
_KEEP_RECORDS = "--history-max=0"  # helm would delete the oldest, which may be the last good one
_TO_SPARE = 60  # seconds, for all that helm does besides waiting


@dataclass(frozen=True, slots=True)
class Target:
    namespace: str
    name: str
    kubeconfig: Path | None = None  # the relay's, in a folder of this run's own; None for no cluster
    fence: str = process.UNFENCED
    warn: Callable[[str], None] = lambda _: None  # hears each of helm's warnings, which may quote values too


def deadline(options: Options, hooks: int = 0) -> float:
    """The seconds after which helm is killed.

    The timeout holds for each wait apart: for a hook's last run to be gone, for the hook, and for the objects.
    """
    return 3 * (1 + hooks) * options.timeout + _TO_SPARE


class Helm:
    def __init__(self, program: str, on_run: Callable[[str, float, bool], None] = lambda *_: None) -> None:
        self._program = program
        self._on_run = on_run
        self._asked_once = AnswerCache()

    @lazy
    def path(self) -> str:
        return process.find(self._program, _INSTALL)

    @property
    def version(self) -> str:
        """Raises if it is too old."""
        return self._asked_once.get("version", None, self._ask_for_the_version)

    def _ask_for_the_version(self) -> str:
        text = one_line(self._run(["version", "--template={{.Version}}"]), 40)
        found = re.match(r"v?(\d+)\.(\d+)", text)
        if not found or (int(found[1]), int(found[2])) < _OLDEST:
            cure = f"{_INSTALL}; it goes on with the releases that an older one made"
            raise GitsyncError(f'{self.path} is version "{text}"; {cure}')
        return text

    def require_supported(self, cache_dir: Path) -> None:
        """Raises if helm is missing or too old.

        A file that has passed before is asked again only once it is needed, so a sync with nothing to do runs no helm.
        """
        facts = os.stat(self.path)
        passed = cache_dir / "helm" / f"{facts.st_ino}-{facts.st_size}-{facts.st_mtime_ns}"
        if not os.path.exists(passed) and self.version:
            with contextlib.suppress(OSError):
                passed.mkdir(parents=True)

    def deploy(
        self,
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        options: Options,
        labels: Mapping[str, str],
        *,
        upgrade: bool,
        has_records: bool,
        no_hooks: bool,
        post_render: Callable[[str], str],
        hooks: Callable[[], int],
    ) -> int:
        """Installs or upgrades with what `post_render` makes of the render, and returns the new revision's number.

        Never with --atomic, which uninstalls a first install that fails. Nor with --wait: gitsync judges readiness. Nor
        with --create-namespace, which strips a Namespace of what another release has put on it.
        """
        flags = [f"--labels={','.join(f'{name}={value}' for name, value in labels.items())}", _timeout(options)]
        switches = {
            "--replace": has_records and not upgrade,  # to go on from a revision that failed or was uninstalled
            "--no-hooks": no_hooks,
            "--take-ownership": options.take_ownership,
            _KEEP_RECORDS: upgrade,
        }
        command = [*_deploying(upgrade), *flags, *(flag for flag, on in switches.items() if on)]
        times: dict[str, Any] = {"timeout": deadline(options), "extra_time": lambda: deadline(options, hooks())}
        helm = partial(self._with_chart, command, target, chart, values, **times)
        return int(json.loads(post_renderer.run_through(helm, post_render))["version"])

    def dry_run(
        self,
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        post_render: Callable[[str], str],
        *,
        upgrade: bool,
    ) -> None:
        """Gives `post_render` what a deploy would. Whose the objects are is for the planner to check."""
        command = [*_deploying(upgrade), "--dry-run=server", "--take-ownership"]
        post_renderer.run_through(partial(self._with_chart, command, target, chart, values), post_render)

    def template(self, target: Target, chart: Path, values: Mapping[str, Any], flags: Iterable[str]) -> str:
        return self._with_chart(["template", *flags], target, chart, values)

    def rollback(self, target: Target, revision: int, options: Options, hooks: int) -> None:
        command = ["rollback", *_SERVER_SIDE, _timeout(options), _KEEP_RECORDS]
        self._on(target, command, [str(revision)], timeout=deadline(options, hooks))

    def uninstall(self, target: Target, options: Options, hooks: int, *, no_hooks: bool) -> None:
        """Uninstalls, but keeps the records, since objects may outlast helm.

        The exit code says little, so the caller checks the records afterwards.
        """
        flags = [_timeout(options), *(["--no-hooks"] if no_hooks else [])]
        self._on(target, ["uninstall", "--keep-history", *flags], [], timeout=deadline(options, hooks))

    def test(self, target: Target, options: Options, hooks: int) -> None:
        self._on(target, ["test", _timeout(options)], [], timeout=deadline(options, hooks))

    def _with_chart(
        self,
        command: list[str],
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        env: Mapping[str, str] | None = None,
        **how: Any,
    ) -> str:
        stdin = f"{to_json(values)}\n".encode()
        return self._on(target, [*command, "--values=-"], [str(chart)], env, stdin=stdin, **how)

    def _on(
        self, target: Target, command: list[str], rest: list[str], env: Mapping[str, str] | None = None, **how: Any
    ) -> str:
        arguments = [*command, f"--namespace={target.namespace}", "--", target.name, *rest]
        cache = (target.kubeconfig.parent if target.kubeconfig else process.scratch()) / DISCOVERY_CACHE
        env = {"KUBECONFIG": str(target.kubeconfig or os.devnull), "KUBECACHEDIR": str(cache), **(env or {})}
        return self.run(arguments, env=env, warn=target.warn, fence=target.fence, **how)

    @lazy
    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _OVERRIDES.fullmatch(name)}
        return {"GOGC": "400"} | inherited

    def run(self, arguments: list[str], **how: Any) -> str:
        """Returns what helm prints."""
        _ = self.version  # a version manager's shim can come to stand for another helm
        return self._run(arguments, **how)

    def _run(
        self,
        arguments: list[str],
        *,
        timeout: float = 300,
        env: Mapping[str, str] | None = None,
        warn: Callable[[str], None] = lambda _: None,
        hear: Callable[[str], None] = lambda _: None,
        **how: Any,
    ) -> str:
        """`hear` gets all that helm says besides its result. `how` is for `process.run`."""
        began, succeeded = time.monotonic(), False
        try:
            done = process.run(
                [self.path, *arguments], timeout=timeout, env={**self._environment, **(env or {})}, **how
            )
            succeeded = done.returncode == 0 or b"error while running post render" in done.stderr  # we stopped it
        except process.TimedOut as error:
            raise HelmError(str(error)) from None
        finally:
            self._on_run(arguments[0], time.monotonic() - began, succeeded)
        try:
            printed, said = done.stdout.decode(), done.stderr.decode(errors="backslashreplace")
        except UnicodeError:  # helm checks all else itself
            raise InputError("a file in the chart's crds/ is not UTF-8; save it as that") from None
        hear(said)
        for warning in messages.warnings_in(said):
            warn(warning)
        if done.returncode < 0:
            raise HelmError(f"helm {arguments[0]} was killed before it finished; check whether memory ran out")
        if done.returncode:
            if arguments[:2] == ["repo", "update"]:  # the cause is on stdout
                said = " ".join(re.findall(r"^\t.*", printed, re.MULTILINE)) or said
            raise HelmError(said if messages.tidied(said) else f"helm {arguments[0]} exited with {done.returncode}")
        return printed


def _deploying(upgrade: bool) -> list[str]:
    return [
        # `install` fails rather than touch a release that appeared since we looked.
        # Without --reset-values, empty values would silently bring back the old ones.
        *(["upgrade", "--reset-values"] if upgrade else ["install"]),
        "--skip-crds",  # gitsync applies them, as helm ignores them on upgrade
        "--disable-openapi-validation",  # half of helm's CPU; gitsync looks for unknown fields itself
        "--hide-notes",
        "--output=json",
        *_SERVER_SIDE,
        post_renderer.FLAG,
    ]


def _timeout(options: Options) -> str:
    """For each wait for a hook."""
    return f"--timeout={options.timeout:f}s"
