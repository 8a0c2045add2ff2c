"""The API client's rules that need no server. The right answers are Go's."""

import pytest

from gitsync.kube.credentials import renewal_time
from gitsync.kube.transport import proxy_from_environment


@pytest.mark.parametrize(
    ("no_proxy", "server", "direct"),
    [
        ("*.example.com", "api.example.com:6443", True),
        ("*.example.com", "example.com", False),
        (".example.com", "a.b.example.com", True),
        ("example.com", "example.com", True),
        ("example.com", "api.example.com", True),
        ("example.com", "notexample.com", False),
        ("other, API.example.com:6443", "api.example.com:6443", True),
        ("api.example.com:6443", "api.example.com", False),
        ("api.example.com:443", "api.example.com", True),
        ("192.0.2.0/24", "192.0.2.7:6443", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        ("2001:db8::/32", "[2001:db8::1]:6443", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("*", "anything", True),
        ("", "localhost:6443", True),
        ("", "127.0.0.2", True),
        ("", "[::1]", True),
        (",", "api.example.com", False),
    ],
)
def test_no_proxy(no_proxy, server, direct):
    found = proxy_from_environment(f"https://{server}", {"HTTPS_PROXY": "proxy.example.com:3128", "no_proxy": no_proxy})
    assert found == (None if direct else "http://proxy.example.com:3128")


@pytest.mark.parametrize(
    ("took", "lasts", "renewed_after"),
    [(0, 3600, 3300), (0, 60, 30), (11, 40, 13), (11, 20, 1), (0, None, 60), (0, float("inf"), float("inf"))],
)
def test_credential_is_renewed_early_enough_for_a_slow_plugin(took, lasts, renewed_after):
    assert renewal_time(-took, 0, lasts) == renewed_after
