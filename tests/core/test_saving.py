"""A saved defence comes back as it was, or `load` says why not."""

import copy
import json
from dataclasses import dataclass

import peft
import pytest
import tiny
import torch
import transformers
from huggingface_hub import PyTorchModelHubMixin
from test_hooks import OURS, HalveSome
from test_inputs import ADAPTERS

from dynattn_lite import DefensiveDropout, DynamicAttention, defend, is_defended, load, stored_defences
from dynattn_lite.defences.recommended import FOR_CLASSIFIERS

INPUTS = tiny.batch(20, 9)


def save(net, folder, *defences, **options):
    """Returns what the defended model answers first, with a seed."""
    with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=1):
        with pytest.warns(UserWarning, match="from_pretrained will not"):
            net.save_pretrained(folder, **options)
        return tiny.logits(net, INPUTS)


def assert_loads(folder, expected, *kinds):
    net, tokenizer = load(folder, *kinds, seed=1)
    assert is_defended(net)
    assert tokenizer(tiny.text(20))["input_ids"] == INPUTS["input_ids"][0].tolist()
    tiny.assert_close(tiny.logits(net, INPUTS), expected)
    return net


@pytest.mark.parametrize(
    ("kind", "auto"), [("bert", None), ("gpt2", None), ("t5", None), ("llama", transformers.AutoModelForCausalLM)]
)
def test_each_kind_of_model_comes_back_defended_and_from_pretrained_is_stock(kind, auto, tmp_path):
    expected = save(net := tiny.model(kind, auto), tmp_path)
    assert type(assert_loads(tmp_path, expected)) is type(net)
    stock = type(net).from_pretrained(tmp_path)
    assert not is_defended(stock)
    tiny.assert_close(tiny.logits(stock, INPUTS), tiny.logits(net, INPUTS))
    tiny.assert_differs(tiny.logits(stock, INPUTS), expected)


@pytest.mark.parametrize("defences", [*zip(OURS), (DynamicAttention(layers=[0], cap=2), DefensiveDropout())])
def test_each_defence_comes_back(defences, tmp_path):
    assert_loads(tmp_path, save(tiny.model(), tmp_path, *defences))
    assert stored_defences(tmp_path) == defences


def test_a_folder_of_format_1_is_read(tmp_path):
    (tmp_path / "dynattn.json").write_text(
        '{"format": 1, "defences": [{"kind": "DynamicAttention", "settings": {"beta": 0.3, "m": [0.1, 0.4]}}]}'
    )
    assert stored_defences(tmp_path) == (DynamicAttention(0.3, (0.1, 0.4)),)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter_comes_back_with_its_own_classes(adapter, tmp_path):
    tiny.model(auto=transformers.AutoModel).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    net = peft.get_peft_model(base, ADAPTERS[adapter]()).eval()
    assert_loads(tmp_path / "tuned", save(net, tmp_path / "tuned"))


def test_an_adapter_added_later_says_that_it_saves_no_defence(tmp_path):
    with defend(net := tiny.model(), tokenizer=tiny.tokenizer()), pytest.warns(UserWarning, match="leaves the defence"):
        peft.get_peft_model(net, ADAPTERS["lora"]()).save_pretrained(tmp_path)


def test_no_seed_is_kept_and_no_tokenizer_is_needed(tmp_path):
    with defend(net := tiny.model(), DefensiveDropout(), seed=1), pytest.warns(UserWarning, match="load restores"):
        net.save_pretrained(save_directory=tmp_path)
    (first, tokenizer), (second, _) = load(tmp_path), load(str(tmp_path))
    assert tokenizer is None
    tiny.assert_differs(tiny.logits(first, INPUTS), tiny.logits(second, INPUTS))


def test_after_removal_a_save_is_stock_and_an_old_setting_is_not_believed(tmp_path):
    save(net := tiny.model(), tmp_path / "old")
    for folder in ("old", "new"):
        net.save_pretrained(tmp_path / folder)
    assert stored_defences(tmp_path / "new") == ()
    with pytest.raises(ValueError, match="not saved defended"):
        load(tmp_path / "new")
    for read in (load, stored_defences):
        with pytest.raises(ValueError, match="as an undefended save does"):
            read(tmp_path / "old")
    assert_loads(tmp_path / "old", save(net, tmp_path / "old"))


