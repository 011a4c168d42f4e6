"""A reader's re-run of a chapter: what it says first, what it measures, and what it claims."""

import re
import shutil
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import papermill
import pytest
import transformers

from dynattn_lite.lab import Data, Profile, Victim, studies
from dynattn_lite.lab.pages import Chapter, display, rehearsal
from dynattn_lite.lab.pages.parameters import checked
from dynattn_lite.lab.runner.ledger import MixedOriginsError
from dynattn_lite.lab.runner.understudy import Understudy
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
    return [cell.source for cell in notebook.read(CHAPTERS[topic]).cells if cell.cell_type == "code"][1:]


def rehearse(topic, out, profile, **parameters):
    source = notebook.read(CHAPTERS[topic])
    cells = [cell.source for cell in notebook.tagged(source, "rehearsed")]
    values = notebook.defaults(source) | {"profile": profile.name} | parameters
    return rehearsal.rehearse(cells, values, profile, partial(Understudy, out, fresh=profile.name == "smoke"))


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
    cells = [nbformat.v4.new_code_cell(source, metadata={"tags": ["rehearsed"]}) for source in TWO_STEPS]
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


def test_another_setting_measures_the_earlier_steps_anew_after_one_estimate(trained, capsys):
    capsys.readouterr()
    published = weights_of(execute(TWO_STEPS))
    assert (capsys.readouterr().err, trained) == ("", [])

    execute(TWO_STEPS[:2], beta=0.2)
    said = capsys.readouterr().err
    assert re.match(r"This chapter must train 1 victim and measure 2 experiments, .* minute.* measured anew", said)
    assert not trained

    first, second = weights_of(execute(TWO_STEPS, beta=0.2))
    assert first == second != published[0]
    assert capsys.readouterr().err.count("very roughly") == 1
    assert weights_of(execute(TWO_STEPS, beta=0.2)) == [first, second]
    assert weights_of(execute(TWO_STEPS)) == published  # the trial in its folder does not strand the published run
    assert (capsys.readouterr().err, len(trained)) == ("", 1)


def test_an_edited_cell_cannot_mix_weights_and_the_next_run_measures_anew(trained):
    edited = [*TWO_STEPS[:3], TWO_STEPS[3].replace("(beta)", "(beta, ranking='released')")]
    with pytest.raises(MixedOriginsError, match="again from its first cell"):
        execute(edited, out="edited")
    assert len(set(weights_of(execute(edited, out="edited")))) == 1


def test_a_small_n_shrinks_whatever_must_be_measured(trained):
    def sizes(**parameters):
        variables = execute(TWO_STEPS, n=2, **parameters)
        return len(variables["choosing"]), len(variables["testing"])

    assert (sizes(), trained) == ((25, 8), [])
    assert sizes(beta=0.2) == (8, 8)


@pytest.fixture
def classifier(victim, tmp_path):
    return str(shutil.copytree(store.weights(victim), tmp_path / "mine"))


def test_a_trained_classifier_is_evaluated_as_it_is(classifier, trained, shown):
    assert execute(TWO_STEPS, model=classifier)["victim"] == Victim(classifier)
    assert not trained
    assert any("mine is evaluated as it is" in page for page in shown)


@pytest.mark.parametrize("labels", [("POSITIVE", "NEGATIVE"), ("negative", "neutral", "positive"), ("ok", "spam")])
def test_a_classifier_with_other_labels_is_refused(classifier, labels):
    transformers.AutoConfig.from_pretrained(classifier, id2label=dict(enumerate(labels))).save_pretrained(classifier)
    with pytest.raises(ValueError, match="needs negative, positive, in that order"):
        Profile.named("book").victim("amazon", model=classifier)


def test_a_classifier_meets_only_the_corpora_with_its_labels(classifier):
    book = Profile.named("book")
    assert book.suited(classifier, ["twitter", "amazon", "enron", "yelp"]) == ["amazon", "yelp"]
    assert book.suited("", ["twitter", "amazon"]) == ["twitter", "amazon"]


NEED_TRAINING = {
    "data_and_victims",
    "fragile_texts",
    "backdoors",
    "trained_defences",
    "what_did_not_work",
    "training_it_in",
}


@pytest.mark.parametrize("topic", sorted(CHAPTERS.keys() - {"the_method", "the_cost_in_accuracy"}))
def test_no_chapter_trains_a_classifier_further_without_a_word(topic, classifier, shown, capsys):
    execute(code_of(topic)[:2], profile="smoke", model=classifier)
    assert "This chapter must" in capsys.readouterr().err  # so its rehearsal also ran from nothing
    assert any("trains copies of mine further" in page for page in shown) == (topic in NEED_TRAINING)


@pytest.mark.parametrize("topic", sorted(CHAPTERS.keys() - {"quick_start"}))
def test_a_published_chapter_has_all_its_records_from_one_set_of_weights(topic, tmp_path):
    assert not rehearse(topic, tmp_path, Profile.named("book")).missing


@pytest.mark.parametrize("topic", CHAPTERS)
def test_every_cell_that_measures_is_rehearsed(topic):
    source = notebook.read(CHAPTERS[topic])
    code = (cell for cell in source.cells if cell.cell_type == "code")
    measuring = [cell for cell in code if re.search(r"lab\.run\(|\blab[,)]|\b(study|examine|develop)\(", cell.source)]
    assert all(cell in notebook.tagged(source, "rehearsed") for cell in measuring)
    assert measuring or topic == "the_method"


