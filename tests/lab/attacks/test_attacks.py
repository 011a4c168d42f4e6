import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, mock_open

import nltk
import numpy as np
import pytest
import sacrebleu
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite import DefensiveDropout, DynamicAttention, defend
from dynattn_lite.lab import (
    Attack,
    Data,
    Predict,
    Profile,
    Recipe,
    Replay,
    TextAttackWrapper,
    Victim,
    apply_edits,
    load_victim,
)
from dynattn_lite.lab.attacks import stock as stock_resources
from dynattn_lite.lab.attacks.edits import edit_between
from dynattn_lite.lab.attacks.engine import constraints, goals, search, swaps
from dynattn_lite.lab.attacks.engine.toolkit import Toolkit
from dynattn_lite.lab.data import DataError, lexicons
from dynattn_lite.lab.serving import Client, serve
from dynattn_lite.lab.support import paths

textattack = sys.modules["textattack"]  # imported above, without its downloads
ATTACKS = ["pwws", "textfooler", "textbugger", "a2t"]
SENTENCE = "the film tells a good story about a small town and the people who live there with great warmth"


@pytest.fixture(scope="module")
def service(victim):
    return serve(*load_victim(victim))


@pytest.fixture
def nltk_data(monkeypatch):
    """Lets stock recipes run offline: NLTK's own recorded answers stand in for its corpora."""
    answers = json.loads(
        gzip.decompress((Path(__file__).parents[1] / "stored/nltk_wordnet_answers.json.gz").read_bytes())
    )
    wordnet = SimpleNamespace(
        langs=lambda: ["eng"],
        synsets=lambda word, lang: [SimpleNamespace(lemma_names=lambda lang, n=n: n) for n in answers[word]],
    )
    monkeypatch.setattr(nltk, "download", lambda *_: None)
    monkeypatch.setitem(vars(nltk.corpus), "stopwords", SimpleNamespace(words=lambda _: lexicons.stopwords()))
    monkeypatch.setitem(vars(textattack.transformations.word_swaps.word_swap_wordnet), "wordnet", wordnet)


def build(name, service, text=SENTENCE, **options):
    recipe = Recipe(name, "wordnet", **options)
    return search.build(recipe, Client(service, 0), len(text.split()), lexicons.find("wordnet"))


def candidates(attack, word, text=SENTENCE):
    attacked = textattack.shared.AttackedText(text)
    found = attack.get_transformations(attacked, attacked, indices_to_modify=[attacked.words.index(word)])
    before, after = text.split(word)
    return {each.text.removeprefix(before).removesuffix(after) for each in found}


def test_pwws_gives_the_stock_recipes_texts(lab, nltk_data):
    victim, sample = Profile.named("smoke").victim("amazon"), Data("sample", max_words=12)
    ours = lab.run(Attack(victim, sample, Recipe("pwws", max_changed=1), n=40))
    ours = ours[ours.outcome != "skipped"].head(20)
    model, tokenizer = load_victim(victim)
    tokenizer.model_max_length = 28  # the stock wrapper pads to this
    stock = textattack.attack_recipes.PWWSRen2019.build(
        textattack.models.wrappers.HuggingFaceModelWrapper(model, tokenizer)
    )
    stock.goal_function.target_max_score = 0.4
    for index, record in ours.iterrows():
        text, label = sample.texts()[index]
        theirs = stock.attack(text, label)
        assert apply_edits(text, record.edits) == theirs.perturbed_text()
        assert record.queries == theirs.num_queries
        assert (record.outcome == "success") == isinstance(theirs, textattack.attack_results.SuccessfulAttackResult)
    assert len(ours) == 20
    assert (ours.outcome == "success").sum() >= 10


