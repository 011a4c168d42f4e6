"""A reader's re-run of a chapter: what it says first, what it measures, and what it claims."""

import shutil
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import papermill
import pytest
import transformers

from dynattn_lite.lab import Data, Lab, Profile, Victim, studies
from dynattn_lite.lab.pages import Chapter, display
from dynattn_lite.lab.pages.parameters import checked
from dynattn_lite.lab.runner.ledger import Ledger, MixedOriginsError
from dynattn_lite.lab.studies import profiles
from dynattn_lite.lab.support import notebook, paths
from dynattn_lite.lab.victims import store

CHAPTERS = {notebook.topic(path): path for path in notebook.chapters()}
TWO_STEPS = [
    'profile = "book"\nout = "out"\njobs = 1\nfresh = False\nmodel = ""\nn = 0\nbeta = 0.0',
    """
from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Predict
from dynattn_lite.lab.pages import Chapter

chapter = Chapter.start("two_steps", globals())
lab, scale = chapter.lab, chapter.profile
victim = scale.victim("amazon", "fine", model)
""",
    'choosing = lab.run(Predict(victim, scale.data("amazon", "validation"), n=scale.validation))',
    'testing = lab.run(Predict(victim, scale.data("amazon"), DynamicAttention(beta), n=scale.clean))',
]


def execute(sources, **parameters):
    """The variables after the cells, of which the first holds the parameters."""
    variables = {}
    for place, source in enumerate(sources):
        exec(source, variables)
        variables |= {} if place else parameters
    return variables


def code_of(topic):
    """A chapter's code from its parameters on. Its experiment needs none of the cells before them."""
    source = notebook.read(CHAPTERS[topic])
    (parameters,) = notebook.tagged(source, "parameters")
    return [cell.source for cell in source.cells[source.cells.index(parameters) :] if cell.cell_type == "code"]


@pytest.fixture(autouse=True)
def shown(monkeypatch, tmp_path):
    pages = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(display, "display", lambda page, **_: pages.append(page.data))
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    return pages


@pytest.fixture
def trained(monkeypatch, tmp_path, small_bert):
    """A book of one chapter, published from another machine's weights. It lists the victims trained since."""
    root, bundled = tmp_path / "checkout", paths.bundled
    (root / "notebooks").mkdir(parents=True)
    cells = [nbformat.v4.new_code_cell(source) for source in TWO_STEPS]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), root / "notebooks" / "01_two_steps.ipynb")
    ours = (("notebooks",), ("data", "results"))
    monkeypatch.setattr(paths, "bundled", lambda *parts: (root.joinpath if parts in ours else bundled)(*parts))
    small = replace(Profile.named("smoke"), name="book", encoder=small_bert, train_texts=32, clean=30, validation=25)
    monkeypatch.setitem(profiles.PROFILES, "book", small)

    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "the author's machine"))
    execute(TWO_STEPS, out="author")
    shutil.copytree(tmp_path / "author" / "records", root / "data" / "results")
    monkeypatch.setenv("DYNATTN_CACHE_DIR", str(tmp_path / "the reader's machine"))
    train, since = store.train, []
    monkeypatch.setattr(store, "train", lambda victim, _: since.append(victim) or train(replace(victim, seed=9)))
    return since


def weights_of(variables):
    frames = variables["choosing"], variables["testing"]
    return [value for each in frames for name, value in each.attrs["made_by"].items() if name.startswith("weights")]


def test_another_setting_measures_every_step_anew_and_says_so(trained, capsys, shown):
    capsys.readouterr()
    published = weights_of(execute(TWO_STEPS))
    assert "reads the published records" in capsys.readouterr().err
    assert not trained

    first, second = weights_of(execute(TWO_STEPS, beta=0.2))
    assert first == second != published[0]
    said = capsys.readouterr().err
    assert "measures its victims anew" in said and "Training and measuring small-bert" in said and "minute" in said
    assert any("re-run, with another `beta`" in page for page in shown)

    assert weights_of(execute(TWO_STEPS, beta=0.2)) == [first, second]
    assert len(trained) == 1


def test_a_trial_in_the_same_folder_does_not_hide_the_published_run(trained):
    published = weights_of(execute(TWO_STEPS))
    execute(TWO_STEPS[:3], beta=0.2)
    assert weights_of(execute(TWO_STEPS)) == published


def test_an_edited_cell_cannot_mix_weights(trained):
    edited = [*TWO_STEPS[:3], TWO_STEPS[3].replace("(beta)", "(beta, ranking='released')")]
    with pytest.raises(MixedOriginsError, match="Set fresh = True"):
        execute(edited)
    assert not trained
    assert len(set(weights_of(execute(edited, fresh=True)))) == 1


def test_a_small_n_shrinks_whatever_must_be_measured(trained):
    variables = execute(TWO_STEPS, n=2)
    assert (len(variables["choosing"]), len(variables["testing"])) == (8, 8)


@pytest.mark.parametrize(
    ("parameters", "by_command", "expected"),
    [({}, True, True), ({}, False, False), ({"beta": 0.2}, True, False), ({"fresh": True}, True, False)],
)
def test_the_prose_is_checked_in_the_published_run_alone(parameters, by_command, expected, trained, monkeypatch):
    if by_command:
        monkeypatch.setenv(notebook.RECEIPT, "receipt.json")
    assert execute(TWO_STEPS[:2], **parameters)["chapter"].is_published == expected


@pytest.fixture
def classifier(victim, tmp_path):
    return str(shutil.copytree(store.weights(victim), tmp_path / "mine"))


def test_a_trained_classifier_is_evaluated_as_it_is(classifier, trained, shown):
    assert execute(TWO_STEPS, model=classifier)["victim"] == Victim(classifier)
    assert not trained
    assert any("mine is a trained classifier, so it is evaluated as it is" in page for page in shown)


