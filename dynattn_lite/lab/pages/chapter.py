"""A chapter's common parameters, turned into its profile and its lab."""

from __future__ import annotations

import json
import os
import shlex
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import pandas as pd
from matplotlib.figure import Figure

from ..analysis import checks, scorecard
from ..analysis.results import Measured
from ..experiments.base import Experiment
from ..metrics import Estimate
from ..runner import Lab
from ..runner.ledger import Ledger
from ..studies.profiles import Profile
from ..support import notebook
from ..support.validation import check_name
from ..victims import Victim
from ..victims.classifiers import labels_of
from . import parameters
from .display import say, sentences
from .opening import Opening
from .prose import check_quote
from .tables import table
from .wording import in_full, name_victims, word

_USES = {"validation": "choose settings", "test": "are for testing", "train": "are for training"}
_SMOKE_RUN = "*This is a smoke run. It uses a few sample sentences for every corpus, so its figures mean little.*"
_RE_RUN = "*This is a re-run, with {}. Only the figures and tables follow it. The prose describes the published run.*"


class Chapter:
    """A chapter's `profile` and `lab`. A notebook gets one from `Chapter.start`.

    With the published parameters, the lab reads the published records. With any others, it trains each victim on
    this machine and measures it anew, so that no table mixes two sets of weights. A shipped victim has the same
    weights everywhere, so its published records count in any run that is not `fresh`.

    Attributes:
        is_published: Whether this is the run that the prose describes. That takes `dynattn run`, which executes
            the book's own cells, because a reader who runs a notebook may have edited it.
    """

    def __init__(
        self, name: str, profile: str, out: str = "", jobs: int = 0, scheduler: str = "", fresh: bool = False
    ) -> None:
        self.name = name
        self.profile = Profile.named(profile)
        self.is_published = False
        fresh = fresh or profile == "smoke"
        self._ledger = Ledger(retrain=fresh or profile != "book")
        self._ledger.listeners.append(self._after_each_run)
        folder = out or Path("runs", profile)
        self.lab = Lab(folder, jobs=jobs, scheduler=scheduler, fresh=fresh, ledger=self._ledger)
        self._source: Any = None  # the book's notebook of this name, if there is one
        self._opening: Opening | None = None
        self._problems: list[str] = []
        self._victims: set[Victim] = set()
        warnings.filterwarnings("ignore", category=checks.InvalidEvaluationWarning)  # `warn` shows them

    @classmethod
    def start(cls, name: str, variables: dict[str, Any], own_file: str | None = "test", **fixed: Any) -> Chapter:
        """Check the parameters among a notebook's `variables`, and say whether the chapter reads or measures.

        A file named in ``data`` is there to ``test`` on or, with `own_file`, to ``train`` on whatever the model.
        `fixed` are arguments of `Chapter` that this notebook has no parameter for.
        """
        source = notebook.named(name)  # None for a reader's new chapter
        defaults = notebook.defaults(source) if source else {"fresh": False}
        values = parameters.checked(variables, defaults)
        variables.update(values)

        running = {each: variables[each] for each in ("profile", *notebook.RUNNING) if each in variables}
        changed = {each: values[each] for each in defaults if each not in running and values[each] != defaults[each]}
        chapter = cls(name, **running | fixed)
        chapter._source = source
        chapter._opening = _opening_among(variables)
        name_victims(chapter.profile, changed.get("model"))
        if changed:  # new measurements on the paper's own models take a processor hours
            chapter.profile = replace(chapter.profile, shipped=())

        if own_file:
            for path in parameters.files_among(values):
                chapter.profile = chapter.profile.with_file(path, values.get("model"), trains=own_file == "train")
                sentences(_about(chapter.profile.files[path]))
        if values.get("n"):
            chapter.profile = chapter.profile.sized(values["n"])
        if "model" in changed and chapter.profile.comes_trained(changed["model"]):
            sentences([_about_classifier(changed["model"])])

        differences = [f"another `{each}`" for each in changed]
        if chapter.profile.name != "book":
            differences.append(f"the `{chapter.profile.name}` profile")
        if running.get("fresh"):
            differences.append("`fresh` set")
        chapter._begin(differences, keeps_records="out" in running)
        return chapter

    def _begin(self, differences: list[str], keeps_records: bool) -> None:
        assert self._opening
        if differences:
            self._ledger.retrain = True
            is_smoke = self.profile.name == "smoke"
            self._opening.notify(_SMOKE_RUN if is_smoke else _RE_RUN.format(" and ".join(differences)))
            plan = f"This re-run measures its victims anew, under {self.lab.out}. Each long step says how long."
        else:
            self.is_published = notebook.RECEIPT in os.environ
            self._opening.notify("")
            plan = "This run reads the published records, which takes seconds."
        if keeps_records:
            print(plan, file=sys.stderr)

    def answer(self, in_short: str = "", figure: Figure | None = None, caption: str = "", ref: str = "") -> None:
        """Put the main figure at the top of the page, after the finding `in_short` if a cell computes that too."""
        opening = self._opening or Opening()
        opening.answer(in_short, figure, caption, ref)

    def says(self, phrase: str, result: Estimate | SupportsFloat) -> None:
        """Assert that the prose holds the phrase, and that the phrase's first number is this result, rounded."""
        prose = [cell.source for cell in self._source.cells if cell.cell_type == "markdown"]
        check_quote(phrase, result, "\n".join(prose))

    def rerun(self, **example: Any) -> None:
        """Show the command that runs this chapter with an example of other values."""
        command = ["dynattn", "run", self.name]
        for name, value in example.items():
            if self._source:
                check_name("parameter", name, notebook.defaults(self._source))
            command += ["-p", name, str(value)]
        say(f"```bash\n{shlex.join(command)}\n```")

    def describe(self, source: Measured | Victim, records: pd.DataFrame | None = None) -> str:
        """Which model answered, and on what: for an estimate of `compare`, or for a victim and its records."""
        if isinstance(source, Measured):
            victim, records = source.experiment.victim, source.records
        else:
            victim = source
        assert records is not None
        precision = records.attrs["made_by"]["precision"]
        devices = ", ".join(records.attrs["devices"])
        return f"{word(Path(victim.model).name)} in {precision} on {devices}"

    def score(self, claims: Sequence[scorecard.Claim], summary: pd.DataFrame | None = None) -> None:
        """Show the chapter's claims, folded, after any `summary` of them, and keep them for the scorecard."""
        claims = [self._as_shown(claim) for claim in claims]
        _add_to_receipt(claims=scorecard.save(claims, self.lab.out / "claims" / f"{self.name}.csv"))
        if summary is not None and not summary.empty:
            table(summary, "Our verdicts on the paper's claims.", folded_under="The verdicts at a glance")
        if claims:
            title = f"The paper's {_counted(len(claims), 'claim')}, one by one"
            caption = "Each claim, with the paper's value and ours."
            table(_claims_frame(claims), caption, ref="claims", folded_under=title, row_name="claim")
        self.warn()

    def warn(self) -> None:
        """Show every sign so far that an evaluation was invalid."""
        if self._problems:
            title = f"Read with care: {_counted(len(self._problems), 'warning')} from our checks"
            sentences(self._problems, folded_under=title)

    def _as_shown(self, claim: scorecard.Claim) -> scorecard.Claim:
        if self.profile.files:  # the paper claims nothing about these texts
            claim = claim._replace(papers_setting=False)
        subject = ", ".join(map(word, claim.subject.split(", ")))
        return claim._replace(subject=subject, model=claim.model or word(claim.victim))

    def _after_each_run(self, experiments: Mapping[Any, Experiment], records: Mapping[Any, pd.DataFrame]) -> None:
        victims = {experiment.victim for experiment in experiments.values()}
        names = {victim.name: in_full(victim) for victim in victims}
        for problem in checks.problems(experiments, records):
            readable = " ".join(names.get(each, each) for each in problem.split(" "))
            if readable not in self._problems:
                self._problems.append(readable)

        for victim in victims - self._victims:
            if victim.data and self.profile.comes_trained(victim.model):
                sentences([f"This experiment needs training, so a copy of {Path(victim.model).name} was trained."])
        self._victims |= victims
        _add_to_receipt(records=self._ledger.read)


