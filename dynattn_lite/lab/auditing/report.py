"""The audit as one web page that needs no other file."""

import base64
import io
import json
from pathlib import Path

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from ..pages.display import changes
from ..pages.plots import STYLE, tradeoff
from ..serving import adapters
from ..serving.models import read_config
from ..studies.calibration import in_points
from .evaluation import AVERAGED_DRAWS, TRIES
from .findings import Findings

_EXAMPLES = 6
NAMES = {"paper": "the paper's setting"}
ROWS = {
    "accuracy": ("Clean accuracy", "No attack. Higher is better."),
    "asr_s": ("Static transfer, ASR_S", "Texts made against the undefended model that fool one draw. Lower is safer."),
    "asr_m": ("Resubmission, ASR_M", f"The same texts, if each may be sent {TRIES} times."),
    "asr_d": ("Dynamic transfer, ASR_D", "Texts made against the defended model that fool a fresh draw."),
    "asr_q": ("Query attack, ASR_Q", "Attacks on the defended model in which some query succeeded."),
    "queries": ("Query attack, queries", "Per attacked text."),
    "accuracy_under_attack": ("Query attack, accuracy", "The attacker's last text, on fresh draws. Higher is safer."),
    "asr_q_averaging": ("Averaging attack, ASR_Q", f"The attacker averages {AVERAGED_DRAWS} answers per candidate."),
    "queries_averaging": ("Averaging attack, queries", "Every draw counts as one."),
    "accuracy_under_averaging": ("Averaging attack, accuracy", "Its last text, on fresh draws. Higher is safer."),
}


def render(findings: Findings) -> bytes:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.jinja").read_text(encoding="utf-8"))
    page = template.render(
        findings=findings,
        budget=in_points(findings.max_drop),
        names=NAMES,
        rows=ROWS,
        plot=base64.b64encode(_plot(findings)).decode(),
        examples=[(row, changes(row.original, row.adversarial)) for row in findings.examples(_EXAMPLES)],
        code=code_for(findings),
        made=findings.measures["none"]["accuracy"].records.attrs,
    )
    return page.encode(errors="replace")


def code_for(findings: Findings) -> str:
    """A script that loads the model and puts the calibrated setting on it."""
    name, tokenizer, setting = findings.inputs.model, findings.inputs.tokenizer, findings.calibration.best.setting
    model = json.dumps(name, ensure_ascii=False)
    if findings.evaluation.victim.is_folder:  # a report is passed on, so it does not say where that lies
        model = json.dumps(f"./{findings.model_name}", ensure_ascii=False) + "  # put the path of its folder here"
    words = "name" if tokenizer.name_or_path == name else "model.active_peft_config.base_model_name_or_path"
    if adapters.base_of(name):
        imports = "from peft import AutoPeftModelForSequenceClassification\nfrom transformers import AutoTokenizer"
        classes = len(findings.inputs.classes)
        load = f"AutoPeftModelForSequenceClassification.from_pretrained(name, num_labels={classes})"
    else:
        imports = "from transformers import AutoModelForSequenceClassification, AutoTokenizer"
        load = "AutoModelForSequenceClassification.from_pretrained(name)"
    padding = ""
    if read_config(name).pad_token_id is None or tokenizer.pad_token == tokenizer.eos_token:
        padding = "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token\n"
        padding += "model.config.pad_token_id = tokenizer.pad_token_id\n"
    return (
        f"{imports}\n\nfrom dynattn_lite import DynamicAttention, defend\n\n"
        f"name = {model}\nmodel = {load}.eval()\n"
        f"tokenizer = AutoTokenizer.from_pretrained({words})\n"
        f"{padding}defend(model, DynamicAttention(beta={setting.beta}, m={setting.m}), tokenizer=tokenizer)"
    )


def draw(figure: Figure, measures: pd.DataFrame) -> None:
    """Clean accuracy against two kinds of attacker, from a table of estimates with a row per defence."""
    measures = measures.rename(index=NAMES)
    left, right = figure.subplots(1, 2, sharex=True)
    tradeoff(measures["accuracy"], measures["asr_m"], label=f"work within {TRIES} tries", ax=left)
    tradeoff(measures["accuracy"], measures["accuracy_under_averaging"], label="accuracy", ax=right, legend=False)
    left.set_title("texts made in advance (lower is safer)")
    right.set_title("averaging attacker (higher is safer)")


def _plot(findings: Findings) -> bytes:
    with mpl.rc_context(STYLE):
        figure, picture = Figure(figsize=(8, 3.6)), io.BytesIO()
        draw(figure, pd.DataFrame(findings.measures).T)
        figure.savefig(picture, format="png", dpi=170, metadata={"Software": None})
    return picture.getvalue()
