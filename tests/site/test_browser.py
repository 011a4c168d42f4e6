"""The built site, as a reader meets it. Loading a page is the dear part, so each test asks several things of one."""

import io
import re
import tarfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from sphinx_external_toc.parsing import parse_toc_yaml

pytestmark = pytest.mark.browser

ROOT = Path(__file__).resolve().parents[2]
PAGES = list(parse_toc_yaml(ROOT / "_toc.yml"))
CHAPTERS = sorted(each for each in PAGES if each.startswith("notebooks/"))
THREATS = "notebooks/07_three_threat_models.html"
PHONE, SMALL_PHONE = {"width": 390, "height": 844}, {"width": 360, "height": 740}
DESK = {"width": 1280, "height": 800}

# A wide table or listing may scroll in its own box, but neither the article nor the page may.
OVERFLOWING = """() => [document.documentElement, document.querySelector("article.bd-article")]
    .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => `${box.tagName}: ${box.scrollWidth}px`)"""
# Each figure's smallest text, in pixels. Matplotlib draws 100-point letters and scales them. A bitmap counts as 0.
SMALLEST_TEXTS = r"""() => [...document.querySelectorAll("article :is(img, svg:has(text))")]
    .filter((figure) => !figure.closest("mjx-container, button"))
    .map((figure) => {
        if (figure.matches("svg")) {
            const size = (text) => parseFloat(getComputedStyle(text).fontSize) * figure.getScreenCTM().a;
            return [figure.ariaLabel, Math.min(...[...figure.querySelectorAll("text")].map(size))];
        }
        const [kind, content] = figure.src.split(",");
        const svg = kind.includes("svg") ? atob(content) : "";
        const scales = [...svg.matchAll(/<g [^>]*scale\(([\d.]+) -/g)].map((found) => +found[1]);
        if (!scales.length) return [figure.alt, 0];
        return [figure.alt, (100 * Math.min(...scales) * figure.width) / svg.match(/viewBox="0 0 ([\d.]+)/)[1]];
    })"""
TABLE_FAULTS = """async () => {
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    return [...document.querySelectorAll("article table")].flatMap((table) => {
        const box = table.closest(".scrolls"), first = table.querySelector("tbody tr > :first-child:not([colspan])");
        box.scrollLeft = box.scrollWidth;
        const scrolls = box.scrollLeft > 1, cue = box.previousElementSibling, place = first?.getBoundingClientRect();
        return Object.entries({
            "a wrong cue": (cue.matches(".scroll-cue") && cue.checkVisibility()) !== scrolls,
            "loses its first column": scrolls && place?.left < box.getBoundingClientRect().left - 1,
            "shows little but its first column": scrolls && place?.width > 0.7 * box.clientWidth,
        }).filter(([, found]) => found).map(([fault]) => `${fault}: ${table.textContent.slice(0, 80)}`);
    });
}"""
# How light the text and the nearest opaque background are, from 0 to 255.
SHADES = r"""(node) => {
    const parts = (colour) => colour.match(/[\d.]+/g).map(Number), mean = ([r, g, b]) => (r + g + b) / 3;
    const text = parts(getComputedStyle(node).color);
    while (parts(getComputedStyle(node).backgroundColor).length > 3) node = node.parentElement;
    return [mean(text), mean(parts(getComputedStyle(node).backgroundColor))];
}"""


@cache
def anchors(file):
    return {tag["id"] for tag in BeautifulSoup(file.read_bytes(), "html.parser").select("[id]")}


def leads_somewhere(site, url):
    parts = urlsplit(url)
    file = site / unquote(parts.path).lstrip("/")
    return file.is_file() and (not parts.fragment or unquote(parts.fragment) in anchors(file))


def in_short(page):
    return page.locator("article p").filter(has_text=re.compile(r"^In short\."))


def check_first_screen(page, name):
    number = int(Path(name).name[:2])
    for title in ("article h1", ".bd-sidebar-primary a.current"):
        expect(page.locator(title)).to_have_text(re.compile(rf"^\s*{number}\. "))
    expect(in_short(page)).to_be_in_viewport(ratio=0.99)
    expect(in_short(page)).to_have_css("border-left-width", "4px")
    end = page.locator("#answer").evaluate("(answer) => answer.getBoundingClientRect().bottom")
    code = page.locator("article div.cell > :is(.cell_input, details.hide)").first
    assert code.bounding_box()["y"] >= end


def check_download(page):
    """It keeps a reader's values, and holds no path of this machine and no link to a file beside it."""
    link = page.locator("a.btn-download-source-button[href$='.ipynb']").first.evaluate("(link) => link.href")
    downloaded = page.request.get(link).text()
    assert str(ROOT) not in downloaded
    assert not re.findall(r"\]\([\w./-]+\.(?:md|ipynb)\b", downloaded)
    code = [cell for cell in nbformat.reads(downloaded, 4).cells if cell.cell_type == "code"]
    (parameters,) = (cell for cell in code if "parameters" in cell.metadata.get("tags", ()))
    variables = {}
    exec(parameters.source, variables)
    assert variables.get("out", "") == ""
    # A cell that papermill added would override whatever a reader sets.
    assert not [cell for cell in code if "injected-parameters" in cell.metadata.get("tags", ())]


