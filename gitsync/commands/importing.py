"""`import`: writes the fleet that an importer has made, and accounts for all that it has read."""

from pathlib import Path

from gitsync.base.errors import GitsyncError
from gitsync.commands import init
from gitsync.importers.assembly import assemble
from gitsync.importers.drafts import Conversion
from gitsync.report.plan import Json


def write_fleet(conversion: Conversion, folder: Path, name: str) -> Json:
    if not (conversion.drafts or conversion.left):
        raise GitsyncError("there is no release and no object to import; check what you have named")
    files = assemble(conversion, name)
    written = init.write_new(folder, files) if conversion.drafts else []
    counts = {
        "clusters": len(conversion.clusters),
        "releases": len({draft.release for draft in conversion.drafts.values()}),
    }
    return {"version": 1, "kind": "import", "errors": [], **conversion.to_json(), **counts, "files": len(written)}
