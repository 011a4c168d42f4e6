"""The one study of threat models, for the chapters, the audit and you."""

import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from ...defences import Defence
from .. import metrics
from ..analysis.checks import ClassLossWarning, InvalidEvaluationWarning
from ..analysis.measured import Measured
from ..analysis.results import Results, values_of
from ..attacks import Recipe
from ..contest import Contest, Draws, Runner, Setting
from ..data import Data, FileData, as_data
from ..experiments import Experiment
from ..experiments.base import as_setting
from ..metrics import Estimate
from ..support.validation import check_count, check_name
from ..victims import Victim

DEFAULT_TEXTS = 100
AFTER_WORDS = {"ACC after 1 word": 1, "ACC after 2 words": 2, "ACC after 3 words": 3}
THREATS = {
    "clean": ("ACC",),
    "transfer": ("ASR_S", "ASR_M"),
    "query": ("ASR_D", "ASR_Q", "Query", "Query, successes", "Words changed", "ACC under attack"),
}
GENERATORS_THREATS = {"clean": ("BLEU",), "transfer": ("BLEU under transfer",), "query": ("BLEU under attack",)}
# The kind of experiment that each measure reads, and its metric. `_experiment` makes each kind.
MEASURES: dict[str, tuple[str, Callable[..., Estimate]]] = {
    "ACC": ("clean", metrics.accuracy),
    "ASR_S": ("transfer", metrics.transfer_success),
    "ASR_M": ("resubmit", metrics.resubmission_success),
    "ASR_D": ("judge", metrics.transfer_success),
    "ASR_Q": ("search", metrics.attack_success),
    "Query": ("search", metrics.queries),
    "Query, successes": ("search", partial(metrics.queries, successes_only=True)),
    "Words changed": ("search", metrics.words_changed),
    "ACC under attack": ("judge", metrics.accuracy),
    **dict.fromkeys(AFTER_WORDS, ("judge", metrics.accuracy)),
    "ACC under transfer": ("transfer all", metrics.accuracy),
    "ACC under resubmission": ("resubmit all", metrics.never_wrong),
    "σ_CLEAN": ("clean", metrics.spread),
    "σ_ADV": ("transfer", metrics.spread),
    "rejected": ("search", metrics.rejected),
    "BLEU": ("clean", metrics.bleu),
    "BLEU under transfer": ("transfer all", metrics.bleu),
    "BLEU under attack": ("judge", metrics.bleu),
}
_QUERYING_KINDS = ("search", "judge")  # the attacker queries the defended model


class _Row(NamedTuple):
    attack: str
    attacker: str
    defence: str
    measure: str


def compare(
    lab: Runner,
    victim: Victim,
    data: Data | Any,
    defences: Mapping[str, Defence | Setting],
    attacks: Iterable[str | Recipe] | Mapping[str, str | Recipe] = ("textfooler",),
    n: int | None = None,
    *,
    clean: int | None = None,
    measures: Iterable[str] = tuple(THREATS),
    attackers: Mapping[str, Mapping[str, Any]] | None = None,
    queried: Mapping[str, Collection[str]] | None = None,
    draws: Draws = Draws(),  # noqa: B008  (it is frozen)
    seed: int = 0,
) -> Results:
    """Measure each defence against each attack, on the same texts.

    Args:
        lab: Where the records are kept.
        victim: The model.
        data: The texts: a `Data`, or a ``pandas.DataFrame`` or ``datasets.Dataset`` of texts and labels.
        defences: From a name to a defence or a tuple of them. Give ``"none": ()`` to have something to compare with.
        attacks: Names or recipes, or a dictionary of them under labels of your own.
        n: How many texts to attack. Default: 100, or all if there are fewer.
        clean: How many texts measure clean accuracy, if more than `n`.
        measures: Threat models (``clean``, ``transfer``, ``query``), or single measures such as ``ASR_S``.
            ``words`` stands for accuracy after one, two and three changed words.
        attackers: From a name to that attacker's changes to each recipe, as in ``{"confirms": {"confirm": 8}}``.
            Default: one who ``believes`` every answer.
        queried: For some defences, the only attacks that may query them. Query attacks are most of the cost.
        draws: How often each text is sent.
        seed: Chooses the draws and the typos.

    Returns:
        A row for each defence, attack and measure. Its `changes` gives the cost and the gains, class by class.

    Warns:
        ClassLossWarning: A class's accuracy is clearly lower under a defence than under none.
        InvalidEvaluationWarning: A defence had no effect, its draws were frozen, or few attacks succeeded.

    >>> defences = {"none": (), "fusion": (DynamicAttention(0.6), DefensiveDropout())}
    >>> table = compare(lab, victim, reviews, defences, ["pwws"], n=20, measures=["clean", "transfer"])
    >>> cost_and_gains = table.changes()
    """
    if not isinstance(defences, Mapping) or not defences:
        raise TypeError('defences must be a dictionary, such as {"none": (), "mine": DynamicAttention()}')
    if not isinstance(victim, Victim):
        raise TypeError("compare takes a Lab, a Victim and a Data, in that order")
    data = victim.reading(as_data(data))
    if isinstance(data, FileData):
        _print_notes_once(data.title, *data.notes)
    if n is None:
        n = min(DEFAULT_TEXTS, data.count())
    check_count("n", n)

    contest = Contest(victim, data, n=n, clean=clean or n, seed=seed, draws=draws)
    plan = _plan(
        contest,
        defences=defences,
        recipes=_recipes(attacks),
        measures=_measures(measures, victim),
        attackers=attackers or {"believes": {}},
        queried=queried or {},
    )

    rows = []
    for row, estimate in _measure(lab, plan).items():
        rows.append({"victim": victim.name, "data": data.title, **row._asdict(), **values_of(estimate)})
    results = Results(rows)

    for loss in results.class_losses():
        warnings.warn(loss, ClassLossWarning, stacklevel=2)
    for problem in results.problems():
        warnings.warn(problem, InvalidEvaluationWarning, stacklevel=2)
    return results


