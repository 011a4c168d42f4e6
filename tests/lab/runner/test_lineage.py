"""Which stored logs belong together, against a search of every combination."""

import random
from itertools import product

from dynattn_lite.lab.runner import lineage
from dynattn_lite.lab.runner.records import Log


def test_the_first_logs_that_agree_are_chosen():
    rng = random.Random(0)

    def origins():
        return {name: rng.choice("xy") for name in rng.sample("abcd", rng.randint(1, 2))}

    found = 0
    for _ in range(300):
        settled = origins()
        choices = [[Log(origins(), f"{i} {j}") for j in range(rng.randint(1, 3))] for i in range(4)]
        expected = None
        for logs in product(*choices):
            pairs = set(settled.items()).union(*(log.made_by.items() for log in logs))
            if len(pairs) == len(dict(pairs)):
                expected = list(logs)
                break
        assert lineage.agreeing(choices, settled) == expected
        found += expected is not None
    assert 30 < found < 270


def test_a_grid_of_thousands_of_settings_is_no_problem():
    logs = [Log({"weights": "x"}, str(i)) for i in range(3000)]
    assert lineage.agreeing([[log] for log in logs], {}) == logs
