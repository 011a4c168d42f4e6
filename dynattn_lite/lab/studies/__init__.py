"""The paper's settings, figures and claims, and how ours are chosen and judged."""

from ...defences.recommended import FOR_GENERATORS as GENERATION_SETTING
from ..analysis import backdoors, triggers
from ..analysis.benchmarks import benchmark_table, recipe_table
from ..analysis.grids import Grid
from ..analysis.paper import paper_rows, paper_table, with_larger
from ..analysis.scorecard import FALLS, RISES, Claim, tested_at, verdicts
from ..analysis.threat_claims import ruin, threat_claims
from ..contest import PAPER_DRAWS, chosen
from .settings import choose_setting, paper_defences, paper_setting

__all__ = [
    "FALLS",
    "GENERATION_SETTING",
    "PAPER_DRAWS",
    "RISES",
    "Claim",
    "Grid",
    "backdoors",
    "benchmark_table",
    "choose_setting",
    "chosen",
    "paper_defences",
    "paper_rows",
    "paper_setting",
    "paper_table",
    "recipe_table",
    "ruin",
    "tested_at",
    "threat_claims",
    "triggers",
    "verdicts",
    "with_larger",
]
