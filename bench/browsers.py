"""Headless browsers, and a server for their pages. They need chromedriver and geckodriver on the path."""

import json
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.remote.webdriver import WebDriver

SITE = Path(__file__).parents[1] / "build/demo"  # What `make site` builds.
BROWSERS = ("chromium", "firefox")


def program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise FileNotFoundError(f"{name} is not on the path")
    return path


def open_browser(name: str, *arguments: str) -> WebDriver:
    """Its microphone is a fake that beeps, and needs no permission."""
    if name == "chromium":
        chromium = webdriver.ChromeOptions()
        fakes = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        for argument in ["--headless", "--no-sandbox", "--disable-dev-shm-usage", *fakes, *arguments]:
            chromium.add_argument(argument)
        browser: WebDriver = webdriver.Chrome(chromium, webdriver.ChromeService(program("chromedriver")))
    else:
        firefox = webdriver.FirefoxOptions()
        firefox.binary_location = program("firefox-esr")
        firefox.add_argument("--headless")
        firefox.set_preference("media.navigator.streams.fake", True)
        firefox.set_preference("media.navigator.permission.disabled", True)
        browser = webdriver.Firefox(firefox, webdriver.FirefoxService(program("geckodriver")))
    browser.set_script_timeout(120)
    return browser


@contextmanager
def serve(mounts: Mapping[str, Path]) -> Iterator[str]:
    """Serves the site, and each mount's folder or file under its name. Gives the address."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            first, _, rest = path[1:].partition("/")
            self.directory = str(mounts.get(first, SITE))
            return super().translate_path(rest if first in mounts else path)

        def log_message(self, format: str, *values: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def call(browser: WebDriver, module: str, function: str, *values: object) -> Any:
    """Calls what a JavaScript module exports, with values that JSON can hold."""
    # Firefox would otherwise import it anew, into a sandbox.
    script = """const [module, name, values] = arguments;
                return window.eval("(url) => import(url)")(module).then((all) => all[name](...JSON.parse(values)));"""
    return browser.execute_script(script, module, function, json.dumps(values))