@pytest.mark.parametrize("labels", [("POSITIVE", "NEGATIVE"), ("negative", "neutral", "positive"), ("ok", "spam")])
def test_a_classifier_with_other_labels_is_refused(classifier, labels):
    transformers.AutoConfig.from_pretrained(classifier, id2label=dict(enumerate(labels))).save_pretrained(classifier)
    with pytest.raises(ValueError, match="needs negative, positive, in that order"):
        Profile.named("book").victim("amazon", model=classifier)


def test_a_classifier_meets_only_the_corpora_with_its_labels(classifier):
    book = Profile.named("book")
    assert book.suited(classifier, ["twitter", "amazon", "enron", "yelp"]) == ["amazon", "yelp"]
    assert book.suited("", ["twitter", "amazon"]) == ["twitter", "amazon"]


def test_a_classifier_is_not_trained_further_without_a_word(classifier, trained, shown):
    cells = [TWO_STEPS[0], TWO_STEPS[1].replace("scale.victim", "scale.trained"), TWO_STEPS[2]]
    execute(cells, model=classifier)
    assert any("a copy of mine was trained" in page for page in shown)


@pytest.fixture
def own_file(tmp_path):
    rows = [(text, ("Negative", "Positive")[label]) for text, label in Data("sample", "train", 14).texts(200)]
    pd.DataFrame(rows, columns=["review", "stars"]).to_csv(path := tmp_path / "My Reviews, 2.csv", index=False)
    return str(path)


class Measuring(Exception):
    """Stops a chapter at its first experiments on a reader's file."""


@pytest.mark.parametrize("topic", sorted(CHAPTERS.keys() - {"the_method", "generation", "your_own_model"}))
def test_every_classification_chapter_takes_a_file(topic, own_file, monkeypatch, shown):
    real = Lab.run

    def run(lab, asked):
        experiments = asked.values() if isinstance(asked, dict) else [asked]
        read = [data.title for each in experiments for data in (each.data, each.victim.data) if data]
        if "My Reviews, 2.csv" in read:
            raise Measuring
        return real(lab, asked)

    monkeypatch.setattr(Lab, "run", run)
    with pytest.raises(Measuring):
        execute(code_of(topic), data=own_file, profile="smoke", jobs=1)
    assert any("Of the texts in My Reviews, 2.csv" in page for page in shown)


def test_a_chapter_on_a_file_measures_its_texts_and_judges_no_claim_of_the_papers(own_file, classifier, tmp_path):
    run = execute(
        code_of("three_threat_models"), profile="smoke", data=own_file, model=classifier, attacks="pwws", jobs=1
    )
    assert set(run["results"].data) == {"My Reviews, 2.csv"} and not run["claims"]
    tested, choosing = run["results"].one("ACC", defence="none").records, run["reviews"].part("validation").texts()
    assert set(tested.text) <= {each.id for each in Data.from_file(own_file).texts()} - {each.id for each in choosing}
    assert not any("Reviews" in file.read_text() + str(file) for file in tmp_path.glob("runs/*/records/*/*.jsonl"))


def test_only_the_papers_setting_gets_verdicts(monkeypatch, tmp_path, shown):
    monkeypatch.setattr(Ledger, "retrain", property(lambda _: False, lambda *_: None), raising=False)

    def verdicts(**parameters):
        variables = execute(code_of("three_threat_models"), tunings="fine,prefix", attacks="textfooler", **parameters)
        return {claim.claim: claim.verdict for claim in variables["claims"]}

    assert "other setting" not in verdicts(beta=0).values()
    # The published records stand in for a run at another β: what changes is which setting is the paper's.
    papers = studies.paper_setting
    monkeypatch.setattr(studies, "paper_setting", lambda tuning, beta=0.2, *m: papers(tuning, beta, *m))
    judged = {claim for claim, verdict in verdicts(beta=0).items() if verdict != "other setting"}
    assert judged == {"prefix: undefended, more query attacks succeed than after fine-tuning (ASR_Q)"}
    assert "other setting" in (tmp_path / "runs/book/claims/three_threat_models.csv").read_text()


@pytest.mark.parametrize(("given", "meant"), [("false", False), ("FALSE", False), (0, False), ("yes", True)])
def test_a_truth_value_is_read_as_it_is_meant(given, meant):
    assert checked({"practise": given, "n": "0"}, {"practise": True, "n": 0}) == {"practise": meant, "n": "0"}
    with pytest.raises(ValueError, match="practise must be true or false"):
        checked({"practise": "flase"}, {"practise": True})


def test_under_plain_papermill_the_chapter_checks_its_own_parameters(tmp_path):
    source = notebook.read(CHAPTERS["fragile_texts"])
    start = (
        "from dynattn_lite.lab.pages import Chapter\n\nChapter.start('fragile_texts', globals())\nprint(repr(fresh))"
    )
    cells = [nbformat.v4.new_code_cell(code) for code in ("sede = 'a live cell'", start)]
    source.cells = [cells[0], *notebook.tagged(source, "parameters"), cells[1]]
    nbformat.write(source, tmp_path / "in.ipynb")
    run = partial(papermill.execute_notebook, "in.ipynb", "out.ipynb", progress_bar=False)
    assert "False\n" in [output.get("text") for output in run({"fresh": "false"}).cells[-1].outputs]
    with pytest.raises(papermill.PapermillExecutionError, match=r"unknown parameter 'sede'. Did you mean 'seed'"):
        run({"sede": 1})


def test_a_chapter_that_is_not_the_books_still_starts():
    assert Chapter.start("mine", {"profile": "book", "fresh": "false"}).profile == Profile.named("book")