def _opening_among(variables: Mapping[str, Any]) -> Opening:
    """The opening that an earlier cell has made, or else a new one here."""
    for value in variables.values():
        if isinstance(value, Opening):
            return value
    return Opening()


def _about(file: Any) -> list[str]:
    sizes = ", ".join(f"{file.part(split).count():,} {use}" for split, use in _USES.items())
    sentence = f"Of the texts in {file.title}, {sizes}."
    if file.split == "all":
        sentence += " None trains the model, so those are tested too."
    return [sentence, *file.notes]


def _about_classifier(model: str) -> str:
    return (
        f"{Path(model).name} is a trained classifier, so it is evaluated as it is, unless an experiment needs "
        f"training. Its labels {', '.join(labels_of(model))} are read as the corpus's, in that order."
    )


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _add_to_receipt(**facts: Any) -> None:
    """`dynattn run` asks for a receipt of the claims and the records, which `dynattn publish` then copies."""
    if notebook.RECEIPT in os.environ:
        receipt = Path(os.environ[notebook.RECEIPT])
        receipt.write_text(json.dumps(json.loads(receipt.read_text()) | facts))


def _claims_frame(claims: Sequence[scorecard.Claim]) -> pd.DataFrame:
    rows = [(each.ref, each.claim, each.verdict, _papers_value(each), each.ours, each.reason) for each in claims]
    frame = pd.DataFrame(rows, columns=["ref", "claim", "verdict", "the paper's", "ours", "why"])
    if not frame["why"].any():
        frame = frame.drop(columns="why")
    return frame.set_index(["ref", "claim"])


def _papers_value(claim: scorecard.Claim) -> str:
    sides = {scorecard.RISES: "above", scorecard.FALLS: "below"}
    if claim.paper not in sides:
        return replace(claim.ours, value=claim.paper, n=1).short
    no_effect = replace(claim.ours, value=claim.null, n=1).short if claim.null else 0
    return f"{sides[claim.paper]} {no_effect}"
