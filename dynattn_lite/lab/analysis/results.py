"""The tidy table that `compare` returns."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

import pandas as pd

from .. import metrics
from ..metrics import Estimate
from ..support.keys import digest
from . import checks, choice, latex, measured
from .measured import Measured

VALUES = ["value", "low", "high", "n", "estimate"]
ALL_CLASSES = "all"
_MOST_CLASSES_SHOWN = 4
_MOST_ROWS_SHOWN = 60


class Results(pd.DataFrame):
    """A data frame with one row a measure. `pandas.concat` joins several, and `assign` adds or renames labels.

    Its columns are ``victim``, ``data``, ``attack``, ``attacker``, ``defence`` and ``measure``; then ``value``,
    the 95% interval from ``low`` to ``high``, and ``n``; and last the ``estimate``, which keeps each text's result
    for a paired difference, and the ``experiment`` and the ``records`` that it came from. It displays each estimate
    beside those of the classes.

    >>> table = compare(lab, victim, reviews, {"none": (), "mine": DynamicAttention()}, n=20, measures="clean")
    >>> accuracy, cost = table.one("ACC", defence="mine"), table.change("ACC", "mine")
    >>> lost_recall = table.by_class().change("ACC", "mine", label="negative")
    """

    @property
    def _constructor(self) -> type[Results]:
        return Results

    def only(self, **where: Any) -> Results:
        """The rows with these labels, or with any in a list. A measure of clean texts goes with every attack."""
        kept = pd.Series(True, self.index).to_numpy()
        for column, wanted in where.items():
            allowed = [wanted] if isinstance(wanted, str) else list(wanted)
            if column in ("attack", "attacker"):
                allowed.append("")
            kept = kept & self[column].isin(allowed).to_numpy()
        rows: Any = self[kept]
        return rows

    def one(self, measure: str, **where: Any) -> Any:
        """One estimate. If several attacks fit, each text's results are averaged over them."""
        rows = self.only(measure=measure, **where)
        if rows.empty:
            raise KeyError(f"there is no {measure} for {where}")
        return _pooled(rows)

    def change(self, measure: str, defence: str, over: str = "none", **where: Any) -> Estimate:
        """A defence's value less another's, paired text by text."""
        rows = self.only(measure=measure, **where)
        ours, theirs = _attacks(rows.only(defence=defence)), _attacks(rows.only(defence=over))
        if ours and theirs and set(ours) != set(theirs):
            raise ValueError(f"{defence} and {over} met different attacks: name one with attack=")
        difference: Estimate = self.one(measure, defence=defence, **where) - self.one(measure, defence=over, **where)
        return difference

    def by_class(self) -> Results:
        """A row for each class, whose name is in the new column ``label``. By class, ``ACC`` is recall."""
        if "label" in self:
            return self
        rows = []
        for row in self.to_dict("records"):
            for label, estimate in row["estimate"].by_class().items():
                rows.append({**row, "label": label, **values_of(estimate)})
        return Results(rows, columns=[*_labels(self), "label", *VALUES])

    def grid(self, rows: str | Sequence[str] = "defence", columns: str = "measure", **where: Any) -> pd.DataFrame:
        """A table of estimates, as `one` gives them. Its corner names the attacks that were averaged, if any.

        A mean that lacks one of its measure's attacks is blank.
        """
        table = self.only(**where)
        metrics.common_weights(table["estimate"])
        rows = [rows] if isinstance(rows, str) else list(rows)
        by_attack = "attack" in (*rows, columns)
        n_attacks = table.groupby("measure")["attack"].nunique()

        cells: dict[str, dict[Any, Estimate | None]] = {}
        for (*row, column), part in table.groupby([*rows, columns], sort=False):
            estimate = None
            if by_attack or part["attack"].nunique() == n_attacks[part["measure"].iloc[0]]:
                estimate = _pooled(part)
            key = tuple(row) if len(rows) > 1 else row[0]
            cells.setdefault(str(column), {})[key] = estimate

        grid = pd.DataFrame(cells)
        if not by_attack and n_attacks.max() > 1:
            grid.columns.name = f"averaged over {', '.join(_attacks(table))}"
        return grid

    def changes(self, over: str = "none", **where: Any) -> pd.DataFrame:
        """A `grid` of each defence's paired changes from the defence `over`: on all texts, and then by class."""
        table = self.only(**where)
        if "label" not in table:
            table = Results(pd.concat([table.assign(label=ALL_CLASSES), table.by_class()]))
        levels = table.grid(["defence", "label"])
        if over not in set(table["defence"]):
            raise KeyError(f"there is no defence {over!r} to compare with: name one with over=")

        rows = {}
        for defence in table["defence"].unique():
            if defence == over:
                continue
            for label, estimates in levels.loc[defence].iterrows():
                rows[defence, label] = estimates.combine(levels.loc[(over, label)], _difference)
        return pd.DataFrame(rows, index=levels.columns).T

    def class_losses(self) -> list[str]:
        """A sentence for each class whose accuracy is clearly lower under a defence than under none."""
        rows = self[self["measure"].str.startswith("ACC")].to_dict("records")
        baselines = {_question(row): row["estimate"] for row in rows if not row["estimate"].experiment.defence}

        sentences: dict[tuple[str, ...], str] = {}
        for row in rows:
            if not row["estimate"].experiment.defence or _question(row) not in baselines:
                continue
            undefended = baselines[_question(row)].by_class()
            for label, after in row["estimate"].by_class().items():
                before = undefended[label]
                if choice.loses_clearly(after - before):
                    # A loss on clean texts shows in the other measures too, so a class's first loss is enough.
                    key = (row["victim"], row["data"], row["defence"], label)
                    sentences.setdefault(key, _loss_in_words(row, label, before=before, after=after))
        return list(sentences.values())

    def examples(self) -> pd.DataFrame:
        """A row for each adversarial example, with its ``original``, ``label``, ``queries`` and ``words_changed``.

        ``defence`` is the one that was attacked. The column ``fools NAME`` has the share of fresh draws of the
        defence NAME that got the example wrong, if it was sent there for ASR_S, ASR_D or an accuracy.
        """
        labels = [name for name in _labels(self) if name not in ("measure", "label")]
        return measured.examples(self, labels)

    def latex(self, intervals: bool = True, **where: Any) -> str:
        """A LaTeX ``tabular`` under the paper's column names, with a row for each attack and defence.

        Under each value stand its 95% interval and its n. It has the paper's measures and the share
        of words changed, unless you name others, as in ``measure=["ACC", "ACC under attack"]``.
        """
        table = self.only(**where)
        if "measure" not in where and table["measure"].isin(list(latex.HEADINGS)).any():
            table = table.only(measure=list(latex.HEADINGS))
        if table.empty:
            raise KeyError(f"there are no results for {where}")
        metrics.common_weights(table["estimate"])

        # Clean accuracy belongs to no attack, so it is repeated in the rows of each.
        attacked = table[table["attack"] != ""]
        blocks = []
        for attack, attacker in attacked[["attack", "attacker"]].drop_duplicates().to_numpy():
            blocks.append(table.only(attack=attack, attacker=attacker).assign(attack=attack, attacker=attacker))
        if blocks:
            table = Results(pd.concat(blocks))

        rows = []
        for name in _labels(table):
            varies = table[name].nunique() > 1
            if name == "defence" or (name == "attack" and blocks) or (varies and name != "measure"):
                rows.append(name)
        grid = table.grid(rows)
        grid.index = pd.MultiIndex.from_frame(grid.index.to_frame(), names=rows)
        return latex.tabular(grid, intervals)

    def problems(self) -> list[str]:
        """A sentence for each sign that the evaluation was invalid."""
        if "label" in self:
            raise ValueError("problems are judged on all classes together: call problems() before by_class()")
        estimates = dict(enumerate(self["estimate"]))
        experiments = {place: each.experiment for place, each in estimates.items()}
        return checks.problems(experiments, {place: each.records for place, each in estimates.items()})

    def __repr__(self) -> str:
        if not _is_whole(self):
            return super().__repr__()
        shown, notes = _display(self)
        return "\n".join([shown.to_string(index=False), *notes])

    def _repr_html_(self) -> str | None:
        if not _is_whole(self):
            return pd.DataFrame(self)._repr_html_()  # type: ignore[operator,no-any-return,unused-ignore]
        shown, notes = _display(self)
        paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        return f"<div>{shown.to_html(index=False)}{paragraphs}</div>"


