"""The helm process, and the differences between Helm 3 and 4. No policy. Safe across threads."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from gitsync.base import process
from gitsync.base.errors import GitsyncError
from gitsync.base.goyaml import to_json
from gitsync.base.text import one_line
from gitsync.fleet.schema import Options
from gitsync.helm import gate

# These would send helm to another cluster or store than the one that gitsync has just read.
_OVERRIDES = re.compile("HELM_(KUBE.*|NAMESPACE|DRIVER.*|DEBUG)|KUBECONFIG|KUBERNETES_MASTER")
_OLDEST = (3, 19)
_NOISE = re.compile(r"^(level=(INFO|WARN|DEBUG)|WARNING:|Warning:|[IWE]\d{4} |Use --debug).*$", re.MULTILINE)
# The API server quotes a whole object before it says what is wrong with it.
_QUOTED_OBJECT = re.compile(r'(?<=patch: )Invalid value: "(?:[^"\\]|\\.)*": ')


class HelmError(GitsyncError):
    """Helm's own words, which may quote values: pass them through `redaction.redacted` before showing them."""


@dataclass(frozen=True, slots=True)
class Target:
    namespace: str
    name: str
    kubeconfig: Path | None = None
    fence: str = process.UNFENCED


def deadline(options: Options) -> float:
    """Helm's --timeout holds for each wait: the hooks before, the objects, and the hooks after."""
    return 3 * options.timeout + 60