@pytest.mark.parametrize("name", ATTACKS)
def test_records_hold_what_they_claim(name, victim, sample, service, lab):
    records = lab.run(Attack(victim, sample, Recipe(name, "wordnet"), n=20))
    for (text, label), record in zip(sample.texts(20), records.itertuples(), strict=True):
        clean, final = (each.softmax(-1) for each in service.ask([text, apply_edits(text, record.edits)]))
        assert (record.outcome == "skipped") == (clean.argmax() != label)
        if record.outcome != "skipped":
            assert (record.outcome == "success") == (final[1 - label] > 0.6)
            assert len(record.edits) <= record.words // 5
    assert (records.outcome == "success").any()


@pytest.mark.parametrize("name", ATTACKS)
@pytest.mark.parametrize("max_queries", [None, 15])
def test_every_query_reaches_a_random_model(name, max_queries, service):
    rows = []

    def count(_module, _args, kwargs):
        rows.append(0 if torch.is_grad_enabled() else len(kwargs["input_ids"]))

    recipe = Recipe(name, "wordnet", confidence=0.999999, max_queries=max_queries)
    with service.model.register_forward_pre_hook(count, with_kwargs=True), service.defended((DefensiveDropout(),)):
        record = search.search(recipe, Client(service, 0), SENTENCE, 1, lexicons.find("wordnet"))
    assert 1 < record["queries"] == sum(rows) <= (max_queries or 1000)
    assert not service.model.training


def test_the_same_text_is_a_fresh_draw_each_time(service, nltk_data):
    text = textattack.shared.AttackedText(SENTENCE)
    exported = TextAttackWrapper(service.model, service.tokenizer).build(textattack.attack_recipes.PWWSRen2019)
    with service.defended((DefensiveDropout(0.3),)):
        for goal in (build("pwws", service).goal_function, exported.goal_function):
            goal.init_attack_example(text, 1)
            scores = [float(result.score) for _ in range(3) for result in goal.get_results([text, text])[0]]
            assert len(set(scores)) == 6


def test_a_stock_recipe_attacks_a_defended_model(service, sample, nltk_data):
    wrapper = TextAttackWrapper(service.model, service.tokenizer)
    attack = wrapper.build(textattack.attack_recipes.DeepWordBugGao2018)
    with defend(service.model, DynamicAttention(), tokenizer=service.tokenizer, seed=0):
        results = [attack.attack(text, label) for text, label in sample.texts(8)]
    assert any(isinstance(result, textattack.attack_results.SuccessfulAttackResult) for result in results)
    assert wrapper.queries == sum(result.num_queries for result in results)


def test_a_replay_never_reuses_the_attacks_draws(victim, sample):
    attack = Attack(victim, sample, "pwws", DefensiveDropout(), n=2)
    replay, predict = Replay(attack, DefensiveDropout()), Predict(victim, sample, DefensiveDropout(), n=2)
    seeds = [
        each.seed_for(text) for each in (attack, replay, predict, replace(attack, seed=1)) for text in sample.texts(2)
    ]
    assert len({*seeds, attack.seed_for(sample.texts(1)[0], "screening")}) == 9
    assert attack.seed_for(sample.texts(1)[0]) == replace(attack, n=50).seed_for(sample.texts(1)[0])


@pytest.mark.parametrize(
    ("probabilities", "succeeds"),
    [
        ([0.39, 0.61], True),
        ([0.45, 0.55], False),
        ([0.9, 0.1], False),
        ([0.1, 0.45, 0.45], False),
        ([0.3, 0.05, 0.65], True),
    ],
)
def test_the_goal_for_any_number_of_classes(probabilities, succeeds, service):
    goal = goals.ConfidentlyWrong(TextAttackWrapper(service.model, service.tokenizer), 0.6)
    goal.ground_truth_output = 0
    assert goal._is_goal_complete(torch.tensor(probabilities), None) is succeeds


def test_logits_are_softmaxed_once_even_if_they_sum_to_one(service):
    goal = goals.ConfidentlyWrong(TextAttackWrapper(service.model, service.tokenizer), 0.6)
    assert goal._process_model_outputs(None, torch.tensor([[0.0, 1.0]]))[0, 1] == pytest.approx(0.7310586)
    assert TextAttackWrapper(tiny.model().bfloat16(), tiny.tokenizer())(["w1 w2"]).dtype == torch.float32


