"""docs/tutorial.md, run as it is written."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
_NEXT = "-- next block --"


def test_each_block_prints_what_the_tutorial_shows(fleet):
    blocks = re.findall(r"(?s)```sh\n(.*?)```(?:\n```text\n(.*?)```)?", TUTORIAL.read_text())
    (first, _), *rest = blocks
    fleet.write("../.gitconfig", "[user]\nname = reader\nemail = reader@example.com\n")
    (folder := fleet.folder / "empty").mkdir()
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env = {name: value for name, value in fleet.env.items() if name != "GITSYNC_HELM"} | path
    with subprocess.Popen(shlex.split(first), env=os.environ | path, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            exports = (line for line in sandbox.stdout if line.strip().startswith("export "))
            script = next(exports) + next(exports) + f"echo '{_NEXT}'\n".join(commands for commands, _ in rest)
            shell = ["timeout", "240", "bash", "-c", f"exec 2>&1\n{script}"]
            printed = subprocess.run(shell, cwd=folder, env=env, stdout=subprocess.PIPE, text=True).stdout
        finally:
            sandbox.send_signal(signal.SIGTERM)
    assert printed.count(_NEXT) == len(rest) - 1, printed
    for (commands, shown), output in zip(rest, printed.split(_NEXT), strict=True):
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
            assert re.search(pattern, " ".join(output.split())), f"{commands}\n{printed}"
