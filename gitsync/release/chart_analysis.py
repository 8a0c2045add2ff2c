"""Searches the files of a chart for what a render cannot tell: whether it uses `lookup` or chance, and how large it is.

These are pattern searches, so they only ever label a plan, or save a run of helm. Safe across threads.
"""

import base64
import json
import posixpath
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from gitsync.base.errors import InputError
from gitsync.base.goyaml import to_json
from gitsync.model import digest, marks
from gitsync.model.manifests import Ref, Rendered
from gitsync.model.release_input import Chart, ReleaseInput
from gitsync.model.values import PlainValues, Values, parse_values
from gitsync.objects import parsing
from gitsync.release.helm import Helm
from gitsync.sources import chart_archive, value_schemas, versions
from gitsync.sources.chart_cache import ChartCache

_IN_CHART = r"(charts/[^/]+/)*"
_BY_CHANCE = rb"rand[A-Z]\w+|gen[A-Z]\w+|uuidv4|htpasswd|bcrypt|encryptAES|shuffle"
_BY_THE_CLOCK = rb"\{\{[^}]*\b(now|ago)\b"
_VOLATILE = re.compile(rb"\b(%b)\b|%b" % (_BY_CHANCE, _BY_THE_CLOCK))
_LOOKUP = re.compile(rb'\blookup\s+["$(.]')
# Any mention counts, since a template can call a function only by writing its name.
_NOT_FROM_ITS_INPUT = re.compile(rb"\b(lookup|%b)\b|%b" % (_BY_CHANCE, _BY_THE_CLOCK))
_KEEPS_BLANK_LINES = re.compile(rb"[|>]\d?\+\d?\s")
_SOURCE = re.compile(rf"""(?:^# Source|{marks.HELM_TEMPLATE}"?): ['"]?\S*templates/([^\s'"]+)""", re.MULTILINE)
_SURELY_FITS = 500_000  # bytes of text, which no encoding makes as large as a record may be
_MOST_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class Analysis:
    crds_only: Chart | None  # the chart without its templates, if it has crds/
    reproducible: bool
    volatile: bool
    looks_up: bool
    asks_for_kinds: bool
    keeps_blank_lines: bool
    cluster_dependent: frozenset[str]  # the templates that use `lookup` or the revision's number, below templates/
    outside_schema: str | None  # what in a values.schema.json helm would read from a file or an address
    size: int  # of the files that a record holds


