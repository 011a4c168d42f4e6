"""The findings as files: one web page that needs no other, a spreadsheet of examples, and JSON for programs."""

import csv
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ...defences import DynamicAttention
from ..pages.display import changes
from ..studies.calibration import in_points
from ..support.atomic import write
from . import folder, snippet
from .duel import Example
from .findings import Findings
from .sample import in_turns
from .scores import AFTER_WORDS, CLEAN, MEASURES, PREAMBLE, QUERY, TRANSFER
from .summary import summary_of
from .terminal import printable

_EXAMPLES = 6
_BARS = {
    CLEAN: "no attack",
    AFTER_WORDS[1]: "1 word changed",
    AFTER_WORDS[2]: "2 words",
    AFTER_WORDS[3]: "3 words",
    QUERY: "a fifth of the words",
    PREAMBLE: "harmless sentence",
}
# A spreadsheet that expects semicolons ignores our quotes, so a cell can also start after one, or on a new line.
_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])')


class Report(Findings):
    """The findings as a reader gets them."""

    def code(self, loaded: bool = False) -> str | None:
        """A script that applies the setting, if the audit recommends it. It loads the model, unless `loaded`."""
        if not self.is_audit or not self.verdict.recommends:
            return None
        if self.inputs.stored and not self.calibration:
            return snippet.opening(self.inputs, loaded)
        (setting,) = self.duel.after.defence
        assert isinstance(setting, DynamicAttention)
        return snippet.defending(self.inputs, setting, loaded)

    def save(self, out: str | Path, loaded: bool = False) -> dict[str, Any]:
        """Write the three outputs, and return the summary. A larger audit's stay, and these then go in a subfolder."""
        place = folder.report_place(Path(out), self.duel.sample.most)
        return self.write(Path(out), page=place / "report.html", tables=place, loaded=loaded)

    def write(self, out: Path, *, page: Path, tables: Path, loaded: bool = False) -> dict[str, Any]:
        """Write the web page to the file `page`, and the other outputs into the folder `tables`, both under `out`."""
        summary = json.dumps(summary_of(self) | {"report": page.as_posix()}, indent=2, allow_nan=False)
        (out / tables).mkdir(parents=True, exist_ok=True)
        write(out / tables / "adversarial.csv", spreadsheet(self.examples()))
        write(out / page, self._page(loaded))
        write(out / tables / "summary.json", summary.encode())
        return dict(json.loads(summary))

    def _page(self, loaded: bool) -> bytes:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        template = environment.from_string(Path(__file__).with_name("report.jinja").read_text(encoding="utf-8"))
        bars = dict(_BARS)
        if self.after in self.exposed.values():  # against the first model, it is the query attack over again
            bars[TRANSFER] = "transfer attack"
        html = template.render(
            report=self,
            bars=bars,
            query=QUERY,
            meanings=dict(MEASURES.values()),
            limit=in_points(self.max_drop),
            examples=self._shown_examples(),
            changes=changes,
            code=self.code(loaded),
            in_a_folder=self.inputs.is_folder and not loaded,
        )
        return printable(html).encode(errors="replace")

    def _shown_examples(self) -> list[Example]:
        """Each class's shortest from the query attack on the first model, whether or not they fool the second."""
        groups = defaultdict(list)
        for example in sorted(self.outcome.examples, key=lambda each: len(each.original)):
            if (example.defence, example.attacker) == (self.duel.before.name, "confirming"):
                groups[example.label].append(example)
        return in_turns(groups.values())[:_EXAMPLES]


def spreadsheet(examples: pd.DataFrame) -> bytes:
    table = examples.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")
    return text.encode("utf-8-sig", errors="replace")  # Excel needs the mark to read UTF-8


def as_text(cell: str) -> str:
    """An apostrophe goes wherever a spreadsheet could see the start of a formula."""
    return _FORMULA.sub("'", cell)