def _plan(
    contest: Contest,
    *,
    defences: Mapping[str, Defence | Setting],
    recipes: Mapping[str, Recipe],
    measures: list[str],
    attackers: Mapping[str, Mapping[str, Any]],
    queried: Mapping[str, Collection[str]],
) -> dict[_Row, Experiment]:
    """The experiment behind each row of the results."""
    for name, allowed in queried.items():
        check_name("defence", name, defences)
        for attack in allowed:
            check_name("attack", attack, recipes)

    plan: dict[_Row, Experiment] = {}
    for name, measure in product(defences, measures):
        setting = as_setting(defences[name])
        kind, _ = MEASURES[measure]
        if kind == "clean":
            plan[_Row(attack="", attacker="", defence=name, measure=measure)] = contest.predict(setting)
            continue
        attacks: Collection[str] = recipes
        if kind in _QUERYING_KINDS:
            attacks = queried.get(name, recipes)
        for attack, attacker in product(attacks, attackers):
            recipe = replace(recipes[attack], **attackers[attacker])
            if measure in AFTER_WORDS and recipe.name == "preamble":  # its one edit is a whole sentence
                continue
            row = _Row(attack=attack, attacker=attacker, defence=name, measure=measure)
            plan[row] = _experiment(contest, measure, recipe=recipe, setting=setting)
    if not plan:
        raise ValueError("these attacks and measures leave nothing to measure")
    return plan


def _experiment(contest: Contest, measure: str, *, recipe: Recipe, setting: Setting) -> Experiment:
    kind, _ = MEASURES[measure]
    if kind == "search":
        return contest.attack(recipe, setting)
    if kind == "judge":
        replay = contest.judge(contest.attack(recipe, setting), setting)
        if measure in AFTER_WORDS:
            return replace(replay, max_edits=AFTER_WORDS[measure])
        return replay
    if kind == "resubmit all":
        return contest.resubmit(recipe, setting, successes_only=False)
    # The undefended model answers its own adversarial examples alike each time, so one replay serves every measure.
    if kind == "transfer all" or (not setting and contest.draws.once_if_fixed):
        return contest.judge(contest.attack(recipe), setting)
    if kind == "transfer":
        return contest.transfer(recipe, setting)
    return contest.resubmit(recipe, setting)


def _measure(lab: Runner, plan: Mapping[_Row, Any]) -> dict[_Row, Measured]:
    """Run everything in one call, which holds the victim to one set of weights."""
    experiments = {}
    for row, experiment in plan.items():
        experiments[row, "own"] = experiment
        if experiment.source:  # the attack is run for its replay anyway, and has the adversarial examples
            experiments[row, "attack"] = experiment.source
    found = lab.run(experiments)

    estimates = {}
    for row, experiment in plan.items():
        kind, metric = MEASURES[row.measure]
        records: pd.DataFrame = found[row, "own"]
        if kind.startswith("resubmit"):
            metric = partial(metric, tries=experiment.draws)
        attack_records = records if kind == "search" else found.get((row, "attack"))
        estimate = vars(metric(records))
        estimates[row] = Measured(**estimate, experiment=experiment, records=records, attack_records=attack_records)
    return estimates


@cache
def _print_notes_once(title: str, *notes: str) -> None:
    for note in notes:
        print(f"{title}: {note}", file=sys.stderr)


def _recipes(attacks: Iterable[str | Recipe] | Mapping[str, str | Recipe]) -> dict[str, Recipe]:
    if isinstance(attacks, Mapping):
        return {label: _as_recipe(attack) for label, attack in attacks.items()}
    if isinstance(attacks, str | Recipe):
        attacks = [attacks]
    recipes: dict[str, Recipe] = {}
    for recipe in map(_as_recipe, attacks):
        if recipes.setdefault(recipe.name, recipe) != recipe:
            raise ValueError("two of the attacks have one name: give them as a dictionary, under labels of your own")
    return recipes


def _as_recipe(attack: str | Recipe) -> Recipe:
    return attack if isinstance(attack, Recipe) else Recipe(attack)


def _measures(wanted: Iterable[str], victim: Victim) -> list[str]:
    """The single measures that the names stand for."""
    generates = victim.task is not None
    groups = GENERATORS_THREATS if generates else {**THREATS, "words": tuple(AFTER_WORDS)}
    known = [name for name in MEASURES if name.startswith("BLEU") == generates]
    if isinstance(wanted, str):
        wanted = [wanted]
    measures: list[str] = []
    for name in wanted:
        check_name("measure", name, (*groups, *known))
        measures += groups.get(name, [name])
    return measures
