"""Every example in the README, the book's pages and their API entries, run as a reader would paste it."""

import doctest
import inspect
import pkgutil
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pandas as pd
import pytest
import torch
import transformers
from lab.conftest import small_bert  # noqa: F401  (a fixture)

import dynattn_lite
from dynattn_lite import Defence, defend, is_defended
from dynattn_lite.lab import Data, Lab, Victim, cli, compare
from dynattn_lite.lab.attacks.engine import embedded_stopwords
from dynattn_lite.lab.chain import execution as chain
from dynattn_lite.lab.studies.profiles import MINILM, SST2
from dynattn_lite.lab.support import notebook
from dynattn_lite.lab.victims.store import weights

pytestmark = pytest.mark.filterwarnings(
    "ignore::dynattn_lite.lab.InvalidEvaluationWarning",
    "ignore::dynattn_lite.lab.TooFewTextsWarning",
)

ROOT = Path(__file__).parents[1]
FILES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("book/*.md"))]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in FILES}
ENTRIES = re.findall(r"^\.\. auto(?:function|class|exception):: ([\w.]+)", "\n".join(PAGES.values()), re.MULTILINE)
# These pages use a model and texts that the reader has already. Every other starts from nothing.
BORROWING = ("attacks.md", "audit.md", "extending.md")
# Each kind of block but Python, and why it is not run.
NOT_RUN = {
    "bash": "it installs, starts a cluster or takes hours, so its dynattn commands are only parsed",
    "text": "it is an output or a synopsis",
    "{eval-rst}": "it lists API entries, whose own examples are run",
    **dict.fromkeys(("{admonition}", "{bibliography}", "{csv-table}", "{dropdown}", "{raw}"), "it is no code"),
}
FEW = 6


def blocks(page):
    """Each fenced block's kind and content."""
    found = re.findall(r"^( *)```(?!`)(\S*).*\n((?:.*\n)*?)\1```$", PAGES[page], re.MULTILINE)
    return [(kind, dedent(code)) for _, kind, code in found]


def snippets(page):
    return [code for kind, code in blocks(page) if kind == "python"]


def commands(page):
    inline = re.findall(r"`(dynattn [^`\n]+)`", PAGES[page])
    code = "\n".join([*inline, *(code for kind, code in blocks(page) if kind != "python")]).replace("\\\n", " ")
    return re.findall(r"(?:^|[\s/!])dynattn +(.+)", code)


def shrunk(code):
    """Few texts, and PWWS in place of the attacks that download their word lists."""
    return re.sub(r"\b(n|clean)=\d\d+", rf"\1={FEW}", re.sub(r'"(textfooler|textbugger|a2t)"', '"pwws"', code))


@pytest.fixture(scope="module")
def readers_files(small_bert, tmp_path_factory):  # noqa: F811
    """What the examples name. A tiny model lies in a folder under each hub name, and so is found first."""
    folder = tmp_path_factory.mktemp("reader")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYNATTN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLBACKEND", "agg")
        patch.delenv("DYNATTN_DATA_DIR", raising=False)
        trained = weights(Victim(small_bert, Data("sample"), epochs=3, learning_rate=3e-3))
        for name, source in {MINILM: small_bert, SST2: trained, "my/multi-label-model": trained}.items():
            shutil.copytree(source, folder / name)
        outputs = {"id2label": {0: "toxic", 1: "insult"}, "problem_type": "multi_label_classification"}
        transformers.AutoConfig.from_pretrained(trained, **outputs).save_pretrained(folder / "my/multi-label-model")
        pd.DataFrame(Data("sample", "train", max_words=12).texts(80)).to_csv(folder / "reviews.csv", index=False)
        pd.DataFrame(Data("sample", max_words=12).texts(20)).to_csv(folder / "unseen.csv", index=False)
        shutil.copytree(ROOT / "data/results/claims", folder / "runs/seed-0/claims")
        yield folder


@pytest.fixture
def given(readers_files, tmp_path, monkeypatch):
    """Enters a fresh copy of the reader's folder, and gives the names that the examples may borrow."""
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "reader"))
    reviews, tokenizer = Data.from_file("reviews.csv"), transformers.AutoTokenizer.from_pretrained(SST2)
    texts, labels = ([row[place] for row in reviews.texts(FEW)] for place in (0, 1))
    with embedded_stopwords():  # which a stock recipe would download
        yield {
            "model": transformers.AutoModelForSequenceClassification.from_pretrained(SST2),
            "tokenizer": tokenizer,
            "batch": tokenizer(texts, padding=True, return_tensors="pt"),
            "texts": texts,
            "labels": labels,
            "training_texts": [text for text, _ in Data("sample", "train").texts(200)],
            "lab": Lab("runs/mine"),
            "victim": Victim(SST2),
            "reviews": reviews,
        }