def test_a_users_class_must_be_handed_over(tmp_path):
    @dataclass(frozen=True)
    class Unwritable(HalveSome):
        words: frozenset = frozenset()

    namesake = type("DynamicAttention", (DynamicAttention,), {})
    for mine in (HalveSome(0.3, (0, 1)), namesake()):
        expected = save(tiny.model(), tmp_path, mine)
        with pytest.raises(ValueError, match=rf"load\(folder, {type(mine).__name__}\)"):
            load(tmp_path)
        assert_loads(tmp_path, expected, type(mine))
    save(tiny.model(), tmp_path, Unwritable())
    with pytest.raises(ValueError, match="JSON could not hold"):
        load(tmp_path, Unwritable)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format 2.*upgrade"),
        ({"format": None}, "damaged"),
        ({"defences": []}, "names no defence"),
        ({"defences": [{"kind": "Newer", "settings": {}}]}, "Newer.*upgrade"),
        ({"model": "pipeline"}, "not a class of transformers"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(change, cause, tmp_path):
    save(tiny.model(), tmp_path)
    file = tmp_path / "dynattn.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_pickled_weights_are_not_read(tmp_path):
    save(net := tiny.model(), tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(net.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        load(tmp_path)


@pytest.mark.filterwarnings("ignore:the defence is saved")
def test_a_copy_a_pipeline_and_a_trainer_save_it_too(tmp_path):
    defend(net := tiny.model(), tokenizer=tiny.tokenizer())
    copy.deepcopy(net).save_pretrained(tmp_path / "copy")
    pipeline = transformers.pipeline("text-classification", model=net, tokenizer=tiny.tokenizer(), device="cpu")
    pipeline.save_pretrained(tmp_path / "pipeline")
    arguments = transformers.TrainingArguments(tmp_path / "trainer", use_cpu=True, report_to=[])
    transformers.Trainer(net, arguments).save_model()
    assert [stored_defences(folder) for folder in tmp_path.iterdir()] == [(FOR_CLASSIFIERS,)] * 3


def lora_on_a_saved_base(folder, **options):
    tiny.model().save_pretrained(folder / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "base")
    base.config.problem_type = "multi_label_classification"
    return peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False), **options).eval()


@pytest.mark.parametrize("first", ["default", "mine"])
@pytest.mark.parametrize("second", [False, True])
def test_the_active_adapter_is_the_one_that_comes_back(first, second, tmp_path):
    net = lora_on_a_saved_base(tmp_path, adapter_name=first)
    if second:
        net.add_adapter("second", peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False))
        net.set_adapter("second")
    loaded = assert_loads(tmp_path / "out", save(net.eval(), tmp_path / "out"))
    assert loaded.config.problem_type == "multi_label_classification"


def test_an_adapter_that_transformers_holds_comes_back(tmp_path):
    tiny.model().save_pretrained(tmp_path / "base")
    net = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    net.add_adapter(peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False))
    assert_loads(tmp_path / "out", save(net.eval(), tmp_path / "out"))


def test_an_earlier_adapter_cannot_pass_for_the_weights_that_were_saved(tmp_path):
    net = lora_on_a_saved_base(tmp_path)
    net.save_pretrained(out := tmp_path / "out")
    expected = save(net.merge_and_unload(), out)
    with pytest.raises(ValueError, match="earlier adapter"):
        load(out)
    (out / "adapter_config.json").unlink()
    assert_loads(out, expected)


def test_the_weights_and_the_defence_come_from_one_place(tmp_path):
    save(tiny.model(), tmp_path)
    with pytest.raises(TypeError, match="takes no subfolder"):
        load(tmp_path, subfolder="v2")


def test_a_class_of_your_own_is_saved_with_its_defence(tmp_path):
    class Mine(torch.nn.Module, PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.encoder = tiny.model(auto=transformers.AutoModel)

    with defend(net := Mine(), DynamicAttention(0.3), tokenizer=tiny.tokenizer()), pytest.warns(UserWarning):
        net.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").exists() and stored_defences(tmp_path) == (DynamicAttention(0.3),)
