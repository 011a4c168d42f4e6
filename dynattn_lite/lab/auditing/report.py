"""The audit as one web page that needs no other file."""

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from ...defences import DynamicAttention
from ..pages.display import changes
from ..pages.plots import STYLE, WIDTH, bars, tradeoff
from ..pages.wording import in_words
from ..serving import adapters
from ..serving.models import read_config
from ..studies.calibration import in_points
from ..support.atomic import write
from . import folder
from .evaluation import AVERAGED_DRAWS, CONFIRMING_DRAWS, TRIES
from .findings import Findings

_EXAMPLES = 6
# Each could reorder the text around it, or command a terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_BARS = {
    "accuracy": "no attack",
    "accuracy_under_resubmission": "ready-made texts, resent",
    "accuracy_under_confirming": "queries, confirmed",
}
ROWS = {
    "accuracy": ("Clean accuracy", "No attack. Higher is better."),
    "accuracy_under_resubmission": (
        "Accuracy on ready-made texts, sent ten times",
        f"They were made against the undefended model. One wrong answer in {TRIES} tries counts.",
    ),
    "accuracy_under_confirming": (
        "Accuracy under a confirming attacker",
        f"It attacks the defended model, and asks {CONFIRMING_DRAWS} more times before it trusts a success.",
    ),
    "asr_s": ("Ready-made texts that work", "They fooled the undefended model, and are sent once. Lower is safer."),
    "asr_m": ("Ready-made texts that work in ten tries", f"The same texts, if each may be sent {TRIES} times."),
    "asr_d": ("Query attack, wins that hold", "Its texts that fool a fresh draw too."),
    "asr_q": ("Query attack, wins", "Attacks on the defended model in which some query succeeded."),
    "queries": ("Query attack, queries", "Per attacked text."),
    "accuracy_under_attack": ("Query attack, accuracy", "The attacker's last text, on fresh draws. Higher is safer."),
    "asr_q_averaging": ("Averaging attack, wins", f"The attacker averages {AVERAGED_DRAWS} answers per candidate."),
    "queries_averaging": ("Averaging attack, queries", "Every draw counts as one."),
    "accuracy_under_averaging": ("Averaging attack, accuracy", "Its last text, on fresh draws. Higher is safer."),
}


