"""A chart's .helmignore, by Helm's rules. They are not Git's: `!x` ignores all that is *not* x."""

import posixpath
from fnmatch import fnmatchcase


class Helmignore:
    def __init__(self, content: bytes) -> None:
        lines = (line.strip() for line in content.decode("utf-8-sig", errors="replace").split("\n"))
        self._rules = [line for line in lines if line and not line.startswith("#")] + ["templates/.?*"]

    def __call__(self, path: str, is_folder: bool) -> bool:
        return any(_matches(rule.removeprefix("!"), path, is_folder) != rule.startswith("!") for rule in self._rules)


def _matches(rule: str, path: str, is_folder: bool) -> bool:
    if rule.endswith("/") and not is_folder:
        return False
    rule = rule.removesuffix("/").replace("[^", "[!")
    if "/" not in rule:
        return fnmatchcase(posixpath.basename(path), rule)
    patterns, parts = rule.removeprefix("/").split("/"), path.split("/")
    return len(patterns) == len(parts) and all(map(fnmatchcase, parts, patterns))
