"""Where a forge's API is, and what a chat may not act on."""

import pytest

from gitsync.base.errors import GitsyncError
from gitsync.settings import load_settings
from gitsync.status.chats import inert
from gitsync.status.forges import Forge


def project_url(forge, repo, **flags):
    return Forge(load_settings(None, {"forge": forge, "repo": repo, "forge_token_file": "token"} | flags)).project_url


@pytest.mark.parametrize(
    ("forge", "repo", "url"),
    [
        ("github", "git@github.com:acme/fleet.git", "https://api.github.com/repos/acme/fleet"),
        ("github", "https://bot:x@github.com/acme/fleet/", "https://api.github.com/repos/acme/fleet"),
        ("github", "ssh://git@git.example.com:2222/acme/fleet", "https://git.example.com/api/v3/repos/acme/fleet"),
        ("gitlab", "git@gitlab.com:acme/ops/fleet.git", "https://gitlab.com/api/v4/projects/acme%2Fops%2Ffleet"),
        ("gitea", "http://example.com:3000/git/acme/fleet.git", "http://example.com:3000/git/api/v1/repos/acme/fleet"),
    ],
)
def test_forge_and_project_come_from_the_repository(forge, repo, url):
    assert project_url(forge, repo) == url


def test_folder_names_no_forge():
    with pytest.raises(GitsyncError, match="set forgeUrl and forgeProject"):
        project_url("gitea", "/srv/fleet.git")
    given = {"forge_url": "https://example.com/api/v4/", "forge_project": "42"}
    assert project_url("gitlab", "/srv/fleet.git", **given) == "https://example.com/api/v4/projects/42"


@pytest.mark.parametrize(
    "active",
    [
        "<!channel>",
        "<@U123>",
        "<at>",
        "@everyone",
        "https://x",
        "](x)",
        "www.x",
        "evil.com",
        "a.museum/x",
        "&lt;",
        "\n",
    ],
)
def test_text_has_nothing_that_a_chat_acts_on(active):
    assert active not in inert(f"before [see{active if active[0] == ']' else ' ' + active} after")


def test_ordinary_text_stays_as_it_is():
    text = 'profiles/web.yaml:7: spec.replicas of Deployment/web is "1.2.3"'
    assert inert(text) == text
