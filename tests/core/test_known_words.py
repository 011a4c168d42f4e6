"""Hiding a word must equal masking it by hand, where the words are found in the text and not in its tokens."""

import copy
import json
import re
from dataclasses import asdict
from functools import cache

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from dynattn_lite import DynamicAttention, KnownWords, ProTransformer, UnsupportedModelError, defend
from dynattn_lite.defences.words import WordList
from dynattn_lite.engine.tokens import SpecialTokens

EVEN = KnownWords([f"w{i}" for i in range(0, tiny.WORDS, 2)])
CLASSIFIERS = [kind for kind in tiny.CONFIGS if kind not in tiny.GENERATORS]
KNOWN = ("film", "great", "the", "unbelievably", "2004", "ab", "iphone", "t", "terrible")
OTHERS = ("films", "graet", "gr\u0435at", "believably", "axerophthol", "20", "ba", "thethe")


def masked_by_hand(inputs):
    ids = inputs["input_ids"]
    odd = (ids >= 5) & (ids % 2 == 0)  # w0 is token 5
    return {"input_ids": ids.masked_fill(odd, tiny.UNK), "attention_mask": inputs["attention_mask"] * ~odd}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_it_equals_a_mask_over_the_unknown_words(kind, side):
    net, inputs = tiny.model(kind), tiny.batch(20, 9, side=side)
    before, expected = tiny.logits(net, inputs), tiny.logits(net, masked_by_hand(inputs))
    with defend(net, EVEN, tokenizer=tiny.tokenizer(side)):
        tiny.assert_close(tiny.logits(net, inputs), expected)
        tiny.assert_close(tiny.logits(copy.deepcopy(net), inputs), expected)
    tiny.assert_differs(before, expected)
    tiny.assert_close(tiny.logits(net, inputs), before)
    assert inputs["attention_mask"].sum() == 33


@pytest.mark.parametrize("other", [DynamicAttention(0.3, (0.3, 0.3)), ProTransformer()])
def test_another_defence_sees_the_known_words_alone(other):
    net, inputs = tiny.model(), tiny.batch(20, 9)
    with defend(net, other, tokenizer=tiny.tokenizer()):
        expected = tiny.logits(net, masked_by_hand(inputs))
    with defend(net, other, EVEN, tokenizer=tiny.tokenizer()):
        tiny.assert_close(tiny.logits(net, inputs), expected)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize("text", ["{} w0 w2", "w0 {} w2", "w0 w2 {}"])
def test_no_output_tells_one_unknown_word_from_another(kind, text):
    net, tokenizer = tiny.model(kind, AutoModel), tiny.tokenizer()
    with defend(net, EVEN, tokenizer=tokenizer), torch.no_grad():
        odd, other, unspelt, known = (
            net(torch.tensor([tokenizer.encode(text.format(word), add_special_tokens=False)])).last_hidden_state
            for word in ("w1", "w7", "typo", "w4")
        )
    tiny.assert_close(odd, other)
    tiny.assert_close(odd, unspelt)
    tiny.assert_differs(odd, known)


def test_a_prefix_stays_visible_without_a_mask_and_a_prompt_is_refused():
    peft = pytest.importorskip("peft")
    settings, inputs = {"task_type": "SEQ_CLS", "num_virtual_tokens": 3}, tiny.batch(12)
    net = peft.get_peft_model(tiny.model(), peft.PrefixTuningConfig(**settings)).eval()
    expected = tiny.logits(net, masked_by_hand(inputs))
    with defend(net, EVEN, tokenizer=tiny.tokenizer()):
        tiny.assert_close(tiny.logits(net, inputs), expected)
        tiny.assert_close(tiny.logits(net, {"input_ids": inputs["input_ids"]}), expected)
    with pytest.raises(UnsupportedModelError, match="prompt"):
        defend(peft.get_peft_model(tiny.model(), peft.PromptTuningConfig(**settings)), EVEN, tokenizer=tiny.tokenizer())


@cache
def real(name):
    return AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilgpt2",
        "google-t5/t5-small",
    ],
)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(KNOWN + OTHERS),
            st.sampled_from([str, str.capitalize, str.upper, lambda word: word[0] + word[1:].capitalize()]),
            st.sampled_from([" ", ", ", "-", "! ", " (", "...", "'", " '"]),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_real_tokens_are_hidden_with_their_whole_word(name, parts):
    tokenizer, text = real(name), "".join(case(word) + gap for word, case, gap in parts)
    unknown = [found.span() for found in re.finditer(r"\w+", text) if found[0].lower() not in KNOWN]
    encoded = tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
    expected = [any(a < end and start < b for a, b in unknown) for start, end in encoded["offset_mapping"][0].tolist()]
    expected = [hidden and token != "▁" for hidden, token in zip(expected, encoded.tokens(), strict=True)]
    positions = SpecialTokens.of(tokenizer).in_ids(encoded["input_ids"], None)
    assert WordList(tokenizer, KNOWN).missing(encoded["input_ids"], positions.text)[0].tolist() == expected


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-bert/bert-base-cased"])
@pytest.mark.parametrize("text", ["I don’t like “it”", "Café, or cafe\u0301?", "A naïve Straße", "三人の日本"])
def test_a_text_of_known_words_loses_nothing_in_any_script(name, text):
    tokenizer = real(name)
    ids = tokenizer(text, return_tensors="pt", add_special_tokens=False)["input_ids"]
    everywhere = torch.ones_like(ids, dtype=torch.bool)
    assert not WordList(tokenizer, KnownWords([text]).words).missing(ids, everywhere).any()
    left = tokenizer.decode(ids[~WordList(tokenizer, ["other"]).missing(ids, everywhere)])
    assert not any(each.isalpha() for each in left)


def test_words_are_counted_without_case_and_survive_json():
    defence = KnownWords.from_texts(["Don't go, GO!", "don't stop", "go_on"], count=2)
    assert defence.words == ("don", "go", "t")
    assert KnownWords(**json.loads(json.dumps(asdict(defence)))) == defence


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: KnownWords("one string"), "list of strings"),
        (lambda: KnownWords(["a", None]), "holds None"),
        (lambda: KnownWords(["?!"]), "no word"),
        (lambda: KnownWords.from_texts(["a b"], 2), "no word appears 2 times"),
        (lambda: KnownWords.from_texts(["a b"], 0), "count"),
        (lambda: defend(tiny.model(), EVEN), "tokenizer"),
        (lambda: defend(tiny.model("t5"), EVEN, tokenizer=tiny.tokenizer()), "one stack"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_it_raises_where_it_cannot_read_the_words():
    net = tiny.model("gpt2")
    with defend(net, EVEN, tokenizer=tiny.tokenizer()):
        with pytest.raises(UnsupportedModelError, match="embeddings"):
            net(inputs_embeds=torch.randn(1, 4, 32))
        with pytest.raises(UnsupportedModelError, match="use_cache=False"):
            cached = net(torch.tensor([[5, 6, 7]]), use_cache=True).past_key_values
            net(torch.tensor([[9]]), past_key_values=cached)


def test_a_pass_leaves_the_settings_of_a_tokenizer_that_other_threads_use():
    net, tokenizer, inputs = tiny.model(), copy.deepcopy(tiny.tokenizer()), tiny.batch(20, 9)
    with defend(net, EVEN, tokenizer=tokenizer):
        tokenizer.backend_tokenizer.enable_truncation(7)
        tiny.logits(net, inputs)
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 7