@pytest.mark.parametrize("name", PAGES)
def test_page(page, site, address, name):
    page.set_viewport_size(PHONE)
    page.goto(f"{name}.html")
    expect(page.locator("article h1")).to_have_count(1)
    if name in CHAPTERS:
        check_first_screen(page, name)
        check_download(page)
    page.evaluate("document.querySelectorAll('article details').forEach((each) => (each.open = true))")

    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0, timeout=30_000)
    expect(page.locator("mjx-merror, mjx-mtext[style*='color: red']")).to_have_count(0)
    assert not page.evaluate("[...document.images].filter((each) => !each.naturalWidth).map((each) => each.src)")
    links = page.evaluate("[...document.links].map((each) => each.href)")
    assert not [url for url in links if url.startswith(address) and not leads_somewhere(site, url)]
    assert not [(figure, pixels) for figure, pixels in page.evaluate(SMALLEST_TEXTS) if pixels < 9]

    page.set_viewport_size(SMALL_PHONE)
    assert not page.evaluate(TABLE_FAULTS)
    assert not page.evaluate(OVERFLOWING)


def test_the_root_leads_to_the_front_page_and_the_site_holds_its_sources(page):
    page.goto("")
    page.wait_for_url("**/book/index.html")
    with tarfile.open(fileobj=io.BytesIO(page.request.get("dynattn-lite.tar.gz").body())) as archive:
        assert {"dynattn-lite/pyproject.toml", "dynattn-lite/dynattn_lite/lab/colab.py"} <= set(archive.getnames())


def test_the_front_page_links_to_the_playground_on_its_first_screen(page):
    page.set_viewport_size(SMALL_PHONE)
    page.goto("book/index.html")
    expect(page.locator("article a[href='playground.html']")).to_be_in_viewport()


def test_a_figure_enlarges_by_click_keyboard_and_tap(page):
    page.goto(THREATS)
    figure, button, enlarged = (
        page.locator("#answer img"),
        page.locator("#answer button"),
        page.locator(".enlarged img"),
    )

    def check_and_close(close):
        expect(enlarged).to_be_visible()
        assert enlarged.bounding_box()["width"] > 1.5 * figure.bounding_box()["width"]
        close()
        expect(enlarged).to_be_hidden()

    figure.click()
    check_and_close(page.locator(".enlarged").get_by_role("button", name="Close").click)
    button.press("Enter")
    check_and_close(lambda: page.keyboard.press("Escape"))
    expect(button).to_be_focused()
    page.set_viewport_size(PHONE)
    figure.tap()
    check_and_close(enlarged.tap)


def test_a_link_opens_its_fold_on_a_table_that_scrolls_only_where_it_must(page):
    page.set_viewport_size(SMALL_PHONE)
    page.goto(f"{THREATS}#table-iv")
    expect(page.locator("figure:has(#table-iv) thead")).to_be_in_viewport()
    page.evaluate("location.hash = 'claims'")
    expect(page.locator("figure:has(#claims) thead")).to_be_in_viewport()

    cue = page.locator("figure:has(#claims) .scroll-cue")
    page.set_viewport_size({"width": 280, "height": 740})
    expect(cue).to_be_visible()
    page.set_viewport_size(DESK)
    expect(cue).to_be_hidden()


@pytest.mark.parametrize("screen", [DESK, SMALL_PHONE])
def test_a_claim_leads_to_its_own_row_under_a_header_that_stays_in_view(page, screen):
    page.set_viewport_size(screen)
    page.goto("book/scorecard.html#claims-table-iv")
    link = page.locator(f"#claims-table-iv a[href*='{THREATS}']").last
    claim = link.text_content()
    link.click()
    page.wait_for_url(f"**/{THREATS}#claim-*")
    expect(page.locator("tr:target th")).to_have_text(claim)
    expect(page.locator("tr:target th")).to_be_in_viewport()
    header = page.locator("figure:has(#claims) thead")
    expect(header).to_be_in_viewport()
    place = header.bounding_box()
    assert place["y"] + place["height"] <= page.locator("tr:target").bounding_box()["y"]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (THREATS, ["#answer figcaption", "figure:has(#table-iv) th[scope=row]", "details.hide .collapsed"]),
        (f"{CHAPTERS[17]}.html", [".output.stream pre", "table.dataframe thead th", "table.dataframe td"]),
    ],
)
def test_both_themes(page, name, parts):
    page.goto(name)
    for theme, sign in (("light", -1), ("dark", 1)):
        page.evaluate("(theme) => (document.documentElement.dataset.theme = theme)", theme)
        for part in (in_short(page), *map(page.locator, parts)):
            text, background = part.first.evaluate(SHADES)
            assert sign * (text - background) > 120, (theme, part)
        expect(page.locator("#answer img")).to_have_css("filter", "none")


def test_search(page, site):
    def found(query):
        """The pages that Sphinx would list, best first. Listing them would fetch each one."""
        ask = "(query) => Search._performSearch(...Search._parseQuery(query)).map(([name]) => name).reverse()"
        return page.evaluate(ask, query)

    page.goto("search.html?q=cuda")
    expect(page.locator("#search-results li a").first).to_have_attribute("href", "book/running.html", timeout=30_000)
    assert [found(query)[0] for query in ("beta", "defense", "rerun")] == [CHAPTERS[12], "book/defence", "book/running"]
    for query in ("transfer attack", "ASR_S", "Table IV"):
        assert found(query)[0] == CHAPTERS[6], query
    assert CHAPTERS[6] in found("dropout defense")

    chapter = BeautifulSoup((site / THREATS).read_bytes(), "html.parser")
    folded = " ".join(fold.extract().get_text() for fold in chapter.select("details.hide"))
    shown = chapter.get_text().lower()
    name = max((each for each in re.findall(r"[a-z]+_\w+", folded) if each not in shown), key=len)
    assert CHAPTERS[6] not in found(name)
    page.wait_for_load_state("networkidle")
