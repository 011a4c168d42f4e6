"""A chapter's common parameters, turned into its profile and its lab."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import transformers

from ..analysis import checks, scorecard
from ..data import DataError
from ..experiments.base import Experiment
from ..runner import estimate
from ..runner.one_origin import MixedOriginsError, OneOriginLab, Origin
from ..runner.understudy import Understudy
from ..studies.profiles import Profile
from ..support import notebook
from ..victims import Victim
from ..victims.classifiers import is_classifier, labels_of
from . import parameters, rehearsal
from .display import say, sentences, table
from .plots import use_style

_WARNINGS_SHOWN = 3
# What a step that no rehearsal foresaw has found stale, for this kernel's next run of the same chapter and values.
_found_stale: dict[str, set[Origin]] = defaultdict(set)


class _ChapterLab(OneOriginLab):
    """Keeps every sign that an evaluation was invalid, for the chapter to show beside its claims."""

    problems: tuple[str, ...] = ()
    foreseen: frozenset[Victim] = frozenset()
    occasion = ""

    def run(self, experiments: Any) -> Any:
        try:
            records = super().run(experiments)
        except MixedOriginsError as error:
            _found_stale[self.occasion] |= error.stale
            raise
        if isinstance(experiments, Mapping):
            self.problems = tuple(dict.fromkeys([*self.problems, *checks.problems(experiments, records)]))
        _note(records=self.read)
        return records

    def _announce(self, experiments: Sequence[Experiment]) -> None:
        super()._announce([each for each in experiments if each.victim not in self.foreseen])


class Chapter:
    """A chapter's `profile` and `lab`. A notebook gets one from `Chapter.start`."""

    def __init__(
        self, name: str, profile: str, out: str = "", jobs: int = 0, scheduler: str = "", fresh: bool = False
    ) -> None:
        self.name, self.profile = name, Profile.named(profile)
        self._fresh = fresh or profile == "smoke"
        self.lab: Any = _ChapterLab(
            str(out or Path("runs", profile)), jobs=jobs, scheduler=scheduler, fresh=self._fresh
        )
        use_style()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)  # peft; TextAttack needs 4
        if profile == "smoke":
            say("*This is a smoke run. It uses a few sample sentences for every corpus, so its figures mean little.*")

    @classmethod
    def start(cls, name: str, variables: dict[str, Any], **fixed: Any) -> Chapter:
        """Check the parameters among a notebook's `variables`, and say what the whole chapter will take.

        `fixed` are arguments of `Chapter` that this notebook has no parameter for.
        """
        paths = {notebook.topic(path): path for path in notebook.chapters()}
        source = notebook.read(paths[name]) if name in paths else None  # a reader's new chapter may lie elsewhere
        defaults = notebook.defaults(source) if source else {"fresh": False}
        variables |= (values := parameters.checked(variables, defaults))
        running = {each: variables[each] for each in ("profile", *notebook.RUNNING) if each in variables}
        chapter = cls(name, **running | fixed)
        if cast := rehearsal.cast.get():
            chapter.lab, chapter.profile = cast
            return chapter
        if changed := [f"`{each}`" for each in defaults if each not in running and values[each] != defaults[each]]:
            say(
                f"*This is a re-run, with another {', '.join(changed)}. Figures, tables and the sentences that give "
                "their numbers follow it. The other prose describes the published run.*"
            )
        cells = [cell.source for cell in notebook.tagged(source, "rehearsed")] if source else []
        chapter._prepare(cells, values, defaults)
        return chapter

    def _prepare(self, cells: Sequence[str], values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        lab, n, whole = self.lab, values.get("n"), self.profile
        lab.occasion = repr((self.name, values))
        lab.passed_over |= _found_stale[lab.occasion]
        understudy = partial(Understudy, lab.out, fresh=self._fresh, passed_over=lab.passed_over)
        # Settings are chosen on as many texts as ever if that takes no work, so that stored records still fit.
        sizes = [whole.sized(n, choosing_too=False), whole.sized(n)] if n else [whole]
        try:
            for self.profile in sizes:
                if not (plan := rehearsal.rehearse(cells, values, self.profile, understudy)).missing:
                    break
        except (DataError, ModuleNotFoundError):
            raise
        except Exception as error:  # the chapter itself will meet a bad value, and may run where a few cells do not
            self.profile = sizes[-1]
            print(f"No estimate for the whole chapter, because of {type(error).__name__}: {error}", file=sys.stderr)
            return
        if values.get("model"):
            _say_what_becomes_of(values["model"], plan.asked, is_usual=values["model"] == defaults["model"])
        if plan.missing:
            print(_forecast(plan, lab), file=sys.stderr)
        lab.passed_over, lab.foreseen = plan.passed_over, frozenset(each.victim for each, _ in plan.missing.values())

    def describe(self, victim: Victim, records: pd.DataFrame) -> str:
        """Which model answered, and on what."""
        made_by, devices = records.attrs["made_by"], ", ".join(records.attrs["devices"])
        return f"`{Path(victim.model).name}` in {made_by['precision']} on {devices}"

    def score(self, claims: Sequence[scorecard.Claim], summary: pd.DataFrame | None = None) -> None:
        """Show the chapter's claims, folded under a `summary` if there is one, and keep them for the scorecard."""
        _note(claims=scorecard.save(claims, self.lab.out / "claims" / f"{self.name}.csv"))
        rows = [(c.ref, c.claim, _theirs(c), c.ours, c.verdict) for c in claims]
        full = pd.DataFrame(rows, columns=["paper", "claim", "the paper's", "ours", "verdict"])
        folded_under = ""
        if summary is not None and not summary.empty:
            table(summary)
            folded_under = f"All {len(claims)} claims, with their values"
        table(full.set_index(["paper", "claim"]), folded_under=folded_under)
        self.warn()

    def warn(self) -> None:
        """Show every sign so far that an evaluation was invalid."""
        if problems := self.lab.problems:
            say("**Read with care.**")
            sentences(problems[:_WARNINGS_SHOWN])
            if more := problems[_WARNINGS_SHOWN:]:
                sentences(more, folded_under=f"{len(more)} more")


def _forecast(plan: Understudy, lab: _ChapterLab) -> str:
    seconds = estimate.seconds(plan.missing.values(), plan.untrained, lab._jobs)
    trained = sum(victim.data is not None for victim in plan.untrained)
    steps = f"train {_counted(trained, 'victim')} and " if trained else ""
    stale = sorted({name.split()[1].rsplit("-", 1)[0] for name, _ in plan.passed_over})
    anew = (
        f" Stored records of {', '.join(stale)} count only if this machine has the very same weights and texts."
        " Otherwise they are measured anew, the choice of settings included."
    )
    return (
        f"This chapter must {steps}measure {_counted(len(plan.missing), 'experiment')}, which takes very roughly "
        f"{estimate.duration(seconds)} on this machine. It resumes if it is stopped." + (anew if stale else "")
    )


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _say_what_becomes_of(model: str, asked: Sequence[Experiment], is_usual: bool) -> None:
    its = [each for each in asked if each.victim.model == model]
    trains = any(each.victim.data for each in its)
    if not its or (is_usual and not trains) or not is_classifier(model):
        return
    corpora = {each.data.name: each.data for each in its if each.victim.data is None and each.data.classes}
    said = [
        f"On {name}, {Path(model).name} is evaluated as it is, with its labels {', '.join(labels_of(model))} "
        f"read as {', '.join(data.classes)}."
        for name, data in corpora.items()
    ]
    if trains:
        said.append(f"This chapter's experiment needs training, so it trains copies of {Path(model).name} further.")
    print(*said, sep="\n", file=sys.stderr)
    sentences(said)


def _note(**facts: Any) -> None:
    """Add to the receipt, if `dynattn run` has asked for one."""
    if receipt := os.environ.get(notebook.RECEIPT):
        Path(receipt).write_text(json.dumps(json.loads(Path(receipt).read_text()) | facts))


def _theirs(claim: scorecard.Claim) -> str:
    if side := {scorecard.RISES: "above", scorecard.FALLS: "below"}.get(claim.paper):
        return f"{side} {replace(claim.ours, value=claim.null, n=1).short if claim.null else 0}"
    return replace(claim.ours, value=claim.paper, n=1).short


def names(value: str | Iterable[str]) -> list[str]:
    """A list parameter, which the command line gives as words with commas between."""
    found = [name.strip().lower() for name in (value.split(",") if isinstance(value, str) else value) if name.strip()]
    if not found:
        raise ValueError("a list parameter needs at least one name")
    return found


def numbers(value: str | float | Iterable[float], default: Sequence[float] = ()) -> list[float]:
    """A list of numbers, given as one number, as a list, or with commas between. Empty, it is the default."""
    given = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    try:
        found = [float(each) for each in given if str(each).strip()] or list(map(float, default))
    except (TypeError, ValueError):
        found = []
    if not found:
        raise ValueError(f"a list of numbers needs at least one, with commas between them, not {value!r}")
    return list(dict.fromkeys(found))
