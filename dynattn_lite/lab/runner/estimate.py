"""A rough forecast of long work, printed before any of it starts."""

import sys
import time
from collections.abc import Iterable, Sequence
from functools import cache

import torch

from ..data import Text
from ..experiments.base import Experiment
from ..experiments.guided import Guided
from ..experiments.queries import Attack
from ..serving.models import read_config
from ..support import hardware
from ..support.keys import users_classes
from ..support.own_classes import states_revision
from ..victims import Victim, shipped
from ..victims.hardening import AdversarialTraining, Bottleneck, FreeLB, copies_of

_TOKENS_PER_WORD = 1.3
_TEXTS_LOOKED_AT = 2000
_WORTH_SAYING = 30  # seconds


def announce(missing: Sequence[tuple[Experiment, list[int]]], untrained: set[Victim], jobs: int) -> None:
    """Say how long it will take to train some victims, and to measure some places in each experiment's texts."""
    unfinished = [(experiment, places) for experiment, places in missing if places]
    if not unfinished:
        return
    needed = seconds(unfinished, untrained, jobs)
    if needed < _WORTH_SAYING and not untrained:
        return
    names = ", ".join(sorted({experiment.victim.name for experiment, _ in unfinished}))
    work = "Training and measuring" if untrained else "Measuring"
    resuming = "and resumes if it is stopped"
    for kind in users_classes(unfinished):
        if not states_revision(kind):
            resuming = f"and starts again in a new process, because {kind.__name__} states no `revision`"
    message = f"{work} {names} on this machine. This step takes very roughly {duration(needed)}, {resuming}."
    print(message, file=sys.stderr)


def forecast(experiments: Sequence[Experiment], jobs: int) -> float:
    """About how many seconds the experiments and their training take from nothing."""
    everything = [(experiment, range(experiment.n)) for experiment in experiments]
    return seconds(everything, {experiment.victim for experiment in experiments}, jobs)


def seconds(missing: Iterable[tuple[Experiment, Iterable[int]]], untrained: Iterable[Victim], jobs: int) -> float:
    """The same for some places in each experiment's texts. More processes do not speed up training."""
    measuring = 0.0
    for experiment, places in missing:
        model = experiment.victim.model
        measuring += words_in(experiment, places) * _operations_per_word(model) * _slowdown(model)
    learning = sum(training(victim) * _slowdown(victim.model) for victim in untrained)
    if hardware.device().type == "cpu":  # processes that share a GPU also share its speed
        measuring /= jobs
    return (learning + measuring) / operations_per_second()


def querying(experiments: Sequence[Experiment]) -> float:
    """About how many operations the victims spend on the experiments' texts."""
    return sum(words_in(each, range(each.n)) * _operations_per_word(each.victim.model) for each in experiments)


def training(victim: Victim) -> float:
    """About how many operations the victim's training takes."""
    if not victim.data or shipped.find(victim):
        return 0
    count = min(victim.data.count(), victim.train_texts or sys.maxsize)
    lengths = [len(text.text.split()) for text in victim.data.texts(min(count, _TEXTS_LOOKED_AT))]
    words = 3.0 * victim.epochs * sum(lengths)  # a backward pass costs two forward ones
    copies = copies_of(victim.hardening)
    if isinstance(victim.hardening, Bottleneck | FreeLB):
        words *= victim.hardening.steps
    elif copies:
        words *= 1 + 1.3 * copies.rounds  # a copy has more tokens than its text
    elif isinstance(victim.hardening, AdversarialTraining):
        queries = victim.hardening.recipe.queries_per_word * sum(length**2 for length in lengths)
        words += (victim.epochs - 1) * victim.hardening.share * queries
    return words * count / max(1, len(lengths)) * _operations_per_word(victim.model)


def duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"


def words_in(experiment: Experiment, places: Iterable[int]) -> int:
    """About how many words the model reads to make the records of some texts."""
    texts = experiment.data.texts(experiment.n)
    return sum(words_read(experiment, texts[place]) for place in places)


def words_read(experiment: Experiment, text: Text) -> int:
    """About how many words the model reads to make one text's record. Never 0, which would mean no work."""
    length = len(text.text.split())
    if isinstance(experiment, Attack):
        passes = experiment.recipe.expected_queries(length)
    elif isinstance(experiment, Guided):
        passes = experiment.expected_queries(length)
    else:
        passes = getattr(experiment, "draws", 1)
    return max(1, round(length * passes))


@cache
def _slowdown(model: str) -> float:
    """A narrow model spends as long around its products as in them."""
    slowdown = float(1 + min(1, 384 / read_config(model).get_text_config().hidden_size) ** 2)
    if hardware.device().type == "cpu" and hardware.precision() == "float32":
        return slowdown / 2  # these products are so slow that the rest counts for less; fitted to MiniLM and DistilBERT
    return slowdown


@cache
def _operations_per_word(model: str) -> float:
    config = read_config(model)
    sizes = config.get_text_config()
    layers = sizes.num_hidden_layers
    if config.is_encoder_decoder:
        layers *= 2
    return float(24 * layers * sizes.hidden_size**2 * _TOKENS_PER_WORD)


@cache
def operations_per_second() -> float:
    """Per CPU thread, or per GPU. A model reaches about two thirds of a plain product's rate."""
    if hardware.device().type == "cpu":
        size, clock = 768, time.process_time
    else:
        size, clock = 4096, time.perf_counter
    square = torch.ones(size, size, device=hardware.device(), dtype=hardware.PRECISIONS[hardware.precision()])
    times = []
    with hardware.one_thread():  # on a busy machine, threads would spend their time waiting for each other
        for _ in range(3):
            start = clock()
            (square @ square)[0, 0].item()
            times.append(max(clock() - start, 1e-4))
    return 2 / 3 * 2 * size**3 / min(times)
