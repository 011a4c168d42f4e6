"""Records the playground's stored examples, by running its own worker in Chromium.

Usage: make playground-examples. Whatever happens is kept, failed attacks too. The draws differ in each recording.
"""

from __future__ import annotations

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from playwright.sync_api import sync_playwright

from . import BUILT, EXAMPLES, MANIFEST, STATIC

# A language model wrote these for the book.
SENTENCES = (
    "A warm and clever comedy that earns every one of its laughs.",
    "The plot is thin, and the actors look tired of it.",
    "Slow at first, but the last hour is gripping and worth the wait.",
    "A dull, clumsy and painfully long mess of a film.",
)
# The page's two preset buttons: the paper's setting, and the default of `defend`. m is in per cent.
DEFENCES = ({"beta": 0, "m": [10, 20]}, {"beta": 0.6, "m": [10, 20]})
REPEATS = 4  # of each query, by the page's adaptive attacker
DRAWS = 3  # stored for the button that draws again
NO_TIME_LIMIT = 3600  # seconds; the budget of queries ends a search, so the machine's speed does not matter

Run = Callable[[dict[str, Any]], Any]


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def live_model(root: Path) -> Iterator[Run]:
    """A function that sends a request to the page's worker, with the built model loaded, and returns the result."""
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not program:
        raise FileNotFoundError("install chromium, or name a browser of its family in CHROMIUM")
    sizes = json.loads((root / BUILT / MANIFEST).read_text())["sizes"]

    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        shutil.copytree(root / STATIC, folder, dirs_exist_ok=True)
        Path(folder, "model").symlink_to(root / BUILT)
        Path(folder, "index.html").write_text('<script src="models.js"></script>')
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()

        with server, playwright.chromium.launch(executable_path=program) as browser:
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/", timeout=0)
            model = page.evaluate_handle("new LiveModel()")
            run = partial(model.evaluate, "(model, request) => model.run(request)")
            run({"job": "load", "sizes": sizes, "cacheName": "unused"})
            yield run
            server.shutdown()


class Recorder:
    """Sends each distinct request to the model, and keeps its results."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.recordings: list[dict[str, Any]] = []

    def __call__(self, times: int = 1, **request: Any) -> Any:
        for recording in self.recordings:
            if recording["request"] == request:
                return recording["results"][0]
        results = [self.run(request) for _ in range(times)]
        self.recordings.append({"request": request, "results": results})
        return results[0]


def record_steps(record: Recorder, text: str) -> None:
    """Make every request that the page's five steps can make for one sentence."""
    is_positive = record(job="classify", text=text, defence=None)["margin"] > 0
    attack = partial(record, job="attack", text=text, isPositive=is_positive, seconds=NO_TIME_LIMIT)
    attacked = attack(defence=None, repeats=1)["text"]
    record(job="classify", text=attacked, defence=None)
    record(job="resend", text=attacked, defence=None)

    for defence in DEFENCES:
        for each in (text, attacked):
            record(job="classify", text=each, defence=defence, times=DRAWS)
            record(job="resend", text=each, defence=defence)
        for repeats in (1, REPEATS):
            found = attack(defence=defence, repeats=repeats)["text"]
            record(job="resend", text=found, defence=defence)


def _shorten(number: str) -> float:
    return float(f"{float(number):.4g}")


def main(root: Path) -> None:
    with live_model(root) as run:
        record = Recorder(run)
        for text in SENTENCES:
            record_steps(record, text)

    lines = []  # one request a line
    for recording in json.loads(json.dumps(record.recordings), parse_float=_shorten):
        lines.append(json.dumps(recording, separators=(",", ":")))
    recordings = ",\n".join(lines)
    (root / EXAMPLES).write_text(f'{{"sentences": {json.dumps(SENTENCES)},\n"recordings": [\n{recordings}\n]}}\n')


if __name__ == "__main__":
    main(Path.cwd())
