"""Tables IV, V and VIII: their measures, their figures and their claims.

A row is ``(victim, attack, defence)``, where the victim is named by its tuning or by its corpus.
"""

from ..wording import in_words
from .measures import averaged, paper_rows, plan, results
from .scoring import claims, claims_on_queries, verdicts
from .views import ORDER, compare, draw, findings, heading, show

__all__ = [
    "ORDER",
    "averaged",
    "claims",
    "claims_on_queries",
    "compare",
    "draw",
    "findings",
    "heading",
    "in_words",
    "paper_rows",
    "plan",
    "results",
    "show",
    "verdicts",
]
