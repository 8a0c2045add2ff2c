"""Asks helm which versions are in a range. Python's semver libraries disagree with it. Safe across threads."""

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache, partial

from gitsync.base.errors import GitsyncError
from gitsync.base.messages import HelmError
from gitsync.base.text import listing, without_credentials
from gitsync.mirror import Refs
from gitsync.model import digest
from gitsync.model.release_input import Chart
from gitsync.model.schema import TAGS_IN
from gitsync.sources import chart_archive
from gitsync.sources.chart_cache import ChartCache
from gitsync.sources.remote_charts import RunHelm

_TEMPLATE = b"""{{- $newest := "" }}
{{- range .Values.versions }}{{ if semverCompare $.Values.range . }}
{{- if or (not $newest) (lt ((semver $newest).Compare (semver .)) 0) }}{{ $newest = . }}{{ end }}
{{- end }}{{ end }}
newest: "{{ $newest }}"
"""
_FILES = {"Chart.yaml": b"{apiVersion: v2, name: probe, version: 1.0.0}", "templates/newest.yaml": _TEMPLATE}
_PROBE = Chart(digest.of_bytes(_TEMPLATE), "probe", "1.0.0", lambda: chart_archive.pack(_FILES))
_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_PART = rf"(?:{_NUMBER}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)"
# All three numbers, so that a tag which is moved along, such as v1, is passed over.
_TAG = re.compile(
    rf"refs/tags/(v?{_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_PART}(?:\.{_PART})*)?(?:\+[-0-9A-Za-z]+(?:\.[-0-9A-Za-z]+)*)?)"
)


def newest_in(helm: RunHelm, cache: ChartCache, wanted: str, versions: Sequence[str]) -> str | None:
    """The newest of the versions in the range `wanted`. None if there is none, or that is no range."""
    command = ["template", "--values=-", "--", "probe", str(cache.path(_PROBE))]
    values = json.dumps({"range": wanted, "versions": versions}).encode()
    try:
        said = helm(command, stdin=values, env={"KUBECONFIG": os.devnull})
    except HelmError as error:
        if "semverCompare" not in str(error):
            raise
        return None
    return said.partition('newest: "')[2].partition('"')[0] or None


class Tags:
    """Resolves ranges of Git tags. It runs helm only when a repository's tags have changed."""

    def __init__(self, helm: RunHelm, cache: ChartCache) -> None:
        self._newest_in = lru_cache(maxsize=1024)(partial(newest_in, helm, cache))

    def resolve(self, url: str, refs: Refs, ref: str | None) -> str | None:
        """For a range, the newest tag in it. Any other ref stays as it is."""
        if not (ref and ref.startswith(TAGS_IN)):
            return ref
        wanted, tags = ref.removeprefix(TAGS_IN), tuple(sorted(tag[1] for tag in map(_TAG.fullmatch, refs) if tag))
        if newest := self._newest_in(wanted, tags):
            return f"refs/tags/{newest}"
        has = f"it has {listing(reversed(tags))}" if tags else "none is a version such as v1.2.3"
        raise GitsyncError(f'no tag of {without_credentials(url)} is in the range "{wanted}" ({has}); check version')
