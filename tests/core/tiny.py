"""Tiny random models of every supported architecture, and a tokenizer for them. Nothing is downloaded."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from dynattn_lite import DefensiveDropout, DynamicAttention

PAD, UNK, CLS, SEP, MASK = range(5)
WORDS = 120
LAYERS = 3

_SIZES = {"hidden_size": 32, "num_hidden_layers": LAYERS, "num_attention_heads": 4, "intermediate_size": 48}
_SHARP = {"initializer_range": 0.25}  # the default leaves attention almost uniform
CONFIGS = {
    "bert": _SIZES | _SHARP,
    "roberta": _SIZES | _SHARP,
    "distilbert": {"dim": 32, "n_layers": LAYERS, "n_heads": 4, "hidden_dim": 48} | _SHARP,
    "electra": _SIZES | _SHARP | {"embedding_size": 16},
    "albert": _SIZES | _SHARP | {"embedding_size": 16},
    "deberta-v2": _SIZES
    | _SHARP
    | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32},
    "modernbert": _SIZES | _SHARP | {"local_attention": 8, "cls_token_id": CLS, "sep_token_id": SEP},
    "gpt2": {"n_embd": 32, "n_layer": LAYERS, "n_head": 4} | _SHARP,
    "llama": _SIZES | _SHARP | {"num_key_value_heads": 2},
    "qwen2": _SIZES | _SHARP | {"num_key_value_heads": 2},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": LAYERS, "num_heads": 4, "decoder_start_token_id": PAD},
    "bart": {"d_model": 32, "init_std": 0.25, "decoder_start_token_id": SEP, "forced_eos_token_id": None}
    | {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in [("layers", LAYERS), ("attention_heads", 4), ("ffn_dim", 48)]
    },
}
GENERATORS = ["t5", "bart"]
CAUSAL = ["gpt2", "llama", "qwen2"]

DEFENCES = {
    "attention": (DynamicAttention(m=(0.2, 0.5)),),
    "dropout": (DefensiveDropout(0.2),),
    "fusion": (DynamicAttention(beta=0.3, m=(0.2, 0.5)), DefensiveDropout(0.2)),
}


@cache
def tokenizer(side="right"):
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(WORDS))]
    backend = Tokenizer(models.WordLevel({name: i for i, name in enumerate(names)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", CLS), ("[SEP]", SEP)]
    )
    roles = dict(zip(["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"], names, strict=False))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, padding_side=side, model_input_names=["input_ids", "attention_mask"], **roles
    )


def training(*texts):
    """A victim's training texts. By default, they hold each even word once and each odd one twice."""
    from dynattn_lite.lab.data import Text, held, training_texts

    texts = texts or [f"w{i} " * (1 + i % 2) for i in range(WORDS)]
    return training_texts.TrainingTexts(held.OwnData.of([Text(each) for each in texts], (), "train"))


def model(kind="bert", auto=None, backend=None, **settings):
    tokens = {"vocab_size": WORDS + 5, "pad_token_id": PAD, "bos_token_id": CLS, "eos_token_id": SEP}
    config = transformers.AutoConfig.for_model(kind, **tokens | CONFIGS.get(kind, _SIZES) | settings)
    if auto is None:
        auto = (
            transformers.AutoModelForSeq2SeqLM
            if kind in GENERATORS
            else transformers.AutoModelForSequenceClassification
        )
    torch.manual_seed(0)
    return auto.from_config(config, **({"attn_implementation": backend} if backend else {})).eval()


def text(words, seed=0):
    order = torch.randperm(WORDS, generator=torch.Generator().manual_seed(seed))
    return " ".join(f"w{order[i % WORDS]}" for i in range(words))


def batch(*lengths, side="right"):
    return tokenizer(side)([text(n, seed) for seed, n in enumerate(lengths)], padding=True, return_tensors="pt")


def logits(net, inputs):
    inputs = dict(inputs)
    if net.config.is_encoder_decoder:
        mask = inputs["attention_mask"]
        inputs["decoder_input_ids"] = torch.tensor([[SEP, 9, 8, 7, 11, 12]], device=mask.device).expand(len(mask), -1)
    with torch.no_grad():
        return net(**inputs).logits


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


def assert_differs(actual, other):
    assert (actual - other).abs().max() > 1e-3
