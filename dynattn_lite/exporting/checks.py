"""What every export must pass before it is written: it agrees with `defend`, and its draws vary."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from ..api import defend
from ..defences import DynamicAttention
from ..engine.refusals import UnsupportedModelError
from .graph import settings_as_inputs

_TOKENS = (40, 31, 22, 13)  # in each text of the probe, so that three of them are padded
_CALLS = 12
_TOLERANCE = 1e-3


def probe_batch(tokenizer: Any, longest: int) -> dict[str, Tensor]:
    """Texts of random tokens, as pairs if the tokenizer marks the second text of a pair."""
    rng = np.random.default_rng(0)
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
    columns = [[tokenizer.decode(rng.choice(ordinary, count)) for count in _TOKENS]]
    if "token_type_ids" in tokenizer.model_input_names:
        columns.append([tokenizer.decode(rng.choice(ordinary, 5))] * len(_TOKENS))
    options = {"padding": True, "truncation": True, "max_length": longest, "return_attention_mask": True}
    return dict(tokenizer(*columns, return_tensors="pt", **options))


def check_against_pytorch(
    proto: Any, model: Any, tokenizer: Any, *, attention: DynamicAttention | None, batch: Mapping[str, Tensor]
) -> None:
    """With m fixed at its upper bound and no dropout, both must give the same logits."""
    session = _session(proto.SerializeToString())
    has_dropout = "dropout_rate" in {each.name for each in session.get_inputs()}
    settings: list[DynamicAttention | None] = [None]
    if attention:
        fixed = replace(attention, m=(attention.m[1], attention.m[1]))
        settings = [fixed, replace(fixed, beta=0)]  # a gentle β could hide a fault within the tolerance

    for setting in settings:
        inputs = {**batch, **settings_as_inputs(setting, 0.0 if has_dropout else None)}
        with torch.no_grad(), defend(model, setting, tokenizer=tokenizer) if setting else nullcontext():
            expected = model(**batch).logits.numpy()
        errors = np.abs(_logits(session, inputs) - expected).max(axis=1) / max(1, np.abs(expected).max())
        # Rounding can swap two tokens whose scores nearly tie, so one text may differ.
        if not np.sort(errors)[-2] <= _TOLERANCE:
            raise UnsupportedModelError(f"the exported {type(model).__name__} does not give PyTorch's logits")


def check_draws(file: str, batch: Mapping[str, Tensor], must_vary: bool) -> None:
    """The finished file must run, and a random defence must give several answers to one batch."""
    session = _session(file)
    answers = np.stack([_logits(session, batch) for _ in range(_CALLS if must_vary else 1)])
    if not np.isfinite(answers).all():
        raise UnsupportedModelError("the exported model's logits are not finite")
    if must_vary and len(np.unique(answers, axis=0)) == 1:
        raise UnsupportedModelError("the exported model gives the same answer on every call, so its draws are frozen")


def _session(model: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors alone
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _logits(session: Any, inputs: Mapping[str, Tensor]) -> Any:
    (logits,) = session.run(["logits"], {name: value.numpy() for name, value in inputs.items()})
    return logits
