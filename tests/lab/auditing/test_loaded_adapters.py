"""The model that is audited is the one that was given."""

import peft
import pytest
import tiny
import transformers

from dynattn_lite import DynamicAttention, defend, stored_defences
from dynattn_lite.lab.auditing.run import _saved
from dynattn_lite.lab.serving.models import load_classifier, read_config

INPUTS, NAMES = tiny.batch(20, 9), {0: "spam", 1: "ham"}


def lora():
    return peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)


@pytest.fixture
def base(tmp_path):
    tiny.model().save_pretrained(tmp_path / "base")
    options = {"id2label": NAMES, "ignore_mismatched_sizes": True}
    return transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", **options)


def test_a_loaded_adapter_keeps_its_base_its_choice_its_classes_and_its_defence(base, tmp_path):
    base.bert.pooler.dense.bias.data += 1
    with defend(base, DynamicAttention(0.1), tokenizer=tiny.tokenizer()):
        net = peft.get_peft_model(base, lora())
        net.add_adapter("second", lora())
        net.set_adapter("second")
        folder = _saved(net.eval(), tiny.tokenizer(), tmp_path / "audit")
    audited, _ = load_classifier(str(folder))
    tiny.assert_close(tiny.logits(audited, INPUTS), tiny.logits(net, INPUTS))
    assert (audited.config.id2label, stored_defences(folder)) == (NAMES, (DynamicAttention(0.1),))


def test_one_that_cannot_be_merged_is_refused(base, tmp_path):
    net = peft.get_peft_model(base, peft.PrefixTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2))
    with pytest.raises(ValueError, match="audit that folder"):
        _saved(net, tiny.tokenizer(), tmp_path)


def test_an_adapter_that_was_saved_defended_has_its_classes(base, tmp_path):
    with defend(net := peft.get_peft_model(base, lora()), tokenizer=tiny.tokenizer()):
        net.save_pretrained(tmp_path / "adapter")
    assert read_config(str(tmp_path / "adapter")).id2label == NAMES
