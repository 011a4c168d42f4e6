"""Makes format_1.tar.xz: a tiny random model, an adapter, and what commit 2086782 stored for them.

Run it in an empty folder, with that commit's package first on PYTHONPATH.
"""

import json
import tarfile
from collections import Counter
from pathlib import Path

import peft
import torch
import transformers

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, Lab, Predict, Replay, Victim, audit
from dynattn_lite.lab.support import hardware

hardware.precision = lambda: "float32"
words = Counter(word for text, _ in Data("sample", "train").texts() for word in text.split() if word.isalpha())
letters = list("abcdefghijklmnopqrstuvwxyz.,'-")
vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
Path("vocab.txt").write_text("\n".join(vocabulary + [word for word, _ in words.most_common(300) if len(word) > 1]))
transformers.BertTokenizerFast("vocab.txt").save_pretrained("model")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
config = transformers.BertConfig(vocab_size=365, max_position_embeddings=96, initializer_range=0.4, **sizes)
model = transformers.BertForSequenceClassification(config)
model.save_pretrained("model")
base = transformers.AutoModelForSequenceClassification.from_pretrained("model")
peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)).save_pretrained("adapter")
Path("adapter/README.md").unlink()

sample = Data("sample", max_words=14)
classify = transformers.pipeline("text-classification", "model")  # its own labels, so that no text is skipped
rows = ({"text": text, "label": int(classify(text)[0]["label"][-1])} for text, _ in sample.texts(30))
Path("texts.jsonl").write_text("\n".join(map(json.dumps, rows)))
audit("model", "texts.jsonl", n=3, out="audit")
attack = Attack(Victim("model"), sample, "pwws", n=4)
trained = Victim("model", Data("sample"), epochs=1, train_texts=16)
plan = {
    "transfer": Replay(attack, DynamicAttention(), victim=trained),
    "adapter": Predict(Victim("adapter"), sample, n=4),
}
Lab("lab").run(plan)

with tarfile.open("format_1.tar.xz", "w:xz") as archive:
    for name in ("model", "adapter", "texts.jsonl", "lab", "audit/records", "audit/audit.json", "audit/summary.json"):
        archive.add(name)