def a_saved_model_serves_many_threads(names, _printed):
    assert is_defended(names["defended"]) and not is_defended(names["model"])
    assert len(names["labels"]) == len(names["texts"])
    passes = []
    names["defended"].register_forward_hook(lambda _m, _i, output: passes.append(tuple(output.logits[0].tolist())))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(names["classify"], [" ".join(names["texts"] * 2)] * 12))
    assert len(set(passes)) > 1
    assert names["logits"].shape == (len(names["texts"]), 2)  # from the exported graph


def a_new_defence_meets_a_new_attack(names, _printed):
    assert not torch.allclose(names["logits"], names["model"](**names["batch"]).logits)
    assert (names["records"].outcome == "success").any()
    defences = {"none": (), "mine": names["HideTheLoud"]()}
    table = compare(names["lab"], names["victim"], names["reviews"], defences, [names["DeepWordBug"]()], n=FEW)
    assert set(table.attack) == {"", "deepwordbug"} and table.n.all()
    assert table.one("ACC", defence="mine").experiment.draws == 3  # it counts as random


def defences_are_compared_on_a_file(_names, printed):
    assert re.search(rf"^mine .* points \(.*n={FEW}\)", printed, re.DOTALL | re.MULTILINE)


CHECKS = {
    "deploying.md": a_saved_model_serves_many_threads,
    "extending.md": a_new_defence_meets_a_new_attack,
    "lab.md": defences_are_compared_on_a_file,
}


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_run_or_has_a_reason(page):
    kinds = [kind for kind, _ in blocks(page)]
    assert set(kinds) <= {"python", *NOT_RUN}
    assert 2 * len(kinds) == len(re.findall(r"^[ >]*(?:```(?!`)|~~~)", PAGES[page], re.MULTILINE))  # none was missed


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page) or page in CHECKS])
def test_a_pages_snippets_run_in_order(page, given, capsys):
    names = {"__name__": __name__} | (given if page in BORROWING else {})
    for number, code in enumerate(snippets(page), 1):
        exec(compile(shrunk(code), f"snippet {number} of {page}", "exec"), names)
    if page in CHECKS:
        CHECKS[page](names, capsys.readouterr().out)


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_api_entry_has_an_example_that_runs(entry, given):
    public = {name: getattr(module, name) for module in (dynattn_lite, dynattn_lite.lab) for name in module.__all__}
    names = {"__name__": __name__, "torch": torch, "dataclass": dataclass} | public | given
    example = doctest.DocTestParser().get_doctest(
        shrunk(inspect.getdoc(pkgutil.resolve_name(entry))), names, entry, None, 0
    )
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.IGNORE_EXCEPTION_DETAIL).run(
        example, clear_globs=False
    )
    assert result.attempted and not result.failed
    model, batch = given["model"], given["batch"]
    for name in example.globs.keys() - names.keys():
        if inspect.isclass(kind := example.globs[name]) and issubclass(kind, Defence):
            with defend(model, kind(), tokenizer=given["tokenizer"]):
                logits = model(**batch).logits
            assert not torch.allclose(logits, model(**batch).logits)


@pytest.mark.parametrize(("page", "command"), [(page, command) for page in PAGES for command in commands(page)])
def test_a_command_parses_and_names_real_chapters_and_parameters(page, command, capsys):
    words = shlex.split(re.split(r" [|>&]|;", command)[0], comments=True)
    if len(words) == 1 or "[" in command.split("#")[0]:  # a mention or a synopsis, which must agree with the help
        with pytest.raises(SystemExit, match="0"):
            cli.main([words[0], "--help"])
        flag = r"(?<![\w-])--?[a-z][\w-]*"
        assert set(re.findall(flag, command)) <= set(re.findall(flag, capsys.readouterr().out))
        return
    options = vars(cli._parser().parse_args(words))
    chapters = chain.find([name for name in options.get("chapters", ()) if name != "CHAPTER"])
    for name, _ in options.get("parameters", ()):
        assert any(name in notebook.defaults(notebook.read(path)) for path in chapters)
