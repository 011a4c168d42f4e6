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
from ..analysis.checks import InvalidEvaluationWarning
from ..analysis.results import VALUES, Measured, Results
from ..attacks import Recipe
from ..contest import Contest, Draws, Runner, Setting
from ..data import Data
from ..data.from_file import FileData
from ..experiments import Experiment
from ..experiments.base import as_setting
from ..metrics import Estimate
from ..support.validation import check_count, check_name
from ..victims import Victim

THREATS = {
    "clean": ("ACC",),
    "transfer": ("ASR_S", "ASR_M"),
    "query": ("ASR_D", "ASR_Q", "Query", "Query, successes", "ACC under attack"),
}
GENERATORS_THREATS = {"clean": ("BLEU",), "transfer": ("BLEU under transfer",), "query": ("BLEU under attack",)}
# Which of a contest's experiments each measure reads, and how.
MEASURES: dict[str, tuple[str, Callable[..., Estimate]]] = {
    "ACC": ("clean", metrics.accuracy),
    "ASR_S": ("transfer", metrics.transfer_success),
    "ASR_M": ("resubmit", metrics.resubmission_success),
    "ASR_D": ("judge", metrics.transfer_success),
    "ASR_Q": ("search", metrics.attack_success),
    "Query": ("search", metrics.queries),
    "Query, successes": ("search", partial(metrics.queries, successes_only=True)),
    "ACC under attack": ("judge", metrics.accuracy),
    "ACC under transfer": ("transfer all", metrics.accuracy),
    "ACC under resubmission": ("resubmit all", metrics.never_wrong),
    "σ_CLEAN": ("clean", metrics.spread),
    "σ_ADV": ("transfer", metrics.spread),
    "rejected": ("search", metrics.rejected),
    "BLEU": ("clean", metrics.bleu),
    "BLEU under transfer": ("transfer all", metrics.bleu),
    "BLEU under attack": ("judge", metrics.bleu),
}


class _Row(NamedTuple):
    attack: str
    attacker: str
    defence: str
    measure: str


def compare(
    lab: Runner,
    victim: Victim,
    data: Data,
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
        data: The texts.
        defences: From a name to a defence or a tuple of them. Give ``"none": ()`` to have something to compare with.
        attacks: Names or recipes, or a dictionary of them under labels of your own.
        n: How many texts to attack. Default: 100, or all if there are fewer.
        clean: How many texts measure clean accuracy, if more than `n`.
        measures: Threat models (``clean``, ``transfer``, ``query``), or single measures such as ``ASR_S``.
        attackers: From a name to that attacker's changes to each recipe, as in ``{"confirms": {"confirm": 8}}``.
            Default: one who ``believes`` every answer.
        queried: For some defences, the only attacks that may query them. Query attacks are most of the cost.
        draws: How often each text is sent.
        seed: Chooses the draws and the typos.

    Warns:
        InvalidEvaluationWarning: A defence had no effect, its draws were frozen, or few attacks succeeded.

    >>> defences = {"none": (), "fusion": (DynamicAttention(), DefensiveDropout())}
    >>> table = compare(lab, victim, reviews, defences, ["pwws"], n=20, measures=["clean", "transfer"])
    """
    if not isinstance(defences, Mapping) or not defences:
        raise TypeError('defences must be a dictionary, such as {"none": (), "mine": DynamicAttention()}')
    if not isinstance(victim, Victim) or not isinstance(data, Data):
        raise TypeError("compare takes a Lab, a Victim and a Data, in that order")
    data = victim.reading(data)
    if isinstance(data, FileData):
        _tell_once(data.title, *data.notes)
    check_count("n", n := min(100, data.count()) if n is None else n)
    contest, recipes = Contest(victim, data, n, clean or n, seed, draws), _recipes(attacks)
    attackers, queried = attackers or {"believes": {}}, queried or {}
    for name, some in queried.items():
        check_name("defence", name, defences)
        for each in some:
            check_name("attack", each, recipes)
    plan: dict[_Row, Experiment] = {}
    for (name, defence), measure in product(defences.items(), _measures(measures, victim)):
        setting, kind = as_setting(defence), MEASURES[measure][0]
        if kind == "clean":
            plan[_Row("", "", name, measure)] = contest.predict(setting)
            continue
        for attack, attacker in product(
            queried.get(name, recipes) if kind in ("search", "judge") else recipes, attackers
        ):
            recipe = replace(recipes[attack], **attackers[attacker])
            plan[_Row(attack, attacker, name, measure)] = _experiment(contest, kind, recipe, setting)
    if not plan:
        raise ValueError("these attacks and measures leave nothing to measure")
    records = lab.run(plan)
    rows = [(victim.name, data.title, *row, *_values(row.measure, plan[row], records[row])) for row in plan]
    table = Results(rows, columns=["victim", "data", *_Row._fields, *VALUES])
    for problem in table.problems():
        warnings.warn(problem, InvalidEvaluationWarning, stacklevel=2)
    return table


@cache
def _tell_once(title: str, *notes: str) -> None:
    for note in notes:
        print(f"{title}: {note}", file=sys.stderr)


def _experiment(contest: Contest, kind: str, recipe: Recipe, setting: Setting) -> Experiment:
    if kind in ("search", "judge"):
        attack = contest.attack(recipe, setting)
        return attack if kind == "search" else contest.judge(attack, setting)
    # The undefended model answers its own adversarial texts alike each time, so one replay serves every measure.
    if kind == "transfer all" or (kind != "resubmit all" and not setting and contest.draws.once_if_fixed):
        return contest.judge(contest.attack(recipe), setting)
    if kind == "transfer":
        return contest.transfer(recipe, setting)
    return contest.resubmit(recipe, setting, successes_only=kind == "resubmit")


def _values(measure: str, experiment: Any, records: pd.DataFrame) -> tuple[Any, ...]:
    kind, metric = MEASURES[measure]
    found = metric(records, experiment.draws) if kind.startswith("resubmit") else metric(records)
    return found.value, found.low, found.high, found.n, Measured(**vars(found), experiment=experiment, records=records)


def _recipes(attacks: Iterable[str | Recipe] | Mapping[str, str | Recipe]) -> dict[str, Recipe]:
    if isinstance(attacks, Mapping):
        return {name: each if isinstance(each, Recipe) else Recipe(each) for name, each in attacks.items()}
    listed = [attacks] if isinstance(attacks, str | Recipe) else attacks
    recipes = [each if isinstance(each, Recipe) else Recipe(each) for each in listed]
    if len(named := {each.name: each for each in recipes}) < len(set(recipes)):
        raise ValueError("two of the attacks have one name: give them as a dictionary, under labels of your own")
    return named


def _measures(wanted: Iterable[str], victim: Victim) -> list[str]:
    threats = THREATS if victim.task is None else GENERATORS_THREATS
    known = [name for name in MEASURES if name.startswith("BLEU") == (victim.task is not None)]
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        check_name("measure", name, (*threats, *known))
    return [measure for name in wanted for measure in threats.get(name, [name])]
