"""The programs that the tests need. Run as a module, it fetches them all."""

from gitsync.sandbox.tools import BUNDLES, bundle

_SERVERS = ("go-sops", "age", "crane", "openssh")
_BROWSER = ("firefox", "geckodriver", "gtk3", "alsa-lib")


def program(name):
    if name in ("helm3", "helm4"):
        return bundle(name) / "helm"
    if name == "kubectl":
        return bundle("control-plane") / name
    if name in ("geckodriver", "FirefoxApp/firefox"):
        return bundle("browser", _BROWSER) / name
    return bundle("test-servers", _SERVERS) / name


if __name__ == "__main__":
    for each in BUNDLES:
        bundle(each)
    program("sops")
    program("geckodriver")
