"""Helm leaves out, in silence, a dependency that has an alias and is outside its version range. This finds those."""

import posixpath
import re
from collections.abc import Callable

from gitsync.base.errors import InputError
from gitsync.charts import archive
from gitsync.charts.cache import ChartCache
from gitsync.fleet import digest
from gitsync.fleet.release_input import Chart
from gitsync.helm.program import Helm, HelmError, Target

_PROBE = {
    "Chart.yaml": b"{apiVersion: v2, name: probe, version: 1.0.0}",
    "templates/fits.yaml": b"fits: {{ semverCompare .Values.range .Values.version }}",
}


def check_aliases(files: archive.Files, fits: Callable[[str, str], bool]) -> None:
    """Raises the error that `helm dependency build` would, for a chart or any of its subcharts."""
    names = (name for name in files if re.fullmatch(r"(charts/[^/]+/)*Chart\.yaml", name))
    charts = {posixpath.dirname(name): archive.read_metadata(files[name], name) for name in names}
    for folder, chart in charts.items():
        old_style = posixpath.join(folder, "requirements.yaml")
        declared = archive.read_metadata(files[old_style], old_style) if old_style in files else chart
        inside = [sub for path, sub in charts.items() if posixpath.dirname(path) == posixpath.join(folder, "charts")]
        for needed in declared.dependencies:
            versions = [sub.version for sub in inside if sub.name == needed.name]
            if needed.aliased and versions and not any(fits(needed.version, version) for version in versions):
                raise InputError(
                    f'the chart {chart.name} wants {needed.name} in version "{needed.version}" and has '
                    f"{', '.join(versions)}, so helm would leave it out; change the version in Chart.yaml"
                )


def fits_for_helm(helm: Helm, cache: ChartCache, wanted: str, version: str) -> bool:
    """Asks helm whether a version is in a range. Python's semver libraries disagree with it."""
    if wanted == version:
        return True
    probe = Chart(digest.of_bytes(b"semver probe"), "probe", "1.0.0", lambda: archive.pack(_PROBE))
    try:
        said = helm.template(Target("probe", "probe"), cache.path(probe), {"range": wanted, "version": version}, [])
    except HelmError as error:
        if "semverCompare" not in str(error):
            raise
        return False
    return "fits: true" in said
