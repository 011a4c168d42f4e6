"""How long the playground's search takes on a sentence of 20 words, in Chromium.

Usage: make playground, then PYTHONPATH=book python benchmarks/playground_time.py. The page stops a search before ten
seconds have passed. That limit is lifted here, to show how much of the search fits into it.
"""

import argparse
from pathlib import Path
from statistics import median

from sitetools.playground.examples import DEFENCES, NO_TIME_LIMIT, REPEATS, live_model

# A language model wrote it. It praises the film in many ways, so that the search has to work hard.
SENTENCE = (
    "This beautiful and moving film has a brilliant cast, a witty script, gorgeous music "
    "and a truly wonderful, satisfying ending."
)
ATTACKERS: dict[str, dict[str, object]] = {
    "no defence": {"defence": None, "repeats": 1},
    "defended, asking once": {"defence": DEFENCES[0], "repeats": 1},
    "defended, repeating": {"defence": DEFENCES[0], "repeats": REPEATS},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="searches by each attacker (default: 3)")
    rounds = parser.parse_args().rounds

    request = {"job": "attack", "text": SENTENCE, "isPositive": True, "seconds": NO_TIME_LIMIT}
    with live_model(Path(__file__).resolve().parents[1]) as run:
        for name, attacker in ATTACKERS.items():
            searches = [run(request | attacker) for _ in range(rounds)]
            seconds = [search["seconds"] for search in searches]
            queries = [search["queries"] for search in searches]
            outcomes = [search["outcome"] for search in searches]
            print(
                f"{name}: median {median(seconds):.1f} s, slowest {max(seconds):.1f} s (n={rounds}), "
                f"{1000 * sum(seconds) / sum(queries):.0f} ms a query, queries {queries}, ended by {outcomes}"
            )


if __name__ == "__main__":
    main()
