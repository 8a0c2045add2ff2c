"""A real Firefox, headless."""

import contextlib
import os

from selenium import webdriver

from gitsync.sandbox.controlplane import free_port
from tests.support.tools import program


@contextlib.contextmanager
def firefox(*, dark=False, size=(1500, 1000)):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = str(program("FirefoxApp/firefox"))
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
    # All but loopback goes to a proxy that is not there, so neither the page nor Firefox can reach out.
    options.set_preference("network.proxy.type", 1)
    for scheme in ("http", "ssl"):
        options.set_preference(f"network.proxy.{scheme}", "127.0.0.1")
        options.set_preference(f"network.proxy.{scheme}_port", free_port())
    env = os.environ | {"LD_LIBRARY_PATH": str(program("geckodriver").parents[1] / "lib")}
    with webdriver.Firefox(options, webdriver.FirefoxService(str(program("geckodriver")), env=env)) as browser:
        browser.set_window_size(*size)
        yield browser
