"""Runs the real helmfile, which alone can evaluate its templates."""

import glob
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gitsync.base import goyaml, process, yamltext
from gitsync.base.errors import GitsyncError
from gitsync.base.text import one_line
from gitsync.importers.helmfile import stand_in
from gitsync.importers.helmfile.outside import Outside
from gitsync.model.manifests import Json
from gitsync.objects.parsing import SEPARATOR

_TIMEOUT = 300.0
_MAY_BE_A_STAND_IN = "if that is made from a variable, give it with --var; if from a command, write it as a value"
# helmfile fetches what a ref+ URL names once it renders values, so it is shown none then.
_REFERENCE, _DISARMED = "ref+", "ref\N{FULLWIDTH PLUS SIGN}"


@dataclass
class State:
    """One helmfile, evaluated for one environment. A template among a release's values is in `rendered`."""

    file: Path
    content: Json
    rendered: dict[tuple[int, Path], Json] = field(default_factory=dict)  # by the release's number and the template

    @property
    def releases(self) -> list[Json]:
        return self.content.get("releases") or []

    def files_for(self, release: Json, name: str) -> list[Path]:
        """A values file may be a glob."""
        pattern = self.file.parent / (release.get("valuesPathPrefix", "") + name)
        return [Path(os.path.normpath(path)) for path in sorted(glob.glob(str(pattern)))]


def evaluate(file: Path, environment: str, helm: str, outside: Outside) -> tuple[list[State], list[State]]:
    """Two evaluations that differ only in what is made from secrets, from variables or from commands."""

    def states(round_: str) -> list[State]:
        with tempfile.TemporaryDirectory(dir=process.scratch()) as folder:
            return _Helmfile(Path(folder), environment, helm, outside, round_).states(file)

    return states("1"), states("2")


class _Helmfile:
    def __init__(self, folder: Path, environment: str, helm: str, outside: Outside, round_: str) -> None:
        self._root = outside.with_stand_ins(folder / "copy", round_)
        self._folder = folder
        self._environment = environment
        self._command = [
            process.find("helmfile", "install it, since only it can evaluate a helmfile"),
            f"--helm-binary={helm}",
        ]
        (plugin := folder / "plugins/secrets").mkdir(parents=True)
        (plugin / "plugin.yaml").write_text(f"name: secrets\nversion: 4.6.0\ncommand: {plugin / 'sops'}\n")
        # Under this name, it also answers a template that runs sops itself.
        (plugin / "sops").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -E -m {stand_in.__name__} "$@"\n')
        (plugin / "sops").chmod(0o755)
        (plugin / "helm").symlink_to(os.path.abspath(helm))  # for an environment's secrets, it ignores --helm-binary
        self._env = {
            "HOME": str(folder),
            "HELM_PLUGINS": str(plugin.parent),
            "PATH": f"{plugin}{os.pathsep}{os.defpath}",
            "KUBECONFIG": os.devnull,
            "HELMFILE_UPGRADE_NOTICE_DISABLED": "true",
            stand_in.ROUND: round_,
            **outside.given,
        }

    def states(self, file: Path) -> list[State]:
        built = self._build(self._copy_of(file))
        states = [
            State("/" / source.relative_to(self._root) if source.is_relative_to(self._root) else source, content)
            for source, content in built
        ]
        for state in states:
            self._render_templates(state)
        return states

    def _render_templates(self, state: State) -> None:
        """Renders the values templates by a helmfile that has only those. The whole one stops at any missing file."""
        templates = [
            (number, path)
            for number, release in enumerate(state.releases)
            for name in release.get("values") or ()
            if isinstance(name, str) and name.endswith(".gotmpl") and release.get("installed", True)
            for path in state.files_for(release, name)
            if _REFERENCE.encode() not in path.read_bytes()
        ]
        if not templates:
            return
        kept = ("name", "namespace", "labels", "chart", "version", "kubeContext")
        releases = [
            {name: value for name, value in state.releases[number].items() if name in kept}
            | {"values": [str(self._copy_of(path)) for of, path in templates if of == number]}
            for number in dict(templates)
        ]
        values = self._folder / "state-values.yaml"
        values.write_text(yamltext.dump(state.content.get("renderedvalues") or {}).replace(_REFERENCE, _DISARMED))
        environments = {"environments": {self._environment: {"values": [str(values)]}}}
        (small := self._folder / "helmfile.yaml").write_text(
            f"{yamltext.dump(environments)}---\n{yamltext.dump({'releases': releases})}"
        )
        ((_, built),) = self._build(small, "--embed-values")
        state.rendered = dict(
            zip(templates, (values or {} for one in built["releases"] for values in one["values"]), strict=True)
        )

    def _build(self, file: Path, *flags: str) -> Iterator[tuple[Path, Json]]:
        command = [*self._command, f"--file={file}", f"--environment={self._environment}", "build", *flags]
        done = process.run(command, timeout=_TIMEOUT, env=self._env)
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace").replace(f"in {self._folder}/helmfile.yaml: ", ""))
            said = said.replace(f"{self._root}/", "/")
            said += f"; {_MAY_BE_A_STAND_IN}" if self._root.name else ""
            raise GitsyncError(f'helmfile cannot evaluate the environment "{self._environment}": {said}')
        for part in SEPARATOR.split(done.stdout.decode().replace(_DISARMED, _REFERENCE)):
            if source := re.search(r"(?m)^#\s+Source: (.+)$", part):
                yield Path(source[1]), goyaml.typed(goyaml.parse(part, goyaml.MAX_MANIFEST_NODES)[0])

    def _copy_of(self, path: Path) -> Path:
        return self._root / os.path.abspath(path).lstrip("/")
