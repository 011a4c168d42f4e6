"""The built site in DYNATTN_SITE, served to headless Chromium. Nothing but loopback is reached."""

import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site(pytestconfig):
    return Path(os.environ.get("DYNATTN_SITE", pytestconfig.rootpath / "_build" / "html")).resolve()


@pytest.fixture(scope="session")
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        pytest.fail("install chromium, or name a browser of its family in CHROMIUM")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@pytest.fixture
def page(browser, address):
    """A tab that fails its test on a script error, a missing file or an attempt to reach another host."""
    faults = []

    def refuse(route):
        faults.append(f"asked another host for {route.request.url}")
        route.abort()

    with browser.new_context(base_url=address, viewport={"width": 1280, "height": 800}, has_touch=True) as context:
        context.route(re.compile(f"^(?!{re.escape(address)})"), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(f"script error: {error.message}"))
        page.on("response", lambda response: response.status >= 400 and faults.append(f"missing: {response.url}"))
        yield page
    assert not faults
