"""The chart of a release that has only manifests. They reach helm through its post-renderer, never as templates."""

from gitsync.charts import archive
from gitsync.fleet import digest
from gitsync.fleet.release_input import NO_CHART, Chart

_VERSION = "0.0.0"
_FILES = {"Chart.yaml": f"apiVersion: v2\nname: {NO_CHART}\nversion: {_VERSION}\n".encode()}

EMPTY_CHART = Chart(digest.of_bytes(NO_CHART.encode()), NO_CHART, _VERSION, lambda: archive.pack(_FILES))
