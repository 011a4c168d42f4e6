"""Makes release_0_3_1.tar.xz: everything that version 0.3.1 (commit 890a95c) stores, for a tiny model.

Run it in an empty folder, with that commit's package first on PYTHONPATH. A test unpacks the archive and works from
inside it, because the adapter names its base by the relative path "model".

    model, texts.jsonl     a trained two-layer BERT, and the texts of both audits
    lab                    records, among them a proofreader's and those of a user's own class
    audit, full_audit      both kinds of audit
    defended, known_words  the model saved with DynamicAttention(0.4) and DefensiveDropout(0.2), and with KnownWords
    defended_adapter       a LoRA adapter saved with the default defence
    hardened               the model after harden
    expected.json          the logits that `load(folder, seed=0)` gave for each of those four
"""

import json
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import peft
import torch
import transformers

from dynattn_lite import Defence, DefensiveDropout, DynamicAttention, KnownWords, defend, load
from dynattn_lite.lab import Attack, Data, Lab, Predict, Recipe, Replay, Victim, audit, harden, load_victim
from dynattn_lite.lab.variants import HideRare, Proofread


@dataclass(frozen=True)
class Halve(Defence):
    def weigh_keys(self, scores, layer):
        return 1 - 0.5 * layer.text


def open_model():
    return transformers.AutoModelForSequenceClassification.from_pretrained("model")


training = Data("sample", "train", max_words=14)
texts, labels = zip(*training.texts(), strict=True)
words = Counter(word for text in texts for word in text.split() if word.isalpha() and len(word) > 1)
letters = list("abcdefghijklmnopqrstuvwxyz.,'-")
vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
vocabulary += [word for word, _ in words.most_common(600)]
Path("vocab.txt").write_text("\n".join(vocabulary))
transformers.BertTokenizerFast("vocab.txt").save_pretrained("base")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=96, initializer_range=0.1, **sizes)
transformers.BertModel(config).save_pretrained("base")
model, tokenizer = load_victim(Victim("base", training, epochs=12, learning_rate=1e-2))
model.save_pretrained("model")
tokenizer.save_pretrained("model")

rows = [json.dumps({"text": text, "label": label}) for text, label in zip(texts[:40], labels[:40], strict=True)]
Path("texts.jsonl").write_text("\n".join(rows))
audit("model", "texts.jsonl", n=4, out="audit")
audit("model", "texts.jsonl", n=3, out="full_audit", full=True)

victim, sample = Victim("model"), Data("sample", max_words=14)
trained = Victim("model", Data("sample"), epochs=1, train_texts=16)
attack = Attack(victim, sample, "pwws", n=4)
plan = {
    "clean": Predict(victim, sample, DynamicAttention(0.6), n=4, draws=2),
    "transfer": Replay(attack, DynamicAttention(), draws=2),
    "own class": Predict(victim, sample, Halve(), n=4),
    "known words": Predict(trained, sample, HideRare(1), n=4),
    "proofreader": Attack(trained, sample, Recipe("pwws", misspell=True), Proofread(10), n=2),
}
Lab("lab", precision="float32").run(plan)

with defend(model := open_model(), DynamicAttention(0.4), DefensiveDropout(0.2), tokenizer=tokenizer):
    model.save_pretrained("defended")
with defend(model := open_model(), KnownWords.from_texts(texts, 2), tokenizer=tokenizer):
    model.save_pretrained("known_words")
adapter = peft.get_peft_model(open_model(), peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False))
with defend(adapter, tokenizer=tokenizer):
    adapter.save_pretrained("defended_adapter")
Path("defended_adapter/README.md").unlink()
harden(open_model(), tokenizer, texts, labels, epochs=1).save_pretrained("hardened")

expected = {"text": "the film is not as funny as it is long , and the story is a zzyzx of a mess", "logits": {}}
saved = ("defended", "known_words", "defended_adapter", "hardened")
for folder in saved:
    model, tokenizer = load(folder, seed=0)
    expected["logits"][folder] = model(**tokenizer(expected["text"], return_tensors="pt")).logits[0].tolist()
Path("expected.json").write_text(json.dumps(expected))

with tarfile.open("release_0_3_1.tar.xz", "w:xz") as archive:
    for name in ("model", "texts.jsonl", "lab", "audit", "full_audit", *saved, "expected.json"):
        archive.add(name, filter=lambda member: None if member.name.endswith((".lock", "report.html")) else member)
