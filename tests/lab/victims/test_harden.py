import copy
import random
import sys
import warnings
from dataclasses import replace

import datasets
import pandas as pd
import peft
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite import DynamicAttention, defend, is_defended, load, stored_defences
from dynattn_lite.lab import Data, Practice, Sparring, Victim, harden, load_victim
from dynattn_lite.lab.data import lexicons
from dynattn_lite.lab.victims import checkpoint, rewording
from dynattn_lite.lab.victims.consistency import WordConsistency
from dynattn_lite.lab.victims.copies import CopyMaker
from dynattn_lite.lab.victims.harden import adversarial_copies
from dynattn_lite.lab.victims.hardening import RECOMMENDED
from dynattn_lite.lab.victims.store import weights
from dynattn_lite.lab.victims.train import train
from dynattn_lite.lab.victims.train_step import TrainStep

HARDEN = sys.modules["dynattn_lite.lab.victims.harden"]
TEXTS, LABELS = zip(*Data("sample", "train", 16).texts(32), strict=True)


@pytest.fixture
def pair(victim):
    return load_victim(victim)


@pytest.fixture
def unjudged(monkeypatch):
    """Random weights learn nothing from so few texts, and `harden` would refuse the result."""
    monkeypatch.setattr("dynattn_lite.lab.victims.harden.check_recall", lambda *_: None)


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def logits(model, tokenizer):
    with torch.no_grad():
        return model(**tokenizer(list(TEXTS), padding=True, return_tensors="pt").to(model.device)).logits


def copies(model, tokenizer, texts, settings):
    """The two batches of one step, each with the embeddings that the model read and its loss."""
    seen = []

    def learn(batch, _alignment):
        with model.get_input_embeddings().register_forward_hook(lambda *call: read.append(call[-1].detach())):
            loss = model(**batch.to(model.device), labels=torch.tensor(LABELS[: len(texts)]).to(model.device)).loss
        loss.backward()
        seen.append((batch["input_ids"], read[-1], loss.item()))

    read = []
    torch.manual_seed(0)
    CopyMaker(model, tokenizer, 128, settings).backward_with_copies(texts, learn)
    return seen


def test_it_gives_the_weights_of_the_labs_victim(victim, pair):
    in_lab = Victim(weights(victim), Data("sample", max_words=16), "fine", 2, 1e-4, 32, seed=3, hardening=RECOMMENDED)
    before = copy.deepcopy(pair[0])
    model = harden(*pair, TEXTS, LABELS, 3, epochs=2, held_out=Data("sample", "validation", 16).texts(20))
    assert model is pair[0] and not model.training and not same(model, before)
    assert same(model.cpu(), train(in_lab)[0]) and not same(model, train(replace(in_lab, hardening=None))[0])


@pytest.mark.parametrize("gradients_off", [torch.no_grad, torch.inference_mode])
def test_it_trains_alike_where_the_caller_has_switched_gradients_off(victim, pair, gradients_off):
    usual = harden(*copy.deepcopy(pair), TEXTS, LABELS, epochs=1)
    labs = train(in_lab := replace(victim, epochs=1))[0]
    with gradients_off():
        assert same(harden(*pair, TEXTS, LABELS, epochs=1), usual) and same(train(in_lab)[0], labs)
        assert not torch.is_grad_enabled()


def test_the_gradient_makes_the_copy_harder_than_chance_does(pair):
    def loss(**settings):
        return copies(*pair, TEXTS, Sparring(**{"push": 0} | settings))[1][2]

    clean = copies(*pair, TEXTS, Sparring())[0][2]
    assert loss(changed=0) == clean < loss(choices=1) < loss(choices=16) < loss(choices=16, push=0.5)


def test_the_push_has_its_length_and_spares_special_tokens(pair):
    model, tokenizer = pair
    table = model.get_input_embeddings()
    (_, clean, _), (ids, pushed, _) = first, _ = copies(model, tokenizer, TEXTS, Sparring(push=0.5))
    assert torch.equal(clean, table(first[0]))
    shift = pushed - table(ids)
    assert torch.allclose(shift.norm(dim=(1, 2)), 0.5 * table.weight.norm(dim=1).mean(), rtol=1e-3)
    framing = torch.tensor([tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id]).to(ids)
    assert not shift[torch.isin(ids, framing)].any()


