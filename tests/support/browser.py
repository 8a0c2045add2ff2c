"""A real Firefox, headless."""

import contextlib
import os
import shlex

from selenium import webdriver

from gitsync.sandbox.controlplane import free_port
from tests.support.tools import program

PHONE = 450, 800  # Firefox makes no narrower window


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


class Page:
    """The fleet page of one daemon, in a browser."""

    def __init__(self, browser, daemon, fragment="", login=""):
        self.browser, self.until = browser, daemon.until
        browser.get("about:blank")
        browser.get(daemon.url.replace("//", f"//{login}") + f"/{fragment}")
        self.until(lambda: self.text("#commit"))

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def each(self, selector, attribute="textContent"):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element[arguments[1]])"
        return self.run(script, selector, attribute)

    def text(self, selector):
        return "\n".join(self.each(selector))

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def is_on_screen(self, selector):
        box = self.run("return arguments[0].getBoundingClientRect().toJSON()", self.find(selector))
        return 0 <= box["top"] < box["bottom"] <= self.run("return innerHeight")

    def is_uncovered(self, element):
        script = """const box = arguments[0].getBoundingClientRect();
            const corners = [[box.left + 3, box.top + 3], [box.right - 3, box.bottom - 3]];
            return corners.every((corner) => document.elementFromPoint(...corner) === arguments[0])"""
        return self.run(script, element)

    def fits_its_window(self):
        return self.run("return document.documentElement.scrollWidth <= innerWidth")

    def commands(self, part):
        """The arguments of each command that there is to copy, by what the page says that it does."""
        pairs = zip(self.each(f"{part} .does"), self.each(f"{part} .copyable pre"), strict=True)
        return {does: shlex.split(command)[1:] for does, command in pairs}

    @property
    def focus(self):
        return self.run("return document.activeElement.dataset.key")
