"""Random slips in the files of a fleet with a tenant: nothing goes that the commit did not plainly remove.

Each file is a list of blocks, and each block says what an edit to it may remove. The oracle knows nothing else.
"""

import random
import re
from dataclasses import dataclass, replace

import pytest

from gitsync.base import yamltext
from gitsync.mirror import Damaged
from gitsync.model.snapshot import Key, SourceState
from tests.pure.object_oracle import holder_of, name_of
from tests.pure.object_parts import going_with, is_protected
from tests.pure.object_world import EACH_PART, ROOT, TEAM, ObjectWorld
from tests.pure.test_object_properties import run_histories
from tests.support.cluster import config_map, deployment, service


@dataclass(frozen=True)
class Block:
    text: str
    removes: str = ""  # a release with all of its objects, or one object
    is_a_value: bool = False  # or a part of a chart: it may not remove the last workload


def documents(*objects):
    return [Block(f"---\n{yamltext.dump(obj)}", f"{obj['kind']}/{obj['metadata']['name']}") for obj in objects]


def chart(release, *objects):
    name = release.partition("/")[2]
    templates = {f"templates/{obj['kind'].lower()}.yaml": yamltext.dump(obj) for obj in objects}
    files = {"Chart.yaml": f"name: {name}\nversion: 1.0.0\n"} | (templates or {"templates/parts.yaml": EACH_PART})
    return {f"charts/{name}/{path}": [Block(text, release, is_a_value=True)] for path, text in files.items()}


def entry(release, *lines):
    namespace, name = release.split("/")
    return Block("".join(f"  {line}\n" for line in (f"- name: {name}", f"  namespace: {namespace}", *lines)), release)


FLEET = f"""\
apiVersion: gitsync.dev/v1
name: us
maxUninstalls: 100
include:
  - git: {TEAM}
    tenant:
      name: shop
      namespaces: [shop]
      serviceAccount: shop/deployer
"""
FILES = {
    ROOT: {
        "fleet.yaml": [Block(FLEET)],
        "clusters/c.yaml": [Block("labels:\n  env: prod\n  region: europe\n  monitoring: 'true'\n  size: large\n")],
        "profiles/apps.yaml": [
            Block("selector: env=prod\nreleases:\n"),
            entry("n/web", "  chart: charts/web"),
            entry("n/data", "  chart: charts/data", "  valuesFiles:", "    - {path: values/data.yaml, optional: true}"),
            entry(
                "n/agent",
                "  chart: charts/agent",
                "  overrides:",
                "    - selector: monitoring=true",
                "      values: {parts: [deployment, map]}",
            ),
        ],
        "profiles/site.yaml": [
            Block("selector:\n  matchLabels:\n    region: europe\nreleases:\n"),
            entry(
                "n/site",
                "  manifests:",
                "    - site/all",
                "    - {path: 'site/${cluster.labels.size}', optional: true}",
            ),
        ],
        "values/data.yaml": [Block("parts:\n- generated password\n- database\n- secret from Git\n", "n/data", True)],
        "site/all/site.yaml": documents(deployment("site"), service("site", "80/TCP"), config_map("site", page="hi")),
        "site/all/cache.yaml": documents(deployment("cache")),
        "site/large/extra.yaml": documents(deployment("extra"), config_map("extra", page="more")),
        **chart("n/web", deployment("web"), service("web", "80/TCP"), config_map("web", page="welcome")),
        **chart("n/data"),
        **chart("n/agent"),
    },
    TEAM: {
        "profiles/shop.yaml": [
            Block("selector: env=prod\nreleases:\n"),
            entry("shop/cart", "  manifests:", "    - deploy"),
            entry("shop/api", "  chart: charts/api"),
        ],
        "deploy/cart.yaml": documents(deployment("cart"), service("cart", "80/TCP")),
        "deploy/prices.yaml": documents(config_map("prices", apples="three", pears="four")),
        **chart("shop/api", deployment("api"), service("api", "80/TCP")),
    },
}
# A file, and the number of a block in it that goes with no approval.
PLAIN_REMOVALS = [
    (ROOT, "profiles/apps.yaml", 1), (ROOT, "profiles/apps.yaml", 3), (ROOT, "site/all/site.yaml", 1),
    (ROOT, "site/all/site.yaml", 2), (TEAM, "profiles/shop.yaml", 2), (TEAM, "deploy/cart.yaml", 0),
]  # fmt: skip


def joined(blocks):
    return "".join(block.text for block in blocks)


class SlipOracle:
    def __init__(self, world):
        self.world = world
        self.edited = []  # the blocks that have been plainly edited or deleted
        self.meant = set()  # the objects that were there before any slip

    def decided(self, step):
        pass

    def check_write(self, *_, **__):
        pass

    def check_deletion(self, step, ref):
        objects, release = self.world.objects, name_of(step.key)
        for lost in (ref, *going_with(ref, objects)):
            assert not is_protected(lost, objects), f"deleted a {lost.kind} without approval"
        edits = [block for block in self.edited if block.removes in (release, str(ref))]
        assert edits or ref not in self.meant, "deleted what no commit has plainly removed"
        if ref in self.meant and ref.kind == "Deployment" and all(block.is_a_value for block in edits):
            others = [obj for other, obj in objects.items() if other.kind == ref.kind and other != ref]
            assert release in map(holder_of, others), "a value or a chart took the last workload"


