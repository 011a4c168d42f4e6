"""`export`: what can be exported, and the folder that it writes."""

import copy
import importlib.util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from .. import rectify, saving
from ..api import active_defences
from ..defences import Defence, DefensiveDropout, DynamicAttention
from ..engine.backbones import find_backbones
from ..engine.first_token import finish_first_token_alone
from ..engine.refusals import UnsupportedModelError
from ..engine.tokens import SpecialTokens
from .graph import DefendedClassifier, settings_as_inputs

_MOST_WEIGHTS = 500_000_000  # in float32, they fill the 2 GB that one ONNX file can hold
_PROBE_TOKENS = 64


def export(model: Any, tokenizer: Any, folder: str | Path, int8: bool = False) -> Path:
    """Write a classifier as ``model.onnx``, with whatever defence is on it inside the graph.

    The graph has the stock inputs and the output ``logits``, and makes fresh draws on every call. Before anything is
    written, it is checked against PyTorch with m fixed, and for draws that vary. It needs the ``onnx`` extra.

    Args:
        model: An encoder with a classification head: plain, hardened, or defended by `DynamicAttention`,
            `DefensiveDropout` or both. It is left as it was.
        tokenizer: Its tokenizer.
        folder: Gets the graph, the tokenizer and the configuration.
        int8: Quantise the weights, which makes the graph smaller and faster, and changes its answers a little.

    Returns:
        The path of ``model.onnx``.

    Raises:
        UnsupportedModelError: The model or its defence cannot be exported, or the graph failed a check.

    >>> with defend(model, tokenizer=tokenizer):
    ...     export(model, tokenizer, "exported").name
    'model.onnx'
    """
    return write(model, tokenizer, Path(folder).expanduser(), int8=int8)


def write(model: Any, tokenizer: Any, folder: Path, *, int8: bool, adjustable: bool = False) -> Path:
    """`export`. An `adjustable` graph also takes ``beta`` and ``m``, and also gives ``scores`` and ``chosen``."""
    attention, dropout = _exportable(active_defences(model))
    _check_folder(folder)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ModuleNotFoundError("export needs ONNX: install this project with its [onnx] extra")
    from . import checks, tracing

    plain = _plain_copy(model)
    shortened = copy.deepcopy(plain)  # the graph is checked against the whole model
    finish_first_token_alone(shortened)
    special_ids = SpecialTokens.of(tokenizer).ids
    classifier = DefendedClassifier(shortened, special_ids, attention, depth=find_backbones(plain)[0].depth)
    longest = min(_PROBE_TOKENS, getattr(plain.config, "max_position_embeddings", _PROBE_TOKENS + 2) - 2)
    batch = checks.probe_batch(copy.deepcopy(tokenizer), longest)  # a tokenizer would save the probe's truncation
    settings = settings_as_inputs(attention, dropout.rate if dropout else None)

    proto = tracing.trace(classifier, batch, settings)
    checks.check_against_pytorch(proto, plain, tokenizer, attention=attention, batch=batch)
    if adjustable:
        batch |= settings
    else:
        tracing.freeze(proto, settings)

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as draft:
        graph = Path(draft, "model.onnx")
        tracing.save(proto, graph, int8)
        n_tokens = SpecialTokens.of(tokenizer).in_ids(batch["input_ids"], batch["attention_mask"]).text.sum(1)
        checks.check_draws(str(graph), batch, must_vary=_draws(attention, dropout, n_tokens))
        tokenizer.save_pretrained(draft)
        plain.config.save_pretrained(draft)
        for file in Path(draft).iterdir():
            file.replace(folder / file.name)
    return folder / "model.onnx"


def _exportable(defences: tuple[Defence, ...]) -> tuple[DynamicAttention | None, DefensiveDropout | None]:
    attention = dropout = None
    for defence in defences:
        if type(defence) is DynamicAttention and defence.ranking == "paper":
            attention = defence
        elif type(defence) is DefensiveDropout:
            dropout = defence
        else:
            raise UnsupportedModelError(
                f"this {type(defence).__name__} cannot be exported: only DefensiveDropout and DynamicAttention "
                "with the paper's ranking can"
            )
    return attention, dropout


def _check_folder(folder: Path) -> None:
    if folder.is_file():
        raise ValueError(f"{folder} is a file: name a folder")
    if (folder / saving.FILE).exists() or any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
        raise ValueError(f"{folder} holds a saved model, whose configuration would be overwritten: name another folder")


def _plain_copy(model: Any) -> Any:
    """The same weights in float32 on the CPU, with any adapter merged and no defence."""
    if hasattr(model, "merge_and_unload"):
        model = copy.deepcopy(model).merge_and_unload()
    elif hasattr(model, "get_base_model") or getattr(model, "_hf_peft_config_loaded", False):
        raise UnsupportedModelError("only an adapter that peft can merge, such as a PeftModel's LoRA, can be exported")

    name, backbones = type(model).__name__, find_backbones(model)
    if len(backbones) > 1 or backbones[0].causal or not name.endswith("ForSequenceClassification"):
        raise UnsupportedModelError(f"{name} cannot be exported: only an encoder with a classification head can")
    if model.num_parameters() > _MOST_WEIGHTS:
        raise UnsupportedModelError(f"this {name} cannot be exported: it would not fit in one ONNX file of 2 GB")

    config = copy.deepcopy(model.config)
    config.architectures = [name]
    if hasattr(config, "reference_compile"):  # ModernBERT would compile its layers, and hide them from the exporter
        config.reference_compile = False
    with torch.random.fork_rng([]):
        plain = type(model)(config).float()
    plain.load_state_dict(model.state_dict())
    return plain.eval()


def _draws(attention: DynamicAttention | None, dropout: DefensiveDropout | None, n_tokens: torch.Tensor) -> bool:
    """Whether the defence can give texts of so many tokens more than one answer."""
    if dropout and dropout.rate > 0:
        return True
    if not attention or attention.beta == 1:
        return False
    _, low, high = rectify.rank_bounds(n_tokens, attention.keep, attention.m, attention.cap)
    return bool((low < high).any())
