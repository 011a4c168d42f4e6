"""The ways in which people call a model."""

import subprocess
import sys

import peft
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from dynattn_lite import DefensiveDropout, DynamicAttention, UnsupportedModelError, defend, record_attention

EVERY_TOKEN = DynamicAttention(m=(1, 1))
BERT = tiny.model()


def chosen_by(net, inputs):
    with defend(net, EVERY_TOKEN, tokenizer=tiny.tokenizer()), record_attention(net) as seen:
        tiny.logits(net, inputs)
    assert all(torch.equal(layer, seen.chosen[0]) for layer in seen.chosen)
    return seen.chosen[0]


def is_text(ids):
    return (ids > tiny.MASK) | (ids == tiny.UNK)


words = st.lists(st.sampled_from(["w1", "w2", "w3", "[MASK]", "[SEP]", "unknown"]), max_size=8).map(" ".join)


@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from(["left", "right"]),
    st.booleans(),
)
def test_text_and_only_text_can_be_chosen(pairs, paired, side, as_embeddings):
    first, second = map(list, zip(*pairs, strict=True))
    inputs = dict(tiny.tokenizer(side)(first, second if paired else None, padding=True, return_tensors="pt"))
    expected = is_text(inputs["input_ids"])
    if as_embeddings:
        inputs["inputs_embeds"] = BERT.get_input_embeddings()(inputs.pop("input_ids"))
    assert torch.equal(chosen_by(BERT, inputs), expected)


def test_perturbed_embeddings_keep_the_tokenizers_frame():
    inputs = dict(tiny.batch(9, 4))
    ids = inputs.pop("input_ids")
    embeds = BERT.get_input_embeddings()(ids)
    assert torch.equal(chosen_by(BERT, inputs | {"inputs_embeds": embeds + 0.01}), is_text(ids))


def test_padding_is_read_from_the_mask():
    inputs = tiny.batch(9)
    inputs["attention_mask"][0, 6:] = 0
    assert chosen_by(tiny.model("gpt2"), inputs)[0].nonzero().flatten().tolist() == [1, 2, 3, 4, 5]


def test_positional_arguments_and_no_mask():
    inputs = tiny.batch(20)
    with defend(BERT, EVERY_TOKEN, tokenizer=tiny.tokenizer()), torch.no_grad():
        tiny.assert_close(BERT.bert(inputs["input_ids"]).pooler_output, BERT.bert(**inputs).pooler_output)


@pytest.mark.parametrize("config", [peft.PrefixTuningConfig, peft.PromptTuningConfig])
def test_virtual_tokens_are_never_chosen(config):
    net = peft.get_peft_model(tiny.model(), config(task_type="SEQ_CLS", num_virtual_tokens=5)).eval()
    inputs = tiny.batch(20, 9)
    assert torch.equal(chosen_by(net, inputs), torch.nn.functional.pad(is_text(inputs["input_ids"]), (5, 0)))
    stock = tiny.logits(net, inputs)
    with defend(net, DynamicAttention(beta=1), tokenizer=tiny.tokenizer()):
        tiny.assert_close(tiny.logits(net, inputs), stock)
    results = []
    for each in (inputs, tiny.batch(20), tiny.batch(20, 40)):
        with defend(net, *tiny.DEFENCES["fusion"], tokenizer=tiny.tokenizer(), seed=0):
            results.append(net(**each).logits[0])
        tiny.assert_close(results[-1], results[0])
    tiny.assert_differs(results[0], stock[0])
    results[0].sum().backward()
    assert net.prompt_encoder["default"].embedding.weight.grad.abs().sum() > 0


ADAPTERS = {
    "lora": lambda: peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=5),
    "prompt": lambda: peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=5),
}


@pytest.mark.parametrize(
    ("kind", "adapter"), [*(("bert", each) for each in ADAPTERS), ("roberta", "lora"), ("gpt2", "prefix")]
)
def test_an_adapter_added_after_the_defence_is_honoured(kind, adapter):
    def tuned(net):
        return peft.get_peft_model(net, ADAPTERS[adapter]()).eval()

    inputs, options = tiny.batch(20, 9), {"tokenizer": tiny.tokenizer(), "seed": 0}
    stock = tiny.logits(first := tuned(tiny.model(kind)), inputs)
    with defend(first, *tiny.DEFENCES["fusion"], **options):
        expected = tiny.logits(first, inputs)
    with defend(net := tiny.model(kind), *tiny.DEFENCES["fusion"], **options):
        assert torch.equal(tiny.logits(later := tuned(net), inputs), expected)
    assert torch.equal(tiny.logits(later, inputs), stock)


