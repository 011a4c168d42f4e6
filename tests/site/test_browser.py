"""The built site in DYNATTN_SITE, as headless Chromium shows it. Nothing but loopback is reached."""

import os
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright
from sitetools import claims
from sphinx_external_toc.parsing import parse_toc_yaml

pytestmark = pytest.mark.browser

ROOT = Path(__file__).resolve().parents[2]
SITE = Path(os.environ.get("DYNATTN_SITE", ROOT / "_build" / "html")).resolve()
PAGES = list(parse_toc_yaml(ROOT / "_toc.yml"))
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 360, "height": 740}

# A wide table or listing may scroll in its own box, but neither the article nor the page may.
OVERFLOWING = """() => [document.documentElement, document.querySelector("article.bd-article")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => `${box.tagName}: ${box.scrollWidth}px`)"""


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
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

    with browser.new_context(base_url=address, viewport={"width": 1280, "height": 800}) as context:
        context.route(lambda url: not url.startswith(address), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(f"script error: {error.message}"))
        page.on("response", lambda response: response.status >= 400 and faults.append(f"missing: {response.url}"))
        yield page
    assert not faults


@cache
def anchors(file):
    return {tag["id"] for tag in BeautifulSoup(file.read_bytes(), "html.parser").select("[id]")}


def leads_somewhere(url):
    parts = urlsplit(url)
    file = SITE / unquote(parts.path).lstrip("/")
    return file.is_file() and (not parts.fragment or unquote(parts.fragment) in anchors(file))


@pytest.mark.parametrize("name", PAGES)
def test_page(page, address, name):
    page.goto(f"{name}.html")
    expect(page.locator("article h1")).to_have_count(1)
    page.evaluate("document.querySelectorAll('article details').forEach((each) => (each.open = true))")

    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0, timeout=30_000)
    expect(page.locator("mjx-merror, mjx-mtext[style*='color: red']")).to_have_count(0)
    assert not page.evaluate("[...document.images].filter((each) => !each.naturalWidth).map((each) => each.src)")
    links = page.evaluate("[...document.links].map((each) => each.href)")
    assert not [url for url in links if url.startswith(address) and not leads_somewhere(url)]

    page.set_viewport_size(PHONE)
    assert not page.evaluate(OVERFLOWING)


def test_the_root_leads_to_the_front_page(page):
    page.goto("")
    expect(page.locator("table.findings")).to_contain_text("clean accuracy")
    page.wait_for_load_state()


def test_search(page):
    page.goto("search.html?q=backdoor")
    expect(page.locator("#search-results li a").first).to_be_visible(timeout=30_000)
    page.wait_for_load_state("networkidle")


def test_the_scorecard_links_every_claim_to_its_chapter(page):
    source = SITE / "_sources" / "notebooks"
    page.goto("book/scorecard.html")
    rows = page.locator("table.claims tbody tr")
    assert rows.count()
    links = rows.evaluate_all("(rows) => rows.map((row) => row.querySelector('a')?.pathname ?? row.innerText)")
    assert set(links) <= {"/book/speed.html", *(f"/notebooks/{name}.html" for name in claims.notebooks(source))}


@pytest.mark.parametrize("name", [each for each in PAGES if each.startswith("notebooks/")])
def test_a_downloaded_chapter_keeps_the_readers_values(page, name):
    page.goto(f"{name}.html")
    link = page.locator("a.btn-download-source-button[href$='.ipynb']").first.evaluate("(link) => link.href")
    downloaded = page.request.get(link).text()
    assert str(ROOT) not in downloaded
    code = [cell for cell in nbformat.reads(downloaded, 4).cells if cell.cell_type == "code"]
    (parameters,) = (cell for cell in code if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += "\nfresh = True"
    variables = {}
    for cell in takewhile(lambda cell: "Chapter.start(" not in cell.source, code):
        exec(cell.source, variables)
    assert (variables["fresh"], variables.get("out", "")) == (True, "")


def test_stepping_through_layers_and_draws(page):
    page.goto("notebooks/06_the_method.html")
    view = page.locator(".explorer")
    layer, draw, reading = view.get_by_label("Layer", exact=True), view.get_by_label("Draw", exact=True), ".reading"

    layer.press("Home")
    expect(view.locator(reading)).to_contain_text("no layer defended")
    expect(view.locator("mark")).to_have_count(0)

    layer.press("End")
    heights = set()
    for number in range(1, 6):
        expect(view.locator(reading)).to_contain_text(f"Draw {number}, layer 6: m = {view.locator('mark').count()}.")
        heights.add(view.locator("circle").get_attribute("cy"))
        draw.press("ArrowRight")
    assert len(heights) > 1

    view.get_by_role("combobox").select_option("the paper's review, attacked")
    expect(view.locator(".pieces")).to_contain_text("grande")
