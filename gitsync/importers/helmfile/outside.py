"""Keeps what a helmfile would take from the environment, or from a command, out of the new fleet.

helmfile is run twice, with no variables, on copies of the templates that have stand-ins. These differ from one run to
the other, so whatever has been made from them differs too, and is left for a person.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gitsync.base.errors import Problem, Problems
from gitsync.importers.drafts import Conversion, Place
from gitsync.importers.helmfile.stand_in_calls import calls_in, with_stand_ins

_LARGEST_TEMPLATE = 2**22  # bytes
_UPWARDS = re.compile(r"(?:\.\./)+[-\w.]+")


@dataclass(frozen=True)
class Outside:
    """The templates of one repository, and of the folders beside it that it names."""

    given: Mapping[str, str]  # by --var
    templates: Mapping[Path, str]  # those that need stand-ins, by each path that leads to them
    folders: frozenset[Path]  # those that lead to any file that was looked at

    @classmethod
    def of(cls, file: Path, given: Mapping[str, str], conversion: Conversion) -> "Outside":
        """Raises at a call for a secret: helmfile has no switch to stop it fetching those, so it must not see one."""
        root = next((folder for folder in (file, *file.parents) if (folder / ".git").exists()), file.parent)
        templates, folders = {}, set[Path]()
        for path, text in _texts(root):
            folders.update(path.parents)
            for line, call in calls_in(text, given):
                place, name = Place(os.path.relpath(path), line, "Template", path.name), call["variable"]
                if call["fetch"] and path.suffix == ".gotmpl":
                    message = f"{call['fetch']} would put a secret into the new fleet; write the plain ref+ URL there"
                    raise Problems(Problem(place.file, place.line, message))
                if name:
                    conversion.warn(place, f"${name} is not read; if it is no secret, give it with --var {name}=VALUE")
                else:
                    conversion.warn(place, f"{call[0]} is not called; what is made from it is left")
            if with_stand_ins(text, given, second=False) != text:
                templates[path] = text
        return cls(given, templates, frozenset(folders))

    def with_stand_ins(self, into: Path, round_: str) -> Path:
        """The root of a file system that has them in place of the templates, and links to all else."""
        if not self.templates:
            return Path("/")
        for folder in sorted(self.folders):
            (copy := into / folder.relative_to("/")).mkdir()
            for path in (path for path in _entries(folder) if path not in self.folders):
                if path in self.templates:
                    text = with_stand_ins(self.templates[path], self.given, second=round_ == "2")
                    (copy / path.name).write_text(text, errors="surrogateescape")
                else:
                    (copy / path.name).symlink_to(path)
        return into


def _texts(root: Path) -> Iterator[tuple[Path, str]]:
    """Any file can be a template, by `tpl` and `readFile`."""
    pending, seen = [root], {root}
    while pending:
        path, found = pending.pop(), []
        if path.is_dir() and not any(path.samefile(above) for above in path.parents):
            # A chart's templates are helm's, which has none of these functions.
            skipped = (".git", "templates") if (path / "Chart.yaml").exists() else (".git",)
            found = [inner for inner in _entries(path) if inner.name not in skipped]
        elif path.is_file() and path.stat().st_size <= _LARGEST_TEMPLATE:
            yield path, (text := path.read_text(errors="surrogateescape"))
            names = _UPWARDS.findall(text) if path.suffix in (".gotmpl", ".yaml", ".yml") else ()
            named = (Path(os.path.normpath(path.parent / name)) for name in names)
            found = [other for other in named if path.is_relative_to(root) and not root.is_relative_to(other)]
        pending += sorted(set(found) - seen, reverse=True)
        seen.update(found)


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []
