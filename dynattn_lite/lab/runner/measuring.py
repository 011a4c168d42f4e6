"""Making the records that are missing: the precision, the workers, and their tasks."""

import math
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from ..attacks import Recipe
from ..attacks.stock import check_stock
from ..data import DataError
from ..experiments.base import Case, Experiment
from ..experiments.queries import Attack, word_list
from ..serving.models import read_config
from ..serving.service import GPU_TEXTS_AT_ONCE
from ..support import hardware
from ..support.keys import digest, files_in, parts
from ..victims import Victim
from ..victims.shipped import needs_training
from ..victims.store import place_of, weights
from . import lineage
from .estimate import announce, words_in, words_read
from .ledger import Ledger, MixedOriginsError
from .pools import Cluster, Pool, Processes
from .records import Log, Writer, file_for, read_logs
from .worker import Files, Task

GENERATED_TEXTS_PER_TASK = 8  # for every experiment, so that a text is always decoded with the same others
GPU_TEXTS_PER_TASK = 4 * GPU_TEXTS_AT_ONCE  # more would keep batches full for longer, but reach the disk later
_PROGRESS = "{percentage:3.0f}% |{bar:20}| {remaining} left  {desc}"


class Workers:
    """Measures what is missing, and writes into the first of `folders`. The other arguments are `Lab`'s."""

    def __init__(
        self, folders: Sequence[Path], *, jobs: int, scheduler: str | None, precision: str, foreseen: set[Victim]
    ) -> None:
        self.jobs = jobs or hardware.default_jobs()
        self.precision = precision
        self._folders = folders
        self._scheduler = scheduler
        self._foreseen = foreseen
        self._pool: Pool | None = None
        self._chooses_jobs = not jobs and not scheduler
        self._overflowed: set[Victim] = set()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def measure(self, families: Sequence[Sequence[Experiment]], ledger: Ledger) -> dict[str, Log]:
        """Each experiment's whole log, under its key."""
        everything = list(chain.from_iterable(families))
        check_resources(everything)
        if self.precision == "float16":
            model = _model_that_hides_overflow(everything)
            if model:
                raise ValueError(f"{model} could overflow unnoticed in float16: use auto, bfloat16 or float32")
        logs: dict[str, Log] = {}
        for family in families:
            self._announce(family, ledger)
            logs |= self._finish(family, ledger)
        return logs

    def _announce(self, family: Sequence[Experiment], ledger: Ledger) -> None:
        """Say what is about to be trained and measured, or refuse training whose records could not be used."""
        victims = {experiment.victim for experiment in family}
        untrained = {victim for victim in victims if needs_training(victim) and not place_of(victim).is_dir()}
        if any(lineage.weights_name(victim) in ledger.origins for victim in untrained):
            raise MixedOriginsError
        if victims <= self._foreseen:
            return
        if untrained:
            missing = [(each, list(range(each.n))) for each in family]
        else:
            logs = self._resume(family)
            missing = [(each, logs[digest(each)].missing(each.n)) for each in family]
        announce(missing, untrained, self.jobs)

    def _finish(self, family: Sequence[Experiment], ledger: Ledger) -> dict[str, Log]:
        logs = self._resume(family)
        for log in logs.values():
            ledger.settle(log)
        if self._chooses_jobs:
            self._choose_jobs(family)
        by_victim = sorted(family, key=lambda each: digest(each.victim))  # a worker holds one model at a time
        try:
            self._fill([each for each in by_victim if not each.source], logs)
            self._fill([each for each in by_victim if each.source], logs)  # these need the attacks' records
        except FloatingPointError:
            if self.precision != "auto" or logs[digest(family[0])].made_by["precision"] != "float16":
                raise
            print(f"float16 overflowed, so {family[0].victim.name} is measured in float32.", file=sys.stderr)
            self._overflowed.update(each.victim for each in family)
            return self._finish(family, ledger)  # all of it, because a table has one precision
        return logs

    def _choose_jobs(self, family: Sequence[Experiment]) -> None:
        """As many workers as the memory holds of the largest victim."""
        folders = map(weights, {experiment.victim for experiment in family})
        sizes = [sum(file.stat().st_size for file in files_in(folder)) for folder in folders]
        jobs = hardware.default_jobs(max(sizes))
        if jobs != self.jobs:
            self.close()
            self.jobs = jobs

    def _resume(self, family: Sequence[Experiment]) -> dict[str, Log]:
        """The logs, maybe empty, that this machine's weights can add to, in the precision that has got furthest."""
        known = lineage.fingerprints(family)
        by_precision: dict[str, dict[str, Log]] = {precision: {} for precision in self._precisions(family)}
        for experiment in family:
            origins = {each.name: known[each.name] for each in lineage.inputs(experiment)}
            stored = read_logs(experiment, self._folders)
            for precision, logs in by_precision.items():
                made_by = origins | {"precision": precision}
                empty = Log(made_by, file_for(experiment, made_by))
                logs[digest(experiment)] = next((log for log in stored if log.made_by == made_by), empty)
        return max(by_precision.values(), key=lambda logs: sum(len(log.records) for log in logs.values()))

    def _precisions(self, family: Sequence[Experiment]) -> list[str]:
        """The precisions that the family may be measured in, the best first."""
        if self.precision != "auto":
            return [self.precision]
        best, _ = self._started().abilities
        if best == "float16":
            overflowed = any(experiment.victim in self._overflowed for experiment in family)
            if overflowed or _model_that_hides_overflow(family):
                return ["float32"]
        return [best, "float32"]  # work begun in float32 goes on in it, since any machine can

    def _fill(self, experiments: Sequence[Experiment], logs: Mapping[str, Log]) -> None:
        """Measure the experiments' missing texts, and store each record as it arrives."""
        # Progress is counted in words, because an attack costs a hundred times as much as a prediction.
        words = {}
        writers = {}
        models = {}
        for experiment in experiments:
            key = digest(experiment)
            words[key] = words_in(experiment, logs[key].missing(experiment.n))
            writers[key] = Writer(self._folders[0], experiment, logs[key])
            models[key] = lineage.model_versions([experiment])
        total = sum(words.values())
        if not total:
            return

        pool = self._started()
        tasks = chain.from_iterable(tasks_for(each, logs, pool, words[digest(each)] / total) for each in experiments)
        with tqdm(total=total, bar_format=_PROGRESS, mininterval=5, smoothing=0, leave=False) as progress:
            for task, (records, machine) in pool.results(tasks):
                experiment = task.experiment
                key = digest(experiment)
                if not logs[key].agrees_with(lineage.fingerprints([experiment], only_at_hand=True)):
                    raise DataError("a corpus or a word list was replaced during the run: run it again")
                writers[key].add(records, machine | {"models": models[key]})
                progress.set_description_str(f"{experiment.victim.name} {experiment.name}", refresh=False)
                progress.update(sum(words_read(experiment, case.text) for case in task.cases.values()))

    def _started(self) -> Pool:
        if self._pool is None:
            if self._scheduler:
                self._pool = Cluster(self._scheduler)
            elif self.jobs > 1:
                self._pool = Processes(self.jobs)
            else:
                self._pool = Pool()
            weakref.finalize(self, self._pool.close)
        return self._pool


def tasks_for(experiment: Experiment, logs: Mapping[str, Log], pool: Pool, share: float) -> Iterator[Task]:
    """The experiment's missing texts, in tasks. `share` is its part of the work in hand."""
    log = logs[digest(experiment)]
    missing = log.missing(experiment.n)
    if not missing:
        return
    victim = experiment.victim
    texts = experiment.data.texts(experiment.n)
    attacks = logs[digest(experiment.source)].records if experiment.source else {}
    model = Files(weights(victim), log.made_by[lineage.weights_name(victim)], is_folder=True)
    lexicon = None
    if isinstance(experiment, Attack) and (path := word_list(experiment)):
        lexicon = Files(path, log.made_by[f"lexicon {experiment.recipe.lexicon}"], is_folder=False)
    training = victim.training_texts() if experiment.reads_training_texts else None
    if training and not pool.same_disk:
        training = training.held()

    _, has_gpu = pool.abilities
    if has_gpu:  # as large as leaves no worker idle
        workers = max(1, share * pool.capacity())
        size = min(GPU_TEXTS_PER_TASK, math.ceil(len(missing) / workers))
    elif victim.task is not None:
        size = GENERATED_TEXTS_PER_TASK
    else:
        size = experiment.texts_per_task

    for start in range(0, len(missing), size):
        indices = missing[start : start + size]
        if has_gpu:  # the longest search must not start last
            indices.sort(key=lambda index: -len(texts[index].text))
        yield Task(
            experiment=experiment,
            cases={index: Case(texts[index], attacks.get(index)) for index in indices},
            precision=log.made_by["precision"],
            weights=model,
            lexicon=lexicon,
            same_disk=pool.same_disk,
            training=training,
        )


def check_resources(experiments: Sequence[Experiment]) -> None:
    """Fail now, not hours in."""
    recipes = {part for part in parts(experiments) if isinstance(part, Recipe)}
    for recipe in recipes:
        check_stock(recipe)
    for experiment in experiments:
        experiment.data.texts(experiment.n)
        word_list(experiment)


def _model_that_hides_overflow(experiments: Sequence[Experiment]) -> str | None:
    """An encoder-decoder model. T5 overflows in float16, and it and its kin clamp the infinities without a word."""
    for model in {experiment.victim.model for experiment in experiments}:
        if read_config(model).is_encoder_decoder:
            return model
    return None