def test_textbugger_makes_each_kind_of_bug_and_leaves_numpy_alone(service):
    state = np.random.get_state()[1].copy()
    attack = build("textbugger", service)
    attack.constraints.clear()
    bugs = candidates(attack, "story")
    assert any(" " in bug and bug.replace(" ", "") == "story" for bug in bugs)
    assert bugs & {"sory", "stry", "stoy"}
    assert bugs & {"sotry", "stroy"}
    assert sum(not bug.isascii() for bug in bugs) == 5
    assert len(bugs & lexicons.wordnet_synonyms("story")) == 5
    assert candidates(attack, "story") == bugs
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize("kind", [constraints.SamePartOfSpeech, constraints.SimilarSentence])
@pytest.mark.parametrize("name", ["textfooler", "a2t"])
def test_each_stand_in_constraint_rejects_some_swaps_and_not_all(name, kind, service):
    attack, words = build(name, service), ["film", "good", "story", "small", "live", "great"]
    kept = [check for check in attack.constraints if isinstance(check, kind)]

    def offered(checks):
        attack.constraints = checks
        attack.clear_cache()
        return {(word, swap) for word in words for swap in candidates(attack, word)}

    assert set() < offered(kept) < offered([])


def test_strict_adds_textfoolers_checks(service):
    strict, fooler = build("pwws", service, strict=True), build("textfooler", service)
    assert len(strict.constraints) == 2
    assert settings_of(strict.constraints) == settings_of(fooler.constraints)


def settings_of(part):
    """A part's kind and all its settings. A stand-in counts as the kind that it stands in for."""
    if isinstance(part, list):
        return list(map(settings_of, part))
    part = getattr(part, "typo", part)
    if not isinstance(part, textattack.shared.utils.ReprMixin):
        return part
    kind = next(each for each in type(part).__mro__ if each.__module__.startswith("textattack"))
    if isinstance(part, constraints.SentenceEncoder):
        kind = constraints.SentenceEncoder
    loaded = ("model", "model_name", "service", "sim_metric", "_embed", "_known", "_pos_tag_cache", "_tfhub_url")
    return kind, {name: settings_of(value) for name, value in vars(part).items() if name not in loaded}


@pytest.mark.parametrize(
    ("name", "published"),
    list(zip(ATTACKS, ["PWWSRen2019", "TextFoolerJin2019", "TextBuggerLi2018", "A2TYoo2021"], strict=True)),
)
def test_each_recipe_has_textattacks_parts_and_settings(name, published, service, nltk_data, vectors, monkeypatch):
    published = getattr(textattack.attack_recipes, published)
    monkeypatch.setattr(sys.modules[published.__module__], "Attack", lambda _goal, *parts: parts)
    monkeypatch.setitem(vars(sys.modules[constraints.SBERT.__module__]), "sentence_transformers", Mock())
    # TextAttack's wheel lacks a file of homoglyphs.
    monkeypatch.setitem(vars(textattack.transformations.word_swaps.word_swap_homoglyph_swap), "open", mock_open())
    stock, local = (
        Toolkit(Recipe(name, each), Client(service, 0), lexicons.find("wordnet")) for each in ("stock", "wordnet")
    )
    checks, swap, method = published.build(stock.model)
    ours, stand_ins = Recipe(name).parts(stock), Recipe(name).parts(local)
    assert settings_of([ours[0], ours[2]]) == settings_of([checks, method])
    assert name == "pwws" or settings_of(ours[1]) == settings_of(swap)  # WordNet's swaps have a test of their own
    needed = [check for check in checks if type(check).__name__ != "WordEmbeddingDistance"]
    assert settings_of([stand_ins[0], stand_ins[2]]) == settings_of([needed, method])
    most = [getattr(getattr(x, "transformations", [x])[-1], "max_candidates", None) for x in (stand_ins[1], swap)]
    assert most[0] == most[1]