def test_a_copy_changes_its_share_of_the_words(pair, monkeypatch):
    monkeypatch.setattr("dynattn_lite.lab.victims.copies.draw_replacement", lambda *_: "z")
    _, (ids, _, _) = copies(*pair, ["the film is good , and the story is funny ."], Sparring(changed=0.3))
    assert ids[0].tolist().count(pair[1].convert_tokens_to_ids("z")) == 3


def test_each_round_changes_other_words(pair, monkeypatch):
    monkeypatch.setattr("dynattn_lite.lab.victims.copies.draw_replacement", lambda *_: "z")
    steps = copies(*pair, ["the film is good , and the story is funny ."], Sparring(changed=0.3, rounds=4))
    assert [ids[0].tolist().count(pair[1].convert_tokens_to_ids("z")) for ids, _, _ in steps] == [0, 3, 6, 9, 9]


def test_a_neighbour_is_one_of_the_nearest_whole_words_and_never_the_most_harmful(pair):
    model, tokenizer = pair
    words = [each for each in tokenizer.vocab if len(each) > 1 and each.isalpha()]
    table = model.get_input_embeddings().weight.detach()[tokenizer.convert_tokens_to_ids(words)]
    centred = table - table.mean(0)
    cosines = torch.cosine_similarity(centred, centred[words.index("good")][None])
    nearest = {words[place] for place in cosines.topk(17).indices} - {"good"}
    maker, direction = CopyMaker(model, tokenizer, 128, Sparring(1, 64, neighbours=1)), table[words.index("bad")]
    pieces, gradients = ["", "good", ""], direction.cpu().expand(1, 3, -1)
    drawn = {maker._reword([pieces], [pieces], gradients, random.Random(seed))[0][1] for seed in range(20)}
    assert drawn <= nearest - {max(nearest, key=lambda word: table[words.index(word)] @ direction)}


def test_the_consistency_loss_compares_each_changed_token_with_the_word_that_stood_there(pair, monkeypatch):
    model, tokenizer = pair
    monkeypatch.setattr("dynattn_lite.lab.victims.copies.draw_replacement", lambda *_: "zq")
    texts, seen = ["the film is good", "a dull , slow story"], []

    def keep(batch, alignment):
        outputs = model(**batch.to(model.device), output_hidden_states=True)
        outputs.logits.sum().backward()
        seen.append((outputs, alignment))

    made = CopyMaker(model, tokenizer, 128, Sparring(changed=0.5)).backward_with_copies(texts, keep)
    before, after = (outputs.hidden_states[1] for outputs, _ in seen)
    centre = torch.cat([before[0, 1:5], before[1, 1:6]]).mean(0)
    distances = []
    for row, copied in enumerate(made):
        place = 1
        for index, word in enumerate(copied.split()):  # each word has one token, and "zq" has two
            for _ in range(2 if word == "zq" else 0):
                distances.append(
                    1 - torch.cosine_similarity(after[row, place] - centre, before[row, index + 1] - centre, 0)
                )
                place += 1
            place += word != "zq"
    assert len(distances) == 8
    torch.testing.assert_close(WordConsistency(*seen[0]).loss(*seen[1]), torch.stack(distances).mean())


@pytest.mark.parametrize("kind", ["fine", "prompt", "with dynamic attention"])
def test_the_consistency_loss_reaches_the_weights(victim, kind):
    def trained(copies):
        hardening = Practice(DynamicAttention(), True, copies) if kind == "with dynamic attention" else copies
        tuning = "prompt" if kind == "prompt" else "fine"
        return train(replace(victim, tuning=tuning, epochs=1, train_texts=32, hardening=hardening))[0]

    without = trained(Sparring())
    assert same(trained(Sparring()), without) and not same(trained(Sparring(consistency=5)), without)


