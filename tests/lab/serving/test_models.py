"""Whatever the settings, a text in a batch gets the logits that the stock model gives it alone."""

import copy

import peft
import pytest
import tiny
import torch
import transformers

from dynattn_lite import defend
from dynattn_lite.lab.serving import models, serve, speed

TEXTS = [tiny.text(words, seed=words) for words in (9, 7, 12, 8)]


def tokenizer_with(**settings):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    return tokenizer


def alone(model, tokenizer, texts=TEXTS):
    return torch.cat([tiny.logits(model, tokenizer(text, truncation=True, return_tensors="pt")) for text in texts])


def gemma3():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    text = {"vocab_size": tiny.WORDS + 5, "num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 77}
    vision = {"image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(text_config=sizes | text, vision_config=sizes | vision, mm_tokens_per_image=4)
    torch.manual_seed(0)
    return transformers.Gemma3ForSequenceClassification(config).eval()


def xlnet():
    config = transformers.XLNetConfig(vocab_size=125, d_model=32, n_layer=2, n_head=2, d_inner=48, pad_token_id=0)
    return transformers.XLNetForSequenceClassification(config).eval()


CASES = {
    "pad ids differ": (lambda: tiny.model("llama"), {"pad_token": "[SEP]"}),
    "pad ids differ, nested": (gemma3, {"pad_token": "[SEP]"}),
    "no pad id in the model": (lambda: tiny.model("gpt2", pad_token_id=None), {}),
    "a negative pad id": (lambda: tiny.model("gpt2", pad_token_id=-1), {}),
    "left padding, absolute positions": (lambda: tiny.model("gpt2"), {"padding_side": "left"}),
    "left padding, first token read": (lambda: tiny.model("bert"), {"padding_side": "left"}),
    "right padding, last place read": (xlnet, {}),
}


@pytest.mark.parametrize(("build", "settings"), CASES.values(), ids=CASES)
def test_padding_changes_no_logits(build, settings, tmp_path):
    model, tokenizer = build(), tokenizer_with(**settings)
    expected = alone(model, tokenizer)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    batch = models.batch_tokenizer(model, tokenizer)(TEXTS, padding=True, return_tensors="pt")
    tiny.assert_close(tiny.logits(model, batch), expected)
    tiny.assert_close(torch.stack(serve(model, tokenizer).ask(TEXTS)), expected)
    tiny.assert_close(torch.stack(serve(*models.load_classifier(str(tmp_path))).ask(TEXTS)), expected)
    assert {name: getattr(tokenizer, name) for name in settings} == settings


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_text_is_cut_where_its_tokenizer_cuts_it(side):
    model, tokenizer = tiny.model(), tokenizer_with(truncation_side=side, model_max_length=8)
    expected = alone(model, tokenizer)
    service = serve(model, tokenizer)
    tiny.assert_close(torch.stack(service.ask(TEXTS)), expected)
    tokenizer(TEXTS, padding="max_length", max_length=30)  # a fast tokenizer keeps its last call's settings
    tiny.assert_close(torch.stack(service.ask(TEXTS)), expected)


def test_a_nested_configuration_gives_its_length():
    assert models.max_tokens(gemma3(), tiny.tokenizer()) == 77


def test_without_any_padding_token_the_error_names_it():
    with pytest.raises(ValueError, match="pad_token_id"):
        serve(tiny.model("gpt2", pad_token_id=None), tokenizer_with(pad_token=None))


def test_modernbert_compiles_nothing(monkeypatch):
    """A compiled part would ignore the hooks that add noise and take gradients."""
    model = tiny.model("modernbert", reference_compile=True)
    monkeypatch.setattr(type(model.model), "_maybe_set_compile", lambda _: None, raising=False)  # as on CUDA
    monkeypatch.setattr(type(model), "_maybe_set_compile", lambda _: None, raising=False)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert len(serve(model, tiny.tokenizer()).ask(TEXTS)) == len(TEXTS)


def test_weights_saved_in_half_precision_load_in_float32(tmp_path):
    tiny.model().bfloat16().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert models.load_classifier(str(tmp_path))[0].dtype == torch.float32


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
def test_a_generator_that_overflows_raises(kind):
    model = tiny.model(kind, transformers.AutoModelForCausalLM if kind == "gpt2" else None)
    layer = model.transformer.h[0].mlp.c_fc if kind == "gpt2" else model.model.decoder.layers[0].fc1
    layer.weight.data *= 1e5
    assert len(serve(model, tiny.tokenizer()).ask(TEXTS[:2])) == 2
    with pytest.raises(FloatingPointError, match="wider precision"):
        serve(model.half(), tiny.tokenizer()).ask(TEXTS[:2])


@pytest.mark.parametrize("adapter", [False, True])
def test_a_defended_folder_opens_undefended(adapter, tmp_path):
    tiny.model().save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    if adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    expected = alone(model, tiny.tokenizer())
    with defend(model, tokenizer=tiny.tokenizer()):
        model.save_pretrained(tmp_path / "defended")
    service = serve(*models.load_classifier(str(tmp_path / "defended")))
    tiny.assert_close(torch.stack(service.ask(TEXTS)), expected)


def test_a_language_model_with_tied_embeddings_runs_in_emulated_half_precision():
    model = tiny.model("gpt2", transformers.AutoModelForCausalLM)
    expected = tiny.logits(model, tiny.batch(9))
    speed.cast(model, torch.device("cpu"), torch.float16)
    torch.testing.assert_close(tiny.logits(model, tiny.batch(9)).float(), expected, atol=0.05, rtol=0)
