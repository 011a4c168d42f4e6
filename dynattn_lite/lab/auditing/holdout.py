"""Which texts `dynattn harden` trains on, and which it holds out for its report."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..data import DataError, Text, shuffled
from ..victims.harden_texts import without
from . import stopping
from .inputs import Inputs
from .sample import Sample, affordable, by_class

_ONE_IN = 5  # at most one in so many texts of each class is held out
_FEWEST_OF_A_CLASS = _ONE_IN
_LEAST_CLEAN = 300


class Split(NamedTuple):
    """`shortage` says what a decision needs and the sample lacks, if anything."""

    training: list[Text]
    sample: Sample
    notes: list[str]
    shortage: str | None


def split_one_file(inputs: Inputs, *, n: int | None, seed: int) -> Split:
    """Hold out up to a fifth of each class. Any texts that the report does not need are trained on."""
    texts = shuffled(inputs.texts(), seed)
    _check_classes(inputs, texts, purpose="train on")
    candidates = set()
    for group in by_class(texts).values():
        candidates.update(group[: len(group) // _ONE_IN])
    sample = _draw(inputs, [text for text in texts if text in candidates], n)
    training = without(texts, sample.originals)

    notes = [*inputs.notes, *inputs.repeats(len(texts))]
    notes.append(f"The model is trained on {len(training):,} texts, and tested on others.")
    notes.append(
        "If the original model was trained on these texts, it has seen the held-out ones, which flatters it. "
        "In that case, give new texts as --held-out."
    )
    remedy = f"A fifth are held out, so give {_ONE_IN * stopping.LEAST_PER_CLASS} of each class."
    return Split(training, sample, notes + sample.notes(), _shortage(sample, remedy))


def split_two_files(inputs: Inputs, held_out: Inputs, *, n: int | None, seed: int) -> Split:
    """Test on the texts of `held_out`, and train on all the others."""
    texts = shuffled(inputs.texts(), seed)
    test_texts = shuffled(held_out.texts(), seed)
    training = without(texts, test_texts)
    _check_classes(held_out, test_texts, purpose="test on")
    _check_classes(inputs, training, purpose="train on, once those in --held-out are left out")
    sample = _draw(held_out, test_texts, n)

    notes = [f"The model is trained on {len(training):,} texts of {inputs.source}, and tested on {held_out.source}."]
    for file, distinct in [(inputs, texts), (held_out, test_texts)]:
        notes += [f"{file.source}: {note}" for note in [*file.notes, *file.repeats(len(distinct))]]
    if len(training) < len(texts):
        notes.append(
            f"Texts that are in both files, and so are not trained on: {len(texts) - len(training):,}. "
            "If the original model was trained on them, they flatter it."
        )
    return Split(training, sample, notes + sample.notes(), _shortage(sample, "Add more to --held-out."))


def _check_classes(inputs: Inputs, texts: Sequence[Text], purpose: str) -> None:
    counts = Counter(text.label for text in texts)
    for label, name in enumerate(inputs.classes):
        if counts[label] < _FEWEST_OF_A_CLASS:
            raise DataError(
                f"{inputs.source} has {counts[label]} distinct texts of the class {name!r}: too few to {purpose}"
            )


def _draw(inputs: Inputs, texts: Sequence[Text], n: int | None) -> Sample:
    clean, most = affordable(inputs, texts, len(inputs.classes))
    return Sample.draw(inputs, texts, clean=max(clean, _LEAST_CLEAN), n=n or most)


def _shortage(sample: Sample, remedy: str) -> str | None:
    if sample.shortage():
        return f"{sample.shortage()} {remedy}"
    if sample.most < sample.least:
        return f"This is a trial: a decision needs an --n of {sample.least} or more."
    return None
