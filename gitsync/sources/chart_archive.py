"""Chart archives, in memory only.

Helm always gets an archive, never a folder: if the cache is deleted under it, an archive is read whole or
not at all, while half a folder would render half a release and delete the rest.
"""

import gzip
import io
import posixpath
import tarfile
import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

from gitsync.base import goyaml
from gitsync.base.errors import FileError, GitsyncError

Files: TypeAlias = dict[str, bytes]

MAX_CHART_BYTES = 100 * 2**20  # helm's own limit
MAX_NESTING = 20
_MAX_MEMBERS = 100_000


@dataclass(frozen=True, slots=True)
class Dependency:
    name: str
    version: str
    repository: str
    aliased: bool = False


@dataclass(frozen=True, slots=True)
class Metadata:
    name: str
    version: str
    dependencies: tuple[Dependency, ...]


def read_metadata(content: bytes, file: str) -> Metadata:
    """Reads Chart.yaml, or one of the files that only list dependencies."""
    try:
        data: Any = next((goyaml.as_text(node) for node in goyaml.parse(content)), {})
    except FileError as error:
        raise FileError(str(error), error.line, file) from None
    listed = data.get("dependencies") if isinstance(data, dict) else None
    listed = [] if isinstance(listed, str | None) else listed
    if not isinstance(data, dict) or not all(isinstance(item, dict) and item.get("name") for item in listed):
        raise FileError("must be a mapping, in which each of the dependencies has a name", 1, file)
    return Metadata(
        str(data.get("name", "")),
        str(data.get("version", "")),
        tuple(
            Dependency(
                str(item["name"]),
                str(item.get("version", "")),
                str(item.get("repository", "")),
                bool(item.get("alias")),
            )
            for item in listed
        ),
    )


def pack(files: Files) -> bytes:
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as zipped:  # noqa: SIM117
        with tarfile.open(fileobj=zipped, mode="w") as tar:
            for path, content in sorted(files.items()):
                member = tarfile.TarInfo(f"chart/{path}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def unpack(archive: bytes, budget: int = MAX_CHART_BYTES, nesting: int = 0) -> Files:
    """Every file, with packed subcharts as folders. Refuses links, and paths that leave the chart."""
    files: Files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            for number, member in enumerate(tar):
                budget -= member.size
                if budget < 0 or nesting > MAX_NESTING or number > _MAX_MEMBERS:
                    raise GitsyncError(f"the chart unpacks to over {MAX_CHART_BYTES >> 20} MiB, or nests too deeply")
                parts = member.name.replace("\\", "/").split("/")
                if ".." in parts or not parts[0] or not (member.isfile() or member.isdir()):
                    raise GitsyncError(f"the chart's archive holds {member.name}, which leads out of it; repackage it")
                if not (stream := tar.extractfile(member)):
                    continue
                path = posixpath.normpath("/".join(parts[1:]))
                if posixpath.basename(posixpath.dirname(path)) == "charts" and path.endswith(".tgz"):
                    inner = unpack(stream.read(), budget, nesting + 1)
                    budget -= sum(map(len, inner.values()))
                    files |= {f"{path.removesuffix('.tgz')}/{name}": data for name, data in inner.items()}
                else:
                    files[path] = stream.read()
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise GitsyncError("the chart's archive is not a gzipped tar file; repackage it with helm") from None
    return files