def test_two_tuned_prompts_on_one_defended_model_are_refused():
    with defend(net := tiny.model(), tokenizer=tiny.tokenizer()):
        peft.get_peft_model(net, ADAPTERS["prompt"]())
        with pytest.raises(UnsupportedModelError, match="which adapter"):
            peft.get_peft_model(net, ADAPTERS["prefix"]())


@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_empty_and_one_token_texts(kind):
    net = tiny.model(kind)
    bare = {"input_ids": torch.tensor([[9], [tiny.PAD]]), "attention_mask": torch.tensor([[1], [0]])}
    for inputs in (tiny.batch(0), tiny.batch(1), tiny.batch(0, 1, 12), bare):
        for defences in [(EVERY_TOKEN,), tiny.DEFENCES["fusion"]]:
            with defend(net, *defences, tokenizer=tiny.tokenizer()):
                assert tiny.logits(net, inputs).isfinite().all()


@pytest.mark.parametrize("backend", ["sdpa", "eager"])
@pytest.mark.parametrize("defences", tiny.DEFENCES.values(), ids=tiny.DEFENCES)
def test_gradients_match_finite_differences(defences, backend):
    net, inputs = tiny.model(backend=backend).double(), tiny.batch(10, 6)
    embeds = net.get_input_embeddings()(inputs["input_ids"]).detach().requires_grad_()

    def forward(x):
        with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0):
            return net(inputs_embeds=x, attention_mask=inputs["attention_mask"]).logits

    assert torch.autograd.gradcheck(forward, embeds, fast_mode=True)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("kind", tiny.GENERATORS)
def test_generate(kind, beams):
    net, inputs = tiny.model(kind), tiny.batch(20, 9)
    options = {
        "max_new_tokens": 8,
        "min_new_tokens": 8,
        "num_beams": beams,
        "output_logits": True,
        "return_dict_in_generate": True,
    }

    def generate(*defences, **more):
        with (
            defend(net, *defences, tokenizer=tiny.tokenizer(), seed=0),
            record_attention(net, decoder=True, maps=False) as seen,
        ):
            return torch.stack(net.generate(**inputs, **options, use_cache=False, **more).logits), seen

    stock = torch.stack(net.generate(**inputs, **options).logits)
    with defend(net, DynamicAttention(beta=0.3, keep=0.1, m=(0.3, 0.5)), tokenizer=tiny.tokenizer(), seed=0):
        cached = torch.stack(net.generate(**inputs, **options).logits)
    encoder_only, seen = generate(DynamicAttention(beta=0.3, keep=0.1, m=(0.3, 0.5)))
    tiny.assert_close(cached, encoder_only)
    tiny.assert_differs(cached, stock)
    assert [bool(layer.any()) for layer in seen.chosen] == [True] * tiny.LAYERS + [False] * 8 * tiny.LAYERS
    both, seen = generate(DynamicAttention(beta=0.3, keep=0.1, m=(0.3, 0.5), decoder=True))
    tiny.assert_differs(both, encoder_only)
    assert seen.chosen[-1].any()
    tiny.assert_differs(generate(DefensiveDropout(decoder=True))[0], generate(DefensiveDropout())[0])


@pytest.mark.parametrize("kind", tiny.GENERATORS)
def test_a_defended_second_stack_generates_only_without_its_cache(kind):
    net, inputs = tiny.model(kind), tiny.batch(12)
    with defend(net, DynamicAttention(decoder=True), tokenizer=tiny.tokenizer()):
        with pytest.raises(UnsupportedModelError, match="use_cache=False"):
            net.generate(**inputs, max_new_tokens=3, min_new_tokens=3)
        output = net.generate(**inputs, max_new_tokens=3, min_new_tokens=3, use_cache=False)
    assert output.shape[1] == 4


def test_pipeline():
    classify = transformers.pipeline(
        "text-classification", model=tiny.model(), tokenizer=tiny.tokenizer(), device="cpu"
    )
    stock = classify(tiny.text(20))
    with defend(classify.model, EVERY_TOKEN, tokenizer=classify.tokenizer):
        defended = classify(tiny.text(20))[0]["score"]
        assert defended == pytest.approx(float(tiny.logits(classify.model, tiny.batch(20)).softmax(-1).max()), abs=1e-5)
    assert defended != pytest.approx(stock[0]["score"], abs=1e-3)
    assert classify(tiny.text(20)) == stock
    with pytest.raises(TypeError, match=r"pipeline\.model"):
        defend(classify, EVERY_TOKEN, tokenizer=classify.tokenizer)


def test_importing_the_core_pulls_in_nothing_heavy():
    code = (
        "import sys, dynattn_lite; assert 'torch' not in sys.modules; from dynattn_lite import *; "
        "print([m for m in ('textattack', 'pandas', 'dynattn_lite.lab') if m in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
