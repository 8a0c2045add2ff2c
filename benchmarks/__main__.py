"""Prints the tables of docs/performance.md."""

import argparse
import compileall
import resource
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import cpu, distance, growth, journal, scale, scenarios, waiting
from benchmarks.fleets import Tools

_SCENARIOS = (
    waiting.slow_pods, waiting.push_while_others_wait, distance.distant_cluster,
    scenarios.install, scenarios.podinfo, scenarios.daemon, scale.resync, scale.many_clusters, scale.status,
    scale.many_tags, scenarios.snapshots, scenarios.plan, scenarios.startup, journal.audit,
    growth.fleet, growth.release, growth.chains, growth.long_history,
)  # fmt: skip
ALL = {scenario.__name__: scenario for scenario in _SCENARIOS}


def amount(number, unit):
    return f"{number:.3g} {unit}".strip() if number < 1000 else f"{number:.0f} {unit}"


def table_row(row):
    against = "" if row.theirs is None else f"{row.against}: {amount(row.theirs, row.unit)}"
    result = "" if row.theirs is None else f"{row.figure:.2f} times"
    result = f"{row.figure:.1f} times as fast" if row.times_as_fast else result
    return f"| {row.work} | {amount(row.ours, row.unit)} | {against} | {result} |"


def target(row):
    aim = f"at least {row.times_as_fast}" if row.times_as_fast else f"at most {row.at_most}" if row.at_most else ""
    return f" {aim}{'' if row.met else ': **missed**'} |"


def chart(rows):
    """Seconds beside the other tools, with each piece of work on a scale of its own."""
    groups = {}
    for row in rows:
        if "helm" in row.against and row.unit == "s":
            groups.setdefault(row.work, {"gitsync": row.ours})[row.against] = row.theirs
    parts, y = [], 8
    for work, bars in groups.items():
        parts.append(f'<text x="12" y="{(y := y + 22)}" font-weight="bold">{work}</text>')
        for name, seconds in bars.items():
            width, colour = 390 * seconds / max(bars.values()), "#1f6feb" if name == "gitsync" else "#afb8c1"
            parts.append(f'<text x="250" y="{(y := y + 22)}" text-anchor="end">{name}</text>')
            parts.append(f'<rect x="260" y="{y - 13}" width="{width:.0f}" height="17" fill="{colour}"/>')
            parts.append(f'<text x="{266 + width:.0f}" y="{y}">{amount(seconds, "s")}</text>')
        y += 10
    size = f'width="720" height="{y + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]).replace("`", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(ALL), default=list(ALL))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--cpu", action="store_true", help="print only where an install's CPU time goes")
    parser.add_argument("--podinfo", type=Path, help="the folder of podinfo's chart; without it, that row is left out")
    parser.add_argument("--tiny", action="store_true", help="run each once and small, only to see that it works")
    options = parser.parse_args()
    tools = partial(Tools, tiny=options.tiny, podinfo=options.podinfo)
    repeats = 1 if options.tiny else options.repeats
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # As pip does for all but an editable install.
    compileall.compile_dir(Path(__file__).parents[1] / "gitsync", quiet=1)
    if options.cpu:
        with tempfile.TemporaryDirectory() as folder:
            print(*cpu.table(tools(Path(folder)), repeats), sep="\n")
        return
    print("| work | gitsync | against | result | target |\n| --- | --- | --- | --- | --- |")
    rows = []
    for name in (name for name in options.only if options.podinfo or name != "podinfo"):
        with tempfile.TemporaryDirectory() as folder:
            for row in ALL[name](tools(Path(folder)), repeats):
                rows.append(row)
                print(table_row(row) + (" |" if options.tiny else target(row)), flush=True)
    if options.chart:
        options.chart.write_text(chart(rows))


main()
