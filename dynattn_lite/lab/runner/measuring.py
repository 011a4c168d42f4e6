"""Making the records that are missing: the precision, the workers, and their tasks."""

import math
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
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
from ..victims.store import place_of, weights
from . import lineage
from .estimate import announce, words_read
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
        self, folders: Sequence[Path], jobs: int, scheduler: str | None, precision: str, foreseen: set[Victim]
    ) -> None:
        self.jobs, self.precision = jobs or hardware.default_jobs(), precision
        self._folders, self._scheduler, self._foreseen = folders, scheduler, foreseen
        self._pool: Pool | None = None
        self._chooses_jobs = not jobs and not scheduler
        self._overflowed: set[Victim] = set()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def measure(self, families: Sequence[Sequence[Experiment]], ledger: Ledger) -> dict[str, Log]:
        """Each experiment's whole log, under its key."""
        everything = [experiment for family in families for experiment in family]
        check_resources(everything)
        if self.precision == "float16" and (risky := _hiding_overflow(everything)):
            raise ValueError(f"{risky[0]} could overflow unnoticed in float16: use auto, bfloat16 or float32")
        logs = {}
        for family in families:
            self._announce(family, ledger)
            logs |= self._finish(family, ledger)
        return logs

    def _announce(self, family: Sequence[Experiment], ledger: Ledger) -> None:
        """Say what is about to be trained and measured, or refuse training whose records could not be used."""
        victims = {experiment.victim for experiment in family}
        untrained = {victim for victim in victims if victim.data and not place_of(victim).is_dir()}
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
            largest = max(sum(file.stat().st_size for file in files_in(weights(each.victim))) for each in family)
            if (jobs := hardware.default_jobs(largest)) != self.jobs:
                self.close()
                self.jobs = jobs
        try:
            for stage in ([e for e in family if not e.source], [e for e in family if e.source]):
                self._fill(sorted(stage, key=lambda each: digest(each.victim)), logs)
        except FloatingPointError:
            if self.precision != "auto" or logs[digest(family[0])].made_by["precision"] != "float16":
                raise
            print(f"float16 overflowed, so {family[0].victim.name} is measured in float32.", file=sys.stderr)
            self._overflowed |= {each.victim for each in family}
            return self._finish(family, ledger)  # all of it, because a table has one precision
        return logs

    def _resume(self, family: Sequence[Experiment]) -> dict[str, Log]:
        """The logs, maybe empty, that this machine's weights can add to."""
        known = lineage.fingerprints(family)
        found = [read_logs(experiment, self._folders) for experiment in family]

        def logs_in(precision: str) -> dict[str, Log]:
            logs = {}
            for experiment, stored in zip(family, found, strict=True):
                made_by = {each.name: known[each.name] for each in lineage.inputs(experiment)} | {
                    "precision": precision
                }
                empty = Log(made_by, file_for(experiment, made_by))
                logs[digest(experiment)] = next((log for log in stored if log.made_by == made_by), empty)
            return logs

        # Work begun in float32 goes on in it, since any machine can.
        precisions = [self._started().abilities[0], "float32"] if self.precision == "auto" else [self.precision]
        if precisions[0] == "float16" and (_hiding_overflow(family) or self._overflowed & {e.victim for e in family}):
            precisions = ["float32"]
        return max(map(logs_in, precisions), key=lambda logs: sum(len(log.records) for log in logs.values()))

    def _fill(self, experiments: Sequence[Experiment], logs: Mapping[str, Log]) -> None:
        writers = {digest(each): Writer(self._folders[0], each, logs[digest(each)]) for each in experiments}
        # Progress is counted in words, because an attack costs a hundred times as much as a prediction.
        words = {}
        for each in experiments:
            texts = each.data.texts(each.n)
            words[digest(each)] = sum(words_read(each, texts[index]) for index in logs[digest(each)].missing(each.n))
        if not (total := sum(words.values())):
            return
        models = {digest(each): {"models": lineage.model_versions(each)} for each in experiments}
        tasks = (task for each in experiments for task in self._tasks(each, logs, words[digest(each)] / total))
        with tqdm(total=total, bar_format=_PROGRESS, mininterval=5, smoothing=0, leave=False) as progress:
            for task, (records, machine) in self._started().results(tasks):
                key = digest(task.experiment)
                if not lineage.fingerprints([task.experiment], only_at_hand=True).items() <= logs[key].made_by.items():
                    raise DataError("a corpus or a word list was replaced during the run: run it again")
                writers[key].add(records, machine | models[key])
                progress.set_description_str(f"{task.experiment.victim.name} {task.experiment.name}", refresh=False)
                progress.update(sum(words_read(task.experiment, case.text) for case in task.cases.values()))

    def _tasks(self, experiment: Experiment, logs: Mapping[str, Log], share: float) -> Iterator[Task]:
        """`share` is the experiment's part of the work in hand."""
        log, pool = logs[digest(experiment)], self._started()
        if not (missing := log.missing(experiment.n)):
            return
        texts = experiment.data.texts(experiment.n)
        attacks = logs[digest(experiment.source)].records if experiment.source else {}
        model = Files(weights(experiment.victim), log.made_by[lineage.weights_name(experiment.victim)], is_folder=True)
        words = None
        if isinstance(experiment, Attack) and (lexicon := word_list(experiment)):
            words = Files(lexicon, log.made_by[f"lexicon {experiment.recipe.lexicon}"], is_folder=False)
        training = experiment.victim.training_texts() if experiment.reads_training_texts else None
        training = training.held() if training and not pool.same_disk else training
        size = experiment.texts_per_task if experiment.victim.task is None else GENERATED_TEXTS_PER_TASK
        if gpu := pool.abilities[1]:  # as large as leaves no worker idle
            size = min(GPU_TEXTS_PER_TASK, math.ceil(len(missing) / max(1, share * pool.capacity())))
        for start in range(0, len(missing), size):
            places = missing[start : start + size]
            if gpu:  # the longest search must not start last
                places.sort(key=lambda index: -len(texts[index].text))
            cases = {index: Case(texts[index], attacks.get(index)) for index in places}
            yield Task(experiment, cases, log.made_by["precision"], model, words, pool.same_disk, training)

    def _started(self) -> Pool:
        if self._pool is None:
            if self._scheduler:
                self._pool = Cluster(self._scheduler)
            else:
                self._pool = Processes(self.jobs) if self.jobs > 1 else Pool()
            weakref.finalize(self, self._pool.close)
        return self._pool


def check_resources(experiments: Sequence[Experiment]) -> None:
    """Fail now, not hours in."""
    for recipe in {part for part in parts(experiments) if isinstance(part, Recipe)}:
        check_stock(recipe)
    for experiment in experiments:
        experiment.data.texts(experiment.n)
        word_list(experiment)


def _hiding_overflow(experiments: Sequence[Experiment]) -> list[str]:
    """The encoder-decoder models. T5 overflows in float16, and it and its kin clamp the infinities without a word."""
    return [model for model in {each.victim.model for each in experiments} if read_config(model).is_encoder_decoder]
