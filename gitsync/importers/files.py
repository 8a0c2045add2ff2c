"""The files of the new fleet, in memory until all is converted."""

import os
import posixpath
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from gitsync.base.errors import GitsyncError
from gitsync.charts import archive
from gitsync.git.tree import MAX_FOLDER_FILES


class Files:
    """The files by path. Equal content at one path is stored once; other content gets a numbered path."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._folders: dict[str, Mapping[str, bytes]] = {}

    def add(self, path: str, content: str | bytes) -> str:
        data = content.encode() if isinstance(content, str) else content
        stem, ending = posixpath.splitext(_inside(path))
        paths = (f"{stem}{f'-{number}' if number > 1 else ''}{ending}" for number in count(1))
        return next(path for path in paths if self.contents.setdefault(path, data) == data)

    def add_folder(self, path: str, files: Mapping[str, bytes]) -> str:
        paths = (f"{_inside(path)}{f'-{number}' if number > 1 else ''}" for number in count(1))
        folder = next(path for path in paths if self._folders.setdefault(path, files) == files)
        self.contents |= {f"{folder}/{name}": content for name, content in files.items()}
        return folder

    def add_chart(self, folder: Path) -> str:
        """Copies a chart, with its file:// dependencies where it expects them."""
        folders = _with_dependencies(folder.resolve(), set())
        root = Path(os.path.commonpath(folders))
        files = {str(path.relative_to(root)): path.read_bytes() for one in folders for path in files_below(one)}
        home = self.add_folder(f"charts/{folder.resolve().name}", files)
        return posixpath.normpath(f"{home}/{folder.resolve().relative_to(root)}")


def files_below(folder: Path) -> list[Path]:
    """Follows symlinks, and leaves Git's own folder out."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [n for n in folders if n != ".git" and not real.is_relative_to((real / n).resolve())]
        found += (Path(parent, name) for name in names if name != ".git" and Path(parent, name).is_file())
        if len(found) > MAX_FOLDER_FILES:
            raise GitsyncError(f"{folder} has over {MAX_FOLDER_FILES:,} files; name a folder below it")
    return sorted(found)


def _with_dependencies(folder: Path, found: set[Path]) -> set[Path]:
    if folder not in found:
        found.add(folder)
        metadata = archive.read_metadata((folder / "Chart.yaml").read_bytes(), str(folder / "Chart.yaml"))
        for dependency in metadata.dependencies:
            if dependency.repository.startswith("file://"):
                _with_dependencies((folder / dependency.repository.removeprefix("file://")).resolve(), found)
    return found


def _inside(path: str) -> str:
    return "/".join(part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..", ".git"))