@pytest.mark.parametrize(("kind", "layers"), [("bert", 2), ("bert", 1), ("distilbert", 2)])
def test_skipping_the_unread_tokens_changes_no_gradient_and_spares_a_users_own_class(pair, kind, layers):
    tokenizer, rows = pair[1], Data("sample", "train", 16).texts(4)
    stock = tiny.model(kind, vocab_size=len(tokenizer), num_hidden_layers=layers)
    own = type("OwnForSequenceClassification", (type(stock),), {"__module__": __name__})(stock.config).eval()
    own.load_state_dict(stock.state_dict())
    rows = [row._replace(label=row.label % stock.num_labels) for row in rows]

    def step(model):
        finished = []
        hook = model.base_model.register_forward_hook(lambda _m, _i, outputs: finished.append(outputs[0].shape[1]))
        torch.manual_seed(0)
        with hook:
            TrainStep(model, tokenizer, Sparring(consistency=5)).backward_with_copies(rows, "float32", scale=1)
        return [weight.grad for weight in model.parameters()], max(finished)

    (gradients, tokens), (expected, all_tokens) = step(stock), step(own)
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-5)
    assert all_tokens > 1 and tokens == (1 if layers > 1 else all_tokens)
    assert stock.base_model(torch.tensor([[5, 6, 7]]))[0].shape[1] == 3


def test_the_attacks_typos_put_marks_inside_words():
    def marks(share):
        drawn = [rewording.draw_replacement("xylophonz", random.Random(seed), share) for seed in range(300)]
        return set("".join(drawn)) & set("-.*")

    assert (marks(0), marks(0.7)) == (set(), set("-.*"))


@pytest.mark.parametrize("text", ["?!", "a", "😀 \u200b", "电影很好看" * 9, "good " * 300, "[SEP] it's [MASK]"])
def test_any_text_has_a_copy(pair, text):
    assert all(loss > 0 for *_, loss in copies(*pair, [text, "a good film"], RECOMMENDED))


@given(st.text())
def test_pieces_make_up_their_text(text):
    assert "".join(rewording.split_into_pieces(text)) == text


@given(st.sampled_from(["great", "Boring", "not", "it", "don't", "naïve"]), st.integers())
def test_a_replacement_is_a_synonym_or_one_slip_away(word, seed):
    from nltk import edit_distance

    other = rewording.draw_replacement(word, random.Random(seed))
    synonyms = () if word in ("not", "it") else lexicons.wordnet_synonyms(word)
    assert other in synonyms or edit_distance(word, other, transpositions=True) <= 1


def test_it_saves_and_loads_again_and_again(pair, tmp_path):
    model, tokenizer = harden(*pair, TEXTS, LABELS, epochs=1), pair[1]
    for folder in (tmp_path / "first", tmp_path / "second"):
        with warnings.catch_warnings(action="error"):
            model.save_pretrained(folder)
            load_victim(Victim(folder))
        model, tokenizer = load(folder)
        assert not is_defended(model) and stored_defences(folder) == ()
        assert torch.allclose(logits(model, tokenizer), logits(*pair).cpu(), atol=1e-5)
    assert same(transformers.AutoModelForSequenceClassification.from_pretrained(folder), model)


def test_a_defence_on_a_hardened_model_is_saved_too(pair, tmp_path):
    model = harden(*pair, TEXTS, LABELS, epochs=1)
    with defend(model, DynamicAttention(0.5), tokenizer=pair[1]):
        model.save_pretrained(tmp_path)
    assert stored_defences(tmp_path) == (DynamicAttention(0.5),) and is_defended(load(tmp_path)[0])


