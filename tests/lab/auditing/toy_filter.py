"""A tiny spam filter, and model-written messages that it can learn. It needs torch and transformers alone."""

import csv
import random
import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

CLASSES = ["ham", "spam"]
_TELLING = (
    ["meeting", "agenda", "report", "schedule", "budget", "minutes"],
    ["winner", "lottery", "bonus", "jackpot", "prize", "casino"],
)
_FILLER = ["please", "about", "today", "your", "with", "from", "this", "the", "and", "for", "our", "here"]


def messages(count, spam_share=0.5, seed=0):
    """Each has ten words, of which one or two tell its class."""
    rng, rows = random.Random(seed), []
    for place in range(count):
        label = int(place < count * spam_share)
        telling = rng.sample(_TELLING[label], rng.choice([1, 2]))
        words = telling + rng.sample(_FILLER, 10 - len(telling))
        rng.shuffle(words)
        rows.append((" ".join(words), label))
    rng.shuffle(rows)
    return rows


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("text", "label"), *((text, CLASSES[label]) for text, label in rows)])
    return str(path)


def tokenizer(**options):
    letters = [start + letter for start in ("", "##") for letter in string.ascii_lowercase]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *_FILLER, *_TELLING[0], *_TELLING[1]]
    core = Tokenizer(models.WordPiece({word: index for index, word in enumerate(words)}, unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    options = {"pad_token": "[PAD]", "unk_token": "[UNK]", "model_max_length": 64} | options
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **options)


def save(folder, **options):
    """Train the filter and save it. `options` are the tokenizer's."""
    torch.manual_seed(0)
    reader = tokenizer(**options)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(reader), id2label=dict(enumerate(CLASSES)), **sizes)
    model = transformers.BertForSequenceClassification(config).eval()  # dropout would only slow it
    model.bert.embeddings.position_embeddings.requires_grad_(False).weight.zero_()  # or it learns its texts by heart
    rng, rows = random.Random(0), []
    for text, _ in messages(200, seed=99):  # with typos, so that a message is spam only while a word of spam is whole
        words = text.split()
        for place in rng.sample(range(10), rng.randrange(4)):
            words[place] = words[place][:-2] + "x"
        rows.append((" ".join(words), int(not set(words).isdisjoint(_TELLING[1]))))
    texts, labels = zip(*rows, strict=True)
    batch = reader(list(texts), padding=True, truncation=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        model(**batch, labels=torch.tensor(labels)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    reader.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def answers(folder, texts):
    """What the stock model says of each text alone."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    reader = transformers.AutoTokenizer.from_pretrained(folder)
    return [int(model(**reader(text, truncation=True, return_tensors="pt")).logits.argmax()) for text in texts]
