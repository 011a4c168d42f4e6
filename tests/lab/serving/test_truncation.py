import copy
from unittest.mock import patch

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer

from dynattn_lite.lab.serving.truncation import readable_part, readable_span

WORDS = ["the", "film", "was", "unforgettably", "dull,", "naïve", "好", "🙂", "x" * 12]
LIMIT = 40


@pytest.fixture(scope="module", params=["wordpiece", "slow", "bytes"])
def any_tokenizer(request, small_bert):
    if request.param != "bytes":
        return transformers.AutoTokenizer.from_pretrained(small_bert, use_fast=request.param != "slow")
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator(["the film was dull"] * 3, show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer)


@pytest.fixture(scope="module", params=["right", "left"])
def tokenizer(request, any_tokenizer):
    tokenizer = copy.deepcopy(any_tokenizer)
    tokenizer.truncation_side = request.param
    return tokenizer


@given(words=st.lists(st.sampled_from(WORDS), min_size=5, max_size=60))
def test_it_keeps_as_many_whole_words_as_fit(tokenizer, words):
    def keep(count):
        return " ".join(words[-count:] if tokenizer.truncation_side == "left" else words[:count])

    def fits(text):
        return len(tokenizer(text)["input_ids"]) <= LIMIT

    part = readable_part(tokenizer, " ".join(words), LIMIT)
    count = len(part.split())
    assert part == keep(count)
    assert fits(part)
    assert count == len(words) or not fits(keep(count + 1))


@pytest.mark.parametrize("text", ["", " ", "  the film \n"])
def test_a_text_that_fits_is_unchanged(tokenizer, text):
    assert readable_span(tokenizer, text, LIMIT) == (0, len(text))


def test_a_text_without_spaces_is_cut_anywhere(tokenizer):
    part = readable_part(tokenizer, "好" * 5000, LIMIT)
    assert LIMIT - 3 <= len(tokenizer(part)["input_ids"]) <= LIMIT


def test_spaces_that_make_no_token_do_not_count(small_bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_bert)
    assert readable_part(tokenizer, " " * 9000 + "the " * 99, 5).split() == ["the"] * 3


def test_a_huge_text_is_never_tokenized_whole(small_bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_bert)
    with patch.object(type(tokenizer), "__call__", autospec=True, side_effect=type(tokenizer).__call__) as call:
        assert readable_part(tokenizer, "the film " * 100_000, 6) == "the film the film"
    assert 0 < sum(len(each.args[1]) for each in call.call_args_list) < 1000
