"""A saved defence comes back as it was, or `load` says why not."""

import copy
import json
import os
import pickle
import pickletools
import signal
import tarfile
from dataclasses import dataclass
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers
from huggingface_hub import PyTorchModelHubMixin
from test_hooks import OURS, HalveSome
from test_inputs import ADAPTERS

from dynattn_lite import DefensiveDropout, DynamicAttention, defend, is_defended, load, load_undefended, stored_defences
from dynattn_lite.defences.recommended import FOR_CLASSIFIERS
from dynattn_lite.saving import check_adapter_is_whole, mark_hardened

INPUTS = tiny.batch(20, 9)
CLASSIFIER = transformers.AutoModelForSequenceClassification
GUARD = r"dynattn_lite\.load\(folder\).*dynattn_lite\.load_undefended\(folder\)"


def save(net, folder, *defences, **options):
    """Returns what the defended model answers first, with a seed."""
    with defend(net, *defences, tokenizer=tiny.tokenizer(), seed=1):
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
def test_each_kind_of_model_comes_back_defended_and_is_plain_only_on_purpose(kind, auto, tmp_path):
    expected = save(net := tiny.model(kind, auto), tmp_path)
    assert type(assert_loads(tmp_path, expected)) is type(net)
    with pytest.raises(ValueError, match=GUARD + ".*transformers_weights=None"):
        type(net).from_pretrained(tmp_path, attn_implementation="eager")
    for plain in (load_undefended(tmp_path)[0], type(net).from_pretrained(tmp_path, transformers_weights=None)):
        tiny.assert_close(tiny.logits(plain, INPUTS), tiny.logits(net, INPUTS))
        tiny.assert_differs(tiny.logits(plain, INPUTS), expected)
        plain.save_pretrained(tmp_path / "plain")
        type(net).from_pretrained(tmp_path / "plain")


@pytest.mark.parametrize("adapted", [False, True])
def test_no_stock_loader_opens_a_defended_folder(adapted, tmp_path):
    net = lora_on_a_saved_base(tmp_path) if adapted else tiny.model()
    save(net, out := tmp_path / "out")
    loaders = [CLASSIFIER.from_pretrained, lambda folder: transformers.pipeline("text-classification", folder)]
    if adapted:
        loaders.append(peft.AutoPeftModelForSequenceClassification.from_pretrained)
        loaders.append(lambda folder: peft.PeftModel.from_pretrained(tiny.model(), folder))
    for loader in loaders:
        with pytest.raises((ValueError, KeyError), match=GUARD):
            loader(str(out))
    tiny.assert_close(tiny.logits(load_undefended(out)[0], INPUTS), tiny.logits(net, INPUTS))


def test_the_files_may_be_reformatted_and_the_configuration_handed_over(tmp_path):
    expected = save(tiny.model(), tmp_path)
    for name in ("config.json", "dynattn.json"):
        (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()), sort_keys=True))
    assert_loads(tmp_path, expected)
    net, _ = load(tmp_path, seed=1, config=transformers.AutoConfig.from_pretrained(tmp_path))
    tiny.assert_close(tiny.logits(net, INPUTS), expected)


@pytest.mark.parametrize("defences", [*zip(OURS), (DynamicAttention(layers=[0], cap=2), DefensiveDropout())])
def test_each_defence_comes_back(defences, tmp_path):
    assert_loads(tmp_path, save(tiny.model(), tmp_path, *defences))
    assert stored_defences(tmp_path) == defences


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter_comes_back_with_its_own_classes(adapter, tmp_path):
    tiny.model(auto=transformers.AutoModel).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    net = peft.get_peft_model(base, ADAPTERS[adapter]()).eval()
    assert_loads(tmp_path / "tuned", save(net, tmp_path / "tuned"))


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter_added_after_the_defence_saves_it_too(adapter, tmp_path):
    tiny.model().save_pretrained(tmp_path / "base")
    with defend(base := CLASSIFIER.from_pretrained(tmp_path / "base"), tokenizer=tiny.tokenizer(), seed=1):
        net = peft.get_peft_model(base, ADAPTERS[adapter]()).eval()
        net.save_pretrained(tmp_path / "out")
        assert_loads(tmp_path / "out", tiny.logits(net, INPUTS))
    net.save_pretrained(tmp_path / "later")
    assert stored_defences(tmp_path / "later") == ()


