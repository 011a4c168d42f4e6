"""The tuning methods: which weights a victim trains, and which it gains for that."""

from typing import Any

import torch

from .spec import Victim

_LORA_RANK, _LORA_ALPHA = 4, 16
# Attention's input projections, and the first layer of each feed-forward block.
_LORA_TARGETS = {"bert": ["query", "value", "intermediate.dense"], "gpt2": ["c_attn", "c_fc"]}


def apply_tuning(model: Any, tokenizer: Any, victim: Victim) -> Any:
    """Freeze what the tuning method leaves alone, and add its adapter if it has one."""
    if victim.tuning == "head":
        model.base_model.requires_grad_(False)
    if victim.tuning in ("fine", "head"):
        return model
    if victim.tuning == "lora":
        return _with_lora(model, victim)
    return _with_virtual_tokens(model, tokenizer, victim)


def _with_lora(model: Any, victim: Victim) -> Any:
    import peft

    family = model.config.model_type
    if family not in _LORA_TARGETS:
        raise ValueError(f"lora tuning needs a BERT or a GPT-2 model, and {victim.model} is {family}")
    config = peft.LoraConfig(
        task_type="SEQ_CLS",
        r=_LORA_RANK,
        lora_alpha=_LORA_ALPHA,
        target_modules=_LORA_TARGETS[family],
        fan_in_fan_out=family == "gpt2",  # its weights are stored transposed
    )
    return peft.get_peft_model(model, config)


def _with_virtual_tokens(model: Any, tokenizer: Any, victim: Victim) -> Any:
    import peft

    if model.config.model_type != "bert":
        # peft drops a prefix on DistilBERT and RoBERTa, and pools padding after a prompt on GPT-2.
        raise ValueError(f"{victim.tuning} tuning needs a BERT model, and {victim.model} is {model.config.model_type}")
    kind = peft.PrefixTuningConfig if victim.tuning == "prefix" else peft.PromptTuningConfig
    tuned = peft.get_peft_model(model, kind(task_type="SEQ_CLS", num_virtual_tokens=victim.virtual_tokens))
    if victim.tuning == "prompt":
        # BERT pools the first position, which is now virtual: start it as [CLS], and the rest as real tokens.
        start = torch.randint(len(tokenizer), (victim.virtual_tokens,))
        start[0] = tokenizer.cls_token_id
        tuned.prompt_encoder["default"].embedding.weight.data.copy_(model.get_input_embeddings().weight[start])
    return tuned