class Report(Findings):
    """The findings as a reader gets them."""

    @property
    def setting(self) -> str:
        parts = self.defences["calibrated"]
        return " and ".join(
            in_words(each) if isinstance(each, DynamicAttention) else type(each).__name__ for each in parts
        )

    def table(self) -> pd.DataFrame:
        """A row a measure and a column a defence. The default audit's one query attacker is not shown twice."""
        full = self.calibration is not None
        rows = [key for key in ROWS if key in self.measures["none"] and (full or key != "accuracy_under_attack")]
        names = {"paper": "the paper's setting"} if full else {"none": "undefended", "calibrated": "defended"}
        return pd.DataFrame(self.measures).loc[rows].rename(index=lambda key: ROWS[key][0], columns=names)

    def draw(self, figure: Figure) -> None:
        """Accuracy with and without the defence or, for a full audit, what each of five costs and buys."""
        measures = pd.DataFrame(self.measures).set_axis(self.table().columns, axis=1)
        figure.set_size_inches(WIDTH, 6 if self.calibration else 2.6)
        if not self.calibration:
            bars(measures.loc[list(_BARS)].rename(index=_BARS), label="accuracy", ax=figure.subplots())
            return
        (upper, lower), accuracy = figure.subplots(2, sharex=True), measures.loc["accuracy"]
        tradeoff(accuracy, measures.loc["asr_m"], label=f"work within {TRIES} tries", ax=upper)
        tradeoff(accuracy, measures.loc["accuracy_under_averaging"], label="accuracy", ax=lower, legend=False)
        upper.set_title("ready-made texts (lower is safer)")
        lower.set_title("averaging attacker (higher is safer)")

    def code(self, loaded: bool = False) -> str:
        """A script that defends the model with the audited setting, and asks it once. It loads it, unless `loaded`."""
        if self.inputs.stored and not self.calibration:
            lines = ["from dynattn_lite import is_defended, load", ""]
            lines += [] if loaded else [self._naming(), "model, tokenizer = load(name)"]
            lines += ["assert is_defended(model)"]
        else:
            (setting,) = self.defences["calibrated"]
            assert isinstance(setting, DynamicAttention)
            imports, loading = ([], []) if loaded else self._loading()
            lines = [*imports, "from dynattn_lite import DynamicAttention, defend", "", *loading]
            lines += [f"defend(model, DynamicAttention(beta={setting.beta}, m={setting.m}), tokenizer=tokenizer)"]
        texts = '"A first text.", "A second text."' if self.inputs.file.first_texts else '"A text to classify."'
        lines += [
            "",
            f'batch = tokenizer({texts}, return_tensors="pt").to(model.device)',
            "print(model(**batch).logits)",
        ]
        return "\n".join(lines)

    def save(self, out: Path, loaded: bool = False) -> dict[str, Any]:
        """Write the three outputs, and return the summary. A larger audit's stay, and these then go in a subfolder."""
        place = folder.report_place(out, self.most)
        summary = json.dumps(self.summary() | {"report": (place / "report.html").as_posix()}, indent=2, allow_nan=False)
        (out := out / place).mkdir(parents=True, exist_ok=True)
        write(out / "adversarial.csv", self.spreadsheet())
        write(out / "report.html", self._page(loaded))
        write(out / "summary.json", summary.encode())
        return dict(json.loads(summary))

    def _page(self, loaded: bool) -> bytes:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        template = environment.from_string(Path(__file__).with_name("report.jinja").read_text(encoding="utf-8"))
        page = template.render(
            findings=self,
            budget=in_points(self.max_drop),
            table=self.table(),
            meanings=dict(ROWS.values()),
            setting=self.setting,
            in_words=in_words,
            plot=base64.b64encode(self._plot()).decode(),
            examples=[(row, changes(row.original, row.adversarial)) for row in self.examples(_EXAMPLES)],
            code=self.code(loaded),
            in_a_folder=Path(self.inputs.model).is_dir() and not loaded,
            made=self.measures["none"]["accuracy"].records.attrs,
        )
        return printable(page).encode(errors="replace")

    def _plot(self) -> bytes:
        with mpl.rc_context(STYLE):
            figure, picture = Figure(), io.BytesIO()
            self.draw(figure)
            figure.savefig(picture, format="png", dpi=240, metadata={"Software": None})
        return picture.getvalue()

    def _naming(self) -> str:
        """A report is passed on, so it does not say where a folder lies."""
        name = f"./{self.model_name}" if Path(self.inputs.model).is_dir() else self.model_name
        return f"name = {json.dumps(name, ensure_ascii=False)}"

    def _loading(self) -> tuple[list[str], list[str]]:
        """The imports, and the lines that load the model and its tokenizer."""
        name, tokenizer, config = self.inputs.model, self.inputs.tokenizer, read_config(self.inputs.model)
        words = "name" if tokenizer.name_or_path == name else "model.active_peft_config.base_model_name_or_path"
        if adapters.base_of(name):
            imports = [
                "from peft import AutoPeftModelForSequenceClassification",
                "from transformers import AutoTokenizer",
            ]
            load = f"AutoPeftModelForSequenceClassification.from_pretrained(name, num_labels={config.num_labels})"
        else:
            imports = ["from transformers import AutoModelForSequenceClassification, AutoTokenizer"]
            load = "AutoModelForSequenceClassification.from_pretrained(name)"
        lines = [self._naming(), f"model = {load}.eval()", f"tokenizer = AutoTokenizer.from_pretrained({words})"]
        if config.pad_token_id is None or tokenizer.pad_token == tokenizer.eos_token:
            lines += ["tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token"]
            lines += ["model.config.pad_token_id = tokenizer.pad_token_id"]
        return [*imports, ""], lines


def printable(text: str) -> str:
    """Control characters are spelt out, so that they show and do not act."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))
