"""A chapter's common parameters, turned into its profile and its lab."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import transformers
from matplotlib.figure import Figure

from ..analysis import checks, scorecard
from ..analysis.results import Measured
from ..data import DataError
from ..experiments.base import Experiment
from ..runner import Lab, estimate
from ..runner.ledger import Ledger, Origin
from ..runner.understudy import Understudy
from ..studies.profiles import Profile
from ..support import notebook
from ..victims import Victim
from ..victims.classifiers import is_classifier, labels_of
from . import parameters, rehearsal
from .answer import Answer, how_to_rerun
from .display import say, sentences
from .plots import use_style
from .tables import table
from .wording import in_full, name_victims, word

_USES = {"validation": "choose settings", "test": "are for testing", "train": "are for training"}
# What a step that no rehearsal foresaw has found stale, for this kernel's next run of the same chapter and values.
_found_stale: dict[str, set[Origin]] = defaultdict(set)


class Chapter:
    """A chapter's `profile` and `lab`. A notebook gets one from `Chapter.start`."""

    def __init__(
        self, name: str, profile: str, out: str = "", jobs: int = 0, scheduler: str = "", fresh: bool = False
    ) -> None:
        self.name, self.profile = name, Profile.named(profile)
        self._fresh = fresh or profile == "smoke"
        self._ledger = Ledger()
        self._ledger.listeners.append(self._check)
        folder = out or Path("runs", profile)
        self.lab = Lab(folder, jobs=jobs, scheduler=scheduler, fresh=self._fresh, ledger=self._ledger)
        self._problems: dict[str, None] = {}
        self._source: Any = None
        self._answer: Answer | None = None
        warnings.filterwarnings("ignore", category=checks.InvalidEvaluationWarning)  # `warn` shows them
        use_style()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)  # peft; TextAttack needs 4
        if profile == "smoke":
            say("*This is a smoke run. It uses a few sample sentences for every corpus, so its figures mean little.*")

    @classmethod
    def start(cls, name: str, variables: dict[str, Any], own_file: str | None = "test", **fixed: Any) -> Chapter:
        """Check the parameters among a notebook's `variables`, and say what the whole chapter will take.

        A file named in ``data`` is there to ``test`` on or, with `own_file`, to ``train`` on whatever the model.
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
        changed = {each: values[each] for each in defaults if each not in running and values[each] != defaults[each]}
        name_victims(chapter.profile, changed)
        chapter._source = source
        if changed:
            say(
                f"*This is a re-run, with another `{'`, `'.join(changed)}`. Figures, tables and the sentences "
                "that give their numbers follow it. The other prose describes the published run.*"
            )
        for path in parameters.files_among(values) if own_file else ():
            chapter.profile = chapter.profile.with_file(path, values.get("model"), trains=own_file == "train")
            sentences(_about(chapter.profile.files[path]))
        cells = [cell.source for cell in notebook.tagged(source, "rehearsed")] if source else []
        chapter._prepare(cells, values, defaults)
        chapter._answer = Answer() if source else None
        return chapter

    def answer(self, in_short: str, figure: Figure | None = None, caption: str = "", ref: str = "") -> None:
        """Put the finding, and the figure that shows it, at the top of the page."""
        (self._answer or Answer()).give(in_short, figure, caption, ref)

    def rerun(self, **example: Any) -> None:
        """Show the command that runs this chapter with an example of other values, and list its parameters."""
        if self._source:
            how_to_rerun(self.name, self._source, example)

    def _prepare(self, cells: Sequence[str], values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        lab, ledger, n, whole = self.lab, self._ledger, values.get("n"), self.profile
        ledger.stranded = _found_stale[repr((self.name, values))]
        ledger.passed_over |= ledger.stranded
        understudy = partial(Understudy, lab.out, fresh=self._fresh, passed_over=ledger.passed_over)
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
            _say_what_becomes_of(values["model"], plan.ledger.asked, is_usual=values["model"] == defaults["model"])
        if plan.missing:
            print(_forecast(plan, lab), file=sys.stderr)
        ledger.passed_over = plan.ledger.passed_over
        lab.foreseen.update(each.victim for each, _ in plan.missing.values())

    def _check(self, experiments: Mapping[Any, Experiment], records: Mapping[Any, pd.DataFrame]) -> None:
        names = {each.victim.name: in_full(each.victim) for each in experiments.values()}
        for problem in checks.problems(experiments, records):
            self._problems[" ".join(names.get(each) or each for each in problem.split(" "))] = None
        _note(records=self._ledger.read)

    def describe(self, source: Measured | Victim, records: pd.DataFrame | None = None) -> str:
        """Which model answered, and on what: for an estimate of `compare`, or for a victim and its records."""
        victim, records = (
            (source.experiment.victim, source.records) if isinstance(source, Measured) else (source, records)
        )
        assert records is not None
        made_by, devices = records.attrs["made_by"], ", ".join(records.attrs["devices"])
        return f"{word(Path(victim.model).name)} in {made_by['precision']} on {devices}"

    def score(self, claims: Sequence[scorecard.Claim], summary: pd.DataFrame | None = None) -> None:
        """Show the chapter's claims, folded, after any `summary` of them, and keep them for the scorecard."""
        if self.profile.files:  # the paper claims nothing about these texts
            claims = [each._replace(papers_setting=False) for each in claims]
        claims = [each._replace(subject=", ".join(map(word, each.subject.split(", ")))) for each in claims]
        _note(claims=scorecard.save(claims, self.lab.out / "claims" / f"{self.name}.csv"))
        if summary is not None and not summary.empty:
            table(summary, "Our verdicts on the paper's claims.", folded_under="The verdicts at a glance")
        if claims:
            rows = [(c.ref, c.claim, c.verdict, _theirs(c), c.ours, c.reason) for c in claims]
            full = pd.DataFrame(rows, columns=["ref", "claim", "verdict", "the paper's", "ours", "why"])
            full = full.set_index(["ref", "claim"]).loc[:, lambda frame: frame.ne("").any()]
            caption = "Each claim, with the paper's value and ours."
            table(full, caption, ref="claims", folded_under=f"The paper's {_counted(len(claims), 'claim')}, one by one")
        self.warn()

    def warn(self) -> None:
        """Show every sign so far that an evaluation was invalid."""
        if problems := list(self._problems):
            sentences(problems, folded_under=f"Read with care: {_counted(len(problems), 'warning')} from our checks")


def _forecast(plan: Understudy, lab: Lab) -> str:
    seconds = estimate.seconds(plan.missing.values(), plan.untrained, lab.jobs)
    trained = sum(victim.data is not None for victim in plan.untrained)
    steps = f"train {_counted(trained, 'victim')} and " if trained else ""
    stale = sorted({name.split()[1].rsplit("-", 1)[0] for name, _ in plan.ledger.passed_over})
    anew = (
        f" Stored records of {', '.join(stale)} count only if this machine has the very same weights and texts."
        " Otherwise they are measured anew, the choice of settings included."
    )
    return (
        f"This chapter must {steps}measure {_counted(len(plan.missing), 'experiment')}, which takes very roughly "
        f"{estimate.duration(seconds)} on this machine. It resumes if it is stopped." + (anew if stale else "")
    )


def _about(file: Any) -> list[str]:
    sizes = ", ".join(f"{file.part(split).count():,} {use}" for split, use in _USES.items())
    split = "None trains the model, so those are tested too." if file.split == "all" else ""
    return [f"Of the texts in {file.title}, {sizes}. {split}".strip(), *file.notes]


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