class Helm:
    def __init__(self, program: str, on_run: Callable[[str, float, bool], None] = lambda *_: None) -> None:
        self._program = program
        self._on_run = on_run

    @cached_property
    def path(self) -> str:
        return process.find(self._program, "install Helm 3.19 or later, or name it with --helm")

    @cached_property
    def major(self) -> int:
        """Asked late, so that a sync with nothing to do runs no helm."""
        text = self.run(["version", "--template={{.Version}}"])
        found = re.match(r"v?(\d+)\.(\d+)", text)
        if not found or (int(found[1]), int(found[2])) < _OLDEST:
            raise GitsyncError(f'{self.path} is version "{one_line(text, 40)}"; install Helm 3.19 or later')
        return int(found[1])

    def deploy(
        self,
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        options: Options,
        labels: Mapping[str, str],
        *,
        exists: bool,
        create_namespace: bool,
        no_hooks: bool,
        judge: Callable[[str], None],
    ) -> dict[str, Any]:
        """Installs or upgrades, once `judge` has seen the render, and returns the release as stored.

        Never with --atomic: that uninstalls a first install that fails.
        """
        flags = [f"--labels={','.join(f'{name}={value}' for name, value in labels.items())}"]
        switches = {
            "--create-namespace": create_namespace,
            "--no-hooks": no_hooks,
            "--take-ownership": options.take_ownership,
            f"--history-max={options.max_history}": exists,
        }
        command = [*self._deploying(exists), *self._waiting(options), *flags, *(f for f, on in switches.items() if on)]
        return self._gated(command, target, chart, values, deadline(options), judge)

    def dry_run(
        self, target: Target, chart: Path, values: Mapping[str, Any], seen: Callable[[str], None], *, exists: bool
    ) -> dict[str, Any]:
        """The release as helm would store it, rendered with the cluster's `lookup` and capabilities.

        `seen` gets the render before helm checks its kinds. Whose its objects are is for the planner to check.
        """
        command = [*self._deploying(exists), "--dry-run=server", "--take-ownership"]
        return self._gated(command, target, chart, values, 300, seen)

    @property
    def gate_sees_hooks(self) -> bool:
        return self.major >= 4

    def template(self, target: Target, chart: Path, values: Mapping[str, Any], flags: Iterable[str]) -> str:
        return self._with_chart(["template", *flags], target, chart, values)

    def rollback(self, target: Target, revision: int, options: Options) -> None:
        flags = [*self._client_side(), *self._waiting(options), f"--history-max={options.max_history}"]
        self._on(target, ["rollback", *flags], [str(revision)], deadline(options))

    def uninstall(self, target: Target, options: Options, *, no_hooks: bool) -> None:
        """The exit code says little either way; the caller checks the records."""
        self._on(
            target, ["uninstall", *self._waiting(options), *(["--no-hooks"] if no_hooks else [])], [], deadline(options)
        )

    def test(self, target: Target, options: Options) -> None:
        self._on(target, ["test", f"--timeout={options.timeout:f}s"], [], deadline(options))

    def _deploying(self, exists: bool) -> list[str]:
        return [
            # `install` fails rather than touch a release that appeared since we looked.
            # Without --reset-values, empty values would silently bring back the old ones.
            *(["upgrade", "--install", "--reset-values"] if exists else ["install"]),
            "--skip-crds",  # gitsync applies them: helm ignores them on upgrade, and 3 and 4 differ on install
            "--disable-openapi-validation",  # half of helm's CPU; gitsync looks for unknown fields itself
            "--hide-notes",
            "--output=json",
            *self._client_side(),
            *gate.flags(self.major),
        ]

    def _client_side(self) -> list[str]:
        # Under Helm 4's default, server-side apply, one `kubectl scale` makes the next upgrade fail.
        return ["--server-side=false"] if self.major >= 4 else []

    @staticmethod
    def _waiting(options: Options) -> list[str]:
        return [f"--timeout={options.timeout:f}s", *(["--wait"] if options.wait else [])]

    def _gated(
        self,
        command: list[str],
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        timeout: float,
        judge: Callable[[str], None],
    ) -> dict[str, Any]:
        output = gate.run_through(self.major, partial(self._with_chart, command, target, chart, values, timeout), judge)
        release: dict[str, Any] = json.loads(output)
        return release

    def _with_chart(
        self,
        command: list[str],
        target: Target,
        chart: Path,
        values: Mapping[str, Any],
        timeout: float = 300,
        env: Mapping[str, str] | None = None,
    ) -> str:
        # On stdin, so that values are in no file and on no command line.
        return self._on(target, [*command, "--values=-"], [str(chart)], timeout, f"{to_json(values)}\n".encode(), env)

    def _on(
        self,
        target: Target,
        command: list[str],
        rest: list[str],
        timeout: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
    ) -> str:
        arguments = [*command, f"--namespace={target.namespace}", "--", target.name, *rest]
        env = {"KUBECONFIG": str(target.kubeconfig or os.devnull), **(env or {})}
        return self.run(arguments, timeout=timeout, stdin=stdin, env=env, fence=target.fence)

    @cached_property
    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _OVERRIDES.fullmatch(name)}
        return {"GOGC": "400", "KUBECACHEDIR": str(process.scratch() / "discovery")} | inherited

    def run(
        self,
        arguments: list[str],
        *,
        timeout: float = 300,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        fence: str = process.UNFENCED,
    ) -> str:
        began, succeeded = time.monotonic(), False
        try:
            environment = {**self._environment, **(env or {})}
            done = process.run([self.path, *arguments], timeout=timeout, stdin=stdin, env=environment, fence=fence)
            succeeded = done.returncode == 0 or b"error while running post render" in done.stderr  # we stopped it
        except process.TimedOut as error:
            raise HelmError(str(error)) from None
        finally:
            self._on_run(arguments[0], time.monotonic() - began, succeeded)
        if done.returncode < 0:
            raise HelmError(f"helm {arguments[0]} was killed before it finished; check whether memory ran out")
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            if arguments[:2] == ["repo", "update"]:  # the cause is on stdout
                said = " ".join(re.findall(r"^\t.*", done.stdout.decode(errors="replace"), re.MULTILINE)) or said
            said = re.sub(
                r"Error: ((INSTALLATION|UPGRADE) FAILED: )?", "", _NOISE.sub("", _QUOTED_OBJECT.sub("", said))
            )
            raise HelmError(one_line(said) or f"helm {arguments[0]} exited with {done.returncode}")
        return done.stdout.decode(errors="replace")