def values_of(estimate: Measured) -> dict[str, Any]:
    """An estimate's cells in a `Results`."""
    return dict(zip(VALUES, (estimate.value, estimate.low, estimate.high, estimate.n, estimate), strict=True))


def _labels(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if name not in VALUES]


def _attacks(table: pd.DataFrame) -> list[str]:
    return list(filter(None, table["attack"].unique()))


def _pooled(rows: pd.DataFrame) -> Estimate:
    estimates: list[Estimate] = rows["estimate"].tolist()
    if len(estimates) == 1:
        return estimates[0]
    for name in _labels(rows):
        if name != "attack" and rows[name].nunique() > 1:
            raise ValueError(f"these rows differ in their {name}: choose one with {name}=")
    if rows["attack"].duplicated().any():
        raise ValueError("several measurements have the same labels: tell them apart with assign before you join them")
    return metrics.pooled(estimates)


def _difference(after: object, before: object) -> Estimate | None:
    if isinstance(after, Estimate) and isinstance(before, Estimate):
        return after - before
    return None


def _question(row: dict[Any, Any]) -> tuple[Any, ...]:
    """What two rows must share for the defence to be their only difference."""
    estimate = row["estimate"]
    experiment = estimate.experiment
    labels = row["attack"], row["attacker"], row["measure"], row.get("label")
    return labels, digest(experiment.victim, experiment.data), experiment.n, frozenset(estimate.weights.items())