@pytest.fixture
def masked_lm(small_bert, tmp_path, monkeypatch):
    """A random masked language model in place of BERT."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(small_bert, max_position_embeddings=512)
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path / "lm")
    transformers.AutoTokenizer.from_pretrained(small_bert).save_pretrained(tmp_path / "lm")
    monkeypatch.setattr(swaps, "MASKED_LM", str(tmp_path / "lm"))
    return swaps.MASKED_LM


def test_deepwordbug_has_textattacks_parts_and_seeded_typos(service, nltk_data):
    stock = textattack.attack_recipes.DeepWordBugGao2018.build(TextAttackWrapper(service.model, service.tokenizer))
    checks, swap, method = Recipe("deepwordbug").parts(Toolkit(Recipe("deepwordbug"), Client(service, 0), None))
    assert settings_of(checks) == settings_of(stock.pre_transformation_constraints + stock.constraints)
    assert settings_of(swap) == settings_of(stock.transformation)
    assert method.wir_method == stock.search_method.wir_method
    assert candidates(build("deepwordbug", service), "story") == candidates(build("deepwordbug", service), "story")


def test_bae_has_textattacks_checks_and_candidates(service, nltk_data, masked_lm, monkeypatch):
    module = sys.modules[textattack.attack_recipes.BAEGarg2019.__module__]
    monkeypatch.setattr(module, "WordSwapMaskedLM", partial(module.WordSwapMaskedLM, masked_language_model=masked_lm))
    stock = module.BAEGarg2019.build(TextAttackWrapper(service.model, service.tokenizer))
    checks, swap, method = Recipe("bae").parts(Toolkit(Recipe("bae"), Client(service, 0), None))
    assert settings_of(checks) == settings_of(stock.pre_transformation_constraints + stock.constraints)
    assert method.wir_method == stock.search_method.wir_method
    ours = swap(search.QuickText(SENTENCE), indices_to_modify=[4])
    theirs = stock.transformation(textattack.shared.AttackedText(SENTENCE), indices_to_modify=[4])
    assert ours and [each.text for each in ours] == [each.text for each in theirs]


@pytest.mark.parametrize("name", ["deepwordbug", "bae"])
def test_an_attack_by_name_wins_with_any_wrong_label_and_loads_once(name, victim, service, lab, masked_lm):
    short, loads = Data("sample", max_words=12), swaps._masked_lm.cache_info().misses
    records = lab.run(Attack(victim, short, name, n=8))
    for (text, label), record in zip(short.texts(8), records.itertuples(), strict=True):
        (logits,) = service.ask([apply_edits(text, record.edits)])
        assert (record.outcome == "failure") == (logits.argmax() == label)
    assert (records.outcome == "success").any()
    assert swaps._masked_lm.cache_info().misses - loads == (name == "bae")


def test_the_sentence_encoder_takes_smaller_batches_when_memory_runs_out():
    def hold_two(_module, _args, batch):
        if len(batch["input_ids"]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    place = torch.device("cpu"), torch.float32
    embed, sentences = constraints._Embed(*place), [SENTENCE[:length] for length in range(10, 80, 10)]
    expected = torch.stack(embed(sentences, None))
    with constraints._encoder(*place)[0].register_forward_pre_hook(hold_two, with_kwargs=True):
        torch.testing.assert_close(torch.stack(embed(sentences, None)), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def vectors(monkeypatch):
    vectors = textattack.shared.WordEmbedding(np.eye(2), {"a": 0, "b": 1}, {0: "a", 1: "b"}, np.array([[0, 1], [1, 0]]))
    monkeypatch.setattr(textattack.shared.WordEmbedding, "counterfitted_GLOVE_embedding", lambda: vectors)
    return vectors


def test_stock_resources_are_textattacks_own(service, vectors):
    attack = search.build(Recipe("textfooler", "stock"), Client(service, 0), 10, None)
    assert attack.transformation.embedding is vectors
    assert [type(c).__name__ for c in attack.constraints] == ["WordEmbeddingDistance", "SamePartOfSpeech", "SharedUSE"]


def test_each_stock_encoder_is_loaded_once(service, vectors, monkeypatch):
    loaded = []

    def load(name):
        loaded.append(name)
        return Mock(return_value=torch.ones(1, 2), encode=lambda _: np.ones((1, 2)))

    for kind, library in [(constraints.UniversalSentenceEncoder, "hub"), (constraints.SBERT, "sentence_transformers")]:
        monkeypatch.setitem(vars(sys.modules[kind.__module__]), library, Mock(load=load, SentenceTransformer=load))
    for name in 2 * ["textfooler", "textbugger", "a2t"]:
        checks = search.build(Recipe(name, "stock"), Client(service, 0), 10, None).constraints
        (encoder,) = (check for check in checks if isinstance(check, constraints.SentenceEncoder))
        assert encoder.encode(["a"]).tolist() == [[1, 1]]
    assert loaded == ["https://tfhub.dev/google/universal-sentence-encoder/3", "stsb-distilbert-base"]
    assert (encoder.metric, encoder.threshold) == ("cosine", 0.9)
    constraints._stock_encoder.cache_clear()


def test_what_a_stock_recipe_lacks_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("TA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stock_resources, "find_spec", lambda module: module != "tensorflow_hub")
    for recipe in (Recipe("textfooler", "stock"), Recipe("textbugger", "stock"), Recipe("a2t", "stock", strict=True)):
        with pytest.raises(ModuleNotFoundError, match=r"needs tensorflow_hub: .*\[stock\] extra"):
            stock_resources.check_stock(recipe)
    for recipe in (Recipe("textfooler"), Recipe("pwws", "stock"), Recipe("a2t", "stock")):
        stock_resources.check_stock(recipe)
    (tmp_path / "word_embeddings").mkdir()
    (tmp_path / "word_embeddings" / "paragramcf").write_text("503 Service Unavailable")
    with pytest.raises(DataError, match=r"delete .*paragramcf"):
        stock_resources.check_stock(Recipe("a2t", "stock"))


@pytest.mark.parametrize("lexicon", ["counter-fitted", "wordnet"])
def test_a_replaced_word_list_is_measured_anew(lexicon, victim, sample, lab, put, monkeypatch):
    monkeypatch.setattr(lexicons, "local_file", lambda _: paths.user_file("list.json.gz"))
    attack, texts = Attack(victim, sample, Recipe("pwws", lexicon), n=8), sample.texts(8)
    for only in ("bad", "best"):
        table = {word: [only] for text, _ in texts for word in text.split()}
        put(
            "list.json.gz",
            [{"n": {"lemmas": table, "irregular": {}, "endings": []}} if lexicon == "wordnet" else table],
        )
        pairs = zip(texts, lab.run(attack).edits, strict=True)
        new = {word for (text, _), its in pairs for word in apply_edits(text, its).split() if word not in text.split()}
        assert {word.strip(".,'\"") for word in new} == {only}
        assert lexicon != "wordnet" or lexicons.wordnet_synonyms(texts[0].text.split()[1]) == {only}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_gradient_is_textattacks(service, mode):
    net = tiny.model(hidden_dropout_prob=0, attention_probs_dropout_prob=0)  # TextAttack's wrapper trains
    tokenizer = type(tiny.tokenizer())(
        tokenizer_object=tiny.tokenizer().backend_tokenizer, pad_token="[PAD]", model_max_length=12
    )
    with mode():
        ours = TextAttackWrapper(net, tokenizer).get_grad(tiny.text(10))
    theirs = textattack.models.wrappers.HuggingFaceModelWrapper(net, tokenizer).get_grad(tiny.text(10))
    np.testing.assert_allclose(ours["gradient"], theirs["gradient"], atol=1e-5)


def test_a_generator_is_driven_from_its_clean_output(lab):
    t5, sample = Victim("google-t5/t5-small", task="translate English to German: "), Data("sample", max_words=11)
    attack = Attack(t5, sample, Recipe("textbugger", "wordnet", max_queries=40), n=2)
    records = lab.run({"attack": attack, "replay": Replay(attack), "clean": Predict(t5, sample, n=2)})
    service = serve(*load_victim(t5), t5.task)
    for (text, _), record in zip(sample.texts(2), records["attack"].itertuples(), strict=True):
        reference, output = service.ask([text, apply_edits(text, record.edits)])
        assert record.bleu == pytest.approx(sacrebleu.sentence_bleu(output, [reference]).score / 100, abs=1e-4)
    assert records["attack"].bleu.mean() < 0.9
    assert records["replay"].bleu.tolist() == [[each] for each in records["attack"].bleu]
    assert records["clean"].bleu.tolist() == [[1.0], [1.0]]


@pytest.mark.parametrize(
    "text", ["", "!!!", "good", "a <SPLIT> b good film here now", "İyi film, çok güzel 电影 👍 good story here"]
)
@pytest.mark.parametrize("name", ATTACKS)
def test_odd_texts_do_not_stop_a_run(name, text, service):
    record = search.search(
        Recipe(name, "wordnet", max_changed=1), Client(service, 0), text, 1, lexicons.find("wordnet")
    )
    if record["outcome"] == "success":
        assert service.ask([apply_edits(text, record["edits"])])[0].softmax(-1)[0] > 0.6
    assert record["queries"] >= 1


@given(st.text("ab é", max_size=8), st.text("ab é", max_size=8))
def test_an_edit_rebuilds_the_text(before, after):
    assert apply_edits(before, [edit_between(before, after)]) == after


def test_an_edit_holds_only_what_changed():
    assert edit_between("a lovely day", "a lov ely day") == [5, 5, " "]


def test_no_attack_downloads_anything_or_loads_tensorflow(victim, tmp_path):
    load_victim(victim)
    constraints._encoder(torch.device("cpu"), torch.float32)  # the one model that attacks fetch
    script = f"""
