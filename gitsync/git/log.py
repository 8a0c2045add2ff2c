"""A branch's commits, newest first, with the files that each has changed."""

from collections.abc import Iterator
from dataclasses import dataclass

from gitsync.base.text import printable, shortened, without_credentials
from gitsync.git.tree import ObjectStore

_MOST_TEXT = 200


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    parent: str | None  # the first
    time: float  # when it was committed
    author: str
    subject: str


def read_log(store: ObjectStore, head: str, most: int) -> Iterator[tuple[Commit, list[str]]]:
    """Follows first parents, so a merge stands for all that it has brought."""
    flags = ("--first-parent", "--diff-merges=first-parent", "--raw", "--no-renames", "--no-show-signature", "-z")
    form = "--format=%H%x00%P%x00%ct%x00%an%x00%s"
    fields = store.git("log", *flags, "--encoding=UTF-8", f"--max-count={most}", form, head, "--").split("\0")[::-1]
    while len(fields) >= 5:
        name, parents, time, author, subject = (fields.pop() for _ in range(5))
        paths = []
        while fields and fields[-1].lstrip().startswith(":"):  # the modes and ids of a file, and then its path
            fields.pop()
            paths.append(fields.pop())
        parent = parents.partition(" ")[0] or None
        yield Commit(name.strip(), parent, float(time), _shown(author), _shown(subject)), paths


def _shown(text: str) -> str:
    return shortened(printable(without_credentials(text)), _MOST_TEXT)
