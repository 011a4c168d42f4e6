import math

import pytest

from dynattn_lite.lab import Estimate
from dynattn_lite.lab.pages.prose import check_quote

PROSE = "It stops 32% of them, costs 10.2\npoints (−13.6 to −7.0) and 1,250 queries. BLEU is 0.41. It gains +7 points."


@pytest.mark.parametrize(
    ("phrase", "result"),
    [
        ("stops 32%", Estimate(0.3249, 0.2, 0.4, 50, "%")),
        ("10.2 points", -0.1024),
        ("−13.6", -13.64),
        ("1,250 queries", 1250.4),
        ("BLEU is 0.41", 0.406),
        ("+7 points", 0.07),
    ],
)
def test_a_number_that_is_the_result_rounded_passes(phrase, result):
    check_quote(phrase, result, PROSE)


@pytest.mark.parametrize(
    ("phrase", "result", "fault"),
    [
        ("32%", 0.326, "the result is 32.6"),
        ("32%", math.nan, "the result is nan"),
        ("+7 points", -0.07, "the result is -7"),
        ("33%", 0.33, "does not say"),
        ("2%", 0.02, "does not say"),
        ("costs 10", 10, "does not say"),
    ],
)
def test_any_other_fails(phrase, result, fault):
    with pytest.raises(AssertionError, match=fault):
        check_quote(phrase, result, PROSE)
