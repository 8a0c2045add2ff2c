"""Keeps what a helmfile would take from the environment, or from a command, out of the new fleet.

helmfile is run twice, and sees neither. It gets stand-ins, which differ from one run to the other, so whatever has been
made from them differs too, and is left for a person.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gitsync.base.errors import Problem, Problems
from gitsync.importers.drafts import Conversion, Place

_TEMPLATES = (".gotmpl", ".tpl", ".yaml", ".yml")  # a release's own fields are templates in a plain file too
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_CALL = re.compile(
    r"""(?<![.\w"$])(?:(?P<fetch>fetchSecretValue|expandSecretRefs)\b
    |(?P<read>requiredEnv|env)\s+\\?["`](?P<variable>\w+)
    |(?P<run>exec|envExec)(?=[\s)}])(?!\s+"sops"))""",
    re.VERBOSE,
)
# helmfile itself reads these, and could not work with a stand-in.
_OF_THE_TOOLS = re.compile(r"(HELM|HELMFILE|XDG|GIT|SSH|SSL|LD|LC)_.*|GO[A-Z]+|TMPDIR|TZ|LANG|\w*_PROXY", re.IGNORECASE)


@dataclass(frozen=True)
class Outside:
    """What the templates of one repository ask for."""

    root: Path
    given: Mapping[str, str]  # by --var
    variables: Mapping[str, bool]  # the others that a template names, and whether it requires them
    with_commands: tuple[Path, ...]

    @classmethod
    def of(cls, file: Path, given: Mapping[str, str], conversion: Conversion) -> "Outside":
        """Raises at a call for a secret: helmfile has no switch to stop it fetching those, so it must not see one."""
        root = next((folder for folder in (file, *file.parents) if (folder / ".git").exists()), file.parent)
        variables: dict[str, bool] = {}
        with_commands: dict[Path, None] = {}
        for template, place, call in _calls(root):
            if call["fetch"] and template.suffix == ".gotmpl":
                message = f"{call['fetch']} would put a secret into the new fleet; write the plain ref+ URL there"
                raise Problems(Problem(place.file, place.line, message))
            if call["run"]:
                with_commands[template] = None
                conversion.warn(place, "its command is not run; what is made from the output is left")
            elif (name := call["variable"]) and name not in given:
                variables[name] = variables.get(name, False) or call["read"] == "requiredEnv"
                conversion.warn(place, f"${name} is not read; if it is no secret, give it with --var {name}=VALUE")
        return cls(root, given, variables, tuple(with_commands))

    def environment(self, round_: str) -> dict[str, str]:
        """Any variable may be read under a name that a template works out, so all that are set get a stand-in."""
        names = (*(name for name in os.environ if not _OF_THE_TOOLS.fullmatch(name)), *self.variables)
        # One that may be missing is so in the second run, since a template may only ask whether it is there.
        optional = (name for name, is_required in self.variables.items() if round_ == "2" and not is_required)
        return dict.fromkeys(names, f"stand-in-{round_}") | dict.fromkeys(optional, "")

    def without_commands(self, into: Path, round_: str) -> Path:
        """The repository's root; or if any template runs a command, that of a copy in which they print a stand-in."""
        if not self.with_commands:
            return self.root
        shutil.copytree(self.root, into, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        for template in self.with_commands:
            text = _ACTION.sub(lambda action: _with_stand_ins(action[0], round_), template.read_text(errors="replace"))
            (copy := into / template.relative_to(self.root)).unlink()  # it may be a link to the original
            copy.write_text(text)
        return into


def _with_stand_ins(action: str, round_: str) -> str:
    """`printf` takes the command's arguments, and with an indexed verb of no width shows none of them."""
    text = f"{{standIn: {round_}}}" if re.search("from(Yaml|Json)", action) else f"stand-in-{round_}"
    if "fromJson" in action:
        text = f'{{\\"standIn\\": {round_}}}'
    return _CALL.sub(lambda call: f'printf "%.0[1]s{text}" ""' if call["run"] else call[0], action)


def _calls(root: Path) -> Iterator[tuple[Path, Place, re.Match[str]]]:
    for folder, inner, names in os.walk(root):
        # A chart's templates are helm's, which has none of these functions.
        inner[:] = sorted(
            name for name in inner if name != ".git" and not (name == "templates" and "Chart.yaml" in names)
        )
        for template in (Path(folder, name) for name in sorted(names) if name.endswith(_TEMPLATES)):
            text = template.read_text(errors="replace") if template.is_file() else ""
            for call in (call for action in _ACTION.finditer(text) for call in _CALL.finditer(text, *action.span())):
                line = text.count("\n", 0, call.start()) + 1
                yield template, Place(os.path.relpath(template), line, "Template", template.name), call
