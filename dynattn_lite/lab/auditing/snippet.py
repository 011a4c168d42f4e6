"""The code that a report ends with. It applies the recommended defence, and asks the model once."""

import json

from ...defences import DynamicAttention
from ..serving import adapters
from ..serving.models import read_config
from .inputs import Inputs


def opening(inputs: Inputs, loaded: bool) -> str:
    """For a model that was saved with its defence. If it is `loaded`, the reader has it in memory."""
    lines = ["from dynattn_lite import is_defended, load", ""]
    if not loaded:
        lines += [_naming(inputs), "model, tokenizer = load(name)"]
    return "\n".join([*lines, "assert is_defended(model)", "", *_asking(inputs)])


def defending(inputs: Inputs, setting: DynamicAttention, loaded: bool) -> str:
    lines = ["from dynattn_lite import DynamicAttention, defend", ""]
    if inputs.stored:  # a full audit's setting takes the place of the saved one
        lines = ["from dynattn_lite import DynamicAttention, defend, load_undefended", "", _naming(inputs)]
        lines.append("model, tokenizer = load_undefended(name)")
    elif not loaded:
        imports, loading = _loading(inputs)
        lines = [*imports, "", *lines, *loading]
    lines.append(f"defend(model, DynamicAttention(beta={setting.beta}, m={setting.m}), tokenizer=tokenizer)")
    return "\n".join([*lines, "", *_asking(inputs)])


def _naming(inputs: Inputs) -> str:
    name = f"./{inputs.model_name}" if inputs.is_folder else inputs.model_name
    return f"name = {json.dumps(name, ensure_ascii=False)}"


def _loading(inputs: Inputs) -> tuple[list[str], list[str]]:
    """The imports, and the lines that load the model and its tokenizer."""
    tokenizer, config = inputs.tokenizer, read_config(inputs.model)
    if adapters.base_of(inputs.model):
        imports = ["from peft import AutoPeftModelForSequenceClassification", "from transformers import AutoTokenizer"]
        load = f"AutoPeftModelForSequenceClassification.from_pretrained(name, num_labels={config.num_labels})"
    else:
        imports = ["from transformers import AutoModelForSequenceClassification, AutoTokenizer"]
        load = "AutoModelForSequenceClassification.from_pretrained(name)"
    home = "name" if tokenizer.name_or_path == inputs.model else "model.active_peft_config.base_model_name_or_path"
    lines = [_naming(inputs), f"model = {load}.eval()", f"tokenizer = AutoTokenizer.from_pretrained({home})"]
    if config.get_text_config().pad_token_id is None or tokenizer.pad_token == tokenizer.eos_token:
        lines.append("tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token")
        lines.append("model.config.pad_token_id = tokenizer.pad_token_id")
    return imports, lines


def _asking(inputs: Inputs) -> list[str]:
    texts = '"A first text.", "A second text."' if inputs.file.first_texts else '"A text to classify."'
    return [f'batch = tokenizer({texts}, return_tensors="pt").to(model.device)', "print(model(**batch).logits)"]