import os, sys
from dynattn_lite.lab import Attack, Data, Lab, Recipe, Victim
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
victim, lab = Victim({victim.model!r}, Data("sample"), epochs=3, learning_rate=3e-3), Lab({str(tmp_path)!r})
lab.run({{name: Attack(victim, Data("sample"), name, n=2) for name in ("greedy", "preamble")}})
assert not {{"textattack", "nltk"}} & set(sys.modules)
before = dict(os.environ)
lab.run({{name: Attack(victim, Data("sample"), Recipe(name, "wordnet"), n=4) for name in {[*ATTACKS, "deepwordbug"]}}})
assert "textattack" in sys.modules and "tensorflow" not in sys.modules
assert all(os.environ.get(name) == before.get(name) for name in ("HF_HOME", "TOKENIZERS_PARALLELISM"))
"""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "TA_CACHE_DIR": str(tmp_path / "ta")}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "ta" / "post_install_check_3").exists()


def test_an_averaging_attacker_sees_the_mean_of_fresh_draws_and_pays_for_each(service):
    texts = [SENTENCE, "a dull and tired film with nothing to say about anything at all"]
    with service.defended((DefensiveDropout(0.3),)):
        draws = torch.stack(Client(service, 7)([text for text in texts for _ in range(4)])).softmax(-1)
        client = Client(service, 7)
        goal = goals.ConfidentlyWrong(TextAttackWrapper.of(client), 0.6, draws=4)
        seen = goal._call_model([textattack.shared.AttackedText(text) for text in texts])
    assert len(set(draws[:4, 0].tolist())) == 4
    assert np.allclose(seen, torch.stack([draws[:4].mean(0), draws[4:].mean(0)]))
    assert client.queries == 8


def test_averaged_draws_count_against_the_query_budget(victim, sample, lab):
    recipe = Recipe("pwws", max_queries=30, draws=4)
    records = lab.run(Attack(victim, sample, recipe, DynamicAttention(), n=6))
    assert records.queries.max() == 28
    assert (records.queries % 4 == 0).all()
    with pytest.raises(ValueError, match="max_queries"):
        Recipe("pwws", max_queries=3, draws=4)
    with pytest.raises(ValueError, match="cannot average"):
        Attack(Victim("any", task="summarize: "), sample, recipe, n=1)