def test_an_adapter_is_trained_and_its_base_is_not(victim, pair, tmp_path):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(weights(victim))
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2))
    before = copy.deepcopy(model.state_dict())
    harden(model, pair[1], TEXTS, LABELS, epochs=1, learning_rate=0.01).save_pretrained(tmp_path)
    moved = [name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])]
    assert moved and all("lora_" in name or "modules_to_save" in name for name in moved)
    loaded, tokenizer = load(tmp_path)
    assert torch.allclose(logits(loaded, tokenizer), logits(model, tokenizer), atol=1e-5)
    with pytest.raises(ValueError, match="is_trainable"):
        harden(loaded, tokenizer, TEXTS, LABELS)


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_virtual_tokens_are_trained_and_saved(victim, pair, tmp_path, kind, unjudged):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(weights(victim))
    model = peft.get_peft_model(base, kind(task_type="SEQ_CLS", num_virtual_tokens=2))
    harden(model, pair[1], TEXTS, LABELS, epochs=1, learning_rate=0.03).save_pretrained(tmp_path)
    assert torch.allclose(logits(*load(tmp_path)), logits(model, pair[1]), atol=1e-5)


def test_the_first_deberta_trains_where_the_hardware_has_bfloat16(pair, monkeypatch, unjudged):
    monkeypatch.setattr("dynattn_lite.lab.support.hardware.precision", lambda: "bfloat16")
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 24}
    model = transformers.DebertaForSequenceClassification(transformers.DebertaConfig(len(pair[1]), **sizes))
    assert not same(copy.deepcopy(model), harden(model, pair[1], TEXTS, LABELS, epochs=1))


def test_a_half_precision_decoder_with_no_padding_id(pair, unjudged):
    config = transformers.GPT2Config(vocab_size=len(pair[1]), n_embd=16, n_layer=1, n_head=2, n_positions=128)
    before = copy.deepcopy(model := transformers.GPT2ForSequenceClassification(config).bfloat16())
    harden(model, pair[1], TEXTS, ["LABEL_1" if each else "LABEL_0" for each in LABELS], learning_rate=0.01, epochs=1)
    assert {each.dtype for each in model.parameters()} == {torch.bfloat16} and not same(model, before)


def test_a_stopped_run_leaves_everything_as_it_was(pair, monkeypatch):
    before, tokens, state = copy.deepcopy(pair[0]), pair[1].backend_tokenizer.to_str(), torch.get_rng_state()
    backward, steps = TrainStep.backward, iter(range(3))

    def stopped(*args, **how):
        if next(steps, None) is None:
            assert not same(pair[0], before)
            raise KeyboardInterrupt
        backward(*args, **how)

    monkeypatch.setattr(TrainStep, "backward", stopped)
    with pytest.raises(KeyboardInterrupt):
        harden(*pair, TEXTS, LABELS)
    assert same(pair[0], before) and not any(each.requires_grad for each in pair[0].parameters())
    assert not pair[0].training and pair[1].backend_tokenizer.to_str() == tokens
    assert torch.equal(state, torch.get_rng_state())


def test_a_table_or_rows_train_as_two_lists_do(pair):
    frame = pd.DataFrame({"label": [["negative", "positive"][each] for each in LABELS], "text": TEXTS})
    expected = harden(*copy.deepcopy(pair), TEXTS, LABELS, epochs=1)
    for table in (frame, datasets.Dataset.from_pandas(frame), list(zip(TEXTS, LABELS, strict=True))):
        assert same(harden(*copy.deepcopy(pair), table, epochs=1), expected)


def test_no_held_out_text_is_trained_on_even_as_a_duplicate(pair, monkeypatch):
    trained, checked = [], []
    monkeypatch.setattr(HARDEN, "fit", lambda _model, _tokenizer, rows, **_: trained.extend(rows))
    answers_of = HARDEN.answers_of
    monkeypatch.setattr(HARDEN, "answers_of", lambda *args: checked.extend(args[2]) or answers_of(*args))
    harden(*pair, [*TEXTS, *map(str.upper, TEXTS)], 2 * LABELS)
    trained, checked = ({row.text.lower() for row in rows} for rows in (trained, checked))
    assert checked and not trained & checked and len(trained | checked) == len(TEXTS)