class ChartAnalyst:
    def __init__(self, helm: Helm, cache: ChartCache) -> None:
        self._helm = helm
        self._cache = cache
        self._known: dict[str, Analysis] = {}  # by chart; any thread adds one, or replaces the whole

    def of(self, chart: Chart) -> Analysis:
        if (analysis := self._known.get(chart.id)) is None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known = {}
            analysis = self._known[chart.id] = self._read(chart)
        return analysis

    def require_own_schemas(self, chart: Chart) -> None:
        """Raises if a tenant's values.schema.json refers outside itself. Helm would follow that with our own rights."""
        if what := self.of(chart).outside_schema:
            raise InputError(
                f"the chart's {what}, and a tenant's may refer only to its own parts; copy that into $defs"
            )

    def may_have_crds(self, made_from: ReleaseInput) -> bool:
        """Whether the release may have CRDs outside Helm's record. It builds nothing."""
        files = (source.read(file) for source in made_from.additions.manifests for file in source.files)
        has_charts_with_some = len(made_from.charts) > 1 or self.of(made_from.chart).crds_only
        return bool(has_charts_with_some) or any(b"CustomResourceDefinition" in text for text in files)

    def is_reproducible(self, made_from: ReleaseInput) -> bool:
        """Whether it surely uses neither chance nor `lookup`, so that its render holds nothing but its input."""
        return all(self.of(one).reproducible for one in made_from.charts) and not _NOT_FROM_ITS_INPUT.search(
            _plain_values(made_from)
        )

    def is_volatile(self, made_from: ReleaseInput) -> bool:
        """Whether two renders might differ. Values count too, since charts pass them to `tpl`."""
        return any(self.of(one).volatile for one in made_from.charts) or bool(
            _VOLATILE.search(_plain_values(made_from))
        )

    def looks_up(self, made_from: ReleaseInput) -> bool:
        return any(self.of(one).looks_up for one in made_from.charts) or b"lookup " in _plain_values(made_from)

    def may_keep_blank_lines(self, made_from: ReleaseInput) -> bool:
        """Whether a render may have a `|+` block. That is also how `toYaml` writes a value that ends in blank lines."""
        return self.of(made_from.chart).keeps_blank_lines or rb'\n\n"' in _plain_values(made_from)

    def cluster_dependent(self, made_from: ReleaseInput, rendered: Rendered) -> set[Ref]:
        """The objects from templates that use `lookup` or the revision's number. Another render may not have them."""
        templates = self.of(made_from.chart).cluster_dependent
        found: set[tuple[str, str]] = set()
        for part in parsing.SEPARATOR.split(rendered.text) if templates else ():
            if (source := _SOURCE.search(part)) and source[1] in templates:
                found |= {(ref.kind, ref.name) for ref in parsing.parse(part, "")}
        return {ref for ref in rendered.objects if (ref.kind, ref.name) in found}

    def public_words(self, made_from: ReleaseInput) -> set[str]:
        """The words of its templates, manifests, patches and plain values, none of which can be a secret."""
        additions = made_from.additions
        texts = [
            *(text for one in made_from.charts for text in _what_renders(self._files(one))),
            _plain_values(made_from),
        ]
        texts += [source.read(file) for source in additions.manifests for file in source.files]
        texts += [to_json(patch.content).encode() for patch in additions.patches]
        return {word.decode() for text in texts for word in re.findall(rb"[-\w./]+", text)}

    def default_values(self, chart: Chart) -> Values:
        return parse_values(self._files(chart).get("values.yaml", b""))

    def has_the_text(self, chart: Chart, text: str) -> bool:
        """Whether it is a whole string in one of the templates."""
        return any(f'"{text}"'.encode() in template for template in _what_renders(self._files(chart)))

    def record_size(self, chart: Chart, values: Values, rendered: Rendered) -> int:
        """The bytes of Helm's record, to about a fiftieth; 0 for one that is far below the limit."""
        if self.of(chart).size + len(rendered.text) + len(config := to_json(values)) < _SURELY_FITS:
            return 0
        files = self._files(chart)
        stored = sorted(filter(_is_stored_whole, files), key=lambda name: not _is_template(name))
        defaults = (text for name, text in files.items() if re.fullmatch(f"{_IN_CHART}values.yaml", name))
        parts = [
            *(json.dumps({"name": name, "data": base64.b64encode(files[name]).decode()}) for name in stored),
            *(json.dumps(parse_values(text), sort_keys=True, separators=(",", ":")) for text in defaults),
            config,
            json.dumps(rendered.text),
        ]
        return len(zlib.compress(",".join(parts).encode(), 9)) * 4 // 3

    def _read(self, chart: Chart) -> Analysis:
        files = self._files(chart)
        check_aliases(files, self._fits)
        crds_only = None
        if any(re.match(f"{_IN_CHART}crds/", name) for name in files):
            stripped = digest.of_bytes(f"crds of {chart.id}".encode())
            crds_only = replace(chart, id=stripped, pack=partial(self._without_templates, chart))
        texts = _what_renders(files)
        return Analysis(
            crds_only,
            reproducible=not any(_NOT_FROM_ITS_INPUT.search(files[name]) for name in files if _may_be_run(name)),
            volatile=any(map(_VOLATILE.search, texts)),
            looks_up=any(map(_LOOKUP.search, texts)),
            asks_for_kinds=any(b".APIVersions" in text for text in texts),
            keeps_blank_lines=any(map(_KEEPS_BLANK_LINES.search, texts)),
            cluster_dependent=frozenset(
                name.rpartition("templates/")[2]
                for name, text in files.items()
                if _is_template(name) and (_LOOKUP.search(text) or b".Release.Revision" in text)
            ),
            outside_schema=next(value_schemas.outside_references(files), None),
            size=sum(len(text) for name, text in files.items() if _is_stored_whole(name) or name == "values.yaml"),
        )

    def _fits(self, wanted: str, version: str) -> bool:
        return wanted == version or bool(versions.newest_in(self._helm.run, self._cache, wanted, [version]))

    def _files(self, chart: Chart) -> chart_archive.Files:
        return chart_archive.unpack(self._cache.path(chart).read_bytes())

    def _without_templates(self, chart: Chart) -> bytes:
        """Helm knows which subcharts are enabled; with no templates it can say so before their CRDs exist."""
        return chart_archive.pack({name: text for name, text in self._files(chart).items() if not _is_template(name)})


def _is_template(name: str) -> bool:
    return bool(re.match(f"{_IN_CHART}templates/", name))


def _may_be_run(name: str) -> bool:
    """A template can pass any file to `tpl`."""
    return _is_template(name) or not re.fullmatch(
        f"{_IN_CHART}(crds/.*|[^/]*\\.md|Chart\\.yaml|values\\.schema\\.json)", name
    )


def _is_stored_whole(name: str) -> bool:
    """A record has none of a subchart's files, and has the default values without their comments."""
    return not name.startswith("charts/") and name != "values.yaml"


def _what_renders(files: chart_archive.Files) -> list[bytes]:
    return [text for name, text in files.items() if _is_template(name) or name.endswith("values.yaml")]


def _plain_values(made_from: ReleaseInput) -> bytes:
    layers = (*made_from.layers, *(layer for one in made_from.additions.inner_charts for layer in one.layers))
    return to_json([layer.values for layer in layers if isinstance(layer, PlainValues)]).encode()


def check_aliases(files: chart_archive.Files, fits: Callable[[str, str], bool]) -> None:
    """Raises the error that `helm dependency build` would, for a chart or any of its subcharts."""
    names = (name for name in files if re.fullmatch(rf"{_IN_CHART}Chart\.yaml", name))
    charts = {posixpath.dirname(name): chart_archive.read_metadata(files[name], name) for name in names}
    for folder, chart in charts.items():
        old_style = posixpath.join(folder, "requirements.yaml")
        declared = chart_archive.read_metadata(files[old_style], old_style) if old_style in files else chart
        inside = [sub for path, sub in charts.items() if posixpath.dirname(path) == posixpath.join(folder, "charts")]
        for needed in declared.dependencies:
            present = [sub.version for sub in inside if sub.name == needed.name]
            if needed.aliased and present and not any(fits(needed.version, version) for version in present):
                raise InputError(
                    f'the chart {chart.name} wants {needed.name} in version "{needed.version}" and has '
                    f"{', '.join(present)}, so helm would leave it out; change the version in Chart.yaml"
                )
