"""A real Git repository with a real remote."""

import json
import os
import shutil
import subprocess
from pathlib import Path

CHARTS = Path(__file__).parents[1] / "charts"
GIT_CONFIG = Path(__file__).with_name("gitconfig")
_IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")


class Repo:
    def __init__(self, folder, *init_flags):
        self.work, self.remote = folder, folder.with_suffix(".git")
        self.url = str(self.remote)
        folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", *init_flags)
        self.git("init", "-q", "-b", "main", "--bare", *init_flags, self.url)

    def git(self, *arguments):
        env = os.environ | {"GIT_CONFIG_SYSTEM": str(GIT_CONFIG)}
        done = subprocess.run(["git", *_IDENTITY, *arguments], cwd=self.work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, path, content):
        """Text and bytes as they are; anything else as JSON, which is YAML too."""
        file = self.work / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def remove(self, path):
        file = self.work / path
        shutil.rmtree(file) if file.is_dir() and not file.is_symlink() else file.unlink()

    def link(self, path, target):
        (self.work / path).parent.mkdir(parents=True, exist_ok=True)
        (self.work / path).symlink_to(target)

    def objects(self, path, *documents):
        self.write(path, "".join(f"---\n{json.dumps(document)}\n" for document in documents))

    def chart(self, path="charts/app", **metadata):
        shutil.copytree(CHARTS / "app", self.work / path, dirs_exist_ok=True)
        self.write(f"{path}/Chart.yaml", {"apiVersion": "v2", "name": "app", "version": "1.0.0"} | metadata)

    def commit(self, subject="change", author="test"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject, f"--author={author} <test@example.com>")
        return self.git("rev-parse", "HEAD")

    def push(self, subject="change", author="test"):
        commit = self.commit(subject, author)
        self.git("push", "-q", "--force", self.url, "HEAD:main")
        return commit

    def go_down(self):
        self.remote.rename(self.remote.with_suffix(".down"))

    def come_back(self):
        self.remote.with_suffix(".down").rename(self.remote)
