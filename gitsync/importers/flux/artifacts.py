"""The files that a Flux source holds: the repository less its .sourceignore, or what an ArtifactGenerator copies."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from pathspec import GitIgnoreSpec

from gitsync.importers.drafts import Unconvertible, files_below
from gitsync.model.manifests import Json

Artifact: TypeAlias = Mapping[str, Path]  # by the path in the artifact

_ALWAYS_IGNORED = (".github/", ".circleci/", ".gitlab-ci.yml", ".travis.yml", ".drone.yml", ".sops.yaml", ".flux.yaml")


def of_repository(root: Path) -> Artifact:
    files = {str(path.relative_to(root)): path for path in files_below(root)}
    rules = [("", GitIgnoreSpec.from_lines(_ALWAYS_IGNORED))]
    for name in (name for name in files if posixpath.basename(name) == ".sourceignore"):
        lines = files[name].read_text(encoding="utf-8-sig").splitlines()
        rules.append((name.removesuffix(".sourceignore"), GitIgnoreSpec.from_lines(lines)))

    def is_ignored(name: str) -> bool:
        return any(name.startswith(folder) and rule.match_file(name.removeprefix(folder)) for folder, rule in rules)

    return {name: path for name, path in files.items() if not is_ignored(name) and path.resolve().is_relative_to(root)}


def below(artifact: Artifact, folder: str) -> Artifact:
    prefix = posixpath.join(inside(folder), "")
    if not prefix:
        return artifact
    return {name.removeprefix(prefix): path for name, path in artifact.items() if name.startswith(prefix)}


def inside(path: str) -> str:
    """A path from an artifact's root, which is the empty one."""
    return posixpath.normpath(f"/{path}").lstrip("/")


def generated(copies: list[Json], sources: Mapping[str, Artifact]) -> Artifact:
    artifact: dict[str, Path] = {}
    for copy in copies:
        alias, _, pattern = copy["from"].removeprefix("@").partition("/")
        if copy.get("strategy", "Overwrite") != "Overwrite":
            raise Unconvertible(f"its artifact is made with {copy['strategy']}; commit the result, and import again")
        if alias not in sources:
            raise Unconvertible(f"its artifact has files of the source {alias}, which is not this repository")
        excluded = GitIgnoreSpec.from_lines(copy.get("exclude") or ())
        copied = _copied(sources[alias], pattern, copy["to"].removeprefix("@artifact"))
        artifact |= {target: sources[alias][name] for name, target in copied if not excluded.match_file(name)}
    return artifact


def _copied(source: Artifact, pattern: str, to: str) -> Iterator[tuple[str, str]]:
    """As cp does: a folder lands in the target under its own name, and what a glob matches directly in it."""
    if pattern in source:
        yield pattern, inside(to + posixpath.basename(pattern) if to.endswith("/") else to)
        return
    is_a_glob = re.search(r"[*?\[]", pattern)
    start = posixpath.dirname(pattern[: is_a_glob.start()] if is_a_glob else pattern.rstrip("/"))
    matches = GitIgnoreSpec.from_lines([f"/{pattern}"]).match_file
    for name in filter(matches, source):
        yield name, inside(f"{to}/{name.removeprefix(start)}")
