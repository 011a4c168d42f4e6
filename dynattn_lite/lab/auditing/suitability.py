"""Signs that the texts or their labels do not suit the model."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from .. import metrics
from ..data import Text
from ..data.plausibility import swap_of
from .inputs import Inputs
from .sample import Sample
from .terminal import tell

_SHORTEST_ATTACKED = 5  # words, since a fifth of them may change
_LEAST_TEXTS = 30


def check(inputs: Inputs, sample: Sample, clean: pd.DataFrame) -> tuple[str | None, list[str]]:
    """From the model's clean predictions, a sentence if the labels look swapped, and the warnings. It prints both."""
    swapped = swapped_labels(clean, {**inputs.skipped, **inputs.file.label_map}, len(inputs.classes))
    if swapped:
        tell(f"Warning: {swapped} If so, stop now.")
    warnings = [*inputs.warnings, *doubts(clean[: sample.typical], sample.clean.rows, sample.attacked.rows)]
    for warning in warnings:
        tell(f"Warning: {warning}")
    return swapped, warnings


def swapped_labels(clean: pd.DataFrame, label_map: Mapping[str, int | str], classes: int) -> str | None:
    swap = swap_of(clean["label"].tolist(), clean["predicted"].str[0].astype(int).tolist(), classes)
    if not swap:
        return None
    pairs = ",".join(f"{value}={to if isinstance(to, str) else swap.order[to]}" for value, to in label_map.items())
    return (
        f"The labels look swapped: the model agrees with {swap.agreement:.0%} of them, and would agree "
        f"with {swap.agreement_in_order:.0%} under --label-map={shlex.quote(pairs)} (use a new --out)."
    )


def doubts(clean: pd.DataFrame, measured: Sequence[Text], attacked: Sequence[Text]) -> Iterator[str]:
    accuracy, commonest = metrics.accuracy(clean), clean["label"].value_counts(normalize=True).max()
    if len(clean) >= _LEAST_TEXTS and accuracy.value <= commonest < 1:
        yield f"Undefended, the model scores {accuracy}: no better than always giving the commonest label."
    short = sum(len(row.text.split()) < _SHORTEST_ATTACKED for row in attacked)
    if short:
        yield f"Texts too short to attack, having under {_SHORTEST_ATTACKED} words: {short} of {len(attacked)}."
    alike = len(measured) - len({row.id for row in measured})
    if alike:
        yield f"Texts that repeat another once cut to the model's length, so that n overstates the evidence: {alike}."
