"""A Git repository in memory, for the real `Tree` and the real readers of its history."""

import hashlib
import json

from gitsync.mirror import FOLDER, Entry, ObjectStore

_OBJECTS = {}  # blobs and folders by their id, which all repositories can share


def _stored(content):
    _OBJECTS[name := hashlib.sha1(repr(content).encode()).hexdigest()] = content
    return name


def _folder(files):
    entries, below = {}, {}
    for path, content in files.items():
        name, _, rest = path.partition("/")
        if rest:
            below.setdefault(name, {})[rest] = content
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            entries[name] = Entry("100644", _stored(text.encode()))
    entries |= {name: Entry(FOLDER, _folder(inside)) for name, inside in below.items()}
    return _stored(dict(sorted(entries.items())))


def text_of(blob):
    return _OBJECTS[blob].decode()


class MemoryRepo(ObjectStore):
    """Files are given by path: text as it is, and anything else as JSON."""

    def __init__(self):
        self._commits = {}  # each one's folder, parent and time

    def without_history(self, files):
        return self.tree(_folder(files), commit="commit")

    def add_commit(self, files, parent, time):
        commit = _folder(files), parent, time
        self._commits[name := _stored(commit)] = commit
        return name

    def ancestors(self, commit):
        while commit := self._commits[commit][1]:
            yield commit

    def commit(self, revision):
        return revision if revision in self._commits else None

    def contains(self, commit, ancestor):
        return ancestor in (commit, *self.ancestors(commit))

    def touched(self, path, since, until):
        later = {until, *self.ancestors(until)} - set(self.ancestors(since))
        return len({self.tree(commit).blob(path) for commit in later}) > 1

    def first_parents(self, head, until, most):
        earlier = {until, *self.ancestors(until)} if until else set()
        commits = (self._commits[one] for one in (head, *self.ancestors(head)) if one not in earlier)
        return [(time, parent) for _, parent, time in commits if parent][:most]

    def listing(self, tree):
        return _OBJECTS[self._commits[tree][0] if tree in self._commits else tree]

    def read(self, blob, name, most=None):
        return _OBJECTS[blob]
