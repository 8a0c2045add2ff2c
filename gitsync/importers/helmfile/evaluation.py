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
from gitsync.base.errors import GitsyncError, Problem, Problems
from gitsync.base.text import one_line
from gitsync.importers.drafts import Conversion, Place
from gitsync.importers.helmfile import stand_in
from gitsync.model.manifests import Json
from gitsync.objects.parsing import SEPARATOR

_TIMEOUT = 300.0
# helmfile fetches what a ref+ URL names once it renders values, so it is shown none then.
_REFERENCE, _DISARMED = "ref+", "ref\N{FULLWIDTH PLUS SIGN}"
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_CALL = re.compile(
    r"""(?<![.\w"])(?:(fetchSecretValue|expandSecretRefs)\b|(?:requiredEnv|env)\s+["`](\w+)|(?:exec|envExec)\s)"""
)
_NAME_OF_A_SECRET = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL", re.IGNORECASE)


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


def evaluate(file: Path, environment: str, helm: str, secret_variables: set[str]) -> tuple[list[State], list[State]]:
    """Two evaluations that differ only in what an environment's secrets, or these variables, have gone into."""
    with tempfile.TemporaryDirectory(dir=process.scratch()) as folder:
        helmfile = _Helmfile(Path(folder), environment, helm, secret_variables)
        first = helmfile.states(file, "1")
        return first, helmfile.states(file, "2") if secret_variables or helmfile.asked.exists() else first


class _Helmfile:
    def __init__(self, folder: Path, environment: str, helm: str, secret_variables: set[str]) -> None:
        self._secret_variables = secret_variables
        self.asked = folder / "asked"
        self._folder = folder
        self._environment = environment
        self._command = [
            process.find("helmfile", "install it, since only it can evaluate a helmfile"),
            f"--helm-binary={helm}",
        ]
        (plugin := folder / "plugins/secrets").mkdir(parents=True)
        (plugin / "plugin.yaml").write_text(f"name: secrets\nversion: 4.6.0\ncommand: {plugin / 'sops'}\n")
        # Under this name, it also answers a template that runs sops itself.
        (plugin / "sops").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m {stand_in.__name__} "$@"\n')
        (plugin / "sops").chmod(0o755)
        self._env = os.environ | {
            "HELM_PLUGINS": str(plugin.parent),
            "PATH": f"{plugin}{os.pathsep}{os.environ.get('PATH', '')}",
            "KUBECONFIG": os.devnull,
            "HELMFILE_UPGRADE_NOTICE_DISABLED": "true",
            stand_in.ASKED: str(self.asked),
        }

    def states(self, file: Path, round_: str) -> list[State]:
        states = [State(source, content) for source, content in self._build(file, round_)]
        for state in states:
            self._render_templates(state, round_)
        return states

    def _render_templates(self, state: State, round_: str) -> None:
        """By a helmfile that has only those. With the whole one, it would stop at any file that is not at hand."""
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
            | {"values": [str(path) for of, path in templates if of == number]}
            for number in dict(templates)
        ]
        values = self._folder / "state-values.yaml"
        values.write_text(yamltext.dump(state.content.get("renderedvalues") or {}).replace(_REFERENCE, _DISARMED))
        environments = {"environments": {self._environment: {"values": [str(values)]}}}
        (small := self._folder / "helmfile.yaml").write_text(
            f"{yamltext.dump(environments)}---\n{yamltext.dump({'releases': releases})}"
        )
        ((_, built),) = self._build(small, round_, "--embed-values")
        state.rendered = dict(
            zip(templates, (values or {} for one in built["releases"] for values in one["values"]), strict=True)
        )

    def _build(self, file: Path, round_: str, *flags: str) -> Iterator[tuple[Path, Json]]:
        command = [*self._command, f"--file={file}", f"--environment={self._environment}", "build", *flags]
        stand_ins = dict.fromkeys(self._secret_variables, f"stand-in-{round_}")
        done = process.run(command, timeout=_TIMEOUT, env=self._env | stand_ins | {stand_in.ROUND: round_})
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace").replace(f"in {self._folder}/helmfile.yaml: ", ""))
            raise GitsyncError(f'helmfile cannot evaluate the environment "{self._environment}": {said}')
        for part in SEPARATOR.split(done.stdout.decode().replace(_DISARMED, _REFERENCE)):
            if source := re.search(r"(?m)^#\s+Source: (.+)$", part):
                yield Path(source[1]), goyaml.typed(goyaml.parse(part, goyaml.MAX_MANIFEST_NODES)[0])


def secret_variables(file: Path, conversion: Conversion) -> set[str]:
    """The environment variables that are to get stand-ins. Warns of all others, and raises at a call for a secret.

    helmfile has no switch to stop it fetching secrets, so it must not see such a call.
    """
    secrets = set()
    for place, fetches, variable in _calls(file):
        if fetches:
            message = f"{fetches} would put a secret into the new fleet; write the plain ref+ URL there"
            raise Problems(Problem(place.file, place.line, message))
        if variable and _NAME_OF_A_SECRET.search(variable):
            secrets.add(variable)
            continue
        what = f"${variable}" if variable else "the output of a command"
        state = " (it is not set)" if variable and variable not in os.environ else ""
        conversion.warn(place, f"{what} is written as it is here and now{state}; check it, and that it is no secret")
    return secrets


def _calls(file: Path) -> Iterator[tuple[Place, str | None, str | None]]:
    root = next((folder for folder in (file, *file.parents) if (folder / ".git").exists()), file.parent)
    for template in sorted(filter(Path.is_file, root.rglob("*.gotmpl"))):
        text = template.read_text(errors="replace")
        for found in (call for action in _ACTION.finditer(text) for call in _CALL.finditer(text, *action.span())):
            line = text.count("\n", 0, found.start()) + 1
            yield Place(os.path.relpath(template), line, "Template", template.name), found[1], found[2]