def test_a_model_of_which_only_a_part_is_defended_warns_that_it_saves_no_defence(tmp_path):
    net = tiny.model()
    with defend(net.bert, tokenizer=tiny.tokenizer()), pytest.warns(UserWarning, match="leaves the defence out"):
        net.save_pretrained(tmp_path)


def test_the_folders_of_release_0_3_1_give_the_answers_that_they_gave(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "lab/stored/release_0_3_1.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)  # where the adapter finds its base
    expected = json.loads(Path("expected.json").read_text())
    for folder, logits in expected["logits"].items():
        for config in Path(folder).glob("*config.json"):  # as any formatter would
            config.write_text(config.read_text().strip())
        net, tokenizer = load(folder, seed=0)
        assert is_defended(net) == (folder != "hardened")
        found = tiny.logits(net, tokenizer(expected["text"], return_tensors="pt"))
        assert found[0].tolist() == pytest.approx(logits, abs=1e-5)


def test_no_seed_is_kept_and_no_tokenizer_is_needed(tmp_path):
    with defend(net := tiny.model(), DefensiveDropout(), seed=1):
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
        with pytest.raises(ValueError, match="an undefended save has replaced"):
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
        ({"format": 3}, "format 3.*upgrade"),
        ({"adaptor": None}, "unknown key 'adaptor'"),
        ({"defences": [{"kind": "DefensiveDropout"}]}, "lacks the key 'settings'"),
        ({"defences": [{"kind": "DynamicAttention", "settings": {"m": [0.1, 0.2]}}]}, "lacks the key 'beta'"),
        ({"defences": [{"kind": "DynamicAttention", "settings": {"betta": 0.6}}]}, "unknown key 'betta'"),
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

    with defend(net := Mine(), DynamicAttention(0.3), tokenizer=tiny.tokenizer()), pytest.warns(match="undefended"):
        net.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").exists() and stored_defences(tmp_path) == (DynamicAttention(0.3),)


def test_no_key_of_the_file_may_be_missing(tmp_path):
    save(tiny.model(), tmp_path)
    whole = json.loads((tmp_path / "dynattn.json").read_text())
    for key in whole:
        (tmp_path / "dynattn.json").write_text(json.dumps({name: whole[name] for name in whole if name != key}))
        with pytest.raises(ValueError, match=rf"^.*dynattn\.json .*{key}.?$"):
            load(tmp_path)


def test_an_adapter_may_have_a_defended_folder_as_its_base(tmp_path):
    save(tiny.model(), tmp_path / "base")
    net = peft.get_peft_model(load_undefended(tmp_path / "base")[0], ADAPTERS["lora"]()).eval()
    assert_loads(tmp_path / "out", save(net, tmp_path / "out"))


@pytest.mark.parametrize(("kind", "pooler"), [("deberta-v2", "pooler.dense"), ("bert", "bert.pooler.dense")])
def test_an_adapter_that_would_lose_its_pooler_is_refused_until_it_saves_it(kind, pooler, tmp_path):
    def adapted(**options):
        config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query_proj", "query"], **options)
        return peft.get_peft_model(CLASSIFIER.from_pretrained(tmp_path / "base"), config).eval()

    tiny.model(kind, transformers.AutoModelForMaskedLM).save_pretrained(tmp_path / "base")
    with pytest.raises(ValueError, match=rf"modules_to_save=\['{pooler}'\]"):
        save(adapted(), tmp_path / "out")
    assert not (tmp_path / "out").exists()

    net = adapted(modules_to_save=[pooler])
    rng_state = torch.get_rng_state()
    check_adapter_is_whole(net)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert_loads(tmp_path / "out", save(net, tmp_path / "out"))


def test_load_refuses_an_adapter_whose_base_lacks_a_weight(tmp_path):
    save(lora_on_a_saved_base(tmp_path), tmp_path / "out")
    tiny.model(auto=transformers.AutoModelForMaskedLM).save_pretrained(tmp_path / "base")
    with pytest.raises(ValueError, match="pooler"):
        load(tmp_path / "out")


def other_weights():
    net = tiny.model()
    net.classifier.weight.data.neg_()
    return net


def test_a_save_that_runs_out_of_room_changes_nothing(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError("No space left on device")

    save(tiny.model(), tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(type(tiny.tokenizer()), "save_pretrained", no_room)
    with pytest.raises(OSError, match="No space"):
        save(other_weights(), tmp_path, DefensiveDropout())
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the save runs in a fork")
@pytest.mark.parametrize(
    ("step", "calls", "survivor"), [("rename", 0, "old"), ("replace", 0, "new"), ("replace", 2, "new")]
)
def test_a_killed_save_leaves_one_whole_model(step, calls, survivor, tmp_path):
    new = other_weights(), tmp_path, DefensiveDropout()
    expected = {"new": save(*new), "old": save(tiny.model(), tmp_path)}
    child = os.fork()
    if not child:
        stock, remaining = getattr(Path, step), iter(range(calls))

        def dies(*args):
            if next(remaining, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return stock(*args)

        try:
            setattr(Path, step, dies)
            with defend(new[0], new[2], tokenizer=tiny.tokenizer()):
                new[0].save_pretrained(tmp_path)
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    assert_loads(tmp_path, expected[survivor])
    save(*new)
    assert not list(tmp_path.glob(".*"))


def test_a_save_replaces_weights_that_were_split_otherwise_and_keeps_other_files(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for make, size in [(tiny.model, "1GB"), (other_weights, "30KB"), (tiny.model, "60KB"), (other_weights, "1GB")]:
        assert_loads(tmp_path, save(make(), tmp_path, max_shard_size=size))
    assert [file.name for file in tmp_path.glob("model*")] == ["model.safetensors"]
    assert (tmp_path / "README.md").read_text() == "mine"


def test_the_hardened_mark_ends_with_its_weights(tmp_path):
    mark_hardened(net := tiny.model(), tiny.tokenizer())
    copy.deepcopy(net).save_pretrained(tmp_path)
    for loaded in (load(tmp_path)[0], CLASSIFIER.from_pretrained(tmp_path)):
        tiny.assert_close(tiny.logits(loaded, INPUTS), tiny.logits(net, INPUTS))
    other_weights().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not the hardened model's"):
        load(tmp_path)


def train_one_step(net):
    trainable = [weight for weight in net.parameters() if weight.requires_grad]
    net(**INPUTS).logits.square().sum().backward()
    torch.optim.AdamW(trainable, lr=1e-5).step()


@pytest.mark.parametrize("origin", ["harden", "load", "adapter"])
def test_a_hardened_model_that_is_trained_further_saves_as_an_ordinary_one(origin, tmp_path):
    net = lora_on_a_saved_base(tmp_path) if origin == "adapter" else tiny.model()
    mark_hardened(net, tiny.tokenizer())
    net.save_pretrained(tmp_path / "earlier")
    if origin == "load":
        net, _ = load(tmp_path / "earlier")
    train_one_step(net)

    for folder in (tmp_path / "new", tmp_path / "earlier"):
        with pytest.warns(UserWarning, match="changed since it was hardened"):
            net.save_pretrained(folder)
        with pytest.raises(ValueError, match="use from_pretrained"):
            load(folder)
        tiny.assert_close(tiny.logits(CLASSIFIER.from_pretrained(folder), INPUTS), tiny.logits(net, INPUTS))
        assert transformers.AutoTokenizer.from_pretrained(folder).get_vocab() == tiny.tokenizer().get_vocab()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_gradients_and_another_precision_leave_a_model_hardened(dtype, tmp_path):
    mark_hardened(net := tiny.model(), tiny.tokenizer())
    net(**INPUTS).logits.sum().backward()
    net.to(dtype).save_pretrained(tmp_path)
    assert load(tmp_path)[0].dtype == dtype


@pytest.mark.parametrize("adapted", [False, True])
def test_a_pickled_hardened_model_needs_nothing_of_ours(adapted, tmp_path):
    net = lora_on_a_saved_base(tmp_path) if adapted else tiny.model()
    mark_hardened(net, tiny.tokenizer())
    pickled = pickle.dumps(net)
    assert not [word for _, word, _ in pickletools.genops(pickled) if str(word).startswith("dynattn_lite")]
    restored = pickle.loads(pickled)
    tiny.assert_close(tiny.logits(restored, INPUTS), tiny.logits(net, INPUTS))
    restored.save_pretrained(tmp_path / "out")
    assert list((tmp_path / "out").glob("*.safetensors"))