def _loss_in_words(row: dict[Any, Any], label: str, *, before: Estimate, after: Estimate) -> str:
    measure = f"{row['measure']} ({row['attack']})" if row["attack"] else "recall on clean texts"
    return (
        f"The class {label!r} clearly loses with the defence {row['defence']!r} on {row['victim']}: its {measure} "
        f"falls from {before.short} to {after.short}, a change of {after - before}."
    )


def _is_whole(table: pd.DataFrame) -> bool:
    """Whether it still has the shape that `compare` gave it. pandas keeps the class through any reshaping."""
    needed = {"victim", "data", "attack", "attacker", "defence", "measure", *VALUES}
    if table.empty or not table.columns.is_unique or not needed <= set(table.columns):
        return False
    return all(isinstance(each, Measured) for each in table["estimate"])


def _display(table: Results) -> tuple[pd.DataFrame, list[str]]:
    """The rows as text, with a column for each class, and the sentences that go under them."""
    labels, constants = _labels(table), []
    for name in ("victim", "data", "attacker"):
        values = set(table[name]) - {""}
        if len(values) <= 1:
            labels.remove(name)
            constants += [f"{name}: {value}" for value in values]
    notes = [f"{'; '.join(constants)}. Brackets hold the 95% interval and the number of texts.".lstrip(". ")]

    rows = []
    for row in table.head(_MOST_ROWS_SHOWN).to_dict("records"):
        cells = {name: row[name] for name in labels}
        estimate = row["estimate"]
        cells["estimate"] = str(estimate)
        if "label" not in row and len(estimate.experiment.data.classes) <= _MOST_CLASSES_SHOWN:
            for label, part in estimate.by_class().items():
                cells[f"class {label}"] = str(part)
        rows.append(cells)
    if len(table) > len(rows):
        notes.append(f"These are the first {len(rows)} of {len(table)} rows. only() and grid() select others.")
    return pd.DataFrame(rows).fillna(""), notes + table.class_losses()
