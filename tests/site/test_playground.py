"""The playground in a browser, served under a sub-path as on GitHub Pages. Loading the model is the dear part."""

import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
import pytest
import torch
from playwright.sync_api import expect
from sitetools import playground
from sitetools.playground.files import MODEL
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from dynattn_lite import DynamicAttention, defend
from dynattn_lite.lab.attacks.candidates import OBSCENITIES

pytestmark = pytest.mark.browser

PAGE, FILES = "book/playground.html", "_static/playground"
PATIENCE = 180_000  # milliseconds, for a loaded machine
MARKUP = 'A lovely <img src=x onerror="window.ran = true"> film, <b>really</b> & $x$'
TEXTS = [
    "A warm and clever comedy.",
    "Amélie is a naïve, CRÈME brûlée of a film; Ångström's cafe\u0301 isn't.",
    "Loved it 😍🎬👩‍👩‍👧 10/10!!! ❤️",
    "映画は good,\tbut\u00a0so\u200b long…\n“really” [SEP] " + "z" * 120,
    MARKUP,
    "The plot is thin, and the actors look tired of it. " * 20,
]
OVERFLOWS = "document.documentElement.scrollWidth > document.documentElement.clientWidth + 1"


class Handler(SimpleHTTPRequestHandler):
    """Serves the site under /project/. It notes each request, and gives `server.replaced` in place of some files."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.path = self.path.removeprefix("/project")
        content = self.server.replaced.get(self.path.split("?")[0].rsplit("/")[-1])
        if content is None:
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(site):
    assert (site / FILES / "model").is_dir(), "this site has no model: run `make playground`, and build it again"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        server.requests, server.replaced = [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def address(server):
    return f"http://127.0.0.1:{server.server_port}/project/"


@pytest.fixture(autouse=True)
def patient(page):
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    yield
    expect.set_options(timeout=None)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.press("Enter")


def says(page, step, pattern):
    line = page.locator(f"#pg-line-{step}" if step else "#pg-source-line")
    expect(line).to_contain_text(re.compile(pattern))
    return line.text_content()


def ask(page, text):
    page.get_by_label("Your sentence").fill(text)
    page.get_by_label("Your sentence").press("Enter")


def run(page, **request):
    return page.evaluate("(request) => source.run(request)", request)


def model_requests(server):
    return [path.rsplit("/")[-1] for path in server.requests if "/model/" in path]


def test_every_step_of_every_stored_example_by_keyboard_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(PAGE)
    says(page, 0, "stored examples")
    expect(page.locator("#pg-download")).to_have_text(re.compile(r"Download the model \(\d\d MB\)"))
    page.evaluate("StoredModel.SWAP_TIME = 0")

    for example in page.locator("#pg-examples button").all():
        example.press("Enter")
        says(page, 1, "^Stored The model reads")
        page.locator("#pg-attack").press("Enter")
        says(page, 2, "^Stored The attack (worked|failed)")
        for preset in page.locator(".pg-preset").all():
            preset.press("Enter")
            counts = re.findall(r"\d+", says(page, 3, "^Stored In this draw"))
            assert [str(row.locator("mark").count()) for row in page.locator(".pg-layer").all()] == counts
            page.locator("#pg-resend").press("Enter")
            says(page, 4, "^Stored")
            expect(page.locator("#pg-view-4 .pg-mark")).to_have_count(60)
            page.locator("#pg-once").press("Enter")
            says(page, 5, "^Stored .*Now let the attacker repeat")
            page.locator("#pg-repeating").press("Enter")
            says(page, 5, "^Stored .*and the adaptive attacker's")
        assert not page.evaluate(OVERFLOWS)

    page.locator("#pg-beta").press("ArrowRight")
    says(page, 3, "needs the model")
    expect(page.locator(".pg-layer")).to_have_count(0)
    for text, message in (" \n ", "empty"), ("long " * 2000, "too long"), ("My own words", "needs the model"):
        ask(page, text)
        says(page, 1, message)
    press(page, "Attack")
    says(page, 2, "First ask the model")
    assert not model_requests(server)


def test_where_the_model_cannot_run_the_page_says_why_and_still_works(page, server, site, tmp_path, pytestconfig):
    def check(reason):
        says(page, 0, reason)
        expect(page.locator("#pg-download")).to_be_hidden()
        says(page, 1, "^Stored The model reads")
        ask(page, "My own words")
        says(page, 1, reason)

    playground.install(pytestconfig.rootpath, built=tmp_path / "never built", target=tmp_path)
    server.replaced["data.js"] = (tmp_path / "data.js").read_bytes()
    page.goto(PAGE)
    check("built without the model")

    server.replaced.clear()
    page.add_init_script("delete window.WebAssembly")
    page.goto(PAGE)
    check("browser is too old")

    page.context.unroute_all()  # a file has no host
    page.goto((site / PAGE).as_uri())
    check("opened as a file")


def check_against_python(page, folder):
    """Two runtimes round some int8 activations differently, which has moved a logit by up to 0.2."""
    pytorch_errors = []
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL)
    graph = onnxruntime.InferenceSession(folder / "model.onnx")
    for text in TEXTS:
        batch = tokenizer(text, truncation=True, max_length=128, return_tensors="pt")
        for beta in (1, 0.3):
            answer = run(page, job="classify", text=text, defence={"beta": beta, "m": [25, 25]})
            assert answer["tokens"] == batch.tokens()
            assert answer["isCut"] == (len(tokenizer(text).input_ids) > 128)

            inputs = {name: value.numpy() for name, value in batch.items()}
            settings = {"beta": np.array(beta, np.float32), "m": np.array([[1, 4], [1, 4]])}
            logits, _, chosen = graph.run(None, inputs | settings)
            with torch.no_grad(), defend(model, DynamicAttention(beta, (0.25, 0.25)), tokenizer=tokenizer):
                unrounded = model(**batch).logits
            assert answer["logits"] == pytest.approx(logits[0], abs=0.4)
            assert [sum(layer["chosen"]) for layer in answer["layers"]] == chosen.sum((1, 2)).tolist()
            pytorch_errors.append(np.abs(unrounded[0].numpy() - answer["logits"]).max())
    assert np.median(pytorch_errors) < 0.25


def check_words(page, folder):
    synonyms = json.loads((folder / "words.json").read_text())["synonyms"]
    assert "movie" in synonyms["film"] and "it" not in synonyms
    assert not OBSCENITIES & {word for words in synonyms.values() for word in words}

    offer = """async (words) => {
        const { candidatesFrom } = await import("../_static/playground/words.js");
        const table = await (await fetch("../_static/playground/model/words.json")).json();
        return words.flatMap(candidatesFrom(table));
    }"""
    offered = set(page.evaluate(offer, ["Shirt"] * 50 + ["constructor", "__proto__"]))
    assert "Shrit" in offered and "Shit" not in offered


def test_the_live_model_from_a_failed_download_to_the_next_visit(page, server, site):
    folder = site / FILES / "model"
    assert sum(file.stat().st_size for file in folder.parent.rglob("*")) < 100e6
    page.goto(PAGE)
    server.replaced["model.onnx"] = b"<p>Sign in to this network</p>"
    page.locator("#pg-download").press("Enter")
    says(page, 0, "could not be loaded.*only a part of model.onnx")

    server.replaced.clear()
    ask(page, MARKUP)
    page.locator("#pg-line-1 button").press("Enter")
    expect(page.get_by_role("progressbar")).to_be_visible()
    says(page, 0, "running in your browser.*kept for your next visit")
    says(page, 1, "^The model reads")  # the sentence that waited for the model
    check_against_python(page, folder)
    check_words(page, folder)

    # Nothing that the reader does from here on makes a request.
    server.requests.clear()
    page.get_by_label("Or change the words yourself").fill(MARKUP.replace("lovely", "dreadful"))
    press(page, "Try my version")
    says(page, 2, "flipped the answer to negative")
    expect(page.locator("#pg-view-2")).to_contain_text("<b>really</b> & $x$")
    assert not page.locator(".playground img").count()

    ask(page, TEXTS[-1])
    says(page, 1, "only its first 128 tokens")
    press(page, "Attack")
    expect(page.locator("#pg-view-2")).to_contain_text("query")
    press(page, "Stop")
    says(page, 2, "You stopped")
    hurried = run(page, job="attack", text=TEXTS[-1], isPositive=False, defence=None, repeats=1, seconds=0.1)
    assert hurried["outcome"] == "time"

    text = "A clever film."
    found = run(page, job="attack", text=text, isPositive=True, defence=None, repeats=1, seconds=3600)
    assert len(found["swaps"]) == 1 and found["text"] != text
    assert run(page, job="classify", text=found["text"], defence=None)["margin"] == found["margin"]
    assert (found["outcome"] == "flipped") == (found["margin"] < 0)
    assert len(set(run(page, job="resend", text=text, defence={"beta": 0, "m": [0, 60]}))) > 1
    assert len(set(run(page, job="resend", text=text, defence=None))) == 1
    assert not server.requests

    page.reload()
    says(page, 0, "running in your browser")
    assert set(model_requests(server)) <= {"runtime.js", "tokenizers.js"}
    press(page, "Remove it from this browser")
    says(page, 0, "removed")
    assert page.evaluate("caches.keys()") == []


def test_only_the_repeating_attacker_sees_through_a_lucky_answer(page):
    """The model here is a stand-in that is right about every text, except once, for the first swap."""
    search = """async (repeats) => {
        const { attack } = await import("../_static/playground/search.js");
        let queries = 0;
        const ask = () => (++queries === 2 * repeats ? -100 : 1);
        const candidates = () => ["other"];
        const rest = { isPositive: true, seconds: 3600, isStopped: () => false, onProgress: () => {} };
        const result = await attack({ text: "word", repeats, ask, candidates, ...rest });
        return [result.outcome, result.text, result.queries === queries];
    }"""
    page.goto(PAGE)
    assert page.evaluate(search, 1) == ["flipped", "other", True]
    assert page.evaluate(search, 4) == ["words", "word", True]
