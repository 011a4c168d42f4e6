"""A chapter's common parameters, turned into its profile and its lab."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import transformers

from .. import checks, scorecard
from ..profiles import Profile
from ..runner import Lab
from ..victims import Victim
from .display import say, sentences, table
from .plots import use_style

_WARNINGS_SHOWN = 3


class _CheckedLab(Lab):
    """Keeps every sign that an evaluation was invalid, for the chapter to show beside its claims."""

    problems: tuple[str, ...] = ()

    def run(self, experiments: Any) -> Any:
        records = super().run(experiments)
        if isinstance(experiments, Mapping):
            self.problems = tuple(dict.fromkeys([*self.problems, *checks.problems(experiments, records)]))
        return records


class Chapter:
    def __init__(
        self, name: str, profile: str, out: str = "", jobs: int = 0, scheduler: str = "", fresh: bool = False
    ) -> None:
        self.name, self.profile = name, Profile.named(profile)
        fresh = fresh or profile == "smoke"
        self.lab = _CheckedLab(out or Path("runs", profile), jobs=jobs, scheduler=scheduler, fresh=fresh)
        use_style()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Support for Transformers <", FutureWarning)  # peft; TextAttack needs 4
        if profile == "smoke":
            say("*This is a smoke run. It uses a few sample sentences for every corpus, so its figures mean little.*")

    def describe(self, victim: Victim, records: pd.DataFrame) -> str:
        """Which model answered, and on what."""
        made_by, devices = records.attrs["made_by"], ", ".join(records.attrs["devices"])
        return f"`{Path(victim.model).name}` in {made_by['precision']} on {devices}"

    def score(self, claims: Sequence[scorecard.Claim], summary: pd.DataFrame | None = None) -> None:
        """Show the chapter's claims, folded under a `summary` if there is one, and keep them for the scorecard."""
        scorecard.save(claims, self.lab.out / "claims" / f"{self.name}.csv")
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