def test_a_stopped_run_resumes_from_its_own_checkpoint_and_no_other(pair, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)
    backward, steps = TrainStep.backward, []

    def run(start, stop_after=None):
        def counted(*args, **how):
            if len(steps) == stop_after:
                raise KeyboardInterrupt
            steps.append(backward(*args, **how))

        steps.clear()
        monkeypatch.setattr(TrainStep, "backward", counted)
        return harden(*copy.deepcopy(start), TEXTS, LABELS, epochs=2, checkpoint=tmp_path / "new" / "folder")

    unbroken = run(pair)
    with pytest.raises(KeyboardInterrupt):
        run(pair, stop_after=3)
    assert same(run(pair), unbroken) and len(steps) == 1
    assert not list((tmp_path / "new" / "folder").iterdir())
    with pytest.raises(KeyboardInterrupt):
        run(pair, stop_after=3)
    with pytest.warns(UserWarning, match="other weights"):
        run((unbroken, pair[1]))
    assert len(steps) == 4


def test_adversarial_copies_fool_the_model_more_and_leave_it_alone(pair):
    model, tokenizer = pair
    before, text = copy.deepcopy(model), "a good and funny film , with a great story"
    found = adversarial_copies(model, tokenizer, text, "positive", n=8)
    assert len(set(found) - {text}) > 4 and found == adversarial_copies(model, tokenizer, text, 1, n=8)
    chances = model(**tokenizer([text, *found], padding=True, return_tensors="pt").to(model.device)).logits.softmax(1)
    assert chances[1:, 1].mean() < chances[0, 1]
    assert same(model, before) and all(each.grad is None and not each.requires_grad for each in model.parameters())


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_huge_text_is_cut_to_the_end_that_the_model_reads(pair, side):
    model, tokenizer = pair
    tokenizer.truncation_side = side
    text = "good film " * 15_000 + "dull story " * 15_000
    read = "good" if side == "right" else "dull"
    (by_harden,) = adversarial_copies(model, tokenizer, text, 1, n=1)
    maker = CopyMaker(model, tokenizer, 128, RECOMMENDED)
    (by_lab,) = maker.backward_with_copies(
        [text], lambda batch, _: model(**batch.to(model.device)).logits[0, 0].backward()
    )
    for found in (by_harden, by_lab):
        assert len(found) < 2000 and {"good", "dull"} & set(found.split()) == {read}


@pytest.mark.parametrize(("kind", "side", "pad_id"), [("gpt2", "left", 0), ("llama", "right", 4)])
def test_a_decoder_is_trained_on_the_logits_that_each_text_has_alone(pair, kind, side, pad_id, unjudged):
    tokenizer = pair[1]
    tokenizer.padding_side = side
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    model = tiny.model(kind, vocab_size=len(tokenizer), pad_token_id=pad_id, **no_dropout)
    batches = []
    before = copy.deepcopy(model)
    model.register_forward_pre_hook(lambda _model, _args, inputs: batches.append(inputs), with_kwargs=True)
    harden(model, tokenizer, TEXTS, LABELS, epochs=1)
    largest = max(batches, key=lambda each: len(each["input_ids"]))
    batch = {name: rows.cpu() for name, rows in largest.items() if torch.is_tensor(rows)}
    assert not batch["attention_mask"].all()
    rows = zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True)
    alone = torch.cat([before(ids[mask][None]).logits for ids, mask in rows])
    torch.testing.assert_close(before(**batch).logits, alone, atol=1e-4, rtol=0)
    assert tokenizer.padding_side == side


def test_a_model_with_its_sizes_in_a_text_config_is_trained(pair, unjudged):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Gemma3Config(
        text_config={"vocab_size": len(pair[1]), "num_key_value_heads": 1, "head_dim": 8, **sizes},
        vision_config={"image_size": 16, "patch_size": 8, **sizes},
        mm_tokens_per_image=4,
    )
    model = transformers.Gemma3ForSequenceClassification(config)
    assert not same(copy.deepcopy(model), harden(model, pair[1], TEXTS, LABELS, epochs=1))


def test_modernbert_is_not_compiled_because_that_would_hide_its_embeddings(pair, unjudged):
    model = tiny.model("modernbert", vocab_size=len(pair[1]), reference_compile=True)
    model.model.embeddings.compiled_embeddings = lambda *_: pytest.fail("it ran compiled")
    assert not same(copy.deepcopy(model), harden(model, pair[1], TEXTS, LABELS, epochs=1))
