"""Checking a number in a chapter's prose against the result that it quotes."""

import re
from typing import SupportsFloat

from ..metrics import Estimate

_NUMBER = re.compile(r"([+−-]?)(\d+(?:,\d{3})*(?:\.(\d+))?)( ?%| points?)?")


def check_quote(phrase: str, result: Estimate | SupportsFloat, prose: str) -> None:
    """Raise unless the prose holds the phrase, and the phrase's first number is the result, rounded.

    A share is quoted as a percentage or in points. A number without a sign quotes the result's size.
    """
    if not re.search(rf"(?<![\d.]){re.escape(phrase)}(?!\.?\d)", " ".join(prose.split())):
        raise AssertionError(f"the prose does not say {phrase!r}")
    number = _NUMBER.search(phrase)
    if not number:
        raise ValueError(f"{phrase!r} holds no number")
    sign, digits, decimals, unit = number.groups("")

    value = result.value if isinstance(result, Estimate) else float(result)
    if unit:
        value *= 100
    if not sign:
        value = abs(value)
    quoted = float(sign.replace("−", "-") + digits.replace(",", ""))
    rounding = 0.5 * 10 ** -len(decimals) + 1e-9
    if not abs(value - quoted) <= rounding:  # written so that NaN fails too
        raise AssertionError(f"the prose says {phrase!r}, and the result is {value:.6g}")