@pytest.mark.parametrize("topic", [each for each in CHAPTERS if "\nn = 0" in code_of(each)[0]])
def test_no_experiment_outgrows_a_small_n(topic, tmp_path):
    large = replace(Profile.named("smoke"), attacked={"amazon": 60}, clean=60, validation=60, max_words=None)
    large = replace(large, harder=large.harder._replace(texts=60, clean=60))
    assert max(each.n for each in rehearse(topic, tmp_path, large.sized(4), n=4).ledger.asked) <= 20


@pytest.fixture
def own_file(tmp_path):
    rows = [(text, ("Negative", "Positive")[label]) for text, label in Data("sample", "train", 14).texts(200)]
    pd.DataFrame(rows, columns=["review", "stars"]).to_csv(path := tmp_path / "My Reviews, 2.csv", index=False)
    return str(path)


@pytest.mark.parametrize("topic", sorted(CHAPTERS.keys() - {"the_method", "generation", "your_own_model"}))
def test_every_classification_chapter_takes_a_file_at_the_books_scale(topic, own_file, small_bert, monkeypatch, shown):
    book = replace(Profile.named("book"), lexicon="wordnet", amazon_tunings=("fine",), corpus="sample")
    book = replace(book, harder=book.harder._replace(settings=1), clean=400, validation=30, max_words=None)
    monkeypatch.setitem(profiles.PROFILES, "book", book)
    plans, rehearse = [], rehearsal.rehearse
    monkeypatch.setattr(rehearsal, "rehearse", lambda *given: plans.append(rehearse(*given)) or plans[-1])
    execute(code_of(topic)[:2], data=own_file)
    assert "My Reviews, 2.csv" in {each.data.title for each in plans[-1].ledger.asked}
    assert any("Of the texts in My Reviews, 2.csv" in page for page in shown)


def test_a_chapter_on_a_file_measures_its_texts_and_judges_no_claim_of_the_papers(own_file, classifier, tmp_path):
    run = execute(
        code_of("three_threat_models"), profile="smoke", data=own_file, model=classifier, attacks="pwws", jobs=1
    )
    assert set(run["results"].data) == {"My Reviews, 2.csv"} and not run["claims"]
    tested, choosing = run["results"].one("ACC", defence="none").records, run["texts"].part("validation").texts()
    assert set(tested.text) <= {each.id for each in Data.from_file(own_file).texts()} - {each.id for each in choosing}
    assert not any("Reviews" in file.read_text() + str(file) for file in tmp_path.glob("runs/*/records/*/*.jsonl"))


def test_only_the_papers_setting_gets_verdicts(monkeypatch, tmp_path, shown):
    def verdicts(**parameters):
        variables = execute(code_of("three_threat_models"), tunings="fine,prefix", attacks="textfooler", **parameters)
        return {claim.claim: claim.verdict for claim in variables["claims"]}

    assert "other setting" not in verdicts(beta=0).values()
    # The published records stand in for a run at another β: what changes is which setting is the paper's.
    papers = studies.paper_setting
    monkeypatch.setattr(studies, "paper_setting", lambda tuning, beta=0.2, *m: papers(tuning, beta, *m))
    judged = {claim for claim, verdict in verdicts(beta=0).items() if verdict != "other setting"}
    assert judged == {"prefix: undefended, more query attacks win than after fine-tuning"}
    assert "other setting" in (tmp_path / "runs/book/claims/three_threat_models.csv").read_text()


@pytest.mark.parametrize(("beta", "is_papers"), [(0.0, True), (0.8, False)])
def test_quick_start_names_the_setting_that_it_ran(beta, is_papers, classifier, shown):
    execute(code_of("quick_start"), profile="smoke", model=classifier, jobs=1, beta=beta)
    name = "the paper&#x27;s setting" if is_papers else "your setting"
    assert any(f"Here {name} is β = {beta:g} with m" in page for page in shown)
    assert any("paper" in re.sub("<img.*?>|<details.*", "", page) for page in shown) == is_papers


@pytest.mark.parametrize(("given", "meant"), [("false", False), ("FALSE", False), (0, False), ("yes", True)])
def test_a_truth_value_is_read_as_it_is_meant(given, meant):
    assert checked({"practise": given, "n": "0"}, {"practise": True, "n": 0}) == {"practise": meant, "n": "0"}
    with pytest.raises(ValueError, match="practise must be true or false"):
        checked({"practise": "flase"}, {"practise": True})


def test_under_plain_papermill_the_chapter_checks_its_own_parameters(tmp_path):
    source = notebook.read(CHAPTERS["fragile_texts"])
    source.cells[4:] = [nbformat.v4.new_code_cell("print(repr(fresh))")]
    nbformat.write(source, tmp_path / "in.ipynb")
    run = partial(papermill.execute_notebook, "in.ipynb", "out.ipynb", progress_bar=False)
    assert run({"fresh": "false"}).cells[-1].outputs[0].text == "False\n"
    with pytest.raises(papermill.PapermillExecutionError, match=r"unknown parameter 'sede'. Did you mean 'seed'"):
        run({"sede": 1})


def test_a_chapter_that_is_not_the_books_still_starts():
    assert Chapter.start("mine", {"profile": "book", "fresh": "false"}).profile == Profile.named("book")