class History:
    def __init__(self, seed):
        self.world, self.random = ObjectWorld(SlipOracle), random.Random(seed)
        self.oracle, self.one_of = self.world.oracle, self.random.choice
        self.blocks = {repo: {path: list(blocks) for path, blocks in files.items()} for repo, files in FILES.items()}

    def run(self):
        world = self.world
        for repo in (TEAM, ROOT):
            world.push(self.as_meant(repo), repo)
        assert not world.settle() and len(world.keys) == 6
        world.let_the_operators_work()
        self.oracle.meant = set(world.objects)

        repo, path = self.one_of([(repo, path) for repo, files in FILES.items() for path in files])
        removed = self.remove_something_plainly() if self.random.random() < 0.3 else None
        files = self.as_meant(repo)
        self.one_of([self.move, self.rename, self.empty, self.truncate, self.drop_a_line, self.mistype])(
            files, path, self.blocks[repo][path]
        )
        world.log += [f"{name}:\n{text}" for name, text in files.items() if self.as_meant(repo).get(name) != text]
        for unrelated in range(self.one_of([1, 1, 3])):  # so the slip need not be in the newest commit
            world.push(files | {"README": str(unrelated)}, repo)
        if removed and removed != repo:
            world.push(self.as_meant(removed), removed)
        self.wait_it_out()

        world.log.append("the slip is mended")
        world.push(self.as_meant(repo), repo)
        self.check_rest(self.wait_it_out(), removed)

    def wait_it_out(self):
        self.world.settle()
        self.world.now += 4000
        return self.world.settle()

    def check_rest(self, stuck, removed):
        """Only what the slip has made, and Git cannot make again, may be left for a person."""
        assert {step.code for step in stuck} <= {"protected-objects"}, [step.reason for step in stuck]
        if removed:
            gone = self.oracle.edited[0].removes
            assert not any(gone in (str(ref), holder_of(obj)) for ref, obj in self.world.objects.items()), "it nags"

    def as_meant(self, repo):
        return {path: joined(blocks) for path, blocks in self.blocks[repo].items()}

    def remove_something_plainly(self):
        repo, path, number = self.one_of(PLAIN_REMOVALS)
        self.oracle.edited.append(self.blocks[repo][path].pop(number))
        self.world.log.append(f"removed {self.oracle.edited[0].removes}")
        return repo

    def mistyped(self, text):
        """With two letters of one word swapped."""
        places = [found.start() for found in re.finditer(r"([a-z])(?=(?!\1)[a-z])", text)]
        at = self.one_of(places) if places else len(text)
        return text[:at] + text[at : at + 2][::-1] + text[at + 2 :]

    # The slips

    def move(self, files, path, _):
        folder, _, name = path.rpartition("/")
        to = self.one_of(["old", self.mistyped(folder), folder.rpartition("/")[0], f"{folder}/old"])
        files[f"{to}/{name}".lstrip("/")] = files.pop(path)

    def rename(self, files, path, _):
        old = "/".join(path.split("/")[: self.random.randint(1, path.count("/") + 1)])
        folder, slash, name = old.rpartition("/")
        new = folder + slash + self.one_of([self.mistyped(name), f"{name}.bak", f"_{name}", f".{name}"])
        for inside in [other for other in files if f"{other}/".startswith(f"{old}/")]:
            files[new + inside.removeprefix(old)] = files.pop(inside)

    def empty(self, files, path, _):
        files[path] = self.one_of(["", "\n"])

    def truncate(self, files, path, blocks):
        """That is plain if it cannot be told from an edit: whole blocks have gone, or a part of the last one alone."""
        text = files[path]
        line_ends = [found.end() for found in re.finditer("\n", text)]
        files[path] = kept = text[: self.one_of(self.one_of([range(len(text)), line_ends or [0]]))]
        whole = max(n for n in range(len(blocks) + 1) if f"{kept}\n".startswith(joined(blocks[:n])))
        is_between_blocks = not kept[len(joined(blocks[:whole])) :].strip("- \n")
        if kept.strip("-\n") and (is_between_blocks or whole == len(blocks) - 1):
            self.oracle.edited += blocks[whole:]

    def drop_a_line(self, files, path, blocks):
        self.edit_a_line(files, path, blocks, lambda _: "", never_plain=r"selector")

    def mistype(self, files, path, blocks):
        self.edit_a_line(files, path, blocks, self.mistyped, never_plain=r"selector|optional")

    def edit_a_line(self, files, path, blocks, edit, never_plain):
        lines = [(block, line) for block in blocks for line in block.text.splitlines(keepends=True)]
        chosen = self.random.randrange(len(lines))
        files[path] = "".join(edit(line) if n == chosen else line for n, (_, line) in enumerate(lines))
        if not re.search(never_plain, lines[chosen][1]):
            self.oracle.edited.append(lines[chosen][0])


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 1500), marks=pytest.mark.extended)], ids=str)
def test_no_slip_deletes_anything(seeds):
    run_histories(seeds, History)


@pytest.mark.parametrize("failing", ["commit", "read"])
def test_hold_for_a_damaged_copy_of_the_repository_ends_with_the_next_fetch(monkeypatch, failing):
    def fetch(time):
        world.snapshot = replace(world.snapshot, sources=dict.fromkeys((ROOT, TEAM), SourceState(time)))

    def damaged(*_):
        raise Damaged("it is gone")

    history = History(0)
    world, key = history.world, Key("c", "n", "site")
    for repo in (TEAM, ROOT):
        world.push(history.as_meant(repo), repo)
    world.settle()
    history.oracle.edited.append(history.blocks[ROOT]["site/all/site.yaml"].pop())
    world.push(history.as_meant(ROOT))
    fetch(world.now)
    with monkeypatch.context() as patch:
        patch.setattr(world.repos[ROOT], failing, damaged if failing == "read" else lambda _: None)
        step = world.work(key)
    assert step.action == "hold" and ROOT in step.wake.sources
    fetch(world.now)
    assert world.work(key).action == "upgrade"
